"""The simulator's clock. It knows the draws, and so when each event comes.

Tasks end or are released, and devices fail or come back. After an action, the clock runs through
those events to the next moment at which a task can be assigned.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import ops
from jaxsched.env.engine import live
from jaxsched.env.engine.live import UP, LiveState
from jaxsched.env.engine.queues import QUEUED, appended
from jaxsched.env.noise import draws
from jaxsched.env.noise.draws import Draws
from jaxsched.env.ops import Agenda, put, take
from jaxsched.env.ops.times import TIE, at_most, index_of_least, least
from jaxsched.env.params import Params
from jaxsched.env.subsets import Members
from jaxsched.problem.noise import Noise, Transfers

DENSE_EVENTS = 64  # the longest loop over events that an accelerator runs whole in every step
ACCELERATORS = ops.GPUS + ops.TPUS
PAST = -1.0  # a moment before every event that is still to come
# (state, params, the next failure or repair, active) -> the state, and whether that comes now
Stride = Callable[[LiveState, Params, Array, Array], tuple[LiveState, Array]]


def initial(
    key: Array, params: Params, transfers: Transfers, max_failures: int, queue: int
) -> LiveState:
    """The state at the first moment with a choice. The key decides all that will happen."""
    drawn_for = noisy(params)
    noise, slots = drawn_for.noise, live.slot_count(params, queue)
    drawn = draws.draw(key, drawn_for, max_failures, slots, queue)
    on_assignment = draws.coin(drawn) if transfers == "either" else transfers == "on_assignment"
    repair_time = noise.repair_time * drawn_for.horizon
    state = live.initial(key, params, noise.cv, on_assignment, repair_time, queue)
    state = state.replace(future=drawn, is_noisy=bool(params.noise) or transfers != "on_finish")
    if params.is_plain:
        return state
    return _advance(live.release(live.indexed(state, params), params), params, jnp.bool_(False))


def act(state: LiveState, params: Params, task: Array, device: Array, wait: Array) -> LiveState:
    """Take a legal action, and move on to the next moment at which a task can be assigned."""
    state, drawn = live.assign(state, params, task, device, ~wait), _future(state)
    start = take(state.start, task)
    if drawn.turns is not None:
        is_queued = ~wait & (take(state.turn, task) == QUEUED)
        turn = _turn_of_last(state, params, device)
        start = jnp.where(is_queued, jnp.maximum(start, turn), start)
        drawn = drawn.replace(turns=appended(drawn.turns, device, turn, is_queued))
    if params.noise is None:
        end = start + take(params.times, task, device)
    else:
        # Where tasks share devices, a task has the same slot in each of its attempts.
        lost = take(drawn.aborted.T, task) if state.sharing else drawn.aborted
        work = draws.work(drawn, params, task, device, (lost == task).sum())
        end = draws.end_of(drawn, params, device, start, work)
    drawn = drawn.replace(wake=drawn.wake.set(state.slot_of(task, device), end, ~wait))
    state = state.replace(future=drawn, stepped=jnp.bool_(True) if params.jobs else None)
    return _advance(state, params, wait)


def noisy(params: Params) -> Params:
    """`params`, with noise of size zero if it has none."""
    if params.noise is not None:
        return params
    none = Noise(cv=jnp.zeros(params.device_class.shape, jnp.float32))  # type: ignore[arg-type]
    return params.replace(noise=none, horizon=jnp.float32(0))


def _turn_of_last(state: LiveState, params: Params, device: Array) -> Array:
    """When enough of a device's tasks have ended for the one that has just joined its queue.

    Nothing that is assigned later goes first, so this is certain unless the device fails.
    """

    def turn(slots: Members) -> Array:
        wake = slots.read(_future(state).wake.times)
        ahead = slots.real & (slots.read(state.slot_devices) == device) & (wake < jnp.inf)
        if state.sharing is None:
            return jnp.where(ahead, wake, 0).max()
        order = jnp.argsort(jnp.where(ahead, wake, jnp.inf))
        freed = take(slots.read(state.sharing.holding) * ahead[:, None], order).cumsum(axis=0)
        is_short = ops.reduce(jnp.logical_or, freed < state.sharing.excess(params, device))
        return take(wake, take(order, is_short.sum()))

    return state.over_slots(turn)


def _advance(first: LiveState, params: Params, wait: Array) -> LiveState:
    """Go through the events until a task can be assigned; through at least one, after a `wait`.

    Events that tie with the last one are taken too. No step can hold more than one end for each
    slot, one release for each task, and each failure with its repair, which bounds the loops.
    """
    first = live.retested(first, params)
    has_choice = live.choice_test(first, params)
    outages = 2 * len(_future(first).fail_at) if params.noise else 0

    def run(stride: Stride, most: int) -> LiveState:
        def advance(_: Array, carry: tuple[LiveState, Array]) -> tuple[LiveState, Array]:
            state, going = carry
            state, is_outage = stride(state, params, _next_outage(state, params), going)
            if (turns := _future(state).turns) is not None:
                state = live.take_turns(state, going & (turns <= state.time), turns)
            state = _any_outage(state, params, is_outage) if params.noise else state
            state = live.retested(state, params)
            coming = jnp.minimum(_next_task_event(state, params), _next_outage(state, params))
            goes_on = at_most(coming, state.time) | ~has_choice(state)
            return state, going & _can_move(state, params) & goes_on

        moves = ~first.done & (wait | ~has_choice(first))
        moves = moves & _can_move(first, params) if params.noise else moves
        small = params.is_small and most <= DENSE_EVENTS
        return ops.loop(lambda _, c: c[1], advance, (first, moves), most, small, ACCELERATORS)[0]

    def event_by_event() -> LiveState:
        releases = len(first.device) if params.jobs else 0
        return run(_to_next_event, len(first.slots) + releases + outages)

    # Where a step may hold many more events than there are devices, an accelerator cannot afford
    # to run through them all, and leaps over them.
    state = (
        event_by_event()
        if params.is_plain and not first.queues
        else ops.dense_or_indexed(
            lambda: run(_to_next_choice, 1 + outages), event_by_event, small=params.is_small
        )
    )
    state, complete = live.settle(state, params, first.occupied), _is_complete(state, params)
    if params.noise is None:
        return state.replace(done=complete)
    failed = ~complete & ~_can_move(state, params) & ~has_choice(state)

    def ceiling() -> Array:
        return draws.ceiling(_future(state), params) + params.release.max()

    time = ops.when(failed & ~first.done, ceiling, state.time, params.is_small)
    return state.replace(time=time, done=complete | failed, failed=failed)


def _to_next_event(
    state: LiveState, params: Params, outage: Array, active: Array
) -> tuple[LiveState, Array]:
    """A `Stride` to the next event: it finishes or releases a task, unless the outage is first."""
    drawn, own = _future(state), _next_task_event(state, params)
    slot, is_outage = drawn.wake.first, active & (outage < own)
    ends = active & ~is_outage & (drawn.wake.soonest <= own)
    state = state.replace(
        time=jnp.where(active, jnp.minimum(own, outage), state.time),
        future=drawn.replace(wake=drawn.wake.set(slot, jnp.inf, ends)),
    )
    state = live.finish(state, params, slot, ends)
    return (live.release_next(state, params) if params.jobs else state), is_outage


def _to_next_choice(
    state: LiveState, params: Params, outage: Array, active: Array
) -> tuple[LiveState, Array]:
    """A `Stride` over all events up to the next choice, or up to the outage if that is first.

    It tries every coming moment at once, so its cost is quadratic but it has no loop.
    """
    drawn, waiting = _future(state), (state.device < 0) & params.task_mask
    wake = drawn.wake.times
    ends = jnp.where(waiting, jnp.inf, jnp.where(state.in_progress, state.by_task(wake), PAST))
    inputs = jnp.where(params.edge_mask, take(ends, params.source), PAST)
    release = jnp.where(params.release > state.time, params.release, PAST)
    ready_at = jnp.where(waiting, ops.max_at(release, params.target, inputs), jnp.inf)
    coming = jnp.where(waiting, jnp.where(ready_at > state.time, ready_at, jnp.inf), ends)
    coming = jnp.where(coming < 0, jnp.inf, coming)
    sharing, allowed = state.sharing, params.eligible
    if sharing:
        spare, allowed = sharing.margins(params, None, may_queue=drawn.turns is not None)
        use_at = sharing.use_at(params, state.device, jnp.where(state.slots >= 0, wake, PAST))

    def has_choice_at(moment: Array) -> Array:
        fits = allowed
        if sharing:
            fits &= ops.reduce(jnp.logical_and, use_at(moment) <= spare)
        if drawn.turns is not None:
            fits &= drawn.turns[:, 0] <= moment
        elif not sharing:
            fits &= ~state.on_devices(Members((state.slots >= 0) & (wake > moment))).any(axis=0)
        return ((ready_at <= moment)[:, None] & fits & (state.status == UP)).any()

    choice = jnp.where(jax.vmap(has_choice_at)(coming * (1 + TIE)), coming, jnp.inf).min()
    last = jnp.where(at_most(coming, choice) & (coming < jnp.inf), coming, state.time).max()
    # With no choice ahead, only a repair can bring one.
    is_stuck = (choice == jnp.inf) & waiting.any() & (drawn.back_at.min() < jnp.inf)
    is_outage = (
        active & (outage < jnp.inf) & (is_stuck | (outage < last) | at_most(outage, state.time))
    )
    moment = jnp.where(active, jnp.where(is_outage, outage, last), PAST)
    ended = wake <= moment
    state = live.finish_all(state, params, ended, wake).replace(
        time=jnp.maximum(state.time, moment),
        future=drawn.replace(wake=Agenda.of(jnp.where(ended, jnp.inf, wake))),
    )
    return live.release(state, params), is_outage


def _any_outage(state: LiveState, params: Params, active: Array) -> LiveState:
    """`_outage`. It reads every task and is rare, so on a large graph it runs only if `active`."""
    if state.index is None:
        return _outage(state, params, active)
    return ops.rarely(active, lambda state: _outage(state, params, active), state)


def _outage(state: LiveState, params: Params, active: Array) -> LiveState:
    """The next failure or repair."""
    drawn = _future(state)
    coming = jnp.where(drawn.struck, jnp.inf, drawn.fail_at)
    nth, fails = index_of_least(coming), active & (least(coming) < least(drawn.back_at))
    device = jnp.where(fails, take(drawn.fail_device, nth), index_of_least(drawn.back_at))
    repair_at, aborted = take(drawn.repair_at, nth), live.aborted_by(state, device, fails)
    tasks = jnp.maximum(state.slots, 0)
    began = jnp.stack([take(times, tasks) for times in (state.given, state.turn, state.start)], 1)
    there = active & (jnp.arange(len(drawn.back_at)) == device)
    drawn = drawn.replace(
        wake=Agenda.of(jnp.where(aborted, jnp.inf, drawn.wake.times)),
        turns=None if drawn.turns is None else jnp.where(there[:, None], PAST, drawn.turns),
        back_at=jnp.where(there, jnp.where(fails, repair_at, jnp.inf), drawn.back_at),
        struck=drawn.struck | (fails & (jnp.arange(len(coming)) == nth)),
        aborted=put(drawn.aborted, nth, jnp.where(aborted, state.begun, -1), fails),
        aborted_times=put(drawn.aborted_times, nth, began, fails),
    )
    state = live.fail(state, params, device, repair_at == jnp.inf, fails)
    return live.restore(state, device, active & ~fails).replace(future=drawn)


def _next_task_event(state: LiveState, params: Params) -> Array:
    """When a task next ends, or becomes ready by its release."""
    end = _future(state).wake.soonest
    return jnp.minimum(end, live.next_release(state, params)) if params.jobs else end


def _next_outage(state: LiveState, params: Params) -> Array:
    """When a device next fails or comes back."""
    if params.noise is None:
        return jnp.float32(jnp.inf)
    drawn = _future(state)
    return jnp.minimum(least(jnp.where(drawn.struck, jnp.inf, drawn.fail_at)), least(drawn.back_at))


def _can_move(state: LiveState, params: Params) -> Array:
    """Whether an event is coming that could bring a choice. A failure never does."""
    if params.noise is None:  # no device is ever lost, so something comes until all is done
        return ~_is_complete(state, params)
    coming = jnp.minimum(_next_task_event(state, params), least(_future(state).back_at))
    return (coming < jnp.inf) & ~_is_complete(state, params)


def _is_complete(state: LiveState, params: Params) -> Array:
    return (state.assigned == params.num_tasks) & (_future(state).wake.soonest == jnp.inf)


def _future(state: LiveState) -> Draws:
    assert state.future is not None
    return state.future
