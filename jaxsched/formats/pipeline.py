"""A pipeline's spec (`jaxsched-pipeline/1`), and a plan as JSON or as the table of PyTorch."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import inf
from pathlib import Path
from typing import Any

from jaxsched.formats.files import FilePath, located, read_text
from jaxsched.formats.platforms.platform_file import parse_yaml, refuse_unknown_keys
from jaxsched.formats.syntax.quantities import data_size, duration, has_unit, in_bytes, seconds
from jaxsched.formats.syntax.values import Record, key_of, parse_json, positive, shown, whole
from jaxsched.problem.errors import LIMITS, LONGEST_TOTAL, InputError, require_within_limit
from jaxsched.problem.pipeline import Device, Layer, Outcome, Pipeline, PipelinePlan, Stage

FORMAT = "jaxsched-pipeline/1"
MOST_LAYERS = 2000
_TIMES = "forward", "backward", "weight"
_AMOUNTS = "activations", "kept", "parameters"
SURELY_BYTES = 1000  # a bare amount from this on is in bytes, even beside `80 GB`


def read_pipeline(spec: FilePath | Mapping[str, Any]) -> Pipeline:
    """The pipeline in a JSON or YAML file, or in a mapping with the same content."""
    if isinstance(spec, Mapping):
        return _pipeline(Record(dict(spec)), "")
    with located(spec):
        text = read_text(spec)
        is_json = text.lstrip().startswith(("{", "["))
        return _pipeline(Record((parse_json if is_json else parse_yaml)(text)), Path(spec).stem)


def _pipeline(top: Record, name: str) -> Pipeline:
    if key_of(str(stated := top.get("format", FORMAT))) != FORMAT:
        raise InputError(f"the format is {shown(stated)}, and a pipeline's spec has {FORMAT!r}")
    refuse_unknown_keys(top, "format", "name", "microbatches", "transfer", "devices", "layers")
    records, device_records = top.records("layers"), top.records("devices")
    times = [(top, "transfer"), *product(records, _TIMES)]
    amounts = [*product(device_records, ["memory"]), *product(records, _AMOUNTS)]
    _require_units_on_all_or_none("times", times, seconds)
    _require_units_on_all_or_none("amounts of memory", amounts, in_bytes, SURELY_BYTES)
    layers, devices = tuple(map(_layer, records)), tuple(map(_device, device_records))
    for what, given in (("layers", layers), ("devices", devices)):
        if not given:
            raise InputError(f"there are no {what}")
    require_within_limit("devices", len(devices))
    if len(layers) > MOST_LAYERS:
        raise InputError(f"{len(layers):,} layers are over the limit of {MOST_LAYERS:,} layers")
    count = whole(top.get("microbatches"), "microbatches", least=1)
    if (steps := 3 * count * min(len(layers), len(devices))) > LIMITS["tasks"]:
        limit = f"the limit of {LIMITS['tasks']:,} tasks"
        raise InputError(f"{count:,} microbatches make {steps:,} steps, which are over {limit}")
    transfer = duration(top.get("transfer", 0), "transfer")
    work = sum(sum(layer[:3]) for layer in layers) / min(device.speed for device in devices)
    if not work:
        raise InputError("the layers take no time, so there is nothing to plan")
    if not count * (work + 5 * len(layers) * transfer) <= LONGEST_TOTAL:
        raise InputError(f"the times add up to more than {LONGEST_TOTAL:g}; choose a larger unit")
    return Pipeline(layers, devices, count, transfer, top.name("name") if "name" in top else name)


def _layer(record: Record) -> Layer:
    refuse_unknown_keys(record, "name", *Layer._fields)
    times = [duration(record.get(key), record.place(key)) for key in _TIMES]
    activations = data_size(record.get("activations", 0), record.place("activations"))
    kept = data_size(record.get("kept", activations), record.place("kept"))
    if kept > activations:
        cause = f"it is a part of the activations, which are {activations:g}"
        raise InputError(f"{record.place('kept')} is {kept:g}, but {cause}")
    parameters = data_size(record.get("parameters", 0), record.place("parameters"))
    return Layer._make([*times, activations, kept, parameters])


def _device(record: Record) -> Device:
    refuse_unknown_keys(record, "name", *Device._fields)
    if (speed := positive(record.get("speed", 1), record.place("speed"))) == inf:
        raise InputError(f"{record.place('speed')} is inf; it must be a finite number")
    place = record.place("memory")
    return Device(speed, positive(in_bytes(record.get("memory", inf), place), place))


def _require_units_on_all_or_none(
    what: str,
    places: Sequence[tuple[Record, str]],
    convert: Callable[[object, str], object],
    most_bare: float = inf,
) -> None:
    """Beside `4 ms` or `80 GB`, a bare 3 would be seconds or bytes, which was hardly meant.

    A bare number of `most_bare` or more leaves no such doubt.
    """
    first: dict[bool, str] = {}
    for record, key in places:
        value, place = record.get(key, 0), record.place(key)
        with suppress(TypeError, ValueError, OverflowError):  # its own reader names the fault
            if 0 < float(convert(value, place)) < (inf if has_unit(value) else most_bare):  # type: ignore[arg-type]
                first.setdefault(has_unit(value), f"{place} is {shown(value)}")
    if len(first) == 2:
        raise InputError(f"{first[False]}, but {first[True]}; give all {what} a unit, or none")


def plan_to_json(plan: PipelinePlan) -> str:
    """One line, with the plan's figures, those of the baselines, its stages and its order."""

    def figures(outcome: Outcome) -> dict[str, Any]:
        makespan, bubble, peaks, fits = outcome
        return {"makespan": makespan, "bubble": bubble, "peak_memory": peaks, "fits": fits}

    return json.dumps(
        {
            **figures(plan.outcome),
            "baselines": {name: figures(outcome) for name, outcome in plan.baselines.items()},
            "stages": [stage._asdict() for stage in plan.stages],
            "order": [[str(step) for step in row] for row in plan.order],
        }
    )


def order_to_csv(order: Sequence[Sequence[object]]) -> str:
    """A row of steps for each device that has any. PyTorch refuses an empty row."""
    return "".join(",".join(map(str, row)) + "\n" for row in order if row)


def read_plan(path: FilePath) -> tuple[list[Stage], list[list[Any]]]:
    """The stages, and each device's steps, from a file that holds `plan_to_json`."""
    with located(path):
        if Path(path).suffix.lower() == ".csv":
            raise InputError("the table does not say where to cut; use the plan's .json file")
        top = Record(parse_json(read_text(path)))
        stages = [
            Stage(*(whole(record.get(key), record.place(key)) for key in Stage._fields))
            for record in top.records("stages")
        ]
        order = top.get("order", kind=list)
        if not all(isinstance(row, list) for row in order):
            raise InputError("order must hold a list of steps for each device")
        return stages, order
