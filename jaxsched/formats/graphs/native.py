"""The problem file: `jaxsched/1`, to which `/2` adds resources and arrivals, and `/3` results."""

import json
import math
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from jaxsched.formats.graphs.demands import TASK_FIELDS, unstated
from jaxsched.formats.graphs.parsed import AssumedLinks, ParsedGraph
from jaxsched.formats.platforms.hardware import plain_number, plain_table
from jaxsched.formats.platforms.platform_file import (
    HARDWARE_KEYS,
    misplaced,
    read_hardware,
    unknown_device_keys,
)
from jaxsched.formats.syntax.values import Record, shown
from jaxsched.problem import InputError, Platform, Problem
from jaxsched.problem.errors import require_within_limit

VERSIONS = "jaxsched/1", "jaxsched/2", "jaxsched/3"
PLAIN_VERSION, RESOURCES_VERSION, RESULTS_VERSION = VERSIONS

TOP_KEYS = frozenset({"format", "name", "links", "tasks", "edges", "shared", *HARDWARE_KEYS})
_PLAIN_TASK_KEYS = frozenset({"id", "time"})
TASK_KEYS = _PLAIN_TASK_KEYS | set(TASK_FIELDS)
_EDGE_KEYS = frozenset({"from", "to", "data"})
_SHARED_KEYS = frozenset({"id", "keeps", "tasks"})
_RESULT_KEYS = frozenset({"name", "id", "producer", "readers", "size"})


def read(top: Record) -> ParsedGraph:
    """The tasks, the edges and the hardware of a problem file's top-level object."""
    has_results = lists_results(top.get("results", None))
    unnamed = RESULTS_VERSION if has_results else RESOURCES_VERSION
    version = str(top.get("format", unnamed)).strip().lower()
    if version not in VERSIONS:
        known = ", ".join(map(repr, VERSIONS))
        raise InputError(f"format is {shown(top.get('format'))}; this release reads {known}")
    for what in ("tasks", "edges"):
        require_within_limit(what, len(top.get(what, [], list)))
    parsed = ParsedGraph(str(top.get("name", "")), AssumedLinks(1.0))
    is_plain = version == PLAIN_VERSION
    if has_results and version != RESULTS_VERSION:
        _drop_later_keys(parsed, top, ("results",), version, RESULTS_VERSION)
    if is_plain:
        _drop_later_keys(parsed, top, ("capacity", "shared"))
        for device in top.records("devices") if isinstance(top.get("devices", 0), list) else ():
            _drop_later_keys(parsed, device, ("capacity",))
    parsed.hardware = read_hardware(top)
    added = {"results"} if version == RESULTS_VERSION else set()
    _report_unknown_keys(parsed, top, TOP_KEYS | added)
    for case in unknown_device_keys(top):
        parsed.odd("ignored such keys of devices", case)
    for entry in top.records("tasks"):
        parsed.add_task(task := entry.name("id"), entry.get("time"), entry.path)
        if _PLAIN_TASK_KEYS.issuperset(entry.entries):
            continue
        if is_plain:
            _drop_later_keys(parsed, entry, TASK_FIELDS)
        for field in TASK_FIELDS:
            parsed.demands.add(task, field, entry.get(field, None), f"{entry.path}: task {task!r}")
        _report_unknown_keys(parsed, entry, TASK_KEYS)
    parsed.demands.require_readable()
    read_shared(parsed, top)
    if version == RESULTS_VERSION:
        read_results(parsed, top)
    for edge in top.records("edges", required=False):
        parsed.add_edge(edge.name("from"), edge.name("to"), edge.get("data", 0), edge.path)
        _report_unknown_keys(parsed, edge, _EDGE_KEYS)
    return parsed


def read_shared(parsed: ParsedGraph, top: Record) -> None:
    """Add to `parsed` the items under the key `shared`, each of which several tasks keep."""
    for entry in top.records("shared", required=False):
        tasks = entry.names("tasks", required=True)
        parsed.demands.add_shared(entry.name("id"), entry.get("keeps"), tasks, entry.path)
        _report_unknown_keys(parsed, entry, _SHARED_KEYS)


def lists_results(value: object) -> bool:
    """Whether what stands under a key `results` is ours. A user's own notes may have that name."""
    entries = value if isinstance(value, list) else ()
    return any(isinstance(entry, dict) and "producer" in Record(entry) for entry in entries)


def read_results(parsed: ParsedGraph, top: Record) -> None:
    """Add to `parsed` the entries under the key `results`."""
    for entry in top.records("results", required=False):
        name, producer = entry.name(entry.spelling("name", "id")), entry.name("producer")
        readers, size = entry.names("readers"), entry.get("size")
        parsed.demands.add_result(name, producer, readers, size, entry.path)
        _report_unknown_keys(parsed, entry, _RESULT_KEYS)


