"""Capacities, needs, keeps, releases and jobs, in every format that can state them."""

import json
from math import inf

import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, Platform
from jaxsched.formats import dumps

TINY = {
    "format": "jaxsched/2",
    "bandwidth": "10 Gb/s",
    "latency": "50 us",
    "devices": [
        {"name": "node0", "class": "cpu", "capacity": {"cores": 32, "memory": "128 GB"}},
        {"name": "gpu0", "class": "gpu", "capacity": {"memory": "80 GB"}},
    ],
    "tasks": [
        {"id": "load", "time": {"cpu": 2}, "needs": {"cores": 8, "memory": "20 GB"}}
        | {"job": "a", "release": 30},
        {"id": "conv", "time": {"cpu": "9 ms", "gpu": 1}, "keeps": {"memory": "14 GB"}, "job": "a"},
    ],
    "shared": [{"id": "table", "keeps": {"memory": "1 KiB"}, "tasks": ["conv", "load"]}],
    "edges": [{"from": "load", "to": "conv", "data": "3 GB"}],
}
DOT = """digraph { a [time="2s", Cores=8, mem="2 GiB", release="1m", job=x]
b [time=3, job=x]; c [time=1, cores=2, keeps_disk="1kB", job=7]; a -> b }"""
CSV = """job,task,time (s),cores,Memory (GiB),Arrival Time,needs,keeps_disk
x,a,2,8,2,1 min,,
x,b,3,,,,a,
7,c,1,2,-,0,,1 kB
"""
NODES = [
    {"id": "a", "time": 2, "needs": {"cores": 8, "memory": 2**31}, "release": 60, "job": "x"},
    {"id": "b", "time": 3, "job": "x"},
    {"id": "c", "time": 1, "cores": 2, "keeps": {"disk": 1000}, "job": 7},
]
DAX = """<adag><executable name="big"><profile namespace="pegasus" key="cores">8</profile>
</executable><job id="a" name="big" runtime="2"><metadata key="job">x</metadata>
<profile namespace="condor" key="request_memory">2G</profile>
<metadata key="release">60</metadata></job><job id="b" name="p" runtime="3" job="x"/>
<job id="c" name="p" runtime="1" cores="2" job="7"/></adag>"""
PEGASUS = """pegasus: "5.0"
jobs:
  - {id: a, name: p, profiles: {pegasus: {runtime: 2, cores: 8, memory: 2048}},
     metadata: {release: 1 min, job: x}}
  - {id: b, name: p, metadata: {runtime: 3, job: x}}
  - {id: c, name: p, metadata: {runtime: 1, job: 7}, profiles: {condor: {request_cpus: 2}}}
"""
RUNS = [{"id": "a", "runtimeInSeconds": 2, "coreCount": 8, "memoryInBytes": 5000}]
WFFORMAT = {"workflow": {"specification": {"tasks": [{"id": "a"}]}, "execution": {"tasks": RUNS}}}


def lists(amounts):
    return {name: column.tolist() for name, column in amounts.items()}


def stated(problem):
    amounts = problem.platform.capacity, problem.needs, problem.keeps
    return *map(lists, amounts), problem.shared, problem.release.tolist(), problem.job


def test_the_problem_file(load, graph_of):
    problem = load(TINY)
    assert stated(problem) == (
        {"cores": [32, inf], "memory": [128e9, 80e9]},
        {"cores": [8, 1], "memory": [20e9, 0]},
        {"memory": [0, 14e9]},
        (("table", {"memory": 1024}, (0, 1)),),
        [30, 0],
        ("a", "a"),
    )
    assert graph_of(problem)[0]["conv"] == {"cpu": 0.009, "gpu": 1}
    assert problem.platform.delay(problem.data[0], 0, 1) == 50e-6 + 2.4
    assert not problem.notes


@pytest.mark.parametrize("format", ["json", "dot"])
def test_what_is_written_reads_back(load, format):
    problem = load(TINY)
    odd = problem.replace(needs={"cores": [0, 1], 'a "b"': [0.5, 0], "GPU": 1}, job=[None, "2"])
    for each in (problem, odd):
        assert stated(load(dumps(each, format))) == stated(each)


@pytest.mark.parametrize(
    "change",
    [
        {"release": 1},
        {"job": ["j"]},
        {"needs": {"cores": 2}},
        {"keeps": {"x": 1}},
        {"shared": [("w", {"x": 1}, [0])]},
        {"platform": Platform.of(1, capacity={"cores": 2})},
    ],
)
def test_any_new_field_takes_the_second_version(change):
    plain = jaxsched.from_arrays([1], devices=1)
    assert json.loads(dumps(plain))["format"] == "jaxsched/1"
    assert json.loads(dumps(plain.replace(**change)))["format"] == "jaxsched/2"


