"""The order in which the search spends its budget. JAX is imported only if HEFT is not optimal."""

from dataclasses import replace
from math import inf
from typing import Any

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.heuristics.cluster import fifo, sjf
from jaxsched.solvers.heuristics.cpop import cpop
from jaxsched.solvers.heuristics.heft import heft
from jaxsched.solvers.heuristics.latest_finish import parallel_lft
from jaxsched.solvers.heuristics.peft import peft
from jaxsched.solvers.heuristics.single_device import single_device
from jaxsched.solvers.policies import NO_POLICY, decoder_for

RIVAL_COST = 4  # another heuristic takes up to this many times as long as HEFT
OVERRUN = 0.2  # the policy's pass may take this share more than all the seconds, after HEFT's
PLACEMENTS_A_SECOND = 4e6  # by annealing on a CPU core, roughly
# With this many passes for each task of a plain problem, annealing ends no better for the policy.
AMPLE_PASSES = 400
# From this size on, a second of the policy's samples gains more than a second of annealing.
SAMPLED_TASKS = 250
POLICY_SHARE, LEAST_PASSES = 0.6, 8


class _Best:
    """The best schedule so far. The first is HEFT's."""

    def __init__(self, problem: Problem, budget: Budget, objective: Objective) -> None:
        self._budget, self.schedule = budget, replace(heft(problem), objective=objective)
        self.heft_seconds = budget.elapsed
        budget.report(self.schedule.cost())

    def offer(self, found: Schedule | None) -> None:
        objective = self.schedule.objective
        if found and found.cost(objective) < self.schedule.cost():
            self.schedule = replace(found, objective=objective)
            self._budget.report(self.schedule.cost())

    def is_worth(self, seconds: float) -> bool:
        """Whether there is that much time left, and anything to gain."""
        has_time = not self._budget.interrupted and self._budget.seconds_left >= seconds
        return has_time and self.schedule.cost() > self.schedule.cost_bound


def search(
    problem: Problem,
    policy: Any,
    budget: Budget,
    seed: int,
    objective: Objective,
    start: Schedule | None,
) -> Schedule:
    """The best of `start`, the heuristics and the policy, improved by annealing."""
    best = _Best(problem, budget, objective)
    is_plain = not (problem.resources or problem.has_releases) and objective == "makespan"
    with budget.catching_interrupt():
        best.offer(start)
        best.offer(single_device(problem))
        if not best.is_worth(0):
            return best.schedule
        # All programs compile side by side, while the host tries its other heuristics.
        decoder = chains = None
        if not budget.spent:
            with budget.compiling():
                import jax

                from jaxsched.solvers.search.improve import annealing_chains, improve

                jax.devices()
            chains = annealing_chains(best.schedule, budget, seed)
        samples = is_plain and budget.iterations is None and _gains_from_samples(problem)
        is_needless = policy is None and is_plain and _has_ample_passes(problem, budget)
        if policy != NO_POLICY and not is_needless:
            decoder = decoder_for(problem, policy, budget, objective, samples)
        suited = [parallel_lft] if objective == "makespan" else [sjf, fifo]
        for rival in [peft, cpop] if is_plain else [*suited, peft]:
            if best.is_worth(RIVAL_COST * best.heft_seconds):
                with budget.beside_compiling():
                    best.offer(rival(problem))
        if chains and best.is_worth(0):
            chains.wait()
        if decoder and best.is_worth(0):
            seconds = inf if budget.seconds is None else budget.seconds
            best.offer(decoder.greedy((1 + OVERRUN) * seconds + best.heft_seconds))
            if samples and best.is_worth(LEAST_PASSES * decoder.pass_seconds):
                reserve = (1 - POLICY_SHARE) * budget.seconds_left
                best.offer(decoder.improve(best.schedule, seed, reserve))
        if chains and not budget.spent and best.is_worth(best.heft_seconds):
            chains.start_from(best.schedule)
            best.offer(improve(chains, budget))
    return best.schedule


def random_heft(problem: Problem, budget: Budget, seed: int, objective: Objective) -> Schedule:
    """The best of HEFT and many runs of it with noise on its ranks."""
    best = _Best(problem, budget, objective)
    with budget.catching_interrupt():
        if not budget.spent and best.is_worth(best.heft_seconds):
            with budget.compiling():
                import jax

                from jaxsched.solvers.search.improve import random_passes

                jax.devices()
            best.offer(random_passes(best.schedule, budget, seed))
    return best.schedule


def _has_ample_passes(problem: Problem, budget: Budget) -> bool:
    passes = inf if budget.seconds is None else budget.seconds * PLACEMENTS_A_SECOND
    passes = min(passes / problem.num_tasks, budget.iterations_left)
    return passes >= AMPLE_PASSES * problem.num_tasks


def _gains_from_samples(problem: Problem) -> bool:
    """In a shop, where most tasks have no choice of device, annealing holds out for longer."""
    has_choices = (problem.times < inf).mean() > 0.5
    return problem.num_tasks >= SAMPLED_TASKS * (1 if has_choices else 4)
