"""Affinity: tasks come in priority order, and an action says which cores each may use."""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits
from jaxsched.env.dynamics import plan
from jaxsched.env.dynamics.plan import PlanState
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.ops import loop, take
from jaxsched.env.ops.times import first_least
from jaxsched.env.params import Params
from jaxsched.env.state import observation
from jaxsched.env.step import Observation

DEFAULT_MAX_GAPS = 128


@dataclass(frozen=True)
class Affinity:
    """The `Dynamics` in which an action is `[k]` booleans. Its states are those of Plan."""

    tasks: int
    devices: int
    max_gaps: int

    @property
    def num_actions(self) -> int:
        return self.devices

    @property
    def max_steps(self) -> int:
        return self.tasks

    def reset(self, key: Array, params: Params) -> PlanState:
        plan.require_no_noise(params, "affinity")
        return plan.initial(key, params, self.max_gaps)

    def step(self, state: PlanState, action: Array, params: Params) -> tuple[PlanState, Array]:
        chex.assert_shape(action, (self.devices,))
        return place_next(state, params, jnp.asarray(action, bool)), jnp.bool_(False)

    def mask(self, state: PlanState, params: Params) -> Array:
        return state.admits(params, current_task(state, params))

    def observe(self, state: PlanState, params: Params) -> Observation:
        seen = observation(state, params)
        current = jnp.arange(self.tasks) == current_task(state, params)
        return seen.replace(ready=seen.ready & current, features=task_features(state, params))

    def sample_action(self, key: Array, state: PlanState, params: Params) -> Array:
        return jax.random.bernoulli(key, shape=(self.devices,))


def current_task(state: PlanState, params: Params) -> Array:
    """The task that the next action is about: the unplaced one of highest rank that has room."""
    if state.outlook:
        has_room = bits.for_any(state.startable(params), params.device_mask)
        return take(params.order, bits.nth_member(has_room, jnp.int32(0)))
    return take(params.order, jnp.minimum(state.assigned, params.num_tasks - 1))


def place_next(state: PlanState, params: Params, allowed: Array) -> PlanState:
    """Give the current task to the allowed core that finishes it first; if none can, to any."""
    task = current_task(state, params)
    finish = state.earliest_finishes(params, task)
    allowed &= finish < jnp.inf
    device = first_least(jnp.where(allowed | ~allowed.any(), finish, jnp.inf))
    return plan.place(state, params, task, device, ~state.done)


def task_features(state: PlanState, params: Params) -> Array:
    """`[2k]` the current task's time on each core, then the wait for its data there.

    A wait counts from the core that has the data first. Each time `t` is given as `t / (1 + t)`.
    """
    task = current_task(state, params)
    arrival = jnp.where(params.device_mask, take(state.arrival, task), jnp.inf)
    times = jnp.concatenate([take(params.times, task), arrival - arrival.min()])
    return 1 - 1 / (1 + times)


@standard_promotion
def heft(params: Params, max_gaps: int = DEFAULT_MAX_GAPS) -> PlanState:
    """Insertion HEFT, for `jit` and `vmap`: Affinity with every core allowed.

    The makespan is `state.time * params.scale`.
    """
    params = jax.tree.map(jnp.asarray, params)
    return loop(
        lambda nth, _: nth < params.num_tasks,
        lambda _, state: place_next(state, params, params.device_mask),
        plan.initial(jax.random.key(0), params, max_gaps),
        len(params.times),
        params.is_small,
    )
