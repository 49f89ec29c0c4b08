import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import jaxsched
from jaxsched.runtime.programs import PROGRAMS, blas

QUICK = "--method", "heft", "--repeats", 1


def test_json_has_the_figures(cli):
    done = cli("run", "radiosity", "--devices", 4, "--size", 32, "--json", *QUICK)
    facts = json.loads(done.out)
    assert (done.status, facts["allocations"], facts["tasks"]) == (0, 4, 68)
    assert facts["relative_error"] < 1e-12
    assert min(facts["predicted_seconds"], facts["measured_seconds"]) > 0


@pytest.mark.parametrize("flag", ["--no-lookahead", "--simple"])
def test_without_lookahead_every_step_allocates(cli, flag):
    done = cli("run", "radiosity:size=32,steps=5", "--devices", 4, "--json", flag, *QUICK)
    assert json.loads(done.out)["allocations"] == 24


def test_the_summary_and_the_picture_show_both_charts(cli):
    done = cli("run", "Cholesky", "--size", 40, "--tiles", 3, "--pinned", "--out", "a.svg", *QUICK)
    assert done.status == 0
    assert "\npredicted\n  cpu0" in done.out
    assert "\nmeasured\n  cpu0" in done.out
    text = " ".join(ElementTree.parse("a.svg").getroot().itertext())
    assert all(word in text for word in ("predicted: ", "measured: ", "potrf", "gemm"))


def test_live_placement(cli):
    done = cli("run", "lu", "--size", 30, "--tiles", 3, "--live", "--method", "dmdas", "--json")
    facts = json.loads(done.out)
    assert (facts["verified"], facts["method"]) == (True, "dmdas, live")


@pytest.mark.parametrize("damage", [1.0, float("nan")])
def test_a_wrong_result_fails(cli, monkeypatch, damage):
    monkeypatch.setattr(blas, "factor_cholesky", lambda tile: tile.fill(damage))
    done = cli("run", "cholesky", "--size", 8, "--tiles", 1, "--json", *QUICK)
    assert (done.status, json.loads(done.out)["verified"]) == (1, False)
    assert "NaN" not in done.out
    assert "the result is wrong" in done.err


def test_a_failed_kernel_is_named(cli, monkeypatch):
    monkeypatch.setattr(blas, "subtract_square", lambda a, c: c.fill(-1))
    done = cli("run", "cholesky", "--size", 8, "--tiles", 2, *QUICK)
    assert (done.status, done.out) == (1, "")
    assert "error: task 'potrf(1)' failed: LinAlgError" in done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run choleski", "did you mean 'cholesky'"),
        ("run wave --half", "wave has no setting 'half'"),
        ("run wave --size 0", "size is 0"),
        ("run wave --devices 0", "devices is 0"),
        ("run wave --repeats 0", "--repeats is 0"),
        ("run wave --async", "--async is not for wave"),
        ("run jacobi --simple", "--simple is not for jacobi"),
        ("run wave --method hefty", "did you mean 'heft'"),
        ("run wave --out a.json", ".svg or .png"),
        ("run wave --out no/a.svg", "no folder"),
        ("run wave --size 10000000", "GB of memory"),
        ("generate cg --size 10000000", "GB of memory"),
        ("run cholesky --tiles 200", "over the limit"),
        ("run gmres --s-step 9", "s-step is 9"),
        ("run wave:stepz=3", "did you mean 'steps'"),
        ("generate wave:steps=many", "needs a whole number"),
        ("generate wave --tasks 5", "--tasks is for random workloads"),
        ("run cholesky --size 8 --tiles 2 --method dmdas", "add --live"),
        ("generate layered --tiles 5", "--tiles is for the programs"),
    ],
)
def test_bad_input_is_named(cli, words, message):
    done = cli(*words.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_program_is_a_workload(cli, name):
    assert (
        cli("generate", name, "--size", 128, "--devices", "cpu:1,gpu:2", "--out", "a.json").status
        == 0
    )
    problem = jaxsched.load("a.json")
    assert (problem.name, problem.num_devices) == (name, 3)
    assert problem.data.sum() > 0


def test_a_graph_needs_no_data(cli):
    done = cli("generate", "cholesky", "--size", 4_000_000, "--tiles", 4)
    assert len(json.loads(done.out)["tasks"]) == 20


def test_unit_times_give_the_zero_bubble_pipeline(cli):
    cli("generate", "pipeline", "--unit-times", "--split-backward", "--out", "a.json")
    assert json.loads(cli("schedule", "a.json", "--method", "heft", "--json").out)["makespan"] == 27


def test_a_program_stands_for_a_file_unless_there_is_one(cli, tiny):
    def tasks(name):
        return len(json.loads(cli("schedule", name, "--method", "heft", "--json").out)["tasks"])

    assert (tasks("cannon"), tasks("cannon:tiles=3,half")) == (8, 27)
    Path(tiny).rename("cannon")
    assert tasks("cannon") == 3


def test_the_core_imports_no_runtime_and_the_runtime_no_jax():
    script = (
        "import sys, jaxsched.solvers, jaxsched.formats, jaxsched.training.run.config\n"
        "assert 'jaxsched.runtime' not in sys.modules\n"
        "import jaxsched.cli.commands.run\n"
        "assert 'jax' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
