"""The online rules and `evaluate`."""

import itertools
import math

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, Noise, Platform, Problem
from jaxsched.solvers.online import OPPONENTS
from jaxsched.solvers.online.choice import RULES
from tests import reference
from tests.reference import heft_paper, make_problem, random_problem

METHODS = "policy", "heft", *OPPONENTS
DRAWS = 64  # one number of draws, so that each method compiles once
ON_ASSIGNMENT = {"transfers": "on_assignment", "check": True}
# If t2 is queued, the 4 s of its data pass while t1 runs.
OVERLAP = make_problem([[1, math.inf], [math.inf, 5], [math.inf, 1]], [(0, 2, 4)])


def evaluate(problems, methods, noise, **options):
    return jaxsched.evaluate(problems, methods, noise, draws=DRAWS, max_failures=4, **options)


def untied(seed):
    """Times that are not whole numbers, so that no rule meets a tie."""
    problem, rng = random_problem(seed, (10, 30), (2, 4), shortest=1), np.random.default_rng(seed)
    times = problem.class_times * rng.uniform(1, 1.2, problem.class_times.shape)
    edges = problem.source, problem.target, problem.data
    return Problem(problem.ids, times, *edges, problem.platform)


def ranks(twin):
    links = [(a, b) for a in range(twin.k) for b in range(twin.k) if a != b]

    def rank(task):
        own = np.mean([time for time in twin.times[task] if time < math.inf])
        hops = (
            np.mean([twin.delay(data, *link) for link in links]) + known[child]
            for child, data in twin.children[task]
        )
        return own + max(hops, default=0)

    known = {}
    while len(known) < twin.n:
        for task in set(range(twin.n)) - set(known):
            if all(child in known for child, _ in twin.children[task]):
                known[task] = rank(task)
    return known


def plain_critical_path(problem):
    twin = reference.Dispatch(problem)
    rank = ranks(twin)
    while pairs := [pair for pair in twin.legal() if pair]:
        task = max(pairs, key=lambda pair: rank[pair[0]])[0]
        ends = {
            j: max(twin.now, twin.arrival(i, j)) + twin.times[i][j] for i, j in pairs if i == task
        }
        twin.step((task, min(ends, key=ends.get)))
    return twin.makespan()


def plain_dmdas(problem):
    twin = reference.Dispatch(problem)
    rank, home, held = ranks(twin), {}, {}
    while legal := twin.legal():
        free = [
            twin.finish[twin.running[j]] if j in twin.running else twin.now for j in range(twin.k)
        ]
        for task, j in home.items():
            free[j] += 0 if task in twin.device else held[task]
        new = {task for task, _ in twin.pairs(twin.ended, range(twin.k))} - set(home)
        for task in sorted(new, key=rank.get, reverse=True):
            pushed = max((twin.finish[parent] for parent, _ in twin.parents[task]), default=0)
            arrivals = [max(twin.arrival(task, j), pushed) for j in range(twin.k)]
            ends = np.maximum(free, arrivals) + twin.times[task]
            j = home[task] = int(np.argmin(ends + arrivals))
            held[task], free[j] = ends[j] - free[j], ends[j]
        own = [pair for pair in legal if pair and home[pair[0]] == pair[1]]
        twin.step(min(own, key=lambda pair: (pair[1], -rank[pair[0]]), default=None))
    return twin.makespan()


def plain_heft(problem):
    return reference.plain_heft(problem).makespan()


