"""The devices as a scheduler sees them in Dispatch, with or without noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsched.env.dynamics.dispatch import RunState
from jaxsched.env.dynamics.live import LOST, LiveState
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.ops import take
from jaxsched.env.params import Params


class View(NamedTuple):
    """`[k]` estimates, but for the scalars `time` and `on_assignment`. See `LiveState`.

    Attributes:
        free: when each device should be able to take a task.
        alive: the real devices that are not lost for good.
    """

    time: Array
    free: Array
    idle: Array
    alive: Array
    slowness: Array
    cv: Array
    on_assignment: Array

    def durations(self, times: Array) -> Array:
        """`[..., k]` mean times at the observed speeds; `inf` on a lost device."""
        return jnp.where(self.alive, times * self.slowness, jnp.inf)

    def starts(self, arrival: Array, free: Array | None = None) -> Array:
        """`[..., k]` when tasks with these rows of `state.arrival` could start."""
        free = self.free if free is None else free
        return jnp.where(self.on_assignment, free + arrival, jnp.maximum(free, arrival))

    def finishes(self, state: RunState, params: Params, tasks: Array) -> Array:
        """`[..., k]` when ready tasks would finish on each device, busy ones included."""
        starts = self.starts(take(state.arrival, tasks), self.free_for(state, tasks))
        return starts + self.durations(take(params.times, tasks))

    def free_for(self, state: RunState, tasks: Array) -> Array:
        """When each device should have room for some tasks."""
        return state.free_for(tasks) if isinstance(state, SharingState) else self.free


def view_of(state: RunState, params: Params) -> View:
    if isinstance(state, LiveState):
        seen = state.status != LOST, state.slowness, state.cv, state.on_assignment
        return View(state.time, state.free, state.idle, *seen)
    real, free = params.device_mask, jnp.maximum(state.free, state.time)
    ones = jnp.ones_like(free)
    return View(state.time, free, real & state.idle, real, ones, 0 * ones, jnp.bool_(False))
