"""The search and the policy on problems whose results take room."""

import numpy as np
import pytest

import jaxsched
from jaxsched import Platform, Problem, Result
from jaxsched.solvers.relaxation import has_ample_room
from tests.result_problems import result_problems


def chains(memory, count=6):
    """Chains of three tasks on two devices. Each task passes one unit of memory on."""
    tasks = np.arange(3 * count).reshape(count, 3)
    source, target = tasks[:, :2].ravel(), tasks[:, 1:].ravel()
    results = [Result(f"x{a}", a, [b], {"memory": 1}) for a, b in zip(source, target, strict=True)]
    platform, ids = Platform.of(2, capacity={"memory": memory}), [f"t{i}" for i in tasks.ravel()]
    times = 1 + tasks.reshape(-1, 1) % 4
    return Problem(ids, times, source, target, 0 * source, platform, results=results)


@pytest.mark.parametrize("objective", ["makespan", "mean-completion"])
def test_the_search_improves_on_the_heuristics_and_leaves_room(objective):
    alike = (p for _, p in result_problems(400, tasks=(10, 12), devices=(2, 2), keeps=False))
    alike = [p for p in alike if len(p.resources.names) == 2 and p.has_releases][:12]
    gains = 0
    for problem in alike:  # `schedule` puts each result through the checker
        rules = (jaxsched.schedule(problem, name) for name in jaxsched.solvers.HEURISTICS)
        best = min(each.cost(objective) for each in rules)
        found = jaxsched.schedule(problem, policy="none", iterations=2000, objective=objective)
        assert found.cost() <= best
        gains += found.cost() < best - 1e-9
    assert gains >= 2


@pytest.mark.parametrize("method", ["policy", "random-heft"])
def test_compiled_methods_leave_room(method):
    options = {"iterations": 50} if method == "random-heft" else {}
    assert jaxsched.check(jaxsched.schedule(chains(2), method, **options)) == []


def test_a_heuristic_keeps_its_usual_schedule_if_results_fit_into_it():
    problem = chains(11)
    assert problem.result_table
    usual, found = (jaxsched.schedule(p, "heft") for p in (problem.replace(results=()), problem))
    assert (found.start == usual.start).all() and (found.device == usual.device).all()
    assert jaxsched.check(jaxsched.Schedule(chains(2), usual.device, usual.start, usual.finish))


def test_with_ample_room_the_search_is_that_of_the_problem_without_results():
    ids, source = [f"t{i}" for i in range(30)], np.arange(28)
    results = [Result(f"x{a}", a, [a + 2], {"memory": 1}) for a in source]
    platform, times = Platform.of(2, capacity={"memory": 20}), 1 + np.arange(30)[:, None] % 5
    problem = Problem(ids, times, source, source + 2, 0 * source, platform, results=results)
    assert problem.result_table and has_ample_room(jaxsched.schedule(problem, "heft"))
    assert not has_ample_room(jaxsched.schedule(chains(3), "heft"))
    found, plain = (
        jaxsched.schedule(each, policy="none", iterations=200)
        for each in (problem, problem.replace(results=()))
    )
    assert found.problem is problem and (found.start == plain.start).all()


def test_a_device_that_holds_nothing_because_nothing_fits_there_has_no_ample_room():
    problem = chains(100).replace(platform=Platform.of(2, capacity={"memory": [np.inf, 0.5]}))
    assert not has_ample_room(jaxsched.schedule(problem, "heft"))


def test_the_search_keeps_a_known_schedule_where_no_safe_order_exists():
    """The result is too large for a device, but is passed on in no time."""
    platform, results = Platform.of(1, capacity={"memory": 4}), [Result("x", 0, [1], {"memory": 5})]
    problem = Problem("abc", [[0], [0], [3]], [0], [1], [0], platform, results=results)
    assert jaxsched.schedule(problem, policy="none").makespan == 3
