"""Let the time that a task takes depend on the episode so far."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxsched.env.embedding import own_buffers
from jaxsched.env.engine import live
from jaxsched.env.limits import LONGEST
from jaxsched.env.params import Params
from jaxsched.env.state import State
from jaxsched.env.step import Step
from jaxsched.env.wrappers.base import WrappedState, core_state
from jaxsched.env.wrappers.layers import EpisodeWrapper, any_layer
from jaxsched.problem import InputError


class TimesState(struct.PyTreeNode):
    """The wrapped state, and the `[n, k]` times with which its last action was taken."""

    inner: WrappedState
    times: Array


@dataclass(frozen=True)
class CustomTimes(EpisodeWrapper):
    """A task that is assigned now takes `times(state, params)[task, device]`.

    `state` is the simulator's own, and `params.times` holds the problem's times. The result is
    `[n, k]`, in units of `params.scale`. A task keeps the time that it had when it was assigned.
    The result cannot change where a task can run, and a time below 0 counts as 0.

    In Plan, a task may go into a gap before others. If its time depends on which task its device
    ran last, use `Env(max_gaps=0)`, which only appends.
    """

    times: Callable[[State, Params], ArrayLike]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unwrapped.mode == "affinity":
            raise InputError("CustomTimes needs the mode 'plan' or 'dispatch', not 'affinity'")
        if any_layer(self.env, "replaces_actions") or any_layer(self.env, "replaces_observation"):
            raise InputError(
                "put CustomTimes inside the wrappers that replace actions or observations, "
                "or they would not see the new times"
            )

    @own_buffers
    def reset(self, key: Array, params: Params) -> tuple[TimesState, Step]:
        inner, step = self.env.reset(key, params)
        return TimesState(inner, params.times), step

    def step(self, state: TimesState, action: Array, params: Params) -> tuple[TimesState, Step]:
        params = self._with_times(state, params)
        inner, step = self.env.step(_retimed(state.inner, params), action, params)
        return TimesState(inner, params.times), step

    def current_params(self, state: WrappedState, params: Params) -> Params:
        while not isinstance(state, TimesState):  # the states of the wrappers outside this one
            state = state.inner
        return self.env.current_params(state.inner, self._with_times(state, params))

    def _with_times(self, state: TimesState, params: Params) -> Params:
        core = core_state(state)
        times = jnp.asarray(self.times(core, params), jnp.float32)
        if times.shape != params.times.shape:
            raise InputError(
                f"times must return a time for each task and device, of shape "
                f"{params.times.shape}, not {times.shape}"
            )
        times = jnp.where(params.eligible, jnp.clip(times, 0, LONGEST), jnp.inf)
        return params.replace(times=jnp.where(core.device[:, None] >= 0, state.times, times))


def _retimed(state: WrappedState, params: Params) -> WrappedState:
    """A large graph's index depends on the times, so it has to be told of new ones."""
    core = core_state(state)
    if not (isinstance(core, live.LiveState) and core.index):
        return state
    new = live.retimed(core, params)
    return jax.tree.map(lambda a: new if a is core else a, state, is_leaf=lambda a: a is core)
