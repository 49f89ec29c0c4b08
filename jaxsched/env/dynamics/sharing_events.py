"""Move the clock of a `SharingState`: tasks end or are released, and devices fail or come back."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import ops
from jaxsched.env.dynamics import events, live, sharing
from jaxsched.env.dynamics.live import UNDER_REPAIR, UP
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.noise import draws
from jaxsched.env.ops import put, take
from jaxsched.env.params import TIE, Params
from jaxsched.problem.noise import Transfers

PAST = -1.0  # a moment before every event that is still to come


def initial(key: Array, params: Params, transfers: Transfers, max_failures: int) -> SharingState:
    n, is_noisy = len(params.times), params.noise is not None or transfers != "on_finish"
    drawn, *known = events.beginning(key, params, transfers, max_failures)
    slots = len(drawn.fail_at)
    drawn = drawn.replace(
        wake=jnp.full(n, jnp.inf, jnp.float32),
        aborted=jnp.zeros((slots, n), bool),
        aborted_times=jnp.zeros((slots, n, 2), jnp.float32),
    )
    state = sharing.initial(key, params, *known).replace(future=drawn, is_noisy=is_noisy)
    return _advance(state, params, jnp.bool_(False))


def act(
    state: SharingState, params: Params, task: Array, device: Array, wait: Array
) -> SharingState:
    """Take a legal action, and move on to the next moment at which a task can be assigned."""
    state, drawn = sharing.assign(state, params, task, device, ~wait), state.future
    start = take(state.start, task)
    if params.noise is None:
        end = start + take(params.times, task, device)
    else:
        work = draws.work(drawn, params, task, device, take(drawn.aborted.T, task).sum())
        end = draws.end_of(drawn, params, device, start, work)
    state = state.replace(future=drawn.replace(wake=put(drawn.wake, task, end, ~wait)))
    return _advance(state.replace(stepped=jnp.bool_(True)), params, wait)


def _advance(state: SharingState, params: Params, wait: Array) -> SharingState:
    def once(nth: Array, carry: tuple[SharingState, Array]) -> tuple[SharingState, Array]:
        state, going = carry
        outage = _next_outage(state) if params.noise is not None else jnp.float32(jnp.inf)
        moment, interrupted = _next_choice(state, params, wait & (nth == 0), outage)
        moment, interrupted = jnp.where(going, moment, PAST), going & interrupted
        wake = state.future.wake
        state = sharing.finish(state, params, wake <= moment, wake).replace(
            time=jnp.maximum(state.time, moment),
            future=state.future.replace(wake=jnp.where(wake <= moment, jnp.inf, wake)),
        )
        return (state if params.noise is None else _outage(state, interrupted)), interrupted

    first = state, ~state.done
    if params.noise is None:
        state = once(jnp.int32(0), first)[0]
    else:
        most, accelerators = 1 + 2 * len(state.future.fail_at), ops.GPUS + ops.TPUS
        small = params.is_small and most <= events.DENSE_EVENTS
        state = ops.loop(lambda _, carry: carry[1], once, first, most, small, accelerators)[0]

    state = sharing.settle(state, params)
    complete = state.over.sum() == params.num_tasks
    if params.noise is None:
        return state.replace(done=complete)
    failed = ~complete & ~live.has_choice(state, params)
    ceiling = draws.ceiling(state.future, params) + params.release.max()
    return state.replace(
        time=jnp.where(failed, ceiling, state.time), done=complete | failed, failed=failed
    )


def _next_choice(
    state: SharingState, params: Params, wait: Array, outage: Array
) -> tuple[Array, Array]:
    """The first moment with a choice, or else the last event; or the `outage`, if that is first."""
    wake, waiting = state.future.wake, (state.device < 0) & params.task_mask
    ends = take(jnp.where(state.over, PAST, wake), params.source)
    release = jnp.where(params.release > state.time, params.release, PAST)
    ready_at = ops.max_at(release, params.target, jnp.where(params.edge_mask, ends, PAST))
    ready_at = jnp.where(waiting, ready_at, jnp.inf)
    coming = jnp.where(waiting & (ready_at > state.time), ready_at, wake)
    spare, allowed = sharing.margins(state, params)
    allowed &= state.status == UP
    there = state.in_progress[:, None] & (state.device[:, None] == jnp.arange(len(state.free)))

    def has_choice(moment: Array) -> Array:
        """Once the events up to `moment` are over."""
        running = there & (wake > moment)[:, None]
        used = jnp.where(running[..., None], state.holding[:, None], 0).sum(axis=0)
        ready = ready_at <= moment
        return (ready[:, None] & allowed & ops.reduce(jnp.logical_and, used <= spare)).any()

    stays = ~wait & has_choice(jnp.float32(PAST))

    def by_trying_all() -> Array:
        return jnp.where(jax.vmap(has_choice)(coming * (1 + TIE)), coming, jnp.inf).min()

    def one_by_one() -> Array:
        def look(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            moment = jnp.where(coming > carry[0], coming, jnp.inf).min()
            moment = jnp.where(carry[1], moment, carry[0])
            return moment, carry[1] & (moment < jnp.inf) & ~has_choice(moment * (1 + TIE))

        first = jnp.float32(PAST), ~stays & ~state.done
        return ops.loop(lambda _, carry: carry[1], look, first, len(wake) + 1, small=False)[0]

    choice = ops.dense_or_indexed(by_trying_all, one_by_one, small=params.is_small) * (1 + TIE)
    last = jnp.where((coming <= choice) & (coming < jnp.inf), coming, state.time).max()
    # With no choice ahead, only a repair can bring one.
    is_stuck = (choice == jnp.inf) & waiting.any() & (state.status == UNDER_REPAIR).any()
    interrupted = (outage < jnp.inf) & jnp.where(
        stays, outage <= state.time, is_stuck | (outage <= last)
    )
    return jnp.where(interrupted, outage, jnp.where(stays, PAST, last)), interrupted


def _coming_outages(state: SharingState) -> Array:
    """`[2, f]` the failures and repairs that are still to come; `inf` for the others."""
    drawn = state.future
    same_device = drawn.fail_device[:, None] == drawn.fail_device
    is_latest = ~jnp.triu(same_device & drawn.struck, 1).any(axis=1)
    repairing = drawn.struck & is_latest & (take(state.status, drawn.fail_device) == UNDER_REPAIR)
    return jnp.where(
        jnp.stack([~drawn.struck, repairing]), jnp.stack([drawn.fail_at, drawn.repair_at]), jnp.inf
    )


def _next_outage(state: SharingState) -> Array:
    return _coming_outages(state).min()


def _outage(state: SharingState, active: Array) -> SharingState:
    """The next failure or repair."""
    drawn, slots = state.future, len(state.future.fail_at)
    is_repair, nth = jnp.divmod(_coming_outages(state).argmin(), slots)
    device, fails = take(drawn.fail_device, nth), active & (is_repair == 0)
    aborted = fails & state.in_progress & (state.device == device)
    drawn = drawn.replace(
        wake=jnp.where(aborted, jnp.inf, drawn.wake),
        struck=put(drawn.struck, nth, True, fails),
        aborted=put(drawn.aborted, nth, aborted, fails),
        aborted_times=put(
            drawn.aborted_times, nth, jnp.stack([state.given, state.start], 1), fails
        ),
    )
    state = sharing.fail(state, device, take(drawn.repair_at, nth) == jnp.inf, fails)
    return live.restore(state, device, active & ~fails).replace(future=drawn)
