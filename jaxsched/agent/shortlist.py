"""A small action space over the most urgent ready tasks, in which every action is legal."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.features.graph import GraphFeatures, graph_features
from jaxsched.agent.features.options import Options, describe
from jaxsched.agent.features.outlook import outlook_of
from jaxsched.env.ops import take
from jaxsched.env.params import Params
from jaxsched.env.step import Step
from jaxsched.env.wrappers.base import Wrapper, core_state
from jaxsched.env.wrappers.layers import layers, require_single_episodes
from jaxsched.problem import InputError


class ShortlistState(struct.PyTreeNode):
    """The wrapped state, and what the shortlist keeps beside it.

    Attributes:
        demand: `[k]` the load still to come on each device.
        actions: `[num_actions]` what each action means to the wrapped environment.
    """

    inner: Any
    graph: GraphFeatures
    demand: Array
    actions: Array


@dataclass(frozen=True)
class Shortlist(Wrapper):
    """Offers the `tasks` ready tasks of highest rank, each with its `devices` best devices.

    Action `t * devices + d` is the `d`th device of the `t`th task, and the observation is
    `Options`. Neither depends on the size of the problem. In Dispatch, half of the list goes
    first to tasks that suit an idle device; a pair on a busy device waits, as does one extra last
    action. For the mean completion, the tasks of the shortest jobs come first instead. The mask
    marks the distinct choices; any other action stands for action 0, so a trainer may ignore the
    mask. With `indices`, `Options` names each pair's task and device. `extended` adds features, and
    picks the second device by them.
    """

    tasks: int = 8
    devices: int = 4
    indices: bool = False
    extended: bool = False
    replaces_actions: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_single_episodes(self.env, "Shortlist")
        if any(getattr(layer, "replaces_observation", False) for layer in layers(self.env)):
            raise InputError(
                "Shortlist replaces the observation: put observation wrappers outside it"
            )
        if self.unwrapped.mode == "affinity" or self.env.num_actions != self.unwrapped.num_actions:
            raise InputError("Shortlist needs the (task, device) actions of Dispatch or Plan")
        if min(self.tasks, self.devices) < 1:
            raise InputError("a shortlist needs at least one task and one device")

    @property
    def num_actions(self) -> int:
        return self.tasks * self.devices + (self.unwrapped.mode == "dispatch")

    def reset(self, key: Array, params: Params) -> tuple[ShortlistState, Step]:
        graph = self.graph(params)
        return self._offer(*self.env.reset(key, params), graph, graph.demand.sum(axis=0), params)

    def step(
        self, state: ShortlistState, action: Array, params: Params
    ) -> tuple[ShortlistState, Step]:
        illegal = (action < 0) | (action >= self.num_actions)
        meant = take(state.actions, jnp.where(illegal, 0, action))
        inner, step = self.env.step(state.inner, meant, params)
        demand = self.demand_after(meant, state.graph, state.demand)
        step = step.replace(info=step.info | {"illegal": illegal & ~core_state(state).done})
        return self._offer(inner, step, state.graph, demand, params)

    def graph(self, params: Params) -> GraphFeatures:
        graph = graph_features(params)
        if not self.extended:
            return graph
        return graph.replace(outlook=outlook_of(params, graph, self.unwrapped.mode == "plan"))

    def demand_after(self, meant: Array, graph: GraphFeatures, demand: Array) -> Array:
        """An aborted task is not put back: a few tasks matter little to this sum."""
        taken = take(graph.demand, self.unwrapped.pair(meant)[0])
        return jnp.maximum(demand - jnp.where(meant > 0, taken, 0), 0)

    def options(
        self, core: Any, graph: GraphFeatures, demand: Array, params: Params
    ) -> tuple[Options, Array, Array]:
        """The observation, the mask, and what each action means to the wrapped environment."""
        by_completion = self.unwrapped.objective != "makespan"
        sizes = self.tasks, self.devices
        options, exists = describe(core, params, graph, demand, *sizes, by_completion)
        actions, mask = (
            1 + options.task * self.unwrapped.max_devices + options.device,
            exists.ravel(),
        )
        if self.unwrapped.mode == "dispatch":
            busy = take(~core.idle, options.device) if params.is_plain else options.busy
            actions = jnp.append(jnp.where(busy, 0, actions), 0)
            mask = jnp.append(mask, core.can_wait & ~core.done)
        actions = jnp.where(core.done, 0, jnp.where(mask, actions, actions[0]))
        options = options if self.indices else options.scale_free()
        return options, mask | (jnp.arange(len(mask)) == 0), actions

    def _offer(
        self, inner: Any, step: Step, graph: GraphFeatures, demand: Array, params: Params
    ) -> tuple[ShortlistState, Step]:
        options, mask, actions = self.options(core_state(inner), graph, demand, params)
        step = step.replace(observation=options, action_mask=mask)
        return ShortlistState(inner, graph, demand, actions), step
