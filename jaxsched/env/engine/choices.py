"""The part of the engine that counts each device's legal tasks as events come, on a large graph."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env import bits
from jaxsched.env.ops import put, take
from jaxsched.env.params import Params
from jaxsched.env.subsets import UNLIMITED, RangeIndex


def instant_tasks(params: Params) -> Array:
    """`[k, n / 32]` the tasks that take no time on each device, as bits."""
    return bits.pack_bits(take(params.times, params.order).T == 0)


class Choices(struct.PyTreeNode):
    """Sets of tasks are bits like `ready`. It knows nothing of keeps or results.

    Attributes:
        fitting: `[k, n / 32]` the tasks that each device would admit, were it up and they ready.
        counts: `[k]` how many of those are ready.
        needs: of the tasks' needs; `None` if those keep no task from a device, as with queues.
        instant: with `needs`, `[k, n / 32]` the tasks that take no time, and so no room.
    """

    fitting: Array
    counts: Array
    needs: RangeIndex | None
    instant: Array | None

    @classmethod
    def of(cls, params: Params, by_room: bool) -> "Choices":
        """With no task ready. If `by_room`, a device admits only the tasks that fit at once."""
        counts = jnp.zeros(len(params.runnable), jnp.int32)
        if not by_room:
            return cls(jnp.asarray(params.runnable), counts, None, None)
        needs = RangeIndex.of(take(params.resources.needs, params.order))
        return cls(jnp.asarray(params.runnable), counts, needs, instant_tasks(params))

    def count(self, places: Array, changes: Array) -> "Choices":
        """The tasks at `[w]` places become ready, where `changes` is 1, or cease to, where -1."""
        fits = self.fitting.at[:, bits.word_of(places)].get(mode="clip") & bits.bit_of(places) != 0
        return self.replace(counts=self.counts + (fits * changes).sum(axis=1, dtype=jnp.int32))

    def refit(self, params: Params, ready: Array, used: Array, device: Array) -> "Choices":
        """After one device's row of the `[k, r]` `used` has changed."""
        if self.needs is None:
            return self
        fitting = put(self.fitting, device, self._fitting_on(params, used, device))
        counts = put(self.counts, device, bits.count(take(fitting, device) & ready))
        return self.replace(fitting=fitting, counts=counts)

    def recount(self, params: Params, ready: Array, used: Array | None) -> "Choices":
        """After any change at all."""
        fitting = self.fitting
        if self.needs is not None and used is not None:
            fitting = jax.vmap(self._fitting_on, (None, None, 0))(
                params, used, jnp.arange(len(fitting))
            )
        return self.replace(fitting=fitting, counts=bits.count(fitting & ready))

    def _fitting_on(self, params: Params, used: Array, device: Array) -> Array:
        """`Resources.held` clips a task's needs to the least and the capacity of the device."""
        assert self.needs is not None and self.instant is not None
        use, resources = take(used, device), params.resources
        free = take(resources.capacity, device) - use
        fits = self.needs.within(jnp.where(use == 0, UNLIMITED, free))
        fits = (fits | take(self.instant, device)) & take(params.runnable, device)
        return jnp.where((take(resources.least, device) <= free).all(), fits, 0)
