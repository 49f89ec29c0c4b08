"""A trace as JSON, and how such a file is matched with a problem's tasks and devices."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from jaxsched.formats.schedules.listing import TaskNames, device_indices, unknown_device
from jaxsched.formats.syntax.values import Record, identifier, json_safe, number, shown
from jaxsched.problem import Attempt, InputError, Outage, Problem, Slowdown, Trace, check_trace
from jaxsched.problem.trace import TRANSFERS
from jaxsched.problem.trace_checker import check_trace_makespan

FORMAT = "jaxsched-trace/1"


class Row(NamedTuple):
    """An attempt, an outage or a slowdown. `values` are its fields after `device`."""

    place: str
    device: int | str
    values: tuple[Any, ...]
    id: str = ""


@dataclass(frozen=True)
class TraceListing:
    """A trace as a file gives it. `devices` are the names that its indices stand for."""

    attempts: Sequence[Row]
    outages: Sequence[Row]
    slowdowns: Sequence[Row]
    transfers: str
    complete: bool
    devices: Sequence[str]
    makespan: float | None

    @property
    def entries(self) -> list[Row]:
        """All rows that name a device: the attempts, the outages and the slowdowns."""
        return [*self.attempts, *self.outages, *self.slowdowns]


def trace_to_json(trace: Trace) -> str:
    """A trace as one line of JSON. A moment that never comes is null: JSON has no infinity."""

    def fields(event: Attempt | Outage | Slowdown) -> dict[str, object]:
        times = event._asdict().items()
        numbers = {k: float(v) for k, v in times if k not in ("task", "device", "aborted")}
        return {"device": int(event.device), **numbers}

    def attempt(run: Attempt) -> dict[str, object]:
        if run.aborted and not run.start < run.finish:
            run = run._replace(start=inf)
        times = {k: v for k, v in fields(run).items() if (k, v) != ("queued", inf)}
        return {"id": trace.problem.ids[run.task], **times, "aborted": bool(run.aborted)}

    document = {
        "format": FORMAT,
        "makespan": float(trace.makespan),
        "complete": bool(trace.complete),
        "transfers": trace.transfers,
        "devices": trace.problem.platform.names,
        "attempts": list(map(attempt, trace.attempts)),
        "outages": list(map(fields, trace.outages)),
        "slowdowns": list(map(fields, trace.slowdowns)),
    }
    return json.dumps(json_safe(document))


def is_trace(top: Record) -> bool:
    """Whether the top-level object of a JSON file is a trace, and not a schedule."""
    return str(top.get("format", "")).startswith("jaxsched-trace") or (
        "attempts" in top and "tasks" not in top
    )


def trace_listing(top: Record) -> TraceListing:
    """The attempts, outages and slowdowns of a trace's top-level object."""
    if (version := top.get("format", FORMAT)) != FORMAT:
        raise InputError(f"format is {shown(version)}; this version of jaxsched reads {FORMAT!r}")
    if (transfers := top.get("transfers", TRANSFERS[0])) not in TRANSFERS:
        raise InputError(f"transfers is {shown(transfers)}; it must be {' or '.join(TRANSFERS)}")
    return TraceListing(
        [_attempt(record) for record in top.records("attempts")],
        [_row(r, _time(r, "start"), _time(r, "end", True)) for r in top.records("outages", False)],
        [_row(r, _time(r, "start"), _time(r, "factor")) for r in top.records("slowdowns", False)],
        transfers,
        _flag(top, "complete", True),
        top.names("devices"),
        _time(top, "makespan") if "makespan" in top else None,
    )


def match_trace(listing: TraceListing, problem: Problem) -> tuple[Trace | None, list[str]]:
    """The trace, or what keeps the listing from being one of this problem."""
    rows, tasks = listing.entries, TaskNames(problem.ids)
    device = device_indices({row.device for row in rows}, listing.devices, problem)
    faults, attempts = [], []
    for row in listing.attempts:
        if (task := tasks.find(row.id)) is None:
            faults.append(f"{row.place}: the graph has no task {row.id!r}")
        else:
            attempts.append(Attempt(task, device[row.device], *row.values))
    faults += [
        f"{row.place} is on {unknown_device(row.device, problem.platform.names)}"
        for row in rows
        if not 0 <= device[row.device] < problem.num_devices
    ]
    if faults:
        return None, faults
    outages = [Outage(device[row.device], *row.values) for row in listing.outages]
    slowdowns = [Slowdown(device[row.device], *row.values) for row in listing.slowdowns]
    return Trace(problem, attempts, outages, slowdowns, listing.transfers, listing.complete), []


def verify_trace(
    listing: TraceListing, problem: Problem, tolerance: float
) -> tuple[Trace | None, list[str]]:
    """The trace if the listing is one, and everything that is wrong with it."""
    trace, faults = match_trace(listing, problem)
    if trace is not None:
        faults = check_trace(trace, tolerance)
        if listing.makespan is not None:
            faults += check_trace_makespan(trace, listing.makespan, tolerance)
    return trace, faults


def _attempt(record: Record) -> Row:
    aborted = _flag(record, "aborted", False)
    times = (
        _time(record, key, optional=aborted and key == "start")
        for key in ("assigned", "start", "finish", "work")
    )
    row = _row(record, *times, aborted, _time(record, "queued", optional=True))
    return row._replace(id=record.name(record.spelling("id", "task")))


def _row(record: Record, *values: Any) -> Row:
    device = record.get("device")
    named = device if type(device) is int else identifier(device, record.place("device"))
    return Row(record.path, named, values)


def _time(record: Record, key: str, optional: bool = False) -> float:
    return inf if optional and key not in record else number(record.get(key), record.place(key))


def _flag(record: Record, key: str, default: bool) -> bool:
    if not isinstance(value := record.get(key, default), bool):
        raise InputError(f"{record.place(key)} is {shown(value)}; it must be true or false")
    return value
