import os
import signal
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from jaxsched.solvers.search.revision import revise

import jaxsched
from jaxsched import Platform, Problem, solvers
from jaxsched.solvers import decode
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.search import chains
from jaxsched.solvers.search.improve import improve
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


@pytest.mark.parametrize("method", ["search", "random-heft", "sample"])
def test_a_seed_repeats_in_any_unit_and_beats_heft(method):
    options = {"method": method} | (
        {"policy": None, "iterations": 64} if method == "sample" else {}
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
        assert improve(start, Budget(iterations=20_000), 0).makespan == 73


def test_counting_sort_is_stable():
    rng = np.random.default_rng(0)
    items, bucket = rng.permutation(50).astype(np.int32), rng.integers(0, 7, 50).astype(np.int32)
    result = jax.jit(counting_sort, static_argnums=4)(items, bucket, 40, 7, 9)
    assert result[:40].tolist() == sorted(items[:40].tolist(), key=lambda item: bucket[item])


def test_revising_passes_shorten_a_schedule_from_either_end():
    start, reported = jaxsched.schedule(MEDIUM, "heft"), []
    budget = Budget(1000, on_best=lambda _, cost: reported.append(cost))
    decoder = decode.Decoder(MEDIUM, jaxsched.load_policy(solvers.SHIPPED_POLICY), budget)
    found = revise(decoder, start, budget, 0, 1000)
    assert decoder.can_revise and jaxsched.check(found) == []
    assert found.makespan < 0.95 * start.makespan
    assert found.makespan <= reported[-1] * (1 + 1e-5)


def test_a_large_graph_starts_from_samples_of_the_policy(monkeypatch):
    monkeypatch.setattr(solvers, "SAMPLED_TASKS", MEDIUM.num_tasks)
    monkeypatch.setattr(decode.Decoder, "can_revise", False)
    sampled = search(MEDIUM)
    monkeypatch.setattr(decode.Decoder, "improve", Mock(return_value=sampled))
    monkeypatch.setattr(chains.Chains, "run", lambda *_: None)
    assert jaxsched.schedule(MEDIUM, seconds=1000).makespan == sampled.makespan
    assert decode.Decoder.improve.call_args.args[-1] == pytest.approx(400, rel=0.1)
