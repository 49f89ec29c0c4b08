"""The results that devices hold while a graph runs. `env/engine/results.py` is the JAX twin."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.lookahead import PLACED, Lookahead
from jaxsched.host.packing import SafeOrder, safe_order
from jaxsched.host.room import Claim, Room


class Others(NamedTuple):
    """What the other problems in a `Room` mean for one of them. Fields are `[k, r]`.

    Their safe orders follow one another, the oldest problem's first. So a problem can count on the
    room that older ones hold now, but not on that which younger ones hold.

    Attributes:
        held: their results that are on each device now.
        younger: the part of that which belongs to younger problems.
        older: the most that will be in use while an older problem runs.
        peak: the most that will be in use while any problem with results runs.
    """

    held: NDArray[np.float64]
    younger: NDArray[np.float64]
    older: NDArray[np.float64]
    peak: NDArray[np.float64]


class LiveResults:
    """One problem's results, beside the needs and keeps in a `Room`.

    Call `start` after `Room.start`, and `end` after `Room.finish`.

    Attributes:
        held: `[k, r]` the results that are on each device now.
        since: `[m, k, r]` for a copy that a device has dropped, the device's greatest use since.
    """

    def __init__(self, room: Room, claim: Claim, safe: SafeOrder | None = None) -> None:
        assert claim.resources.results is not None
        self._room, self._claim, self._table = room, claim, claim.resources.results
        self.safe = safe or safe_order(claim.problem)
        self.lookahead = Lookahead(claim.problem, self.safe)
        self.held = np.zeros_like(room.capacity)
        self._running = 0
        shape = self.lookahead.first.shape
        self._in_use = np.zeros(shape, np.int64)  # by how many running tasks
        self.since = np.zeros((*shape, room.capacity.shape[1]))

    def fits(self, tasks: NDArray) -> NDArray[np.bool_]:
        """`[t, k]` whether each of `[t]` ready tasks can start on each device now."""
        return self.options(tasks)[1]

    def options(self, tasks: NDArray, others: Others | None = None) -> tuple[NDArray, NDArray]:
        """`[t, k]` where ready tasks may go once the running ones are over, and where now."""
        room, ahead, devices = self._room, self.lookahead, np.arange(len(self.held))
        needs, space, allowed = room.offer(self._claim, tasks[:, None], devices)
        space, usual = np.broadcast_to(space, needs.shape), room.unreserved + room.allowance
        own = (space - others.younger, usual - others.younger) if others else (space, usual)
        outlook = ahead.outlook(tasks, needs, *own, lambda *at: self.since[at])
        used, is_alone = room.used + self.held, not self._running
        if others:
            crowds = (outlook.new > 0) & (others.older + outlook.new > space)
            allowed &= ~(crowds | ((space < usual) & (others.peak > space))).any(axis=2)
            used, is_alone = used + others.held, bool(room.idle.all() and not others.older.any())
        fits = (used + needs + outlook.new <= space).all(axis=2)
        # Whatever the rounding, the next task of the safe order can run alone. So a run can end.
        if is_alone:
            fits[tasks == ahead.next_task, ahead.device[ahead.next_task]] = True
        allowed &= outlook.allowed
        return allowed, fits & allowed

    def start(self, task: int, device: int, everyone: Collection["LiveResults"] = ()) -> None:
        """A task's inputs and outputs take their room. `everyone` is all that share the `Room`."""
        results = self.lookahead.touched(task)
        returning = self._table.sizes[results[self.lookahead.last[results, device] == PLACED]]
        self.enter(task, device)
        note_use(self._room, everyone or [self], device, returning.sum(axis=0))
        self.since[results, device] = 0

    def enter(self, task: int, device: int) -> None:
        """`start`, but with no note of the device's use. It is for going through the past again."""
        results = self.lookahead.touched(task)
        self._count(results, -1)
        self.lookahead.place(task, device)
        self._running += 1
        self._in_use[results] += self._holders(results, device)
        self._count(results, 1)

    def end(self, task: int, aborted: bool = False) -> None:
        """A running task ends. If it is `aborted`, its results keep their room for its next try."""
        results = self.lookahead.touched(task)
        self._count(results, -1)
        self._in_use[results] -= self._holders(results, int(self.lookahead.device[task]))
        self._running -= 1
        if aborted:
            self.lookahead.abort(task)
        self._count(results, 1)

    def cancel(self, task: int) -> None:
        """A task that is not running never will. Cancel all that follow it too."""
        results = self.lookahead.touched(task)
        self._count(results, -1)
        self.lookahead.cancel(task)
        self._count(results, 1)

    def _holders(self, results: NDArray, device: int) -> NDArray[np.bool_]:
        """`[..., k]` where a task on `device` keeps results: there, and where they were made."""
        made_on, devices = (
            self.lookahead.device[self._table.producer[results]],
            range(len(self.held)),
        )
        return np.equal(devices, device) | np.equal(devices, made_on[:, None])

    def _count(self, results: NDArray, sign: int) -> None:
        there = self.lookahead.is_open(results) | (self._in_use[results] > 0)
        self.held += sign * (there.T @ self._table.sizes[results]) * self._room.stated


def note_use(
    room: Room, everyone: Collection[LiveResults], device: int, returning: NDArray | float = 0.0
) -> None:
    """Note a device's use, which has just risen.

    `returning` is `[r]` the copies that have come back to it. They count as never having left,
    which adds to the use in the past.
    """
    returning = returning * room.stated[device]
    use = room.used[device] + sum(each.held[device] for each in everyone)
    for each in everyone:
        is_dropped = each.lookahead.last[:, device, None] == PLACED
        each.since[:, device] = np.maximum(each.since[:, device] + returning, use) * is_dropped
    peak = np.maximum(room.peak[device] + returning, use)
    room.peak[device] = np.minimum(peak, room.unreserved[device])
