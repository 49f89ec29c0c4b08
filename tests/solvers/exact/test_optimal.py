from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from jaxsched.problem import InputError, Platform, Problem
from jaxsched.solvers.exact.bellman import DecisionProcess, backup, value_iteration
from jaxsched.solvers.exact.optimal import optimal_expected_makespan


def problem_of(times, devices, edges=(), data=0.0, **links):
    times = np.array(times, float).reshape(len(times), -1)
    source, target = np.array(edges, int).reshape(-1, 2).T
    ids = [f"t{i}" for i in range(len(times))]
    platform = Platform.of(devices, **links)
    return Problem(ids, times, source, target, np.full(len(source), data), platform)


def by_recursion(problem):
    """Every device apart, and every choice tried."""
    times = problem.times
    parents = [set(problem.source[problem.target == i]) for i in range(len(times))]

    def put(running, device, task):
        return (*running[:device], task, *running[device + 1 :])

    @cache
    def value(done, running):
        if len(done) == len(times):
            return 0.0
        options = []
        for i, j in np.argwhere(np.isfinite(times)).tolist():
            if running[j] is None and i not in done and i not in running and parents[i] <= done:
                after = (done, put(running, j, i)) if times[i, j] else (done | {i}, running)
                options.append(value(*after))
        if busy := [(i, j) for j, i in enumerate(running) if i is not None]:
            later = sum(value(done | {i}, put(running, j, None)) / times[i, j] for i, j in busy)
            options.append((1 + later) / sum(1 / times[i, j] for i, j in busy))
        return min(options)

    return value(frozenset(), (None,) * problem.num_devices)


@pytest.mark.parametrize("devices", [1, 3, 12])
def test_equal_independent_tasks(devices):
    # While `left` tasks remain, min(left, devices) of them race.
    expected = sum(2 / min(left, devices) for left in range(1, 10))
    assert optimal_expected_makespan(problem_of([2] * 9, devices)) == pytest.approx(expected)


def test_a_chain_runs_each_task_on_its_best_device():
    times = np.random.default_rng(0).uniform(1, 9, (20, 2))
    problem = problem_of(times, {"cpu": 2, "gpu": 1}, [(i, i + 1) for i in range(19)])
    assert optimal_expected_makespan(problem) == pytest.approx(times.min(axis=1).sum())


@pytest.mark.parametrize(("slow", "expected"), [(1.2, 1 + 1.2 - 1.2 / 2.2), (10, 2)])
def test_a_slow_device_is_used_only_if_that_beats_waiting(slow, expected):
    problem = problem_of([[1, slow]] * 2, {"fast": 1, "slow": 1})
    assert optimal_expected_makespan(problem) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(25))
def test_agrees_with_plain_recursion(seed):
    random = np.random.default_rng(seed)
    devices = [{"a": 2}, {"a": 2, "b": 1}, {"a": 1, "b": 1, "c": 1}][seed % 3]
    n = int(random.integers(1, 7))
    times = random.uniform(0.2, 5, (n, len(devices))) * (random.random((n, len(devices))) > 0.2)
    times[:, 1:][random.random((n, len(devices) - 1)) < 0.3] = np.inf
    label = random.permutation(n)
    edges = [(label[i], label[j]) for j in range(n) for i in range(j) if random.random() < 0.3]
    problem = problem_of(random.permuted(times, axis=1), devices, edges)
    assert optimal_expected_makespan(problem) == pytest.approx(by_recursion(problem))


@pytest.mark.parametrize("links", [{"data": 3}, {"latency": 3}], ids=["data", "latency"])
def test_communication_is_refused_unless_there_is_one_device(links):
    with pytest.raises(InputError, match="communication, but edge 't0' -> 't1' takes up to 3"):
        optimal_expected_makespan(problem_of([1, 2], 2, [(0, 1)], **links))
    assert optimal_expected_makespan(problem_of([1, 2], 1, [(0, 1)], **links)) == pytest.approx(3)


@pytest.mark.parametrize(
    ("tasks", "classes", "message"),
    [(21, 1, "at most 20 tasks, not 21"), (14, 4, "too many states"), (20, 8, "too many states")],
)
def test_large_problems_are_refused(tasks, classes, message):
    problem = problem_of(np.ones((tasks, classes)), dict.fromkeys("abcdefgh"[:classes], 1))
    with pytest.raises(InputError, match=message):
        optimal_expected_makespan(problem)


@pytest.mark.parametrize("discount", [0, 0.5, 0.999])
def test_value_iteration_finds_the_best_of_all_policies(discount):
    random = np.random.default_rng(1)
    first, cost, chances = np.array([0, 1, 4, 6, 8]), random.random(8), random.random((8, 4)) ** 4
    chances /= chances.sum(axis=1, keepdims=True)
    process = DecisionProcess(first, cost, csr_array(chances), discount)
    policies = map(list, product(*map(range, first[:-1], first[1:])))
    best = np.min(
        [np.linalg.solve(np.eye(4) - discount * chances[p], cost[p]) for p in policies], 0
    )
    assert value_iteration(process) == pytest.approx(best, rel=1e-9)
    assert backup(process.part(slice(1, 3)), best) == pytest.approx(best[1:3])
