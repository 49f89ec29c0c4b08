"""Turn a parsed graph and the user's options into a problem."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from jaxsched.formats.files import FilePath
from jaxsched.formats.graphs.parsed import Operation, ParsedGraph, Time
from jaxsched.formats.graphs.roofline import DEVICE_LINKS, Estimator
from jaxsched.formats.platforms.capacity import Capacity, spelled_as
from jaxsched.formats.platforms.hardware import Devices, Hardware, combine
from jaxsched.formats.platforms.platform_file import read_platform
from jaxsched.formats.syntax.values import key_of, listing, lookup
from jaxsched.problem import InputError, InputWarning, Platform, Problem
from jaxsched.problem.resources import CORES

DEFAULT_CPUS = 4
DEFAULT_FOR_OPERATIONS = {"cpu": 1, "gpu": 2}


def overrides(
    devices: Devices | None,
    bandwidth: object,
    latency: object,
    platform: FilePath | None,
    capacity: Capacity | None = None,
) -> list[Hardware]:
    """What the user's options say about the hardware, the weakest first."""
    sources = [] if platform is None else [read_platform(platform)]
    # The capacity comes last, so that it also overrides that of a `Platform`.
    return [
        *sources,
        Hardware.of(devices, bandwidth, latency),
        Hardware.of(None, capacity=capacity),
    ]


def build(
    parsed: ParsedGraph,
    options: list[Hardware],
    measured: Mapping[str, Time] | None = None,
    origin: FilePath = "",
) -> Problem:
    """The problem that a parsed graph comes to, on the hardware that it and `options` describe.

    `measured` holds times by operation id or kind. The graph's oddities become warnings, each of
    which begins with `origin`.
    """
    sources = [parsed.hardware, *options]
    if any(source.has_units for source in sources):
        parsed.convert_to_seconds_and_bytes()
    ids, edges = list(parsed.times), parsed.edge_arrays()
    platform = _platform(parsed, sources, moves_data=bool(edges[2].any()))
    slowdowns = _apply_cpu_use(parsed, platform)
    platform = _matched(parsed, platform)
    if measured is not None:
        measured = _matched_times(parsed, measured)
    times = _class_times(parsed, platform, sources, measured or {})
    if slowdowns:
        times *= np.array([slowdowns.get(task, 1.0) for task in ids])[:, None]
    demands = parsed.demands.arguments(ids)
    problem = Problem(ids, times, *edges, platform, parsed.name, parsed.notes, **demands)
    for message in parsed.warnings():
        warnings.warn(f"{origin}: {message}" if origin else message, InputWarning, stacklevel=3)
    return problem


def _platform(parsed: ParsedGraph, sources: list[Hardware], moves_data: bool) -> Platform:
    by_class = (time for time in parsed.times.values() if isinstance(time, dict))
    timed = list({name.lower(): name for time in by_class for name in time}.values())
    timed = [name for name in timed if name not in parsed.doubtful_classes]
    defaults = Hardware(figures={"bandwidth": parsed.links.bandwidth, "latency": 0.0})
    if not any(source.devices for source in sources):
        counts = _default_counts(parsed, timed)
        defaults.devices = Platform.of(counts)
        spelled = ",".join(f"{name}:{count}" for name, count in counts.items())
        parsed.notes.append(f"no devices were given: assumed {spelled}")
    platform = combine([defaults, *sources], timed, parsed.notes)
    classes = set(map(str.lower, platform.class_names))
    for name in sorted(parsed.doubtful_classes - classes):
        parsed.odd(f"ignored column {name!r}", f"{name!r} is not the class of any device")
    absent = (name for name in timed if name.lower() not in classes)
    parsed.ignore("the times on classes that no device has", absent)
    given = any("bandwidth" in source.figures for source in sources)
    assumed = not given and (platform.bandwidth == parsed.links.bandwidth).any()
    if assumed and moves_data and parsed.links.note:
        parsed.notes.append(f"no bandwidth was given: assumed {parsed.links.note}")
    # A model's operations take microseconds, as a link's latency does.
    instant = (platform.latency == 0).sum() > len(platform)
    unstated = not any("latency" in source.figures for source in sources)
    if parsed.links is DEVICE_LINKS and moves_data and instant and unstated:
        parsed.notes.append("no latency was given: assumed 0, though even 10 us can slow a model")
    return platform


