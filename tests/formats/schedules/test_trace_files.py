import json
import re
from dataclasses import replace
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

import jaxsched
from jaxsched import InputError
from jaxsched.problem import Attempt, Outage
from tests.traces import hand_trace

TRACE = hand_trace()


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.fixture
def saved(tmp_path):
    jaxsched.save_trace(TRACE, tmp_path / "run.json")
    return tmp_path / "run.json"


@pytest.mark.parametrize("changes", [{}, {"complete": False, "transfers": "on_assignment"}])
def test_a_trace_reads_back_exactly(tmp_path, changes):
    trace, path = replace(TRACE, **changes), tmp_path / "run.trace.json"
    jaxsched.save_trace(trace, path)
    assert strict_json(path)["outages"][1] == {"device": 1, "start": 6.2, "end": None}
    loaded = jaxsched.load_trace(path, trace.problem)
    for name in ("attempts", "outages", "slowdowns", "transfers", "complete"):
        assert getattr(loaded, name) == getattr(trace, name)


@pytest.mark.parametrize("start", [nan, 7])
def test_numpy_scalars_are_written_and_a_start_that_never_came_is_null(saved, start):
    attempt = Attempt(*np.int32([4, 1]), *np.float32([6, start, 6.5, 2]), np.True_)
    outage = Outage(np.int32(1), np.float32(6.5), np.float32(inf))
    jaxsched.save_trace(replace(TRACE, attempts=[attempt], outages=[outage]), saved)
    times = {"assigned": 6, "start": None, "finish": 6.5, "work": 2}
    assert strict_json(saved)["attempts"] == [{"id": "e", "device": 1, **times, "aborted": True}]


def test_devices_go_by_name_and_an_odd_file_reads_like_a_clean_one(saved):
    document = strict_json(saved)
    document["devices"].reverse()
    for entry in document["attempts"] + document["outages"]:
        entry["device"] = 2 - entry["device"]
    document["slowdowns"] = [{"Device": "CPU0", "Start": "4", "Factor": 3}]
    saved.write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    loaded = jaxsched.load_trace(saved, TRACE.problem)
    assert (loaded.attempts, loaded.outages) == (TRACE.attempts, TRACE.outages)
    assert loaded.slowdowns == TRACE.slowdowns


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trace/1", "trace/2", "format is 'jaxsched-trace/2'"),
        ("on_finish", "never", "transfers is 'never'"),
        ('"complete": true', '"complete": "no"', "complete is 'no'; it must be true or false"),
        ('"id": "b"', '"id": "z"', "attempts[1]: the graph has no task 'z'"),
        ('"start": 12.0', '"start": null', "attempts[6]: 'start' is missing"),
        ('"factor": 3.0', '"factor": "x"', "slowdowns[0].factor is 'x'"),
        ('"outages": [{"device": 1', '"outages": [{"device": 9', "outages[0] is on device 9"),
        ("}]}", "", "cut off"),
    ],
)
def test_a_bad_file_is_named_with_the_place(saved, old, new, message):
    saved.write_text(saved.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"run.json: .*{re.escape(message)}"):
        jaxsched.load_trace(saved, TRACE.problem)


def test_traces_and_schedules_are_not_taken_for_each_other(saved):
    with pytest.raises(InputError, match="read it with load_trace"):
        jaxsched.load_schedule(saved, TRACE.problem)
    jaxsched.save_schedule(jaxsched.schedule(TRACE.problem, "heft"), saved)
    with pytest.raises(InputError, match="read it with load_schedule"):
        jaxsched.load_trace(saved, TRACE.problem)
    with pytest.raises(InputError, match=r"must end in \.json, \.svg or \.png"):
        jaxsched.save_trace(TRACE, saved.with_suffix(".csv"))


def test_the_example_in_the_docs_passes(tmp_path):
    page = (Path(__file__).parents[3] / "docs/formats.md").read_text(encoding="utf-8")
    for name, format in (("tiny.json", "jaxsched/1"), ("run.json", "jaxsched-trace/1")):
        (tmp_path / name).write_text(re.search(f'{{"format": "{format}"[^`]*', page)[0])
    trace = jaxsched.load_trace(tmp_path / "run.json", jaxsched.load(tmp_path / "tiny.json"))
    assert (jaxsched.check_trace(trace), trace.makespan) == ([], 11)
