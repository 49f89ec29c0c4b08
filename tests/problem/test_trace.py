from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest

import jaxsched
from jaxsched.problem import Attempt, Outage, Platform, Problem, Slowdown, Trace, check_trace
from tests.reference import random_problem
from tests.traces import CPU0, GPU0, GPU1, A, C, hand_trace

GOOD = hand_trace()


def changed(index, trace=GOOD, **fields):
    attempts = list(trace.attempts)
    attempts[index] = attempts[index]._replace(**fields)
    return replace(trace, attempts=attempts)


def plus(**more):
    return replace(GOOD, **{name: [*getattr(GOOD, name), one] for name, one in more.items()})


def alone(attempts, **others):
    """Tasks without edges on one device."""
    count = 1 + max(attempt.task for attempt in attempts)
    problem = Problem("xyz"[:count], np.ones((count, 1)), [], [], [], Platform.of(1))
    return Trace(problem, attempts, **others)


def test_a_run_timed_by_hand_passes_in_any_order():
    assert (check_trace(GOOD, 1e-12), GOOD.makespan) == ([], 15)
    backwards = replace(GOOD, attempts=GOOD.attempts[::-1], outages=GOOD.outages[::-1])
    assert check_trace(backwards, 1e-12) == []


@pytest.mark.parametrize("start", [nan, 6.2, 6.5])
def test_an_attempt_that_never_started_may_say_so_in_several_ways(start):
    assert check_trace(changed(4, start=start)) == []


BAD = {
    "attempt 0 names task 5": changed(0, task=5),
    "attempt 0 names device -1": changed(0, device=-1),
    "'a' on 'cpu0' has a time that is not a finite": changed(0, start=nan),
    "has work -1": changed(0, work=-1),
    "'a' cannot run on 'gpu1'": changed(0, device=GPU1),
    "transfers is 'either'": replace(GOOD, transfers="either"),
    "outage 2 names device 3": plus(outages=Outage(3, 1, 2)),
    "outage 2 ends at 20, before": plus(outages=Outage(GPU1, 21, 20)),
    "slowdown 1 starts at -1": plus(slowdowns=Slowdown(GPU1, -1, 2)),
    "slowdown 1 has the factor 0": plus(slowdowns=Slowdown(GPU1, 1, 0)),
    "'d' never completes": replace(GOOD, attempts=GOOD.attempts[:-1]),
    "'c' completes 2 times": plus(attempts=Attempt(C, GPU1, 10, 10, 12, 2)),
    "incomplete, but every task completes": replace(GOOD, complete=False),
    "incomplete, but 'd'": replace(GOOD, attempts=GOOD.attempts[:-1], complete=False),
    "assigned at -1, before time 0": changed(0, assigned=-1),
    "starts at 0, before it is assigned at 1": changed(0, assigned=1),
    "ends at 6.2, before it is assigned at 6.5": alone(
        [Attempt(0, 0, 6.5, inf, 6.2, 1, True), Attempt(0, 0, 7, 7, 8, 1)],
        outages=[Outage(0, 6.2, 7)],
    ),
    "assigned at 4, before another attempt at it is aborted at 5": changed(3, assigned=4),
    "assigned at 9, but its predecessor 'e' finishes at 10": changed(6, assigned=9),
    "assigned at 2, but its predecessor 'a' finishes at 2.5": changed(2, assigned=2),
    "starts at 11, before its input from 'e' arrives at 12": changed(6, start=11, finish=14),
    "starts at 3, before its input from 'a' arrives at 3.5": changed(2, start=3),
    "'c' and 'e' both hold 'gpu1' at 6.5": changed(5, assigned=6.5),
    "from 7 to 10, but it is down from 8 to 9": plus(outages=Outage(GPU1, 8, 9)),
    "from 7 to 10, but it is down from 8 to 8": plus(outages=Outage(GPU1, 8, 8)),
    "from 5.5 to 6.2, but it is down from 5 to 6": changed(4, assigned=5.5),
    "from 10 to 15, but it is down from 11 for good": plus(outages=Outage(CPU0, 11)),
    "aborted at 4.5, when no outage starts": changed(2, finish=4.5),
    "from 2.5 to 5, which does 1.83333333 of work, but it has 2.5": changed(1, finish=5),
    "from 12 to 16, which does 1.33333333 of work, but it has 1": changed(6, finish=16),
    "aborted after running from 3.5 to 5, which does 1.5 of work": changed(2, work=1),
}


@pytest.mark.parametrize("fault", BAD)
def test_each_fault_is_named_and_nothing_else(fault):
    (found,) = check_trace(BAD[fault])
    assert fault in found


