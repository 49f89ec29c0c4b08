from functools import cache

import numpy as np
import pytest

from jaxsched.problem import Platform, Problem, Result, check, lower_bound
from jaxsched.solvers.exact.cpsat import cpsat
from tests.tight_memory import least_memory, optima, tiny, with_memory

SEEDS = 5, 9, 14, 18, 27, 29, 31, 35, 37, 43, 46, 51, 60, 63, 84


@cache
def tight(seed: int) -> tuple[Problem, dict[str, float]]:
    problem = tiny(seed, 5)
    problem = with_memory(problem, least_memory(problem))
    return problem, optima(problem)


@pytest.mark.parametrize("objective", ["makespan", "mean-completion"])
@pytest.mark.parametrize("seed", SEEDS)
def test_cpsat_proves_the_optimum_of_brute_force_and_no_bound_passes_it(seed, objective):
    problem, best = tight(seed)
    assert lower_bound(problem, objective) <= best[objective] + 1e-9
    pytest.importorskip("ortools")
    found = cpsat(problem, 20, objective=objective)
    assert not check(found)
    assert (found.cost(), found.cost_bound) == pytest.approx((best[objective],) * 2)


def test_memory_costs_time_in_those_problems():
    for seed in SEEDS:
        assert tight(seed)[1]["makespan"] > optima(tiny(seed, 5))["makespan"]


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_times_and_sizes_with_no_common_unit(seed):
    pytest.importorskip("ortools")
    (problem, best), rng = tight(seed), np.random.default_rng(seed)
    results = [
        each._replace(size={"memory": each.size["memory"] - 0.01 * rng.random()})
        for each in problem.results
    ]
    times = problem.class_times * (1 + 1e-5 * rng.random(problem.class_times.shape))
    found = cpsat(problem.replace(results=results, class_times=times), 20)
    assert not check(found)
    assert found.cost_bound <= found.makespan == pytest.approx(best["makespan"], rel=1e-4)
    assert found.cost_bound == pytest.approx(best["makespan"], rel=1e-4)


def chains(count: int, length: int, platform: Platform) -> Problem:
    """Tasks of one second. The last of each chain reads a result of size 1 from the first."""
    n = count * length
    source = np.flatnonzero(np.arange(1, n + 1) % length)
    results = [Result(f"r{i}", i, [i + length - 1], {"memory": 1}) for i in range(0, n, length)]
    ids = [f"t{i}" for i in range(n)]
    return Problem(ids, np.ones((n, 1)), source, source + 1, 0 * source, platform, results=results)


def test_the_bound_counts_how_long_results_must_live():
    # One chain at a time on each device takes 4 times 5 seconds, though the work is only 5.
    platform = Platform.of(2, capacity={"cores": 4, "memory": 1})
    assert lower_bound(chains(8, 5, platform)) == 20


def test_the_bound_knows_tasks_whose_results_cannot_share_a_device():
    platform = Platform.of(2, capacity={"cores": 4, "memory": 1.9})
    assert lower_bound(chains(8, 2, platform)) == 8
