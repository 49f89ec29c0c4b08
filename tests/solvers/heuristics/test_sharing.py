"""The list heuristics with resources and releases."""

import csv

import numpy as np
import pytest

import jaxsched
from jaxsched.problem import Platform, check, lower_bound
from jaxsched.solvers import HEURISTICS
from jaxsched.solvers.heuristics.single_device import single_device
from tests.reference import random_problem
from tests.resource_problems import independent, need, resource_problem, with_odd_numbers


def starts(method, problem):
    return jaxsched.schedule(problem, method).start.tolist()


def all_pass_the_checker(problem):
    for method in (*HEURISTICS.values(), single_device):
        if schedule := method(problem):
            assert check(schedule) == [], (problem, method)
            assert schedule.makespan >= lower_bound(problem)
            assert schedule.mean_completion >= lower_bound(problem, "mean-completion")


def test_every_method_passes_the_checker():
    for seed in range(15):
        all_pass_the_checker(resource_problem(seed))
    for seed in range(5):
        all_pass_the_checker(random_problem(seed))


@pytest.mark.slow
def test_the_same_on_many_larger_problems():
    for seed in range(100, 220):
        problem = resource_problem(seed, (5, 30), (1, 5))
        all_pass_the_checker(with_odd_numbers(problem, seed) if seed % 2 else problem)


@pytest.mark.parametrize("method", HEURISTICS)
def test_with_free_links_one_core_a_device_is_the_plain_problem(method):
    for seed in range(5):
        plain = random_problem(seed, (8, 14), (2, 3), shortest=1)
        plain = plain.replace(platform=plain.platform.replace(bandwidth=np.inf, latency=0))
        cored = plain.replace(platform=plain.platform.replace(capacity={"cores": 1}))
        assert starts(method, cored) == starts(method, plain), seed


@pytest.mark.parametrize("method", HEURISTICS)
def test_the_unit_of_time_changes_nothing(method):
    for seed in range(5):
        problem = resource_problem(seed, (10, 20))
        tenth = problem.replace(
            class_times=problem.class_times / 10,
            data=problem.data / 10,
            release=problem.release / 10,
            platform=problem.platform.replace(latency=problem.platform.latency / 10),
        )
        assert np.multiply(starts(method, tenth), 10) == pytest.approx(starts(method, problem))


@pytest.mark.parametrize("method", HEURISTICS)
def test_room_stays_reserved_for_a_task_that_has_no_other_device(method):
    problem = independent([1, 1], {}).replace(
        platform=Platform.of({"gpu": 1, "cpu": 1}, capacity={"memory": [10, np.inf]}),
        class_times=[[1, 5], [1, np.inf]],
        source=[0],
        target=[1],
        data=[0],
        keeps={"memory": 6},
    )
    assert jaxsched.schedule(problem, method).device.tolist() == [1, 0]


def test_the_serial_scheme_waits_where_the_parallel_one_does_not():
    # t1 needs both cores, and t2 follows it. t3 is long, and could start at once.
    edges = {"source": [0, 1], "target": [1, 2], "data": [0, 0]}
    problem = independent([1, 1, 9, 5], {"cores": 2}, needs={"cores": [1, 2, 1, 1]})
    assert starts("serial-lft", problem.replace(**edges)) == [0, 1, 2, 2]
    assert starts("parallel-lft", problem.replace(**edges)) == [0, 5, 6, 0]


def test_fifo_goes_by_arrival_and_sjf_by_core_seconds():
    needs = {"cores": [4, 4, 3, 3]}
    problem = independent([3, 4, 5, 6], {"cores": 4}, needs=needs, release=[0, 2, 3, 1])
    assert starts("fifo", problem) == [0, 9, 13, 3]
    assert starts("sjf", problem) == [0, 8, 3, 12]


def test_a_task_that_does_not_fit_is_skipped():
    problem = independent([5, 1, 1], {"cores": 4}, needs={"cores": [3, 2, 1]}, release=[0, 1, 2])
    assert starts("fifo", problem) == [0, 5, 2]


