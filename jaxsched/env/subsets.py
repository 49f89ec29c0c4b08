"""Two ways to ask about a large set of tasks, held as `bits`, without reading every task."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits
from jaxsched.env.ops import add_at, batch_max, take

LIST_LENGTHS = 32, 128, 512, 2048
DIGITS, DIGIT_BITS = 5, 5
BASE = 2**DIGIT_BITS
LARGEST = BASE**DIGITS - 1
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


def range_index(amounts: Array) -> Array:
    """A table from which `within` finds the rows of `[n, r]` whole amounts that are small enough.

    It is a range-encoded bitmap index (Chan and Ioannidis, 1998): `[r, DIGITS, BASE + 1, n / 32]`,
    for each digit of an amount and each value, the rows in which that digit is below the value.
    """

    def below_each_value(digits: Array) -> Array:
        return bits.pack_bits(digits < jnp.arange(BASE + 1)[:, None])

    shifts = DIGIT_BITS * jnp.arange(DIGITS)[:, None]
    digits = (jnp.minimum(amounts, LARGEST).T[:, None] >> shifts) % BASE
    table = lax.map(below_each_value, digits.reshape(-1, len(amounts)))
    return table.reshape(-1, DIGITS, *table.shape[1:])


def within(table: Array, limits: Array) -> Array:
    """`[n / 32]` the rows of a `range_index` with no amount above `[r]` limits, 0 to `LARGEST`."""
    found = ~jnp.uint32(0)
    for column, limit in enumerate(limits):
        digits = [(limit >> DIGIT_BITS * nth) & (BASE - 1) for nth in range(DIGITS)]
        small = take(table, column, 0, digits[0] + 1)
        for nth in range(1, DIGITS):  # a higher digit decides, unless it equals the limit's
            below, up_to = (take(table, column, nth, digits[nth] + more) for more in (0, 1))
            small = below | (up_to & small)
        found &= small
    return found
