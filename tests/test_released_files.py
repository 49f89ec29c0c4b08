"""What release 0.1.0 wrote, in tests/released, opens whole."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxsched
from jaxsched.cli import main
from jaxsched.solvers import SHIPPED_POLICY
from tests.reference import random_problem

RELEASED = Path(__file__).parent / "released"


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_goes_on_as_the_release_did(folder):
    found = rows(folder / "metrics.jsonl")
    for ours, theirs in zip(found, rows(RELEASED / "run_to_update_8.jsonl"), strict=True):
        wanted = {name: value for name, value in theirs.items() if "second" not in name}
        assert {name: ours[name] for name in wanted} == pytest.approx(wanted, rel=1e-3, abs=1e-5)


def test_a_problem_its_schedules_a_trace_and_a_policy():
    problem = jaxsched.load(RELEASED / "problem.json")
    for name in ("schedule.json", "schedule.csv"):
        schedule = jaxsched.load_schedule(RELEASED / name, problem)
        assert (schedule.makespan, jaxsched.check(schedule)) == (3, [])
    trace = jaxsched.load_trace(RELEASED / "trace-dmdas.json", problem)
    assert len(trace.attempts) == 3 and jaxsched.check_trace(trace) == []
    best = min(row["validation_makespan"] for row in rows(RELEASED / "run/metrics.jsonl"))
    assert jaxsched.schedule(problem, "policy", RELEASED / "run").makespan == pytest.approx(best)


@pytest.mark.parametrize(("mode", "folder"), [("plan", "."), ("dispatch", "online")])
def test_the_first_shipped_policies_give_the_schedules_that_they_gave(mode, folder):
    problem = random_problem(1, tasks=(40, 40), devices=(4, 4), shortest=1)
    policy = SHIPPED_POLICY.parent / folder / "shipped_graph.safetensors"
    found = jaxsched.schedule(problem, "policy", policy)
    wanted = json.loads((RELEASED / "policy-schedules.json").read_text())[mode]
    assert {"device": found.device.tolist(), "start": found.start.tolist()} == wanted


def test_files_that_name_a_functions_tasks_without_their_scopes():
    def model(x):
        with jax.named_scope("encoder"):
            y = jnp.tanh(x @ x)
        with jax.named_scope("head"):
            return y + jnp.sin(x)

    problem = jaxsched.from_jax(model, jnp.ones((4, 4)), devices=2)
    schedule = jaxsched.load_schedule(RELEASED / "scoped-schedule.json", problem)
    assert schedule.placement()["head/sin_0"] == "cpu1" and jaxsched.check(schedule) == []
    trace = jaxsched.load_trace(RELEASED / "scoped-trace.json", problem)
    assert len(trace.attempts) == 4 and jaxsched.check_trace(trace) == []
    ambiguous = problem.replace(ids=["a/dot_general_0", "b/dot_general_0", "sin_0", "add_0"])
    with pytest.raises(jaxsched.InputError, match="no task 'dot_general_0'"):
        jaxsched.load_schedule(RELEASED / "scoped-schedule.json", ambiguous)


def test_a_run_goes_on(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    assert main(["train", "--out", str(run), "--resume", "--updates", "8"]) == 0
    assert rows(run / "metrics.jsonl")[:3] == rows(RELEASED / "run/metrics.jsonl")
    assert_goes_on_as_the_release_did(run)


def test_a_sweep_goes_on(tmp_path):
    sweep, log = (
        shutil.copytree(RELEASED / "sweep", tmp_path / "s"),
        "trials/000-seed0/metrics.jsonl",
    )
    assert main(["sweep", "--out", str(sweep), "--resume", "--updates", "8"]) == 0
    assert rows(sweep / log)[:3] == rows(RELEASED / "sweep" / log)
    assert_goes_on_as_the_release_did((sweep / log).parent)