def test_fair_share_equalises_dominant_shares():
    # The example of Ghodsi et al.: three tasks of the first job run beside two of the second.
    needs = {"cores": [1] * 5 + [3] * 5, "memory": [4] * 5 + [1] * 5}
    problem = independent([1] * 10, {"cores": 9, "memory": 18}, needs=needs, job=[*"aaaaabbbbb"])
    at_once = np.equal(starts("fair-share", problem), 0)
    assert (at_once[:5].sum(), at_once[5:].sum()) == (3, 2)


def test_tetris_takes_the_task_that_suits_the_free_room():
    # Beside t0, cores are scarce and memory is not. Only one more task fits.
    needs = {"cores": [6, 4, 1], "memory": [1, 2, 8]}
    problem = independent([9, 2, 1], {"cores": 10, "memory": 10}, needs=needs, release=[0, 1, 1])
    assert starts("tetris", problem) == [0, 2, 1]
    assert starts("fifo", problem) == [0, 1, 3]


def plain_scheme(problem, method):
    """Each scheme by its textbook definition, in unit steps on one device."""
    times, n = problem.times[:, 0].astype(int).tolist(), problem.num_tasks
    edges = list(zip(problem.source.tolist(), problem.target.tolist(), strict=True))
    after, start = [0] * n, {}
    for a, b in sorted(edges, key=lambda edge: -problem.depth[edge[0]]):
        after[a] = max(after[a], times[b] + after[b])

    def fits(task, moment):
        running = [task, *(i for i in start if start[i] <= moment < start[i] + times[i])]
        limits = problem.platform.capacity.items()
        return all(sum(need(problem, i, name) for i in running) <= most for name, (most,) in limits)

    def can_start(task, now):
        parents = [a for a, b in edges if b == task]
        ready = all(a in start and start[a] + times[a] <= now for a in parents)
        room = all(fits(task, now + step) for step in range(times[task]))
        return ready and now >= problem.release[task] and room

    order = sorted(range(n), key=lambda i: (-after[i], problem.depth[i], i))
    tries = [(task, now) for task in order for now in range(sum(times) + 6)]
    for task, now in tries if method == "serial-lft" else sorted(tries, key=lambda pair: pair[1]):
        if task not in start and can_start(task, now):
            start[task] = now
    return [start[task] for task in range(n)]


@pytest.mark.parametrize("method", ["serial-lft", "parallel-lft"])
def test_the_schemes_agree_with_their_definitions(method):
    for seed in range(15):
        graph, rng = random_problem(seed, (6, 14), (1, 1), shortest=1), np.random.default_rng(seed)
        cores, memory, release = rng.integers(6, size=(3, graph.num_tasks))
        platform = graph.platform.replace(capacity={"cores": 6, "memory": 8})
        needs = {"cores": cores, "memory": memory}
        problem = graph.replace(platform=platform, needs=needs, release=release)
        assert starts(method, problem) == plain_scheme(problem, method), seed


def test_the_single_device_is_one_with_room_for_everything():
    problem = independent([1] * 4, {"cores": 2, "memory": [3, 4]}, 2, keeps={"memory": 1})
    schedule = single_device(problem)
    assert (schedule.device.tolist(), schedule.makespan) == ([1] * 4, 2)
    assert single_device(problem.replace(keeps={"memory": 1.5})) is None


def test_the_single_device_does_not_hold_early_tasks_back_for_a_late_one():
    assert single_device(independent([1, 5], {}, release=[9, 0])).start.tolist() == [9, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "bound"), [("j30", 0.9), ("tpch50", 0.866)])
def test_public_references_lie_between_the_bound_and_the_rule(shared, suite, bound):
    with (shared / "instances/reference.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["set"] == suite]
    problems = [jaxsched.load(shared / "instances" / row["file"]) for row in rows]
    references = np.array([float(row["reference"]) for row in rows])
    bounds = [lower_bound(problem) for problem in problems] / references
    rule = [jaxsched.schedule(problem, "parallel-lft").makespan for problem in problems]
    assert bounds.max() <= 1
    assert bound <= bounds.mean() <= np.mean(rule / references) < 1.1