def test_a_task_cannot_follow_a_predecessor_that_was_only_aborted():
    faults = check_trace(replace(GOOD, attempts=[*GOOD.attempts[:5], GOOD.attempts[6]]))
    assert "its predecessor 'e' never completes" in faults[1]


def test_on_assignment_data_leaves_anew_for_each_attempt():
    """The second tries at c and e start at once, though their data is not sent ahead."""
    lazy = replace(GOOD, transfers="on_assignment")
    c, e = check_trace(lazy)
    assert "from 'a' arrives at 6" in c and "from 'a' arrives at 11" in e
    lazy = changed(3, lazy, start=6, work=1)
    lazy = changed(5, lazy, start=11, finish=14)
    assert check_trace(changed(6, lazy, assigned=14, start=16, finish=19)) == []


def test_a_run_is_incomplete_only_if_a_task_has_no_device_left():
    """Only a GPU can run c."""
    stuck = replace(GOOD, attempts=GOOD.attempts[:3], complete=False)
    lost = replace(stuck, outages=[*GOOD.outages, Outage(GPU1, 5)])
    assert (check_trace(lost), lost.makespan, lost.end) == ([], inf, 7)
    assert check_trace(replace(stuck, outages=[*GOOD.outages, Outage(GPU1, 5, 1e9)]))
    assert check_trace(Trace(GOOD.problem, [], [Outage(CPU0, 0)], complete=False)) == []
    assert check_trace(Trace(GOOD.problem, [], [Outage(GPU0, 0)], complete=False))


def test_a_later_slowdown_replaces_an_earlier_one():
    """1 at full speed, 2 at a half, 4 at a quarter and 1 at full speed again."""
    slowdowns = [Slowdown(0, 7, 1), Slowdown(0, 1, 2), Slowdown(0, 3, 4)]
    assert check_trace(alone([Attempt(A, 0, 0, 0, 8, 4)], slowdowns=slowdowns)) == []


def test_only_a_task_without_work_takes_no_room():
    long = Attempt(0, 0, 0, 0, 8, 8)
    assert check_trace(alone([long, Attempt(1, 0, 3, 3, 3, 0)])) == []
    assert check_trace(alone([long, Attempt(1, 0, 3, 3, 3 + 1e-7, 1e-7)]))


def test_a_slowdown_does_not_magnify_rounding_into_a_fault():
    slowdowns = [Slowdown(0, 0.999, 1000)]
    assert check_trace(alone([Attempt(0, 0, 0, 1e-6, 1.999, 1)], slowdowns=slowdowns)) == []
    assert check_trace(alone([Attempt(0, 0, 0, 1e-3, 1.999, 1)], slowdowns=slowdowns))


@pytest.mark.parametrize("seed", range(10))
def test_a_schedule_in_float32_passes_but_not_with_a_task_cut_short(seed):
    plan = jaxsched.schedule(random_problem(seed), "heft")
    work = plan.finish - plan.start
    rounded = (a.astype(np.float32) for a in (plan.start, plan.start, plan.finish, work))
    trace = Trace(plan.problem, list(map(Attempt, range(len(work)), plan.device, *rounded)))
    assert check_trace(trace) == []
    longest = int(work.argmax())
    assert check_trace(changed(longest, trace, finish=plan.finish[longest] - 1e-4 * plan.makespan))


@pytest.mark.parametrize("origin", [0, 1.8e9])
def test_stamps_from_a_log_hide_no_fault(origin):
    def run(*starts, lasts=1):
        moments = origin + np.array(starts)
        return alone([Attempt(i, 0, at, at, at + lasts, 1) for i, at in enumerate(moments)])

    assert check_trace(run(0, 1, 2)) == []
    assert len(check_trace(run(0, 0, 0), 0.9)) == 2
    assert f"both hold 'cpu0' at {origin + 0.999}" in check_trace(run(0, 0.999, 2))[0]
    assert "which does 0.75 of work" in check_trace(run(0, 1, 2, lasts=0.75))[0]


@pytest.mark.parametrize("start", [0, 1e12 - 500])
def test_a_long_attempt_hides_no_fault_of_short_ones(start):
    problem = Problem("xyz", [[1e12], [1], [1]], [1], [2], [0], Platform.of(2))
    short = [Attempt(task, 1, start, start, start + 1, 1) for task in (1, 2)]
    early, overlap = check_trace(Trace(problem, [Attempt(0, 0, 0, 0, 1e12, 1e12), *short]))
    assert "its predecessor 'y' finishes" in early and "both hold" in overlap


def test_a_float32_clock_may_swallow_a_brief_task():
    swallowed = alone([Attempt(0, 0, 0, 0, 100, 100), Attempt(1, 0, 100, 100, 100, 1e-6)])
    assert check_trace(swallowed) == []
    assert check_trace(swallowed, 1e-12)
