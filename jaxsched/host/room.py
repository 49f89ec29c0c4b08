"""What devices hold and reserve, and so whether a task fits. `env/resources.py` is the JAX twin.

A running task holds its needs. What a task keeps stays on its device for good, so placing tasks
one by one could leave a later one with no room anywhere. To rule that out, room is reserved for
each task on some device from the start, and a task may go elsewhere only if it takes no room that
others rely on.

There are `k` devices and `r` resources. Where tasks and devices are arrays, they broadcast.
"""

from collections.abc import Mapping
from functools import reduce
from operator import add, sub

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing import reserved_devices, safe_order
from jaxsched.host.packing.turns import use_in_turn
from jaxsched.problem import Problem
from jaxsched.problem.resources import ROUNDING, Resources

Index = int | NDArray[np.int64]


class Claim:
    """What the tasks of one problem ask of the devices.

    Attributes:
        resources: the problem's needs and keeps, in the columns of the `Room`.
        reserved: `[n]` the device that holds room for what each task keeps, which is the task's
            own once it is placed. `None` until `reserve` is called.
        keepers: `[m + 1, k]` how many of the tasks reserved on each device keep each item.
        has_zero_times: whether some task may take no time, and so hold nothing.
    """

    def __init__(self, problem: Problem, resources: Resources) -> None:
        self.problem, self.resources = problem, resources
        self.reserved: NDArray[np.int64] | None = None
        self.has_zero_times = not problem.class_times.all()

    def reserve(self, device: NDArray) -> None:
        """Reserve each task's room on its entry of `[n]` devices. Then call `Room.count_kept`."""
        self.reserved = device.copy()
        self.keepers = np.zeros((len(self.resources.sizes), self.problem.num_devices), np.int32)
        np.add.at(self.keepers, (self.resources.keeps, device[:, None]), 1)

    def times(self, task: Index, device: Index) -> NDArray[np.float64]:
        """How long tasks take on devices; `inf` where one cannot run, or could never fit."""
        if self.problem.resources:
            return self.problem.times[task, device]
        # Not `Problem.times`: on a large plain problem, that table would take gigabytes.
        return self.problem.class_times[task, self.problem.platform.class_index[device]]

    def held(self, task: Index, device: Index) -> NDArray[np.float64]:
        """`[..., r]` what tasks hold while they run. One that takes no time holds nothing."""
        held = self.resources.held(task, device)
        return held * (self.times(task, device) > 0)[..., None] if self.has_zero_times else held


class Usage:
    """What the running tasks hold on each device.

    It is kept in lists, which are quicker than arrays for one task at a time. Where every device
    runs one task at a time, `r` may be 0 and each `held` empty.

    Attributes:
        running: `[k]` the number of tasks that hold room on each device.
    """

    def __init__(self, devices: int, resources: int) -> None:
        self.running, self._nothing = [0] * devices, [0.0] * resources
        self._used = [self._nothing] * devices

    def has_room(self, device: int, held: list[float], room: list[float]) -> bool:
        """Whether `[r]` amounts fit into `[r]` room, beside what the device's tasks hold."""
        used = self._used[device]
        for r, amount in enumerate(held):  # noqa: SIM110 (replays spend much of their time here)
            if used[r] + amount > room[r]:
                return False
        return True

    def hold(self, device: int, held: list[float], change: int) -> None:
        """A task takes (`change` is 1) or gives back (-1) `[r]` amounts on a device."""
        self.running[device] += change
        if held:
            used = map(add if change > 0 else sub, self._used[device], held)
            # An idle device goes back to exactly 0, so that rounding errors do not pile up.
            self._used[device] = list(used) if self.running[device] else self._nothing


