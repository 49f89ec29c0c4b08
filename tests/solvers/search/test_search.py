import os
import signal
from dataclasses import replace
from unittest.mock import Mock

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, Platform, Problem, solvers
from jaxsched.solvers import decode
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.search import chains, strategy
from jaxsched.solvers.search.improve import annealing_chains, improve
from jaxsched.solvers.search.scalar import counting_sort
from tests.reference import heft_paper, make_problem, optimum, peft_paper, random_problem, scaled

MEDIUM = random_problem(1, tasks=(100, 100), devices=(4, 4), shortest=1)


def search(problem, **options):
    return jaxsched.schedule(problem, **{"policy": "none", "iterations": 4000} | options)


def test_the_papers_optima():
    assert [search(p, iterations=20_000).makespan for p in (heft_paper(), peft_paper())] == [
        73,
        113,
    ]


def test_tiny_problems_are_solved_exactly():
    for seed in range(30):
        problem = random_problem(seed, tasks=(4, 5), devices=(2, 3))
        assert search(problem).makespan == optimum(problem)


def test_each_chains_own_schedule_is_feasible(monkeypatch):
    """Re-timing would hide a pass that broke a rule, so look before it."""
    checked = []

    def unmended(problem, device, start, finish):
        scale = problem.class_times.min(axis=1).mean()
        times = ((t - start.min()).astype(float) * scale for t in (start, finish))
        checked.append(jaxsched.Schedule(problem, device, *times))
        return jaxsched.schedule(problem, "heft")

    monkeypatch.setattr(chains, "retime", unmended)
    for seed in range(15):
        for method in ("search", "random-heft"):
            search(
                random_problem(seed, tasks=(30, 100), devices=(2, 4)), method=method, iterations=300
            )
    assert len(checked) > 20
    assert [fault for schedule in checked for fault in jaxsched.check(schedule, 1e-5)] == []


@pytest.mark.parametrize(
    "method", ["search", "random-heft", pytest.param("sample", marks=pytest.mark.slow)]
)
def test_a_seed_repeats_in_any_unit_and_beats_heft(method):
    options = {"method": method} | (
        {"policy": None, "iterations": 16} if method == "sample" else {}
    )
    first, again, other = (search(MEDIUM, seed=seed, **options) for seed in (1, 1, 2))
    assert first.start.tolist() == again.start.tolist() != other.start.tolist()
    assert first.makespan < jaxsched.schedule(MEDIUM, "heft").makespan
    tiny = search(scaled(MEDIUM, 1e-6), seed=1, **options)
    assert tiny.makespan == pytest.approx(first.makespan * 1e-6)


def test_the_shipped_policy_beats_heft_on_fresh_graphs():
    draw = jaxsched.Generator(jaxsched.Workload())
    problems = [jaxsched.unpack(draw(jax.random.key(seed))) for seed in range(30)]
    ratios = [
        jaxsched.schedule(p, "policy").makespan / jaxsched.schedule(p, "heft").makespan
        for p in problems
    ]
    assert np.mean(ratios) < 0.97


def test_with_no_time_it_is_still_no_worse_than_one_device():
    problem = make_problem([[2, 2]] * 4, [(0, 1, 1), (0, 2, 1), (1, 3, 99), (2, 3, 99)])
    assert jaxsched.schedule(problem, "heft").makespan > 100
    assert jaxsched.schedule(problem, seconds=0).makespan == 8


def test_it_stops_at_the_lower_bound():
    # HEFT gives 7, and 6 is the work bound. Nothing else would end this search.
    problem = Problem("abcde", [[3], [3], [2], [2], [2]], [], [], [], Platform.of(2))
    assert search(problem, iterations=10**12).makespan == 6


def test_ctrl_c_keeps_the_best_so_far():
    seen = []

    def interrupt_once(_, makespan):
        seen.append(makespan)
        if len(seen) == 3:
            os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        schedule = search(MEDIUM, iterations=10**12, on_best=interrupt_once)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert schedule.interrupted and schedule.makespan <= seen[2] * 1.0001 < seen[0]


def test_the_accelerators_batched_path(monkeypatch):
    start = jaxsched.schedule(heft_paper(), "heft")
    # With no padding, a CPU gets through the dense passes far sooner.
    monkeypatch.setattr(
        chains, "bucket", lambda problem, objective: jaxsched.Env.fitting([problem])
    )
    with jaxsched.use_ops("dense"):
        budget = Budget(iterations=20_000)
        assert improve(annealing_chains(start, budget, 0), budget).makespan == 73


def test_counting_sort_is_stable():
    rng = np.random.default_rng(0)
    items, bucket = rng.permutation(50).astype(np.int32), rng.integers(0, 7, 50).astype(np.int32)
    result = jax.jit(counting_sort, static_argnums=4)(items, bucket, 40, 7, 9)
    assert result[:40].tolist() == sorted(items[:40].tolist(), key=lambda item: bucket[item])


def test_a_large_graph_starts_from_samples_of_the_policy(monkeypatch):
    monkeypatch.setattr(strategy, "SAMPLED_TASKS", MEDIUM.num_tasks)
    sampled = search(MEDIUM)
    monkeypatch.setattr(decode.Decoder, "_compile", Mock(return_value=()))
    monkeypatch.setattr(decode.Decoder, "_play", Mock(return_value=solvers.heft(MEDIUM)))
    monkeypatch.setattr(decode.Decoder, "improve", Mock(return_value=sampled))
    monkeypatch.setattr(chains.Chains, "run", lambda *_: None)
    assert (
        jaxsched.schedule(MEDIUM, None, solvers.SHIPPED_POLICY, seconds=1000).makespan
        == sampled.makespan
    )
    assert decode.Decoder.improve.call_args.args[-1] == pytest.approx(400, rel=0.1)


def test_the_shipped_policy_is_left_out_where_annealing_has_ample_passes(monkeypatch):
    monkeypatch.setattr(strategy, "decoder_for", asked := Mock())
    asked.return_value.greedy.return_value = None
    monkeypatch.setattr(chains.Chains, "run", lambda *_: None)

    def is_used(**options):
        asked.reset_mock()
        jaxsched.schedule(MEDIUM, **options)
        return asked.called

    assert not is_used() and not is_used(iterations=10**6)
    assert is_used(iterations=100) and is_used(policy=solvers.SHIPPED_POLICY)


@pytest.mark.parametrize("budget", [{"seconds": 0}, {"iterations": 8}])
def test_it_never_returns_a_worse_schedule_than_it_starts_from(budget):
    good = search(MEDIUM, iterations=20_000)
    assert jaxsched.schedule(MEDIUM, policy="none", **budget).makespan > good.makespan
    found = jaxsched.schedule(MEDIUM, policy="none", start=good, **budget)
    assert found.makespan <= good.makespan and jaxsched.check(found) == []


def test_it_improves_on_the_schedule_that_it_starts_from():
    fair = search(MEDIUM, iterations=400)
    assert search(MEDIUM, start=fair).makespan < fair.makespan


def test_a_start_that_does_not_fit_is_refused():
    good = jaxsched.schedule(MEDIUM, "heft")
    early = replace(good, start=good.start / 2, finish=good.finish / 2)
    for problem, method, start, message in [
        (MEDIUM, "search", early, "to start from is infeasible"),
        (heft_paper(), "search", good, "other tasks or devices"),
        (MEDIUM, "heft", good, "only the search starts from a schedule"),
    ]:
        with pytest.raises(InputError, match=message):
            jaxsched.schedule(problem, method, start=start)
