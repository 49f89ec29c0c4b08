"""A shared device's use of its resources over time, for a `Timeline`."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.priority import TIE

MOST_SEGMENTS = 4096  # with more, it forgets the oldest, so that a placement's cost has a bound


class Profile:
    """Segments of constant use of `r` resources. The last has no end, and holds only results.

    Whether a task fits in that last one is the caller's business.
    """

    def __init__(self, resources: int) -> None:
        self._begins, self._use = np.zeros(16), np.zeros((resources, 16))
        self._count = 1
        self._ahead: NDArray | None = None  # `clear_from`'s table, until the use changes

    def earliest_start(
        self, ready: float, duration: float, most: NDArray, tie: float = TIE
    ) -> float:
        """When a task could start, if others may hold at `most` `[r]` amounts while it runs.

        The task may overlap what follows it by the share `tie` of the time.
        """
        begins = self._begins[: self._count]
        if duration == 0 or ready >= begins[-1]:
            return ready
        ready = max(ready, begins[0])
        first = int(begins.searchsorted(ready, "right")) - 1
        over = self._use[:, first : self._count - 1] > most[:, None]
        full = np.logical_or.reduce(over).nonzero()[0]
        if not len(full) or ready + duration <= begins[first + full[0]] * (1 + tie):
            return float(ready)
        # The task starts at the end of a full segment, and must be over before the next full one.
        starts = begins[first + 1 :][full]
        fits = (starts[:-1] + duration <= begins[first:][full[1:]] * (1 + tie)).nonzero()[0]
        return float(starts[fits[0] if len(fits) else -1])

    def clear_from(self, most: NDArray) -> NDArray[np.float64]:
        """`[...]` the moment after which the use never exceeds each of `[..., r]` amounts."""
        if self._ahead is None:
            self._ahead = np.maximum.accumulate(self._use[:, : self._count - 1][:, ::-1], axis=1)
        clear = [use.searchsorted(x, "right") for use, x in zip(self._ahead, most.T, strict=True)]
        return self._begins[self._count - 1 - np.minimum.reduce(clear)]

    def occupy(self, start: float, finish: float, held: NDArray, tie: float = 0.0) -> NDArray:
        """Add `[r]` amounts from `start` to `finish`, and return the `[r, segments]` use there.

        An end within the share `tie` of a segment's is moved there, and leaves no sliver.
        """
        if self._count + 2 > len(self._begins):
            self._make_room(start)
        first, self._ahead = self._split(start, tie), None
        use = self._use[:, first : self._split(finish, tie)]
        use += held[:, None]
        return use

    def add_from(self, moment: float, amounts: NDArray) -> None:
        """Add `[r]` amounts, which may be below 0, from a moment on for good."""
        if self._count + 2 > len(self._begins):
            self._make_room(moment)
        first, self._ahead = self._split(max(moment, self._begins[0]), 0.0), None
        self._use[:, first : self._count] += amounts[:, None]

    def greatest_from(self, moment: float) -> NDArray[np.float64]:
        """`[r]` the greatest use from a moment on; `inf` if that moment is forgotten."""
        first = int(self._begins[: self._count].searchsorted(moment, "right")) - 1
        if first < 0:
            return np.full(len(self._use), np.inf)
        return self._use[:, first : self._count].max(axis=1)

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