class Room(Usage):
    """What is held and what is reserved on each device, for the claims of any number of problems.

    Attributes:
        capacity: `[k, r]`, and `stated`: `[k, r]`, as in `Resources`.
        is_plain: whether every device runs one task at a time, whatever that needs.
        idle: `[k]` the devices on which no task holds room.
        used: `[k, r]` what the running tasks hold.
        unreserved: `[k, r]` the capacity, less all that is kept or reserved.
        peak: `[k, r]` what must stay unreserved: the most that tasks have held at once, or that
            one of the tasks reserved there will hold.
    """

    def __init__(self, resources: Resources) -> None:
        super().__init__(*resources.capacity.shape)
        self.capacity, self.stated = resources.capacity, resources.stated
        self.is_plain = not self.stated.any()
        self.idle, self.used = np.ones(len(self.capacity), bool), np.zeros_like(self.capacity)
        self.allowance = self.capacity * ROUNDING
        self.count_kept({})

    @staticmethod
    def of(problem: Problem, resources: Resources) -> tuple["Room", Claim]:
        """Idle devices for one problem, and its claim, with room reserved for what it keeps.

        Raises:
            InputError: if no way is found to fit what the tasks keep.
        """
        room, claim = Room(resources), Claim(problem, resources)
        if resources.keeps.size:
            claim.reserve(reserved_devices(problem))
            room.count_kept({claim: np.arange(problem.num_tasks)})
        return room, claim

    def count_kept(self, claims: Mapping[Claim, NDArray]) -> None:
        """Count afresh what is reserved: for these claims, each with its unfinished tasks."""
        self.unreserved, self.peak = self.capacity.copy(), np.zeros_like(self.capacity)
        self.has_reservations = bool(claims)
        for claim, tasks in claims.items():
            assert claim.reserved is not None
            device = claim.reserved[tasks]
            self.unreserved -= claim.resources.kept(claim.reserved)
            np.maximum.at(self.peak, device, claim.held(tasks, device))

    def room_for(self, claim: Claim, task: Index, device: Index) -> NDArray[np.float64]:
        """`[..., r]` the most that running tasks may hold, once a device keeps a task's items."""
        room = self.unreserved[device]
        if claim.reserved is not None:
            items = claim.resources.keeps.take(task, 0)
            lacking = claim.keepers[items, np.asarray(device)[..., None]] == 0
            extra = (claim.resources.sizes.take(items, 0) * lacking[..., None]).sum(axis=-2)
            room = room - extra * self.stated[device]
        return room + self.allowance[device]

    def offer(
        self, claim: Claim, task: Index, device: Index
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
        """`Claim.held`, `room_for`, and whether the task may go there at all, now or later.

        It may go where it is reserved, and wherever what it keeps leaves room for `peak` and for
        its own needs.
        """
        held, room = claim.held(task, device), self.room_for(claim, task, device)
        admitted = claim.times(task, device) < np.inf
        if claim.reserved is not None:
            harmless = _within(np.maximum(held, self.peak[device]), room)
            admitted &= harmless | (claim.reserved[task] == device)
        return held, room, admitted

    def fits(self, claim: Claim, task: Index, device: Index) -> NDArray[np.bool_]:
        """Whether tasks can start on devices now."""
        if self.is_plain:
            times = claim.times(task, device)
            return (self.idle[device] | (times == 0)) & (times < np.inf)
        held, room, admitted = self.offer(claim, task, device)
        fits = _within(self.used[device] + held, room)
        if claim.reserved is not None:
            # Whatever the rounding, a task can run alone where it is reserved. So a run can end.
            alone = self.idle[device] | (claim.has_zero_times and claim.times(task, device) == 0)
            fits |= alone & (claim.reserved[task] == device)
        return fits & admitted

    def start(self, claim: Claim, task: int, device: int) -> int:
        """A task takes its room. Returns the other device that gained room by that, or this one."""
        self._hold_needs(claim, task, device, 1)
        return self.settle(claim, task, device, self.used[device])

    def finish(self, claim: Claim, task: int, device: int) -> None:
        """A task gives back its needs. What it keeps stays."""
        self._hold_needs(claim, task, device, -1)

    def settle(self, claim: Claim, task: int, device: int, use: NDArray) -> int:
        """Move what a task keeps to its device, where `[r]` `use` is the most held beside it.

        Returns the device on which the task was reserved until now.
        """
        old = device
        if claim.reserved is not None and (old := int(claim.reserved[task])) != device:
            items, claim.reserved[task] = claim.resources.keeps[task], device
            for j, change in ((device, 1), (old, -1)):
                before = claim.keepers[items, j] > 0
                claim.keepers[items, j] += change  # only the padding repeats, and it has no size
                moved = items[before != (claim.keepers[items, j] > 0)]
                size = claim.resources.sizes[moved].sum(axis=0) * self.stated[j]
                self.unreserved[j] -= change * size
        if self.has_reservations:
            # Only an overlap within the tolerance of times can put the use above the room.
            use = np.minimum(use, self.unreserved[device])
            self.peak[device] = np.maximum(self.peak[device], use)
        return old

    def _hold_needs(self, claim: Claim, task: int, device: int, change: int) -> None:
        if claim.has_zero_times and not claim.times(task, device):
            return
        held = self.capacity[device] if self.is_plain else claim.resources.held(task, device)
        self.hold(device, held.tolist(), change)
        self.idle[device], self.used[device] = not self.running[device], self._used[device]


def has_room(problem: Problem, device: NDArray, order: NDArray | None = None) -> bool:
    """Whether each task could run on its entry of `[n]` devices, beside all that is kept there.

    Results must fit too, with the tasks one at a time in `[n]` `order`: by default the safe one.
    """
    if not (resources := problem.resources):
        return True
    tasks, claim = np.arange(len(device)), Claim(problem, resources)
    load = resources.kept(device)[device] + claim.held(tasks, device)
    if resources.results:
        order = safe_order(problem).order if order is None else order
        peak = use_in_turn(problem, order, device).max(axis=2)
        load = (resources.kept(device) + peak)[device]
    fits = (load <= resources.capacity[device] * (1 + ROUNDING)).all()
    return bool(fits and np.isfinite(claim.times(tasks, device)).all())


def _within(amounts: NDArray, room: NDArray) -> NDArray[np.bool_]:
    """`[...]` whether all of `[..., r]` amounts fit. NumPy's `all` is slow on a short last axis."""
    return reduce(np.logical_and, (amounts <= room).T).T
