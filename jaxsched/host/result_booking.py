"""Times the tasks of a finished schedule again, where results take room."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxsched.host.holdings import Holdings
from jaxsched.host.profile import Profile
from jaxsched.problem import Problem
from jaxsched.problem.resources import ROUNDING

SAME_MOMENT = 1e-5  # the share by which two given times may differ, from rounding in float32


class ResultBooking:
    """Like `timing.booking`, but also for tasks that take no time, whose results need room too.

    Args:
        device: `[n]` each task's device.
        order: `[n]` the tasks by their given starts, which is how they will be booked.
        given: the `[n]` starts and finishes of the schedule, in any unit.
        ready_at: when the inputs from a task's booked parents have arrived.
    """

    def __init__(
        self,
        problem: Problem,
        device: NDArray,
        order: NDArray,
        given: tuple[ArrayLike, ArrayLike],
        ready_at: Callable[[int], float],
    ) -> None:
        resources, tasks = problem.resources, np.arange(problem.num_tasks)
        assert resources is not None
        self._profiles = [Profile(len(resources.names)) for _ in range(problem.num_devices)]
        self._holdings, self._ready_at = Holdings(resources, device, self._profiles), ready_at
        self._held = resources.held(tasks, device)
        self._room = resources.capacity * (1 + ROUNDING) - resources.kept(device)
        self._start, self._finish = (np.asarray(times, np.float64).tolist() for times in given)
        self._instants: dict[float, list[int]] = {}
        for task in order[problem.times[order, device[order]] == 0].tolist():
            self._instants.setdefault(self._start[task], []).append(task)
        self._together: dict[float, float] = {}
        self._running: list[tuple[float, float]] = []  # a heap of given and new finishes
        self._drained = 0.0

    def __call__(self, task: int, j: int, ready: float, duration: float) -> float:
        new, earliest = (each[j] for each in self._holdings.demand(task))
        profile, most = self._profiles[j], self._room[j] - new
        start = max(ready, earliest, float(profile.clear_from(most)) if new.any() else 0)
        if duration > 0:
            start = profile.earliest_start(start, duration, most - self._held[task], tie=0.0)
            profile.occupy(start, start + duration, self._held[task])
        else:
            fits = (self._holdings.stored[j] <= most).all()
            start = max(self._in_no_time(task, ready, start if fits else inf), earliest)
        self._holdings.place(task, j, start, start + duration)
        heappush(self._running, (self._finish[task], start + duration))
        return start

    def _in_no_time(self, task: int, ready: float, has_room: float) -> float:
        """The start of a task that takes no time, and by itself `has_room` from some moment.

        Such tasks can pass results on within one instant, which takes no room, and their times do
        not tell their order. So if one does not fit by itself, the rest of its instant goes with
        it, once all that was over by then in the given schedule is over again.
        """
        instant = self._start[task]
        while self._running and self._running[0][0] <= instant + SAME_MOMENT * abs(instant):
            self._drained = max(self._drained, heappop(self._running)[1])
        if instant not in self._together and has_room > max(ready, self._drained):
            self._together[instant] = max(
                self._drained, *map(self._ready_at, self._instants[instant])
            )
        return max(ready, self._together.get(instant, has_room))
