"""The parallel schedule generation scheme: the host twin of Dispatch, with no deliberate wait."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.events import EventLoop, Rule
from jaxsched.host.live_results import LiveResults
from jaxsched.host.room import Claim, Room
from jaxsched.host.timing import PartialSchedule
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.priority import TIE
from jaxsched.problem.resources import CORES, Resources
from jaxsched.solvers.budget import watch_the_clock


class ParallelScheme(Rule):
    """At each event, the best ready task that fits goes to the device that finishes it first.

    That repeats until none fits. A task holds its needs from that moment, while its data travels.
    The best is the first in `order`, of those that a subclass prefers.

    Ready tasks that fit in the same places wait in one queue, of which only the head competes.

    Args:
        order: `[n]` the tasks, the most urgent first.
        group: `[n]` numbers, if `prefer` tells tasks apart that fit in the same places. Tasks of
            different groups never share a queue.
    """

    tie = TIE

    def __init__(self, problem: Problem, order: NDArray, group: NDArray | None = None) -> None:
        self.resources = problem.resources or _one_at_a_time(problem)
        self.room, self.claim = Room.of(problem, self.resources)
        self.results = LiveResults(self.room, self.claim) if self.resources.results else None
        self.placed, self._devices = PartialSchedule(problem), np.arange(problem.num_devices)
        self._order, self._position = order.tolist(), np.argsort(order)
        self._kind = _kinds(self.claim, group).tolist()
        self._queues: dict[int, list[int]] = {}
        self._changed: set[int] = set()  # the devices whose row of `fits` is out of date
        # These tables have a column for each queue, and no holes: the head, the number of devices
        # on which it fits now, and which devices those are.
        self._column: dict[int, int] = {}
        self._heads: NDArray = np.zeros(1, np.int64)
        self._options: NDArray = np.zeros(1, np.int64)
        self.fits: NDArray = np.zeros((problem.num_devices, 1), bool)

    def prefer(self, tasks: NDArray, columns: NDArray) -> NDArray[np.bool_] | slice:
        """Which of the heads that fit are the best just now. `columns` are theirs in `fits`."""
        return slice(None)

    def choose_device(self, task: int, devices: NDArray) -> int:
        """One of the devices that would finish the task equally soon."""
        return int(devices[0])

    def note(self, task: int, device: int, change: int) -> None:
        """Told when a task takes (`change` is 1) or gives back (-1) its needs."""

    def run(self, method: str) -> Schedule:
        """The schedule that this rule makes, under the name `method`. Call it once."""
        EventLoop(self.claim.problem).run(self)
        return self.placed.schedule(method)

    def ready(self, task: int) -> bool:
        kind = self._kind[task]
        if kind not in self._column:
            column = self._column[kind] = len(self._column)
            if column == len(self._heads):
                tables = self._heads, self._options, self.fits
                self._heads, self._options, self.fits = (np.tile(table, 2) for table in tables)
            fits = self.room.fits(self.claim, task, self._devices)
            self.fits[:, column], self._options[column] = fits, np.count_nonzero(fits)
        queue = self._queues.setdefault(kind, [])
        heappush(queue, int(self._position[task]))
        self._heads[self._column[kind]] = self._order[queue[0]]
        return False

    def finished(self, task: int) -> None:
        j = int(self.placed.device[task])
        if self._column:  # a queue that begins later will see the room as it is then
            self._changed.add(j)
        self.room.finish(self.claim, task, j)
        if self.results:
            self.results.end(task)
        self.note(task, j, -1)

    def starting(self, now: float, horizon: float) -> Iterator[tuple[float, int]]:
        while len(columns := self._startable()):
            watch_the_clock()
            if len(columns) > 1:
                columns = columns[self.prefer(self._heads[columns], columns)]
            column = columns[self._position[self._heads[columns]].argmin()]
            task, devices = int(self._heads[column]), self.fits[:, column].nonzero()[0]
            start = self.placed.arrivals(task, now)
            finish = start + self.claim.times(task, self._devices)
            if len(devices) > 1:
                devices = devices[finish[devices] <= finish[devices].min() * (1 + TIE)]
            j = self.choose_device(task, devices)
            self.placed.record(task, j, start[j], finish[j])
            self._dequeue(task)
            self._changed |= {j, self.room.start(self.claim, task, j)}
            if self.results:
                self.results.start(task, j)
            self.note(task, j, 1)
            yield float(finish[j]), task
            if finish[j] <= horizon:  # what follows a zero-time task competes at this moment
                break

    def _startable(self) -> NDArray[np.int64]:
        """The columns of the heads that fit somewhere now."""
        count = len(self._column)
        if self.results and count:
            return self._with_room_for_results(self.results, self._heads[:count])
        for j in self._changed if count else ():
            fits = self.room.fits(self.claim, self._heads[:count], j)
            self._options[:count] += fits.view(np.int8) - self.fits[j, :count].view(np.int8)
            self.fits[j, :count] = fits
        self._changed.clear()
        return self._options[:count].nonzero()[0]

    def _with_room_for_results(self, results: LiveResults, heads: NDArray) -> NDArray[np.int64]:
        """Any start or finish may change where results fit, so the most urgent are tried anew."""
        urgency = np.where(heads == results.lookahead.next_task, -1, self._position[heads])
        columns = np.argsort(urgency)[: results.lookahead.most_looked_at + 1]
        self.fits[:, columns] = fits = results.fits(heads[columns]).T
        return columns[fits.any(axis=0)]

    def _dequeue(self, task: int) -> None:
        kind = self._kind[task]
        column, queue, last = self._column[kind], self._queues[kind], len(self._column) - 1
        heappop(queue)
        if queue:
            self._heads[column] = self._order[queue[0]]
            return
        for table in (self._heads, self._options, self.fits):
            table[..., column] = table[..., last]
        self._column[self._kind[self._heads[column]]] = column
        del self._column[kind], self._queues[kind]


def _one_at_a_time(problem: Problem) -> Resources:
    """A plain problem as one core on each device."""
    n, one = problem.num_tasks, np.ones((problem.num_devices, 1))
    return Resources((CORES,), np.ones((n, 1)), one, one, np.zeros((1, 1)), np.zeros((n, 0), int))


def _kinds(claim: Claim, group: NDArray | None) -> NDArray[np.int64]:
    """`[n]` a number that two tasks share if, at any moment, they fit on the same devices."""
    problem, times = claim.problem, claim.problem.class_times
    traits = [np.isfinite(times), times > 0, claim.resources.needs]
    if claim.reserved is not None:
        traits += [claim.resources.keeps, claim.reserved]
    if claim.resources.results:
        return np.arange(problem.num_tasks)
    if group is not None:
        traits.append(group)
    if problem.resources:
        traits.append(np.packbits(np.isfinite(problem.times), axis=1))
    table = np.column_stack(traits)
    rows = np.ascontiguousarray(table).view(np.dtype((np.void, table.shape[1] * table.itemsize)))
    return np.unique(rows.ravel(), return_inverse=True)[1]
