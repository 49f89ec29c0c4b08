"""What a config trains on and for: its source of problems, its environment and its reward."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.agent.adapter import Module, Variables, as_network, statistics_of
from jaxsched.agent.policy import ENCODER_SEES_ALL, Policy, build, load_policy, tied_sizes
from jaxsched.compiling import Program
from jaxsched.env.core import Env, Environment
from jaxsched.env.packing import Sizes
from jaxsched.env.params import Params
from jaxsched.env.state import State
from jaxsched.env.step import Step
from jaxsched.env.wrappers.reward import CustomReward
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, Problem
from jaxsched.settings.user_code import resolve
from jaxsched.solvers.playing import CostFunction, cost_of
from jaxsched.training.algorithms.protocol import Source
from jaxsched.training.run.config import Config
from jaxsched.training.run.folder import GraphFiles
from jaxsched.workloads.generator import Generator, Pool
from jaxsched.workloads.jittered import Jittered
from jaxsched.workloads.streams import Streams

VALIDATION_SEED = 0x5EED
# These settings reach a compiled program only as its arguments, if at all.
_NOT_COMPILED = (
    *("seed", "updates", "ppo", "init", "graphs", "validation"),
    *("checkpoint_seconds", "checkpoints_kept"),
)


class Task:
    """The problems, environment and reward that a config describes.

    It is cheap to build: it runs no JAX computation.

    Attributes:
        env: the `Env` that holds the problems. `build` sets its mode, and adds the wrappers.
        parts: a task for each part of the config's mixture.
    """

    def __init__(self, config: Config, files: GraphFiles) -> None:
        self.config, self.files = config, files.split(config.validation_share)
        own = [resolve(config.generator)] if config.generator else config.workloads
        self.generator = own[0] if isinstance(own[0], Generator) else Generator(*own)
        options = {name: value for name, value in vars(config.env).items() if name != "wrappers"}
        if config.objective and not config.own_objective:
            options["objective"] = config.objective
        self._streams = self._held_out_streams = None
        if config.stream:
            # The generator then serves only to validate.
            streams_of = partial(Streams.of, jobs=config.stream.jobs, load=config.stream.load)
            self._streams = held_out = streams_of(self.files.training)
            if self.files.validation:
                both = self._streams, streams_of(self.files.validation)
                sizes = Sizes(*map(max, *(streams.sizes for streams in both)))
                self._streams, held_out = (streams.padded_to(sizes) for streams in both)
            self.generator, self._held_out_streams = Generator(lambda key: held_out(key)), held_out
        if files.training and not config.stream:
            self.env = Env.fitting([*files.training, *files.validation], **options)
        else:
            self.env = self.generator.env(**options)
        if self.env.max_resources and not config.noise:  # or each episode has room for retries
            self.env = replace(self.env, max_failures=0)
        if config.jitter and not files.training:
            raise InputError("jitter is for given graphs; for drawn ones, set it to 0")
        is_online = self.env.arrivals and config.policy.mode == "dispatch"
        if (
            is_online
            and as_network(build(config.policy, self.env, config.env.wrappers)[1]).has_encoder
        ):
            raise InputError(ENCODER_SEES_ALL)
        self.parts = [Task(config.of_part(part), GraphFiles()) for part in config.mixture]
        self._draws = cache(
            lambda count: self.program(partial(self._draw, count), 0, "draw", count)
        )

    def program(self, function: Callable[..., Any], level: int, *name: object) -> Program:
        """`function` compiled, at an optimisation `level`, and stored under its `identity`."""
        return Program(function, level, self.identity(*name))

    def identity(self, *name: object) -> object:
        """What tells this task's program `name` from all others in the cache on disk.

        It leaves out the settings that are only arguments. It is `None` with a user's code.
        """
        settings = {k: v for k, v in vars(self.config).items() if k not in _NOT_COMPILED}
        return None if self.config.has_own_code else (name, settings, self.env)

    def draw(self, seed: np.uint32, count: int, source: Source | None = None) -> Params:
        """A batch of problems from `source`, or else from the generator."""
        return self._draws(count)(seed, source or self._held_out_streams)

    @cached_property
    def source(self) -> Generator | Pool | Streams | Jittered:
        """The jittable `key -> params` that training draws its problems from."""
        if self.files.training:
            pool = self._streams or Pool.of(self.files.training, self.env)
            return Jittered(pool, self.config.jitter) if self.config.jitter else pool
        count = self.config.fixed_graphs
        return Pool(self.draw(np.uint32(VALIDATION_SEED), count)) if count else self.generator

    @property
    def held_out(self) -> Sequence[Problem]:
        """The problems to validate on as they are, if there are such."""
        return () if self.config.stream else self.files.validation

    def build(self, env: Env, training: bool = False) -> tuple[Environment, Module, Module]:
        """`jaxsched.build` for `env`, with the config's wrappers and its own reward."""
        shape = self.config.policy
        if training:
            shape = shape.in_training(self.config.training_shortlist)
        if any(part.env.queue or not part.env.is_plain for part in self.parts):
            shape = shape.for_all(self.env, *(part.env for part in self.parts))
        seen, actor, critic = build(shape, env, self.config.env.wrappers)
        if self.config.own_objective:
            seen = CustomReward(seen, partial(_at_the_end, resolve(self.config.own_objective)))
        elif self.config.reward:
            seen = CustomReward(seen, resolve(self.config.reward))
        return seen, actor, critic

    @cached_property
    def sizes(self) -> tuple[int, int] | None:
        """The padded tasks and devices that the network is tied to; `None` if it fits any."""
        return tied_sizes(self.config.policy, self.env, self.config.env.wrappers)

    def policy(self, variables: Variables) -> Policy:
        """The actor with these variables, and the rules that it was trained under."""
        shape, env, statistics = self.config.policy, self.config.env, statistics_of(variables)
        rules = env.wrappers, not env.max_gaps
        return Policy(shape, variables["params"], self.sizes, statistics, *rules)

    def load(self, path: FilePath) -> Policy:
        """A stored policy, with the config's network, features and wrappers as its code."""
        shape, wrappers = self.config.policy, self.config.env.wrappers
        network = None if shape.is_built_in else shape.network
        return load_policy(path, network, wrappers=wrappers, features=shape.own_features)

    def _draw(self, count: int, seed: Array, source: Source | None) -> Params:
        keys = jax.random.split(jax.random.key(seed), count)
        return jax.vmap(source or self.generator)(keys)


def _at_the_end(
    objective: CostFunction, _: State, after: State, step: Step, params: Params
) -> Array:
    return jnp.where(step.done, -cost_of(objective, after, params), 0)
