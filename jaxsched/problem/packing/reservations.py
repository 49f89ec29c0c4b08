"""The rule that keeps a list method from a dead end: room stays reserved on each task's home."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.graph import Problem
from jaxsched.problem.packing.search import homes
from jaxsched.problem.resources import ROUNDING, Resources

Index = int | NDArray[np.int64]


def largest_needs(problem: Problem, resources: Resources, device: NDArray) -> NDArray:
    """`[k, r]` the most that any one task holds on each device, with the tasks on `[n]` devices."""
    tasks, largest = np.arange(problem.num_tasks), np.zeros_like(resources.capacity)
    takes_time = problem.class_times[tasks, problem.platform.class_index[device]] > 0
    np.maximum.at(largest, device, resources.held(tasks, device) * takes_time[:, None])
    return largest


def has_room(problem: Problem, device: NDArray) -> bool:
    """Whether each task fits on its device, beside all that is kept there. `device` is `[n]`."""
    if not (resources := problem.resources):
        return True
    load = resources.kept(device) + largest_needs(problem, resources, device)
    fits = np.isfinite(problem.times[np.arange(len(device)), device])
    return bool(fits.all() and (load <= resources.capacity * (1 + ROUNDING)).all())


class Reservations:
    """What is kept on each device, counting each unplaced task's on its home.

    Tasks and devices may be arrays, which broadcast.
    """

    def __init__(self, problem: Problem, resources: Resources) -> None:
        self._resources, self._keeps = resources, bool(resources.keeps.size)
        self._room = resources.capacity
        if self._keeps:
            self._times, self._homes = problem.times, homes(problem)
            self._stated, self._allowance = resources.stated, resources.capacity * ROUNDING
            self._room = resources.capacity - resources.kept(self._homes)
            self._floor = largest_needs(problem, resources, self._homes)
            self._keepers = np.zeros((problem.num_devices, len(resources.sizes)), np.int32)
            np.add.at(self._keepers, (self._homes[:, None], resources.keeps), 1)

    def free(self, device: Index) -> NDArray[np.float64]:
        """`[..., r]` a device's capacity, less what is kept there."""
        return self._room[device]

    def room(self, task: Index, device: Index) -> NDArray[np.float64]:
        """`[..., r]` the same, if the task were there."""
        if not self._keeps:
            return self._room[device]
        things = self._resources.keeps[task]
        lacking = self._keepers[np.asarray(device)[..., None], things] == 0
        extra = (self._resources.sizes[things] * lacking[..., None]).sum(axis=-2)
        return self._room[device] - extra * self._stated[device]

    def admits(self, task: Index, device: Index) -> NDArray[np.bool_]:
        """Whether the room takes the task, the peak so far, and each task that is at home there."""
        if not self._keeps:
            return np.ones(np.broadcast(task, device).shape, bool)
        held = self._resources.held(task, device) * (self._times[task, device] > 0)[..., None]
        room = self.room(task, device) + self._allowance[device]
        fits = (np.maximum(held, self._floor[device]) <= room).all(axis=-1)
        return fits | (self._homes[task] == device)

    def settle(self, task: int, device: int, peak: NDArray) -> int:
        """Place a task, with which the device's use reaches `peak`. Returns the device it left."""
        if not self._keeps:
            return device
        if (home := int(self._homes[task])) != device:
            things = self._resources.keeps[task]
            self._room[device] = self.room(task, device)
            self._keepers[device, things] += 1
            self._keepers[home, things] -= 1
            freed = self._resources.sizes[things[self._keepers[home, things] == 0]].sum(axis=0)
            self._room[home] += freed * self._stated[home]
        # Only an overlap within the tolerance of times can put the peak above the room.
        self._floor[device] = np.maximum(self._floor[device], np.minimum(peak, self._room[device]))
        return home
