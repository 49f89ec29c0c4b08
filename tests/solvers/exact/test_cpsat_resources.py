import math
from dataclasses import replace

import numpy as np
import pytest

from jaxsched import InputError, Platform, check
from jaxsched.problem import Shared, lower_bound
from jaxsched.problem.jobs import OBJECTIVES
from jaxsched.solvers.exact.cpsat import cpsat
from jaxsched.solvers.exact.optimal import optimal_expected_makespan
from jaxsched.solvers.exact.symmetry import alike_devices
from jaxsched.solvers.heuristics.greedy_pairs import etf
from tests.resource_problems import brute_force, independent, resource_problem, with_odd_numbers
from tests.solvers.exact.test_cpsat import cpsat_model, solve


def model_of(problem, objective):
    return cpsat_model.Model(replace(etf(problem), objective=objective), math.inf)


def agrees_with_brute_force(seed):
    problem = resource_problem(seed, (2, 4), (1, 3))
    problem = with_odd_numbers(problem, seed) if seed % 3 == 0 else problem
    for objective, best in brute_force(problem).items():
        assert lower_bound(problem, objective) <= best * (1 + 1e-12), (seed, objective)
        if etf(problem).makespan > 0:
            model = model_of(problem, objective)
            solver = solve(model)
            schedule, proven = model.schedule(solver), model.proven_bound(solver)
            slack = (1e-6 if model.clock.exact else 10) * model.clock.tick
            assert best - slack <= proven <= best + 1e-12, (seed, objective)
            assert check(schedule) == []
            assert schedule.cost(objective) == pytest.approx(best, abs=slack), (seed, objective)


def test_the_model_finds_the_optimum_and_never_proves_more():
    for seed in range(30):
        agrees_with_brute_force(seed)


@pytest.mark.slow
def test_the_same_on_many_problems():
    for seed in range(30, 300):
        agrees_with_brute_force(seed)


@pytest.mark.slow
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_bound_exceeds_its_optimum(objective):
    for seed in range(100):
        problem = resource_problem(seed, (5, 8), (1, 3), shortest=1)
        model = model_of(problem, objective)
        best = model.schedule(solve(model))
        assert check(best) == []
        assert lower_bound(problem, objective) <= best.cost(objective), seed


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_hint_is_complete_and_feasible(objective):
    for seed in range(15):
        problem = resource_problem(seed, (10, 20), (1, 4))
        model = model_of(with_odd_numbers(problem, seed) if seed % 2 else problem, objective)
        assert len(model.cp.proto.solution_hint.vars) == len(model.cp.proto.variables)
        solve(model, fix_variables_to_their_hinted_value=True)


def test_it_waits_for_a_short_job_and_proves_that_best():
    problem = independent([10, 1, 1], {"cores": 2}, needs={"cores": 2}, release=[0, 1, 1])
    schedule = cpsat(problem, math.inf, objective="mean_completion")
    assert (schedule.objective, schedule.start[0], schedule.makespan) == ("mean-completion", 3, 13)
    assert schedule.cost() == schedule.cost_bound == pytest.approx((13 + 1 + 2) / 3)
    assert schedule.lower_bound == cpsat(problem, math.inf).makespan == 12


def test_a_shared_weight_counts_once_on_each_device_that_has_it():
    shared = [Shared("a", {"memory": 6}, [0, 1, 2]), Shared("b", {"memory": 6}, [3])]
    schedule = cpsat(independent([1] * 4, {"memory": 10}, 2, shared=shared), math.inf)
    assert (schedule.makespan, schedule.lower_bound, check(schedule)) == (3, 3, [])


def test_rounded_needs_spoil_neither_the_bound_nor_the_schedule():
    def problem(more):
        needs = {"memory": [1 / math.pi, 1 - 1 / math.pi + more, 1]}
        return independent([1, 1, 1], {"cores": 4, "memory": 1}, needs=needs)

    fitting = model_of(problem(0), "makespan")
    assert fitting.proven_bound(solve(fitting)) == 2
    schedule = cpsat(problem(1e-10), math.inf)
    assert (schedule.makespan, check(schedule)) == (3, [])


def test_an_answer_whose_keeps_fit_only_when_rounded_is_not_taken():
    sizes = np.array([1 / math.pi, 1 - 1 / math.pi + 1e-9])
    platform = Platform.of({"gpu": 1, "cpu": 1}, capacity={"memory": [1, math.inf]})
    problem = independent([1, 1], {}).replace(
        class_times=[[1, 9], [1, 9]], platform=platform, keeps={"memory": sizes}
    )
    schedule = cpsat(problem, math.inf)
    assert (schedule.makespan, check(schedule)) == (9, [])


def test_devices_of_different_capacity_are_not_alike():
    assert alike_devices(Platform.of(3, capacity={"memory": [8, 4, 8]})) == [[0, 2], [1]]


def test_the_expected_optimum_refuses_resources_and_releases():
    with pytest.raises(InputError, match=r"without resources, but .* capacity of cores"):
        optimal_expected_makespan(independent([1, 1], {"cores": 2}))
    with pytest.raises(InputError, match="without releases, but task 't1' is released at 3"):
        optimal_expected_makespan(independent([1, 1], {}, release=[0, 3]))
