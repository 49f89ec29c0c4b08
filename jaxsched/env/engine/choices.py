"""The part of the engine that counts each device's legal tasks as events come, on a large graph."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env import bits
from jaxsched.env.engine.sharing import Sharing
from jaxsched.env.ops import put, rarely, take
from jaxsched.env.params import Params
from jaxsched.env.resources import Reservations
from jaxsched.env.subsets import UNLIMITED, RangeIndex


def instant_tasks(params: Params) -> Array:
    """`[k, n / 32]` the tasks that take no time on each device, as bits."""
    return bits.pack_bits(take(params.times, params.order).T == 0)


class Keeps(struct.PyTreeNode):
    """What tasks keep, as far as it decides where they may go. Sets of tasks are bits like `ready`.

    Attributes:
        sizes: of all that each task keeps.
        with_needs: of that plus its needs.
        at_once: `[k, r]` the resources that must be free when a task is assigned.
        left_out: `[n / 32]` the tasks whose amounts differ by device: they share an item, which a
            device may have already, or their needs are clipped. Each is tested while it is ready.
        leaves_out: whether there is any such task.
        reserved: `[k, n / 32]` the unassigned tasks for which each device has reserved room.
    """

    sizes: RangeIndex
    with_needs: RangeIndex
    at_once: Array
    left_out: Array
    leaves_out: Array
    reserved: Array

    @classmethod
    def of(cls, params: Params, reservations: Reservations, has_queues: bool) -> "Keeps":
        """With `reserved` empty, until `Choices.recount` fills it in."""
        resources = params.resources
        items, needs = take(resources.keeps, params.order), take(resources.needs, params.order)
        sizes = take(resources.sizes, items).sum(axis=1)
        is_shared = (reservations.users.sum(axis=1) > 1) & resources.sizes.any(axis=1)
        is_over = (resources.stated & (needs[:, None] > resources.capacity)).any(axis=2)
        is_clipped = (is_over & take(params.eligible, params.order)).any(axis=1)
        left_out = bits.pack_bits(take(is_shared, items).any(axis=1) | is_clipped)
        at_once = resources.stores | (not has_queues)
        indexes = RangeIndex.of(sizes), RangeIndex.of(sizes + needs)
        return cls(*indexes, at_once, left_out, left_out.any(), jnp.zeros_like(params.runnable))


class Choices(struct.PyTreeNode):
    """Sets of tasks are bits like `ready`. It knows nothing of results.

    Attributes:
        fitting: `[k, n / 32]` the tasks that each device would admit, were it up and they ready.
        counts: `[k]` how many of those are ready.
        needs: of the tasks' needs; `None` if those keep no task from a device, as with queues.
        instant: with `needs`, `[k, n / 32]` the tasks that take no time, and so no room.
        keeps: `None` unless tasks keep something. `live.retested` corrects the tasks it leaves out.
    """

    fitting: Array
    counts: Array
    needs: RangeIndex | None = None
    instant: Array | None = None
    keeps: Keeps | None = None

    @classmethod
    def of(cls, params: Params, sharing: Sharing | None, has_queues: bool) -> "Choices":
        """With no task ready."""
        fitting, counts = jnp.asarray(params.runnable), jnp.zeros(len(params.runnable), jnp.int32)
        if not sharing or (has_queues and not sharing.reservations):
            return cls(fitting, counts)
        needs = RangeIndex.of(take(params.resources.needs, params.order))
        keeps = Keeps.of(params, kept, has_queues) if (kept := sharing.reservations) else None
        return cls(fitting, counts, needs, instant_tasks(params), keeps)

    def count(self, places: Array, changes: Array) -> "Choices":
        """The tasks at `[w]` places become ready, where `changes` is 1, or cease to, where -1."""
        fits = self.fitting.at[:, bits.word_of(places)].get(mode="clip") & bits.bit_of(places) != 0
        return self.replace(counts=self.counts + (fits * changes).sum(axis=1, dtype=jnp.int32))

    def refit(self, params: Params, ready: Array, sharing: Sharing, device: Array) -> "Choices":
        """After one device's use or reservations have changed."""
        if self.needs is None:
            return self
        fitting = put(self.fitting, device, self._fitting_on(params, sharing, device))
        counts = put(self.counts, device, bits.count(take(fitting, device) & ready))
        return self.replace(fitting=fitting, counts=counts)

    def unreserve(
        self,
        params: Params,
        ready: Array,
        sharing: Sharing | None,
        task: Array,
        device: Array,
        active: Array,
    ) -> "Choices":
        """After a task has gone to a device. If another had reserved room for it, that is free."""
        if not (self.keeps and sharing):
            return self
        place = take(params.position, task)
        other = jax.vmap(bits.contains, (0, None))(self.keeps.reserved, place).argmax()
        has_moved = active & (other != device)
        return rarely(has_moved, lambda old: old.refit(params, ready, sharing, other), self)

    def recount(self, params: Params, ready: Array, sharing: Sharing | None) -> "Choices":
        """After any change at all."""
        fitting, devices = self.fitting, jnp.arange(len(self.fitting))
        if self.keeps and sharing and sharing.reservations:
            there = take(sharing.reservations.reserved, params.order) == devices[:, None]
            self = self.replace(keeps=self.keeps.replace(reserved=bits.pack_bits(there)))
        if self.needs and sharing:
            fitting = jax.vmap(self._fitting_on, (None, None, 0))(params, sharing, devices)
        return self.replace(fitting=fitting, counts=bits.count(fitting & ready))

    def _fitting_on(self, params: Params, sharing: Sharing, device: Array) -> Array:
        """`Resources.held` clips a task's needs to the least and the capacity of the device."""
        assert self.needs is not None and self.instant is not None
        use, resources, kept = take(sharing.used, device), params.resources, sharing.reservations
        use = use * take(self.keeps.at_once, device) if self.keeps else use
        room = take(kept.room if kept else resources.capacity, device)
        free, instant = jnp.maximum(room, 0) - use, take(self.instant, device)
        fits = self.needs.within(jnp.where(use == 0, UNLIMITED, free)) | instant
        if (keeps := self.keeps) and kept:
            # As in `offer`, a task with no reservation here needs room for what it keeps, beside
            # both the use and the peak. The peak is the greater, so it decides for an instant task.
            limits = room - jnp.stack([use, take(kept.peak, device)])
            limits = jnp.where(take(resources.stated, device), limits, UNLIMITED)
            moves = (keeps.with_needs.within(limits[0]) | instant) & keeps.sizes.within(limits[1])
            fits = (fits & take(keeps.reserved, device)) | moves
        fits &= take(params.runnable, device)
        return jnp.where((take(resources.least, device) <= free).all(), fits, 0)
