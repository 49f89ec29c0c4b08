"""A Dispatch policy as an online rule."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.adapter import Variables
from jaxsched.agent.architecture import Architecture
from jaxsched.agent.distributions import Categorical, most_likely
from jaxsched.agent.partial_schedule import GraphObservation
from jaxsched.agent.policy import build_actor
from jaxsched.agent.shortlist import Shortlist
from jaxsched.env.core import Env
from jaxsched.env.engine.live import LiveState
from jaxsched.env.ops import take
from jaxsched.env.packing import Sizes
from jaxsched.env.params import Params
from jaxsched.problem import Problem
from jaxsched.problem.jobs import Objective
from jaxsched.problem.means import mean_delays, usable_times
from jaxsched.problem.noise import Transfers
from jaxsched.solvers.online.rule import Rule


class Learned(Rule):
    """Takes the policy's most likely action.

    Attributes:
        least_transfer: it queues no task unless the mean transfer that waits for an assignment
            takes at least this share of the mean task, each task on its best device.
    """

    variables: Variables
    architecture: Architecture = struct.field(pytree_node=False)
    objective: Objective = struct.field(pytree_node=False, default="makespan")
    least_transfer: float = struct.field(pytree_node=False, default=0.0)

    def wants_queues(self, problem: Problem, transfers: Transfers) -> bool:
        waits = transfers != "on_finish" and problem.num_edges
        transfer = mean_delays(problem).mean() if waits else 0
        return bool(transfer >= self.least_transfer * usable_times(problem).min(axis=1).mean())

    def begin(self, params: Params) -> Any:
        return self._memory(params, params.task_mask, may_queue=True)

    def resume(self, state: LiveState, params: Params) -> Any:
        return self._memory(params, state.device < 0, may_queue=state.queues is not None)

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        (tables, demand, encoding, carry), (env, network) = memory, self._parts(params)

        def greedy(observation: Any, mask: Array) -> tuple[Array, Any]:
            logits, _, after = network.act(self.variables, encoding, observation, mask, carry)
            return most_likely(Categorical(logits, mask), observation), after

        if not isinstance(env, Shortlist):
            step = env.unwrapped.observe(state, params)
            is_graph = isinstance(env, GraphObservation)
            seen = env.observe(state, step, params) if is_graph else step.observation
            action, carry = greedy(seen, step.action_mask)
            return (None, None, encoding, carry), action
        options, mask, actions = env.options(state, tables, demand, params)
        choice, carry = greedy(options, mask)
        action = take(actions, choice)
        return (tables, env.demand_after(action, tables, demand), encoding, carry), action

    def _memory(self, params: Params, unassigned: Array, may_queue: bool) -> tuple[Any, ...]:
        """The shortlist's tables, the demand to come, and the network's encoding and carry."""
        env, network = self._parts(params, may_queue)
        encoding = network.encode(self.variables, network.graph(params))
        carry = network.initial_carry(self.variables)
        if not isinstance(env, Shortlist):
            return None, None, encoding, carry
        tables = env.tables(params)
        demand = jnp.where(unassigned[:, None], tables["demand"], 0).sum(axis=0)
        return tables, demand, encoding, carry

    def _parts(self, params: Params, may_queue: bool = False) -> tuple[Any, Any]:
        env = Env.holding(Sizes.held_by(params), objective=self.objective, queue=int(may_queue))
        return build_actor(self.architecture, env)
