"""The public instances, where they lie beside the checkout."""

import csv
import re

import numpy as np
import pytest

import jaxsched

pytestmark = pytest.mark.filterwarnings("ignore::jaxsched.InputWarning")
SETS = ["stg", "sinnen", "wfformat", "dax", "dagbench", "daggen", "jobshop", "fjsp", "onnx"]


@pytest.mark.parametrize("name", SETS)
def test_every_instance_loads_and_schedules(shared, name):
    if name == "onnx":
        pytest.importorskip("onnx")
    with open(shared / "instances/reference.csv", newline="") as table:
        rows = {row["file"]: row for row in csv.DictReader(table) if row["set"] == name}
    assert rows
    for file, row in rows.items():
        devices = row["devices"] or None if name == "stg" or "course" in file else None
        problem = jaxsched.load(shared / "instances" / file, devices=devices)
        if name == "onnx":
            assert int(row["tasks"]) / 3 < problem.num_tasks < int(row["tasks"]), file
        else:
            assert problem.num_tasks == int(row["tasks"]), file
        assert problem.num_devices == int(row["devices"] or problem.num_devices), file
        schedule = jaxsched.schedule(problem, method="heft")
        assert jaxsched.check(schedule) == [], file
        if row["kind"] == "optimal":
            assert schedule.lower_bound <= float(row["reference"]) <= schedule.makespan, file


@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("v1.2", "srasearch-chameleon-20a"),
        ("v1.4", "srasearch-chameleon-20a"),
        ("v1.4", "montage-chameleon-2mass-005d"),
    ],
)
def test_wfformat_versions_agree(shared, graph_of, version, name):
    old, new = (shared / f"instances/wfformat/{v}/{name}-001.json" for v in (version, "v1.5"))
    assert graph_of(jaxsched.load(old)) == graph_of(jaxsched.load(new))


def test_stg_edges_match_the_generators_count(shared):
    path = shared / "instances/stg/50/rand0003.stg"
    assert jaxsched.load(path).num_edges == int(re.search(r"Edges +: (\d+)", path.read_text())[1])


def test_resnet50_has_its_known_4_billion_multiply_adds(shared, tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "p").write_text("classes: {x: {flops: 2, memory_bandwidth: .inf}}")
    problem = jaxsched.load(shared / "instances/onnx/light_resnet50.onnx", platform=tmp_path / "p")
    assert problem.times.sum() == pytest.approx(4.1e9, rel=0.02)
    assert problem.keeps["memory"].sum() == pytest.approx(4 * 25.6e6, rel=0.01)  # its parameters


def test_the_small_files_have_their_expected_values(shared):
    with open(shared / "files/expected.csv", newline="") as table:
        rows = [row for row in csv.DictReader(table) if not row["file"].endswith(".onnx")]
    assert rows
    for row in rows:
        path, is_shop = shared / "files" / row["file"], row["file"].endswith(".txt")
        if row["file"] == "not-a-plain-shop.txt":
            assert jaxsched.load(path).needs["R1"].tolist() == [4, 5]  # Patterson's format
            continue
        problem = jaxsched.load(path, devices=None if is_shop else 1)
        finish = times = problem.times.min(axis=1)
        for _ in problem.ids:
            finish = finish.copy()
            np.maximum.at(finish, problem.target, finish[problem.source] + times[problem.target])
        keys = "tasks", "edges", "one_device_makespan", "critical_path"
        # The one other file that may be refused has the values in its note.
        wanted = [3, 2, 11, 11] if row["tasks"] == "refuse" else [int(row[key]) for key in keys]
        assert [problem.num_tasks, problem.num_edges, times.sum(), finish.max()] == wanted, path
