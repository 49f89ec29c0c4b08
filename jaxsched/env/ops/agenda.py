"""The soonest of many moments, of which only a few change at a time."""

import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.env.ops.choice import DENSE_TASKS
from jaxsched.env.ops.rows import put
from jaxsched.env.ops.times import index_of_least, least

BLOCK = 128


class Agenda(struct.PyTreeNode):
    """A moment for each of `n` entries. A long one keeps the least of each block of entries.

    Attributes:
        times: `[n]`; `inf` for an entry that has none.
        blocks: `[n / BLOCK]`; `None` where reading all the times is as quick.
    """

    times: Array
    blocks: Array | None

    @classmethod
    def of(cls, times: Array) -> "Agenda":
        """With these `[n]` times."""
        if len(times) <= DENSE_TASKS:
            return cls(times, None)
        padded = jnp.pad(times, (0, -len(times) % BLOCK), constant_values=jnp.inf)
        return cls(times, least(padded.reshape(-1, BLOCK)))

    @property
    def soonest(self) -> Array:
        """The least time."""
        return least(self.times if self.blocks is None else self.blocks)

    @property
    def first(self) -> Array:
        """The first entry that has the least time."""
        if self.blocks is None:
            return index_of_least(self.times)
        begin, times = _block(self.times, index_of_least(self.blocks))
        return begin + index_of_least(times)

    def set(self, entry: Array, time: Array | float, active: Array) -> "Agenda":
        """With one entry's time replaced, if `active`."""
        times = put(self.times, entry, time, active)
        if self.blocks is None:
            return Agenda(times, None)
        block = entry // BLOCK
        return Agenda(times, put(self.blocks, block, least(_block(times, block)[1])))

    def add(self, entries: Array, times: Array) -> "Agenda":
        """With `[w]` times for entries that had none. An entry past the end must get `inf`."""
        lowered = self.times.at[entries].min(times, mode="drop")
        if self.blocks is None:
            return Agenda(lowered, None)
        return Agenda(lowered, self.blocks.at[entries // BLOCK].min(times, mode="drop"))


def _block(times: Array, nth: Array) -> tuple[Array, Array]:
    """`[BLOCK]` times that hold one block's, with `inf` for any others; and the first's entry."""
    begin = jnp.minimum(nth * BLOCK, len(times) - BLOCK)
    window = lax.dynamic_slice_in_dim(times, begin, BLOCK, allow_negative_indices=False)
    return begin, jnp.where(begin + jnp.arange(BLOCK) >= nth * BLOCK, window, jnp.inf)
