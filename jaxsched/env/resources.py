"""What tasks need and keep, in whole units, and the room that is left on each device."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jaxsched.env.ops import DENSE_TASKS, add_at, put, reduce, take, take_once


class Resources(struct.PyTreeNode):
    """`r` resources, as int32. Each task keeps up to `s` items, of which there are up to `m`.

    A task holds its needs clipped to `least` and `capacity`. Both are 1 on a device that runs one
    task at a time, and 0 where a resource is unlimited.

    Attributes:
        needs: `[n, r]`.
        least: `[k, r]`.
        capacity: `[k, r]`.
        sizes: `[m + 1, r]` of each item that is kept. The last row is 0, for padding.
        keeps: `[n, s]` each task's rows of `sizes`.
        reserved: `[n]` devices on which all that is kept fits, and where room is reserved at first.
        cores: `[k]` each device's size as a float; 1 where it runs one task at a time.
        results: the `Results`, if the environment has room for any; otherwise `None`.
    """

    needs: Array
    least: Array
    capacity: Array
    sizes: Array
    keeps: Array
    reserved: Array
    cores: Array
    results: Any = None

    @classmethod
    def one_at_a_time(cls, tasks: int, devices: int) -> "Resources":
        """The plain model."""
        ones, zeros = np.ones((devices, 1), np.int32), np.zeros((tasks, 1), np.int32)
        fields: Any = zeros, ones, ones, zeros[:1], zeros[:, :0], zeros[:, 0]
        fields += (np.ones(devices, np.float32),)
        return cls(*fields)

    @property
    def has_keeps(self) -> bool:
        """Whether any task keeps something that can run short."""
        return self.keeps.shape[-1] > 0

    @property
    def stated(self) -> Array:
        """`[k, r]` where amounts count."""
        return self.least < self.capacity

    @property
    def stores(self) -> Array:
        """`[k, r]` the limited resources in which anything is kept, or results take room.

        A queued task takes these at once. Were it to wait for them, they might never come free.
        """
        stored = self.sizes.any(axis=0)
        return self.stated & (stored | self.results.sizes.any(axis=0) if self.results else stored)

    def held(self, times: Array, tasks: Array | None = None) -> Array:
        """`[..., k, r]` what some tasks, or all, hold while they run for their `[n, k]` times."""
        return self.held_for(rows(self.needs, tasks)[..., None, :], rows(times, tasks))

    def held_for(self, needs: Array, times: Array) -> Array:
        """`[..., k, r]` what is held for `[..., k, r]` needs, by tasks of `[..., k]` times."""
        return jnp.clip(needs * (times > 0)[..., None], self.least, self.capacity)

    def shares(self, amounts: Array) -> Array:
        """`[..., k, r]` amounts as shares of the capacities."""
        return amounts / jnp.maximum(self.capacity, 1)


class Reservations(struct.PyTreeNode):
    """What is kept where. Room is reserved for each task until it is placed, so it always fits.

    Attributes:
        reserved: `[n]` each task's device, or until it has one, the device with its reservation.
        users: `[m + 1, k]` how many tasks there keep each item.
        room: `[k, r]` the capacity less what is kept. Rounding may take it below 0.
        peak: `[k, r]` what must stay free: the greatest use so far, or need of a reserved task.
    """

    reserved: Array
    users: Array
    room: Array
    peak: Array


def rows(array: Array, tasks: Array | None) -> Array:
    """Some tasks' rows of an `[n, ...]` array; with `None`, all."""
    return array if tasks is None else take(array, tasks)


def reserve_all(
    resources: Resources, times: Array, users: Array | None = None
) -> Reservations | None:
    """With each task on its reserved device. `None` if nothing is kept. `users` saves a scatter."""
    if not resources.has_keeps:
        return None
    reserved, k = jnp.asarray(resources.reserved), len(resources.capacity)
    if users is None:
        slots = (resources.keeps * k + reserved[:, None]).ravel()
        users = add_at(jnp.zeros(len(resources.sizes) * k, jnp.int32), slots, 1).reshape(-1, k)
    room = resources.capacity - _total(resources, users > 0, resources.sizes)
    is_reserved = (times < jnp.inf) & (reserved[:, None] == jnp.arange(k))
    peak = jnp.where(is_reserved[..., None], resources.held(times), 0).max(axis=0)
    return Reservations(reserved, users, room, jnp.clip(room, 0, peak))


def offer(
    resources: Resources, times: Array, reservations: Reservations | None, tasks: Array | None
) -> tuple[Array, Array, Array]:
    """What tasks would hold on each device, the room there once they keep theirs, and if they may.

    The shapes are `[..., k, r]` twice, and `[..., k]`.
    """
    held = resources.held(times, tasks)
    if reservations is None:
        return (
            held,
            jnp.broadcast_to(resources.capacity, held.shape),
            jnp.ones(held.shape[:-1], bool),
        )
    items = rows(resources.keeps, tasks)
    room = reservations.room - _total(
        resources, take(reservations.users, items) == 0, take(resources.sizes, items)
    )
    is_reserved = rows(reservations.reserved, tasks)[..., None] == jnp.arange(
        len(reservations.room)
    )
    allowed = is_reserved | reduce(jnp.logical_and, jnp.maximum(held, reservations.peak) <= room)
    # Amounts are rounded up, which must not drive a task from its reserved device.
    room = jnp.maximum(room, 0)
    return jnp.minimum(held, room), room, allowed


def commit(
    resources: Resources | None,
    reservations: Reservations | None,
    task: Array,
    device: Array,
    use: Array,
    active: Array | bool,
) -> Reservations | None:
    """After a task is placed on a device, whose use then reaches `[r]` `use`.

    What the task keeps moves there from its reserved device. Nothing changes unless `active`.
    """
    if resources is None or reservations is None:
        return None
    reserved = take_once(reservations.reserved, task)
    devices = jnp.arange(len(reservations.room))
    change = active * ((devices == device).astype(jnp.int32) - (devices == reserved))

    def move_item(nth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        item = take(resources.keeps, task, nth)
        users = put(carry[0], item, take(carry[0], item) + change)
        after = take(users, item)
        gained = (after > 0).astype(jnp.int32) - (after > change)
        return users, carry[1] - gained[:, None] * take(resources.sizes, item) * resources.stated

    count, first = resources.keeps.shape[-1], (reservations.users, reservations.room)
    # Unrolled, one item's write would not wait for the other's reads, and so would copy `users`.
    unroll = count < 3 and len(resources.keeps) <= DENSE_TASKS
    users, room = lax.fori_loop(0, count, move_item, first, unroll=unroll)
    return Reservations(
        put(reservations.reserved, task, jnp.where(active, device, reserved)),
        users,
        room,
        jnp.maximum(reservations.peak, (active & (devices == device))[:, None] * use),
    )


def _total(resources: Resources, there: Array, sizes: Array) -> Array:
    """`[..., k, r]` the sum of `[..., items, r]` sizes where `[..., items, k]` says so."""
    total = reduce(jnp.add, jnp.where(there[..., None], sizes[..., None, :], 0), -3)
    return total * resources.stated
