"""`jaxsched sweep` as two real processes on loopback, with two simulated devices each.

JAXSCHED_TEST_NETWORK=graph runs it with the graph policy, which takes longer to compile.
"""

import csv
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

import jaxsched
from jaxsched.training.run.folder import RunFolder
from jaxsched.training.run.log import read_rows
from tests.reference import make_problem

pytestmark = pytest.mark.slow
NETWORK = os.environ.get("JAXSCHED_TEST_NETWORK", "mlp")

# Plain SGD, because Adam turns a rounding error in a tiny gradient into a whole step.
CONFIG = """
updates: 24
chunk: 2
checkpoint_seconds: 0
graphs: graph.json
policy: {network: NETWORK, width: 8, depth: 1}
recipe: {graphs: 2, episodes: 2, minibatch: 16, optimizer: sgd, schedule: inverse_time,
         baseline: graph}
ppo: {critic_rate: 0.002, entropy_weight: 0.01}
sweep:
  axes:
    ppo.clip: [0.2]
    ppo.actor_rate: {log_uniform: [0.01, 0.3]}
  samples: 7
  seeds: 1
  pbt: 8
  per_device: 1
"""


@pytest.fixture
def start(tmp_path):
    """Only the first host has the config and the graph."""
    (tmp_path / "0").mkdir()
    (tmp_path / "1").mkdir()
    (tmp_path / "0/s.yaml").write_text(CONFIG.replace("NETWORK", NETWORK))
    times = [[3, 1], [1, 2], [2, 2], [1, 4], [5, 2], [2, 3]]
    jaxsched.save(make_problem(times, [(0, 2, 2), (1, 3, 1), (2, 5, 3)]), tmp_path / "0/graph.json")
    started = []

    def start(out, *words, hosts=2):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            cluster = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--hosts", hosts
        variables = {"JAX_NUM_CPU_DEVICES": "2"}
        for index in range(hosts):
            own = "--out", out, *words, *((*cluster, "--host-index", index) if hosts > 1 else ())
            started.append(
                subprocess.Popen(
                    [sys.executable, "-m", "jaxsched", "sweep", "s.yaml", *map(str, own)],
                    cwd=tmp_path / str(index),
                    env=os.environ | variables | {"JAX_PLATFORMS": "cpu"},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
            )
        return started[-hosts:]

    yield start
    for process in started:
        process.kill()
        process.wait()


def ended(processes, *statuses):
    results, said = zip(*(process.communicate() for process in processes), strict=True)
    assert all(process.returncode in statuses for process in processes), said
    assert "Traceback" not in "".join(said) and not "".join(results[1:])
    return results[0], said


def wait_past(update, trial, processes):
    while (RunFolder(trial).saved_update() or 0) <= update:
        assert all(process.poll() is None for process in processes), processes[0].communicate()
        time.sleep(0.02)


def test_two_hosts_stopped_killed_and_resumed_equal_one(start, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    ended(start(one, hosts=1), 0)

    wait_past(0, two / "trials/001-seed0", hosts := start(two))
    hosts[1].send_signal(signal.SIGTERM)  # one that hears of a preemption stops both
    _, said = ended(hosts, 143)
    assert "on 4 CPU devices of 2 hosts" in said[0]

    wait_past(10, two / "trials/001-seed0", hosts := start(two, "--resume"))
    hosts[1].kill()
    assert "--resume goes on" in ended(hosts[:1], 1)[1][0]

    assert "best: ppo.clip=0.2 ppo.actor_rate=" in ended(start(two, "--resume"), 0)[0]
    for trial in (one / "trials").iterdir():
        ours, theirs = (read_rows(RunFolder(out / "trials" / trial.name)) for out in (two, one))
        assert [row["update"] for row in ours] == list(range(0, 25, 2))
        for row, reference in zip(ours, theirs, strict=True):
            wanted = {key: value for key, value in reference.items() if "second" not in key}
            assert {key: row[key] for key in wanted} == pytest.approx(wanted, rel=1e-4, abs=1e-6)
    assert (two / "ancestry.csv").read_text() == (one / "ancestry.csv").read_text()
    steps = csv.DictReader((two / "ancestry.csv").read_text().splitlines())
    assert any((int(s["setting"]) - int(s["parent"])) % 2 for s in steps)  # from the other host
