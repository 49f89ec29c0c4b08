"""When results are on devices, in a schedule that is built ahead of time.

`env/timeline/holdings.py` is the JAX twin.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.profile import Profile
from jaxsched.problem.resources import Resources


class Holdings:
    """Enters results in the profiles of `k` devices, as their producers and readers are placed.

    While a reader is still to be placed, nobody knows when the result will be freed, so it is
    entered with no end. That holds on the producer's device, and for a copy on the device where
    such a reader is expected.

    Args:
        device: `[n]` where each task is expected.

    Attributes:
        stored: `[k, r]` the results that have no end yet.
    """

    def __init__(self, resources: Resources, device: NDArray, profiles: Sequence[Profile]) -> None:
        assert resources.results is not None
        self._table, self._stated, self._profiles = resources.results, resources.stated, profiles
        table, shape = self._table, (len(self._table.names), len(profiles))
        self._device = device.tolist()
        # How many unplaced readers keep each result on each device.
        self._readers = np.zeros(shape, np.int32)
        np.add.at(self._readers, (table.read, device[table.reader]), 1)
        self._begin, self._end = np.full(shape, np.inf), np.zeros(shape)
        self._is_open = np.zeros(shape, bool)
        self.stored = np.zeros_like(resources.capacity)

    def demand(self, task: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """`[k, r]` the room that a task's results would newly take, and `[k]` its earliest start.

        It does not start before a copy that it shares with placed tasks has come.
        """
        results = self._table.inputs[task] + self._table.outputs[task]
        new, begin = ~self._is_open[results].T @ self._table.sizes[results], self._begin[results]
        return new * self._stated, begin.max(axis=0, initial=0, where=begin < np.inf)

    def use_since(self, results: NDArray, devices: NDArray) -> NDArray[np.float64]:
        """`[..., r]` the greatest use of each device since its copy of each result was dropped."""
        pairs = zip(devices.tolist(), self._end[results, devices].tolist(), strict=True)
        return np.array([self._profiles[j].greatest_from(end) for j, end in pairs])

    def place(self, task: int, device: int, start: float, finish: float) -> float:
        """Enter what a task reads and makes. Returns the moment from which that took room."""
        table, expected, first = self._table, self._device[task], start
        self._device[task] = device
        for result in table.outputs[task]:
            self._readers[result, device] = max(len(table.readers[result]), 1)
            self._open(result, device, start)
        for result in table.inputs[task]:
            if not self._is_open[result, device]:
                first = min(first, self._open(result, device, start))
            made_on = self._device[table.producer[result]]
            for j in {expected, made_on}:
                self._readers[result, j] -= 1
            for j in {device, made_on}:
                self._end[result, j] = max(self._end[result, j], finish)
            for j in {device, expected, made_on}:
                if self._is_open[result, j] and not self._readers[result, j]:
                    self._is_open[result, j] = False
                    self._add(j, self._end[result, j], -table.sizes[result])
        return first

    def _open(self, result: int, device: int, start: float) -> float:
        """A copy lasts from its first reader to its last, so one that comes back fills its gap."""
        if self._begin[result, device] < np.inf:
            start = float(self._end[result, device])
        else:
            self._begin[result, device] = start
        self._is_open[result, device] = True
        self._add(device, start, self._table.sizes[result])
        return start

    def _add(self, device: int, moment: float, size: NDArray) -> None:
        amounts = size * self._stated[device]
        self._profiles[device].add_from(moment, amounts)
        self.stored[device] += amounts
