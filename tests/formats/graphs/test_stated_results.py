"""Results in the problem file, in DOT, and in the formats that know their tasks' outputs."""

import json
from pathlib import Path

import pytest

import jaxsched
from jaxsched.formats import dumps
from jaxsched.workloads.benchmarks.references import Reference, checksum, read_problems
from tests.formats.graphs.test_projects import estee
from tests.formats.graphs.test_workflows import DAX, inline_wfformat, split_wfformat

SAMPLE = json.loads((Path(__file__).parents[2] / "released/problem-with-results.json").read_text())
RESULTS = ("image", 0, (1, 2), {"memory": 3e9}), ("total", 2, (), {"memory": 4, "disk": 1024})
PEGASUS = """pegasus: "5.0"
jobs:
  - {id: split, uses: [{lfn: part, type: output, size: 3000000000}, {lfn: index, type: output}]}
  - {id: count, uses: [{lfn: part, type: input}, {lfn: words, type: input, size: 77}]}
"""


def with_result(**fields):
    return SAMPLE | {"results": [SAMPLE["results"][0] | fields]}


@pytest.mark.parametrize("format", ["json", "dot"])
def test_results_are_read_with_units_and_survive_saving(load, format):
    problem = load(SAMPLE)
    assert problem.results == load(dumps(problem, format)).results == RESULTS


def test_only_a_problem_with_results_is_written_as_version_3(load):
    problem = load(SAMPLE)
    assert json.loads(dumps(problem))["format"] == "jaxsched/3"
    plain = json.loads(dumps(problem.replace(results=())))
    assert plain["format"] == "jaxsched/2" and "results" not in plain


def test_earlier_versions_and_other_tools_keep_their_own_key_of_that_name(load):
    assert not load(SAMPLE | {"format": "jaxsched/2"}, warns="format to 'jaxsched/3'").results
    assert load(SAMPLE | {"format": None}).results == RESULTS
    assert not load(SAMPLE | {"format": None, "results": [7]}, warns="unknown key").results
    assert not load('digraph { results="[see the log"; a [time=1] }').results


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_result(producer=None), "results[0]: 'producer' is missing"),
        (with_result(readers=["cnv"]), "results[0]: 'image' lists the unknown task 'cnv'"),
        (with_result(readers="conv"), "results[0].readers is 'conv'; it must be a list"),
        (with_result(size="3 GB"), "results[0].size is '3 GB'; name each resource"),
        (with_result(size={"memory": "3 s"}), "results[0].size.memory is '3 s', but"),
        (with_result(size={"memory": -1}), "results[0].size.memory is -1"),
        (with_result(size={"memory": "40 GB"}), "of which the result 'image' is 40 GB"),
        (with_result(producer="sum", readers=["load"]), "'load' reads the result 'image', but"),
        (SAMPLE | {"results": None, "result": []}, "did you mean 'results'?"),
    ],
)
def test_a_bad_result_is_named(refusal, content, message):
    assert message in refusal(content)


@pytest.mark.parametrize(
    "content",
    [inline_wfformat("jobs", "runtime", "size"), split_wfformat({"count": 3.5, "split": 2})],
)
def test_a_workflow_s_files_count_only_where_a_device_states_disk(load, content):
    assert not load(content, capacity="cores=2").results
    problem = load(content, capacity="Disk=4GB")
    assert problem.results == (
        ("part", 0, (1,), {"disk": 3e9}),
        ("index", 0, (1,), {"disk": 10}),
        ("log", 0, (), {"disk": 5}),
    )
    assert problem.platform.capacity["disk"][0] == 4e9
    assert any("not the workflow's inputs" in note for note in problem.notes)


def test_pegasus_s_files(load, refusal):
    assert "the result 'part' is 3 GB of disk" in refusal(DAX, capacity="disk=1GB")
    problem = load(PEGASUS, warns="time 1", capacity="disk=4GB")
    assert problem.results == (("part", 0, (1,), {"disk": 3e9}),)
    assert any(note.endswith("no size: 'index'") for note in problem.notes)


def test_each_writer_of_a_file_makes_a_version(load):
    problem = load(DAX.replace('"part" link="input"', '"part" link="inout"'), capacity="disk=9GB")
    versions = [result[:3] for result in problem.results if result.name != "index"]
    assert versions == [("part from split", 0, (1,)), ("part from count", 1, ())]


def test_estee_s_outputs_take_memory(load):
    assert not load(estee(["one"])).results
    results = load(estee(["one"]), capacity="memory=1GB").results
    assert sum(each.size["memory"] for each in results if each.readers == (0,)) == 1.5 * 2**20


@pytest.mark.parametrize("name", ["dax-v1", "wfformat-v1"])
def test_the_workflow_benchmarks_have_no_results(tmp_path, name):
    (path := tmp_path / "stand-in.xml").write_text(DAX)
    reference = Reference(path.name, None, checksum(path), 0, 0, 0, "heft", None)
    (problem,) = read_problems([reference], tmp_path, jaxsched.make(name).reading)
    assert not problem.results and problem.resources is None
