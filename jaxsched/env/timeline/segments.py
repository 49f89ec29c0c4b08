"""The indexed form of a `Profile`, for the search's native loop on a CPU."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops import argmin, put, take
from jaxsched.env.ops.times import TIE, from_bits, to_bits
from jaxsched.env.resources import Resources
from jaxsched.env.timeline.profile import most_segments

LOOKBACK = 1024  # segments before a device's latest start, beyond which no task is fitted in
Fit = tuple[Array, ...]  # a start, the row that holds it, and the first row after the task


class Segments(NamedTuple):
    """The segments of all devices as rows of one table. A placement reads only those it needs.

    Attributes:
        table: `[k * g, 1 + r]` each segment's beginning as bits, and its use.
        lengths: `[k]` how many each device has.
        latest: `[k]` the segment of each device's latest start.
    """

    table: Array
    lengths: Array
    latest: Array

    @classmethod
    def empty(cls, resources: Resources) -> "Segments":
        """With rows for every task on each device, and two spare ones."""
        (k, r), rows = resources.capacity.shape, most_segments(resources) + 2
        zeros = jnp.zeros(k, jnp.int32)
        return cls(jnp.zeros((k * rows, 1 + r), jnp.int32), zeros + 1, zeros)

    def best_fit(
        self, arrival: Array, times: Array, most: Array, penalty: Array, most_after: Array | None
    ) -> tuple[Array, Fit]:
        """The device of least finish plus penalty. Those that cannot win are never looked at.

        `most_after` is `[k, r]` the most that others may use at any time after the start, if any.
        """
        zero, costs = jnp.int32(0), times + penalty

        def fit_on(device: Array) -> Fit:
            ready = take(arrival, device)
            if most_after is not None:
                ready = self._clear_from(device, ready, take(most_after, device))
            return self._fit(device, ready, take(times, device), take(most, device))

        def look(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            bounds, score, *best = carry
            device = argmin(bounds)
            fit = fit_on(device)
            own = to_bits(fit[0] + take(costs, device))
            pairs = zip((device, *fit), best, strict=True)
            kept = (jnp.where(own < score, *pair) for pair in pairs)
            return put(bounds, device, never), jnp.minimum(own, score), *kept

        if len(costs) == 1:
            return zero, fit_on(zero)
        never = to_bits(jnp.float32(jnp.inf))
        first: tuple[Array, ...] = to_bits(arrival + costs), never, zero, jnp.float32(0), zero, zero
        _, _, device, *fit = lax.while_loop(lambda carry: carry[0].min() < carry[1], look, first)
        return device, tuple(fit)

    def _first_row(self, device: Array) -> Array:
        return device * (len(self.table) // len(self.lengths))

    def _begin(self, row: Array) -> Array:
        return from_bits(take(self.table, row, 0))

    def _exceeds(self, row: Array, most: Array) -> Array:
        return _any([take(self.table, row, 1 + r) > most[r] for r in range(len(most))])

    def _clear_from(self, device: Array, arrival: Array, most: Array) -> Array:
        """The first moment from `arrival` after which the use is always at `most` `[r]`."""
        base = self._first_row(device)
        low = base + jnp.maximum(take(self.latest, device) - LOOKBACK, 0)

        def is_clear(row: Array) -> Array:
            return (row > low) & (self._begin(row) > arrival) & ~self._exceeds(row - 1, most)

        row = lax.while_loop(is_clear, lambda row: row - 1, base + take(self.lengths, device) - 1)
        return jnp.maximum(arrival, self._begin(row))

    def _fit(self, device: Array, arrival: Array, time: Array, most: Array) -> Fit:
        base = self._first_row(device)
        low, end = (
            base + jnp.maximum(take(self.latest, device) - LOOKBACK, 0),
            base + take(self.lengths, device),
        )
        ready = jnp.maximum(arrival, self._begin(low))

        def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (span[0] + span[1]) >> 1
            early = self._begin(middle) <= ready
            return jnp.where(early, middle, span[0]), jnp.where(early, span[1], middle)

        def overlaps(carry: tuple[Array, ...]) -> Array:
            start, first, row = carry
            # The segment in which a task starts always counts, however short the task is.
            return (row < end) & ((row == first) | (self._begin(row) * (1 + TIE) < start + time))

        def look(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            start, first, row = carry
            full = self._exceeds(row, most)
            return (
                jnp.where(full, self._begin(row + 1), start),
                jnp.where(full, row + 1, first),
                row + 1,
            )

        row = lax.while_loop(lambda span: span[1] - span[0] > 1, halve, (low, end))[0]
        start, first, after = lax.while_loop(overlaps, look, (ready, row, row))
        return jnp.where(time > 0, start, arrival), first, after

    def occupy(
        self, device: Array, free: Array, fit: Fit, time: Array, held: Array, active: Array
    ) -> tuple["Segments", Array]:
        """With a task that starts at `fit`; and `[r]` the greatest use while that runs."""
        (start, first, after), base = fit, self._first_row(device)
        end, finish, takes_room = (
            base + take(self.lengths, device),
            start + time,
            active & (after > first),
        )
        splits_first = takes_room & (self._begin(first) < start)
        splits_last = takes_room & ((after == end) | (self._begin(after) > finish))
        low, high = first + splits_first, after + splits_first
        added = splits_first.astype(jnp.int32) + splits_last
        top, more = jnp.where(added > 0, end + added, high), jnp.append(0, held)

        def write(nth: Array, table: Array) -> Array:
            row = top - 1 - nth
            source = row - splits_first - (splits_last & (row >= high))
            return put(table, row, take(table, source) + (row < high) * more)

        table = lax.fori_loop(0, jnp.where(takes_room, top - low, 0), write, self.table)
        for splits, row, moment in ((splits_first, low, start), (splits_last, high, finish)):
            table = _with_begin(table, row, moment, splits)
        latest = jnp.maximum(take(self.latest, device), takes_room * (low - base))
        count = put(self.lengths, device, end - base + added)
        occupied = Segments(table, count, put(self.latest, device, latest))
        return occupied, occupied._peak(low, jnp.where(takes_room, high, low))

    def add_from(
        self, device: Array, moment: Array, amounts: Array, active: Array
    ) -> tuple["Segments", Array]:
        """With `[r]` amounts more from a moment on; and `[r]` the greatest use from then on."""
        base = self._first_row(device)
        end = base + take(self.lengths, device)
        # The loop hands on the row's beginning. Read again later, XLA would copy the table.
        first, begin = lax.while_loop(
            lambda at: (at[0] > base) & (self._begin(at[0] - 1) >= moment),
            lambda at: (at[0] - 1, self._begin(at[0] - 1)),
            (end, jnp.float32(jnp.inf)),
        )
        splits = active & (begin > moment)
        top, more = end + splits, jnp.append(0, amounts)

        def write(nth: Array, table: Array) -> Array:
            return put(table, top - 1 - nth, take(table, end - 1 - nth) + more)

        table = lax.fori_loop(0, active * (top - first), write, self.table)
        table = _with_begin(table, first, moment, splits)
        latest = take(self.latest, device)
        latest += splits & (first <= base + latest)
        added = Segments(
            table, put(self.lengths, device, top - base), put(self.latest, device, latest)
        )
        return added, added._peak(first, jnp.where(amounts.max() > 0, top, first))

    def _peak(self, low: Array, high: Array) -> Array:
        def greater(row: Array, most: Array) -> Array:
            return jnp.maximum(most, take(self.table, row)[1:])

        return lax.fori_loop(low, high, greater, jnp.zeros(self.table.shape[1] - 1, jnp.int32))


def _with_begin(table: Array, row: Array, moment: Array, active: Array) -> Array:
    """Unless `active`, it writes to the last row, which is spare."""
    at, bits = (jnp.where(active, row, len(table) - 1), jnp.int32(0)), to_bits(moment).reshape(1, 1)
    return lax.dynamic_update_slice(table, bits, at, allow_negative_indices=False)


def _any(flags: list[Array]) -> Array:
    return flags[0] if len(flags) == 1 else flags[0] | _any(flags[1:])
