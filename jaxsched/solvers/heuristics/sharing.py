"""All devices' resources over time, for the placement rule."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.problem.packing import Reservations
from jaxsched.problem.priority import TIE
from jaxsched.problem.profile import Profile
from jaxsched.problem.resources import Resources
from jaxsched.solvers.heuristics.timeline import Timeline


class Sharing:
    """A profile for each shared device, and a timeline for each that runs one task at a time."""

    def __init__(self, problem: Problem, resources: Resources) -> None:
        self._resources, self.reservations = resources, Reservations(problem, resources)
        self._devices = [
            Timeline() if least.any() else Profile(capacity)
            for least, capacity in zip(resources.least, resources.capacity, strict=True)
        ]
        self._last_finish = [0.0] * problem.num_devices
        self._task, self._held, self._room = -1, resources.least, resources.capacity
        self._admitted: list[bool] = []

    def earliest_start(self, task: int, j: int, ready: float, duration: float) -> float:
        """When the task could start on a device; `inf` if there is no room for what it keeps."""
        if task != self._task:
            self._consider(task)
        if not self._admitted[j]:
            return inf
        if isinstance(device := self._devices[j], Timeline):
            return device.earliest_start(ready, duration)
        return device.earliest_start(ready, duration, self._held[j], self._room[j])

    def clear_from(self, tasks: NDArray, j: int) -> NDArray[np.float64]:
        """The moment after which a device always has room for each of these tasks' needs."""
        if isinstance(device := self._devices[j], Timeline):
            return np.full(len(tasks), self._last_finish[j])
        return device.clear_from(self._resources.held(tasks, j), self.reservations.room(tasks, j))

    def occupy(self, task: int, j: int, start: float, duration: float) -> None:
        """Take what `earliest_start` offered last."""
        peak, finish = self._held[j] * (duration > 0), start + duration
        if duration > 0:
            self._last_finish[j] = max(self._last_finish[j], finish)
            if isinstance(device := self._devices[j], Timeline):
                device.occupy(start, finish)
            else:
                device.occupy(start, finish, self._held[j], TIE)
                peak = np.maximum(peak, device.peak)
        self.reservations.settle(task, j, peak)
        self._task = -1

    def _consider(self, task: int) -> None:
        devices = np.arange(len(self._devices))
        self._task, self._held = task, self._resources.held(task)
        self._room = self.reservations.room(task, devices)
        self._admitted = self.reservations.admits(task, devices).tolist()
