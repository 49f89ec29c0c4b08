"""Plan: place each task, ahead of time, into the earliest gap that fits on a device."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxsched.env.dynamics.pairs import PairActions
from jaxsched.env.ops import argmin, materialize, put, take
from jaxsched.env.params import TIE, Params
from jaxsched.env.state import State, assign, initial_fields, make_ready, observation
from jaxsched.env.step import Observation
from jaxsched.env.times import greatest, least, to_bits
from jaxsched.problem import InputError


class PlanState(State):
    """Adds each device's idle gaps. A device with more than `g` forgets its shortest.

    Attributes:
        gap_start: `[k, g]` in no order; `inf` in an empty slot.
        gap_end: `[k, g]`.
    """

    gap_start: Array
    gap_end: Array


@dataclass(frozen=True)
class Plan(PairActions):
    max_gaps: int

    @property
    def max_steps(self) -> int:
        return self.tasks

    def reset(self, key: Array, params: Params) -> PlanState:
        require_no_noise(params, "plan")
        return initial(key, params, self.max_gaps)

    def act(
        self, state: PlanState, params: Params, task: Array, device: Array, wait: Array
    ) -> PlanState:
        return place(state, params, task, device, ~wait)

    def observe(self, state: PlanState, params: Params) -> Observation:
        return observation(state, params, progress(state))


def require_no_noise(params: Params, mode: str) -> None:
    if params.noise is not None:
        raise InputError(f"noise needs the mode 'dispatch', not {mode!r}")


def initial(key: Array, params: Params, max_gaps: int) -> PlanState:
    n, k = params.times.shape
    gap_start, gap_end = no_gaps(k, min(max_gaps, n))  # a placement adds at most one gap
    return PlanState(**initial_fields(key, params), gap_start=gap_start, gap_end=gap_end)


def no_gaps(devices: int, slots: int) -> tuple[Array, Array]:
    return jnp.full((devices, slots), jnp.inf, jnp.float32), jnp.zeros(
        (devices, slots), jnp.float32
    )


def earliest_fit(
    arrival: Array, time: Array, gap_start: Array, gap_end: Array, free: Array
) -> Array:
    """The placement rule: the start of a task in the first gap that holds it, or after the last."""
    arrival, time = arrival[..., None], time[..., None]
    begin, last = jnp.maximum(gap_start, arrival), jnp.maximum(free[..., None], arrival)
    starts = jnp.where(begin + time <= gap_end * (1 + TIE), jnp.minimum(begin, last), last)
    # With the reduction last, XLA reads `arrival` once, and need not copy all of it to update it.
    return least(jnp.where(time > 0, starts, arrival), -1)


def earliest_starts(state: PlanState, params: Params, tasks: Array) -> Array:
    """`[..., k]` when each of some ready tasks would start on each device."""
    gaps = state.gap_start, state.gap_end
    return earliest_fit(take(state.arrival, tasks), take(params.times, tasks), *gaps, state.free)


def place(state: PlanState, params: Params, task: Array, device: Array, active: Array) -> PlanState:
    """Put a ready task on a device that can run it. Nothing changes unless `active`."""
    arrival, time = take(state.arrival, task, device), take(params.times, task, device)
    arrival, time, free = materialize((arrival, time, take(state.free, device)))
    gap_start, gap_end = take(state.gap_start, device), take(state.gap_end, device)
    start = earliest_fit(arrival, time, gap_start, gap_end, free)
    finish = start + time
    gap_start, gap_end = materialize(occupy(gap_start, gap_end, free, start, finish))
    occupies = active & (time > 0)
    there = occupies & (jnp.arange(len(state.free)) == device)
    state = state.replace(
        gap_start=put(state.gap_start, device, gap_start, occupies),
        gap_end=put(state.gap_end, device, gap_end, occupies),
        free=jnp.where(there, jnp.maximum(free, finish), state.free),
        time=jnp.where(active, jnp.maximum(state.time, finish), state.time),
    )
    state = assign(state, params, task, device, start, finish, active, make_ready(params))
    return state.replace(done=state.assigned == params.num_tasks)


def occupy(
    gap_start: Array,
    gap_end: Array,
    free: Array,
    start: Array,
    finish: Array,
    keep_latest: bool = False,
) -> tuple[Array, Array]:
    """One device's gaps after a task splits one of them, or leaves one before itself.

    A full list forgets its shortest gap or, with `keep_latest`, its earliest.
    """
    slots, inside = jnp.arange(len(gap_start), dtype=jnp.int32), start < free
    split = inside & (gap_start <= start) & (finish <= gap_end * (1 + TIE))
    new_start = jnp.where(inside, finish, free)
    new_end = jnp.where(inside, greatest(jnp.where(split, gap_end, 0)), start)
    gap_end = jnp.where(split, start, gap_end)

    def worth(start: Array, end: Array) -> Array:
        return jnp.where(end > start, end if keep_latest else end - start, 0)

    held = worth(gap_start, gap_end)
    poorest = argmin(to_bits(held))
    replaced = (slots == poorest) & (worth(new_start, new_end) > held)
    return jnp.where(replaced, new_start, gap_start), jnp.where(replaced, new_end, gap_end)


def progress(state: PlanState) -> Array:
    """`[n + k]` 1 for a placed task; a device's last finish as a share of the makespan so far."""
    loads = state.free / jnp.where(state.time > 0, state.time, 1)
    return jnp.concatenate([(state.device >= 0).astype(jnp.float32), jnp.minimum(loads, 1)])
