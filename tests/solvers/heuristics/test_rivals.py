import functools
import math

import pytest

from jaxsched import Platform, Problem, check
from jaxsched.problem.priority import priority_order, upward_ranks
from jaxsched.solvers.heuristics.cpop import cpop
from jaxsched.solvers.heuristics.greedy_pairs import etf, min_min
from jaxsched.solvers.heuristics.peft import peft
from jaxsched.solvers.heuristics.single_device import single_device
from tests.problem.test_bounds import with_shared_classes
from tests.reference import Plan, heft_paper, make_problem, peft_paper, random_problem, scaled

RIVALS = {"cpop": cpop, "peft": peft, "etf": etf, "min-min": min_min}
PROBLEMS = [
    make(seed, (1, 40), (1, 5))
    for seed in range(20)
    for make in (random_problem, with_shared_classes)
]


def assert_same(schedule, plan):
    placed = zip(schedule.device.tolist(), schedule.start.tolist(), strict=True)
    assert list(placed) == [(plan.device[i], plan.start[i]) for i in range(plan.n)]


def test_the_papers_values():
    assert cpop(heft_paper()).makespan == 86
    assert peft(peft_paper()).makespan == 122


@pytest.mark.parametrize("name", RIVALS)
def test_schedules_are_feasible_and_the_unit_of_time_changes_nothing(name):
    for problem in [*PROBLEMS, make_problem([[0, 0]] * 3, [(2, 0, 1)])]:
        schedule = RIVALS[name](problem)
        assert (schedule.method, check(schedule)) == (name, [])
        for factor in (1e-6, 1 / 3):
            other = RIVALS[name](scaled(problem, factor))
            assert other.device.tolist() == schedule.device.tolist()
            assert other.makespan == pytest.approx(schedule.makespan * factor, rel=1e-12)


def plain_pairs(problem, by_finish):
    """Look at every ready pair at every step, and at every gap."""
    plan, order = Plan(problem), priority_order(upward_ranks(problem), problem.depth).tolist()

    def key(pair):
        time = plan.times[pair[0]][pair[1]]
        return plan.earliest(*pair) + by_finish * time, order.index(pair[0]), time

    while pairs := plan.legal():
        plan.step(min(pairs, key=key))
    return plan


@pytest.mark.parametrize(("rival", "by_finish"), [(etf, False), (min_min, True)])
def test_pair_heuristics_equal_the_plain_ones(rival, by_finish):
    for problem in PROBLEMS:
        assert_same(rival(problem), plain_pairs(problem, by_finish))


def plain_peft(problem):
    """The paper's table of optimistic costs, by device."""
    plan = Plan(problem)
    links = [(a, b) for a in range(plan.k) for b in range(plan.k) if a != b]

    @functools.cache
    def cost(i, j):
        def through(child, data):
            delay = sum(plan.delay(data, *link) for link in links) / max(len(links), 1)
            times = enumerate(plan.times[child])
            return min(cost(child, w) + time + delay * (w != j) for w, time in times)

        return max((through(*edge) for edge in plan.children[i]), default=0)

    def key(pair):
        i, j = pair
        costs = [cost(i, w) for w in range(plan.k) if plan.times[i][w] < math.inf]
        end = plan.earliest(i, j) + plan.times[i][j] + cost(i, j)
        return -round(sum(costs) / len(costs), 8), problem.depth[i], i, round(end, 8)

    while pairs := plan.legal():
        plan.step(min(pairs, key=key))
    return plan


def test_peft_equals_the_plain_one():
    for problem in PROBLEMS:
        assert_same(peft(problem), plain_peft(problem))


def test_cpop_keeps_what_it_can_of_the_critical_path_on_one_device():
    times = [[1, 2, 9], [5, 1, math.inf], [math.inf, math.inf, 1], [1, 2, math.inf]]
    chain = make_problem(times, [(0, 1, 0), (1, 2, 0), (2, 3, 0)])
    assert cpop(chain).device.tolist() == [1, 1, 2, 1]


def test_single_device_takes_the_quickest_that_can_run_everything():
    times = [[1, 5, 3], [math.inf, 1, 4], [1, 0, 0]]
    platform = Platform.of({"a": 2, "b": 2, "c": 1})
    schedule = single_device(Problem("xyz", times, [2, 1], [1, 0], [9, 9], platform))
    assert (schedule.device.tolist(), schedule.start.tolist()) == ([2, 2, 2], [1, 0, 0])
    assert (schedule.makespan, check(schedule)) == (6, [])


def test_single_device_gives_nothing_when_no_device_can_run_everything():
    assert single_device(make_problem([[1, math.inf], [math.inf, 1]])) is None
