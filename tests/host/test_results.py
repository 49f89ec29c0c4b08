"""Results in the host's rules: no dead end, no overload, and times that only improve."""

import numpy as np
import pytest

from jaxsched import Platform, Problem, Result, Schedule, check
from jaxsched.host.packing import safe_order
from jaxsched.host.timing import retime
from jaxsched.solvers import HEURISTICS
from jaxsched.solvers.heuristics.placement import Placement
from jaxsched.solvers.heuristics.single_device import single_device
from tests.result_problems import result_problems, use_in_order

PROBLEMS = result_problems(70)


@pytest.mark.parametrize("name", HEURISTICS)
def test_every_heuristic_leaves_room_for_results(name):
    for seed, problem in PROBLEMS:
        found = HEURISTICS[name](problem)
        assert check(found) == [], seed
        again = retime(problem, found.device, found.start, found.finish)
        assert check(again) == [] and (again.start <= found.start + 1e-9).all(), seed


def test_one_device_is_used_only_if_the_results_fit_there():
    found = [single_device(problem) for _, problem in PROBLEMS]
    assert None in found and not any(check(each) for each in found if each)


def test_after_any_admitted_placement_the_rest_of_the_order_fits():
    admitted = fitting = 0
    for seed, problem in PROBLEMS:
        safe, placement, rng = safe_order(problem), Placement(problem), np.random.default_rng(seed)
        placed, left, device = [], safe.order.tolist(), safe.device.copy()
        while left:
            ready = [i for i in left if {*problem.source[problem.target == i]} <= {*placed}]
            admits = placement.timeline.admits(np.array(ready))
            for (nth, j), is_admitted in np.ndenumerate(admits):
                task, there = ready[nth], np.where(np.arange(len(device)) == ready[nth], j, device)
                order = [*placed, task, *(i for i in left if i != task)]
                rest = problem, problem.results, order, there
                fits = problem.times[task, j] < np.inf and all(
                    (use_in_order(*rest, name, len(placed)) <= most + 1e-9).all()
                    for name, most in problem.platform.capacity.items()
                )
                admitted, fitting = admitted + is_admitted, fitting + fits
                assert fits or not is_admitted, seed
            nth, j = rng.choice(np.argwhere(admits))
            placement.place_on(ready[nth], j)
            placed.append(left.pop(left.index(ready[nth])))
            device[ready[nth]] = j
        assert check(placement.schedule("random")) == [], seed
    assert admitted > 0.9 * fitting  # the rule may be careful, but not timid


def two_chains(time):
    """Each passes a result on, and the device has room for one."""
    platform = Platform.of(1, capacity={"memory": 3, "cores": 4})
    results = [Result("x", 0, [1], {"memory": 2}), Result("y", 2, [3], {"memory": 2})]
    return Problem("abcd", [[time]] * 4, [0, 2], [1, 3], [0, 0], platform, results=results)


@pytest.mark.parametrize("name", HEURISTICS)
def test_a_chain_waits_until_the_other_has_freed_its_result(name):
    assert HEURISTICS[name](two_chains(1)).makespan == 4


def test_results_that_are_passed_on_in_no_time_delay_nothing():
    problem, zeros = two_chains(0), np.zeros(4)
    assert check(Schedule(problem, zeros.astype(int), zeros, zeros)) == []
    assert retime(problem, zeros, zeros, zeros).makespan == 0