def test_the_first_version_reads_as_it_did_and_says_how_to_apply_the_new_fields(load):
    keys = "shared", "capacity", "needs", "job", "release", "keeps"
    warns = [f"ignored every {key!r}; to apply them, set the format to" for key in keys]
    assert stated(load(TINY | {"format": "jaxsched/1"}, warns)) == ({}, {}, {}, (), [0, 0], None)


def test_a_resource_outside_its_field_is_pointed_out(load):
    content = {"devices": [{"name": "n", "cores": 4}], "tasks": [{"id": 1, "time": 1, "cores": 2}]}
    load(content, ["belongs inside 'capacity'", "belongs inside 'needs'"])


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"needs": {"cores": 40}}, "it takes 40 cores, and the nearest fit, 'n', has 32 cores"),
        ({"needs": 4}, "tasks[0]: task 'a': needs is 4; name each resource"),
        ({"needs": {"cores": "2 GB"}}, "needs.cores is '2 GB', which is not a number"),
        ({"needs": {"cores": 1, "Cores": 2}}, "names 'cores' twice"),
        ({"keeps": {"memory": "3 s"}}, "'s' is a unit of time, not of data"),
        ({"keeps": {"memory": -1}}, "keeps.memory is -1; it must be a finite number, 0 or more"),
        ({"release": "2 GB"}, "the release is '2 GB', but 'GB' is a unit of data, not of time"),
        ({"job": [1]}, "the job is [1]; it must be a name or a number"),
    ],
)
def test_a_tasks_faults(refusal, task, message):
    devices = [{"name": "n", "capacity": {"cores": 32}}]
    assert message in refusal({"devices": devices, "tasks": [{"id": "a", "time": 1} | task]})


def test_a_repeated_key_and_an_unknown_user_of_what_is_shared(refusal):
    message = refusal('{"tasks": [{"id": "a", "time": 1, "time": 2}]}')
    assert message == "the key 'time' is repeated in the object that starts with 'id': 'a'"
    shared = [{"id": "w", "keeps": {"memory": 1}, "tasks": ["x"]}]
    assert refusal(TINY | {"shared": shared}) == "shared[0]: 'w' lists the unknown task 'x'"


@pytest.mark.parametrize(
    "content", [DOT, CSV, {"nodes": NODES, "edges": []}, DAX, PEGASUS], ids=range(5)
)
def test_other_formats_state_the_same(load, content):
    problem = load(content, capacity="cores=8,memory=4GiB")
    assert problem.times[:, 0].tolist() == [2, 3, 1]
    assert lists(problem.needs) == {"cores": [8, 1, 2], "memory": [2**31, 0, 0]}
    assert lists(problem.keeps) == ({} if content in (DAX, PEGASUS) else {"disk": [0, 0, 1000]})
    assert (problem.release.tolist(), problem.job) == ([60, 0, 0], ("x", "x", "7"))
    assert load(content).resources is None


def test_wfformat_in_each_version(load):
    old = {"name": "a", "runtime": 2, "cores": 8, "memory": 5}
    for content in (WFFORMAT, {"workflow": {"tasks": RUNS}}, {"workflow": {"jobs": [old]}}):
        assert lists(load(content).needs) == {"cores": [8], "memory": [5000]}


@pytest.mark.parametrize("text", ['digraph {a [time=1, memory="4X"]}', "id,time,memory\na,1,4X"])
def test_an_unreadable_amount_in_anothers_file_matters_once_it_would_apply(load, refusal, text):
    assert not load(text, warns="ignored every task's memory").needs
    assert "'X' is an unknown unit of data" in refusal(text, capacity="memory=1GB")


def test_a_tables_release_is_in_the_unit_of_its_times(load, refusal):
    assert load("id,time (min),release (h)\na,5,2").release.tolist() == [120]
    assert "'3' has no unit, but the times have units" in refusal("id,time,release\na,5h,3")
    assert not load(
        "id,time,release\na,5,2024-01-02", warns="'release' has no meaning"
    ).has_releases
    named = load("id,time,Kerne,Los\na,5,2,x", columns="cores=Kerne,job=Los")
    assert (lists(named.needs), named.job) == ({"cores": [2]}, ("x",))


def test_a_table_comes_to_seconds_and_bytes_where_the_links_have_units(load, refusal):
    table = "id,time (min),output (GB),release,deps\na,2,5,1,\nb,1,,,a\nc,1,,,a:8Gb"
    assert load(table, bandwidth=2).data.tolist() == [5, 1]
    problem = load(table, bandwidth="10Gb/s")
    assert (problem.times[0, 0], problem.release[0]) == (120, 60)
    assert problem.platform.delay(problem.data, 0, 1).tolist() == [4, 0.8]
    assert "in days" in refusal(table.replace("min", "days"), latency="1s")


