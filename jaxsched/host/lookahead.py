"""Which tasks may overtake the safe order. `env/lookahead.py` is the JAX twin.

Results could fill the devices so that no task has room to run. To rule that out, the tasks that
are not placed can always be run one at a time, in the safe order and on its devices. A task may go
sooner, or elsewhere, only if the rest of that order still fits, as in the banker's algorithm.

Say the order is a, b, c, d, where b reads a result of a, and d one of c. If c goes first, its
result is there during a and b too. So c may overtake only if their turns have that much to spare.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.turns import SafeOrder, use_in_turn
from jaxsched.problem import Problem
from jaxsched.problem.topology import group_edges

# A task's turn is one of the first three, or else `FIRST_TURN` plus its place in the safe order.
CANCELLED, PLACED, ABORTED, FIRST_TURN = -1, 0, 1, 2
# Looking at a ready task can cost as much as there are tasks. A step spends at most about this.
MOST_WORK, LEAST_LOOKED_AT = 500_000, 16
# (results, devices) -> `[..., r]` the greatest use of each device since it dropped its copy
UseSince = Callable[[NDArray, NDArray], NDArray]


class Outlook(NamedTuple):
    """For `t` ready tasks on `k` devices.

    Attributes:
        new: `[t, k, r]` the room that a task's inputs and outputs would newly take.
        allowed: `[t, k]` where it fits once the placed tasks are over, and leads to no dead end.
    """

    new: NDArray[np.float64]
    allowed: NDArray[np.bool_]


class Lookahead:
    """What the rest of the safe order will hold, for `m` results on `k` devices.

    Attributes:
        device: `[n]` each task's device, or until it has one, its device in the safe order.
        turn: `[n]`. A task that a failure ended keeps its results' room, and goes first.
        first: `[m, k]` the turn from which each device holds each result; `last` is its final one.
        stored: `[k, r]` the results that outlast the placed tasks.
        most_looked_at: how many ready tasks a step should look at, beside the `next_task`.
    """

    def __init__(self, problem: Problem, safe: SafeOrder) -> None:
        resources, n, k = problem.resources, problem.num_tasks, problem.num_devices
        assert resources is not None and resources.results is not None
        self._table = table = resources.results
        self._problem, self._resources, self._stated = problem, resources, resources.stated
        self.device, self.turn = safe.device.copy(), np.argsort(safe.order) + FIRST_TURN
        self._end, self._devices, m = n + FIRST_TURN, np.arange(k), len(table.names)
        self._left, self._aborted = safe.order[::-1].tolist(), list[int]()
        self._nth, self._placements = [0] * n, 0
        self._use = np.pad(use_in_turn(problem, *safe), [(0, 0), (0, 0), (FIRST_TURN, 1)])
        self.stored = np.zeros_like(resources.capacity)
        self.most_looked_at = max(MOST_WORK // n, LEAST_LOOKED_AT)

        spans = table.spans(self.device, self.turn, self.turn)
        self.first, self.last = np.full((m, k), self._end + 1), np.full((m, k), -1)
        self.first[spans[:2]], self.last[spans[:2]] = spans.begin, spans.end.clip(max=self._end)
        # How many unplaced readers keep each result on each device.
        self._readers = np.zeros((m, k), np.int64)
        np.add.at(self._readers, (table.read, self.device[table.reader]), 1)
        self._readers[range(m), self.device[table.producer]] = np.bincount(table.read, minlength=m)
        # For each result and device, the sorted turns of its readers there.
        self._turns: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(m)]
        reads = table.read, self.device[table.reader], self.turn[table.reader]
        for result, j, turn in sorted(zip(*(column.tolist() for column in reads), strict=True)):
            self._turns[result][j].append(turn)
        touches, self._first_touch = group_edges(np.append(table.producer, table.reader), n)
        self._touched = np.append(np.arange(m), table.read)[touches]

    @property
    def next_task(self) -> int:
        """The one that may always go to its `device`. There must be a task left."""
        if self._aborted:  # the one that started last was given room beside the others
            return max(self._aborted, key=self._nth.__getitem__)
        while self.turn[self._left[-1]] < FIRST_TURN:
            self._left.pop()
        return self._left[-1]

    @property
    def started(self) -> list[int]:
        """The tasks that are placed or aborted, in the order of their latest starts."""
        tasks = np.flatnonzero((self.turn == PLACED) | (self.turn == ABORTED))
        return sorted(tasks.tolist(), key=self._nth.__getitem__)

    def touched(self, task: int) -> NDArray[np.int64]:
        """The results that a task makes or reads."""
        return self._touched[self._first_touch[task] : self._first_touch[task + 1]]

    def is_open(self, results: NDArray) -> NDArray[np.bool_]:
        """`[..., k]` where results are now, and stay until a task that is not placed has run."""
        return (self.first[results] <= ABORTED) & (self.last[results] >= ABORTED)

    def greatest_use(self) -> NDArray[np.float64]:
        """`[k, r]` the most that the rest of the order holds at once."""
        return self._use.max(axis=2)

    def outlook(
        self, tasks: NDArray, held: NDArray, room: NDArray, usual_room: NDArray, since: UseSince
    ) -> Outlook:
        """Of `[t]` ready tasks.

        Args:
            held: `[t, k, r]` their needs.
            room: `[t, k, r]` the capacity less all that is kept, with the task on that device.
            usual_room: `[k, r]` the same, with the task on its reserved device.
        """
        counts = self._first_touch[tasks + 1] - self._first_touch[tasks]
        owner, offsets = np.repeat(np.arange(len(tasks)), counts), np.cumsum(counts) - counts
        results = self._touched[(self._first_touch[tasks] - offsets)[owner] + np.arange(len(owner))]
        producer, first, last = (
            self._table.producer[results],
            self.first[results],
            self.last[results],
        )
        here, is_read = (
            self.device[tasks, None] == self._devices,
            (producer != tasks[owner])[:, None],
        )
        # Each row is a result of one of the tasks, and each column a device that the task may take.
        # The task is one of the readers for which the device holds the result.
        holds = is_read & (here[owner] | (self.device[producer, None] == self._devices))
        missing, has_others = ~self.is_open(results), self._readers[results] > holds
        # A missing result `lasts` past the task, and `returns` if the device has dropped its copy.
        lasts, returns = missing & (has_others | ~is_read), is_read & (last == PLACED)
        # What lasts is extra `until` the order holds it there anyway, or has no more use for it.
        final = last.max(axis=1, keepdims=True)
        until = np.where(is_read | (last == final), first, final + 1) * lasts

        def by_task(how: np.ufunc, values: NDArray) -> NDArray:
            total = np.zeros((len(tasks), *values.shape[1:]), values.dtype)
            total[counts > 0] = how.reduceat(values, offsets[counts > 0])
            return total

        kinds = np.stack([missing, lasts, ~missing & holds & ~has_others, returns], axis=1)
        amounts = by_task(np.add, kinds[..., None] * self._table.sizes[results, None, None])
        new, gain, freed, returning = (amounts * self._stated).swapaxes(0, 1)
        allowed = (self.stored + new + held <= room).all(axis=2)
        if (keeps_more := room < usual_room).any():
            allowed &= ~(keeps_more & (self.greatest_use() > room)).any(axis=2)
        touch, device = np.nonzero(returns & allowed[owner])
        if len(touch):
            pair = owner[touch], device
            is_over = since(results[touch], device) + returning[pair] > room[pair]
            is_over = (is_over & (returning[pair] > 0)).any(axis=1)
            allowed[pair[0][is_over], device[is_over]] = False

        head, turn = self.next_task, self.turn[tasks, None]
        allowed &= self._fits(ABORTED, turn, (gain - freed) * allowed[..., None], room)
        # On its own device, the task's results were counted from its turn on.
        later = turn + (turn > ABORTED), by_task(np.maximum, until).clip(max=self._end)
        allowed &= self._fits(*later, gain * (allowed & ~here)[..., None], room)
        return Outlook(new, allowed | ((tasks == head)[:, None] & here))

    def place(self, task: int, device: int) -> None:
        """A task goes to a device that is allowed for it."""
        self._nth[task] = self._placements = self._placements + 1
        self._move(task, PLACED, device)

    def abort(self, task: int) -> None:
        """A placed task has to run again."""
        self._aborted.append(task)
        self._move(task, ABORTED, int(self.device[task]))

    def cancel(self, task: int) -> None:
        """A task that is not placed will never run."""
        self._move(task, CANCELLED, int(self.device[task]))

    def _fits(self, begin: NDArray | int, end: NDArray, more: NDArray, room: NDArray) -> NDArray:
        """`[t, k]` whether `[t, k, r]` more fits at each turn from `begin` to before `end`."""
        begin, end = (np.broadcast_to(turns, more.shape[:2]) for turns in (begin, end))
        task, device, column = asked = np.nonzero((more > 0) & (begin < end)[..., None])
        row = (device * more.shape[2] + column) * self._use.shape[2]
        ranges = np.stack([row + begin[task, device], row + end[task, device]], axis=1)
        fits = np.ones(more.shape, bool)
        if len(ranges):
            # `reduceat` also reduces what lies between two ranges, unless they go backwards.
            order, peak = np.argsort(-ranges[:, 0]), np.empty(len(ranges))
            flat = self._use.ravel()[: ranges.max() + 1]
            peak[order] = np.maximum.reduceat(flat, ranges[order].ravel())[::2]
            fits[asked] = peak + more[asked] <= room[asked]
        return np.asarray(fits.all(axis=2))

    def _move(self, task: int, turn: int, device: int) -> None:
        old_turn, old_device = int(self.turn[task]), int(self.device[task])
        if old_turn == ABORTED:
            self._aborted.remove(task)
        self._count_needs(task, -1)
        self.turn[task], self.device[task] = turn, device
        self._count_needs(task, 1)
        table = self._table
        for result in self.touched(task).tolist():
            turns, producer = self._turns[result], table.producer[result]
            made, made_on = self.turn[producer], int(self.device[producer])
            if task != producer:
                del turns[old_device][bisect_left(turns[old_device], old_turn)]
                if turn != CANCELLED:
                    insort(turns[device], turn)
            waiting = {j: len(own) - bisect_left(own, ABORTED) for j, own in turns.items()}
            for j in {old_device, device, made_on}:
                own, readers = turns[j] or [self._end + 1, -1], waiting.get(j, 0)
                first, last = own[0], own[-1]
                if j == made_on:
                    first, readers = made, sum(waiting.values())
                    last = max([made, *(each[-1] for each in turns.values() if each)])
                    last = last if table.readers[result] or made == CANCELLED else self._end
                self._readers[result, j] = readers
                if (first, last) != (self.first[result, j], self.last[result, j]):
                    self._count_result(result, j, -1)
                    self.first[result, j], self.last[result, j] = first, last
                    self._count_result(result, j, 1)

    def _count_needs(self, task: int, sign: int) -> None:
        device, turn = self.device[task], self.turn[task]
        if turn > PLACED and self._problem.times[task, device] > 0:
            self._use[device, :, turn] += sign * self._resources.needs[task] * self._stated[device]

    def _count_result(self, result: int, device: int, sign: int) -> None:
        first, last = max(self.first[result, device], ABORTED), self.last[result, device]
        if first <= last:
            size = sign * self._table.sizes[result] * self._stated[device]
            self._use[device, :, first : min(last + 1, self._end)] += size[:, None]
            if first == ABORTED:
                self.stored[device] += size
