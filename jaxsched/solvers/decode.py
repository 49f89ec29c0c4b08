"""A policy's schedules: one greedy pass, or the best of many sampled ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from math import ceil, inf
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsched.agent import episode
from jaxsched.agent.adapter import Variables
from jaxsched.agent.architecture import Architecture
from jaxsched.agent.direction import suits_backwards
from jaxsched.agent.policy import Policy, build_actor
from jaxsched.env.assemble import mirrored
from jaxsched.env.core import Env
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.ops import on_platform
from jaxsched.env.packing import Sizes
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.problem import InputError, Problem, Schedule, retime
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.batches import batch_size, on_accelerator
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.padding import padded_size

MAX_GAPS = 32
CPU_BATCH_PAIRS = 2**16
STEPS_A_CALL = 1024  # between two looks at the clock and at Ctrl-C
NEGLIGIBLE_SECONDS = 0.1  # a pass this near its end is always finished
# Large graphs gain from cooler sampling, and small ones from hotter.
TEMPERATURES = 0.15, 1.5

_mirrored, _suits_backwards = (jax.jit(on_platform()(f)) for f in (mirrored, suits_backwards))


def bucket(problem: Problem, objective: Objective = "makespan") -> Env:
    """One of a few padded sizes, so that many problems share one compilation."""
    # A GPU steps through the padding too, and so does a profile, so those get closer sizes.
    own, is_plain = Sizes.of(problem), problem.resources is None
    tasks = padded_size(own.tasks, *((128, 4) if is_plain and not on_accelerator() else (32, 2)))
    sizes = own._replace(
        tasks=tasks,
        devices=padded_size(own.devices, 8 if is_plain else 1, 2),
        edges=padded_size(own.edges, 4 * tasks, 8),
        things=own.things and padded_size(own.things, tasks, 2),
        resources=own.resources and padded_size(own.resources, 1, 2),
    )
    return Env.holding(sizes, max_gaps=MAX_GAPS, objective=objective)


class Decoder:
    """A policy on one problem, or on its mirror image if it goes `backwards`."""

    def __init__(
        self, problem: Problem, policy: Policy, budget: Budget, objective: Objective = "makespan"
    ) -> None:
        self._problem, self._policy, self._budget = problem, policy, budget
        self._env = env_for(problem, policy, objective)
        self._variables, self.params = jax.device_put(policy.variables), self._env.pack(problem)
        self.pass_seconds, self.backwards = inf, False
        if policy.architecture.direction == "auto" and self.params.is_plain:
            self.backwards = bool(budget.compiled(_suits_backwards, self.params)(self.params))

    @cached_property
    def mirrored(self) -> Params:
        return self._budget.compiled(_mirrored, self.params)(self.params)

    def greedy(self, deadline: float = inf) -> Schedule | None:
        """The most likely action at each step. `None` if that would end after `deadline`."""
        params = self._seen
        began = self._budget.elapsed
        found = self._schedule(self.program(params)(params, 0, 0, deadline))
        self.pass_seconds = self._budget.elapsed - began if found else inf
        return found

    def improve(self, best: Schedule, seed: int, reserve: float = 0.0) -> Schedule:
        """After `greedy`: the best of `best` and batches of samples, each one an iteration.

        It leaves `reserve` seconds of the budget unused.
        """
        budget, size = self._budget, batch_size(self.params.times.size, CPU_BATCH_PAIRS)
        if budget.iterations:
            size = ceil(budget.iterations / ceil(budget.iterations / size))
        # On a CPU, a sample in a batch costs about a quarter of a pass by itself.
        batch_seconds = self.pass_seconds * (1 if on_accelerator() else max(size / 4, 1))
        temperatures, play = np.geomspace(*TEMPERATURES, size, dtype=np.float32), None
        with budget.catching_interrupt():
            while not budget.spent and best.cost() > best.cost_bound:
                if (left := budget.seconds_left - reserve) <= batch_seconds:
                    break
                began, play = budget.elapsed, play or self.program(self._seen, temperatures)
                found = self._schedule(play(self._seen, seed, budget.used // size, began + left))
                budget.used, batch_seconds = budget.used + size, budget.elapsed - began
                if found and found.cost() < best.cost():
                    best = found
                    budget.report(best.cost())
        return best

    def program(self, like: Params, temperatures: Any = None) -> Callable[..., Any]:
        """Compiled passes on `params` shaped `like` these: greedy, or one at each temperature.

        The result takes `(params, seed, batch, deadline)`, and gives the devices, starts and
        finishes of the best pass, or `None` if the deadline comes first.
        """
        budget, static = self._budget, (self._policy.architecture, self._env)
        given = self._variables, temperatures
        try:
            start = *given, like, np.uint32(0), np.int32(0)
            begin = budget.compiled(_begin, *static, *start)
            carry = begin.out_info
            proceed = budget.compiled(_proceed, *static, *given, like, carry, np.int32(0))
        except Exception as error:  # a user's network may raise anything
            if isinstance(error, InputError | MemoryError | jax.errors.JaxRuntimeError):
                raise
            cause = str(error).partition("\n")[0]
            raise InputError(f"the policy's weights or network do not fit: {cause}") from error

        def play(params: Params, seed: int, batch: int, deadline: float) -> Any:
            carry = begin(*given, params, np.uint32(seed), np.int32(batch % 2**31))
            carry, taken, placed_before, least_seconds = jax.block_until_ready(carry), 0, 0, inf
            while True:
                began = budget.elapsed
                carry, (done, assigned, *placed) = proceed(*given, params, carry, np.int32(taken))
                if done:
                    return jax.device_get(placed)
                # The best rate so far, so that one slow call ends no pass that would make it.
                seconds = (budget.elapsed - began) / max(int(assigned) - placed_before, 1)
                taken, placed_before = taken + STEPS_A_CALL, int(assigned)
                least_seconds = min(seconds, least_seconds)
                left = least_seconds * (self._problem.num_tasks - placed_before)
                is_hopeless = taken >= 4 * STEPS_A_CALL and budget.elapsed + left > 2 * deadline
                is_late = is_hopeless or budget.elapsed > deadline or budget.interrupted
                if left > NEGLIGIBLE_SECONDS and is_late:
                    return None

        return play

    def retimed(self, placed: Any, backwards: bool) -> Schedule:
        """From a pass's padded devices, starts and finishes."""
        device, start, finish = placed
        forwards = (device, -finish, -start) if backwards else placed
        return replace(_retimed(self._problem, forwards), objective=self._env.objective)

    @property
    def _seen(self) -> Params:
        return self.mirrored if self.backwards else self.params

    def _schedule(self, placed: Any) -> Schedule | None:
        return placed and self.retimed(placed, self.backwards)


