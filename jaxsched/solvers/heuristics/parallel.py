"""The parallel schedule generation scheme: the host twin of Dispatch, with no deliberate wait."""

from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.packing import Reservations, homes
from jaxsched.problem.packing.reservations import Index
from jaxsched.problem.priority import TIE
from jaxsched.problem.resources import CORES, ROUNDING, Resources
from jaxsched.solvers.heuristics.placement import Frontier, Placement

RELEASE = -1  # in place of an event's device


class ParallelScheme:
    """At each event, the best ready task that fits goes to the device that finishes it first.

    That repeats until none fits. A task holds its needs from that moment, while its data travels.
    The best is the first in `order`, of those that a subclass prefers.

    Ready tasks that fit in the same places wait in one queue, of which only the head competes.
    """

    def __init__(self, problem: Problem, order: NDArray, group: NDArray | None = None) -> None:
        """Tasks of different `group` never share a queue."""
        self.problem, self.resources = problem, problem.resources or _one_at_a_time(problem)
        self.reservations = Reservations(problem, self.resources)
        self.devices = np.arange(problem.num_devices)
        self.use = np.zeros_like(self.resources.capacity)
        self._running = np.zeros(problem.num_devices, np.int64)
        self._allowance = self.resources.capacity * ROUNDING
        self._order, self._position = order.tolist(), np.argsort(order)
        self._kind = _kinds(problem, self.resources, group).tolist()
        self._queues: dict[int, list[int]] = {}
        # A table with no holes, with a column for each queue.
        self._column: dict[int, int] = {}
        self._heads: NDArray = np.zeros(1, np.int64)
        self._options: NDArray = np.zeros(1, np.int64)
        self._fits: NDArray = np.zeros((problem.num_devices, 1), bool)

    def prefer(self, tasks: NDArray, columns: NDArray) -> NDArray[np.bool_] | slice:
        """Which of the heads that fit are the best just now."""
        return slice(None)

    def choose_device(self, task: int, devices: NDArray) -> int:
        """One of the devices that would finish the task equally soon."""
        return int(devices[0])

    def note(self, task: int, held: NDArray, change: int) -> None:
        """Told when a task takes (1) or returns (-1) its needs."""

    def fits(self, columns: NDArray) -> NDArray[np.bool_]:
        """`[k, columns]` where the heads of some queues fit now."""
        return self._fits[:, columns]

    def run(self, method: str) -> Schedule:
        placement, frontier = Placement(self.problem), Frontier(self.problem)
        release = self.problem.release.tolist()
        events = sorted((release[task], task, RELEASE) for task in frontier.entries)
        while events:
            horizon, changed, ready = events[0][0] * (1 + TIE), set(), []
            while events and events[0][0] <= horizon:
                now, task, j = heappop(events)
                if j == RELEASE:
                    ready.append(task)
                    continue
                self._hold(task, j, -1)
                changed.add(j)
                for child in frontier.release(task):
                    heappush(events, (max(now, release[child]), child, RELEASE))
            for j in changed:
                self._refresh(j)
            for task in ready:
                self._enqueue(task)
            while len(columns := self._options[: len(self._column)].nonzero()[0]):
                columns = columns[self.prefer(self._heads[columns], columns)]
                column = columns[self._position[self._heads[columns]].argmin()]
                task, devices = int(self._heads[column]), self._fits[:, column].nonzero()[0]
                start = np.maximum(placement.arrivals(task), now)
                finish = start + placement.durations(task)
                soonest = finish[devices] <= finish[devices].min() * (1 + TIE)
                j = self.choose_device(task, devices[soonest])
                placement.record(task, j, start[j], finish[j])
                heappush(events, (float(finish[j]), task, j))
                self._dequeue(task)
                self._hold(task, j, 1)
                for device in {j, self.reservations.settle(task, j, self.use[j])}:
                    self._refresh(device)
                if finish[j] <= horizon:  # what follows a zero-time task competes at this moment
                    break
        return placement.schedule(method)

    def _times(self, task: Index, device: Index) -> NDArray[np.float64]:
        if self.problem.resources:
            return self.problem.times[task, device]
        return self.problem.class_times[task, self.problem.platform.class_index[device]]

    def _fit(self, task: Index, device: Index) -> NDArray[np.bool_]:
        times, idle = self._times(task, device), self._running[device] == 0
        fits = idle | (times == 0)
        if self.problem.resources:
            room = self.reservations.room(task, device) + self._allowance[device]
            fits |= (self.use[device] + self.resources.held(task, device) <= room).all(axis=-1)
            fits &= self.reservations.admits(task, device)
        return fits & (times < np.inf)

    def _hold(self, task: int, j: int, change: int) -> None:
        if self._times(task, j) > 0:
            held = self.resources.held(task, j)
            self._running[j] += change
            self.use[j] = self.use[j] + change * held if self._running[j] else 0
            self.note(task, held, change)

    def _refresh(self, j: int) -> None:
        if count := len(self._column):
            fits = self._fit(self._heads[:count], j)
            self._options[:count] += fits.astype(np.int64) - self._fits[j, :count]
            self._fits[j, :count] = fits

    def _enqueue(self, task: int) -> None:
        kind = self._kind[task]
        if kind not in self._column:
            column = self._column[kind] = len(self._column)
            if column == len(self._heads):
                tables = self._heads, self._options, self._fits
                self._heads, self._options, self._fits = (np.tile(table, 2) for table in tables)
            fits = self._fit(task, self.devices)
            self._fits[:, column], self._options[column] = fits, np.count_nonzero(fits)
        queue = self._queues.setdefault(kind, [])
        heappush(queue, int(self._position[task]))
        self._heads[self._column[kind]] = self._order[queue[0]]

    def _dequeue(self, task: int) -> None:
        kind = self._kind[task]
        column, queue, last = self._column[kind], self._queues[kind], len(self._column) - 1
        heappop(queue)
        if queue:
            self._heads[column] = self._order[queue[0]]
            return
        for table in (self._heads, self._options, self._fits):
            table[..., column] = table[..., last]
        self._column[self._kind[self._heads[column]]] = column
        del self._column[kind], self._queues[kind]


def _one_at_a_time(problem: Problem) -> Resources:
    """A plain problem as one core on each device."""
    n, one = problem.num_tasks, np.ones((problem.num_devices, 1))
    return Resources((CORES,), np.ones((n, 1)), one, one, np.zeros((1, 1)), np.zeros((n, 0), int))


def _kinds(problem: Problem, resources: Resources, group: NDArray | None) -> NDArray[np.int64]:
    """`[n]` a number that two tasks share if, at any moment, they fit on the same devices."""
    times = problem.class_times
    traits = [np.isfinite(times), times > 0, resources.needs]
    if resources.keeps.size:
        traits += [resources.keeps, homes(problem)]
    if group is not None:
        traits.append(group)
    table = np.column_stack(traits)
    if problem.resources:
        table = np.column_stack([table, np.packbits(np.isfinite(problem.times), axis=1)])
    rows = np.ascontiguousarray(table).view(np.dtype((np.void, table.shape[1] * table.itemsize)))
    return np.unique(rows.ravel(), return_inverse=True)[1]
