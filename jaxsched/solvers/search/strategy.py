"""The order in which the search spends its budget: the heuristics, the policy, then annealing.

JAX is imported only if the heuristics leave both time and something to gain.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

from jaxsched.host.packing import has_safe_order, safe_order
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.heuristics.placement import list_schedule
from jaxsched.solvers.heuristics.rules import HEURISTICS
from jaxsched.solvers.heuristics.single_device import single_device
from jaxsched.solvers.policies import NO_POLICY, decoder_for
from jaxsched.solvers.relaxation import has_ample_room, ignoring_results, run_heuristic

# The heuristics that most often win for each objective go first, and the quadratic ones last.
LIKELY_WINNERS = {
    "makespan": ("heft", "peft", "cpop", "parallel-lft"),
    "mean-completion": ("sjf", "fifo", "heft"),
}
QUADRATIC_RULES = "fair-share", "min-min", "tetris", "etf"
MOST_QUADRATIC_TASKS = 5000  # for a search that has no clock to stop them
NEGLIGIBLE_SECONDS = 0.1  # work this short is done even when the time is up
# On a plain problem the policy beats the heuristics, so none starts after this share of the budget.
RULES_SHARE = 0.08
RULES_SHARE_WITH_RESULTS = 0.25  # where each is slow, and which of them wins varies much
SLOWDOWN_WITH_RESULTS = 4  # of a heuristic, at least
OVERRUN = 0.1  # the share of the seconds by which the policy's pass may be late
PLACEMENTS_A_SECOND = 4e6  # by annealing on a CPU core, roughly
# With this many passes for each task of a plain problem, annealing ends no better for the policy.
AMPLE_PASSES = 400
# From this size on, a second of the policy's samples gains more than a second of annealing.
SAMPLED_TASKS = 250
POLICY_SHARE, LEAST_PASSES = 0.6, 8


class _Best:
    """The best schedule so far. The first is that of one heuristic, which always finishes.

    Attributes:
        rule_seconds: what that heuristic took. It is the measure of all other work on the host.
    """

    def __init__(self, problem: Problem, budget: Budget, objective: Objective, rule: str) -> None:
        self._budget, began = budget, budget.elapsed
        self.schedule = replace(run_heuristic(HEURISTICS[rule], problem), objective=objective)
        self.rule_seconds = budget.elapsed - began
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

    def try_rules(self, rules: Iterator[str], until_share: float = 1.0) -> None:
        """Take heuristics from `rules` until that share of the seconds is gone."""
        reserve = (1 - until_share) * (self._budget.seconds or 0)
        while self.is_worth(reserve) and (rule := next(rules, None)):
            with self._budget.giving_up_on_time():
                self.offer(run_heuristic(HEURISTICS[rule], self.schedule.problem))


def search(
    problem: Problem,
    policy: Any,
    budget: Budget,
    seed: int,
    objective: Objective,
    start: Schedule | None,
) -> Schedule:
    """The best of `start`, the heuristics and the policy, improved by annealing."""
    if not problem.result_table:
        return _search(problem, policy, budget, seed, objective, start)

    def relaxed(without_results: Problem) -> Schedule:
        first = start and replace(start, problem=without_results)
        return _search(without_results, policy, budget, seed, objective, first)

    usual = ignoring_results(HEURISTICS[LIKELY_WINNERS[objective][0]], problem)
    known = [each for each in (start, usual) if each]
    if usual and has_ample_room(usual):
        known += filter(None, [ignoring_results(relaxed, problem)])
    elif has_safe_order(problem, known):
        return _search(problem, policy, budget, seed, objective, start)
    return min(known, key=lambda each: each.cost(objective))


def _search(
    problem: Problem,
    policy: Any,
    budget: Budget,
    seed: int,
    objective: Objective,
    start: Schedule | None,
) -> Schedule:
    rules = _rules_in_turn(problem, budget, objective)
    best = _Best(problem, budget, objective, next(rules))
    is_plain = not (problem.resources or problem.has_releases) and objective == "makespan"
    with budget.catching_interrupt():
        best.offer(start)
        if best.rule_seconds < NEGLIGIBLE_SECONDS or best.is_worth(0):
            best.offer(single_device(problem))
        rules_share = RULES_SHARE_WITH_RESULTS if problem.result_table else 1.0
        if problem.result_table and best.is_worth(2 * best.rule_seconds):
            best.offer(list_schedule(problem, safe_order(problem).order, "safe-order"))
        best.try_rules(rules, RULES_SHARE if is_plain else rules_share)
        # Packing the problem and timing a result again take about as long as a heuristic does
        # when it need not look for room for results.
        overhead = best.rule_seconds / (SLOWDOWN_WITH_RESULTS if problem.result_table else 1)
        if not best.is_worth(overhead):
            best.try_rules(rules)
            return best.schedule

        with budget.compiling():
            import jax

            from jaxsched.solvers.search.improve import annealing_chains, improve

            jax.devices()
        # Annealing compiles side by side with the policy.
        chains = None if budget.spent else annealing_chains(best.schedule, budget, seed)
        best_of_rules = best.schedule
        is_needless = policy is None and is_plain and _has_ample_passes(problem, budget)
        if policy != NO_POLICY and not is_needless and best.is_worth(best.rule_seconds):
            samples = is_plain and budget.iterations is None and _gains_from_samples(problem)
            decoder = decoder_for(problem, policy, budget, objective, samples)
            if chains:
                chains.wait()  # or the compiler would slow the timed pass down
            deadline = (1 + OVERRUN) * (budget.seconds or inf)
            if problem.result_table:  # annealing gains much there, so it keeps half of the time
                deadline = budget.elapsed + budget.seconds_left / 2
            best.offer(decoder.greedy(deadline))
            if samples and best.is_worth(LEAST_PASSES * decoder.pass_seconds):
                reserve = (1 - POLICY_SHARE) * budget.seconds_left
                best.offer(decoder.improve(best.schedule, seed, reserve))

        if chains:
            chains.wait()
        if best.schedule is best_of_rules:
            best.try_rules(rules, rules_share)
        if chains and not budget.spent and best.is_worth(overhead / 2):
            chains.start_from(best.schedule)
            best.offer(improve(chains, budget))
    return best.schedule


def random_heft(problem: Problem, budget: Budget, seed: int, objective: Objective) -> Schedule:
    """The best of HEFT and many runs of it with noise on its ranks."""
    best = _Best(problem, budget, objective, "heft")
    with budget.catching_interrupt():
        if not budget.spent and best.is_worth(best.rule_seconds):
            with budget.compiling():
                import jax

                from jaxsched.solvers.search.improve import random_passes

                jax.devices()
            best.offer(random_passes(best.schedule, budget, seed))
    return best.schedule


def _rules_in_turn(problem: Problem, budget: Budget, objective: Objective) -> Iterator[str]:
    winners = LIKELY_WINNERS[objective]
    rules = dict.fromkeys(
        [winners[0], *["parallel-lft"] * bool(problem.result_table), *winners, *HEURISTICS]
    )
    yield from (rule for rule in rules if rule not in QUADRATIC_RULES)
    if budget.seconds is not None or problem.num_tasks <= MOST_QUADRATIC_TASKS:
        yield from QUADRATIC_RULES


def _has_ample_passes(problem: Problem, budget: Budget) -> bool:
    passes = inf if budget.seconds is None else budget.seconds * PLACEMENTS_A_SECOND
    passes = min(passes / problem.num_tasks, budget.iterations_left)
    return passes >= AMPLE_PASSES * problem.num_tasks


def _gains_from_samples(problem: Problem) -> bool:
    """In a shop, where most tasks have no choice of device, annealing holds out for longer."""
    has_choices = (problem.times < inf).mean() > 0.5
    return problem.num_tasks >= SAMPLED_TASKS * (1 if has_choices else 4)
