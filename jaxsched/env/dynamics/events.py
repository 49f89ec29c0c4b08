"""Dispatch one event at a time: a task ends, a device fails, or a repair is done."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsched.env import ops
from jaxsched.env.dynamics import live
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.noise import draws
from jaxsched.env.ops import take
from jaxsched.env.params import TIE, Params
from jaxsched.problem.noise import Noise, Transfers

DENSE_EVENTS = 64  # the longest loop over events that is run whole in every step


def initial(key: Array, params: Params, transfers: Transfers, max_failures: int) -> LiveState:
    drawn, *known = beginning(key, params, transfers, max_failures)
    return live.initial(key, params, *known).replace(future=drawn)


def beginning(
    key: Array, params: Params, transfers: Transfers, max_failures: int
) -> tuple[draws.Draws, Any, Any, Any]:
    """An episode's draws, then what a scheduler knows: the arguments of `live.initial`."""
    params = noisy(params)
    drawn = draws.draw(key, params, max_failures)
    on_assignment = draws.coin(drawn) if transfers == "either" else transfers == "on_assignment"
    return drawn, params.noise.cv, on_assignment, params.noise.repair_time * params.horizon


def act(state: LiveState, params: Params, task: Array, device: Array, wait: Array) -> LiveState:
    """Take a legal action, and move on to the next moment at which a task can be assigned."""
    params, active, drawn = noisy(params), ~wait, state.future
    state = live.assign(state, params, task, device, active)
    work = draws.work(drawn, params, task, device, (drawn.aborted == task).sum())
    end = draws.end_of(drawn, params, device, take(state.start, task), work)
    chosen = active & (jnp.arange(len(drawn.wake)) == device)
    state = state.replace(future=drawn.replace(wake=jnp.where(chosen, end, drawn.wake)))

    def advance(_: Array, carry: tuple[LiveState, Array]) -> tuple[LiveState, Array]:
        state = _next_event(carry[0], params, carry[1])
        tied = _next_moment(state) <= state.time * (1 + TIE)
        return state, carry[1] & _can_move(state, params) & (tied | ~live.has_choice(state, params))

    moves = ~state.done & (wait | ~live.has_choice(state, params)) & _can_move(state, params)
    # Each device wakes once, and each failure adds itself and its repair.
    most = len(drawn.wake) + 2 * len(drawn.fail_at)
    small, accelerators = params.is_small and most <= DENSE_EVENTS, ops.GPUS + ops.TPUS
    state, _ = ops.loop(lambda _, c: c[1], advance, (state, moves), most, small, accelerators)

    complete = _complete(state, params)
    failed = ~complete & ~_can_move(state, params) & ~live.has_choice(state, params)
    time = ops.when(failed & ~state.done, lambda: draws.ceiling(drawn, params), state.time, small)
    return live.estimate(state.replace(time=time, done=complete | failed, failed=failed), params)


def noisy(params: Params) -> Params:
    """`params`, with noise of size zero if it has none."""
    if params.noise is not None:
        return params
    none = Noise(cv=jnp.zeros(params.device_class.shape, jnp.float32))  # type: ignore[arg-type]
    return params.replace(noise=none, horizon=jnp.float32(0))


def _complete(state: LiveState, params: Params) -> Array:
    return (state.assigned == params.num_tasks) & (state.running.max() < 0)


def _can_move(state: LiveState, params: Params) -> Array:
    return (state.future.wake.min() < jnp.inf) & ~_complete(state, params)


def _coming_failures(state: LiveState) -> Array:
    return jnp.where(state.future.struck, jnp.inf, state.future.fail_at)


def _next_moment(state: LiveState) -> Array:
    return jnp.minimum(state.future.wake.min(), _coming_failures(state).min())


def _next_event(state: LiveState, params: Params, active: Array) -> LiveState:
    drawn, coming = state.future, _coming_failures(state)
    nth, fails = coming.argmin(), active & (coming.min() < drawn.wake.min())
    device = jnp.where(fails, take(drawn.fail_device, nth), drawn.wake.argmin())
    task, wakes = take(state.running, device), active & ~fails
    repair_at, ran = take(drawn.repair_at, nth), jnp.maximum(task, 0)
    state = state.replace(time=jnp.where(active, _next_moment(state), state.time))

    this = fails & (jnp.arange(len(coming)) == nth)
    there = active & (jnp.arange(len(drawn.wake)) == device)
    began = jnp.stack([take(state.given, ran), take(state.start, ran)])
    drawn = drawn.replace(
        wake=jnp.where(there, jnp.where(fails, repair_at, jnp.inf), drawn.wake),
        struck=drawn.struck | this,
        aborted=jnp.where(this, task, drawn.aborted),
        aborted_times=jnp.where(this[:, None], began, drawn.aborted_times),
    )
    state = live.fail(state, params, device, repair_at == jnp.inf, fails)
    state = live.restore(state, device, wakes & (task < 0))
    return live.finish(state, params, device, wakes & (task >= 0)).replace(future=drawn)
