"""A schedule in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
import warnings
from collections.abc import Iterator
from math import floor, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import InputWarning, Schedule
from jaxsched.report.analysis import Transfers, critical_path, transfers

Event = dict[str, Any]

# The format knows processes and their threads. These are the three groups of rows.
DEVICES, CRITICAL_PATH, LINKS = 1, 2, 3
MOST_TRANSFERS = 100_000


def perfetto_trace(schedule: Schedule) -> str:
    """A row for each device, one for the critical path, and the transfers into each device."""
    clock = _Clock(schedule.makespan)
    events = (
        *_row_names(schedule, clock),
        *_tasks(schedule, clock),
        *_transfers(schedule, clock),
    )
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'


class _Clock:
    """A unit of time is a second, unless a viewer's 64 bits of nanoseconds cannot show that."""

    def __init__(self, makespan: float) -> None:
        fits = makespan == 0 or 1e-5 <= makespan <= 1e8
        self.seconds = 1.0 if fits else 1000.0 ** min(-floor(log10(makespan) / 3), 100)
        # Ends are rounded before they are subtracted, so that touching slices never overlap.
        self.digits = 0 if makespan * self.seconds >= 100 else 3

    def microseconds(self, times: NDArray) -> NDArray[np.float64]:
        return np.round(times * (self.seconds * 1e6), self.digits)


def _row_names(schedule: Schedule, clock: _Clock) -> Iterator[Event]:
    title = f"{schedule.problem.name or 'devices'} (1 time unit = {clock.seconds:g} s)"
    for pid, name in ((DEVICES, title), (CRITICAL_PATH, "critical path"), (LINKS, "transfers")):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    devices = enumerate(schedule.problem.platform.names, 1)
    for pid, tid, name in (*((DEVICES, *row) for row in devices), (CRITICAL_PATH, 1, "tasks")):
        row = {"ph": "M", "pid": pid, "tid": _thread(pid, tid)}
        yield {**row, "name": "thread_name", "args": {"name": name}}
        yield {**row, "name": "thread_sort_index", "args": {"sort_index": tid}}


def _thread(pid: int, row: int) -> int:
    """Thread ids are unique across processes, and differ from the processes' own."""
    return 1000 * pid + row


def _tasks(schedule: Schedule, clock: _Clock) -> Iterator[Event]:
    problem, path = schedule.problem, critical_path(schedule).tolist()
    start, finish = clock.microseconds(schedule.start), clock.microseconds(schedule.finish)
    duration, critical = np.round(finish - start, clock.digits), set(path)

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
            },
        }

    for task in np.lexsort((-duration, start)).tolist():
        yield slice_of(task, DEVICES, int(schedule.device[task]) + 1)
    for task in path:
        yield slice_of(task, CRITICAL_PATH, 1)


def _transfers(schedule: Schedule, clock: _Clock) -> Iterator[Event]:
    """An arrow between the two tasks, and an asynchronous slice, since transfers overlap."""
    problem, moves = schedule.problem, _bounded(transfers(schedule))
    middle = clock.microseconds((schedule.start + schedule.finish) / 2)  # inside the task's slice
    departs, arrives = clock.microseconds(moves.depart), clock.microseconds(moves.arrive)
    for edge, depart, arrive in zip(moves.edge.tolist(), departs, arrives, strict=True):
        parent, child = problem.source[edge], problem.target[edge]
        arrow = {"name": "data", "cat": "flow", "id": edge, "pid": DEVICES}
        for task, end in ((parent, {"ph": "s"}), (child, {"ph": "f", "bp": "e"})):
            tid = _thread(DEVICES, int(schedule.device[task]) + 1)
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
