"""A schedule in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from math import floor, log10

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import InputWarning, Problem, Schedule
from jaxsched.problem.slack import stamp
from jaxsched.report.analysis import Transfers, critical_path, transfers
from jaxsched.report.usage import Stays, tracks, use_in

Event = dict[str, object]

# The format knows processes and their threads. These are the groups of rows.
DEVICES, CRITICAL_PATH, LINKS, RESOURCES = 1, 2, 3, 4
MOST_TRANSFERS = 100_000


def perfetto_trace(schedule: Schedule) -> str:
    """A row for each device, one for the critical path, and the transfers into each device.

    Tasks that share a device get a row for each track, and each resource gets a counter.
    """
    clock, (names, rows) = _Clock(schedule), _rows(schedule)
    events = (
        *_row_names(schedule, clock, names),
        *_tasks(schedule, clock, rows),
        *_transfers(schedule, clock, rows),
        *_counters(schedule, clock),
    )
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'


class _Clock:
    """Starts at the first arrival.

    A unit of time is a second, unless a viewer's 64 bits of nanoseconds cannot show that.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.origin, makespan = schedule.problem.origin, schedule.elapsed("makespan")
        fits = makespan == 0 or 1e-5 <= makespan <= 1e8
        self.seconds = 1.0 if fits else 1000.0 ** min(-floor(log10(makespan) / 3), 100)
        # Ends are rounded before they are subtracted, so that touching slices never overlap.
        self.digits = 0 if makespan * self.seconds >= 100 else 3

    def microseconds(self, times: NDArray) -> NDArray[np.float64]:
        return np.round((times - self.origin) * (self.seconds * 1e6), self.digits)


def _rows(schedule: Schedule) -> tuple[list[str], list[int]]:
    """Their names, and each task's row, from 1. A viewer drops slices that overlap in a row."""
    problem = schedule.problem
    track, counts = (
        tracks(problem, Stays.of(schedule.from_origin)),
        np.ones(problem.num_devices, int),
    )
    np.maximum.at(counts, schedule.device, track + 1)
    names = [
        f"{name} #{i + 1}" if count > 1 else name
        for name, count in zip(problem.platform.names, counts.tolist(), strict=True)
        for i in range(count)
    ]
    return names, ((np.cumsum(counts) - counts)[schedule.device] + track + 1).tolist()


def _row_names(schedule: Schedule, clock: _Clock, names: list[str]) -> Iterator[Event]:
    since = f", from {stamp(clock.origin)}" if clock.origin else ""
    title = f"{schedule.problem.name or 'devices'} (1 time unit = {clock.seconds:g} s{since})"
    for pid, name in ((DEVICES, title), (CRITICAL_PATH, "critical path"), (LINKS, "transfers")):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    devices = enumerate(names, 1)
    for pid, tid, name in (*((DEVICES, *row) for row in devices), (CRITICAL_PATH, 1, "tasks")):
        row = {"ph": "M", "pid": pid, "tid": _thread(pid, tid)}
        yield {**row, "name": "thread_name", "args": {"name": name}}
        yield {**row, "name": "thread_sort_index", "args": {"sort_index": tid}}


def _thread(pid: int, row: int) -> int:
    """Thread ids are unique across processes, and differ from the processes' own."""
    return 1_000_000 * pid + row


def _tasks(schedule: Schedule, clock: _Clock, rows: list[int]) -> Iterator[Event]:
    problem, path = schedule.problem, critical_path(schedule).tolist()
    start, finish = clock.microseconds(schedule.start), clock.microseconds(schedule.finish)
    duration, critical = np.round(finish - start, clock.digits), set(path)
    made: dict[int, dict[str, object]] = defaultdict(dict)
    for result in problem.results:
        made[result.producer][result.name] = result.size

    def slice_of(task: int, pid: int, row: int) -> Event:
        return {
            "ph": "X",
            "name": problem.ids[task],
            "cat": "task" if pid == DEVICES else "critical",
            "pid": pid,
            "tid": _thread(pid, row),
            "ts": start[task],
            "dur": duration[task],
            "args": {
                "device": problem.platform.names[schedule.device[task]],
                "start": schedule.start[task],
                "finish": schedule.finish[task],
                "critical": task in critical,
                **_demands(problem, task),
                **({"results": made[task]} if task in made else {}),
            },
        }

    for task in np.lexsort((-duration, start)).tolist():
        yield slice_of(task, DEVICES, rows[task])
    for task in path:
        yield slice_of(task, CRITICAL_PATH, 1)


def _demands(problem: Problem, task: int) -> dict[str, object]:
    stated: dict[str, object] = {
        field: {name: column[task] for name, column in amounts.items()}
        for field, amounts in (("needs", problem.needs), ("keeps", problem.keeps))
        if amounts
    }
    if problem.job or problem.has_releases:
        job = problem.jobs.names[problem.jobs.index[task]]
        stated |= {"job": job, "release": problem.release[task]}
    return stated


def _counters(schedule: Schedule, clock: _Clock) -> Iterator[Event]:
    by_resource = use_in(schedule)
    if by_resource:
        yield {"ph": "M", "name": "process_name", "pid": RESOURCES, "args": {"name": "resources"}}
    for resource, uses in by_resource.items():
        for j, use in uses.items():
            name = f"{schedule.problem.platform.names[j]} {resource} (of {use.capacity:g})"
            stamps = clock.microseconds(use.moments + clock.origin).tolist()
            for moment, amount in dict(zip(stamps, [*use.amounts, use.left], strict=True)).items():
                counter = {"ph": "C", "name": name, "pid": RESOURCES}
                yield {**counter, "ts": moment, "args": {"in use": amount}}


def _transfers(schedule: Schedule, clock: _Clock, rows: list[int]) -> Iterator[Event]:
    """An arrow between the two tasks, and an asynchronous slice, since transfers overlap."""
    problem, moves = schedule.problem, _bounded(transfers(schedule))
    middle = clock.microseconds((schedule.start + schedule.finish) / 2)  # inside the task's slice
    departs, arrives = clock.microseconds(moves.depart), clock.microseconds(moves.arrive)
    for edge, depart, arrive in zip(moves.edge.tolist(), departs, arrives, strict=True):
        parent, child = problem.source[edge], problem.target[edge]
        arrow = {"name": "data", "cat": "flow", "id": edge, "pid": DEVICES}
        for task, end in ((parent, {"ph": "s"}), (child, {"ph": "f", "bp": "e"})):
            tid = _thread(DEVICES, rows[task])
            yield {**end, **arrow, "tid": tid, "ts": middle[task]}
        if arrive > depart:
            name = f"to {problem.platform.names[schedule.device[child]]}"
            span: Event = {"name": name, "cat": "transfer", "id2": {"local": hex(edge)}}
            span |= {"pid": LINKS, "tid": _thread(LINKS, 1)}
            ends = {"from": problem.ids[parent], "to": problem.ids[child]}
            yield {"ph": "b", **span, "ts": depart, "args": {**ends, "data": problem.data[edge]}}
            yield {"ph": "e", **span, "ts": arrive}


def _bounded(moves: Transfers) -> Transfers:
    if len(moves.edge) <= MOST_TRANSFERS:
        return moves
    kept = np.flatnonzero(moves.awaited)[:MOST_TRANSFERS]
    shown = f"{len(kept):,} of {len(moves.edge):,} transfers"
    warnings.warn(f"the trace has {shown}: those that a task waited for", InputWarning, 2)
    return Transfers._make(column[kept] for column in moves)
