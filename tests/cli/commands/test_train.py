"""`jaxsched train`, in real processes where it gets signals or several devices."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxsched
from jaxsched.solvers import SHIPPED_POLICY
from tests.reference import heft_paper

pytestmark = pytest.mark.slow

UPDATES = 60
CONFIG = f"""
updates: {UPDATES}
chunk: 5
shards: 2
checkpoint_seconds: 0
validation_graphs: 32
workloads: [{{tasks: [10, 16], devices: [2, 3]}}]
recipe: {{graphs: 4, episodes: 8, minibatch: 128, schedule: inverse_time}}
"""


class Runs:
    def __init__(self, root):
        self.root = root
        (root / "graph.yaml").write_text(CONFIG)
        # Each process traces its network anew, and this one takes a third as long.
        (root / "tiny.yaml").write_text(CONFIG + "policy: {network: mlp, width: 8, depth: 1}")

    def start(self, *words):
        return subprocess.Popen(
            [sys.executable, "-m", "jaxsched", "train", *map(str, words)],
            cwd=self.root,
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def train(self, *words, status=0):
        process = self.start(*words)
        out, err = process.communicate()
        assert process.returncode == status and "Traceback" not in err, err
        return out + err

    def interrupt(self, name, rows, how):
        process = self.start("tiny.yaml", "--out", name, "--resume", "--updates", 10**6)
        log = self.root / name / "metrics.jsonl"
        while not log.exists() or log.read_text().count("\n") < rows:
            assert process.poll() is None, process.communicate()
            time.sleep(0.002)
        process.send_signal(how)
        process.communicate()
        return process.returncode

    def rows(self, name):
        lines = (self.root / name / "metrics.jsonl").read_text().splitlines()
        return [{k: v for k, v in json.loads(line).items() if "second" not in k} for line in lines]

    def policy(self, name):
        return (self.root / name / "policy.safetensors").read_bytes()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("runs"))
    runs.train("tiny.yaml", "--out", "whole")
    return runs


def test_a_run_learns_and_fills_its_folder(runs):
    runs.train("graph.yaml", "--out", "graph")
    rows, folder = runs.rows("graph"), runs.root / "graph"
    assert [row["update"] for row in rows] == list(range(0, UPDATES + 1, 5))
    assert {"kl", "clip_fraction", "entropy", "explained_variance"} <= rows[-1].keys()
    assert rows[-1]["validation_ratio"] < 1.02 < rows[0]["validation_ratio"]
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert b"validation_ratio" in next((folder / "tensorboard").iterdir()).read_bytes()
    assert jaxsched.load_config(folder / "config.yaml") == jaxsched.load_config(
        runs.root / "graph.yaml"
    )


def test_kills_and_damage_change_no_bit(runs):
    # A row is written just before its checkpoint, so this kill lands in or near the save.
    assert runs.interrupt("broken", 3, signal.SIGKILL) == -signal.SIGKILL
    assert runs.interrupt("broken", 5, signal.SIGTERM) == 143
    newest = max((runs.root / "broken/checkpoints").iterdir(), key=lambda path: int(path.name))
    (newest / "arrays.msgpack").unlink()
    with open(runs.root / "broken/metrics.jsonl", "a") as log:
        log.write('{"update": 99, "valid')
    assert "is damaged" in runs.train("--out", "broken", "--resume", "--updates", UPDATES)
    assert runs.rows("broken") == runs.rows("whole")
    assert runs.policy("broken") == runs.policy("whole")


def test_a_finished_run_is_extended(runs):
    shutil.copytree(runs.root / "whole", runs.root / "longer")
    runs.train("--out", "longer", "--resume", "--updates", UPDATES + 7)
    assert runs.rows("longer")[:-2] == runs.rows("whole")
    assert [row["update"] for row in runs.rows("longer")[-2:]] == [UPDATES + 5, UPDATES + 7]


def test_init_starts_from_the_best_policy_and_divergence_keeps_it(runs):
    said = runs.train(
        "tiny.yaml", "--out", "wild", "--init", "whole", "--set", "ppo.critic_rate=1e30", status=1
    )
    assert "stopped being finite" in said
    best = min(row["validation_ratio"] for row in runs.rows("whole"))
    assert [row["validation_ratio"] for row in runs.rows("wild")] == [best]
    assert runs.policy("wild") == runs.policy("whole")
    assert (runs.root / "wild/checkpoints/0/checksums.json").is_file()


def test_nothing_is_overwritten_unasked(runs, cli):
    def refusal(*words):
        result = cli("train", "--out", *words)
        assert result.status == 2
        return result.err

    before = runs.policy("whole")
    assert "holds a run already" in refusal(runs.root / "whole")
    assert "seed = 0, not 4" in refusal(runs.root / "whole", "--resume", "--seed", 4)
    assert "has done 60 updates" in refusal(runs.root / "whole", "--resume", "--updates", 5)
    assert "would delete the policy" in refusal(
        runs.root / "whole", "--overwrite", "--init", runs.root / "whole"
    )
    assert runs.policy("whole") == before
    shutil.copytree(runs.root / "whole", "bare", ignore=shutil.ignore_patterns("checkpoints"))
    assert "checkpoints are gone" in refusal("bare", "--resume")
    Path("config.yaml").write_text("mine: true")
    assert "not from a run" in refusal(".", "--overwrite")
    assert "did you mean 'clip'" in refusal("never", "--set", "ppo.clp=1")
    assert not Path("never").exists()


def test_fine_tuning_says_what_it_holds_out_and_keeps_every_column(cli):
    for name in "ab":
        jaxsched.save(heft_paper().replace(name=name), f"{name}.json")
    given = "--init", "shipped", "--graphs", "a.json", "b.json", "--validation", 0.5
    jittered = "--set", "shards=1", "--set", "jitter=0.3"
    status, out, err = cli("train", *given, "--updates", 1, *jittered, "--out", "tuned")
    assert status == 0 and "held out for validation: b\n" in out + err
    assert jaxsched.load_policy("tuned").architecture == (
        jaxsched.load_policy(SHIPPED_POLICY).architecture
    )


def test_training_on_a_file_then_scheduling_it(runs, cli, fan):
    own, devices = runs.root / "own", ("--devices", 3)
    mlp = "--set", "policy.network=mlp", "--set", "shards=1"
    assert cli("train", "--out", own, "--graphs", fan, *devices, "--updates", 5, *mlp).status == 0
    Path(fan).rename("moved.dot")
    assert cli("train", "--out", own, "--resume", "--updates", 10).status == 0
    best = min(row["validation_makespan"] for row in runs.rows("own"))
    result = cli("schedule", "moved.dot", *devices, "--method", "policy", "--policy", own, "--json")
    assert json.loads(result.out)["makespan"] == pytest.approx(best)
