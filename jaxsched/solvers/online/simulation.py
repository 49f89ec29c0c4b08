"""Play a rule on many random draws."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.env.core import Env
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.engine.live import LiveState
from jaxsched.env.noise.params import with_noise
from jaxsched.env.ops import loop, on_platform
from jaxsched.env.params import Params
from jaxsched.env.tracing import to_trace
from jaxsched.problem import InputWarning, Problem, Trace, check_trace
from jaxsched.problem.errors import counted
from jaxsched.problem.noise import Noise, Transfers
from jaxsched.solvers.batches import batch_size
from jaxsched.solvers.online.rule import Rule

CPU_BATCH_PAIRS = 2**17
SLOW = 2e9  # of draws, times tasks, times (task, device) pairs: more take many minutes
SLOWDOWN_WITH_RESULTS = 10


@dataclass(frozen=True)
class Trial:
    """One problem and its random draws, which all methods of a comparison share.

    Attributes:
        problem: with its clock starting at its first arrival.
        drawn: if a generator drew it, its params, which may hold `extras`.
        is_simulated: whether noise, the transfers or queues make a run differ from its plan.
        heft_makespan: the time that the moments of the noise are shares of.
    """

    problem: Problem
    drawn: Params | None
    is_simulated: bool
    noise: Noise
    heft_makespan: float
    key: Array
    draws: int
    transfers: Transfers
    max_failures: int
    queue: int

    def play(self, rule: Rule, env: Env, check: bool) -> tuple[np.ndarray, Callable[[], Trace]]:
        """`[2, draws]` makespans and mean completions, `inf` if incomplete; and the first trace.

        With `check`, the trace of every draw goes through the checker.
        """
        env = replace(env, transfers=self.transfers, max_failures=self.max_failures)
        env = replace(env, queue=self.queue * rule.wants_queues(self.problem, self.transfers))
        params = with_noise(rule.prepare(env.pack(self.problem)), self.noise, self.heft_makespan)
        work = self.draws * self.problem.num_tasks * params.times.size
        is_quadratic = params.results or (rule.reads_every_task and not params.is_plain)
        if is_quadratic and work * (SLOWDOWN_WITH_RESULTS if params.results else 1) > SLOW:
            message = (
                f"with resources or jobs, each step reads all of {self.problem}, so "
                f"{counted(self.draws, 'draw')} will take many minutes on a CPU"
            )
            warnings.warn(message, InputWarning, stacklevel=3)
        times, scale = [], float(params.scale)
        first: list[LiveState] = []
        for batch in final_states(rule, env, params, self.key, self.draws):
            ends = batch.finish[:, : self.problem.num_tasks].astype(np.float64) * scale
            completions = [self.problem.jobs.completions(finish).mean() for finish in ends]
            costs = np.array([batch.time * np.float64(scale), completions])
            times.append(np.where(batch.failed, np.inf, costs))
            first = first or [batch]
            if check:
                list(self._traces(batch, params))
        return np.concatenate(times, axis=1), lambda: next(self._traces(first[0], params))

    def _traces(self, batch: LiveState, params: Params) -> Iterator[Trace]:
        for nth in range(len(batch.time)):
            trace = to_trace(self.problem, jax.tree.map(itemgetter(nth), batch), params)
            if faults := check_trace(trace):
                raise RuntimeError(f"the simulator made an impossible trace: {faults[0]}")
            yield trace


def episode(rule: Rule, env: Env, key: Array, params: Params) -> LiveState:
    """The final state of `rule`'s episode on `params`, which must have noise, if only `Noise()`."""

    def advance(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        memory, action = rule.decide(*carry, params)
        return memory, env.step(carry[1], action, params)[0]

    first: tuple[Any, Any] = rule.begin(params), env.reset(key, params)[0]
    return loop(lambda _, carry: ~carry[1].done, advance, first, env.max_steps, params.is_small)[1]


def final_states(
    rule: Rule, env: Env, params: Params, key: Array, draws: int
) -> Iterator[LiveState]:
    """The ends of the episodes of draws 0, 1, ..., in batches on the host.

    Where the noise names no straggler, the draws take each device in turn.
    """
    most = batch_size(params.times.size, CPU_BATCH_PAIRS)
    size = ceil(draws / ceil(draws / most))
    for first in range(0, draws, size):
        numbers = np.arange(first, first + size, dtype=np.int32)
        batch = jax.device_get(_play(rule, env, params, key, numbers))
        yield jax.tree.map(itemgetter(slice(draws - first)), batch)


@partial(jax.jit, static_argnums=1)
@on_platform()
@standard_promotion
def _play(rule: Rule, env: Env, params: Params, key: Array, draws: Array) -> LiveState:
    def one(draw: Array) -> LiveState:
        return episode(rule, env, *of_draw(key, params, draw)).replace(key=None)

    return jax.vmap(one)(draws)


def of_draw(key: Array, params: Params, draw: Array) -> tuple[Array, Params]:
    """The key and the params of the episode numbered `draw`, which every method shares."""
    if noise := params.noise:
        named = noise.straggler_device
        device = jnp.where(named < 0, draw % params.num_devices, named)
        params = params.replace(noise=replace(noise, straggler_device=device))
    return jax.random.fold_in(key, draw), params
