"""Run a recorded program under a placement."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from time import perf_counter
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import InputError, Problem, Schedule
from jaxsched.problem.resources import CORES
from jaxsched.runtime.executor.instructions import Event
from jaxsched.runtime.graph.buffers import Access, as_region
from jaxsched.runtime.graph.program import Program
from jaxsched.runtime.stream import PATIENCE, Devices, Runtime

Assignments = Iterable[tuple[str, int]]
Reports = SimpleQueue[Event | BaseException]


@runtime_checkable
class Live(Protocol):
    """Places tasks while a program runs, as `jaxsched.Dispatcher` does. Times are in seconds."""

    problem: Problem

    def start(self, time: float, /) -> Assignments:
        """The first tasks to run, each as its id and its device's index."""

    def finished(self, task: str, time: float, /) -> Assignments:
        """Take note that a task has ended, and return the tasks to run next, as `start` does."""


@dataclass(frozen=True)
class Run:
    """What a program gave, and what that took.

    Attributes:
        outputs: an array for each region that was asked for.
        seconds: from the first submission to the last kernel's end. That includes copying the
            inputs to the devices, but not fetching the outputs.
        counts: as `Runtime.counts`, without the fetching.
        events: every instruction, timed from the first submission.
    """

    outputs: list[NDArray]
    seconds: float
    counts: Counter[str]
    events: list[Event]

    @property
    def kernels(self) -> dict[str, Event]:
        """Each task's kernel, by name."""
        return {event.name: event for event in self.events if event.kind == "kernel"}


def execute(
    program: Program,
    placement: Schedule | Live | Sequence[int] | None = None,
    outputs: Sequence[Access] = (),
    *,
    devices: Devices | None = None,
    lookahead: int = PATIENCE,
    simple: bool = False,
) -> Run:
    """Run the program from its buffers' initial data. The options are those of `Runtime`.

    Args:
        placement: a schedule of `program.problem()`; a new `Dispatcher` for it; a device index
            for each task; or None for the tasks' homes.
        outputs: the buffers or regions to return. Other buffers are freed after their last use.
        devices: by default, a worker thread for each device of the placement.

    Raises:
        TaskError: with the name of a task whose kernel raised.
    """
    regions, needed = list(map(as_region, outputs)), _device_count(program, placement)
    for buffer in program.buffers:
        if buffer.has_data:
            _ = buffer.initial  # lazy data is made before the clock starts
    reports: Reports = SimpleQueue()
    events: list[Event] = []
    # A dispatcher assigns no more until a task finishes, so nothing may be held back.
    patience = 0 if isinstance(placement, Live) else lookahead
    devices = needed if devices is None else devices
    with Runtime(
        devices, lookahead=patience, simple=simple, listener=reports.put, pool=program.pool
    ) as runtime:
        if placement is not None and runtime.devices < needed:
            raise InputError(f"the placement needs {needed} devices, and has {runtime.devices}")
        place = _placer(program, runtime, {region.buffer for region in regions})
        began = perf_counter()
        if isinstance(placement, Live):
            _dispatch(program, placement, place, reports, events, began)
        else:
            for index, device in _in_order(program, placement, runtime.devices):
                place(index, device)
        runtime.wait()
        while not reports.empty():
            events.append(_event(reports))
        counts, arrays = runtime.counts, list(map(runtime.read, regions))
    events = [e._replace(start=e.start - began, finish=e.finish - began) for e in events]
    seconds = max((event.finish for event in events if event.kind == "kernel"), default=0.0)
    return Run(arrays, seconds, counts, events)


def _device_count(program: Program, placement: Schedule | Live | Sequence[int] | None) -> int:
    if placement is None:
        return 1 + max((task.home or 0 for task in program.tasks), default=0)
    if isinstance(placement, Schedule | Live):
        if placement.problem.ids != tuple(task.name for task in program.tasks):
            raise InputError("the placement is for other tasks: make it from program.problem()")
        if CORES in placement.problem.platform.capacity or placement.problem.has_releases:
            raise InputError(
                "the runtime runs one task at a time on a device, and waits for no release: "
                "make the placement without a capacity of cores and without releases"
            )
        return placement.problem.num_devices
    indices = np.asarray(placement)
    if (
        indices.shape != (len(program.tasks),)
        or indices.dtype.kind not in "iu"
        or indices.min() < 0
    ):
        count = len(program.tasks)
        raise InputError(f"the placement must give a device index for each of the {count} tasks")
    return 1 + int(indices.max())


def _in_order(
    program: Program, placement: Schedule | Sequence[int] | None, devices: int
) -> Iterable[tuple[int, int]]:
    """Tasks and their devices, in the order in which the threads should prefer them."""
    if placement is None:
        homes = (
            index if task.home is None else task.home for index, task in enumerate(program.tasks)
        )
        return enumerate(home % devices for home in homes)
    if not isinstance(placement, Schedule):
        return enumerate(map(int, placement))
    start, device = placement.start.tolist(), placement.device.tolist()
    for index, parents in enumerate(program.parents):  # even a faulty schedule gives right results
        start[index] = max([start[index], *map(start.__getitem__, parents)])
    return ((index, device[index]) for index in sorted(range(len(start)), key=start.__getitem__))


def _placer(program: Program, runtime: Runtime, kept: set) -> Callable[[int, int], None]:
    buffers = [{region.buffer for region in task.regions} - kept for task in program.tasks]
    uses_left = Counter(buffer for used in buffers for buffer in used)

    def place(index: int, device: int) -> None:
        uses_left.subtract(buffers[index])
        last_uses = [buffer for buffer in buffers[index] if not uses_left[buffer]]
        runtime.place(program.tasks[index], device, last_uses)

    return place


def _dispatch(
    program: Program,
    dispatcher: Live,
    place: Callable[[int, int], None],
    reports: Reports,
    events: list[Event],
    began: float,
) -> None:
    waiting = {task.name: index for index, task in enumerate(program.tasks)}
    assignments, running = dispatcher.start(0.0), 0
    while True:
        for assignment in assignments:
            # Once placed, a task could run before its turn. A later answer names it again.
            if not getattr(assignment, "is_queued", False):
                place(waiting.pop(assignment[0]), assignment[1])
                running += 1
        if not running:
            break
        events.append(event := _event(reports))
        assignments = ()
        if event.kind == "kernel":
            running -= 1
            assignments = dispatcher.finished(event.name, perf_counter() - began)
    if waiting:
        raise InputError(f"the dispatcher stopped with {len(waiting)} tasks unassigned")


def _event(reports: Reports) -> Event:
    report = reports.get()
    if isinstance(report, BaseException):
        raise report
    return report
