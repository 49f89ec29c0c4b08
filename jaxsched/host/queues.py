"""The rules by which the devices of a fixed assignment choose their next task."""

from collections import deque
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.events import Rule
from jaxsched.host.packing.turns import tables, use_in_turn
from jaxsched.host.room import Usage
from jaxsched.problem import Problem
from jaxsched.problem.resources import ROUNDING

MOST_PASSED_OVER = 32  # ready tasks that do not fit, before a device stops looking


class Queues(Rule):
    """Each task waits for room on its device. One that takes no time needs none.

    Args:
        device: `[n]` each task's device.
        order: `[n]` the tasks, each after its parents.

    Attributes:
        durations: `[n]` each task's time on its device.
    """

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        n, k, resources = problem.num_tasks, problem.num_devices, problem.resources
        self.durations = problem.class_times[np.arange(n), problem.platform.class_index[device]]
        self._order: list[int] = order[self.durations[order] > 0].tolist()
        self._device, self._time = device.tolist(), self.durations.tolist()
        self._changed = set(range(k))  # the devices that may be able to start something
        self._usage = Usage(k, len(resources.names) if resources else 0)
        self._held: list[list[float]] = [[]] * n
        self._room: list[list[float]] = []
        if resources:
            self._held = resources.held(np.arange(n), device).tolist()
            self._room = (resources.capacity * (1 + ROUNDING) - resources.kept(device)).tolist()

    def finished(self, task: int) -> None:
        if self._time[task]:
            self._usage.hold(j := self._device[task], self._held[task], -1)
            self._changed.add(j)

    def _take_room(self, task: int, j: int) -> bool:
        """Whether the task fits, in which case the room is now its own."""
        usage, held = self._usage, self._held[task]
        if usage.running[j] and not (held and usage.has_room(j, held, self._room[j])):
            return False
        usage.hold(j, held, 1)
        return True


class _Stored:
    """The results on the devices, where each device starts its tasks in the order."""

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        (resources, results), turn = tables(problem), np.argsort(order)
        spans, tasks = results.spans(device, turn, turn + 1), np.arange(len(order))
        self._sizes = results.sizes[spans.result] * resources.stated[spans.device]
        self._new, self._where = np.zeros(resources.needs.shape), spans.device
        np.add.at(self._new, order[spans.begin.astype(int)], self._sizes)
        self._needs = resources.needs * resources.stated[device]
        self._needs *= (problem.times[tasks, device] > 0)[:, None]
        # A task never waits for more room than it has in turn, so no order ends in a deadlock.
        in_turn = use_in_turn(problem, order, device)[device, :, turn]
        room = (resources.capacity - resources.kept(device))[device]
        self._most = np.maximum(room, in_turn) + ROUNDING * resources.capacity[device]
        self._use, self._unread = np.zeros(resources.capacity.shape), [0] * len(spans.result)
        self._reads: list[list[int]] = [[] for _ in order]
        for span, (result, j) in enumerate(zip(spans.result, spans.device, strict=True)):
            for task in results.readers[result]:
                if j in (device[task], device[results.producer[result]]):
                    self._reads[task].append(span)
                    self._unread[span] += 1

    def has_room(self, task: int, j: int) -> bool:
        return bool((self._use[j] + self._new[task] + self._needs[task] <= self._most[task]).all())

    def take(self, task: int, j: int) -> None:
        self._use[j] += self._new[task] + self._needs[task]

    def free(self, task: int, j: int) -> set[int]:
        """Returns the devices that may have more room now."""
        self._use[j] -= self._needs[task]
        for span in self._reads[task]:
            self._unread[span] -= 1
            if not self._unread[span]:
                self._use[self._where[span]] -= self._sizes[span]
        return {j, *self._where[self._reads[task]].tolist()}


class InTurn(Queues):
    """Tasks take their room in order, each once it fits, and hold it while an input is late.

    A task that takes no time has a turn only if it reads or makes results.
    """

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        super().__init__(problem, device, order)
        self._queues: list[deque[int]] = [deque() for _ in range(problem.num_devices)]
        self._stored, queued = None, self.durations > 0
        if results := problem.result_table:
            self._stored = _Stored(problem, device, order)
            queued |= results.footprints.any(axis=1)
        self._is_queued = queued.tolist()
        for task in order[queued[order]].tolist():
            self._queues[self._device[task]].append(task)
        # A task starts once it is ready and has room, whichever of the two comes first.
        self._half_met = [False] * len(device)
        self._starting: list[int] = []

    def ready(self, task: int) -> bool:
        if self._half_met[task]:
            self._starting.append(task)
        self._half_met[task] = True
        return not self._is_queued[task]

    def finished(self, task: int) -> None:
        super().finished(task)
        if self._stored:
            self._changed |= self._stored.free(task, self._device[task])

    def _take_room(self, task: int, j: int) -> bool:
        if not self._stored:
            return super()._take_room(task, j)
        fits = self._stored.has_room(task, j)
        if fits := fits and (not self._time[task] or super()._take_room(task, j)):
            self._stored.take(task, j)
        return fits

    def starting(self, now: float, horizon: float) -> list[tuple[float, int]]:
        while self._changed:
            queue = self._queues[j := self._changed.pop()]
            while queue and self._take_room(queue[0], j):
                self.ready(queue.popleft())
        finishes = []
        while self._starting:
            finishes.append((now + self._time[task := self._starting.pop()], task))
        return finishes


class NonDelay(Queues):
    """A device never waits while a ready task fits. The order only says which of those is first."""

    def __init__(self, problem: Problem, device: NDArray, order: NDArray) -> None:
        super().__init__(problem, device, order)
        self._turn = {task: turn for turn, task in enumerate(self._order)}
        self._heaps: list[list[int]] = [[] for _ in range(problem.num_devices)]

    def ready(self, task: int) -> bool:
        if self._time[task]:
            heappush(self._heaps[self._device[task]], self._turn[task])
            self._changed.add(self._device[task])
        return not self._time[task]

    def starting(self, now: float, horizon: float) -> list[tuple[float, int]]:
        finishes = []
        while self._changed:
            heap, passed_over = self._heaps[j := self._changed.pop()], []
            while heap and (self._room or not self._usage.running[j]):
                task = self._order[turn := heappop(heap)]
                if self._take_room(task, j):
                    finishes.append((now + self._time[task], task))
                    continue
                passed_over.append(turn)
                if len(passed_over) == MOST_PASSED_OVER:
                    break
            for turn in passed_over:
                heappush(heap, turn)
        return finishes
