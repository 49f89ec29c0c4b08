"""When results are on devices, in a schedule that is built ahead of time.

`host/holdings.py` is the NumPy twin.
"""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.ops import add_at, argmin, loop, put, take
from jaxsched.env.resources import Resources

SHORTEST = 1e-30  # the least time for which a task holds its results


class Holdings(struct.PyTreeNode):
    """Enters results in the devices' use over time, as their producers and readers are placed.

    While a reader is still to be placed, nobody knows when the result will be freed, so it is
    entered with no end. That holds on the producer's device, and for a copy on the device where
    such a reader is expected.

    Attributes:
        device: `[n]` each task's device, or until it has one, where it is expected; or -1.
        readers: `[m + 1, k]` how many unplaced readers keep each result on each device.
        begin: `[m + 1, k]` when it came there; `inf` if it has not.
        end: `[m + 1, k]` when the placed tasks are done with it there.
        stored: `[k, r]` the results that have no end yet.
        applies: false to ignore results, as a pass over the mirrored graph does.
    """

    device: Array
    readers: Array
    begin: Array
    end: Array
    stored: Array
    applies: Array

    @classmethod
    def empty(
        cls, resources: Resources, readers: Array | None = None, applies: Array | bool = True
    ) -> "Holdings":
        """With each task expected on its reserved device. `readers` saves a scatter."""
        results, k = resources.results, len(resources.capacity)
        device, zeros = jnp.asarray(resources.reserved), jnp.zeros((len(results.sizes), k))
        if readers is None:
            slot = results.result * k + take(device, results.task)
            is_read = results.task != take(results.producer, results.result)
            readers = add_at(zeros.ravel().astype(jnp.int32), slot, is_read).reshape(-1, k)
        stored, end = jnp.zeros_like(resources.capacity), zeros.astype(jnp.float32)
        return cls(device, readers, end + jnp.inf, end, stored, jnp.bool_(applies))

    def demand(self, resources: Resources, tasks: Array) -> tuple[Array, Array]:
        """`[..., k, r]` the room that tasks' results would newly take, and `[..., k]` a least start.

        A task does not start before a copy that it shares with placed tasks has come.
        """
        results, (first, count) = resources.results, self._touches(resources, tasks)

        def add(nth: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
            result = jnp.where(nth < count, take(results.result, first + nth), len(self.end) - 1)
            begin = take(self.begin, result)
            has_come = (begin < jnp.inf) & (nth < count)[..., None]
            missing = ~has_come | (take(self.readers, result) == 0)
            new = so_far[0] + missing[..., None] * take(results.sizes, result)[..., None, :]
            return new, jnp.maximum(so_far[1], jnp.where(has_come, begin, 0))

        new = jnp.zeros((*tasks.shape, *self.stored.shape), jnp.int32)
        nothing = new, jnp.zeros(new.shape[:-1], jnp.float32)
        new, earliest = loop(
            lambda nth, _: (nth < count).any(), add, nothing, len(results.task), False
        )
        return new * resources.stated, earliest

    def place(
        self,
        resources: Resources,
        occupancy: Any,
        task: Array,
        device: Array,
        span: tuple[Array, Array],
        active: Array | bool,
    ) -> tuple["Holdings", Any, Array]:
        """With what a task reads and makes during its `span`. Nothing changes unless `active`.

        Returns also the new `Profile` or `Segments`, and `[r]` the greatest use of the task's
        device at the times that got more.
        """
        results, (start, finish) = resources.results, span
        # A task that is short beside the clock would span no time in float32, and so take no room.
        finish = jnp.maximum(finish, start * (1 + jnp.finfo(jnp.float32).eps) + SHORTEST)
        (first, count), devices = self._touches(resources, task), jnp.arange(len(self.stored))
        count, expected, there = count * active, take(self.device, task), devices == device
        placed = put(self.device, task, jnp.where(active, device, expected))

        def touch(nth: Array, carry: tuple[Holdings, Any, Array]) -> tuple[Holdings, Any, Array]:
            (held, occupancy, peak), real = carry, nth < count
            result = jnp.where(real, take(results.result, first + nth), len(self.end) - 1)
            producer, size = take(results.producer, result), take(results.sizes, result)
            readers, begin, end = (take(a, result) for a in (held.readers, held.begin, held.end))
            was_open, is_made = (begin < jnp.inf) & (readers > 0), devices == take(placed, producer)
            readers = jnp.where(
                producer == task,
                jnp.where(there, jnp.maximum(take(results.num_readers, result), 1), readers),
                readers - (is_made | (devices == expected)),
            )
            # A copy that comes back counts as never having left.
            since = take(jnp.where(begin < jnp.inf, end, start), device)
            end = jnp.where(there | is_made, jnp.maximum(end, finish), end)
            opens, closes = real & there & ~was_open, real & (there | was_open) & (readers == 0)

            def change(_: Array, inner: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
                """The opening comes first, so that the peak has it."""
                occupancy, peak, left = inner
                event, is_due = argmin(1 - left), left.max() > 0
                is_opening, j = event == 0, jnp.where(event == 0, device, event - 1)
                amounts = jnp.where(is_opening, size, -size) * take(resources.stated, j)
                moment = jnp.where(is_opening, since, take(end, j))
                occupancy, reached = occupancy.add_from(j, moment, amounts, is_due)
                peak = jnp.maximum(peak, (is_due & is_opening) * reached)
                return occupancy, peak, jnp.where(jnp.arange(len(left)) == event, 0, left)

            events = jnp.append(opens.any(), closes).astype(jnp.int32)
            # One opening, and an end on this device, on the expected one and on the producer's.
            occupancy, peak, _ = loop(
                lambda _, inner: inner[2].max() > 0, change, (occupancy, peak, events), 4, False
            )
            gained = (opens.astype(jnp.int32) - closes)[:, None] * size * resources.stated
            held = held.replace(
                readers=put(held.readers, result, readers),
                begin=put(held.begin, result, jnp.where(there, jnp.minimum(begin, start), begin)),
                end=put(held.end, result, end),
                stored=held.stored + gained,
            )
            return held, occupancy, peak

        carry = self.replace(device=None), occupancy, jnp.zeros_like(self.stored[0])
        held, *rest = loop(lambda nth, _: nth < count, touch, carry, len(results.task), False)
        return held.replace(device=placed), *rest

    def _touches(self, resources: Resources, tasks: Array) -> tuple[Array, Array]:
        """Where the touches of some tasks begin, and how many there are."""
        first, end = (take(resources.results.first_touch, tasks + nth) for nth in (0, 1))
        return first, (end - first) * self.applies
