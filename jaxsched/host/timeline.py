"""Where a task fits into a schedule that is being built: the twin of Plan's timeline in JAX."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.gaps import Gaps
from jaxsched.host.holdings import Holdings
from jaxsched.host.lookahead import Lookahead
from jaxsched.host.packing import safe_order
from jaxsched.host.profile import Profile
from jaxsched.host.room import Room
from jaxsched.problem import Problem
from jaxsched.problem.priority import TIE


class Offer(NamedTuple):
    """For one task on `k` devices.

    Attributes:
        times: `[k]`; `inf` on a device that cannot run the task, or has no room for it.
        most: `[k, r]` the most that others may hold while it runs.
        earliest: `[k]` with results, when each device has room for those.
    """

    times: NDArray[np.float64]
    most: list[NDArray] | NDArray
    earliest: NDArray[np.float64] | None = None


class Timeline:
    """When each of a problem's `k` devices is in use, and what it keeps.

    A task goes into the earliest stretch that has room for it throughout. A device that runs one
    task at a time stores only its idle `Gaps`, which are far quicker to search than a `Profile`.

    Attributes:
        devices: each one's use over time. Its `earliest_start` takes what `offer` gives.
        lookahead: `None` unless there are results. Then a ready task may have to wait its turn.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._all = problem, np.arange(problem.num_devices)
        self.devices: list[Gaps | Profile] = [Gaps() for _ in self._all]
        self._no_limits = [np.zeros(0)] * problem.num_devices
        self.lookahead: Lookahead | None = None
        if resources := problem.resources:
            self._room, self._claim = Room.of(problem, resources)
            self._profiles = [Profile(len(resources.names)) for _ in self._all]
            for j in np.flatnonzero(~resources.least.any(axis=1) | bool(resources.results)):
                self.devices[j] = self._profiles[j]
            if resources.results:
                self.lookahead = Lookahead(problem, safe := safe_order(problem))
                self._holdings = Holdings(resources, safe.device, self._profiles)
                self._admitted: dict[int, NDArray] = {}  # rows of `admits`, until the next change

    def offer(self, task: int) -> Offer:
        """Where a ready task may go, and what room it needs there."""
        problem = self._problem
        if not problem.resources:
            return Offer(problem.class_times[task][problem.platform.class_index], self._no_limits)
        held, room, admitted = self._room.offer(self._claim, task, self._all)
        if not self.lookahead:
            return Offer(np.where(admitted, problem.times[task], np.inf), room - held)
        admitted = (
            self._admitted[task] if task in self._admitted else self.admits(np.array([task]))[0]
        )
        new, earliest = self._holdings.demand(task)
        # Nobody knows yet when the task's results will be freed, so they need room for good.
        for j in np.flatnonzero(admitted & new.any(axis=1)).tolist():
            earliest[j] = max(earliest[j], self._profiles[j].clear_from(room[j] - new[j]))
        return Offer(np.where(admitted, problem.times[task], np.inf), room - held - new, earliest)

    def admits(self, tasks: NDArray) -> NDArray[np.bool_]:
        """`[t, k]` where each of `[t]` ready tasks has room. Only with resources."""
        held, room, admitted = self._room.offer(self._claim, tasks[:, None], self._all)
        if self.lookahead:
            rooms = np.broadcast_to(room, held.shape), self._room.unreserved + self._room.allowance
            admitted &= self.lookahead.outlook(
                tasks, held, *rooms, self._holdings.use_since
            ).allowed
            self._admitted = dict(zip(tasks.tolist(), admitted, strict=True))
        return admitted

    def clear_from(self, tasks: NDArray, device: int) -> NDArray[np.float64] | float:
        """The moment after which a device always has room for the needs of each of some tasks."""
        if isinstance(use := self.devices[device], Gaps):
            return use.end
        room = self._room.room_for(self._claim, tasks, device)
        return use.clear_from(room - self._claim.held(tasks, device))

    def occupy(self, task: int, device: int, start: float, duration: float) -> None:
        """Put a task at a start that the device's `earliest_start` gave."""
        use = self.devices[device]
        if duration > 0 and isinstance(use, Gaps):
            use.occupy(start, start + duration)
        if self._problem.resources:
            peak = held = self._claim.held(task, device)
            if duration > 0 and isinstance(use, Profile):
                during = use.occupy(start, start + duration, held, TIE)
                if self._room.has_reservations:
                    peak = np.maximum(held, during.max(axis=1, initial=0))
            if self.lookahead:
                first = self._holdings.place(task, device, start, start + duration)
                self.lookahead.place(task, device)
                self._admitted = {}
                if self._room.has_reservations:
                    peak = np.maximum(peak, self._profiles[device].greatest_from(first))
            self._room.settle(self._claim, task, device, peak)
