"""What a config trains on and for: its source of problems, its environment and its reward."""

from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.agent.policy import build
from jaxsched.env.core import Env
from jaxsched.env.params import Params
from jaxsched.env.wrappers.reward import CustomReward
from jaxsched.problem import InputError
from jaxsched.settings.user_code import resolve
from jaxsched.training.run.config import Config
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.mesh import jit
from jaxsched.workloads.generator import Generator, Pool

VALIDATION_SEED = 0x5EED


class Task:
    """Making one draws and compiles nothing."""

    def __init__(self, config: Config, files: GraphFiles) -> None:
        self.config, self.files = config, files.split(config.validation_share)
        own = [resolve(config.generator)] if config.generator else config.workloads
        self.generator = own[0] if isinstance(own[0], Generator) else Generator(*own)
        fitting = (
            Env.fitting([*files.training, *files.validation], **asdict(config.env))
            if files.training
            else None
        )
        self.env = fitting or self.generator.env(**asdict(config.env))
        self.draw = jit(self._draw, 0, static_argnums=1)

    @cached_property
    def source(self) -> Generator | Pool:
        if self.files.training:
            return Pool.of(self.files.training, self.env)
        count = self.config.fixed_graphs
        return Pool(self.draw(np.uint32(VALIDATION_SEED), count)) if count else self.generator

    def build(self, env: Env) -> tuple[Any, Any, Any]:
        """`jaxsched.build`, with the config's own reward."""
        seen, actor, critic = build(self.config.policy, env)
        if self.config.objective:
            seen = CustomReward(seen, partial(_at_the_end, resolve(self.config.objective)))
        elif self.config.reward:
            seen = CustomReward(seen, resolve(self.config.reward))
        return seen, actor, critic

    def _draw(self, seed: Array, count: int) -> Params:
        return jax.vmap(self.generator)(jax.random.split(jax.random.key(seed), count))


def _at_the_end(objective: Any, _: Any, after: Any, step: Any, params: Params) -> Array:
    if shape := jnp.shape(cost := objective(after, params)):
        raise InputError(f"objective must return one number, not an array of shape {shape}")
    return jnp.where(step.done, -cost, 0)
