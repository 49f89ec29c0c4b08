"""The results that devices hold while a graph runs. `env/engine/results.py` is the JAX twin."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.lookahead import PLACED, Lookahead
from jaxsched.host.packing import safe_order
from jaxsched.host.room import Claim, Room


class LiveResults:
    """One problem's results, beside the needs and keeps in a `Room`.

    Call `start` after `Room.start`, and `end` after `Room.finish`.

    Attributes:
        held: `[k, r]` the results that are on each device now.
    """

    def __init__(self, room: Room, claim: Claim) -> None:
        assert claim.resources.results is not None
        self._room, self._claim, self._table = room, claim, claim.resources.results
        self.lookahead = Lookahead(claim.problem, safe_order(claim.problem))
        self.held = np.zeros_like(room.capacity)
        self._running = 0
        shape = self.lookahead.first.shape
        self._in_use = np.zeros(shape, np.int64)  # by how many running tasks
        # For a copy that a device has dropped, the device's greatest use since.
        self._since = np.zeros((*shape, room.capacity.shape[1]))

    def fits(self, tasks: NDArray) -> NDArray[np.bool_]:
        """`[t, k]` whether each of `[t]` ready tasks can start on each device now."""
        room, ahead, devices = self._room, self.lookahead, np.arange(len(self.held))
        needs, space, admitted = room.offer(self._claim, tasks[:, None], devices)
        space = np.broadcast_to(space, needs.shape)
        usual = room.unreserved + room.allowance
        outlook = ahead.outlook(tasks, needs, space, usual, lambda *at: self._since[at])
        fits = (room.used + self.held + needs + outlook.new <= space).all(axis=2)
        # Whatever the rounding, the next task of the safe order can run alone. So a run can end.
        if not self._running:
            fits[tasks == ahead.next_task, ahead.device[ahead.next_task]] = True
        return fits & admitted & outlook.allowed

    def start(self, task: int, device: int) -> None:
        """A task's inputs and outputs take their room."""
        room, results, ahead = self._room, self.lookahead.touched(task), self.lookahead
        is_dropped = ahead.last[:, device] == PLACED
        returning = self._table.sizes[results[is_dropped[results]]].sum(axis=0)
        returning *= room.stated[device]
        self._count(results, -1)
        ahead.place(task, device)
        self._running += 1
        self._in_use[results] += self._holders(results, device)
        self._count(results, 1)
        # A copy that comes back counts as never having left, which adds to the use in the past.
        use, is_dropped[results] = room.used[device] + self.held[device], False
        since = np.maximum(self._since[:, device] + returning, use)
        self._since[:, device] = since * is_dropped[:, None]
        peak = np.maximum(room.peak[device] + returning, use)
        room.peak[device] = np.minimum(peak, room.unreserved[device])

    def end(self, task: int, aborted: bool = False) -> None:
        """A running task ends. If it is `aborted`, its results keep their room for its next try."""
        results = self.lookahead.touched(task)
        self._count(results, -1)
        self._in_use[results] -= self._holders(results, int(self.lookahead.device[task]))
        self._running -= 1
        if aborted:
            self.lookahead.abort(task)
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
