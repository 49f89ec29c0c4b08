"""The best of all the bounds."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.bounds.machines import bottleneck_bound, crowding_bound
from jaxsched.problem.bounds.paths import Margins, margins
from jaxsched.problem.bounds.unit import less_rounding, round_up, time_unit
from jaxsched.problem.bounds.work import best_prices, cheapest_cost, idle_bound, window_bound
from jaxsched.problem.graph import Problem
from jaxsched.problem.priority import TIE

MOST_WINDOW_PAIRS = 40_000  # of a task and a class
MOST_TRIALS = 5


_known: WeakKeyDictionary[Problem, float] = WeakKeyDictionary()


def lower_bound(problem: Problem) -> float:
    """A makespan that no schedule can beat."""
    if problem not in _known:
        _known[problem] = _best_bound(problem)
    return _known[problem]


def _best_bound(problem: Problem) -> float:
    options, unit = margins(problem), time_unit(problem)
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
    return less_rounding(round_up(bound, unit), problem, unit)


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
