import json
from dataclasses import replace
from pathlib import Path

import pytest

import jaxsched
from jaxsched.problem import Outage
from tests.traces import GPU1, hand_trace

TRACE = hand_trace()


@pytest.fixture
def check(cli):
    """Check a trace, after replacing some text in its file."""

    def run(*words, trace=TRACE, old="", new=""):
        jaxsched.save(trace.problem, "graph.json")
        jaxsched.save_trace(trace, "run.json")
        Path("run.json").write_text(Path("run.json").read_text().replace(old, new))
        return cli("check", "graph.json", "run.json", *words)

    return run


def test_a_good_trace(check):
    result = check()
    assert result.status == 0
    assert "feasible, makespan 15, 2 aborted attempts, 2 outages, 1 slowdown" in result.out
    verdict = json.loads(check("--json").out)
    assert (verdict["complete"], verdict["makespan"], verdict["lower_bound"]) == (True, 15, None)


def test_an_incomplete_trace_says_so(check):
    outages = [*TRACE.outages, Outage(GPU1, 5)]
    lost = replace(TRACE, attempts=TRACE.attempts[:3], outages=outages, complete=False)
    assert "feasible, incomplete after 2 tasks" in check(trace=lost).out
    verdict = json.loads(check("--json", trace=lost).out)
    assert (verdict["feasible"], verdict["complete"], verdict["makespan"]) == (True, False, None)
    assert check(trace=lost, old='"makespan": null', new='"makespan": 7').status == 1


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"end": 6.0', '"end": 6.1', "but it is down from 5 to 6.1"),
        ('"makespan": 15.0', '"makespan": 14', "the makespan is given as 14, but it is 15"),
        ('"id": "d"', '"id": "z"', "attempts[6]: the graph has no task 'z'"),
    ],
)
def test_a_bad_trace_exits_with_1(check, old, new, fault):
    result = check(old=old, new=new)
    assert result.status == 1 and "infeasible, 1 fault" in result.out and fault in result.out


def test_an_unreadable_trace_exits_with_2(check):
    result = check(old='"work"', new='"time"')
    assert (result.status, result.out) == (2, "")
    assert "run.json: attempts[0]: 'work' is missing" in result.err


def test_the_tolerance_allows_for_float32_and_can_be_set(check):
    nudge = {"old": '"work": 3.0', "new": '"work": 3.0001'}
    assert check(**nudge).status == 0
    strict = check("--tolerance", 1e-9, **nudge)
    assert strict.status == 1 and "feasible with --tolerance 1e-05" in strict.err


def test_a_trace_names_the_devices_where_the_graph_does_not(cli):
    Path("one.dot").write_text("digraph { a [Weight=1] }")
    attempt = {"id": "a", "device": "cpu5", "assigned": 0, "start": 0, "finish": 2, "work": 2}
    Path("run.json").write_text(json.dumps({"attempts": [attempt]}))
    result = cli("check", "one.dot", "run.json")
    assert result.status == 0 and "6 devices" in result.out
