"""Plan: place each task, ahead of time, into the earliest gap that fits on a device."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxsched.env.dynamics.pairs import PairActions
from jaxsched.env.lookahead import FIRST_TURN, PLACED, Outlook, Spans, look_ahead
from jaxsched.env.ops import take
from jaxsched.env.params import Params
from jaxsched.env.resources import offer, reserve_all, rows
from jaxsched.env.state import State, assign, initial_fields, make_ready
from jaxsched.env.timeline import Timeline
from jaxsched.env.timeline.holdings import Holdings
from jaxsched.problem import InputError


class PlanState(State):
    """Adds where the devices have room.

    Attributes:
        history: the `timeline` without its `free`, which is a field of this state.
        outlook: with results, where each ready task leads to no dead end; otherwise `None`.
    """

    history: Timeline
    outlook: Outlook | None = None

    @property
    def timeline(self) -> Timeline:
        """The devices with the placed tasks on them."""
        return self.history.replace(free=self.free)

    def admits(self, params: Params, tasks: Array | None = None) -> Array:
        if self.outlook:
            return rows(self.outlook.allowed, tasks)
        able, reservations = super().admits(params, tasks), self.history.reservations
        if reservations is None:
            return able
        return able & offer(params.resources, params.times, reservations, tasks)[2]

    def earliest_starts(self, params: Params, tasks: Array) -> Array:
        arrival, times = take(self.arrival, tasks), take(params.times, tasks)
        starts = self.timeline.starts(params, tasks, arrival, times)
        return jnp.where(self.admits(params, tasks), starts, jnp.inf) if self.outlook else starts

    def progress(self, params: Params) -> Array:
        """1 for a placed task, then each device's last finish as a share of the makespan so far."""
        loads = self.free / jnp.where(self.time > 0, self.time, 1)
        return jnp.concatenate([(self.device >= 0).astype(jnp.float32), jnp.minimum(loads, 1)])


@dataclass(frozen=True)
class Plan(PairActions):
    """The actions that place a task. Each device remembers `max_gaps` idle gaps."""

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


def require_no_noise(params: Params, mode: str) -> None:
    """Raise an `InputError` that names the mode, if the problem has noise."""
    if params.noise is not None:
        raise InputError(f"noise needs the mode 'dispatch', not {mode!r}")


def initial(key: Array, params: Params, max_gaps: int) -> PlanState:
    """The state in which nothing is placed."""
    reservations = params.resources and reserve_all(params.resources, params.times)
    holdings = Holdings.empty(params.resources) if params.results else None
    history = Timeline.empty(params, max_gaps, reservations, holdings=holdings).replace(free=None)
    state = _looking_ahead(PlanState(**initial_fields(key, params), history=history), params)
    return state.replace(arrival=state.arrival + params.release[:, None]) if params.jobs else state


def place(state: PlanState, params: Params, task: Array, device: Array, active: Array) -> PlanState:
    """Put a ready task on a device that admits it. Nothing changes unless `active`."""
    arrival, time = take(state.arrival, task, device), take(params.times, task, device)
    timeline, start = state.timeline.place(params, task, device, arrival, time, active)
    finish = start + time
    state = state.replace(
        history=timeline.replace(free=None),
        free=timeline.free,
        time=jnp.where(active, jnp.maximum(state.time, finish), state.time),
    )
    state = assign(state, params, task, device, start, finish, active, make_ready(params))
    return _looking_ahead(state.replace(done=state.assigned == params.num_tasks), params)


def _looking_ahead(state: PlanState, params: Params) -> PlanState:
    resources, timeline = params.resources, state.history
    if not (holdings := timeline.holdings):
        return state
    turn = jnp.where(state.device >= 0, PLACED, resources.results.position + FIRST_TURN)
    next_task = jnp.where(state.device >= 0, len(turn) + FIRST_TURN, turn).argmin()
    device = jnp.where(state.device >= 0, state.device, holdings.expected)
    progress, spans = (device, turn, next_task.astype(jnp.int32)), Spans.of(resources, device, turn)
    since = timeline.occupancy.greatest_from(holdings.copies.end)
    outlook = look_ahead(resources, params.times, timeline.reservations, progress, spans, since)
    return state.replace(outlook=outlook)
