import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxsched
from jaxsched.cli.commands import train
from jaxsched.report.baseline_table import BaselineTable
from jaxsched.training import baselines
from jaxsched.training.run.config_file import to_config
from jaxsched.training.run.folder import RunFolder
from tests import golden

CONFIGS = Path(__file__).parents[3] / "configs"
TRAIN = "train", "--out", "run"


def test_names_and_a_sets_files_are_listed(cli):
    listed = cli("benchmarks").out
    assert all(name in listed for name in jaxsched.benchmark_names())
    shown = cli("benchmarks", "taillard-v1").out
    assert "credit: E. Taillard" in shown and "ta07" in shown and "1227" in shown


def test_evaluate_takes_a_names_problems_and_objective(cli):
    found = json.loads(cli("evaluate", "streams-v1", "--methods", "heft", "--json").out)
    assert (found["benchmark"], found["objective"]) == ("streams-v1", "mean-completion")
    known = jaxsched.make("streams-v1").references
    ratio = np.mean([each.heft / each.best_known for each in known])
    assert found["methods"]["heft"]["ratio_to_best_known"] == pytest.approx(ratio)
    assert "of best known" in cli("evaluate", "cholesky-v1", "--methods", "heft").out


def test_the_noise_of_a_name_is_pinned(cli):
    found = json.loads(cli("evaluate", "noise-v1", "--methods", "heft", "--draws", 4, "--json").out)
    pinned = golden.stored("benchmarks")["heft on 4 draws of noise-v1"]
    assert found["methods"]["heft"]["mean_makespan"] == pytest.approx(pinned, rel=1e-4)


@pytest.mark.parametrize("words", [["noise-v1"], ["own.yaml", "--graphs", "noise-v1"]])
def test_train_takes_a_names_source_and_keeps_the_learners_settings(cli, monkeypatch, words):
    Path("own.yaml").write_text("objective: makespan\npolicy: {mode: dispatch}")
    runs = []
    monkeypatch.setattr(train, "_train", lambda *arguments: runs.append(arguments[2:4]) or 0)
    assert cli("train", *words, "--out", "run", "--set", "env.dense_reward=true").status == 0
    [(config, files)], benchmark = runs, jaxsched.make("noise-v1")
    assert (config.workloads, config.noise) == ((benchmark.workload,), benchmark.noise)
    assert (config.policy.mode, config.env.dense_reward, any(files)) == ("dispatch", True, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evaluate", "mixed50-v2"], "did you mean 'mixed50-v1'?"),
        ([*TRAIN, "--graphs", "jobshop"], "did you mean 'jobshop-v1'?"),
        (["baselines", "noise"], "did you mean 'noise-v1'?"),
        (["evaluate", "taillard-v1"], "give their folder with --data"),
        (["evaluate", "taillard-v1", "--data", "."], "there is no file ta07"),
        (["evaluate", "taillard-v1", "--data", "lost"], "no such folder"),
        (["evaluate", "mixed50-v1", "--data", "."], "comes with the package"),
        (["evaluate", "a.json", "--data", "."], "--data goes with a benchmark"),
        (["evaluate", "mixed50-v1", "a.json"], "fixes its graphs"),
        (["evaluate", "cholesky-v1", "--noise", "0.1"], "fixes the noise"),
        (["evaluate", "cholesky-v1", "--devices", "2"], "fixes the devices"),
        (["evaluate", "cholesky-v1", "--transfers", "on_assignment"], "fixes transfers"),
        (["evaluate", "streams-v1", "--objective", "makespan"], "fixes objective"),
        (["train", "mixed50-v1", "--out", "run", "--graphs", "a.json"], "fixes its graphs"),
        ([*TRAIN, "mixed50-v1", "--set", "workloads.tasks=9"], "fixes workloads"),
        ([*TRAIN, "noise-v1", "--set", "noise.cv=0.1"], "fixes noise.cv"),
        ([*TRAIN, "streams-v1", "--set", "policy.mode=plan"], "fixes policy.mode to dispatch"),
        ([*TRAIN, CONFIGS / "reference.yaml", "--graphs", "mixed50-v1"], "fixes fixed_graphs"),
        (["baselines", "cholesky-v1", "--seeds", "0"], "seeds is 0"),
        (["baselines", "noise-v1", "--seconds", "1"], "give no seconds"),
    ],
)
def test_bad_input(cli, words, message):
    status, out, err = cli(*words)
    assert (status, out, list(Path().iterdir())) == (2, "", [])
    assert message in err


def test_the_reference_recipe_is_that_of_its_config():
    stored = jaxsched.load_config(CONFIGS / "reference.yaml")
    ours = replace(to_config(baselines.REFERENCE), fixed_graphs=1, workloads=stored.workloads)
    assert ours == stored


def test_the_reference_recipe_says_why_it_cannot_apply(tmp_path):
    small = replace(jaxsched.make("cholesky-v1"), workload=jaxsched.Workload(tasks=30))
    runs = [(RunFolder(tmp_path), to_config(baselines.REFERENCE))]
    policies, note = baselines._trained(small, runs, print)
    assert not policies and "tied to 30 tasks on 4 devices" in note and "has 56 on 4" in note


def test_the_interval_is_over_seeds():
    costs = {"three": np.array([[8, 16], [9, 18], [10, 20]]), "one": np.array([[5, 20]]), "x": None}
    heft, best = np.array([10, 20]), np.array([5, 10])
    table = BaselineTable("b-v1", "makespan", heft, best, costs, {"x": "cannot apply"})
    lines = [" ".join(line.split()) for line in str(table).splitlines()[-3:]]
    assert lines == [
        "three 3 13.5 0.900 0.652 to 1.148 1.800",  # 4.303 * 0.1 / sqrt(3) to each side
        "one - 12.5 0.750 - 1.500",
        "x - - - - - cannot apply",
    ]


@pytest.mark.slow
def test_baselines_train_a_recipe_and_then_reuse_its_runs(cli):
    words = "baselines", "mixed50-v1", "--recipes", "reference", "--seconds", 0, "--json"
    first = cli(*words, "--seeds", 1, "--updates", 1)
    second = cli(*words, "--seeds", 2, "--updates", 1)
    assert "reusing runs/baselines/mixed50-v1/reference-seed0" in second.err
    before, methods = (json.loads(outcome.out)["methods"] for outcome in (first, second))
    ratios = methods["reference recipe"]["ratio_by_seed"]
    assert ratios[0] == before["reference recipe"]["ratio_to_heft"] != ratios[1]
    order = "lower bound", "best known", "heft", "reference recipe"
    assert (np.diff([methods[name]["ratio_to_heft"] for name in order]) > 0).all()
    assert methods["heft"]["ratio_to_heft"] == 1 and len(methods["search"]["ratio_by_seed"]) == 2
    assert "has done 1 update, more than 0" in cli(*words, "--updates", 0).err
