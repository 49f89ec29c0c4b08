"""Two ways to ask about a large set of tasks, held as `bits`, without reading every task."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits
from jaxsched.env.ops import add_at, batch_max, take, take_along

LIST_LENGTHS = 32, 64, 128, 512, 2048
UNLIMITED = 2**31 - 1
T = TypeVar("T")


class Members(NamedTuple):
    """A set's members in rising order, in `w` entries.

    Attributes:
        real: `[w]` the entries that hold a member. The others read anything.
        places: `[w]` the members; `None` if entry `i` stands for place `i`.
    """

    real: Array
    places: Array | None = None

    def read(self, array: Array) -> Array:
        """`[w, ...]` the members' rows of an `[n, ...]` array."""
        return array if self.places is None else take(array, self.places)

    def place_of(self, entries: Array) -> Array:
        """The members in some entries."""
        return entries if self.places is None else take(self.places, entries)

    def those(self, flags: Array, words: int) -> Array:
        """`[k, words]` for each column of `[w, k]` flags, the set of the members that have it."""
        flags &= self.real[:, None]
        if self.places is None:
            return bits.pack_bits(flags.T)
        flagged = jnp.where(flags, bits.bit_of(self.places)[:, None], 0)
        none = jnp.zeros((words, flags.shape[1]), jnp.uint32)
        return add_at(none, bits.word_of(self.places), flagged).T


def over_members(words: Array, size: int, summary: Callable[[Members], T]) -> T:
    """`summary` of a set of up to `size` places, at a cost that follows the number of its members.

    It is compiled for a few lengths of list, and the shortest one that holds the set is run.
    """
    lengths, count = [length for length in LIST_LENGTHS if 2 * length < size], bits.count(words)

    def of_list(length: int) -> T:
        nth = jnp.arange(length, dtype=jnp.int32)
        return summary(Members(nth < count, bits.nth_member(words, nth)))

    def of_all() -> T:
        return summary(Members(bits.unpack_bits(words, size)))

    too_short = (batch_max(count) > jnp.array(lengths, jnp.int32)).sum(dtype=jnp.int32)
    return lax.switch(too_short, [*(partial(of_list, length) for length in lengths), of_all])


class RangeIndex(NamedTuple):
    """Finds the rows of `[n, r]` amounts that are within some limits, in `3 * r * n / 32` reads.

    It is a range-encoded bitmap index (Chan and Ioannidis, 1998). In each column, a row's place
    among the sorted amounts is written with two digits, in a base `b` just above the root of `n`.

    Attributes:
        amounts: `[r, n / b + 1, b]` each column sorted, and padded with `UNLIMITED`.
        ends: `[r, n / b + 1]` the last of each block, side by side so that they are quick to read.
        high: `[r, n / b + 2, n / 32]` for each value, the rows whose high digit is below it.
        low: `[r, b, n / 32]` likewise.
    """

    amounts: Array
    ends: Array
    high: Array
    low: Array

    @classmethod
    def of(cls, amounts: Array) -> "RangeIndex":
        """For `[n, r]` int32 amounts."""
        n, base = len(amounts), isqrt(len(amounts)) + 1
        rows, blocks = jnp.arange(n, dtype=jnp.int32), n // base + 1

        def below(digits: Array, order: Array, values: int) -> Array:
            """`[values, n / 32]`. The row that is `nth` in `order` has the `nth` of `digits`."""
            sets = jnp.zeros((values + 1, bits.word_count(n)), jnp.uint32)
            equal = sets.at[digits, bits.word_of(order)].add(bits.bit_of(order))[:values]
            return lax.scan(lambda lower, own: (lower | own, lower), sets[0], equal)[1]

        def of_column(column: Array) -> "RangeIndex":
            column, order = lax.sort_key_val(column, rows)
            column = jnp.pad(column, (0, blocks * base - n), constant_values=UNLIMITED)
            high, low = below(rows // base, order, blocks + 1), below(rows % base, order, base)
            return cls(column.reshape(blocks, base), column[base - 1 :: base], high, low)

        return lax.map(of_column, amounts.T)

    def within(self, limits: Array) -> Array:
        """`[n / 32]` the rows with no amount above the `[r]` limits, as bits."""
        found, limits = ~jnp.uint32(0), jnp.minimum(limits, UNLIMITED - 1)[:, None]
        # These are the digits of how many amounts are small enough.
        highs = (self.ends <= limits).sum(axis=1, dtype=jnp.int32)
        lows = (take_along(self.amounts, highs) <= limits).sum(axis=1, dtype=jnp.int32)
        for column, (high, low) in enumerate(zip(highs, lows, strict=True)):
            in_last_block = take(self.high, column, high + 1) & take(self.low, column, low)
            found &= take(self.high, column, high) | in_last_block
        return found
