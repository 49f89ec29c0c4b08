"""A small action space over the most urgent ready tasks, in which every action is legal."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.features.columns import PREFETCH, expand, tables_for
from jaxsched.agent.features.options import Options, describe
from jaxsched.agent.features.tables import KnownTables, make_tables
from jaxsched.env.embedding import own_buffers, standard_promotion
from jaxsched.env.ops import take
from jaxsched.env.params import Params
from jaxsched.env.state import State, ready_tasks
from jaxsched.env.step import Step
from jaxsched.env.wrappers.base import WrappedState, Wrapper, core_state
from jaxsched.env.wrappers.layers import any_layer, require_single_episodes
from jaxsched.problem import InputError
from jaxsched.settings.user_code import Code


class ShortlistState(struct.PyTreeNode):
    """The wrapped state, and what the shortlist keeps beside it.

    Attributes:
        tables: those of the graph's `Tables` that the columns read.
        demand: `[k]` the load still to come on each device.
        actions: `[num_actions]` what each action means to the wrapped environment.
        allowed: the wrapped environment's action mask, if a wrapper may have narrowed it.
    """

    inner: WrappedState
    tables: KnownTables
    demand: Array
    actions: Array | None = None
    allowed: Array | None = None


@dataclass(frozen=True)
class Shortlist(Wrapper):
    """Offers the `tasks` ready tasks of highest rank, each with its `devices` best devices.

    Action `t * devices + d` is the `d`th device of the `t`th task, and the observation is
    `Options`. Neither depends on the size of the problem. In Dispatch, half of the list goes
    first to tasks that suit an idle device; a pair on a busy device waits, as does one extra last
    action. For the mean completion, the tasks of the shortest jobs come first instead; if the
    columns include `slack_over_time`, those that their job does not need yet move down. With
    results, the second half goes to tasks that free room or are early in the safe order. The mask
    marks the distinct choices; any other action stands for action 0, so a trainer may ignore the
    mask. With `indices`, `Options` names each pair's task and device. `features` names its columns,
    as in `Architecture`, and no others are computed. They describe the wrapped environment's
    `current_params`, and a pair that its action mask forbids is not listed.
    """

    tasks: int = 8
    devices: int = 4
    indices: bool = False
    features: str | tuple[Code, ...] = "basic"
    replaces_actions: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_single_episodes(self.env, "Shortlist")
        if any_layer(self.env, "replaces_observation"):
            raise InputError(
                "Shortlist replaces the observation: put observation wrappers outside it, "
                "or add your own functions to its `features`"
            )
        if self.unwrapped.mode == "affinity" or self.env.num_actions != self.unwrapped.num_actions:
            raise InputError("Shortlist needs the (task, device) actions of Dispatch or Plan")
        if min(self.tasks, self.devices) < 1:
            raise InputError("a shortlist needs at least one task and one device")
        if not isinstance(self.features, str):  # a list could not be static in `jit`
            object.__setattr__(self, "features", tuple(self.features))

    @property
    def num_actions(self) -> int:
        return self.tasks * self.devices + (self.unwrapped.mode == "dispatch")

    @property
    def columns(self) -> tuple[Code, ...]:
        """The names of the columns of `Options.pairs` and its other tables, each in order."""
        env = self.unwrapped
        return expand(self.features, env.mode, not env.is_plain, env.max_results > 0, env.queue > 0)

    @own_buffers
    def reset(self, key: Array, params: Params) -> tuple[ShortlistState, Step]:
        return self.offer(*self.begin(key, params), params)

    def step(
        self, state: ShortlistState, action: Array, params: Params
    ) -> tuple[ShortlistState, Step]:
        return self.offer(*self.act(state, action, params), params)

    def begin(self, key: Array, params: Params) -> tuple[ShortlistState, Step]:
        """`reset`, but with no observation and no mask yet: `offer` adds those."""
        (inner, step), tables = self.env.reset(key, params), self.tables(params)
        return self._before_offer(inner, tables, tables["demand"].sum(axis=0), step)

    def act(
        self, state: ShortlistState, action: Array, params: Params
    ) -> tuple[ShortlistState, Step]:
        """`step`, but with no observation and no mask yet: `offer` adds those."""
        assert state.actions is not None, "`offer` comes before `act`"
        illegal = (action < 0) | (action >= self.num_actions)
        meant = take(state.actions, jnp.where(illegal, 0, action))
        inner, step = self.env.step(state.inner, meant, params)
        demand = self.demand_after(meant, state.tables, state.demand)
        step = step.replace(info=step.info | {"illegal": illegal & ~core_state(state).done})
        return self._before_offer(inner, state.tables, demand, step)

    def _before_offer(
        self, inner: WrappedState, tables: KnownTables, demand: Array, step: Step
    ) -> tuple[ShortlistState, Step]:
        # A bare `Env`'s mask follows from its state, and would cost time to build at every step.
        allowed = None if self.env is self.unwrapped else step.action_mask
        state = ShortlistState(inner, tables, demand, allowed=allowed)
        return state, step.replace(observation=None, action_mask=None)

    def offer(
        self, state: ShortlistState, step: Step, params: Params
    ) -> tuple[ShortlistState, Step]:
        """The result of `begin` or `act`, with its shortlist's observation and mask."""
        core, now = core_state(state), self.current_params(state, params)
        options, mask, actions = self.options(core, state.tables, state.demand, now, state.allowed)
        return state.replace(actions=actions), step.replace(observation=options, action_mask=mask)

    @standard_promotion
    def tables(self, params: Params) -> KnownTables:
        """What the columns need to know of the whole graph, worked out once an episode."""
        mode = self.unwrapped.mode
        hides_jobs = mode == "dispatch" and params.jobs is not None
        read = [name for name in self.columns if self.unwrapped.queue or name not in PREFETCH]
        return make_tables(params, tables_for(read, mode), hides_jobs)

    @standard_promotion
    def demand_after(self, meant: Array, tables: KnownTables, demand: Array) -> Array:
        """The `[k]` load still to come, after the wrapped environment's action `meant`.

        A task that a failure aborts is not added again: a few tasks matter little to this sum.
        """
        taken = take(tables["demand"], self.unwrapped.pair(meant)[0])
        return jnp.maximum(demand - jnp.where(meant > 0, taken, 0), 0)

    @standard_promotion
    def options(
        self,
        core: State,
        tables: KnownTables,
        demand: Array,
        params: Params,
        allowed: Array | None = None,
    ) -> tuple[Options, Array, Array]:
        """The observation, the mask, and what each action means to the wrapped environment.

        The arguments are the simulator's own state, and the fields of a `ShortlistState`.
        """
        env, shape = self.unwrapped, (self.tasks, self.devices)
        by_completion, forbidden = env.objective != "makespan", None
        if allowed is not None:
            legal = ready_tasks(core, params)[:, None] & core.admits(params)
            forbidden = legal & ~allowed[1:].reshape(legal.shape)
        options, mask = describe(
            core, params, tables, demand, self.columns, shape, by_completion, forbidden
        )
        actions = 1 + options.task * env.max_devices + options.device
        if env.mode == "dispatch":
            actions = jnp.append(jnp.where(options.busy, 0, actions), 0)
            mask = jnp.append(mask, core.can_wait & ~core.done)
            if allowed is not None:  # a wrapper may forbid waiting, or leave nothing else
                mask &= allowed[0] | (actions > 0)
                actions = jnp.where(mask, actions, 0)
        actions = jnp.where(core.done, 0, jnp.where(mask, actions, actions[0]))
        options = options if self.indices else options.replace(task=None, device=None)
        return options, mask | (jnp.arange(len(mask)) == 0), actions
