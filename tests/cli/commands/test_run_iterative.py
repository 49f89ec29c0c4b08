import json

import pytest

import jaxsched


@pytest.mark.parametrize("flags", ["", "--async --anderson --delay 0.01 --kill 0"])
@pytest.mark.parametrize("program", ["jacobi", "value-iteration", "scf"])
def test_json(cli, program, flags):
    status, out, err = cli("run", program, "--size", 16, "--json", *flags.split())
    report = json.loads(out)
    assert (status, report["status"]) == (0, "converged")
    assert report["relative_error"] < 1e-8
    assert report["updates"] >= report["sweeps"] * report["blocks"] > 0
    assert report["measured_seconds"] > 0
    assert ("weak coupling" in err) == (program == "jacobi" and bool(flags))
    assert (report["accepted"] > 0) == bool(flags)
    if program == "scf":
        assert report["energy"] == pytest.approx(report["reference_energy"], abs=1e-10)


def test_the_delay_holds_up_each_synchronous_sweep(cli):
    status, out, _ = cli("run", "scf", "--size", 8, "--delay", 0.02, "--max-sweeps", 3, "--json")
    report = json.loads(out)
    assert (status, report["status"]) == (1, "out of sweeps")
    assert report["measured_seconds"] >= 0.06
    assert report["relative_error"] > 1e-8


def test_losing_the_only_worker_is_said_in_text_and_in_valid_json(cli):
    words = "run", "scf", "--size", 4, "--devices", 1, "--kill", 0
    status, out, _ = cli(*words)
    assert (status, out.split(" (")[0]) == (1, "scf: out of workers")
    report = json.loads(cli(*words, "--json").out)
    assert (report["residual"], report["dead"]) == (None, [0])


def test_unroll_writes_a_problem(cli):
    words = "run", "jacobi", "--size", 8, "--unroll", 5, "--staleness", 1, "--devices", 2
    assert cli(*words, "--delay", 1, "--out", "graph.json").status == 0
    problem = jaxsched.load("graph.json")
    assert (problem.num_tasks, problem.platform.names) == (25, ("worker0", "worker1"))
    assert problem.times[0, 1] - problem.times[0, 0] == pytest.approx(1)
    assert len(json.loads(cli(*words).out)["tasks"]) == 25


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("jacobi --delay -1", "a delay is -1"),
        ("jacobi --delay nan", "a delay is nan"),
        ("jacobi --devices 0", "0"),
        ("jacobi --size 100000", "from 1 to 1,500"),
        ("jacobi --size 4 --blocks 5", "4 rows of the grid cannot be split into 5 blocks"),
        ("jacobi --window 3", "need --anderson"),
        ("jacobi --select random", "needs an asynchronous"),
        ("jacobi --discount 0.5", "is for value-iteration"),
        ("jacobi --out a.json", "--unroll"),
        ("jacobi --async --unroll 3", "bound on staleness"),
        ("value-iteration --discount 1", "below 1"),
        ("scf --size 7", "even number"),
    ],
)
def test_bad_input(cli, words, message):
    status, out, err = cli("run", *words.split())
    assert (status, out) == (2, "")
    assert message in err
