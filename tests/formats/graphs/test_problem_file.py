import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxsched
from jaxsched import InputError, Platform, Problem
from jaxsched.problem.errors import LIMITS

EXAMPLES = Path(__file__).parents[3] / "examples" / "graphs"
TINY = {
    "format": "jaxsched/1",
    "name": "tiny",
    "devices": [{"name": "cpu0", "class": "cpu"}, {"name": "gpu0", "class": "gpu"}],
    "tasks": [
        {"id": "load", "time": {"cpu": 2}},
        {"id": "conv", "time": {"cpu": 9, "gpu": 1}},
        {"id": "sum", "time": 1},
    ],
    "edges": [{"from": "load", "to": "conv", "data": 3}, {"from": "conv", "to": "sum"}],
}


def one_task(time):
    return {"tasks": [{"id": "a", "time": time}]}


def with_edge(parent, child, data=0):
    return TINY | {"edges": [*TINY["edges"], {"from": parent, "to": child, "data": data}]}


@pytest.mark.parametrize("respell", [str, str.upper])
def test_the_problem_file(load, respell):
    problem = load(respell(json.dumps(TINY)))
    assert problem.ids == tuple(map(respell, ["load", "conv", "sum"]))
    assert problem.times.tolist() == [[2, math.inf], [9, 1], [1, 1]]
    assert (problem.data.tolist(), problem.notes) == ([3, 0], ())
    assert jaxsched.schedule(problem).makespan == 2 + 3 + 1 + 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_edge("sum", "load"), "cycle: 'load' -> 'conv' -> 'sum' -> 'load'"),
        (with_edge("lod", "sum"), "edges[2]: task 'sum' has the unknown parent 'lod'; did you"),
        (with_edge("load", "sum", -1), "edges[2]: edge 'load' -> 'sum': the data is -1"),
        ({"tasks": TINY["tasks"] * 2}, "tasks[3]: task id 'load' is already used at tasks[0]"),
        (one_task(-2), "tasks[0]: task 'a': the time is -2"),
        (one_task({"gpu": math.nan}), "tasks[0]: task 'a': the time on gpu is nan"),
        (one_task(True), "the time is True"),
        (one_task("1,5"), "write it with a decimal point"),
        (one_task({}), "tasks[0]: task 'a': no device can run it"),
        (one_task({"tpu": 1}) | {"devices": "cpu:2"}, "tasks[0]: no device can run task 'a'"),
        ({"tasks": [{"id": "a"}]}, "tasks[0]: 'time' is missing"),
        ({"tasks": ["a"]}, "tasks[0] is 'a'; it must be an object"),
        ({"tasks": []}, "there are no tasks"),
        (TINY | {"bandwith": 5}, "did you mean 'bandwidth'?"),
        (TINY | {"bandwidth": [[1]]}, "the bandwidth table has 1 row for 2 devices"),
        (TINY | {"format": "jaxsched/4"}, "format is 'jaxsched/4'"),
        ('{"tasks": [\n{"id": "a', "line 2, column 8: the JSON is cut off"),
        ('// mine\n{"tasks": []}', "line 1, column 1: JSON cannot hold comments"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named_with_its_place(refusal, content, message):
    assert message in refusal(content)


def test_a_repeated_edge_keeps_its_largest_data(load):
    problem = load(with_edge("load", "conv", 7), warns="edges[2]: edge 'load' -> 'conv' is repe")
    assert problem.data.tolist() == [7, 0]


def test_unknown_keys_make_one_warning(load):
    tasks = [task | {"owner": "me"} for task in TINY["tasks"]]
    load(TINY | {"tasks": tasks}, warns="tasks[0].owner is an unknown key (and 2 more); ignored")


@pytest.mark.parametrize("what", ["tasks", "edges", "devices"])
@pytest.mark.parametrize("example", ["pipeline.json", "build.dot", "nightly.csv"])
def test_limits_are_named(refusal, monkeypatch, example, what):
    monkeypatch.setitem(LIMITS, what, 1)
    assert f"limit of 1 {what}" in refusal((EXAMPLES / example).read_text())


@st.composite
def problems(draw):
    names = st.text(
        st.sampled_from('aB 1é日"\\\n<&=;,]{#/u0\0\r\x1a\ud800'), min_size=1, max_size=4
    )
    amounts = st.floats(0, 1e150)

    def several(elements, count, **options):
        return draw(st.lists(elements, min_size=count, max_size=count, **options))

    n, k = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    rates = st.floats(1e-150, 1e300) | st.just(math.inf)
    links = (np.reshape(several(values, k * k), (k, k)) for values in (rates, amounts))
    platform = Platform(several(names, k, unique=True), several(names, k), *links)
    c = len(platform.class_names)
    times = np.reshape(several(amounts | st.just(math.inf), n * c), (n, c))
    times[np.isinf(times).all(axis=1), 0] = 1
    edges = [(a, b) for b in range(n) for a in range(b) if draw(st.booleans())]
    ends, data = np.reshape(edges, (-1, 2)).T, several(amounts, len(edges))
    return Problem(several(names, n, unique=True), times, *ends, data, platform, draw(names))


@pytest.mark.parametrize("format", ["json", "dot"])
@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(problem=problems())
@pytest.mark.filterwarnings("ignore:.*such devices stay idle")
def test_a_written_problem_reads_back_exactly(tmp_path, format, problem):
    jaxsched.save(problem, tmp_path / f"p.{format}")
    again = jaxsched.load(tmp_path / f"p.{format}")
    for part in ("name", "ids", "class_times", "source", "target", "data"):
        assert np.array_equal(getattr(again, part), getattr(problem, part)), part
    assert again.ids == problem.ids  # NumPy drops a final NUL
    for part in ("names", "classes", "bandwidth", "latency"):
        assert np.array_equal(getattr(again.platform, part), getattr(problem.platform, part)), part


@pytest.mark.parametrize(
    ("name", "start"), [("p.json", b"{"), ("p.GV", b"digraph"), ("p.dot.gz", b"\x1f\x8b")]
)
def test_the_extension_picks_what_is_saved(load, graph_of, tmp_path, name, start):
    jaxsched.save(load(TINY), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert graph_of(jaxsched.load(tmp_path / name)) == graph_of(load(TINY))


def test_an_unknown_extension_writes_nothing(load, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.json"):
        jaxsched.save(load(TINY), tmp_path / "p.txt")
    assert not (tmp_path / "p.txt").exists()


@pytest.mark.parametrize(
    ("name", "tasks", "edges"),
    [("pipeline.json", 39, 53), ("build.dot", 11, 15), ("nightly.csv", 10, 12)],
)
def test_the_examples(load, name, tasks, edges):
    problem = load((EXAMPLES / name).read_text(), platform=EXAMPLES / "server.yaml")
    assert (problem.num_tasks, problem.num_edges) == (tasks, edges)


@pytest.mark.parametrize("name", ["p.dot", "p.dot.gz", "p.json.gz"])
def test_ids_that_text_cannot_hold_read_back(tmp_path, name):
    ids = "a\0", "a\\u0000", "a\r\n", "a\n", "\ud800"
    jaxsched.save(jaxsched.from_arrays([1] * 5, ids=ids), tmp_path / name)
    assert jaxsched.load(tmp_path / name).ids == ids


def test_a_class_that_no_task_runs_on_is_reported(load):
    def problem(other):
        devices = [{"name": "a", "class": "cpu"}, {"name": "b", "class": other}]
        return {"devices": devices, "tasks": [{"id": "t", "time": {"cpu": 5, "tpu": 1}}]}

    load(problem("cpu "), warns="no task has a time for device class 'cpu '")
    assert load(problem("gpu")).notes == (
        "ignored the times on classes that no device has: 'tpu'",
        "ignored the device classes that no task has a time for: 'gpu'",
    )


def test_every_unknown_key_is_named(load):
    tasks = [{"id": "a", "time": 1, "owner": "me"}, {"id": "b", "time": 1, "after": ["a"]}]
    load({"tasks": tasks}, warns=["ignored every 'owner'", "ignored every 'after'"])
