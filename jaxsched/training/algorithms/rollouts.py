"""Play the episodes that an update learns from."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent import episode
from jaxsched.agent.adapter import Network
from jaxsched.agent.episode import Decisions
from jaxsched.agent.networks import DTYPES, Actor
from jaxsched.env.core import Environment
from jaxsched.env.ops import dense_or_indexed
from jaxsched.env.ops.log import Log
from jaxsched.env.wrappers.base import core_state
from jaxsched.training.algorithms.protocol import Source
from jaxsched.training.algorithms.recipe import Recipe

# With this many episodes, a CPU plays one graph at a time, and none waits for a larger one.
EPISODES_ALONE = 8


class Rollout(NamedTuple):
    """An update's episodes. Arrays begin with `[graphs, episodes]`, and decisions go on `[steps]`.

    Attributes:
        graph: `[graphs]` for a network with an encoder; otherwise `None`.
        last: each episode's last `Step`.
        total: the sum of its rewards.
        ratio: its objective over the lower bound.
    """

    graph: Any
    decisions: Decisions
    last: Any
    total: Array
    ratio: Array


@dataclass(frozen=True)
class Player:
    """Plays with the actor, and records what it and the critic will need."""

    env: Environment
    actor: Network
    critic: Network
    recipe: Recipe

    def graph(self, params: Any) -> Any:
        encoders = [network for network in (self.actor, self.critic) if network.has_encoder]
        return encoders[0].graph(params) if encoders else None

    def summary(self, variables: Any, graph: Any, *seen: Any) -> Any:
        """What the actor tells the critic, if anything."""
        if not self._shares_summary:
            return None
        return self.actor.with_summary(variables, self.actor.encode(variables, graph), *seen)[1]

    def play(self, variables: Any, source: Source, keys: Array) -> Rollout:
        """A problem for each key."""
        one = partial(self._play_one, self._rounded(variables), source)
        if self.recipe.episodes < EPISODES_ALONE:
            return jax.vmap(one)(keys)
        return dense_or_indexed(jax.vmap(one), partial(lax.map, one), keys)

    def _rounded(self, variables: Any) -> Any:
        """The built-in actor would otherwise round each matrix to its `dtype` in every step."""
        if not isinstance(module := self.actor.module, Actor):
            return variables
        factors = DTYPES[module.dtype][0]
        return jax.tree.map(
            lambda leaf: leaf.astype(factors) if leaf.ndim == 2 else leaf, variables
        )

    @property
    def _shares_summary(self) -> bool:
        return self.actor.gives_summary and self.critic.takes_summary

    def _play_one(self, variables: Any, source: Source, key: Array) -> Rollout:
        keys = jax.random.split(key, 1 + self.recipe.episodes)
        params = source(keys[0])
        graph, network = self.graph(params), self.actor
        step = network.with_summary if self._shares_summary else network.step
        actor = partial(step, variables, network.encode(variables, graph))

        def play(key: Array) -> episode.Episode:
            # A graph's episodes share their noise, so that only their actions tell them apart.
            shared = jax.random.fold_in(keys[0], 2**20)
            first = episode.begin(self.env, key, params, reset_key=shared, recorded=actor)
            return episode.proceed(self.env, actor, first, params)

        ends, env = jax.vmap(play)(keys[1:]), self.env.unwrapped
        states, bound = core_state(ends.state), env.lower_bound(params)
        ratios = jax.vmap(env.cost, (0, None))(states, params) / jnp.where(bound == 0, 1, bound)
        return Rollout(graph, jax.vmap(Log.read)(ends.decisions), ends.step, ends.total, ratios)
