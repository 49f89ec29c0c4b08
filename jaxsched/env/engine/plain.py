"""The quick path of Dispatch, for a problem with no noise, resources, releases or queues.

A task's finish is known when it is assigned, so each child is parked behind the device that runs
its last parent. The next moment with a choice follows from that, with no loop over events.
"""

import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits, ops
from jaxsched.env.engine.state import DispatchState, View
from jaxsched.env.ops import masks
from jaxsched.env.ops.times import TIE, greatest, later, least
from jaxsched.env.params import Params
from jaxsched.env.state import assign, initial_fields


class PlainState(DispatchState):
    """Adds what is known of the coming events.

    Attributes:
        last_parent: `[n]` the assigned parent that finishes last; -1 before there is one.
        parked: `[k, n / 32]` the tasks that become ready when each device finishes, as bits.
        unlocks: `[k, k / 32]` the devices that can run a task parked behind each, as bits.
    """

    last_parent: Array
    parked: Array
    unlocks: Array

    @property
    def idle(self) -> Array:
        return self.slots < 0

    @property
    def can_wait(self) -> Array:
        return self.done | (ops.reduce(jnp.maximum, self.slots) >= 0)

    def view(self, params: Params) -> View:
        real, free = params.device_mask, jnp.maximum(self.free, self.time)
        ones = jnp.ones_like(free)
        return View(self.time, free, real & self.idle, real, ones, 0 * ones, jnp.bool_(False))


def initial(key: Array, params: Params) -> PlainState:
    """The state in which nothing is assigned."""
    n, k = params.times.shape
    return PlainState(
        **initial_fields(key, params),
        slots=jnp.full(k, -1, jnp.int32),
        sharing=None,
        queues=None,
        last_parent=jnp.full(n, -1, jnp.int32),
        parked=jnp.zeros((k, bits.word_count(n)), jnp.uint32),
        unlocks=jnp.zeros((k, bits.word_count(k)), jnp.uint32),
    )


def act(state: PlainState, params: Params, task: Array, device: Array, wait: Array) -> PlainState:
    """Take a legal action, and move on to the next moment at which a task can be assigned."""
    active = ~wait
    start = jnp.maximum(ops.take(state.arrival, task, device), state.time)
    start, finish = ops.materialize((start, start + ops.take(params.times, task, device)))
    chosen = active & (jnp.arange(len(state.free)) == device)
    state = state.replace(
        slots=jnp.where(chosen, task, state.slots), free=jnp.where(chosen, finish, state.free)
    )

    def park(state: PlainState, children: ops.Children, freed: Array) -> PlainState:
        other, k = children.read(state.last_parent), len(state.free)
        devices = jnp.arange(k, dtype=jnp.int32)
        # A parent that is no longer running finished before this one starts.
        ends_later = (other[:, None] == state.slots) & (state.free > finish)
        elsewhere = ops.reduce(jnp.minimum, jnp.where(ends_later, devices, k))
        behind = jnp.where(freed, jnp.where(elsewhere < k, elsewhere, device), k)
        place = children.read(params.position)
        word = behind * state.parked.shape[1] + bits.word_of(place)
        parked = ops.add_at(state.parked.ravel(), word, bits.bit_of(place))
        usable = bits.pack_bits(children.read(params.times) < jnp.inf)[:, None]
        there = (behind[:, None] == devices)[..., None]
        return state.replace(
            last_parent=children.set(state.last_parent, jnp.where(elsewhere < k, other, task)),
            parked=parked.reshape(state.parked.shape),
            unlocks=state.unlocks | jnp.bitwise_or.reduce(jnp.where(there, usable, 0)),
        )

    return _advance(assign(state, params, task, device, start, finish, active, park), params, wait)


def _advance(state: PlainState, params: Params, wait: Array) -> PlainState:
    free, idle = state.free, masks.is_negative(state.slots)
    has_work = masks.has_any_bit(state.ready & params.runnable)
    moves = wait | ~masks.is_anywhere(has_work & idle)
    # A choice arises when a device is free and has work: work that is ready, or parked work.
    unlocked_at = masks.never_where(masks.lacks_bit(state.unlocks, len(free)), free[:, None])
    choice_at = least(least(later(masks.zero_where(has_work, unlocked_at), free)))
    first_event = least(masks.never_where(idle, free))
    # With no choice left, `until` is infinite and every running task finishes.
    until = later(choice_at, first_event) * (1 + TIE)
    ends = ~idle & masks.is_due(free, until, moves)
    slots, freed = state.slots | ends, ends.astype(jnp.uint32)[:, None]
    return state.replace(
        slots=slots,
        time=jnp.maximum(greatest(masks.zero_where(~ends, free)), state.time),
        ready=state.ready | ops.reduce(jnp.bitwise_or, state.parked & freed, 0),
        parked=state.parked & ~freed,
        unlocks=state.unlocks & ~freed,
        done=(state.assigned == params.num_tasks) & (ops.reduce(jnp.maximum, slots) < 0),
    )
