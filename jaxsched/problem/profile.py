"""One device's use of its resources over time, on the host."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.priority import TIE
from jaxsched.problem.resources import ROUNDING

MOST_SEGMENTS = 4096  # with more, it forgets the oldest, so that a placement's cost has a bound


class Profile:
    """Segments of constant use. The last is empty, and has no end.

    Attributes:
        peak: `[r]` the greatest use so far.
    """

    def __init__(self, capacity: NDArray) -> None:
        self._allowance = capacity * ROUNDING
        self._begins, self._use = np.zeros(16), np.zeros((len(capacity), 16))
        self._count = 1
        self.peak = np.zeros(len(capacity))

    def earliest_start(
        self, ready: float, duration: float, held: NDArray, room: NDArray, tie: float = TIE
    ) -> float:
        """When a task could start. `room` is the capacity less what is kept, and takes `held`.

        The task may overlap what follows it by the share `tie` of the time.
        """
        begins = self._begins[: self._count]
        if duration == 0 or ready >= begins[-1]:
            return ready
        ready = max(ready, begins[0])
        first = int(begins.searchsorted(ready, "right")) - 1
        most = (room + self._allowance - held)[:, None]
        full = first + np.flatnonzero((self._use[:, first : self._count - 1] > most).any(axis=0))
        if not len(full) or ready + duration <= begins[full[0]] * (1 + tie):
            return float(ready)
        starts = begins[full + 1]
        fits = np.append(starts[:-1] + duration <= begins[full[1:]] * (1 + tie), True)
        return float(starts[fits.argmax()])

    def clear_from(self, held: NDArray, room: NDArray) -> NDArray[np.float64]:
        """`[m]` the moment after which there is always room for each of `[m, r]` needs."""
        ahead = np.maximum.accumulate(self._use[:, : self._count - 1][:, ::-1], axis=1)
        most = (room + self._allowance - held).T
        clear = [use.searchsorted(limit, "right") for use, limit in zip(ahead, most, strict=True)]
        return self._begins[self._count - 1 - np.min(clear, axis=0)]

    def occupy(self, start: float, finish: float, held: NDArray, tie: float = 0.0) -> None:
        """An end within the share `tie` of a segment's is moved there, and leaves no sliver."""
        if self._count + 2 > len(self._begins):
            self._make_room(start)
        first = self._split(start, tie)
        use = self._use[:, first : self._split(finish, tie)]
        use += held[:, None]
        self.peak = np.maximum(self.peak, use.max(axis=1, initial=0))

    def _split(self, moment: float, tie: float) -> int:
        """The index of the segment that begins at `moment`, which is made if there is none."""
        count = self._count
        at = int(self._begins[:count].searchsorted(moment * (1 - tie)))
        if at == count or self._begins[at] > moment * (1 + tie):
            self._begins[at + 1 : count + 1] = self._begins[at:count]
            self._use[:, at : count + 1] = self._use[:, at - 1 : count]
            self._begins[at], self._count = moment, count + 1
        return at

    def _make_room(self, start: float) -> None:
        size = len(self._begins)
        old = size // 4
        if size >= MOST_SEGMENTS and self._begins[old] <= start:
            self._begins, self._use = np.roll(self._begins, -old), np.roll(self._use, -old, 1)
            self._count -= old
        else:
            self._begins = np.pad(self._begins, (0, size))
            self._use = np.pad(self._use, [(0, 0), (0, size)])
