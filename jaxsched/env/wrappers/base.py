"""The base of every wrapper."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxsched.env.core import Env, Environment
from jaxsched.env.params import Params
from jaxsched.env.step import Step


@dataclass(frozen=True)
class Wrapper:
    """Passes everything on to `env`. A wrapper with state of its own keeps the rest in `inner`."""

    env: Environment

    @property
    def unwrapped(self) -> Env:
        return self.env.unwrapped

    @property
    def num_actions(self) -> int:
        return self.env.num_actions

    @property
    def max_steps(self) -> int:
        return self.env.max_steps

    def reset(self, key: Array, params: Params) -> tuple[Any, Step]:
        return self.env.reset(key, params)

    def step(self, state: Any, action: Array, params: Params) -> tuple[Any, Step]:
        return self.env.step(state, action, params)


def core_state(state: Any) -> Any:
    """The simulator's own state, from under any wrappers."""
    while hasattr(state, "inner"):
        state = state.inner
    return state
