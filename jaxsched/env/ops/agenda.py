"""The soonest of many moments, of which only a few change at a time."""

import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.env.ops.choice import DENSE_TASKS
from jaxsched.env.ops.rows import put
from jaxsched.env.ops.times import index_of_least, least

BLOCK = 32  # a CPU takes several kernels for a longer reduction


class Agenda(struct.PyTreeNode):
    """A moment for each of `n` entries. A long one is a tree, so that no method reads them all.

    Attributes:
        times: `[n]`; `inf` for an entry that has none.
        blocks: the least time in each `BLOCK` of entries; `None` where reading all is as quick.
    """

    times: Array
    blocks: "Agenda | None"

    @classmethod
    def of(cls, times: Array, longest_flat: int = DENSE_TASKS) -> "Agenda":
        """With these `[n]` times."""
        if len(times) <= longest_flat:
            return cls(times, None)
        padded = jnp.pad(times, (0, -len(times) % BLOCK), constant_values=jnp.inf)
        return cls(times, cls.of(least(padded.reshape(-1, BLOCK)), BLOCK))

    @property
    def soonest(self) -> Array:
        """The least time."""
        return self.blocks.soonest if self.blocks else least(self.times)

    @property
    def first(self) -> Array:
        """The first entry that has the least time."""
        if self.blocks is None:
            return index_of_least(self.times)
        entries, times = _block(self.times, self.blocks.first)
        return jnp.where(times == self.soonest, entries, entries[-1]).min()

    def set(self, entry: Array, time: Array | float, active: Array | None) -> "Agenda":
        """With one entry's time replaced. As in `put`, nothing changes unless `active`."""
        times, block = put(self.times, entry, time, active), lax.div(entry, jnp.int32(BLOCK))
        blocks = self.blocks and self.blocks.set(block, least(_block(times, block)[1]), None)
        return Agenda(times, blocks)

    def add(self, entries: Array, times: Array) -> "Agenda":
        """With `[w]` times for entries that had none. An entry past the end must get `inf`."""
        blocks = self.blocks and self.blocks.add(lax.div(entries, jnp.int32(BLOCK)), times)
        return Agenda(self.times.at[entries].min(times, mode="drop"), blocks)


def _block(times: Array, nth: Array) -> tuple[Array, Array]:
    """`[BLOCK]` entries that include one block's, and their times; `inf` for any others."""
    begin = jnp.minimum(nth * BLOCK, len(times) - BLOCK)
    entries = begin + jnp.arange(BLOCK, dtype=jnp.int32)
    window = lax.dynamic_slice_in_dim(times, begin, BLOCK, allow_negative_indices=False)
    return entries, jnp.where(entries >= nth * BLOCK, window, jnp.inf)
