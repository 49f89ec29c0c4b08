"""`jaxsched train` as two real processes on loopback, with its folder in an object store."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import jaxsched
from jaxsched.training.run.checkpoints import Checkpoints
from jaxsched.training.run.folder import RunFolder
from jaxsched.training.run.log import read_rows
from tests.object_store import object_store
from tests.reference import make_problem

CONFIG = """
graphs: graph.json
chunk: 7
shards: 2
checkpoint_seconds: 0.5
policy: {mode: dispatch, network: mlp, width: 8, depth: 1}
recipe: {graphs: 4, episodes: 2, minibatch: 16, optimizer: adam, schedule: inverse_time}
"""


@pytest.fixture
def start(tmp_path):
    """Starts one process for each host. Only the first has the config and the graph."""
    (tmp_path / "0").mkdir()
    (tmp_path / "1").mkdir()
    (tmp_path / "0/tiny.yaml").write_text(CONFIG)
    problem = make_problem([[3, 1], [1, 2], [2, 2], [1, 4]], [(0, 1, 1), (0, 2, 2)])
    jaxsched.save(problem, tmp_path / "0/graph.json")
    started = []

    def start(*words, hosts=2):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            cluster = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--hosts", hosts
        variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(2 // hosts)}
        for index in range(hosts):
            own = *words, *((*cluster, "--host-index", index) if hosts > 1 else ())
            started.append(
                subprocess.Popen(
                    [sys.executable, "-m", "jaxsched", "train", "tiny.yaml", *map(str, own)],
                    cwd=tmp_path / str(index),
                    env=os.environ | variables,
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


def ended(processes, status):
    results, said = zip(*(process.communicate() for process in processes), strict=True)
    assert "".join(results).count("\n") == (status == 0)
    assert [process.returncode for process in processes] == [status] * len(processes), said
    assert "Traceback" not in "".join(said)
    return said


def outcome(location):
    folder = RunFolder(location)
    rows = [{k: v for k, v in row.items() if "second" not in k} for row in read_rows(folder)]
    return Checkpoints(folder.checkpoints).restore().arrays, rows


@pytest.mark.slow
def test_two_hosts_stopped_and_resumed_end_like_an_unbroken_run(start, tmp_path):
    run = "gs://bucket/run"
    with object_store() as store:
        hosts = start("--out", run, "--updates", 10**9)
        while not any("checksums" in name and "/0/" not in name for name in list(store.objects)):
            assert hosts[0].poll() is None, hosts[0].communicate()
            time.sleep(0.02)
        hosts[1].send_signal(signal.SIGTERM)  # one that hears of a preemption stops both
        said = ended(hosts, 143)
        stopped = RunFolder(run).saved_update()
        assert all(f"stopped and saved at update {stopped};" in text for text in said)
        assert "2 CPU devices of 2 hosts" in said[0] and "of HEFT" not in said[1]

        updates = stopped + 20
        ended(start("--out", run, "--resume", "--updates", updates), 0)
        ended(start("--out", "whole", "--updates", updates, hosts=1), 0)
        arrays, rows = outcome(run)
        np.testing.assert_equal((arrays, rows), outcome(tmp_path / "0/whole"))
        assert arrays["state"]["update"] == updates
        assert [row["update"] for row in rows] == [*range(0, updates, 7), updates]
        assert json.loads(store.objects["run/.lock/2"])["seconds"] == 0
    assert not list((tmp_path / "1").iterdir())


@pytest.mark.slow
def test_a_refusal_on_the_first_host_and_a_divergence_end_both(start):
    said = ended(start("--out", "wild", "--set", "ppo.critic_rate=1e30"), 1)
    assert all("stopped being finite" in text for text in said)
    said = ended(start("--out", "wild"), 2)
    assert all("holds a run already" in text for text in said)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--hosts 2", "go together"),
        ("--hosts 2 --host-index 0 --coordinator 127.0.0.1", "HOST:PORT"),
        ("--hosts 2 --host-index 2 --coordinator 127.0.0.1:1", "under --hosts"),
    ],
)
def test_a_bad_cluster_is_refused_before_any_waiting(cli, words, message):
    result = cli("train", "--out", "run", *words.split())
    assert result.status == 2 and message in result.err
