"""One `reset` and `step` for the three action spaces."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol, get_args

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env.dynamics.affinity import DEFAULT_MAX_GAPS, Affinity
from jaxsched.env.dynamics.dispatch import Dispatch
from jaxsched.env.dynamics.pairs import pair
from jaxsched.env.dynamics.plan import Plan
from jaxsched.env.dynamics.protocol import Dynamics
from jaxsched.env.embedding import own_buffers, standard_promotion
from jaxsched.env.ops import materialize, when
from jaxsched.env.packing import Sizes, pack_on_host
from jaxsched.env.params import Params
from jaxsched.env.state import State, mean_completion
from jaxsched.env.step import Step
from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import require_within_limit, suggestion
from jaxsched.problem.jobs import Objective, objective_name
from jaxsched.problem.noise import Transfers, checked_queue
from jaxsched.settings.pytrees import register_pytrees

Mode = Literal["dispatch", "plan", "affinity"]
MOST_FAILURES = 1000
DYNAMICS: dict[Mode, Callable[["Env"], Dynamics]] = {
    "dispatch": lambda e: Dispatch(
        e.max_tasks,
        e.max_devices,
        e.transfers,
        e.max_failures,
        e.max_resources > 0,
        e.arrivals,
        e.queue,
    ),
    "plan": lambda e: Plan(e.max_tasks, e.max_devices, e.max_gaps),
    "affinity": lambda e: Affinity(e.max_tasks, e.max_devices, e.max_gaps),
}


@dataclass(frozen=True)
class Env:
    """The scheduling environment. It holds static sizes only; problems are its `params`.

    In Dispatch and Plan, action `1 + i * max_devices + j` gives task `i` to device `j`. Action 0
    waits: it is legal in Dispatch while a task is assigned or a device is under repair, and in
    both once the episode is over. In Affinity, an action is `[max_devices]` booleans.

    Attributes:
        max_tasks: the padded number of tasks; likewise `max_devices` and `max_edges`.
        mode: the action space.
        dense_reward: pay minus the growth of the objective at each step, not all at the last.
        normalize_reward: pay the objective over its lower bound, both from the first arrival.
        max_gaps: how many idle gaps Plan and Affinity remember on each device. With 0, a task
            goes after those that its device already has.
        transfers: in Dispatch, data leaves `on_finish` of its producer or `on_assignment` of its
            consumer. `either` draws one of the two for each episode.
        max_failures: the most failures in one episode under noise.
        max_resources: the padded number of resources; 0 for one task at a time.
        max_keeps: the most items that one task keeps: its own, and each that it shares.
        max_things: how many are kept in all; 0 for `max_tasks * max_keeps`.
        max_results: the padded number of results; 0 for none. They need `max_resources`.
        max_reads: how many readers they have in all.
        arrivals: whether problems have releases and jobs.
        objective: what the reward is minus of. `mean-completion` turns `arrivals` on.
        queue: in Dispatch, how many ready tasks a busy device also takes. It runs them in turn,
            and their data leaves at once, so that it travels while the device works.
    """

    max_tasks: int
    max_devices: int
    max_edges: int
    mode: Mode = "dispatch"
    dense_reward: bool = False
    normalize_reward: bool = False
    max_gaps: int = DEFAULT_MAX_GAPS
    transfers: Transfers = "on_finish"
    max_failures: int = 4
    max_resources: int = 0
    max_keeps: int = 0
    max_things: int = 0
    arrivals: bool = False
    objective: Objective = "makespan"
    max_results: int = 0
    max_reads: int = 0
    queue: int = 0

    def __post_init__(self) -> None:
        register_pytrees()
        if self.mode not in get_args(Mode):
            raise InputError(f"unknown mode {self.mode!r}: {suggestion(self.mode, get_args(Mode))}")
        if self.transfers not in get_args(Transfers):
            hint = suggestion(self.transfers, get_args(Transfers))
            raise InputError(f"unknown transfers {self.transfers!r}: {hint}")
        if self.transfers != "on_finish" and self.mode != "dispatch":
            raise InputError(f"transfers {self.transfers!r} need the mode 'dispatch'")
        object.__setattr__(self, "queue", checked_queue(self.queue))
        if self.queue and self.mode != "dispatch":
            raise InputError("a queue needs the mode 'dispatch'")
        if not 0 <= self.max_failures <= MOST_FAILURES:
            raise InputError(
                f"max_failures must be 0 to {MOST_FAILURES:,}, not {self.max_failures}"
            )
        # One spare edge keeps every array non-empty.
        object.__setattr__(self, "max_edges", self.max_edges or 1)
        for name in ("max_tasks", "max_devices", "max_edges", "max_gaps"):
            if getattr(self, name) < (least := int(name != "max_gaps")):
                raise InputError(f"{name} must be {least} or more, not {getattr(self, name)}")
        require_within_limit("devices", self.max_devices)
        require_within_limit("resources", self.max_resources)
        if not 0 <= min(self.max_keeps, 1) <= self.max_resources:
            raise InputError(
                "max_resources and max_keeps must be 0 or more, and keeps need resources"
            )
        if min(self.max_results, self.max_reads) < 0 or (
            self.max_results and not self.max_resources
        ):
            raise InputError(
                "max_results and max_reads must be 0 or more, and results need max_resources"
            )
        object.__setattr__(self, "objective", objective_name(self.objective))
        object.__setattr__(self, "arrivals", bool(self.arrivals or self.objective != "makespan"))

    @classmethod
    def fitting(cls, problems: Iterable[Problem], **options: Any) -> "Env":
        """The smallest environment that holds each of `problems`."""
        sizes = list(map(Sizes.of, problems))
        if not sizes:
            raise InputError("Env.fitting needs at least one problem")
        return cls.holding(Sizes(*map(max, zip(*sizes, strict=True))), **options)

    @classmethod
    def holding(cls, sizes: Sizes, **options: Any) -> "Env":
        """An environment of these padded sizes. `options` are its other fields."""
        names = "max_resources", "max_keeps", "arrivals", "max_things", "max_results", "max_reads"
        limits: dict[str, Any] = dict(zip(names, sizes[3:], strict=True))
        return cls(sizes.tasks, sizes.devices, sizes.edges, **limits | options)

    @property
    def sizes(self) -> Sizes:
        """The padded sizes, as `pack` needs them."""
        counts = self.max_tasks, self.max_devices, self.max_edges, self.max_resources
        return Sizes(
            *counts,
            self.max_keeps,
            self.arrivals,
            self.max_things,
            self.max_results,
            self.max_reads,
        )

    @property
    def is_plain(self) -> bool:
        """Whether its problems have neither resources nor jobs."""
        return not (self.max_resources or self.arrivals)

    @property
    def unwrapped(self) -> "Env":
        """Itself. For a wrapper, this is the `Env` under it."""
        return self

    @property
    def dynamics(self) -> Dynamics:
        """The rules of its action space."""
        return DYNAMICS[self.mode](self)

    @property
    def num_actions(self) -> int:
        """The length of the action mask."""
        return self.dynamics.num_actions

    @property
    def max_steps(self) -> int:
        """No episode is longer."""
        return self.dynamics.max_steps

    def pack(self, problem: Problem) -> Params:
        """A problem as padded arrays. Stack several to `vmap` over problems."""
        return jax.device_put(pack_on_host(problem, self.sizes))

    @own_buffers
    @standard_promotion
    def reset(self, key: Array, params: Params) -> tuple[State, Step]:
        """Begin an episode.

        Args:
            key: a `jax.random` key. It decides all of the episode's noise.
            params: one problem, packed for this environment's sizes. `vmap` for a batch.

        Returns:
            The first state, and a `Step` with its observation and mask, and a reward of 0.
        """
        if params.times.shape != (self.max_tasks, self.max_devices):
            raise InputError(
                f"params hold times of shape {params.times.shape}, not "
                f"{self.max_tasks, self.max_devices}: pack with this Env, and vmap over a batch"
            )
        has = params.resources is not None, params.jobs is not None
        if has != (self.max_resources > 0, self.arrivals):
            raise InputError(
                f"these params {'have' if has[0] else 'lack'} resources and "
                f"{'have' if has[1] else 'lack'} jobs, and this Env has "
                f"max_resources={self.max_resources} and arrivals={self.arrivals}: "
                "pack with this Env, or take the generator's"
            )
        if (params.results is not None) != (self.max_results > 0):
            raise InputError(
                f"these params {'have' if params.results else 'lack'} results, and this Env has "
                f"max_results={self.max_results}: pack with this Env, or take the generator's"
            )
        state = self.dynamics.reset(key, params)
        return state, self.observe(state, params)

    @standard_promotion
    def observe(self, state: State, params: Params) -> Step:
        """What `step` shows of a state, without a reward."""
        return self._report(state, params, jnp.float32(0), jnp.bool_(False))

    @standard_promotion
    def step(self, state: Any, action: chex.Numeric, params: Params) -> tuple[State, Step]:
        """Take an action, and return the next state with what is seen and paid.

        An illegal action sets `info["illegal"]`, and the first legal one is taken in its place.
        A finished episode absorbs further steps, with a reward of 0.
        """
        after, illegal = self.dynamics.step(state, jnp.asarray(action), params)
        reward = self._reward(state, after, params)
        done, time, reward = materialize((after.done, after.time, reward))
        after = after.replace(done=done, time=time)
        return after, self._report(after, params, reward, illegal)

    def current_params(self, state: Any, params: Params) -> Params:
        """`params` as the rules see them in `state`. Only a wrapper makes them differ."""
        return params

    @standard_promotion
    def sample_action(self, key: Array, state: State, params: Params) -> Array:
        """A uniformly random legal action, without building the mask."""
        return self.dynamics.sample_action(key, state, params)

    @standard_promotion
    def pair(self, action: Array) -> tuple[Array, Array]:
        """The task and the device of an action other than 0."""
        return pair(action, self.max_tasks, self.max_devices)

    @standard_promotion
    def cost(self, state: State, params: Params) -> Array:
        """The objective so far, from the first arrival, in units of `params.scale`."""
        if self.objective != "makespan":
            return mean_completion(state, params)
        return jnp.maximum(state.time - params.origin, 0) if params.jobs else state.time

    def lower_bound(self, params: Params) -> Array:
        """A `cost` that no episode can beat."""
        if self.objective != "makespan":
            return params.jobs.lower_bound
        return params.lower_bound - params.origin

    def _reward(self, before: State, after: State, params: Params) -> Array:
        now, has_ended = partial(self.cost, after, params), after.done & ~before.done
        if self.dense_reward:
            # The clock may begin at a first release, which the first step pays for.
            cost = now() - jnp.where(before.has_begun, self.cost(before, params), 0)
        elif self.objective == "makespan" or params.is_small:
            cost = jnp.where(has_ended, now(), 0)
        else:  # the mean completion reads every task, so only the last step works it out
            cost = when(has_ended, now, jnp.float32(0), small=False)
        if self.normalize_reward:
            bound = self.lower_bound(params)
            return -cost / jnp.where(bound > 0, bound, 1)
        if params.jobs and self.objective == "makespan":  # which is on the problem's own clock
            cost += jnp.where(has_ended, params.origin, 0)
        return -cost * params.scale

    def _report(self, state: Any, params: Params, reward: Array, illegal: Array) -> Step:
        observation, mask = self.dynamics.observe(state, params), self.dynamics.mask(state, params)
        info = {"makespan": observation.time, "illegal": illegal, "failed": state.has_failed}
        if params.jobs:
            info["mean_completion"] = mean_completion(state, params) * params.scale
        return Step(observation, mask, reward, state.done, jnp.bool_(False), info)


class Environment(Protocol):
    """`Env` or a wrapper of it."""

    @property
    def unwrapped(self) -> Env:
        """The `Env` under all wrappers."""

    @property
    def num_actions(self) -> int:
        """The length of the action mask."""

    @property
    def max_steps(self) -> int:
        """No episode is longer."""

    def reset(self, key: Array, params: Params) -> tuple[Any, Step]:
        """The first state of an episode, and what is seen of it."""

    def step(self, state: Any, action: Array, params: Params) -> tuple[Any, Step]:
        """The state after an action, and what is seen and paid."""

    def current_params(self, state: Any, params: Params) -> Params:
        """`params` as the rules see them in `state`."""
