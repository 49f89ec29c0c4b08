"""A policy's schedules: one greedy pass, or the best of many sampled ones."""

from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError
from jax import Array

from jaxsched.agent.architecture import Architecture
from jaxsched.agent.episode import play
from jaxsched.agent.policy import Policy, build
from jaxsched.env.core import Env
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.ops import on_platform
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.problem import InputError, Problem, Schedule, retime
from jaxsched.solvers.batches import batch_size, on_accelerator
from jaxsched.solvers.budget import Budget

MAX_GAPS = 32
CPU_BATCH_PAIRS = 2**16
# Large graphs gain from cooler sampling, and small ones from hotter.
TEMPERATURES = 0.15, 1.5


def bucket(problem: Problem) -> Env:
    """One of a few padded sizes, so that many problems share one compilation."""

    def round_up(size: int, least: int, factor: int) -> int:
        return least if size <= least else round_up(size, least * factor, factor)

    # A GPU steps through the padding too, so it gets closer sizes.
    tasks = round_up(problem.num_tasks, *((32, 2) if on_accelerator() else (128, 4)))
    edges = round_up(problem.num_edges, 4 * tasks, 8)
    return Env(tasks, round_up(problem.num_devices, 8, 2), edges, max_gaps=MAX_GAPS)


def greedy_schedule(problem: Problem, policy: Policy, budget: Budget) -> Schedule:
    """Take the policy's most likely action at each step."""
    env = env_for(problem, policy)
    arguments = policy.architecture, env, policy.weights, env.pack(problem)
    try:
        return _retimed(problem, budget.compiled(_greedy, *arguments)(*arguments))
    except FlaxError:
        raise InputError("the policy's weights do not fit the architecture in its file") from None


def best_sample(
    problem: Problem, policy: Policy, budget: Budget, seed: int, reserve: float = 0.0
) -> Schedule:
    """The best of the greedy pass and batches of sampled ones. An iteration is one sample.

    It leaves `reserve` seconds of the budget unused.
    """
    began = budget.elapsed
    best, env = greedy_schedule(problem, policy, budget), env_for(problem, policy)
    pass_seconds = budget.elapsed - began
    budget.report(best.makespan)
    bound, params = best.lower_bound, env.pack(problem)
    size = batch_size(params.times.size, CPU_BATCH_PAIRS)
    if budget.iterations:
        size = ceil(budget.iterations / ceil(budget.iterations / size))
    # On a CPU, a sample in a batch costs about a quarter of a pass by itself.
    batch_seconds = pass_seconds if on_accelerator() else pass_seconds * size / 4
    arguments = policy.architecture, env, size, policy.weights, params, np.uint32(seed)
    if not budget.spent and budget.seconds_left - reserve > batch_seconds:
        budget.compiled(_sample, *arguments, np.int32(0))
    while (
        not budget.spent and budget.seconds_left - reserve > batch_seconds and best.makespan > bound
    ):
        began = budget.elapsed
        found = _retimed(problem, _sample(*arguments, np.int32(budget.used // size % 2**31)))
        budget.used, batch_seconds = budget.used + size, budget.elapsed - began
        if found.makespan < best.makespan:
            best = found
            budget.report(best.makespan)
    return best


def env_for(problem: Problem, policy: Policy) -> Env:
    """The bucket, or the one size that an mlp policy takes."""
    if not policy.sizes:
        return bucket(problem)
    tasks, devices = policy.sizes
    if problem.num_tasks > tasks or problem.num_devices > devices:
        raise InputError(
            f"this mlp policy takes at most {tasks} tasks on {devices} devices, not "
            f"{problem.num_tasks} on {problem.num_devices}; a graph policy takes any size"
        )
    return replace(bucket(problem), max_tasks=tasks, max_devices=devices)


def to_schedule(problem: Problem, state: Any) -> Schedule:
    """The schedule of a finished episode on `problem`, timed again in float64."""
    core = core_state(state)
    if isinstance(core, LiveState):
        raise InputError("an episode under noise has no schedule: `to_trace` gives its trace")
    if core.device.ndim != 1 or int(core.assigned) != problem.num_tasks:
        raise InputError(f"this is not one finished episode of {problem}")
    return _retimed(problem, (core.device, core.start, core.finish))


def _retimed(problem: Problem, placed: tuple[Array, ...]) -> Schedule:
    device, start, finish = (a[: problem.num_tasks] for a in jax.device_get(placed))
    return retime(problem, device, start, finish)


@partial(jax.jit, static_argnums=(0, 1))
@on_platform()
def _greedy(
    architecture: Architecture, env: Env, weights: Any, params: Params
) -> tuple[Array, ...]:
    seen, network, _ = build(architecture, env)
    actor: Any = partial(network.apply, {"params": weights})
    state = core_state(play(seen, actor, jax.random.key(0), params, greedy=True))
    return state.device, state.start, state.finish


@partial(jax.jit, static_argnums=(0, 1, 2))
@on_platform()
def _sample(
    architecture: Architecture,
    env: Env,
    size: int,
    weights: Any,
    params: Params,
    seed: Array,
    batch: Array,
) -> tuple[Array, ...]:
    seen, network, _ = build(architecture, env)
    actor: Any = partial(network.apply, {"params": weights})

    def one(key: Array, temperature: Array) -> Any:
        return core_state(play(seen, lambda *shown: actor(*shown) / temperature, key, params))

    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), batch), size)
    states = jax.vmap(one)(keys, jnp.geomspace(*TEMPERATURES, size))
    best = states.time.argmin()
    return states.device[best], states.start[best], states.finish[best]