def test_notes_say_what_was_not_applied(load):
    def notes(**options):
        return " ".join(load(DOT, devices=2, **options).notes)

    assert "amounts of 'cores', 'memory', 'disk' were not applied" in notes()
    assert "limits nothing; did you mean 'memory'?" in notes(capacity="memroy=8GB")
    assert not notes(capacity={"cores": 8, "Memory": "8GB", "DISK": "1MB"})
    small = jaxsched.from_arrays([1], needs={"memory": 4096}, capacity="memory=8GB", devices=1)
    assert "counts as bytes" in small.notes[0]


def test_a_capacity_comes_from_the_strongest_source_that_states_it(load, tmp_path):
    def capacity(**options):
        return lists(load(TINY, **options).platform.capacity)

    platform = tmp_path / "platform.yaml"
    platform.write_text("""
    capacity: {cores: 10, memory: 40GB}
    classes: {cpu: {capacity: {cores: 20}}}
    devices: [{name: a}, {name: b, capacity: {cores: 30}}, {name: c, class: gpu}]""")
    assert capacity(platform=platform) == {"cores": [20, 30, 10], "memory": [40e9] * 3}
    assert capacity(platform=platform, capacity="cores=9")["cores"] == [9, 9, 9]
    assert capacity(platform=platform, devices="cpu:1,gpu:1")["cores"] == [20, 10]
    assert capacity(devices="gpu:1,cpu:2")["memory"] == [80e9, 128e9, 128e9]
    assert capacity(capacity="memory=inf") == {"cores": [32, inf]}
    assert capacity(devices=Platform.of(1, capacity={"cores": 9})) == {"cores": [9]}


@pytest.mark.parametrize(
    ("text", "message"),
    [("32", "name each resource"), ("cores=0", "above 0"), ("memory=8G", "unknown unit of data")],
)
def test_a_bad_capacity(text, message):
    with pytest.raises(InputError, match=message):
        jaxsched.from_arrays([1], capacity=text)


def test_arrays_and_networkx_take_the_new_fields():
    networkx = pytest.importorskip("networkx")
    graph = networkx.DiGraph()
    graph.add_nodes_from([(0, {"time": 1, "slots": 2, "w": "1kB", "at": 5, "of": "j"})])
    graph.add_node(1, time=1, slots=3, w=1000)
    named = {"needs": {"cores": "slots"}, "keeps": {"memory": "w"}, "release": "at", "job": "of"}
    given = {"needs": {"cores": np.array([2, 3])}, "keeps": {"memory": "1kB"}}
    options = {"devices": 1, "capacity": {"cores": 4}}
    wanted = {"cores": [4]}, {"cores": [2, 3]}, {"memory": [1e3, 1e3]}, (), [5, 0], ("j", None)
    assert stated(jaxsched.from_networkx(graph, **named, **options)) == wanted
    arrays = jaxsched.from_arrays([1, 1], **given, release=[5, 0], job=["j", None], **options)
    assert stated(arrays) == wanted
    with pytest.raises(InputError, match=r"release has shape \(3,\), for 2 tasks"):
        jaxsched.from_arrays([1, 1], release=[1, 2, 3])


def test_an_onnx_weight_is_kept_once_however_it_is_reached(load):
    onnx = pytest.importorskip("onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    steps = [("MatMul", "xW", "a"), ("Transpose", "W", "T"), ("MatMul", "aT", "b")]
    nodes = [make.make_node(op, list(ins), [out], out) for op, ins, out in steps]
    nodes.append(make.make_node("Add", ["b", "B"], ["c"], "c"))
    sizes = {"W": (4, 8), "B": 4}
    weights = [onnx.numpy_helper.from_array(np.ones(s, np.float32), n) for n, s in sizes.items()]
    x, c = (make.make_tensor_value_info(name, real, [1, 4]) for name in "xc")
    model = make.make_model(make.make_graph(nodes, "tied", [x], [c], weights))
    problem = load(model.SerializeToString())
    assert lists(problem.keeps) == {"memory": [16, 0, 16]}  # the input, and B
    assert problem.shared == (("W", {"memory": 128}, (0, 1)),)


def test_a_jax_function_keeps_its_arguments_and_what_it_has_captured():
    import jax

    bias, w, x = np.ones(4, np.float32), np.ones((4, 4), np.float32), np.ones((2, 4), np.float32)

    def model(params, x):
        return jax.jit(lambda y: y + bias)(x @ params["in"]) @ params["out"]

    tied = {"in": w, "out": w}
    problem = jaxsched.from_jax(model, tied, x, weights=[0], capacity="memory=1kB")
    assert problem.ids == ("dot_general_0", "add_0", "dot_general_1")
    assert lists(problem.keeps) == {"memory": [0, 16, 0]}
    assert problem.shared == (("args[0]['in']", {"memory": 64}, (0, 2)),)
    shapes = dict.fromkeys(tied, jax.ShapeDtypeStruct((4, 4), np.float32))
    assert lists(jaxsched.from_jax(model, shapes, x).keeps) == {"memory": [96, 16, 64]}
    with pytest.raises(InputError, match="fits on no device"):
        jaxsched.from_jax(model, tied, x, capacity="memory=60")
