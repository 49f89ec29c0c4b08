"""The compiled methods on problems with resources and releases."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxsched import (
    Env,
    InputError,
    InputWarning,
    Noise,
    check,
    check_trace,
    evaluate,
    schedule,
    use_ops,
)
from jaxsched.env.engine import live
from jaxsched.env.packing import Sizes
from jaxsched.problem.jobs import OBJECTIVES
from jaxsched.solvers import decode
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.online import JOB_RULES, choice
from jaxsched.solvers.online.replan import Replan
from jaxsched.solvers.search import chains
from jaxsched.solvers.search.improve import annealing_chains, improve
from tests.resource_problems import brute_force, independent, resource_problem

pytestmark = pytest.mark.slow

# A rule is compiled again for each number of draws and each objective.
ONE_COMPILATION = {"draws": 4, "objective": "mean-completion", "check": True}


@pytest.fixture(autouse=True)
def one_bucket(monkeypatch):
    """So that problems with and without each feature share their compilations."""
    usual = decode.bucket

    def bucket(problem, objective="makespan"):
        if Sizes.of(problem).tasks > 16 or problem.name == "plain":
            return usual(problem, objective)
        graph = {"max_tasks": 16, "max_devices": 4, "max_edges": 64, "arrivals": True}
        resources = {"max_resources": 3, "max_keeps": 4, "max_things": 32}
        return replace(usual(problem, objective), **graph, **resources)

    for module in (decode, chains, choice):
        monkeypatch.setattr(module, "bucket", bucket)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_method_passes_the_checker(objective):
    """`schedule` runs the checker itself."""
    for seed in range(40):
        problem = resource_problem(seed, tasks=(4, 14))
        found = {
            method: schedule(problem, method, iterations=200, objective=objective).cost()
            for method in ("heft", "policy", "random-heft", "search")
        }
        assert found["search"] <= min(found["heft"], found["policy"]) + 1e-9, seed
        assert found["random-heft"] <= found["heft"]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_search_finds_small_optima(objective):
    ratios = []
    for seed in range(40):
        problem = resource_problem(seed, tasks=(4, 5), devices=(1, 2), shortest=1)
        found = schedule(problem, policy="none", iterations=2000, objective=objective)
        ratios.append(found.cost() / brute_force(problem)[objective])
    assert min(ratios) > 1 - 1e-9 and np.mean(np.array(ratios) < 1 + 1e-6) >= 0.95


def test_the_accelerators_batched_search_finds_them_too():
    aim, improved = "mean-completion", 0
    for seed in range(10):
        problem = resource_problem(seed, tasks=(4, 5), devices=(1, 2), shortest=1)
        start = schedule(problem, "heft", objective=aim)
        with use_ops("dense"):
            budget = Budget(iterations=600)
            found = improve(annealing_chains(start, budget, 0), budget)
        assert check(found) == [] and found.cost() == pytest.approx(brute_force(problem)[aim]), seed
        improved += found.cost() < start.cost()
    assert improved >= 3


def test_the_search_swaps_what_fills_two_devices():
    keeps, classes = {"memory": 3}, {"classes": ["a", "b"]}
    problem = independent([1, 1], {"memory": 4}, 2, keeps=keeps)
    problem = problem.replace(
        class_times=[[5, 6], [1, 9]], platform=problem.platform.replace(**classes)
    )
    assert schedule(problem, policy="none", iterations=400).makespan == 6


def stream(seed, late_tasks=4, scale=1.0, late=12.0, capacity=None, memory=1):
    """Two jobs that come early, and one that comes `late`, which the arguments vary."""
    rng, sizes = np.random.default_rng(seed), [5, 5, late_tasks]
    job = np.repeat(range(3), sizes)
    times = rng.uniform(1, 9, (16, 2))[: len(job)] * np.where(job == 2, scale, 1)[:, None]
    cores = rng.integers(1, 4, 16)[: len(job)]
    child = np.flatnonzero(np.diff(job) == 0)[::2] + 1
    problem = independent(
        times[:, 0],
        capacity or {},
        2,
        needs={"cores": cores, "memory": np.where(job == 2, memory, 7 - 2 * cores)},
    )
    return problem.replace(
        class_times=times,
        platform=problem.platform.replace(classes=["a", "b"]),
        source=child - 1,
        target=child,
        data=times[child, 0] / 3,
        release=np.array([0, 2, late])[job],
        job=list(map(str, job)),
        name="" if capacity else "plain",
    )


def first_traces(problem, methods, **options):
    traces = {}

    def keep(label, _, trace):
        traces[label] = trace()

    evaluate(problem, methods, Noise(), draws=1, check=True, on_result=keep, **options)
    return traces


@pytest.mark.parametrize(
    ("methods", "capacity", "objective"),
    [
        (("policy", "critical-path", *JOB_RULES), {"cores": 4, "memory": 50}, "mean-completion"),
        (("policy", "dmdas", "stealing", "replan"), None, "makespan"),
    ],
)
def test_no_online_method_sees_a_job_before_it_arrives(methods, capacity, objective):
    def early(seed, **late_job):
        problem = stream(seed, capacity=capacity, **late_job)
        traces = first_traces(problem, methods, objective=objective).items()
        return {
            name: sorted(
                (a.task, a.device, a.assigned) for a in trace.attempts if a.assigned < 11.99
            )
            for name, trace in traces
        }

    for seed in range(8):
        usual = early(seed)
        assert all(len(attempts) >= 3 for attempts in usual.values())
        for other in (
            {"scale": 300.0},
            {"late_tasks": 6, "scale": 0.01},
            {"late": 500.0, "memory": 49},
        ):
            for name, attempts in early(seed, **other).items():
                assert np.array(attempts) == pytest.approx(np.array(usual[name]), abs=1e-3), name


def test_the_rules_equal_their_twins_on_the_host():
    for seed in range(20):
        problem = stream(seed, capacity={"cores": 4})
        problem = problem.replace(data=0 * problem.data)
        for name, trace in first_traces(problem, JOB_RULES, objective="mean-completion").items():
            finish = trace.columns.finish[np.argsort(trace.columns.task)]
            assert finish == pytest.approx(schedule(problem, name).finish, abs=1e-3), (name, seed)


def test_evaluate_compares_by_the_objective():
    problem = independent([4, 1], {"cores": 2}, needs={"cores": 2})
    methods = evaluate(problem, ["sjf", "heft"], objective="mean-completion").summary()["methods"]
    assert [(m["mean_completion"], m["mean_makespan"]) for m in methods.values()] == [
        pytest.approx((3, 5)),
        (4.5, 5),
    ]
    assert methods["sjf"]["ratio_to_heft"] == pytest.approx(3 / 4.5)


def test_a_plan_is_replayed_with_what_it_keeps_under_noise():
    noise = Noise(cv=0.3, failures=1)
    for seed in range(25):
        problem = resource_problem(seed, tasks=(4, 14), releases=False)
        found = evaluate(problem, ["heft"], noise, draws=4, check=True)
        assert np.isfinite(found.makespans["heft"]).all()


@pytest.mark.parametrize("method", ["dmdas", "stealing", "replan"])
def test_the_runtimes_rules_share_devices_and_wait_for_jobs(method):
    # Three of the six tasks fit side by side on each device, and the last job comes at 10.
    needs, release = {"cores": [2] * 7}, [0] * 6 + [10]
    shared = independent([4] * 7, {"cores": 6}, 2, needs=needs, release=release)
    found = evaluate(shared, [method], Noise(), **ONE_COMPILATION)
    assert found.makespans[method] == pytest.approx(14)
    assert found.completions[method] == pytest.approx(4)


def test_a_task_stays_on_the_shared_device_that_freed_it():
    problem = independent([1, 10, 0.5, 1], {"cores": 2}, 2).replace(
        source=[0], target=[3], data=[20]
    )
    assert evaluate(problem, ["stealing"], Noise(), draws=4).makespans["stealing"] == pytest.approx(
        10
    )


def test_replan_does_not_wait_for_a_shared_device_whose_task_is_late():
    problem = independent([10, 5], {"cores": 2}, 2, needs={"cores": 2})
    params = Env.fitting([problem]).pack(problem)

    @jax.jit
    def action(params):
        state = live.assign(live.initial(jax.random.key(0), params, 0.5, False), params, 0, 0, True)
        state = live.settle(state.replace(time=11 / params.scale), params, state.slots)
        return Replan().decide(None, state, params)[1]

    assert action(params) == 1 + 1 * 2 + 1


@pytest.mark.parametrize("method", ["dmdas", "stealing", "replan"])
def test_the_runtimes_rules_pass_the_trace_checker_with_keeps_and_failures(method):
    for seed in range(30):
        problem = resource_problem(seed, tasks=(4, 14))
        problem = problem.replace(job=None)
        noise = Noise(cv=0.3, failures=1)
        found = evaluate(problem, [method], noise, max_failures=4, **ONE_COMPILATION)
        assert np.isfinite(found.makespans[method]).all()


def test_a_method_that_cannot_honour_a_problem_refuses_by_name():
    shared = stream(0, capacity={"cores": 4})
    linked = shared.replace(source=[0], target=[12], data=[0])
    with pytest.raises(InputError, match="'t0' would show it 't12'"):
        evaluate(linked, ["critical-path"])
    with pytest.warns(InputWarning, match="a plan knows each job before it arrives.*: heft"):
        evaluate(shared, ["sjf", "heft"], objective="mean-completion")


def test_releases_may_be_stamps_from_a_log():
    problem, day = stream(3, capacity={"cores": 4}), 1.8e9
    stamped = problem.replace(release=problem.release + day)
    for method in ("policy", "search"):
        plans = [schedule(each, method, iterations=200) for each in (problem, stamped)]
        assert plans[1].finish - day == pytest.approx(plans[0].finish, abs=1e-4)
    usual, late = (
        first_traces(each, ["fifo"], objective="mean-completion")["fifo"]
        for each in (problem, stamped)
    )
    assert late.columns.finish - day == pytest.approx(usual.columns.finish, abs=1e-4)
    assert check_trace(late) == [] and late.problem is stamped
    spread = problem.replace(release=problem.release * day)
    with pytest.warns(InputWarning, match="float32 clock"):
        Env.fitting([spread]).pack(spread)