@pytest.mark.parametrize(
    ("method", "plain"),
    [
        ("critical-path", plain_critical_path),
        ("dmdas", plain_dmdas),
        ("heft", plain_heft),
        ("replan", plain_heft),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_at_mean_times_a_rule_equals_its_plain_version(method, plain):
    problems = [untied(seed) for seed in range(10)]
    found = evaluate(problems, [method], Noise()).makespans[method][0, :, 0]
    np.testing.assert_allclose(found, list(map(plain, problems)), rtol=1e-5)


def test_dmdas_queues_ahead_weighs_transfers_and_prefers_data_that_has_come():
    inf = math.inf
    # t1 would end at 5 on the other device and at 6 here, but the transfer counts twice.
    weighed = make_problem([[1, inf], [5, 1]], [(0, 1, 3)])
    # At 2, t2 and t3 are queued with one rank, and only the data of t3 has come.
    tied = make_problem([[1, inf], [inf, 2], [inf, 1], [inf, 1]], [(0, 2, 2), (0, 3, 0.5)])
    found = evaluate([OVERLAP, weighed], ["dmdas"], Noise(), **ON_ASSIGNMENT).makespans["dmdas"]
    np.testing.assert_allclose(found[0, :, 0], [6, 6], rtol=1e-5)
    assert evaluate(tied, ["dmdas"], Noise()).makespans["dmdas"][0, 0, 0] == pytest.approx(4)


@pytest.mark.parametrize("method", ["policy", "heft", "replan", "critical-path"])
def test_with_transfers_on_assignment_a_method_queues_by_default(method):
    assert evaluate(OVERLAP, [method], Noise(), **ON_ASSIGNMENT).makespans[method].max() < 6.001
    noise = Noise(cv=0.5, stragglers=1.0, failures=3.0)
    assert evaluate(untied(0), [method], noise, **ON_ASSIGNMENT).completed.all()


def test_the_shipped_policy_queues_nothing_where_transfers_are_brief():
    problem, noise = untied(0), Noise(cv=0.5)
    for scale, is_same in ((1e-3, True), (1, False)):
        scaled = problem.replace(
            data=problem.data * scale, platform=problem.platform.replace(latency=0)
        )
        without, default = (
            evaluate(scaled, ["policy"], noise, **ON_ASSIGNMENT, queue=queue).makespans["policy"]
            for queue in (0, None)
        )
        assert (without == default).all() == is_same


def test_without_queues_data_leaves_only_for_an_idle_device():
    found = evaluate(OVERLAP, ["dmdas"], Noise(), **ON_ASSIGNMENT, queue=0).makespans["dmdas"]
    assert found[0, 0, 0] == pytest.approx(5 + 4 + 1)


def test_no_two_rules_can_share_a_compilation():
    structures = [jax.tree.structure(rule()) for rule in RULES.values()]
    assert not any(a == b for a, b in itertools.combinations(structures, 2))


def test_work_is_stolen_only_by_a_device_with_none():
    # The chain stays where its data is. The other device takes one of the two long tasks.
    chain = make_problem([[1, 1]] * 4, [(i, i + 1, 50) for i in range(3)])
    fork = make_problem([[1, 1], [10, 10], [9, 9]], [(0, 1, 2), (0, 2, 2)])
    found = evaluate([chain, fork], ["stealing"], Noise()).makespans["stealing"][0, :, 0]
    np.testing.assert_allclose(found, [4, 1 + 2 + 9], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_every_trace_passes_the_checker_whatever_fails(method):
    noise = Noise(cv=0.5, stragglers=1.0, failures=3.0, permanent=0.3)
    problems = [random_problem(seed, (8, 25), (2, 4)) for seed in range(3)] + [heft_paper()]
    found = evaluate(problems, [method], noise, check=True).makespans[method][0]
    assert 0 < np.isinf(found).mean() < 0.7
    repaired = evaluate(problems, [method], Noise(cv=0.5, failures=3.0), check=True)
    assert repaired.completed.all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_the_dense_form_gives_the_same_runs(method):
    noise = Noise(cv=0.5, stragglers=1.0, failures=2.0, permanent=0.2)
    problems = [untied(seed) for seed in range(2)]
    indexed = evaluate(problems, [method], noise).makespans[method][..., :4]
    with jaxsched.use_ops("dense"):  # a CPU is slow at it, so it gets only the first draws
        dense = jaxsched.evaluate(problems, [method], noise, draws=4, max_failures=4)
    assert np.isfinite(indexed).mean() > 0.5
    np.testing.assert_allclose(dense.makespans[method], indexed, rtol=1e-4)


def test_methods_meet_the_same_draws():
    serial = make_problem([[3], [4], [5]], [(0, 1, 0)])
    found = evaluate(serial, METHODS, Noise(cv=0.4, stragglers=1.0)).makespans
    assert found["heft"].std() > 1
    for method in METHODS:
        np.testing.assert_allclose(found[method], found["heft"], rtol=1e-5)


def test_the_straggler_is_each_device_in_turn():
    pinned = make_problem([[4, math.inf], [math.inf, 1]])
    noise = Noise(stragglers=1.0, straggler_factor=5.0, straggler_onset=0.0)
    found = evaluate(pinned, ["heft"], noise).makespans["heft"][0, 0]
    np.testing.assert_allclose(found, [20, 5] * (DRAWS // 2), rtol=1e-5)


def test_the_shipped_policy_beats_replay_and_no_method_beats_the_optimum():
    rng, platform = np.random.default_rng(0), Platform.of({"cpu": 2, "gpu": 1})
    edges = [0, 0, 1, 2, 3, 4], [2, 3, 4, 5, 6, 7], np.zeros(6)
    ids = list("abcdefghi")
    problems = [Problem(ids, rng.uniform(1, 9, (9, 2)), *edges, platform) for _ in range(12)]
    summary = evaluate(problems, [*METHODS, "optimal"], Noise(exponential=1.0)).summary()["methods"]
    for method in METHODS:
        assert summary[method]["confidence_interval"][1] > summary["optimal"]["mean_makespan"]
    assert summary["policy"]["gap_to_optimal"] < 0.1
    assert summary["policy"]["against"]["heft"]["ratio"] < 1
    assert summary["policy"]["against"]["heft"]["p_value"] < 0.01


def test_noise_must_be_a_noise():
    with pytest.raises(InputError, match="must be a Noise"):
        evaluate(heft_paper(), METHODS, 0.3)


def test_a_cap_below_the_mean_number_of_failures_is_named():
    with pytest.warns(jaxsched.InputWarning, match="only its first 4 failures"):
        evaluate(heft_paper(), ["heft"], Noise(failures=10.0))
