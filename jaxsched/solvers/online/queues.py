"""Rules that keep a queue of ready tasks for each device, sorted by upward rank."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits
from jaxsched.env.dynamics.live import LOST, LiveState
from jaxsched.env.ops import batch_max, take
from jaxsched.env.params import Params
from jaxsched.env.times import first_least
from jaxsched.env.view import view_of
from jaxsched.solvers.online.rule import Rule, first_of, give


class Dmdas(Rule):
    """StarPU's rule: a task that becomes ready joins the queue where it should finish first."""

    honours_resources: ClassVar[bool] = False

    def begin(self, params: Params) -> Any:
        return jnp.zeros_like(params.runnable)

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        view, (queues, new) = view_of(state, params), _sorted_out(memory, state)
        queued = bits.unpack_bits(queues, len(params.order)).T

        def held(tasks: Array) -> Array:
            fetch = jnp.where(view.on_assignment, take(state.arrival, tasks), 0)
            return view.durations(take(params.times, tasks)) + fetch

        def push(nth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            queues, free = carry
            place = bits.nth_member(new, nth)
            task = take(params.order, place)
            finish = view.starts(take(state.arrival, task), free) + view.durations(
                take(params.times, task)
            )
            there = (jnp.arange(len(free)) == first_least(finish)) & (finish < jnp.inf)
            there &= nth < bits.count(new)
            return _joined(queues, place, there), jnp.where(there, finish, free)

        free = view.free + jnp.where(queued, held(params.order), 0).sum(axis=0)
        queues, _ = lax.fori_loop(0, batch_max(bits.count(new)), push, (queues, free))
        return queues, _own_work(queues, state, params)


class WorkStealing(Rule):
    """A task joins the queue of the device that freed it. One with no work robs the longest."""

    honours_resources: ClassVar[bool] = False

    def begin(self, params: Params) -> Any:
        return jnp.zeros_like(params.runnable), jnp.full(params.device_class.shape, -1, jnp.int32)

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        (queues, new), latest = _sorted_out(memory[0], state), memory[1]
        k = len(latest)
        ended = jnp.where(latest >= 0, take(state.finish, jnp.maximum(latest, 0)), 0)
        # Where that device cannot run the task, the one that was last to finish before it does.
        before = (ended[:, None] < ended) | ((ended[:, None] == ended) & jnp.tri(k, k, -1, bool))
        claims = new & jnp.where((state.status != LOST)[:, None], params.runnable, 0)
        queues |= claims & ~jnp.bitwise_or.reduce(jnp.where(before[..., None], claims, 0), axis=1)

        loot = queues & params.runnable[:, None]
        sizes = jnp.where(state.idle[:, None], bits.count(loot), 0)
        thief, victim = jnp.divmod(sizes.argmax(), k)
        task, found = first_of(take(loot, thief, victim), params)
        own = _own_work(queues, state, params)
        action = jnp.where(own > 0, own, give(params, task, thief, found & take(state.idle, thief)))
        task, device = jnp.divmod(action - 1, k)
        return (queues, jnp.where((action > 0) & (jnp.arange(k) == device), task, latest)), action


def _sorted_out(queues: Array, state: LiveState) -> tuple[Array, Array]:
    """The queues without assigned tasks and lost devices, and the ready tasks in none of them."""
    queues = jnp.where((state.status != LOST)[:, None], queues & state.ready, 0)
    return queues, state.ready & ~jnp.bitwise_or.reduce(queues, axis=0)


def _joined(queues: Array, place: Array, there: Array) -> Array:
    word = jnp.arange(queues.shape[1]) == bits.word_of(place)
    return queues | jnp.where(there[:, None] & word, bits.bit_of(place), 0)


def _own_work(queues: Array, state: LiveState, params: Params) -> Array:
    device = (state.idle & queues.any(axis=1)).argmax()
    task, found = first_of(take(queues, device), params)
    return give(params, task, device, found & take(state.idle, device))
