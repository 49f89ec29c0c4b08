"""The checkers and the bounds, with resources and releases."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from jaxsched.problem import (
    Attempt,
    InputError,
    Outage,
    Platform,
    Schedule,
    Shared,
    Trace,
    check,
    check_trace,
    lower_bound,
)
from jaxsched.problem.bounds import combined, paths, sharing
from jaxsched.problem.bounds.unit import time_unit
from jaxsched.solvers.heuristics.heft import heft
from tests.resource_problems import brute_force, independent, resource_problem, room_left


def at(problem, start, device=0):
    device, start = np.zeros(len(start), int) + device, np.array(start, float)
    return Schedule(problem, device, start, start + problem.class_times[:, 0])


def test_too_many_cores_are_named_with_the_moment():
    problem = independent([4, 4, 4], {"cores": 8}, needs={"cores": [4, 4, 1]})
    assert check(at(problem, [0, 1, 4])) == []
    fault = "'cpu0' has 8 cores, but holds 9 cores at 3, running 't0', 't1', 't2'"
    assert check(at(problem, [0, 1, 3])) == [fault]


def test_a_task_needs_one_core_unless_it_says_otherwise():
    problem = independent([1] * 5, {"cores": 4})
    assert "5 cores at 0, running 't0', 't1', 't2' and 2 more" in check(at(problem, [0] * 5))[0]


def test_a_device_without_cores_runs_one_task_whatever_that_needs():
    problem = independent([2, 2], {"cores": [inf, 64]}, 2, needs={"cores": [0, 64]})
    assert check(at(problem, [0, 2])) == check(at(problem, [0, 0], 1)) == []
    assert check(at(problem, [0, 1])) == ["tasks 't0' and 't1' overlap on 'cpu0' at 1"]


def test_what_is_kept_takes_room_all_the_time():
    amounts = {"needs": {"memory": [50e9, 0]}, "keeps": {"memory": [0, 40e9]}}
    problem = independent([1, 0], {"memory": 80e9}, 2, **amounts)
    assert check(at(problem, [0, 9], [0, 1])) == []
    assert check(at(problem, [0, 9])) == [
        "'cpu0' has 80 GB of memory, but holds 90 GB of memory at 0, running 't0', "
        "with 40 GB of memory kept"
    ]


def test_a_shared_thing_counts_once_on_each_device():
    shared = [Shared("a", {"disk": 6}, [0, 1]), Shared("b", {"disk": 6}, [2])]
    problem = independent([1, 1, 1], {"disk": 10}, 2, shared=shared)
    assert check(at(problem, [0, 1, 2], [0, 0, 1])) == []
    fault = "'cpu1' has 10 of disk, but its tasks keep 12 of disk all the time"
    assert check(at(problem, [0, 1, 2], [0, 1, 1])) == [fault]


def test_rounding_is_no_overload_and_a_zero_time_task_holds_nothing():
    problem = independent([1] * 3 + [0], {"cores": 0.3}, needs={"cores": 0.1})
    assert check(at(problem, [0, 0, 0, 0.5])) == []
    assert check(at(problem.replace(needs={"cores": 0.1 + 1e-10}), [0, 0, 0, 0.5]))
    in_turn = independent([0.1 + 0.2, 1], {"cores": 2}, needs={"cores": 2})
    assert check(at(in_turn, [0, 0.3])) == []


def test_a_brief_overload_within_a_long_task_is_found():
    problem = independent([1e9, 1e-3], {"cores": 2}, needs={"cores": 2})
    assert check(at(problem, [0, 1e9 - 0.01]))


def test_a_start_before_the_release_is_a_fault():
    problem = independent([1], {}, release=5)
    assert check(at(problem, [5])) == []
    assert check(at(problem, [4])) == ["task 't0' starts at 4, before its release at 5"]


def test_the_sweep_agrees_with_a_look_at_every_start():
    verdicts = []
    for seed in range(150):
        problem, rng = resource_problem(seed, (2, 7), (1, 2)), np.random.default_rng(seed)
        device = rng.integers(problem.num_devices, size=problem.num_tasks)
        start, finish = np.sort(rng.integers(9, size=(2, problem.num_tasks)), axis=0) * 1.0
        times = np.tile((finish - start)[:, None], len(problem.platform.class_names))
        problem = problem.replace(class_times=times, source=[], target=[], data=[], release=0)
        fits = True
        for j, room in enumerate(room_left(problem, device)):
            for moment in start:
                running = (device == j) & (start <= moment) & (moment < finish)
                fits &= "cores" in room or running.sum() <= 1
                for name, left in room.items():
                    fits &= (problem.needs.get(name, name == "cores") * running).sum() <= left
        assert (check(Schedule(problem, device, start, finish)) == []) == fits, seed
        verdicts.append(fits)
    assert 30 < sum(verdicts) < 120


def test_an_attempt_holds_its_needs_from_its_assignment():
    problem = independent([2, 2], {"cores": 3}, needs={"cores": 2})
    first = Attempt(0, 0, 0, 0, 2, 2)
    assert check_trace(Trace(problem, [first, Attempt(1, 0, 2, 2, 4, 2)])) == []
    faults = check_trace(Trace(problem, [first, Attempt(1, 0, 1, 2, 4, 2)]))
    assert faults == ["'cpu0' has 3 cores, but holds 4 cores at 1, running 't0', 't1'"]


def test_an_attempt_is_not_assigned_before_its_release():
    trace = Trace(independent([2], {}, release=3), [Attempt(0, 0, 1, 3, 5, 2)])
    assert check_trace(trace) == ["task 't0' on 'cpu0' is assigned at 1, before its release at 3"]


def test_one_outage_aborts_several_attempts_which_then_keep_nothing():
    problem = independent([2] * 3, {"cores": 2, "disk": 10}, 2, keeps={"disk": [4, 4, 9]})
    lost = [Attempt(task, 0, 0, 0, 1, 2, aborted=True) for task in (0, 1)]
    again = [Attempt(task, 1, 1, 1, 3, 2) for task in (0, 1)]
    trace = Trace(problem, [*lost, *again, Attempt(2, 0, 3, 3, 5, 2)], [Outage(0, 1, 2)])
    assert check_trace(trace) == []
    crowded = replace(trace, attempts=[*lost, *again, Attempt(2, 1, 3, 3, 5, 2)])
    assert "its tasks keep 17 of disk" in check_trace(crowded)[0]


@pytest.mark.parametrize(
    ("amounts", "believed"),
    [
        ({"keeps": {"memory": [6, 6]}}, True),
        ({"keeps": {"memory": [6, 4]}}, False),
        ({"needs": {"memory": [1, 12]}}, True),
        ({"needs": {"memory": [9, 9]}}, False),
    ],
)
def test_a_run_may_be_incomplete_when_the_devices_left_have_no_room(amounts, believed):
    problem = independent([1, 1], {"memory": [10, 20]}, 2, **amounts)
    trace = Trace(problem, [Attempt(0, 0, 0, 0, 1, 1)], [Outage(1, 0)], complete=False)
    assert (check_trace(trace) == []) == believed


@pytest.mark.parametrize(
    ("times", "needs", "release", "bound"),
    [
        ([4] * 10, 2, 0, 8),  # the work
        ([4] * 10 + [1], 2, [5] * 10 + [0], 13),  # the work that comes late
        ([3, 4, 5], 6, 0, 12),  # no two share
        ([5] * 6, 4, 0, 15),  # no three share
        ([1, 1], 1, [0, 2.5], 3.5),
    ],
)
def test_bounds_on_ten_cores(times, needs, release, bound):
    problem = independent(times, {"cores": 10}, needs={"cores": needs}, release=release)
    assert lower_bound(problem) == bound


def test_tasks_that_clash_on_different_resources_run_in_turn():
    needs = {"a": [1, 1, 0], "b": [0, 1, 1], "c": [1, 0, 1]}
    problem = independent([2, 3, 4], {"cores": 3, "a": 1, "b": 1, "c": 1}, needs=needs)
    assert lower_bound(problem) == 9


def test_the_work_is_shared_by_devices_of_different_sizes():
    assert lower_bound(independent([1] * 70, {"cores": [1, 2, 4]}, 3)) == 10


def test_the_unit_of_time_divides_the_releases():
    assert time_unit(independent([2, 4], {}, release=[0, 0.5])) == 0.5


def test_the_mean_completion_bound_lets_a_short_job_interrupt():
    problem = independent([10, 1, 1], {}, release=[0, 1, 1])
    assert lower_bound(problem, "mean-completion") == (12 + 1 + 2) / 3
    roomy = problem.replace(platform=Platform.of(1, capacity={"cores": 3}))
    assert lower_bound(roomy, "mean-completion") == (10 + 1 + 1) / 3
    with pytest.raises(InputError, match="unknown objective 'mean'"):
        lower_bound(problem, "mean")


def test_a_schedules_bound_is_for_its_own_objective():
    schedule = heft(independent([10, 1, 1], {}, release=[0, 1, 1]))
    by_jobs = replace(schedule, objective="mean-completion")
    assert (schedule.cost_bound, by_jobs.cost_bound, by_jobs.cost()) == (12, 5, 31 / 3)
    proved = replace(by_jobs, proven_bound=5.25)
    assert (proved.cost_bound, proved.lower_bound) == (pytest.approx(5.25), 12)


def test_the_bounds_for_large_graphs_never_exceed_the_optimum(monkeypatch):
    monkeypatch.setattr(paths, "MOST_FORK_PAIRS", 0)
    monkeypatch.setattr(combined, "MOST_WINDOW_PAIRS", 0)
    monkeypatch.setattr(sharing, "MOST_ROUNDED_PAIRS", 0)
    tight = 0
    for seed in range(50):
        problem = resource_problem(seed, (2, 4), (1, 2))
        for objective, best in brute_force(problem).items():
            assert lower_bound(problem, objective) <= best * (1 + 1e-12), (seed, objective)
            tight += lower_bound(problem, objective) == pytest.approx(best)
    assert tight > 50
