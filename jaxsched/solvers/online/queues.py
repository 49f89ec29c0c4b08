"""Rules that keep a queue of ready tasks for each device, sorted by upward rank."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits
from jaxsched.env.engine.live import LiveState
from jaxsched.env.ops import batch_max, put, take
from jaxsched.env.ops.times import at_most, first_least
from jaxsched.env.params import Params
from jaxsched.solvers.online.rule import Rule, first_of, give

BETA = 1.0  # StarPU's default weight of a transfer's time, against 1 for the finish


class Queues(NamedTuple):
    """What `Dmdas` remembers. Tasks go by their `params.position`.

    Attributes:
        members: `[k, n / 32]` each device's tasks, as bits.
        fetched: `[n]` when a queued task's data should be on its device.
        stall: `[n]` for how long that device should have to wait for it.
    """

    members: Array
    fetched: Array
    stall: Array


class Dmdas(Rule):
    """StarPU's rule: a ready task joins the queue with the least finish plus `BETA` transfer times.

    These queues are the rule's own, of any length. It assigns a queue's first task as soon as the
    device takes it, so with the environment's queues its data travels ahead. Of the tasks of
    highest rank, those whose data has come go first. On a shared device, a queued task adds its
    time by the share of the device that it takes, and one that does not fit yet is passed over.
    """

    def begin(self, params: Params) -> Any:
        return Queues(
            jnp.zeros_like(params.runnable), *jnp.zeros((2, len(params.order)), jnp.float32)
        )

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        view, (members, new) = state.view(params), _sorted_out(memory.members, state, params)
        overlaps, shares = ~view.on_assignment | (state.queues is not None), params.shares

        def became_ready(task: Array, place: Array) -> Array:
            """A rule is asked only once there is a choice, but StarPU would have pushed it then."""
            inputs = params.edge_mask & (params.target == task)
            moment = jnp.where(inputs, take(state.finish, params.source), 0).max()
            is_again = take(memory.fetched, place) > 0  # its device has failed
            return jnp.where(is_again, view.time, jnp.maximum(moment, take(params.release, task)))

        def push(nth: Array, carry: tuple[Queues, Array]) -> tuple[Queues, Array]:
            (queues, backlog), place = carry, bits.nth_member(new, nth)
            task = take(params.order, place)
            free = backlog + (state.free_for(params, task) - view.free)
            arrival, pushed = take(state.arrival, task), became_ready(task, place)
            fetched = view.starts(arrival, view.time if state.queues else pushed)
            transfer = jnp.where(view.on_assignment, arrival, jnp.maximum(arrival - pushed, 0))
            stall = jnp.where(overlaps, jnp.maximum(fetched - free, 0), transfer)
            time, share = state.durations(params, task), take(shares, task)
            finish = free + stall + time
            device = first_least(finish + BETA * transfer)
            active = (nth < bits.count(new)) & (take(finish, device) < jnp.inf)
            there = active & (jnp.arange(len(free)) == device)
            queues = Queues(
                _joined(queues.members, place, there),
                put(queues.fetched, place, take(fetched, device), active),
                put(queues.stall, place, take(stall, device), active),
            )
            return queues, jnp.where(there, backlog + stall * share + time * share, backlog)

        queued = bits.unpack_bits(members, len(params.order)).T
        lengths = view.durations(take(params.times, params.order)) + memory.stall[:, None]
        lengths *= take(shares, params.order)
        first = memory._replace(members=members), view.free + jnp.where(queued, lengths, 0).sum(0)
        queues, _ = lax.fori_loop(0, batch_max(bits.count(new)), push, first)

        device, own = _first_with_work(queues.members, state, params)
        top, found = first_of(own, params)
        tied = at_most(take(params.rank, top), take(params.rank, params.order))
        at_hand = own & bits.pack_bits(tied & at_most(queues.fetched, view.time))
        task = jnp.where(at_hand.any(), first_of(at_hand, params)[0], top)
        return queues, give(params, task, device, found)


class WorkStealing(Rule):
    """A task joins the queue of the device that freed it. One with no work robs the longest."""

    uses_queues: ClassVar[bool] = False

    def begin(self, params: Params) -> Any:
        """`[k, n / 32]` each device's queue, as bits."""
        return jnp.zeros_like(params.runnable)

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        (queues, new), k = _sorted_out(memory, state, params), len(state.free)
        # The device that freed the new tasks is the last to have finished one, and has room now.
        there = ~state.in_progress & (state.device == jnp.arange(k)[:, None]) & state.idle[:, None]
        ended = jnp.where(there, state.finish, -jnp.inf).max(axis=1)
        # Where that device cannot run the task, the one that was last to finish before it does.
        before = (ended[:, None] < ended) | ((ended[:, None] == ended) & jnp.tri(k, k, -1, bool))
        claims = new & state.possible(params)
        queues |= claims & ~jnp.bitwise_or.reduce(jnp.where(before[..., None], claims, 0), axis=1)

        loot = queues & state.startable(params)[:, None]
        thief, victim = jnp.divmod(bits.count(loot).argmax(), k)
        owner, own = _first_with_work(queues, state, params)
        device = jnp.where(own.any(), owner, thief)
        task, found = first_of(jnp.where(own.any(), own, take(loot, thief, victim)), params)
        return queues, give(params, task, device, found)


def _sorted_out(queues: Array, state: LiveState, params: Params) -> tuple[Array, Array]:
    """The queues without tasks that are assigned or cannot go there, and the ready rest."""
    queues = queues & state.ready & state.possible(params)
    return queues, state.ready & ~jnp.bitwise_or.reduce(queues, axis=0)


def _joined(queues: Array, place: Array, there: Array) -> Array:
    word = jnp.arange(queues.shape[1]) == bits.word_of(place)
    return queues | jnp.where(there[:, None] & word, bits.bit_of(place), 0)


def _first_with_work(queues: Array, state: LiveState, params: Params) -> tuple[Array, Array]:
    """The first device that can start tasks of its own queue, and the set of those."""
    startable = queues & state.startable(params)
    device = startable.any(axis=1).argmax()
    return device, take(startable, device)
