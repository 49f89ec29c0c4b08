"""Insertion HEFT, planned again from what is known before each decision."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits
from jaxsched.env.engine.live import UP, LiveState
from jaxsched.env.ops import Children, batch_any, loop, take
from jaxsched.env.ops.times import first_least
from jaxsched.env.params import Params
from jaxsched.env.state import send
from jaxsched.env.timeline import Timeline
from jaxsched.solvers.online.rule import Rule, give

GAPS = 16
Running = tuple[LiveState, Timeline, Array]  # with the slots whose tasks are yet to be placed


class PartialPlan(NamedTuple):
    """A plan in the making.

    Attributes:
        state: holds `arrival`, and in `finish` when each task's parents should be done.
        nth: how many of the unassigned tasks it has passed.
        ready_left: how many ready tasks it has yet to place.
        first: `[k]` the earliest start planned on each device.
        leader: `[k]` the task planned there, if the device can take it now; otherwise -1.
    """

    state: LiveState
    timeline: Timeline
    nth: Array
    ready_left: Array
    first: Array
    leader: Array


class Replan(Rule):
    """Plans the unassigned tasks by rank at the observed speeds, and starts what the plan starts.

    Later placements move no earlier ones, so planning stops as soon as the answer is known.
    """

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        view, k = state.view(params), len(state.free)
        arrived = params.jobs.arrived(state.time) if params.jobs else params.task_mask
        todo = bits.pack_bits(take((state.device < 0) & arrived, params.order))

        def announce(known: LiveState, task: Array, device: Array, at: Array, on: Array) -> Any:
            def note(known: LiveState, children: Children, _: Array) -> LiveState:
                return known.replace(finish=children.max(known.finish, at))

            return send(known, params, task, device, jnp.where(view.on_assignment, 0, at), on, note)

        def going(partial: PartialPlan) -> Array:
            """Whether more placements could change which task starts now."""
            # A later placement can still go first on a device whose plan begins with a gap.
            soonest = view.time if state.sharing else view.free
            led, is_open = partial.leader >= 0, view.idle & (partial.first > soonest)
            unsettled = led.any() | (is_open.any() & (partial.ready_left > 0))
            return unsettled & ~(led & ~is_open).any() & (partial.nth < bits.count(todo))

        def place(partial: PartialPlan) -> PartialPlan:
            rank = bits.nth_member(todo, partial.nth)
            task = take(params.order, rank)
            arrival = take(partial.state.arrival, task)
            time = view.durations(take(params.times, task))
            earliest = jnp.where(view.on_assignment, take(partial.state.finish, task), arrival)
            earliest = jnp.maximum(earliest, jnp.maximum(view.time, take(params.release, task)))
            # Data that is fetched on assignment holds the device meanwhile, unless the task queues.
            transfer = jnp.where(view.on_assignment, arrival, 0)
            if state.queues:
                earliest += transfer
            else:
                time += transfer
            if state.sharing:  # a profile knows nothing of repairs
                earliest = jnp.maximum(earliest, jnp.where(state.status == UP, 0, view.free))
            ready = bits.contains(state.ready, rank)
            if params.results:  # nor of results, but for a ready task the engine knows their room
                earliest = jnp.maximum(earliest, jnp.where(ready, state.free_for(params, task), 0))
            starts = partial.timeline.starts(params, task, earliest, time)
            device = first_least(starts + time)
            start, finish = take(starts, device), take(starts + time, device)
            active = going(partial) & (finish < jnp.inf)

            own = take(earliest, device), take(time, device)
            leads = active & (jnp.arange(k) == device) & (start < partial.first)
            return PartialPlan(
                announce(partial.state, task, device, finish, active),
                partial.timeline.place(params, task, device, *own, active)[0],
                partial.nth + 1,
                partial.ready_left - ready,
                jnp.where(leads, start, partial.first),
                jnp.where(
                    leads, jnp.where(ready & state.admits(params, task), task, -1), partial.leader
                ),
            )

        def place_running(_: Array, carry: Running) -> Running:
            known, timeline, left = carry
            slot, active = left.argmax(), left.any()
            task = jnp.maximum(take(state.slots, slot), 0)
            device, end = jnp.maximum(take(state.slot_devices, slot), 0), take(ends, slot)
            if state.sharing:
                rest = jnp.maximum(end - view.time, 0)
                if state.queues:
                    whole = take(state.durations(params, task), device)
                    rest = jnp.where(take(state.begun, slot) < 0, whole, rest)
                timeline, _ = timeline.place(params, task, device, view.time, rest, active)
            left &= jnp.arange(len(left)) != slot
            return announce(known, task, device, end, active), timeline, left

        empty = Timeline.empty(params, GAPS, state.sharing.reservations if state.sharing else None)
        running = state, empty.replace(free=view.free), state.slots >= 0
        ends, slots = state.expected_ends(params), len(state.slots)
        known, timeline, _ = loop(
            lambda _, c: c[2].any(), place_running, running, slots, not state.sharing
        )
        first, nobody = jnp.full(k, jnp.inf, jnp.float32), jnp.full(k, -1, jnp.int32)
        partial = PartialPlan(known, timeline, jnp.int32(0), bits.count(state.ready), first, nobody)
        partial = lax.while_loop(lambda partial: batch_any(going(partial)), place, partial)
        device = jnp.where(partial.leader >= 0, partial.first, jnp.inf).argmin()
        task = take(partial.leader, device)
        return memory, give(params, task, device, task >= 0)
