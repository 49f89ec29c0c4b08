"""Plan: place each task, ahead of time, into the earliest gap that fits on a device."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits
from jaxsched.env.dynamics.pairs import PairActions
from jaxsched.env.dynamics.profile import Profile
from jaxsched.env.ops import argmin, materialize, put, take
from jaxsched.env.params import TIE, Params
from jaxsched.env.resources import Ledger, move, offer, open_ledger, with_peak
from jaxsched.env.state import State, assign, initial_fields, make_ready, observation
from jaxsched.env.step import Observation
from jaxsched.env.times import greatest, least, to_bits
from jaxsched.problem import InputError

SEGMENTS_A_GAP = 32  # of a profile, for each of `max_gaps`


class PlanState(State):
    """Adds each device's idle gaps. A device with more than `g` forgets its shortest.

    Attributes:
        gap_start: `[k, g]` in no order; `inf` in an empty slot.
        gap_end: `[k, g]`.
        profile: with resources, the `Profile` that stands in place of the gaps.
        ledger: where tasks keep something.
    """

    gap_start: Any = None
    gap_end: Any = None
    profile: Any = None
    ledger: Ledger | None = None

    def admits(self, params: Params, tasks: Array | None = None) -> Array:
        able = super().admits(params, tasks)
        return (
            able & offer(params.resources, params.times, self.ledger, tasks)[2]
            if self.ledger
            else able
        )

    def startable(self, params: Params) -> Array:
        return self.ready & bits.pack_bits(self.admits(params, params.order).T)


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
    state = PlanState(**initial_fields(key, params))
    if params.jobs:
        state = state.replace(arrival=state.arrival + params.release[:, None])
    if params.resources:
        segments = min(SEGMENTS_A_GAP * max_gaps, 2 * n + 1)  # a placement adds at most two
        profile = Profile.empty(k, segments, params.resources.needs.shape[1])
        return state.replace(profile=profile, ledger=open_ledger(params.resources, params.times))
    gap_start, gap_end = no_gaps(k, min(max_gaps, n))  # and at most one gap
    return state.replace(gap_start=gap_start, gap_end=gap_end)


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
    """`[..., k]` when each of some ready tasks would start on each device; `inf` without room."""
    arrival, times = take(state.arrival, tasks), take(params.times, tasks)
    if state.profile is None:
        return earliest_fit(arrival, times, state.gap_start, state.gap_end, state.free)
    held, room, allowed = offer(params.resources, params.times, state.ledger, tasks)
    return jnp.where(allowed, state.profile.earliest_fit(arrival, times, room - held), jnp.inf)


def place(state: PlanState, params: Params, task: Array, device: Array, active: Array) -> PlanState:
    """Put a ready task on a device that admits it. Nothing changes unless `active`."""
    arrival, time = take(state.arrival, task, device), take(params.times, task, device)
    arrival, time, free = materialize((arrival, time, take(state.free, device)))
    occupies = active & (time > 0)
    if state.profile is None:
        gap_start, gap_end = take(state.gap_start, device), take(state.gap_end, device)
        start = earliest_fit(arrival, time, gap_start, gap_end, free)
        finish = start + time
        gap_start, gap_end = materialize(occupy(gap_start, gap_end, free, start, finish))
        state = state.replace(
            gap_start=put(state.gap_start, device, gap_start, occupies),
            gap_end=put(state.gap_end, device, gap_end, occupies),
        )
    else:
        state, start = _share_device(state, params, task, device, arrival, time, active)
        finish = start + time
    there = occupies & (jnp.arange(len(state.free)) == device)
    state = state.replace(
        free=jnp.where(there, jnp.maximum(free, finish), state.free),
        time=jnp.where(active, jnp.maximum(state.time, finish), state.time),
    )
    state = assign(state, params, task, device, start, finish, active, make_ready(params))
    return state.replace(done=state.assigned == params.num_tasks)


def _share_device(
    state: PlanState,
    params: Params,
    task: Array,
    device: Array,
    arrival: Array,
    time: Array,
    active: Array,
) -> tuple[PlanState, Array]:
    """With the task in the profile and the ledger; and its start."""
    held, room = (
        take(a, device) for a in offer(params.resources, params.times, state.ledger, task)[:2]
    )
    own = Profile(take(state.profile.begins, device), take(state.profile.use, device))
    start, occupies = own.earliest_fit(arrival, time, room - held), active & (time > 0)
    span = jnp.where(occupies, start, 0), jnp.where(occupies, start + time, 0)
    bounded = len(own.begins) <= 2 * len(params.times)
    profile, peak = state.profile.occupy(device, *span, held, bounded)
    if (ledger := state.ledger) is not None:
        ledger = with_peak(
            move(params.resources, ledger, task, device, active), device, peak, active
        )
    return state.replace(profile=profile, ledger=ledger), start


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
