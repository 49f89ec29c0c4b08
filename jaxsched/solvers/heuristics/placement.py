"""The placement rule that all list heuristics share: the host twin of Plan."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.timeline import Timeline
from jaxsched.host.timing import PartialSchedule
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.priority import TIE, priority_order
from jaxsched.problem.topology import group_edges
from jaxsched.solvers.budget import watch_the_clock

FIRST_LOOK = 4  # ready tasks, one of which usually has room


class Placement(PartialSchedule):
    """A growing schedule. A task whose parents are placed goes into the earliest gap that fits."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.timeline, self._release = Timeline(problem), problem.release.tolist()

    def ready_at(self, task: int) -> NDArray[np.float64]:
        """`[k]` when a task whose parents are placed could start on each device, were it idle."""
        return self.arrivals(task, self._release[task])

    def in_turn(self, order: Iterable[int]) -> Iterator[int]:
        """The tasks of an order with parents first. Place each before asking for the next.

        A task whose results have no room yet lets later ones go first.
        """
        if not (lookahead := self.timeline.lookahead):
            yield from order
            return
        tasks, frontier = np.fromiter(order, np.int64), Frontier(self.problem)
        position = np.argsort(tasks).tolist()
        ready = sorted(position[task] for task in frontier.entries)
        while ready:
            task = lookahead.next_task
            for places in (ready[:FIRST_LOOK], ready[FIRST_LOOK : lookahead.most_looked_at]):
                if places and (has_room := self.timeline.admits(tasks[places]).any(axis=1)).any():
                    task = int(tasks[places[has_room.argmax()]])
                    break
            yield task
            del ready[bisect_left(ready, position[task])]
            for child in frontier.release(task):
                insort(ready, position[child])

    def place(self, task: int, penalty: Sequence[float] | None = None) -> float:
        """Give the task to the first device of least finish plus `[k]` penalty; return its finish.

        If no device of finite penalty has room for it, it stays unplaced and the finish is `inf`.
        """
        watch_the_clock()
        (times, most, earliest), inputs = self.timeline.offer(task), self.ready_at(task)
        arrivals = (inputs if earliest is None else np.maximum(inputs, earliest)).tolist()
        durations = times.tolist()
        costs = durations if penalty is None else map(float.__add__, durations, penalty)
        best, start, to_beat, devices = 0, 0.0, inf, self.timeline.devices
        for j, (ready, cost) in enumerate(zip(arrivals, costs, strict=True)):
            if ready + cost < to_beat:
                begin = devices[j].earliest_start(ready, durations[j], most[j])
                if begin + cost < to_beat:
                    best, start, to_beat = j, begin, (begin + cost) / (1 + TIE)
        if to_beat == inf:
            return inf
        self.record(task, best, start, finish := start + durations[best])
        self.timeline.occupy(task, best, start, durations[best])
        return finish

    def place_on(self, task: int, device: int) -> float:
        """Give the task to one device; return its finish, or `inf` if it cannot go there."""
        penalty = [inf] * self.problem.num_devices
        penalty[device] = 0.0
        return self.place(task, penalty)


def list_schedule(problem: Problem, order: NDArray, method: str) -> Schedule:
    """Give each of `[n]` tasks in turn, parents first, the device that finishes it first."""
    placement = Placement(problem)
    for task in placement.in_turn(order.tolist()):
        placement.place(task)
    return placement.schedule(method)


class Frontier:
    """Tells which tasks become ready as others are placed.

    Attributes:
        entries: the tasks that have no parent.
    """

    def __init__(self, problem: Problem) -> None:
        edges, offsets = group_edges(problem.source, problem.num_tasks)
        self._children, self._offsets = problem.target[edges].tolist(), offsets.tolist()
        self._pending = np.bincount(problem.target, minlength=problem.num_tasks).tolist()
        self.entries = [task for task, count in enumerate(self._pending) if not count]

    def release(self, task: int) -> Iterator[int]:
        """The children for which this task was the last parent."""
        for child in self._children[self._offsets[task] : self._offsets[task + 1]]:
            self._pending[child] -= 1
            if not self._pending[child]:
                yield child


def ready_order(problem: Problem, priority: NDArray) -> Iterator[int]:
    """All tasks, each time the ready one of highest `[n]` priority, which may rise along edges."""
    order, frontier = priority_order(priority, problem.depth), Frontier(problem)
    position = np.argsort(order).tolist()
    ready = [(position[task], task) for task in frontier.entries]
    heapify(ready)
    while ready:
        _, task = heappop(ready)
        yield task
        for child in frontier.release(task):
            heappush(ready, (position[child], child))
