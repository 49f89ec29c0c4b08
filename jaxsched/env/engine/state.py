"""What every state of Dispatch tells a scheduler."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsched.env.ops import max_at, reduce, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.state import State

if TYPE_CHECKING:
    from jaxsched.env.engine.queues import Queues
    from jaxsched.env.engine.sharing import Sharing

EPSILON = 1e-3  # keeps the progress of a running task off 0 and 1


class View(NamedTuple):
    """The devices as a scheduler sees them. Fields are `[k]`, but for `time` and `on_assignment`.

    Attributes:
        free: when each device should be able to start another task.
        idle: the devices that may be given a task now, if only for their queues.
        alive: the real devices that are not lost for good.
        slowness: how many times their mean its tasks seem to take.
        cv: the coefficient of variation of its task times.
        on_assignment: whether data leaves only when its consumer is assigned.
        opens: with queues, when each device should have room in its queue.
    """

    time: Array
    free: Array
    idle: Array
    alive: Array
    slowness: Array
    cv: Array
    on_assignment: Array
    opens: Array | None = None

    def durations(self, times: Array) -> Array:
        """`[..., k]` mean times at the observed speeds; `inf` on a lost device."""
        return jnp.where(self.alive, times * self.slowness, jnp.inf)

    def starts(self, arrival: Array, free: Array | None = None) -> Array:
        """`[..., k]` when tasks with these rows of `state.arrival` could start."""
        free = self.free if free is None else free
        assigned = free if self.opens is None else jnp.minimum(self.opens, free)
        return jnp.maximum(free, jnp.where(self.on_assignment, assigned + arrival, arrival))


class DispatchState(State):
    """Adds what the devices are doing.

    Attributes:
        slots: `[s]` the tasks in progress; -1 in an empty slot. Where devices run one task at a
            time, slots `j`, `j + k`, ... are device `j`'s: one, and one more for each place in its
            queue. Where tasks share them, slot `i` is task `i`'s.
        sharing: the devices' use of their resources; `None` if each runs one task at a time.
        queues: the tasks in progress that wait for their turn; `None` if devices have no queues.
    """

    slots: Array
    sharing: "Sharing | None"
    queues: "Queues | None"

    @property
    def running(self) -> Array:
        """`[k]` each device's task, or the one that should end next there; -1 if it has none."""
        if self.sharing:
            return self.sharing.running
        return reduce(jnp.maximum, self.begun.reshape(-1, len(self.free)), 0)

    @property
    def begun(self) -> Array:
        """`[s]` the `slots`, with -1 for a task that is still queued."""
        if self.queues is None:
            return self.slots
        return jnp.where(take(self.queues.turn, jnp.maximum(self.slots, 0)) >= 0, self.slots, -1)

    @property
    def in_progress(self) -> Array:
        """`[n]` the tasks that are assigned and not finished."""
        return self.by_task(jnp.ones(self.slots.shape, jnp.int32)) > 0

    def by_task(self, values: Array) -> Array:
        """`[n]` the value of each task's slot, or 0 for a task in none. Values are 0 or more."""
        if self.sharing:
            return jnp.where(self.slots >= 0, values, 0)
        n = len(self.device)
        return max_at(jnp.zeros(n, values.dtype), jnp.where(self.slots >= 0, self.slots, n), values)

    def view(self, params: Params) -> View:
        """The devices as a scheduler sees them now."""
        raise NotImplementedError

    def unassigned_parents(self, tasks: Array, running_parents: Array) -> Array:
        """How many parents of some tasks have no device, given how many are in progress."""
        return take(self.pending, tasks)

    def free_for(self, params: Params, tasks: Array) -> Array:
        """`[..., k]` or `[k]` when each device should have room for some tasks."""
        return self.view(params).free

    def durations(self, params: Params, tasks: Array) -> Array:
        return self.view(params).durations(take(params.times, tasks))

    def earliest_starts(self, params: Params, tasks: Array) -> Array:
        return self.view(params).starts(take(self.arrival, tasks), self.free_for(params, tasks))

    def progress(self, params: Params) -> Array:
        """How far each task is, then how much each device has left of its task."""

        def share(task: Array, expected: Array) -> Array:
            elapsed = self.time - take(self.start, task)
            fraction = elapsed / jnp.where(expected > 0, expected, jnp.inf)
            return jnp.clip(fraction, EPSILON, 1 - EPSILON)

        busy, task = self.running >= 0, jnp.maximum(self.running, 0)
        of_devices = share(task, take_along(params.times.T, task))
        if self.sharing:
            expected = take_along(params.times, jnp.maximum(self.device, 0))
            of_slots = share(jnp.arange(len(expected)), expected)
        else:
            of_slots = jnp.tile(of_devices, len(self.slots) // len(self.free))
        if self.queues:
            of_slots = jnp.where(self.begun >= 0, of_slots, EPSILON)
        running, down = self.by_task(of_slots), params.device_mask & ~self.idle
        tasks = jnp.where(running > 0, running, self.device >= 0)
        return jnp.concatenate([tasks, jnp.where(busy, 1 - of_devices, down)])