def _apply_cpu_use(parsed: ParsedGraph, platform: Platform) -> dict[str, float]:
    """By how much each task is slowed that was measured on more cores than any device has."""
    slowdowns = parsed.demands.apply_cpu_use(float(np.max(platform.capacity.get(CORES, math.inf))))
    if slowdowns:
        parsed.notes.append(
            "tasks that used more cores than any device has take longer, for the same CPU "
            f"seconds: {listing(slowdowns, 3)}"
        )
    return slowdowns


def _matched(parsed: ParsedGraph, platform: Platform) -> Platform:
    """With its resources spelled as the tasks spell them. Notes say what has no match."""
    demands = parsed.demands
    demands.require_readable(platform.capacity)
    parsed.notes += demands.settle_results(platform.capacity)
    for name, case in demands.unreadable.items():
        parsed.odd(f"ignored every task's {name}, for which no device has a capacity", case)
    used = demands.resources()
    if used.keys() - platform.capacity.keys() and platform.capacity:
        capacity = {spelled_as(name, used): each for name, each in platform.capacity.items()}
        platform = platform.replace(capacity=capacity)
    parsed.notes += demands.notes(platform)
    return platform


def _default_counts(parsed: ParsedGraph, timed: list[str]) -> dict[str, int]:
    if any(isinstance(time, Operation) for time in parsed.times.values()):
        return DEFAULT_FOR_OPERATIONS
    if len(timed) > 1:
        return dict.fromkeys(timed, 1)
    return {timed[0] if timed else "cpu": DEFAULT_CPUS}


def _class_times(
    parsed: ParsedGraph, platform: Platform, sources: list[Hardware], measured: Mapping[str, Time]
) -> NDArray[np.float64]:
    traits = {name: figures for source in sources for name, figures in source.traits.items()}
    estimator = Estimator(traits)
    times = np.array(
        [
            _column(parsed, name, traits.get(name.lower(), {}), measured, estimator)
            for name in platform.class_names
        ]
    ).T
    parsed.notes += estimator.notes(has_table=bool(measured))
    runs = np.isfinite(times)
    if not runs.any(axis=1).all():
        task, time = list(parsed.times.items())[int(np.argmin(runs.any(axis=1)))]
        wanted = f"it has times for {', '.join(time)}, but " if isinstance(time, dict) else ""
        raise InputError(
            f"{parsed.places[task]}: no device can run task {task!r}: "
            f"{wanted}the devices are {', '.join(platform.class_names)}"
        )
    _report_idle(parsed, platform, runs.any(axis=0), any(source.devices for source in sources[1:]))
    return times


def _report_idle(
    parsed: ParsedGraph, platform: Platform, used: NDArray, from_options: bool
) -> None:
    """A file may list spare devices, but a class that is nearly another's name is a slip."""
    letters = ["".join(filter(str.isalnum, key_of(name))) for name in platform.class_names]
    spare = []
    for column in np.flatnonzero(~used):
        name = platform.class_names[column]
        if from_options or letters.count(letters[column] or name) > 1:
            parsed.odd("such devices stay idle", f"no task has a time for device class {name!r}")
        else:
            spare.append(name)
    parsed.ignore("the device classes that no task has a time for", spare)


def _column(
    parsed: ParsedGraph,
    name: str,
    traits: Mapping[str, float],
    measured: Mapping[str, Time],
    estimator: Estimator,
) -> list[float]:
    """Every task's time on one class."""
    speed = traits.get("speed", 1.0)

    def stated(time: Time | None) -> float | None:
        if isinstance(time, float):
            return time / speed
        return lookup(time, name) if isinstance(time, dict) else None

    column = []
    for task, time in parsed.times.items():
        value = stated(time)
        if isinstance(time, Operation):
            value = stated(measured.get(task))
            if value is None:
                value = estimator.seconds(time, name, lambda kind: stated(measured.get(kind)))
        column.append(math.inf if value is None else value)
    return column


def _matched_times(parsed: ParsedGraph, measured: Mapping[str, Time]) -> dict[str, Time]:
    """By kind or by full id, since an id may be given without its scopes. Others are reported."""
    operations = (time for time in parsed.times.values() if isinstance(time, Operation))
    kinds = {step.kind for operation in operations for step in operation.walk()}
    if not kinds:
        parsed.odd("ignored it", "a table of measured times applies only to the graphs of models")
        return {}
    ids, matched = defaultdict(list), {}
    for task in parsed.times:
        ids[task.rpartition("/")[2]].append(task)
    for key, time in measured.items():
        if key in kinds or key in parsed.times:
            matched[key] = time
        elif len(ids[key]) == 1:
            matched[ids[key][0]] = time
        else:
            case = f"the measured time for {key!r} matches no operation's id or kind"
            parsed.odd("ignored such times", case)
    return matched
