"""The part of the engine for queues: tasks that a busy device has taken, and will run in turn.

A queued task is in progress like any other, so it has a slot and counts in its device's use. Its
turn comes when it fits beside the unfinished tasks that were assigned there before it.
"""

import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.env.ops import max_at, put, running_sum

QUEUED = -1.0  # the turn of a task that is still waiting for it


class Queues(struct.PyTreeNode):
    """Of `k` devices, each with `q` places.

    Attributes:
        tasks: `[k, q]` in the order of their turns. Empty places come first, and hold -1.
        turn: `[n]` when each assigned task took its room on its device; `QUEUED` until then.
        ends: `[k, 1 + q]` when the task that is `running` should end, and then each queued one.
    """

    tasks: Array
    turn: Array
    ends: Array

    @classmethod
    def empty(cls, tasks: int, devices: int, places: int) -> "Queues":
        """With no task assigned."""
        return cls(
            jnp.full((devices, places), -1, jnp.int32),
            jnp.zeros(tasks, jnp.float32),
            jnp.zeros((devices, 1 + places), jnp.float32),
        )

    @property
    def has_room(self) -> Array:
        """`[k]` the queues that can take another task."""
        return self.tasks[:, 0] < 0

    def assign(
        self, task: Array, device: Array, time: Array, waits: Array, active: Array
    ) -> "Queues":
        """A task joins a queue if it `waits`, and else has its turn now; only if `active`."""
        return self.replace(
            tasks=appended(self.tasks, device, task, active & waits),
            turn=put(self.turn, task, jnp.where(waits, QUEUED, time), active),
        )

    def begin(self, begun: Array, moments: Array) -> "Queues":
        """The tasks in the `[k, q]` places that have `begun` had their turns at these moments."""
        return self.replace(
            tasks=jnp.where(begun, -1, self.tasks), turn=self.raised(self.turn, begun, moments)
        )

    def raised(self, by_task: Array, places: Array, moments: Array) -> Array:
        """`[n]` times, with those of the tasks in some `[k, q]` places no earlier than these."""
        tasks = jnp.where(places & (self.tasks >= 0), self.tasks, len(by_task))
        return max_at(by_task, tasks.ravel(), moments.ravel())

    def settle(self, free: Array, fetched: Array, times: Array, shares: Array | int) -> "Queues":
        """With the `ends` that follow from `[k]` those of the running tasks.

        The others are `[k, q]`: when each task's data is there, how long it should take, and the
        share of its device that it fills, by which it holds up the next.
        """
        times = jnp.where(self.tasks >= 0, times, 0)
        ahead = running_sum(times * shares) - times * shares
        # A task that waits for its data holds up all those behind it.
        unhindered = lax.cummax(jnp.where(self.tasks >= 0, fetched - ahead, 0), axis=1)
        ends = jnp.maximum(unhindered, free[:, None]) + ahead + times
        return self.replace(ends=jnp.concatenate([free[:, None], ends], axis=1))


def appended(rows: Array, device: Array, value: Array, active: Array) -> Array:
    """`[k, q]` rows, in which a device's has moved up to take a value at its end, if `active`."""
    moved = jnp.where(jnp.arange(rows.shape[1]) < rows.shape[1] - 1, jnp.roll(rows, -1, 1), value)
    return jnp.where((active & (jnp.arange(len(rows)) == device))[:, None], moved, rows)
