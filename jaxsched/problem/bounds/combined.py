"""The best of all the bounds."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.bounds.completion import total_finish_bound
from jaxsched.problem.bounds.lifetimes import lifetime_bound
from jaxsched.problem.bounds.machines import bottleneck_bound, crowding_bound
from jaxsched.problem.bounds.paths import Margins, margins
from jaxsched.problem.bounds.sharing import clique_bound, priced_shares, shared_work_bound
from jaxsched.problem.bounds.unit import clock_error, less_rounding, round_up, time_unit
from jaxsched.problem.bounds.work import best_prices, cheapest_cost, idle_bound, window_bound
from jaxsched.problem.graph import Problem
from jaxsched.problem.jobs import objective_name
from jaxsched.problem.priority import TIE
from jaxsched.problem.resources import Resources

MOST_WINDOW_PAIRS = 40_000  # of a task and a class
MOST_TRIALS = 5


_known: WeakKeyDictionary[Problem, dict[str, float]] = WeakKeyDictionary()


def lower_bound(problem: Problem, objective: str = "makespan") -> float:
    """A makespan, or a mean completion time, that no schedule can beat."""
    name, known = objective_name(objective), _known.setdefault(problem, {})
    if name not in known:
        known[name] = (_makespan_bound if name == "makespan" else _completion_bound)(problem)
    return known[name]


def _completion_bound(problem: Problem) -> float:
    shifted, arrival = problem.from_origin, problem.jobs.arrival - problem.origin
    unit = time_unit(shifted)
    total = total_finish_bound(shifted, margins(shifted), lower_bound(shifted))
    total = less_rounding(round_up(total, unit), shifted, unit)
    mean = (total - float(arrival.sum())) / len(arrival)
    return max(mean - clock_error(problem, problem.origin + total / len(arrival)), 0.0)


def _makespan_bound(problem: Problem) -> float:
    if problem.origin:
        bound = problem.origin + lower_bound(problem.from_origin)
        return max(bound - clock_error(problem, bound), problem.origin)
    options, unit, resources = margins(problem), time_unit(problem), problem.resources
    if resources and resources.concurrent:
        bound = _side_by_side(problem, resources, options, unit)
    else:
        bound = _one_at_a_time(problem, options, unit)
    bound = max(bound, lifetime_bound(problem, options))
    return less_rounding(round_up(bound, unit), problem, unit)


def _side_by_side(
    problem: Problem, resources: Resources, options: Margins, unit: float | None
) -> float:
    bound = max(float(options.through.min(axis=1).max()), clique_bound(problem, resources, options))
    for measured, prices in priced_shares(problem, options):
        bound = max(bound, shared_work_bound(measured, prices))
        if measured.times.size <= MOST_WINDOW_PAIRS:
            bound = max(bound, window_bound(measured, prices, round_up(bound, unit)))
    return bound


def _one_at_a_time(problem: Problem, options: Margins, unit: float | None) -> float:
    work, prices = best_prices(options.times, options.counts)
    bound = max(
        work,
        float(options.through.min(axis=1).max()),
        bottleneck_bound(options),
        crowding_bound(options),
        idle_bound(problem, options, prices),
    )
    if options.times.size <= MOST_WINDOW_PAIRS:
        bound = max(bound, window_bound(options, prices, round_up(bound, unit)))
        bound = _rule_out_slow_options(options, prices, round_up(bound, unit))
    return bound


def _rule_out_slow_options(options: Margins, prices: NDArray, bound: float) -> float:
    """A schedule that ends before some limit takes no option whose own path reaches that limit.

    So the makespan is at least that limit, or else the bound on the options that are left.
    """
    through = options.through
    limits = np.sort(through[np.isfinite(through)])
    for _ in range(MOST_TRIALS):
        limits = limits[limits > bound * (1 + TIE)]
        if not len(limits):
            break
        limit = float(limits[len(limits) // 4])
        left = replace(options, times=np.where(through * (1 + TIE) < limit, options.times, np.inf))
        without = max(bottleneck_bound(left), float(cheapest_cost(left.times, prices)))
        bound = max(bound, min(limit, without))
        limits = limits[(without >= limit) | (limits * (1 + TIE) < limit)]
    return bound
