"""What earlier releases wrote, in tests/released, opens whole."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched
from jaxsched.cli import main
from jaxsched.integrations.dask.history import History
from jaxsched.training.algorithms.soap import scale_by_soap
from jaxsched.training.run.checkpoints import Checkpoints
from jaxsched.training.run.folder import GraphFiles, RunFolder
from jaxsched.training.run.program import Updater
from tests.reference import random_problem

RELEASED = Path(__file__).parent / "released"


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_goes_on_as_the_release_did(folder, name="run", rel=1e-3):
    found = rows(folder / "metrics.jsonl")
    for ours, theirs in zip(found, rows(RELEASED / f"{name}_to_update_8.jsonl"), strict=True):
        wanted = {name: value for name, value in theirs.items() if "second" not in name}
        assert {name: ours[name] for name in wanted} == pytest.approx(wanted, rel=rel, abs=1e-5)


def test_a_problem_its_schedules_a_trace_and_a_policy():
    problem = jaxsched.load(RELEASED / "problem.json")
    for name in ("schedule.json", "schedule.csv"):
        schedule = jaxsched.load_schedule(RELEASED / name, problem)
        assert (schedule.makespan, jaxsched.check(schedule)) == (3, [])
    trace = jaxsched.load_trace(RELEASED / "trace-dmdas.json", problem)
    assert len(trace.attempts) == 3 and jaxsched.check_trace(trace) == []
    best = min(row["validation_makespan"] for row in rows(RELEASED / "run/metrics.jsonl"))
    assert jaxsched.schedule(problem, "policy", RELEASED / "run").makespan == pytest.approx(best)


@pytest.mark.parametrize("mode", ["plan", "dispatch"])
def test_the_first_shipped_policies_give_the_schedules_that_they_gave(mode):
    problem = random_problem(1, tasks=(40, 40), devices=(4, 4), shortest=1)
    policy = RELEASED / f"graph-{mode}.safetensors"
    found = jaxsched.schedule(problem, "policy", policy)
    wanted = json.loads((RELEASED / "policy-schedules.json").read_text())[mode]
    assert {"device": found.device.tolist(), "start": found.start.tolist()} == wanted


@pytest.mark.parametrize("mode", ["plan", "dispatch"])
@pytest.mark.parametrize("kind", ["plain", "resources", "completion"])
@pytest.mark.slow
def test_policies_with_branches_give_the_schedules_that_they_gave(mode, kind, tmp_path):
    problem, objective = random_problem(1, tasks=(40, 40), devices=(4, 4), shortest=1), "makespan"
    if kind == "resources":
        problem = jaxsched.make("resources-v1").problems[0]
    if kind == "completion":
        problem, objective = jaxsched.make("streams-v1").problems[0], "mean-completion"
    jaxsched.load_policy(RELEASED / f"branched-{mode}.safetensors").write(tmp_path / "today")
    found = jaxsched.schedule(problem, "policy", tmp_path / "today", objective=objective)
    wanted = json.loads((RELEASED / "branched-schedules.json").read_text())[f"{mode}-{kind}"]
    assert found.device.tolist() == wanted["device"]
    assert found.start.tolist() == pytest.approx(wanted["start"], abs=1e-5)


def test_a_problem_with_releases_a_dispatcher_and_a_dask_history():
    assert jaxsched.load(RELEASED / "problem-with-releases.json").release.tolist() == [0, 1, 0]
    dispatcher = jaxsched.Dispatcher.load(RELEASED / "dispatcher.json")
    assert dispatcher.finished("b", time=1) + dispatcher.finished("a", time=1) == [("c", 1)]
    record = History(RELEASED / "dask-history.json").find("shape", "arguments", 4)
    assert (record.seconds, record.runs) == ([1, 1, 2, 0], [(False, 3)])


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


@pytest.mark.parametrize("name", ["run", "run-graph", "run-gnn"])
@pytest.mark.slow
def test_a_run_goes_on(name, tmp_path):
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    assert main(["train", "--out", str(run), "--resume", "--updates", "8"]) == 0
    assert rows(run / "metrics.jsonl")[:3] == rows(RELEASED / name / "metrics.jsonl")
    assert_goes_on_as_the_release_did(run, name)


def test_soaps_moments_are_read_into_stacks():
    """Its next step is the one that the moments of each array gave."""
    folder = RunFolder(RELEASED / "run-soap")
    checkpoint = Checkpoints(folder.checkpoints).restore()
    shapes = Updater(folder.stored_config(), GraphFiles()).state_shapes
    like = {"state": shapes, "best": shapes.weights["actor"], "best_statistics": {}}
    state, stored = (
        checkpoint.tree(like)["state"],
        checkpoint.arrays["state"]["optimizers"]["actor"],
    )
    gradients = jax.tree.map(np.cos, state.weights["actor"])
    found = jax.jit(scale_by_soap().update)(gradients, state.optimizers["actor"][0])[0]
    steps = int(stored["steps"]) + 1
    for nth, pair in enumerate(zip(*map(jax.tree.leaves, (gradients, found)), strict=True)):
        old, (gradient, step) = stored["moments"][str(nth)], pair
        left, right = (old.get("bases") or {"0": np.eye(1), "1": np.eye(1)}).values()
        turned = left.T @ gradient @ right if old.get("bases") else gradient
        first = (0.9 * old["first"] + 0.1 * turned) / (1 - 0.9**steps)
        wanted = first / (
            np.sqrt((0.99 * old["second"] + 0.01 * turned**2) / (1 - 0.99**steps)) + 1e-8
        )
        np.testing.assert_allclose(
            step, left @ wanted @ right.T if old.get("bases") else wanted, atol=2e-2
        )


def test_a_run_of_revising_passes_is_refused_by_name(tmp_path):
    text = (RELEASED / "run-gnn/config.yaml").read_text().replace("revisions: 0", "revisions: 4")
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(jaxsched.InputError, match=r"recipe\.revisions .* --init"):
        jaxsched.load_config(tmp_path / "config.yaml")


@pytest.mark.slow
def test_a_sweep_goes_on(tmp_path):
    sweep, log = (
        shutil.copytree(RELEASED / "sweep", tmp_path / "s"),
        "trials/000-seed0/metrics.jsonl",
    )
    assert main(["sweep", "--out", str(sweep), "--resume", "--updates", "8"]) == 0
    assert rows(sweep / log)[:3] == rows(RELEASED / "sweep" / log)
    assert_goes_on_as_the_release_did((sweep / log).parent)
