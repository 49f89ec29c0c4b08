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
        todo = bits.pack_bits((take(state.device, params.order) < 0) & params.task_mask)

        def announce(draft: LiveState, task: Array, device: Array, at: Array, on: Array) -> Any:
            def note(draft: LiveState, children: Children, _: Array) -> LiveState:
                return draft.replace(finish=children.max(draft.finish, at))

            return send(draft, params, task, device, jnp.where(view.on_assignment, 0, at), on, note)

        def going(draft: PartialPlan) -> Array:
            led, room = draft.leader >= 0, view.idle & (draft.first > view.time)
            unsettled = led.any() | (room.any() & (draft.ready_left > 0))
            return unsettled & ~(led & ~room).any() & (draft.nth < bits.count(todo))

        def place(draft: PartialPlan) -> PartialPlan:
            rank = bits.nth_member(todo, draft.nth)
            task, free = take(params.order, rank), draft.state.free
            arrival = take(draft.state.arrival, task)
            # Data that is fetched on assignment holds the device meanwhile.
            time = view.durations(take(params.times, task)) + jnp.where(
                view.on_assignment, arrival, 0
            )
            earliest = jnp.where(view.on_assignment, take(draft.state.finish, task), arrival)
            earliest = jnp.maximum(earliest, view.time)
            starts = plan.earliest_fit(earliest, time, draft.gap_start, draft.gap_end, free)
            device = first_least(starts + time)
            start, finish = take(starts, device), take(starts + time, device)
            active, ready = going(draft) & (finish < jnp.inf), bits.contains(state.ready, rank)

            gaps = take(draft.gap_start, device), take(draft.gap_end, device)
            gap_start, gap_end = plan.occupy(*gaps, take(free, device), start, finish)
            there = active & (jnp.arange(k) == device)
            leads = there & (start < draft.first)
            after = draft.state.replace(free=jnp.where(there, jnp.maximum(free, finish), free))
            return PartialPlan(
                announce(after, task, device, finish, active),
                jnp.where(there[:, None], gap_start, draft.gap_start),
                jnp.where(there[:, None], gap_end, draft.gap_end),
                draft.nth + 1,
                draft.ready_left - ready,
                jnp.where(leads, start, draft.first),
                jnp.where(leads, jnp.where(ready & view.idle, task, -1), draft.leader),
            )

        def announce_running(device: Array, draft: LiveState) -> LiveState:
            task = take(state.running, device)
            return announce(draft, jnp.maximum(task, 0), device, take(view.free, device), task >= 0)

        known = lax.fori_loop(0, k, announce_running, state)
        ready_left, first = bits.count(state.ready), jnp.full(k, jnp.inf, jnp.float32)
        nobody = jnp.full(k, -1, jnp.int32)
        draft = PartialPlan(known, *plan.no_gaps(k, GAPS), jnp.int32(0), ready_left, first, nobody)
        draft = lax.while_loop(lambda draft: batch_any(going(draft)), place, draft)
        device = jnp.where(draft.leader >= 0, draft.first, jnp.inf).argmin()
        task = take(draft.leader, device)
        return memory, give(params, task, device, task >= 0)
