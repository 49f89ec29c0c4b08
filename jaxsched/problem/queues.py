"""The rules by which the devices of a replay choose the next task."""

from abc import ABC, abstractmethod
from collections import deque
from heapq import heappop, heappush
from operator import add, le, sub

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.graph import Problem
from jaxsched.problem.resources import ROUNDING

MOST_PASSED_OVER = 32  # ready tasks that do not fit, before a device stops looking


class Queues(ABC):
    """The room on each device. `order` lists the tasks that take time."""

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        self._device: list[int] = device.tolist()
        self._holders = [0] * problem.num_devices
        self._changed = set(range(problem.num_devices))
        self._held: list[list[float]] = []
        if resources := problem.resources:
            self._held = resources.held(np.arange(len(device)), device).tolist()
            self._free = (resources.capacity * (1 + ROUNDING) - resources.kept(device)).tolist()

    @abstractmethod
    def ready(self, task: int) -> None:
        """The task is released, and its inputs are there."""

    @abstractmethod
    def starting(self) -> list[int]:
        """The tasks that start now."""

    def finished(self, task: int) -> None:
        j = self._device[task]
        self._holders[j] -= 1
        self._changed.add(j)
        if self._held:
            self._free[j] = list(map(add, self._free[j], self._held[task]))

    def _take_room(self, task: int, j: int) -> bool:
        """Whether the task fits, in which case the room is now its own."""
        if self._holders[j] and not (self._held and all(map(le, self._held[task], self._free[j]))):
            return False
        self._holders[j] += 1
        if self._held:
            self._free[j] = list(map(sub, self._free[j], self._held[task]))
        return True


class InTurn(Queues):
    """Tasks take their room in order, each once it fits, and hold it while an input is late."""

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        super().__init__(problem, device, order)
        self._queues: list[deque[int]] = [deque() for _ in range(problem.num_devices)]
        for task in order.tolist():
            self._queues[self._device[task]].append(task)
        self._half_met = [False] * len(device)  # of the two conditions, being ready and having room
        self._starting: list[int] = []

    def ready(self, task: int) -> None:
        self._meet_condition(task)

    def starting(self) -> list[int]:
        while self._changed:
            queue = self._queues[j := self._changed.pop()]
            while queue and self._take_room(queue[0], j):
                self._meet_condition(queue.popleft())
        tasks, self._starting = self._starting, []
        return tasks

    def _meet_condition(self, task: int) -> None:
        if self._half_met[task]:
            self._starting.append(task)
        self._half_met[task] = True


class NonDelay(Queues):
    """A device never waits while a ready task fits. The order only says which of those is first."""

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        super().__init__(problem, device, order)
        turn = np.zeros(len(device), int)
        turn[order] = np.arange(len(order))
        self._order, self._turn = order.tolist(), turn.tolist()
        self._heaps: list[list[int]] = [[] for _ in range(problem.num_devices)]

    def ready(self, task: int) -> None:
        heappush(self._heaps[self._device[task]], self._turn[task])
        self._changed.add(self._device[task])

    def starting(self) -> list[int]:
        tasks = []
        while self._changed:
            heap, passed_over = self._heaps[j := self._changed.pop()], list[int]()
            while heap and (self._held or not self._holders[j]):
                task = self._order[turn := heappop(heap)]
                if self._take_room(task, j):
                    tasks.append(task)
                    continue
                passed_over.append(turn)
                if len(passed_over) == MOST_PASSED_OVER:
                    break
            for turn in passed_over:
                heappush(heap, turn)
        return tasks
