"""When inputs arrive, and the exact times of a schedule from its assignment and its order."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxsched.host.profile import Profile
from jaxsched.host.result_booking import ResultBooking
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.resources import ROUNDING
from jaxsched.problem.topology import group_edges


def schedule_order(problem: Problem, start: ArrayLike, finish: ArrayLike) -> NDArray[np.int64]:
    """`[n]` the tasks in an order in which placing them anew puts none later."""
    start, finish = np.asarray(start, dtype=np.float64), np.asarray(finish, dtype=np.float64)
    # Sorting by midpoints keeps a tiny task before a long one whose start it overlaps by a
    # rounding error. Tasks that run side by side on a device must go by their starts instead.
    return np.lexsort((problem.depth, start + finish, *[start] * bool(problem.resources)))


def retime(
    problem: Problem, device: ArrayLike, start: ArrayLike, finish: ArrayLike, method: str = ""
) -> Schedule:
    """The schedule in which each task starts as early as its device and order allow, in float64.

    Args:
        device: `[n]` each task's device.
        start: `[n]`, with `finish`. They only give the order, so they may be rounded or in
            another unit. If results cannot fit in that order, the checker will say so.
        method: the name of what made the schedule.
    """
    device = np.asarray(device, dtype=np.int64)
    order = schedule_order(problem, start, finish)
    n, platform = problem.num_tasks, problem.platform
    duration = problem.class_times[np.arange(n), platform.class_index[device]]
    edges, offsets = group_edges(problem.target, n)
    delays = platform.delay(problem.data, device[problem.source], device[problem.target])
    parent, delay, first = problem.source[edges].tolist(), delays[edges].tolist(), offsets.tolist()
    begins, ends, release = [0.0] * n, [0.0] * n, problem.release.tolist()

    def ready_at(task: int) -> float:
        inputs = range(first[task], first[task + 1])
        return max([release[task], *(ends[parent[e]] + delay[e] for e in inputs)])

    book, has_results = booking(problem, device), bool(problem.result_table)
    if has_results:
        book = ResultBooking(problem, device, order, (start, finish), ready_at)
    for task, j, time in zip(
        *(a.tolist() for a in (order, device[order], duration[order])), strict=True
    ):
        begin = ready_at(task)
        if time > 0 or has_results:
            begin = book(task, j, begin, time)
        begins[task], ends[task] = begin, begin + time
    return Schedule(problem, device, np.array(begins), np.array(ends), method)


def booking(problem: Problem, device: NDArray) -> Callable[[int, int, float, float], float]:
    """A function that books the tasks of a fixed assignment, `[n]` devices, one after another.

    It takes a task, its device, the moment at which it is ready and its duration, and returns the
    earliest start that is left. Unlike a `Timeline`, it allows no overlap, and ignores results.
    """
    free = [0.0] * problem.num_devices

    def in_turn(task: int, j: int, ready: float, duration: float) -> float:
        start = max(ready, free[j])
        free[j] = start + duration
        return start

    if not (resources := problem.resources):
        return in_turn
    profiles = [Profile(len(resources.names)) for _ in free]
    held = resources.held(np.arange(len(device)), device)
    room = resources.capacity - resources.kept(device) + resources.capacity * ROUNDING
    most = room[device] - held

    def side_by_side(task: int, j: int, ready: float, duration: float) -> float:
        start = profiles[j].earliest_start(ready, duration, most[task], tie=0.0)
        profiles[j].occupy(start, start + duration, held[task])
        return start

    return side_by_side


class PartialSchedule:
    """The tasks that a method has placed so far.

    Attributes:
        device: `[n]`, with `start` and `finish`. They are 0 for a task that is not placed.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, n = problem, problem.num_tasks
        self._edges, offsets = group_edges(problem.target, n)
        self._first = offsets.tolist()
        self.device, self.start, self.finish = np.zeros(n, np.int64), np.zeros(n), np.zeros(n)

    def inputs(self, task: int) -> NDArray[np.int64]:
        """The indices of the edges into a task."""
        return self._edges[self._first[task] : self._first[task + 1]]

    def arrivals(self, task: int, earliest: float) -> NDArray[np.float64]:
        """`[k]` when all a task's inputs have reached each device, or `earliest` if that is later.

        The task's parents must be placed.
        """
        problem, platform, edges = self.problem, self.problem.platform, self.inputs(task)
        parents = problem.source[edges]
        senders = self.device[parents]
        delay = problem.data[edges][:, None] / platform.bandwidth.take(senders, 0)
        delay += platform.latency.take(senders, 0)
        return np.maximum.reduce(self.finish[parents][:, None] + delay, initial=earliest)

    def record(self, task: int, device: int, start: float, finish: float) -> None:
        """Write a placement down. Whether the task fits there is the caller's business."""
        self.device[task], self.start[task], self.finish[task] = device, start, finish

    def schedule(self, method: str) -> Schedule:
        """The result under the name `method`, once every task is placed."""
        return retime(self.problem, self.device, self.start, self.finish, method)