def env_for(problem: Problem, policy: Policy, objective: Objective = "makespan") -> Env:
    """The bucket, or the one size that a policy is tied to."""
    if not policy.sizes:
        return bucket(problem, objective)
    tasks, devices = policy.sizes
    if problem.num_tasks > tasks or problem.num_devices > devices:
        raise InputError(
            f"this policy takes at most {tasks} tasks on {devices} devices, not "
            f"{problem.num_tasks} on {problem.num_devices}; a graph policy takes any size"
        )
    return replace(bucket(problem, objective), max_tasks=tasks, max_devices=devices)


def to_schedule(problem: Problem, state: Any) -> Schedule:
    """The schedule of a finished episode on `problem`, timed again in float64."""
    core = core_state(state)
    if isinstance(core, LiveState) and core.is_noisy:
        raise InputError("an episode under noise has no schedule: `to_trace` gives its trace")
    if core.device.ndim != 1 or int(core.assigned) != problem.num_tasks:
        raise InputError(f"this is not one finished episode of {problem}")
    return _retimed(problem, (core.device, core.start, core.finish))


def _retimed(problem: Problem, placed: Any) -> Schedule:
    device, start, finish = (a[: problem.num_tasks] for a in jax.device_get(placed))
    return retime(problem, device, start, finish)


@partial(jax.jit, static_argnums=(0, 1))
@on_platform()
def _begin(
    architecture: Architecture,
    env: Env,
    variables: Variables,
    temperatures: Array | None,
    params: Params,
    seed: Array,
    batch: Array,
) -> tuple[Any, episode.Episode]:
    seen, network = build_actor(architecture, env)
    encoding = network.encode(variables, network.graph(params))
    if temperatures is None:
        return encoding, episode.begin(seen, jax.random.key(0), params, greedy=True)
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), batch), len(temperatures))
    return encoding, jax.vmap(lambda key: episode.begin(seen, key, params))(keys)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=5)
@on_platform()
def _proceed(
    architecture: Architecture,
    env: Env,
    variables: Variables,
    temperatures: Array | None,
    params: Params,
    carry: tuple[Any, episode.Episode],
    taken: Array,
) -> Any:
    """The new carry; whether all are done, the fewest tasks assigned, and the best schedule."""
    (seen, network), (encoding, episodes) = build_actor(architecture, env), carry

    def one(so_far: episode.Episode, temperature: Array | float) -> episode.Episode:
        def actor(*shown: Any) -> Array:
            return network.step(variables, encoding, *shown) / temperature

        return episode.proceed(
            seen, actor, so_far, params, taken, min(seen.max_steps, STEPS_A_CALL)
        )

    if temperatures is None:
        episodes = one(episodes, 1.0)
        state = core_state(episodes.state)
        return (encoding, episodes), (
            state.done,
            state.assigned,
            state.device,
            state.start,
            state.finish,
        )
    episodes = jax.vmap(one)(episodes, temperatures)
    states = core_state(episodes.state)
    best = jax.vmap(env.cost, (0, None))(states, params).argmin()
    placed = (a[best] for a in (states.device, states.start, states.finish))
    return (encoding, episodes), (states.done.all(), states.assigned.min(), *placed)
