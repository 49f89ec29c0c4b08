"""Many chains at once: one native loop on each CPU core, or one batch on an accelerator."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxsched.compiling import Program
from jaxsched.env.ops import current_form, platform
from jaxsched.env.params import Params
from jaxsched.host.timing import retime, schedule_order
from jaxsched.problem import Problem, Schedule, check
from jaxsched.solvers.batches import batch_size, bucket, on_accelerator
from jaxsched.solvers.budget import Budget, usable_cores
from jaxsched.solvers.search.moves import Chain
from jaxsched.solvers.search.passes import Solution, TwoWayGraph, two_way
from jaxsched.solvers.search.scalar import as_one_kernel

# (graph, chain, passes, temperature) -> chain
Kernel = Callable[[TwoWayGraph, Chain, Any, Any], Chain]

PLACEMENTS_PER_ROUND = 40_000  # about 10 ms on a CPU core, between two looks at the clock
PLACEMENTS_PER_BATCH_ROUND = 1000  # for each chain of an accelerator's batch
LEAST_ROUNDS = 50
REPEATABLE_CHAINS = 4  # under an iteration budget, so that the number of cores changes nothing
# Past this, a pass takes longer. Annealing gains more from long chains than from many.
MOST_CHAINS, LEAST_CHAINS = 4096, 8


@cache
def _programs(kernel: Kernel, batched: bool, dense: bool, on: str) -> tuple[Program, Program]:
    """One lays a problem out for the kernel, and the other runs that."""
    rounds = jax.vmap(kernel, (None, 0, None, None)) if batched else as_one_kernel(kernel)
    return (
        Program(partial(two_way, dense=dense), 1, ("two_way", dense)),
        Program(rounds, None, (kernel.__name__, batched)),
    )


@jax.jit
def _best_of(solutions: Solution) -> Solution:
    return jax.tree.map(lambda leaf: leaf[solutions.cost.argmin()], solutions)


class Chains:
    """Rounds of a kernel, from one schedule, until the budget or the lower bound is reached.

    Making one starts to compile the kernel. `start_from` may give it a better schedule meanwhile.
    """

    def __init__(self, kernel: Kernel, start: Schedule, budget: Budget, seed: int) -> None:
        self._budget, problem = budget, start.problem
        params, self._batch = bucket(problem, start.objective).pack(problem), on_accelerator()
        self.count = REPEATABLE_CHAINS if budget.seconds is None else usable_cores()
        if self._batch:
            most = min(batch_size(params.times.size, 0), budget.iterations_left / LEAST_ROUNDS)
            self.count = int(np.clip(most, LEAST_CHAINS, MOST_CHAINS))
        dense = self._batch and params.is_small and current_form() != "indexed"
        self._params, self._scale = params, float(params.scale)
        self._seeds = np.random.SeedSequence(seed)
        self.start_from(start)
        with budget.compiling():
            lay_out, rounds = _programs(kernel, self._batch, dense, platform())
            self._lay_out = lay_out.prepare(params).start()
            arguments = self._lay_out.output_shapes, self._groups[0], np.int32(0), np.float32(0)
            self._rounds = rounds.prepare(*arguments).start()
        placements = PLACEMENTS_PER_BATCH_ROUND if self._batch else PLACEMENTS_PER_ROUND
        self._passes = placements // (problem.num_tasks + problem.num_edges // 16)
        if budget.iterations is not None:
            self._passes = min(self._passes, budget.iterations // (self.count * LEAST_ROUNDS))

    def start_from(self, schedule: Schedule) -> None:
        """Put every chain on this schedule, and forget all others."""
        self.start, self._best = schedule, _to_solution(schedule, self._params)
        self.restart()

    def wait(self) -> None:
        """Until the kernel is compiled."""
        self._budget.compiled(self._rounds)

    @cached_property
    def _graph(self) -> TwoWayGraph:
        return self._budget.compiled(self._lay_out)(self._params)

    def restart(self) -> None:
        """Put every chain on the best schedule so far."""
        seeds = self._seeds.spawn(1)[0].generate_state(self.count)
        none_critical: Any = np.zeros(len(self._best.order), bool)
        if self._batch:
            shared = self._best, self._best, none_critical
            copies = jax.tree.map(lambda a: np.broadcast_to(a, (self.count, *a.shape)), shared)
            self._groups = [Chain._make((*copies, seeds))]
        else:
            self._groups = [Chain(self._best, self._best, none_critical, seed) for seed in seeds]

    def run(self, until_share: float, temperature: Callable[[float], float]) -> None:
        """Go on until that share of the budget is gone. `temperature` is told the share."""
        budget, good_enough = self._budget, self.start.cost_bound / self._scale * (1 + 1e-6)
        kernel, graph = budget.compiled(self._rounds), self._graph
        with budget.catching_interrupt(), ThreadPoolExecutor(len(self._groups)) as threads:
            while not budget.spent and budget.share < until_share and self._best.cost > good_enough:
                passes = int(max(min(self._passes, budget.iterations_left / self.count), 1))
                settings = np.int32(passes), np.float32(temperature(budget.share))

                def advance(group: Chain, settings: Any = settings) -> Chain:
                    return jax.block_until_ready(kernel(graph, group, *settings))

                self._groups = list(threads.map(advance, self._groups))
                budget.used += passes * self.count
                self._keep_best()

    def result(self) -> Schedule:
        """The best schedule found, or the first if that is no worse."""
        found = _to_schedule(self._best, self.start.problem)
        found = replace(found, objective=self.start.objective)
        # Results were counted in float32, so a schedule that fitted by a rounding error is dropped.
        is_sound = not (found.problem.result_table and check(found))
        return found if is_sound and found.cost() < self.start.cost() else self.start

    def _keep_best(self) -> None:
        for group in self._groups:
            if np.asarray(group.best.cost).min() < self._best.cost:
                self._best = jax.device_get(_best_of(group.best) if self._batch else group.best)
                self._budget.report(float(self._best.cost) * self._scale)


def _to_solution(schedule: Schedule, params: Params) -> Solution:
    def padded(values: np.ndarray, dtype: type) -> Any:
        return np.pad(values, (0, len(params.rank) - len(values))).astype(dtype)

    order = schedule_order(schedule.problem, schedule.start, schedule.finish)
    start, finish = (
        padded(t / float(params.scale), np.float32) for t in (schedule.start, schedule.finish)
    )
    placement = padded(order, np.int32), padded(schedule.device, np.int32), start, finish
    # An unknown waste counts as large, so that the first pass is kept.
    cost = np.float32(schedule.cost() / float(params.scale))
    fields: Any = np.int32(0), *placement, finish.max(), np.float32(1e9), cost
    return Solution._make((*fields, np.float32(0) if params.results else None))


def _to_schedule(solution: Solution, problem: Problem) -> Schedule:
    device, start, finish = (
        a[: problem.num_tasks] for a in (solution.device, solution.start, solution.finish)
    )
    if solution.side:
        start, finish = -finish, -start
    return retime(problem, device, start, finish)
