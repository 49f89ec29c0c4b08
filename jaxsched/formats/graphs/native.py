"""The problem file, `jaxsched/1`."""

import json
import math
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from jaxsched.formats.graphs.parsed import AssumedLinks, ParsedGraph
from jaxsched.formats.platforms.hardware import LINK_FIGURES, plain_number, plain_table
from jaxsched.formats.platforms.platform_file import read_hardware
from jaxsched.formats.syntax.values import Record, shown
from jaxsched.problem import InputError, Platform, Problem
from jaxsched.problem.errors import require_within_limit

VERSION = "jaxsched/1"

_TOP_KEYS = frozenset({"format", "name", "devices", "links", "tasks", "edges", *LINK_FIGURES})
_TASK_KEYS = frozenset({"id", "time"})
_EDGE_KEYS = frozenset({"from", "to", "data"})


def read(top: Record) -> ParsedGraph:
    version = top.get("format", VERSION)
    if str(version).strip().lower() != VERSION:
        raise InputError(f"format is {shown(version)}; this release reads {VERSION!r}")
    for what in ("tasks", "edges"):
        require_within_limit(what, len(top.get(what, [], list)))
    parsed = ParsedGraph(str(top.get("name", "")), AssumedLinks(1.0))
    parsed.hardware = read_hardware(top)
    _report_unknown_keys(parsed, top, _TOP_KEYS)
    for task in top.records("tasks"):
        parsed.add_task(task.name("id"), task.get("time"), task.path)
        _report_unknown_keys(parsed, task, _TASK_KEYS)
    for edge in top.records("edges", required=False):
        parsed.add_edge(edge.name("from"), edge.name("to"), edge.get("data", 0), edge.path)
        _report_unknown_keys(parsed, edge, _EDGE_KEYS)
    return parsed


def write(problem: Problem) -> str:
    """One device, task or edge a line, so that the file reads and diffs well."""
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def rows(items: Iterable[Any]) -> str:
        lines = ",\n  ".join(map(encode, items))
        return f"[\n  {lines}\n ]" if lines else "[]"

    fields = {"format": encode(VERSION), "name": encode(problem.name)}
    for key, value in plain_platform(problem.platform).items():
        fields[key] = rows(value) if isinstance(value, list) else encode(value)
    fields["tasks"] = rows({"id": task, "time": time} for task, time in plain_tasks(problem))
    fields["edges"] = rows({"from": a, "to": b, "data": d} for a, b, d in plain_edges(problem))
    return "{\n" + ",\n".join(f' "{key}": {value}' for key, value in fields.items()) + "\n}\n"


def plain_platform(platform: Platform) -> dict[str, Any]:
    pairs = zip(platform.names, platform.classes, strict=True)
    entries = {
        "devices": [{"name": name, "class": kind} for name, kind in pairs],
        "bandwidth": plain_table(platform.bandwidth),
        "latency": plain_table(platform.latency),
    }
    return {key: value for key, value in entries.items() if value is not None}


def plain_tasks(problem: Problem) -> Iterator[tuple[str, Any]]:
    """Each id with one time if all classes agree, or else a time for each class that can run it."""
    for task, row in zip(problem.ids, problem.class_times.tolist(), strict=True):
        if min(row) == max(row):
            yield task, plain_number(row[0])
        else:
            pairs = zip(problem.platform.class_names, row, strict=True)
            yield task, {name: plain_number(time) for name, time in pairs if time < math.inf}


def plain_edges(problem: Problem) -> Iterator[tuple[str, str, Any]]:
    columns = problem.source.tolist(), problem.target.tolist(), problem.data.tolist()
    for parent, child, data in zip(*columns, strict=True):
        yield problem.ids[parent], problem.ids[child], plain_number(data)


def _report_unknown_keys(parsed: ParsedGraph, record: Record, known: frozenset[str]) -> None:
    for key in record.unknown_keys(known):
        # A user's own annotations are on every task; only the top level is worth a search.
        near = [] if record.path else get_close_matches(key.lower(), known, n=1, cutoff=0.75)
        if near and near[0] not in record:
            raise InputError(f"{key!r} is an unknown key; did you mean {near[0]!r}?")
        parsed.odd(f"ignored every {key!r}", f"{record.place(key)} is an unknown key")
