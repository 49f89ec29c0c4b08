"""What tasks need and keep, in whole units, and the room that is left on each device."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jaxsched.env.ops import add_at, put, reduce, take

MOST_UNITS = 2**24  # in a capacity, so that sums are exact and far from overflowing


class Resources(struct.PyTreeNode):
    """`r` resources, as int32. Each task keeps up to `s` things, of which there are up to `m`.

    A task holds its needs clipped to `least` and `capacity`. Both are 1 on a device that runs one
    task at a time, and 0 where a resource is unlimited.

    Attributes:
        needs: `[n, r]`.
        least: `[k, r]`.
        capacity: `[k, r]`.
        sizes: `[m + 1, r]` of each thing that is kept. The last row is 0, for padding.
        keeps: `[n, s]` each task's rows of `sizes`.
        home: `[n]` devices on which all that is kept fits.
        cores: `[k]` each device's size as a float; 1 where it runs one task at a time.
    """

    needs: Array
    least: Array
    capacity: Array
    sizes: Array
    keeps: Array
    home: Array
    cores: Array

    @classmethod
    def one_at_a_time(cls, tasks: int, devices: int) -> "Resources":
        """The plain model."""
        ones, zeros = np.ones((devices, 1), np.int32), np.zeros((tasks, 1), np.int32)
        fields: Any = zeros, ones, ones, zeros[:1], zeros[:, :0], zeros[:, 0]
        fields += (np.ones(devices, np.float32),)
        return cls(*fields)

    @property
    def has_keeps(self) -> bool:
        return self.keeps.shape[-1] > 0

    @property
    def stated(self) -> Array:
        """`[k, r]` where amounts count."""
        return self.least < self.capacity

    def held(self, times: Array, tasks: Array | None = None) -> Array:
        """`[..., k, r]` what some tasks, or all, hold while they run for their `[n, k]` times."""
        needs = rows(self.needs, tasks)[..., None, :] * (rows(times, tasks) > 0)[..., None]
        return jnp.clip(needs, self.least, self.capacity)

    def shares(self, amounts: Array) -> Array:
        """`[..., k, r]` amounts as shares of the capacities."""
        return amounts / jnp.maximum(self.capacity, 1)


class Ledger(struct.PyTreeNode):
    """What is kept where. Until a task is placed its home holds room for it, so it always fits.

    Attributes:
        home: `[n]` each task's device, or its home until it has one.
        users: `[m + 1, k]` how many tasks there keep each thing.
        room: `[k, r]` the capacity less what is kept. Rounding may take it below 0.
        peak: `[k, r]` what must stay free: the greatest use so far, or need of a task at home.
    """

    home: Array
    users: Array
    room: Array
    peak: Array


def rows(array: Array, tasks: Array | None) -> Array:
    return array if tasks is None else take(array, tasks)


def open_ledger(resources: Resources, times: Array, users: Array | None = None) -> Ledger | None:
    """With each task at home. `None` if nothing is kept."""
    if not resources.has_keeps:
        return None
    home, k = jnp.asarray(resources.home), len(resources.capacity)
    if users is None:
        slots = (resources.keeps * k + home[:, None]).ravel()
        users = add_at(jnp.zeros(len(resources.sizes) * k, jnp.int32), slots, 1).reshape(-1, k)
    room = resources.capacity - _total(resources, users > 0, resources.sizes)
    at_home = (times < jnp.inf) & (home[:, None] == jnp.arange(k))
    peak = jnp.where(at_home[..., None], resources.held(times), 0).max(axis=0)
    return Ledger(home, users, room, jnp.clip(room, 0, peak))


def offer(
    resources: Resources, times: Array, ledger: Ledger | None, tasks: Array | None
) -> tuple[Array, Array, Array]:
    """What tasks would hold on each device, the room there once they keep theirs, and if they may.

    The shapes are `[..., k, r]` twice, and `[..., k]`.
    """
    held = resources.held(times, tasks)
    if ledger is None:
        return (
            held,
            jnp.broadcast_to(resources.capacity, held.shape),
            jnp.ones(held.shape[:-1], bool),
        )
    things = rows(resources.keeps, tasks)
    room = ledger.room - _total(
        resources, take(ledger.users, things) == 0, take(resources.sizes, things)
    )
    at_home = rows(ledger.home, tasks)[..., None] == jnp.arange(len(ledger.room))
    allowed = at_home | reduce(jnp.logical_and, jnp.maximum(held, ledger.peak) <= room)
    # Amounts are rounded up, which must not drive a task from its home.
    room = jnp.maximum(room, 0)
    return jnp.minimum(held, room), room, allowed


def move(resources: Resources, ledger: Ledger, task: Array, device: Array, active: Array) -> Ledger:
    """What a task keeps goes to `device`, or to none if that is -1."""
    home, devices = take(ledger.home, task), jnp.arange(len(ledger.room))
    change = active * ((devices == device).astype(jnp.int32) - (devices == home))

    def move_one(nth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        thing = take(resources.keeps, task, nth)
        users = put(carry[0], thing, take(carry[0], thing) + change)
        after = take(users, thing)
        gained = (after > 0).astype(jnp.int32) - (after > change)
        return users, carry[1] - gained[:, None] * take(resources.sizes, thing) * resources.stated

    count = resources.keeps.shape[-1]
    users, room = lax.fori_loop(0, count, move_one, (ledger.users, ledger.room), unroll=count < 3)
    home = put(ledger.home, task, jnp.where(active, device, home))
    return ledger.replace(home=home, users=users, room=room)


def with_peak(ledger: Ledger, device: Array, use: Array, active: Array) -> Ledger:
    there = active & (jnp.arange(len(ledger.room)) == device)
    return ledger.replace(peak=jnp.maximum(ledger.peak, there[:, None] * use))


def _total(resources: Resources, there: Array, sizes: Array) -> Array:
    """`[..., k, r]` the sum of `[..., things, r]` sizes where `[..., things, k]` says so."""
    total = reduce(jnp.add, jnp.where(there[..., None], sizes[..., None, :], 0), -3)
    return total * resources.stated
