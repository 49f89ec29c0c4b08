"""PSPLIB, Patterson and ESTEE."""

import io
import json
import zipfile

import pytest

import jaxsched

PSPLIB = """\
************************************************************************
jobs (incl. supersource/sink ):  5
RESOURCES
  - renewable                 :  2   R
************************************************************************
PROJECT INFORMATION:
pronr.  #jobs rel.date duedate tardcost  MPM-Time
    1      3      0       51        1       51
************************************************************************
PRECEDENCE RELATIONS:
jobnr.    #modes  #successors   successors
   1        1          2           2   3
   2        1          1           4
   3        1          1           5
   4        1          1           5
   5        1          0
************************************************************************
REQUESTS/DURATIONS:
jobnr. mode duration  R 1  R 2
------------------------------------------------------------------------
  1      1     0       0    0
  2      1     2       3    0
  3      1     8       4    1
  4      1     1       0    2
  5      1     0       0    0
************************************************************************
RESOURCEAVAILABILITIES:
  R 1  R 2
    6    3
************************************************************************
"""
PATTERSON = "5\t2\n\n6\t3\n\n0 0 0 2 2\n  3\n2 3 0 1 4\n8 4 1 1 5\n1 0 2 1 5\n0 0 0 0\n"


def estee(names, encode=json.dumps):
    tasks = [
        {"d": 3, "e_d": 9, "cpus": 4, "outputs": [], "inputs": [[1, 0], [1, 2], [1, 0]]},
        {"d": 2, "cpus": 1, "outputs": [{"s": 1}, {"s": 10}, {"s": 0.5}], "inputs": []},
    ]
    return {
        "graph_name": {str(row): name for row, name in enumerate(names)},
        "graph_id": {str(row): f"id{row}" for row in range(len(names))},
        "graph": {str(row): encode(tasks + tasks[1:] * row) for row in range(len(names))},
    }


def lists(amounts):
    return {name: column.tolist() for name, column in amounts.items()}


@pytest.mark.parametrize("text", [PSPLIB, PSPLIB.lower().replace("\n", "\r\n"), PATTERSON])
def test_a_project_is_one_device_without_its_dummies(load, graph_of, text):
    problem = load(text)
    assert graph_of(problem) == ({"2": 2, "3": 8, "4": 1}, {("2", "4"): 0})
    assert lists(problem.needs) == {"R1": [3, 4, 0], "R2": [0, 1, 2]}
    assert lists(problem.platform.capacity) == {"cores": [3], "R1": [6], "R2": [3]}
    assert not problem.notes
    assert lists(load(text, capacity="r1=9").platform.capacity)["R1"] == [9]


def test_what_is_not_renewable_is_kept_and_a_release_date_holds_for_all(load):
    problem = load(PSPLIB.replace("R 2", "N 1").replace("3      0       51", "3 7 51"))
    assert (list(problem.needs), lists(problem.keeps)) == (["R1"], {"N1": [0, 1, 2]})
    assert problem.release.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PSPLIB.replace("   3        1 ", "   3        3 "), "line 14: job 3 has 3 modes; multi"),
        (PSPLIB.replace("R 2", "D 1"), "doubly constrained"),
        (PSPLIB[:-110], "there are no RESOURCE AVAILABILITIES; is the file cut off?"),
        (PSPLIB.replace("2   3\n", "2\n"), "line 12: job 1 promises 2 successors, but has 1"),
        (
            PSPLIB.replace("    6    3", "    3    3"),
            "task '3' fits on no device: it takes 4 of R1",
        ),
        (PSPLIB * 2, "come twice"),
        (PATTERSON[:-8], "the file ends before task 5"),
        (PATTERSON + "1", "line 11: the file goes on after its 5 tasks"),
        (PATTERSON.replace("0 1 4", "0 1 9"), "line 7: task '2' has the unknown child '9'"),
    ],
    ids=range(9),
)
def test_a_projects_faults(refusal, text, message):
    assert message in refusal(text)


def test_estee_sends_each_output_once_in_mebibytes(load, graph_of):
    problem = load(estee(["one"]))
    assert graph_of(problem) == ({"0": 3, "1": 2}, {("1", "0"): 1.5 * 2**20})
    assert (problem.name, lists(problem.needs)) == ("one", {"cores": [4, 1]})


def test_one_of_estees_graphs_is_picked_from_a_zip(load, refusal):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("set.zip", json.dumps(estee(["a", "b", "c", "c"])))
    content = archive.getvalue()
    assert load(content, graph_name="B").num_tasks == 3
    assert load(content, graph_name="id3").num_tasks == 5
    assert (
        refusal(content) == "the file holds 4 graphs; choose with --graph-name from 'a', 'b', 'c'"
    )
    assert "no graph is named 'x'" in refusal(content, graph_name="x")
    assert "give an id: 'id2', 'id3'" in refusal(content, graph_name="c")
    load(PATTERSON, graph_name="a", warns="only to ESTEE")


def test_the_public_sets(shared):
    project = jaxsched.load(shared / "instances/psplib/j3010_1.sm")
    assert project.ids == tuple(map(str, range(2, 32)))
    assert project.times.sum() == 164  # the file's horizon
    graph = jaxsched.load(shared / "instances/estee/irw.zip", graph_name="crossv")
    assert (graph.num_tasks, set(graph.needs["cores"])) == (94, {1, 4})
