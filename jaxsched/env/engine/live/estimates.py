"""What a scheduler expects of its devices: how fast they are, and when they will be free."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import ops
from jaxsched.env.engine.live.state import UNDER_REPAIR, LiveState
from jaxsched.env.engine.queues import Queues
from jaxsched.env.engine.sharing import Sharing
from jaxsched.env.noise import speeds
from jaxsched.env.ops import pick, take, take_by_column
from jaxsched.env.params import Params
from jaxsched.env.state import ready_tasks
from jaxsched.env.subsets import Members

# A task shorter than this share of the clock says nothing about its device.
CLOCK_ROUNDING = 1e-5


def settle(state: LiveState, params: Params, before: Array) -> LiveState:
    """Bring the estimates up to the clock, after the events since `occupied` was `before`."""
    if state.is_noisy:
        state = _learn_speeds(state, params, before)
    if sharing := state.sharing:
        sharing = _settled_sharing(state, params, sharing)
        state = state.replace(sharing=sharing)
    busy, task = state.running >= 0, jnp.maximum(state.running, 0)
    mean = jnp.where(busy, take_by_column(_times(state, params), task), 0)
    start = jnp.where(busy, take(state.start, task), state.time)
    slowness, length = state.slowness, mean
    if state.is_noisy:
        ratio = jnp.maximum(state.time - start, 0) / jnp.where(mean > 0, mean, jnp.inf)
        slowness, stretch = speeds.estimate(state.belief, ratio, state.cv)
        length = mean * stretch
    free = start + length + jnp.where(state.status == UNDER_REPAIR, state.repair_time, 0)
    free = jnp.maximum(free, state.time)
    sharing = sharing and sharing.replace(drained=jnp.maximum(sharing.drained, free))
    state = state.replace(slowness=slowness, free=free, sharing=sharing)
    return _with_queued_work(state, params, state.queues) if state.queues else state


def _settled_sharing(state: LiveState, params: Params, sharing: Sharing) -> Sharing:
    """With the fields that follow from the others."""

    def next_and_last(slots: Members) -> tuple[Array, Array]:
        there = state.on_devices(slots)
        if state.queues:
            there &= slots.read(state.queues.turn)[:, None] >= 0
        ends = slots.read(state.start)[:, None] + slots.read(_times(state, params)) * state.slowness
        first = slots.place_of(jnp.where(there, ends, jnp.inf).argmin(axis=0))
        # A device's only task has a better estimate, which allows for its being late.
        last = jnp.where(there.sum(axis=0) > 1, jnp.where(there, ends, 0).max(axis=0), 0)
        return jnp.where(there.any(axis=0), first, -1), last

    running, drained = state.over_slots(next_and_last)
    if state.index:
        shortage, has_room = None, state.count_startable(params) > 0
    else:
        shortage = sharing.replace(shortage=None).shortage_of(params)
        has_room = (ready_tasks(state, params)[:, None] & (shortage == 0)).any(axis=0)
    return sharing.replace(
        shortage=shortage, running=running, drained=drained, vacant=(running < 0) | has_room
    )


def _with_queued_work(state: LiveState, params: Params, queues: Queues) -> LiveState:
    """With estimates that count the queued tasks too."""
    tasks = jnp.maximum(queues.tasks, 0)
    means, resources = take_by_column(_times(state, params), tasks.T), params.resources
    held = resources and resources.held_for(take(resources.needs, tasks.T), means)
    shares = resources.shares(held).max(axis=-1).T if resources else 1
    times = (means * state.slowness).T
    queues = queues.settle(state.free, take(state.start, tasks), times, shares)
    last, state = ops.reduce(jnp.maximum, queues.ends), state.replace(queues=queues)
    if sharing := state.sharing:
        return state.replace(sharing=sharing.replace(drained=jnp.maximum(sharing.drained, last)))
    return state.replace(free=last)


def _learn_speeds(state: LiveState, params: Params, before: Array) -> LiveState:
    """Each device on which tasks have finished is judged by the last of them."""

    def last_to_end(slots: Members) -> tuple[Array, Array]:
        # An aborted task has no device, and so is in no column.
        there = state.on_devices(slots).T & (slots.read(state.slots) < 0)
        last = jnp.where(there, slots.read(state.finish), -1).argmax(axis=1)
        return there.any(axis=1), slots.place_of(last)

    if state.sharing:
        ended, last = state.over_slots(last_to_end, before)
    else:
        last = jnp.maximum(before, 0)
        ended = (before >= 0) & (state.slots < 0) & (take(state.device, last) >= 0)
        if state.queues:
            ends = jnp.where(ended, take(state.finish, last), -1).reshape(-1, len(state.free))
            ended, last = ends.max(axis=0) >= 0, pick(last.reshape(ends.shape), ends.argmax(axis=0))
    mean, end = take_by_column(_times(state, params), last), take(state.finish, last)
    ratio = (end - take(state.start, last)) / mean
    learnt = jax.vmap(speeds.observe)(state.belief, ratio, state.cv)
    is_telling = ended & (mean > CLOCK_ROUNDING * end)
    return state.replace(belief=jnp.where(is_telling[:, None], learnt, state.belief))


def _times(state: LiveState, params: Params) -> Array:
    """`params.times`, as far as an assigned task's time on its own device goes."""
    if state.index is None:
        return params.times
    return jnp.broadcast_to(state.index.times[:, None], params.times.shape)