def write(problem: Problem) -> str:
    """The text of a problem file, with one device, task or edge a line, so that it diffs well."""
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def rows(items: Iterable[object]) -> str:
        lines = ",\n  ".join(map(encode, items))
        return f"[\n  {lines}\n ]" if lines else "[]"

    tasks, shared = list(plain_tasks(problem)), plain_shared(problem)
    results = plain_results(problem)
    is_plain = not (problem.platform.capacity or shared or max(map(len, tasks)) > 2)
    version = RESULTS_VERSION if results else PLAIN_VERSION if is_plain else RESOURCES_VERSION
    fields = {"format": encode(version), "name": encode(problem.name)}
    entries = plain_platform(problem.platform) | {"tasks": tasks} | shared | results
    for key, value in entries.items():
        fields[key] = rows(value) if isinstance(value, list) else encode(value)
    fields["edges"] = rows({"from": a, "to": b, "data": d} for a, b, d in plain_edges(problem))
    return "{\n" + ",\n".join(f' "{key}": {value}' for key, value in fields.items()) + "\n}\n"


def plain_platform(platform: Platform) -> dict[str, Any]:
    """The keys `devices`, `bandwidth` and `latency` of a problem file, as plain values."""
    pairs = zip(platform.names, platform.classes, strict=True)
    devices: list[dict[str, Any]] = [{"name": name, "class": kind} for name, kind in pairs]
    for resource, column in platform.capacity.items():
        for device, size in zip(devices, column.tolist(), strict=True):
            if size < math.inf:
                device.setdefault("capacity", {})[resource] = plain_number(size)
    entries = {
        "devices": devices,
        "bandwidth": plain_table(platform.bandwidth),
        "latency": plain_table(platform.latency),
    }
    return {key: value for key, value in entries.items() if value is not None}


def plain_tasks(problem: Problem) -> Iterator[dict[str, Any]]:
    """The entries of a problem file's `tasks`, as plain values.

    Each has one time if all classes agree, and none of the fields that would change nothing.
    """
    columns = [
        (field, resource, column.tolist())
        for field, amounts in (("needs", problem.needs), ("keeps", problem.keeps))
        for resource, column in amounts.items()
    ]
    rows = zip(problem.ids, problem.class_times.tolist(), problem.release.tolist(), strict=True)
    for i, (task, row, release) in enumerate(rows):
        entry: dict[str, Any] = {"id": task}
        if min(row) == max(row):
            entry["time"] = plain_number(row[0])
        else:
            pairs = zip(problem.platform.class_names, row, strict=True)
            entry["time"] = {name: plain_number(time) for name, time in pairs if time < math.inf}
        for field, resource, column in columns:
            if column[i] or unstated(field, resource):
                entry.setdefault(field, {})[resource] = plain_number(column[i])
        if problem.job and problem.job[i] is not None:
            entry["job"] = problem.job[i]
        if release:
            entry["release"] = plain_number(release)
        yield entry


def plain_shared(problem: Problem) -> dict[str, Any]:
    """The key `shared` of a problem file, as plain values. Empty if nothing is shared."""
    entries = [
        {
            "id": name,
            "keeps": {resource: plain_number(size) for resource, size in keeps.items()},
            "tasks": [problem.ids[task] for task in tasks],
        }
        for name, keeps, tasks in problem.shared
    ]
    return {"shared": entries} if entries else {}


def plain_results(problem: Problem) -> dict[str, Any]:
    """The key `results` of a problem file, as plain values. Empty if there are none."""
    entries = [
        {
            "name": name,
            "producer": problem.ids[producer],
            "readers": [problem.ids[task] for task in readers],
            "size": {resource: plain_number(amount) for resource, amount in size.items()},
        }
        for name, producer, readers, size in problem.results
    ]
    return {"results": entries} if entries else {}


def plain_edges(problem: Problem) -> Iterator[tuple[str, str, float | str]]:
    """Each edge's parent id, child id and data, as a problem file writes them."""
    columns = problem.source.tolist(), problem.target.tolist(), problem.data.tolist()
    for parent, child, data in zip(*columns, strict=True):
        yield problem.ids[parent], problem.ids[child], plain_number(data)


def _report_unknown_keys(parsed: ParsedGraph, record: Record, known: frozenset[str]) -> None:
    for key in record.unknown_keys(known):
        # A user's own annotations are on every task; only the top level is worth a search.
        near = [] if record.path else get_close_matches(key.lower(), known - {"shared"}, 1, 0.75)
        if near and near[0] not in record:
            raise InputError(f"{key!r} is an unknown key; did you mean {near[0]!r}?")
        hint = misplaced(key, "needs") if known is TASK_KEYS else ""
        parsed.odd(f"ignored every {key!r}", f"{record.place(key)} is an unknown key{hint}")


def _drop_later_keys(
    parsed: ParsedGraph,
    record: Record,
    later: tuple[str, ...],
    version: str = PLAIN_VERSION,
    needed: str = RESOURCES_VERSION,
) -> None:
    """In its `version` they are free for annotations, so such a file must read as it always did."""
    for key in [key for key in record.entries if key.lower() in later]:
        del record.entries[key]
        remedy = f"ignored every {key!r}; to apply them, set the format to {needed!r}"
        parsed.odd(remedy, f"{record.place(key)} is no key of {version!r}")
