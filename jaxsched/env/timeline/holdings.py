"""When results are on devices, in a schedule that is built ahead of time.

`host/holdings.py` is the NumPy twin.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.ops import add_at, argmin, loop, put, take
from jaxsched.env.resources import Resources

SHORTEST = 1e-30  # the least time for which a task holds its results
MOST_CHANGES = 4  # an opening, and an end on the task's device, its expected one and the producer's


class Copies(NamedTuple):
    """Of one result on `k` devices, or with a first axis, of each of `m + 1`.

    Attributes:
        readers: `[k]` how many unplaced readers keep it on each device.
        begin: `[k]` when it came there; `inf` if it has not.
        end: `[k]` when the placed tasks are done with it there.
        made_on: its producer's device, once that is placed.
    """

    readers: Array
    begin: Array
    end: Array
    made_on: Array

    @property
    def is_open(self) -> Array:
        """Where it is, and has no end yet."""
        return (self.begin < jnp.inf) & (self.readers > 0)

    def of(self, result: Array) -> "Copies":
        """The rows of some results."""
        return Copies(*(take(field, result) for field in self))


class Holdings(struct.PyTreeNode):
    """Enters results in the devices' use over time, as their producers and readers are placed.

    While a reader is still to be placed, nobody knows when the result will be freed, so it is
    entered with no end. That holds on the producer's device, and for a copy on the device where
    such a reader is expected.

    Attributes:
        expected: `[n]` each task's device before it is placed; -1 for none.
        stored: `[k, r]` the results that have no end yet.
        applies: false to ignore results, as a pass over the mirrored graph does.
        overfill: by what share of its device's room each task has gone over, summed over tasks.
    """

    expected: Array
    copies: Copies
    stored: Array
    applies: Array
    overfill: Array

    @classmethod
    def empty(
        cls, resources: Resources, readers: Array | None = None, applies: Array | bool = True
    ) -> "Holdings":
        """With each task expected on its reserved device. `readers` saves a scatter."""
        results, expected = resources.results, jnp.asarray(resources.reserved)
        rows, k = len(results.sizes), len(resources.capacity)
        if readers is None:
            slot = results.result * k + take(expected, results.task)
            is_read = results.task != take(results.producer, results.result)
            readers = add_at(jnp.zeros(rows * k, jnp.int32), slot, is_read).reshape(rows, k)
        end = jnp.zeros((rows, k), jnp.float32)
        copies = Copies(readers, end + jnp.inf, end, jnp.zeros(rows, jnp.int32))
        return cls(
            expected, copies, jnp.zeros_like(resources.capacity), jnp.bool_(applies), end[0, 0]
        )

    def demand(self, resources: Resources, tasks: Array) -> tuple[Array, Array]:
        """`[..., k, r]` the room that tasks' results would newly take, and `[..., k]` from when.

        A task does not start before a copy that it shares with placed tasks has come.
        """
        results, count = resources.results, self._touches(resources, tasks)

        def add(nth: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
            own = self.copies.of(result := _touched(resources, tasks, nth, count))
            has_come = (own.begin < jnp.inf) & (nth < count)[..., None]
            new = so_far[0] + ~own.is_open[..., None] * take(results.sizes, result)[..., None, :]
            return new, jnp.maximum(so_far[1], jnp.where(has_come, own.begin, 0))

        new = jnp.zeros((*tasks.shape, *self.stored.shape), jnp.int32)
        nothing, most = (new, jnp.zeros(new.shape[:-1], jnp.float32)), len(results.task)
        new, earliest = loop(lambda nth, _: (nth < count).any(), add, nothing, most, small=False)
        return new * resources.stated, earliest

    def place(
        self,
        resources: Resources,
        use: tuple[Any, Array],
        task: Array,
        device: Array,
        span: tuple[Array, Array],
        active: Array | bool,
    ) -> tuple["Holdings", tuple[Any, Array]]:
        """With what a task reads and makes during its `span`. Nothing changes unless `active`.

        `use` is the `Profile` or `Segments`, with `[r]` the greatest use of the task's device at
        the times that have got more. It is returned as it is afterwards.
        """
        results, (start, finish) = resources.results, span
        # A task that is short beside the clock would span no time in float32, and so take no room.
        finish = jnp.maximum(finish, start * (1 + jnp.finfo(jnp.float32).eps) + SHORTEST)
        count, devices = self._touches(resources, task) * active, jnp.arange(len(self.stored))
        there, was_expected = devices == device, devices == take(self.expected, task)

        def touch(nth: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            old, copies, stored, use = carry
            result = _touched(resources, task, nth, count)
            makes, size = take(results.producer, result) == task, take(results.sizes, result)
            made_on = jnp.where(makes, device, old.made_on)
            is_made = devices == made_on
            # An output counts as having one reader, which is never placed.
            at_first = jnp.where(
                there, jnp.maximum(take(results.num_readers, result), 1), old.readers
            )
            new = Copies(
                jnp.where(makes, at_first, old.readers - (is_made | was_expected)),
                jnp.where(there, jnp.minimum(old.begin, start), old.begin),
                jnp.where(there | is_made, jnp.maximum(old.end, finish), old.end),
                made_on,
            )
            opens = (nth < count) & there & ~old.is_open
            closes = (nth < count) & (there | old.is_open) & (new.readers == 0)
            # A copy lasts from its first reader to its last, so one that comes back fills its gap.
            since = take(jnp.where(old.begin < jnp.inf, old.end, start), device)
            sizes, due = size * resources.stated, jnp.append(opens.any(), closes)
            use = _entered(use, device, jnp.append(since, new.end), sizes, due)
            stored += (opens.astype(jnp.int32) - closes)[:, None] * sizes
            copies = jax.tree.map(lambda table, row: put(table, result, row), copies, new)
            # The next row is read after this write. Read before one, XLA would copy the tables.
            return copies.of(_touched(resources, task, nth + 1, count)), copies, stored, use

        first = self.copies.of(_touched(resources, task, 0, count)), self.copies, self.stored, use
        *_, copies, stored, use = loop(
            lambda nth, _: nth < count, touch, first, len(results.task), small=False
        )
        return self.replace(copies=copies, stored=stored), use

    def _touches(self, resources: Resources, tasks: Array) -> Array:
        """How many results each of some tasks makes or reads."""
        first = resources.results.first_touch
        return (take(first, tasks + 1) - take(first, tasks)) * self.applies


def _touched(resources: Resources, tasks: Array, nth: Array | int, count: Array) -> Array:
    """The `nth` result of some tasks; from their `count` on, the padding."""
    results = resources.results
    result = take(results.result, take(results.first_touch, tasks) + nth)
    return jnp.where(nth < count, result, len(results.sizes) - 1)


def _entered(
    use: tuple[Any, Array], device: Array, moments: Array, sizes: Array, due: Array
) -> tuple[Any, Array]:
    """With those of `[1 + k]` changes that are `due`, for a result of `[k, r]` sizes.

    The first is its coming to `device`. The others are its leaving each device.
    """

    def change(_: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        occupancy, peak, left = carry
        nth, is_due = argmin(1 - left), left.max() > 0
        j = jnp.where(nth == 0, device, nth - 1)
        amounts = jnp.where(nth == 0, 1, -1) * take(sizes, j)
        occupancy, reached = occupancy.add_from(j, take(moments, nth), amounts, is_due)
        peak = jnp.maximum(peak, (is_due & (nth == 0)) * reached)
        return occupancy, peak, jnp.where(jnp.arange(len(left)) == nth, 0, left)

    first = *use, due.astype(jnp.int32)
    return loop(lambda _, carry: carry[2].max() > 0, change, first, MOST_CHANGES, small=False)[:2]
