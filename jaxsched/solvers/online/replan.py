"""Insertion HEFT, planned again from what is known before each decision."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits
from jaxsched.env.dynamics import plan
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.ops import Children, batch_any, take
from jaxsched.env.params import Params
from jaxsched.env.state import send
from jaxsched.env.times import first_least
from jaxsched.env.view import view_of
from jaxsched.solvers.online.rule import Rule, give

GAPS = 16


class PartialPlan(NamedTuple):
    """A plan in the making.

    Attributes:
        state: holds `arrival` and `free`, and in `finish` when each task's parents should be done.
        nth: how many of the unassigned tasks it has passed.
        ready_left: how many ready tasks it has yet to place.
        first: `[k]` the earliest start planned on each device.
        leader: `[k]` the task planned there, if it is ready and the device idle; otherwise -1.
    """

    state: LiveState
    gap_start: Array
    gap_end: Array
    nth: Array
    ready_left: Array
    first: Array
    leader: Array


class Replan(Rule):
    """Plans the unassigned tasks by rank at the observed speeds, and starts what the plan starts.

    Later placements move no earlier ones, so planning stops as soon as the answer is known.
    """

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        view, k = view_of(state, params), len(state.free)
        arrived = params.jobs.arrived(state.time) if params.jobs else params.task_mask
        todo = bits.pack_bits(take((state.device < 0) & arrived, params.order))

        def announce(known: LiveState, task: Array, device: Array, at: Array, on: Array) -> Any:
            def note(known: LiveState, children: Children, _: Array) -> LiveState:
                return known.replace(finish=children.max(known.finish, at))

            return send(known, params, task, device, jnp.where(view.on_assignment, 0, at), on, note)

        def going(partial: PartialPlan) -> Array:
            led, room = partial.leader >= 0, view.idle & (partial.first > view.time)
            unsettled = led.any() | (room.any() & (partial.ready_left > 0))
            return unsettled & ~(led & ~room).any() & (partial.nth < bits.count(todo))

        def place(partial: PartialPlan) -> PartialPlan:
            rank = bits.nth_member(todo, partial.nth)
            task, free = take(params.order, rank), partial.state.free
            arrival = take(partial.state.arrival, task)
            # Data that is fetched on assignment holds the device meanwhile.
            time = view.durations(take(params.times, task)) + jnp.where(
                view.on_assignment, arrival, 0
            )
            earliest = jnp.where(view.on_assignment, take(partial.state.finish, task), arrival)
            earliest = jnp.maximum(earliest, jnp.maximum(view.time, take(params.release, task)))
            starts = plan.earliest_fit(earliest, time, partial.gap_start, partial.gap_end, free)
            device = first_least(starts + time)
            start, finish = take(starts, device), take(starts + time, device)
            active, ready = going(partial) & (finish < jnp.inf), bits.contains(state.ready, rank)

            gaps = take(partial.gap_start, device), take(partial.gap_end, device)
            gap_start, gap_end = plan.occupy(*gaps, take(free, device), start, finish)
            there = active & (jnp.arange(k) == device)
            leads = there & (start < partial.first)
            after = partial.state.replace(free=jnp.where(there, jnp.maximum(free, finish), free))
            return PartialPlan(
                announce(after, task, device, finish, active),
                jnp.where(there[:, None], gap_start, partial.gap_start),
                jnp.where(there[:, None], gap_end, partial.gap_end),
                partial.nth + 1,
                partial.ready_left - ready,
                jnp.where(leads, start, partial.first),
                jnp.where(leads, jnp.where(ready & view.idle, task, -1), partial.leader),
            )

        def announce_running(device: Array, known: LiveState) -> LiveState:
            task = take(state.running, device)
            return announce(known, jnp.maximum(task, 0), device, take(view.free, device), task >= 0)

        known = lax.fori_loop(0, k, announce_running, state)
        ready_left, first = bits.count(state.ready), jnp.full(k, jnp.inf, jnp.float32)
        nobody = jnp.full(k, -1, jnp.int32)
        partial = PartialPlan(
            known, *plan.no_gaps(k, GAPS), jnp.int32(0), ready_left, first, nobody
        )
        partial = lax.while_loop(lambda partial: batch_any(going(partial)), place, partial)
        device = jnp.where(partial.leader >= 0, partial.first, jnp.inf).argmin()
        task = take(partial.leader, device)
        return memory, give(params, task, device, task >= 0)
