"""How full each device is under an assignment that changes, in plain Python for speed."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.graph import Problem
from jaxsched.problem.resources import ROUNDING, Resources


class Demands:
    """A problem's amounts of the `r` resources of which something is kept.

    Attributes:
        capacity: `[k, r]`; `inf` where there is no limit.
        needs: `[n, r]`.
        sizes: `[m + 1, r]`, and `keeps`: `[n, s]`, as in `Resources`.
        items: each task's rows of `sizes`, the largest first.
        bulk: `[m + 1]` each item's greatest share of the largest capacity.
    """

    def __init__(self, problem: Problem, resources: Resources) -> None:
        columns = np.flatnonzero(resources.sizes.any(axis=0))
        self.names = [resources.names[column] for column in columns]
        self.times, self.keeps = problem.times, resources.keeps
        self.capacity = np.where(resources.stated, resources.capacity, np.inf)[:, columns]
        self.needs, self.sizes = resources.needs[:, columns], resources.sizes[:, columns]
        largest = resources.capacity[:, columns].max(axis=0)
        self.scale = np.where(largest > 0, largest, 1)
        self.bulk = (self.sizes / self.scale).max(axis=1, initial=0)
        rows = np.take_along_axis(self.keeps, np.argsort(-self.bulk[self.keeps], 1, "stable"), 1)
        padding = len(self.sizes) - 1
        self.items = [[item for item in row if item != padding] for row in rows.tolist()]


class Storage:
    """An assignment of tasks to devices, and how full it makes them.

    A device's load is what is kept there, plus the largest need of its tasks.

    Attributes:
        device: each task's device, or -1.
    """

    def __init__(self, demands: Demands) -> None:
        self.demands, (k, r) = demands, demands.capacity.shape
        self.device = [-1] * len(demands.items)
        self._sizes, self._needs = demands.sizes.tolist(), demands.needs.tolist()
        self._scale, self._nothing = demands.scale.tolist(), [0.0] * r
        # Half the allowance, so that the sums of other code fit too, in whatever order.
        self._room = (demands.capacity * (1 + ROUNDING / 2)).tolist()
        self._keepers: list[dict[int, int]] = [{} for _ in range(k)]
        self._largest = [[0.0] * r for _ in range(k)]
        self._needed: list[list[Counter[float]]] = [[Counter() for _ in range(r)] for _ in range(k)]

    def has(self, item: int, j: int) -> bool:
        """Whether some task on device `j` keeps the item."""
        return item in self._keepers[j]

    def excess(self, j: int) -> float:
        """By what share of the largest capacity a device is too full, summed over resources."""
        amounts = zip(self._largest[j], self._room[j], self._scale, strict=True)
        return sum((need - room) / scale for need, room, scale in amounts if need > room)

    def spare_with(self, task: int, j: int) -> float:
        """The share of its scarcest resource that a device would have left. Below 0: no room."""
        keepers, needs, least = self._keepers[j], self._held(task, j), np.inf
        for r, room in enumerate(self._room[j]):
            for item in self.demands.items[task]:
                if item not in keepers:
                    room -= self._sizes[item][r]
            least = min(least, (room - max(needs[r], self._largest[j][r])) / self._scale[r])
        return least

    def add(self, task: int, j: int) -> None:
        """Put a task that has no device on device `j`, whether or not it fits."""
        self.device[task], keepers, room = j, self._keepers[j], self._room[j]
        for item in self.demands.items[task]:
            keepers[item] = keepers.get(item, 0) + 1
            if keepers[item] == 1:
                for r, size in enumerate(self._sizes[item]):
                    room[r] -= size
        for r, need in enumerate(self._held(task, j)):
            if need:
                self._needed[j][r][need] += 1
                self._largest[j][r] = max(self._largest[j][r], need)

    def remove(self, task: int) -> None:
        """Take a task off its device, and free the items that no other task there keeps."""
        j, self.device[task] = self.device[task], -1
        keepers, room = self._keepers[j], self._room[j]
        for item in self.demands.items[task]:
            keepers[item] -= 1
            if not keepers[item]:
                del keepers[item]
                for r, size in enumerate(self._sizes[item]):
                    room[r] += size
        for r, need in enumerate(self._held(task, j)):
            if need:
                needed = self._needed[j][r]
                needed[need] -= 1
                if not needed[need]:
                    del needed[need]
                    if need == self._largest[j][r]:
                        self._largest[j][r] = max(needed, default=0.0)

    @property
    def total_excess(self) -> float:
        """`excess` summed over the devices. The assignment fits if this is 0."""
        return sum(map(self.excess, range(len(self._room))))

    def loads(self) -> NDArray[np.float64]:
        """`[k, r]` what is kept on each device, plus the largest need of its tasks."""
        kept = [self.demands.sizes[list(keepers)].sum(axis=0) for keepers in self._keepers]
        return np.array(kept) + self._largest

    def _held(self, task: int, j: int) -> list[float]:
        return self._needs[task] if self.demands.times.item(task, j) else self._nothing
