"""A Dispatch policy as an online rule."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.architecture import Architecture
from jaxsched.agent.features.graph import graph_features
from jaxsched.agent.policy import build
from jaxsched.agent.shortlist import Shortlist
from jaxsched.env.core import Env
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.ops import take
from jaxsched.env.params import Params
from jaxsched.solvers.online.rule import Rule


class Learned(Rule):
    """Takes the policy's most likely action."""

    weights: Any
    architecture: Architecture = struct.field(pytree_node=False)

    def begin(self, params: Params) -> Any:
        graph = graph_features(params)
        return graph, graph.demand.sum(axis=0)

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        (graph, demand), (n, k) = memory, params.times.shape
        env = Env(n, k, len(params.source))
        seen, actor, _ = build(self.architecture, env)

        def logits_of(observation: Any, mask: Array) -> Array:
            logits: Any = actor.apply({"params": self.weights}, observation, mask)
            return jnp.where(mask, logits, jnp.finfo(logits.dtype).min)

        if not isinstance(seen, Shortlist):
            step = env.observe(state, params)
            return memory, logits_of(step.observation, step.action_mask).argmax().astype(jnp.int32)
        options, mask, actions = seen.options(state, graph, demand, params)
        chances = jax.nn.softmax(logits_of(options, mask))
        # Every pair on a busy device means waiting, so their chances add up.
        waiting = jnp.where(actions == 0, chances, 0).sum()
        action = take(actions, jnp.where(actions == 0, waiting, chances).argmax())
        return (graph, seen.demand_after(action, graph, demand)), action
