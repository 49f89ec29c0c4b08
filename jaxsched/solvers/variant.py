"""Play a comparison's methods under a user's wrappers, and score them by a user's objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.tree_util import Partial

from jaxsched import solvers
from jaxsched.agent import episode
from jaxsched.agent.adapter import Variables
from jaxsched.agent.architecture import Architecture
from jaxsched.agent.policy import Policy, build_actor, load_policy, with_wrappers
from jaxsched.env.core import Env, Environment, Mode
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.noise.params import with_noise
from jaxsched.env.ops import on_platform
from jaxsched.env.packing import Sizes
from jaxsched.env.params import Params
from jaxsched.env.state import State
from jaxsched.env.wrappers.base import core_state
from jaxsched.env.wrappers.named import wrapped
from jaxsched.problem import InputError, Schedule
from jaxsched.problem.jobs import Objective
from jaxsched.settings.user_code import Code
from jaxsched.solvers import playing
from jaxsched.solvers.batches import MAX_GAPS, batch_size, bucket
from jaxsched.solvers.decode import env_for
from jaxsched.solvers.entries import FUNCTION, SCHEDULES
from jaxsched.solvers.online.choice import RULES, online_rule, shipped_policy
from jaxsched.solvers.online.rule import Rule
from jaxsched.solvers.online.simulation import CPU_BATCH_PAIRS, Trial, of_draw

# Called with `env`, `key` and `params`, it gives an episode's final state. As a `Partial`, it is a
# pytree, so that one compilation serves all weights and all schedules.
Player = Callable[..., State]


@dataclass(frozen=True)
class Variant:
    """The rules and the objective that all methods of a comparison share.

    Attributes:
        wrappers: around the environment, innermost first.
        objective: a user's own `(final state, params) -> cost`, or `None`.
        append_only: whether Plan has `max_gaps=0`.
        mode: the action space of HEFT, of schedules and of functions. A trained policy has its own.
        sizes: that all problems are padded to. By default, each is padded as for our own rules.
    """

    wrappers: tuple[Code, ...]
    objective: playing.CostFunction | None
    append_only: bool
    mode: Mode
    sizes: Sizes | None = None

    def play(self, trial: Trial, method: str, run: Any, **options: Any) -> np.ndarray:
        """`[2, draws]` makespans and mean completions, or `[3, draws]` with `objective`'s costs.

        An episode that was not completed has `inf`. `method` and `run` are those of an `Entry`,
        with one problem's schedule in place of all. `options` go to `schedule`.
        """
        problem, noise = trial.problem, trial.noise if trial.is_simulated else None
        env = self._env(trial, options["objective"])
        if method == "policy":
            run = self._policy(trial, run, env)
            tasks, devices = run.sizes or (env.max_tasks, env.max_devices)
            gaps = 0 if run.append_only else env.max_gaps
            env = replace(env, max_tasks=tasks, max_devices=devices, max_gaps=gaps)
        elif method in RULES:
            run, noise = online_rule(problem, method)[0], trial.noise
            env = replace(env, queue=env.queue * run.wants_queues(problem, trial.transfers))
            env = replace(env, mode="dispatch", arrivals=env.arrivals or run.needs_jobs)
        elif method not in ("heft", FUNCTION, SCHEDULES):
            run = solvers.schedule(problem, method, run, **options)
        if trial.drawn and env.arrivals and not trial.drawn.jobs:
            raise InputError(f"{method} for {env.objective} needs a generator that draws jobs")
        params = trial.drawn or env.pack(problem)
        player = self._player(run, params, trial.is_simulated)
        if noise:
            params = with_noise(params, noise, trial.heft_makespan)
        numbers = np.arange(trial.draws, dtype=np.int32)
        found = jax.device_get(_play_draws(self, env, player, params, trial.key, numbers))
        finish, is_complete, *costs = found
        finish = finish[:, : problem.num_tasks].astype(np.float64) * float(params.scale)
        completions = [problem.jobs.completions(row).mean() for row in finish]
        return np.where(is_complete, [finish.max(axis=1), completions, *costs], np.inf)

    def _env(self, trial: Trial, objective: Objective) -> Env:
        return Env.holding(
            self.sizes or bucket(trial.problem).sizes,
            mode=self.mode,
            objective=objective,
            max_gaps=0 if self.append_only else MAX_GAPS,
            transfers=trial.transfers,
            max_failures=trial.max_failures,
            queue=trial.queue,
        )

    def _policy(self, trial: Trial, policy: Policy | None, env: Env) -> Policy:
        """`policy` or the shipped one, under these wrappers; or an error if it cannot play here."""
        if policy is None:
            is_online = self.mode == "dispatch" or trial.problem.has_releases
            policy = (
                shipped_policy(env.objective, bool(trial.problem.result_table))
                if is_online
                else load_policy(solvers.SHIPPED_POLICY)
            )
        if trial.drawn and policy.sizes not in (None, trial.drawn.times.shape):
            raise InputError(
                f"this policy is tied to {policy.sizes} padded tasks and devices, "
                f"and the generator's problems have {trial.drawn.times.shape}"
            )
        env_for(trial.problem, policy)  # which refuses a problem that is too large for it
        if policy.architecture.mode == "dispatch":  # this refuses one that would see future jobs
            online_rule(trial.problem, "policy", replace(policy, wrappers=()), env.objective)
        return with_wrappers(policy, self.wrappers)

    def _player(
        self, run: Policy | Rule | Schedule | playing.Choose | None, params: Params, is_noisy: bool
    ) -> Player:
        """What plays `run`. `None` stands for HEFT."""
        if isinstance(run, Policy):
            return Partial(
                _play_policy, actor=_Actor(run.variables, run.architecture, run.wrappers)
            )
        if isinstance(run, Rule):
            return Partial(playing.play_rule, rule=run)
        if isinstance(run, Schedule):
            follow = playing.play_plan if self.wrappers or is_noisy else _as_planned
            return Partial(follow, planned=_as_state(run, params))
        return Partial(playing.play, choose=Partial(run)) if run else Partial(playing.play_heft)


class _Actor(struct.PyTreeNode):
    variables: Variables
    architecture: Architecture = struct.field(pytree_node=False)
    wrappers: tuple[Code, ...] = struct.field(pytree_node=False)


def _play_policy(env: Environment, actor: _Actor, key: Array, params: Params) -> State:
    """Its greedy episode. Under noise, a policy that plans ahead has its plan followed."""

    def greedy(env: Env, key: Array, params: Params) -> State:
        seen, network = build_actor(actor.architecture, env, actor.wrappers)
        carry = network.initial_carry(actor.variables)
        first = episode.begin(seen, key, params, greedy=True, reset_key=key, carry=carry)
        last = episode.proceed(seen, network.actor(actor.variables, params), first, params)
        return core_state(last.state)

    if actor.architecture.mode == "dispatch" or params.noise is None:
        return greedy(env.unwrapped, key, params)
    quiet = replace(env.unwrapped, transfers="on_finish", queue=0)
    planned = greedy(quiet, jax.random.key(0), params.replace(noise=None, horizon=None))
    return playing.play_plan(env, planned, key, params)


def _as_planned(env: Environment, planned: State, key: Array, params: Params) -> State:
    return planned


def _as_state(plan: Schedule, params: Params) -> State:
    padding, origin = (0, len(params.times) - len(plan.device)), _origin(params)
    start, finish = (
        jnp.pad(jnp.float32(times / float(params.scale)) + origin, padding)
        for times in (plan.start, plan.finish)
    )
    device = jnp.pad(jnp.int32(plan.device), padding, constant_values=-1)
    return playing.finished_state(params, device, start, finish)


def _origin(params: Params) -> Array | float:
    """The first arrival, at which the clock of a drawn problem's `Problem` begins."""
    return params.jobs.origin if params.jobs else 0.0


@partial(jax.jit, static_argnums=(0, 1))
@on_platform()
@standard_promotion
def _play_draws(
    variant: Variant, env: Env, player: Player, params: Params, key: Array, numbers: Array
) -> list[Array]:
    """For each draw: the `[n]` finishes, whether it was completed, and any own objective's cost."""
    seen = wrapped(env, variant.wrappers)

    def one(number: Array) -> list[Array]:
        own_key, own_params = of_draw(key, params, number)
        state = player(env=seen, key=own_key, params=own_params)
        found = [state.finish - _origin(params), state.done & ~state.has_failed]
        if variant.objective:
            found.append(playing.cost_of(variant.objective, state, params))
        return found

    return lax.map(one, numbers, batch_size=batch_size(params.times.size, CPU_BATCH_PAIRS))
