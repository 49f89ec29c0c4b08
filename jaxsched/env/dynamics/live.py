"""What a scheduler knows of a running graph, and how each event changes that.

Nothing here says when an event comes. The simulator draws that, and a real runtime reports it.
"""

from typing import Any, TypeVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.noise import speeds
from jaxsched.env.ops import put, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.state import State, initial_fields, make_ready, only, send

UP, UNDER_REPAIR, LOST = 0, 1, 2
# A task shorter than this share of the clock says nothing about its device.
CLOCK_ROUNDING = 1e-5


class LiveState(State):
    """Dispatch under noise, or with transfers on assignment.

    `pending` and `arrival` count finished parents only, and `finish` is 0 until a task is done.
    With transfers on assignment, `arrival` is how long the data takes. `free` is an estimate.

    Attributes:
        running: `[k]` each device's task; -1 when it has none.
        status: `[k]` `UP`, `UNDER_REPAIR` or `LOST`.
        given: `[n]` when each task was assigned.
        belief: `[k, levels]` the chance of each level of slowness.
        slowness: `[k]` how many times their mean a device's tasks seem to take.
        cv: `[k]` the coefficient of variation of task times.
        repair_time: the mean length of a repair.
        on_assignment: whether data leaves only when its consumer is assigned.
        failed: whether the episode is over because no device is left for some task.
        future: the simulator's draws. No observation reads them.
        is_noisy: whether the run may differ from a schedule.
    """

    running: Array
    status: Array
    given: Array
    belief: Array
    slowness: Array
    cv: Array
    repair_time: Array
    on_assignment: Array
    failed: Array
    future: Any = None
    is_noisy: bool = struct.field(pytree_node=False, default=True)

    @property
    def idle(self) -> Array:
        return (self.running < 0) & (self.status == UP)

    @property
    def can_wait(self) -> Array:
        return self.done | ((self.running >= 0) | (self.status == UNDER_REPAIR)).any()

    @property
    def has_failed(self) -> Array:
        return self.failed

    def speed(self, params: Params) -> Array:
        return (self.status == UP) / self.slowness


L = TypeVar("L", bound=LiveState)


def initial(
    key: Array, params: Params, cv: Any, on_assignment: Any, repair_time: Any = 0.0
) -> LiveState:
    n, k = params.times.shape
    return LiveState(
        **initial_fields(key, params),
        running=jnp.full(k, -1, jnp.int32),
        status=jnp.where(params.device_mask, UP, LOST).astype(jnp.int32),
        given=jnp.zeros(n, jnp.float32),
        belief=speeds.prior(k),
        slowness=jnp.ones(k, jnp.float32),
        cv=jnp.broadcast_to(jnp.float32(cv), k),
        repair_time=jnp.float32(repair_time),
        on_assignment=jnp.bool_(on_assignment),
        failed=jnp.bool_(False),
    )


def has_choice(state: LiveState, params: Params) -> Array:
    """Whether some device may be given a task."""
    return state.startable(params).any()


def assign(state: L, params: Params, task: Array, device: Array, active: Array) -> L:
    """Give a ready task to an idle device. Here and below, nothing changes unless `active`."""
    arrival = take(state.arrival, task, device)
    start = jnp.where(state.on_assignment, state.time + arrival, jnp.maximum(state.time, arrival))
    return state.replace(
        device=put(state.device, task, device, active),
        given=put(state.given, task, state.time, active),
        start=put(state.start, task, start, active),
        ready=state.ready & ~only(task, params, active),
        assigned=state.assigned + active,
        running=jnp.where(_at(state, device, active), task, state.running),
    )


def finish(state: LiveState, params: Params, device: Array, active: Array) -> LiveState:
    """The task on `device` ends now."""
    task, there = jnp.maximum(take(state.running, device), 0), _at(state, device, active)
    mean = take(params.times, task, device)
    ratio = (state.time - take(state.start, task)) / mean
    learnt = speeds.observe(take(state.belief, device), ratio, take(state.cv, device))
    telling = there & (mean > CLOCK_ROUNDING * state.time)
    state = state.replace(
        finish=put(state.finish, task, state.time, active),
        running=jnp.where(there, -1, state.running),
        belief=jnp.where(telling[:, None], learnt, state.belief),
    )
    sent = jnp.where(state.on_assignment, 0, state.time)
    return send(state, params, task, device, sent, active, make_ready(params))


def fail(
    state: LiveState, params: Params, device: Array, for_good: Array, active: Array
) -> LiveState:
    """`device` goes down now, and its task is ready again."""
    task, there = take(state.running, device), _at(state, device, active)
    aborted = active & (task >= 0)
    return state.replace(
        device=put(state.device, task, -1, aborted),
        ready=state.ready | only(jnp.maximum(task, 0), params, aborted),
        assigned=state.assigned - aborted,
        running=jnp.where(there, -1, state.running),
        status=jnp.where(there, jnp.where(for_good, LOST, UNDER_REPAIR), state.status),
    )


def restore(state: L, device: Array, active: Array) -> L:
    return state.replace(status=jnp.where(_at(state, device, active), UP, state.status))


def estimate(state: L, params: Params) -> L:
    """Bring `slowness` and `free` up to the clock."""
    busy, task = state.running >= 0, jnp.maximum(state.running, 0)
    mean = jnp.where(busy, take_along(params.times.T, task), 0)
    start = jnp.where(busy, take(state.start, task), state.time)
    ratio = jnp.maximum(state.time - start, 0) / jnp.where(mean > 0, mean, jnp.inf)
    slowness, end = speeds.estimate(state.belief, ratio, state.cv)
    free = start + mean * end + jnp.where(state.status == UNDER_REPAIR, state.repair_time, 0)
    return state.replace(slowness=slowness, free=jnp.maximum(free, state.time))


def _at(state: LiveState, device: Array, active: Array) -> Array:
    return active & (jnp.arange(len(state.running)) == device)
