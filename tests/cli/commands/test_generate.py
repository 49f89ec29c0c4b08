import json
from pathlib import Path

import pytest

import jaxsched


def test_a_seed_decides_the_problem_and_devices_name_its_classes(cli):
    words = "generate", "tree", "--tasks", "8..12", "--devices", "cpu:2,gpu:1"
    first, other = cli(*words).out, cli(*words, "--seed", 1).out
    assert cli(*words, "--out", "a.json").status == 0
    assert Path("a.json").read_text() == first != other
    problem = jaxsched.load("a.json")
    assert 8 <= problem.num_tasks == problem.num_edges + 1 <= 12
    assert problem.platform.names == ("cpu0", "cpu1", "gpu0")


def test_a_transformer_follows_its_sequence(cli):
    words = "--sequence", 1100, "--layers", 1, "--devices", "gpu:2,tpu:1", "--out", "a.json"
    assert cli("generate", "transformer", *words).status == 0
    problem = jaxsched.load("a.json")
    parents = problem.source[problem.target == problem.ids.index("c2.l0.attention1")]
    assert {problem.ids[i] for i in parents} == {"c0.l0.qkv1", "c1.l0.qkv1", "c2.l0.qkv1"}
    assert (problem.num_tasks, problem.ids[-1]) == (27, "c2.output")


def test_a_file_is_converted_there_and_back(cli, tiny):
    assert cli("generate", tiny, "--out", "tiny.dot").status == 0
    assert json.loads(cli("generate", "tiny.dot").out) == json.loads(cli("generate", tiny).out)
    assert cli("generate", tiny, "--to", "dot").out.startswith("digraph")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["layerd"], "did you mean 'layered'"),
        (["tree", "--tasks", "many"], "--tasks many"),
        (["tree", "--tasks", "200001"], "200,000"),
        (["tree", "--sequence", "64"], "is for the workload transformer"),
        (["transformer", "--tasks", "64"], "follow from --sequence"),
        (["transformer", "--sequence", "0"], "sequence is 0"),
        (["transformer", "--sequence", "2000000"], "edges, and the limit is 5,000,000"),
        (["tiny.json", "--tasks", "3"], "is for random workloads"),
        (["tiny.json", "--out", "tiny.json"], "would replace"),
    ],
)
def test_bad_requests(cli, tiny, words, message):
    result = cli("generate", *words)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_resources_and_streams(cli):
    words = "--tasks", 4, "--jobs", 3, "--resources", 2, "--capacity", 8, "--keeps", 0.5
    assert (
        cli("generate", "tree", *words, "--devices", "cpu:2,gpu:1", "--out", "a.json").status == 0
    )
    drawn = jaxsched.load("a.json")
    assert list(drawn.platform.capacity) == ["cores", "r2", "memory"]
    assert drawn.platform.capacity["cores"].tolist() == [8, 8, 8] and list(drawn.keeps) == [
        "memory"
    ]
    assert (drawn.num_tasks, len(drawn.jobs), len(set(drawn.release))) == (12, 3, 3)
    Path("pool").mkdir()
    for name in "ab":
        Path(f"pool/{name}.dot").write_text(f"digraph {{ {name} [Weight=4] }}")
    result = cli("generate", "pool", "--devices", 2, "--jobs", 50, "--load", 0.5)
    tasks = json.loads(result.out)["tasks"]
    assert {task["id"][-1] for task in tasks} == {"a", "b"} and len(tasks) == 50
    assert 150 < max(task["release"] for task in tasks) < 50 * 4 / 2 / 0.5
