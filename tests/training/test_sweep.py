"""Real sweeps of the smallest trials. Those in this process share their compilations."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from statistics import fmean

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, InputWarning, load_config, load_policy, run_sweep
from jaxsched.cli import main
from jaxsched.formats import storage
from jaxsched.training.run import lock, loop
from jaxsched.training.run.checkpoints import Checkpoints
from jaxsched.training.run.folder import GraphFiles, RunFolder
from jaxsched.training.run.hosts import TrainingError
from jaxsched.training.run.memory import Footprint, estimate
from jaxsched.training.run.program import Updater
from jaxsched.training.run.progress import Run
from jaxsched.training.run.task import Task
from jaxsched.training.run.validation import Validator
from jaxsched.training.sweep import worker
from jaxsched.training.sweep.plan import shape_of
from tests.reference import make_problem

pytestmark = pytest.mark.slow

PROBLEM = make_problem([[3, 1], [1, 2], [2, 2], [1, 4], [5, 2]], [(0, 2, 2), (1, 3, 1)])
# Plain SGD, because Adam turns a rounding error in a tiny gradient into a whole step.
CONFIG = """
updates: 8
chunk: 2
shards: 2
checkpoint_seconds: 0
validation_graphs: 16
graphs: [graph.json]
noise: {cv: 0.6}
policy: {mode: dispatch, network: mlp, width: 8, depth: 1}
recipe: {graphs: 2, episodes: 4, minibatch: 16, optimizer: sgd, schedule: inverse_time}
sweep:
  axes:
    noise.cv: [0.1, 0.6]
    ppo: [{actor_rate: 0.02}, {critic_rate: 1.0e+30}, {actor_rate: 0.3}]
  seeds: [5]
  per_device: 2
  finalists: 2
  test_graphs: 40
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    jaxsched.save(PROBLEM, folder / "graph.json")
    (folder / "sweep.yaml").write_text(CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "Updater", updater_of)
        patch.setattr(worker, "Validator", lambda task: _validator(_alike(task.config)))
        yield folder


def _alike(config):
    return replace(config, graphs=(), updates=8, checkpoint_seconds=0, checkpoints_kept=2)


_updater = cache(lambda config: Updater(config, GraphFiles([PROBLEM]), many_trials=True))
_validator = cache(lambda config: Validator(Task(config, GraphFiles([PROBLEM]))))


def updater_of(config, *_, **__):
    return _updater(_alike(config))


@pytest.fixture(scope="module")
def sweep(home):
    return jaxsched.load_sweep(home / "sweep.yaml")


@pytest.fixture(scope="module")
def unbroken(home, sweep):
    return run_sweep(sweep, home / "unbroken")


@pytest.fixture
def copy(home, unbroken, tmp_path):
    return shutil.copytree(home / "unbroken", tmp_path / "copy")


def curve(rows):
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def assert_same(rows, policy, trial):
    assert curve(rows) == [pytest.approx(row, rel=2e-3, abs=2e-5) for row in curve(trial.metrics)]
    weights = (jax.tree.leaves(one.weights) for one in (policy, load_policy(trial.folder)))
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def assert_same_trials(trials, references):
    for trial, reference in zip(trials, references, strict=True):
        assert (trial.name, trial.status) == (reference.name, reference.status)
        assert_same(trial.metrics, load_policy(trial.folder), reference)


class Log:
    """Counts what the callbacks are told."""

    def __init__(self):
        self.rows, self.ends = Counter(), Counter()
        self.callbacks = {"on_row": self.on_row, "on_end": lambda t: self.ends.update([t.name])}

    def on_row(self, trial, row):
        self.rows.update([(trial.name, row["update"])])

    def assert_told_once(self, trials):
        assert self.ends == Counter(trial.name for trial in trials)
        assert self.rows == Counter((t.name, row["update"]) for t in trials for row in t.metrics)


def test_a_trial_equals_the_same_trial_alone(unbroken, tmp_path):
    """This one shared its pack with a trial that diverged."""
    trial = unbroken.trials[5]
    assert trial.setting == {"noise.cv": 0.6, "ppo": {"actor_rate": 0.3}}
    alone = jaxsched.run_training(load_config(f"{trial.folder}/config.yaml"), tmp_path)
    assert_same(alone.metrics, alone.policy, trial)
    assert len({one.metrics[-1]["loss"] for one in unbroken.trials if one.update == 8}) == 4


def test_numbers_share_one_compilation_whose_memory_was_foreseen(unbroken):
    program = updater_of(shape_of(unbroken.trials[0].config))
    assert [width for width in range(1, 11) if not program.is_new(width)] == [2]
    sizes = program.prepare(2).result().memory_analysis()
    taken = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    assert taken <= 2 * estimate(program.task, 1).update <= 4 * taken


def test_the_results(home, unbroken):
    assert [trial.status for trial in unbroken.trials] == ["finished", "diverged", "finished"] * 2
    assert Path(unbroken.trials[1].folder, "diverged.txt").is_file()
    # One seed's untrained policy scores the same under any training noise: the graphs are shared.
    assert len({trial.metrics[0]["validation_ratio"] for trial in unbroken.trials}) == 1
    board = list(csv.DictReader((home / "unbroken/leaderboard.csv").read_text().splitlines()))
    ratios = [float(row["validation_ratio"]) for row in board[:4]]
    assert ratios == sorted(ratios) and board[4]["status"] == "diverged"
    assert [bool(row["test_ratio"]) for row in board] == [True] * 2 + [False] * 4
    winner = unbroken.leaderboard[0]
    assert unbroken.test_graphs == 48 and winner.test.mean != winner.validation.mean
    assert winner.test.mean == pytest.approx(winner.validation.mean, rel=0.2)
    assert load_config(home / "unbroken/best.yaml") == unbroken.best
    assert unbroken.best == replace(winner.trials[0].config, seed=0)
    assert (home / "unbroken/curves.png").read_bytes().startswith(b"\x89PNG")


def test_one_table_has_every_row_of_every_trial(home, unbroken):
    pandas = pytest.importorskip("pandas")
    table = pandas.read_csv(home / "unbroken/curves.csv")
    pandas.testing.assert_frame_equal(table, pandas.DataFrame(unbroken.curves()))
    assert table.groupby("trial").size().tolist() == [5, 1, 5] * 2
    logged = pandas.read_json(home / "unbroken/trials/005-seed5/metrics.jsonl", lines=True)
    own = table[(table["noise.cv"] == 0.6) & (table["ppo"] == "{actor_rate: 0.3}")]
    np.testing.assert_allclose(own[logged.columns], logged)


def test_a_stopped_sweep_goes_on_in_an_object_store(sweep, unbroken, store):
    log, out = Log(), "gs://bucket/sweep"
    few = replace(sweep, config=replace(sweep.config, checkpoint_seconds=60))
    few = replace(few, axes=sweep.axes | {"noise.cv": [0.1]})
    asked = iter([False] * 4)
    first = run_sweep(few, out, should_stop=lambda: next(asked, True), **log.callbacks)
    assert first.best is None and 0 < first.trials[0].update < 8
    second = run_sweep(few, out, resume=True, **log.callbacks)
    assert_same_trials(second.trials, unbroken.trials[:3])
    log.assert_told_once(second.trials)
    assert storage.is_file(f"{out}/leaderboard.csv")


@pytest.fixture
def pair(sweep, monkeypatch):
    """One pack of two trials that stay sound, and are saved after each update."""
    monkeypatch.setattr(loop, "STRIDE_SECONDS", 0)
    monkeypatch.setattr("jaxsched.training.sweep.results.SweepResult.save_curves", lambda *_: None)
    return replace(sweep, axes={"noise.cv": [0.1], "ppo": sweep.axes["ppo"][::2]})


def assert_exactly_the_pair(trials, unbroken):
    assert [curve(t.metrics) for t in trials] == [curve(t.metrics) for t in unbroken.trials[:3:2]]


def test_a_save_takes_few_calls_and_a_trial_keeps_its_file_of_events(pair, store, monkeypatch):
    """The store is a stand-in for Google's."""
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1e4)
    calls, files = [], set()

    def on_row(trial, _):
        files.update((trial.folder, name) for name in storage.names(f"{trial.folder}/tensorboard"))

    for updates in 4, 8:
        before, config = store.calls, replace(pair.config, updates=updates)
        run_sweep(replace(pair, config=config), f"gs://bucket/{updates}")
        calls.append(store.calls - before)
    assert (calls[1] - calls[0]) / (2 * 4) <= 12
    run_sweep(replace(pair, halving=2), "gs://bucket/rungs", on_row=on_row)
    assert len(files) == 2


def test_a_pack_trains_on_during_a_save_and_a_stop_waits_for_it(
    pair, unbroken, tmp_path, monkeypatch
):
    write, take, has_gone_on, log = storage.write, Run.take, threading.Event(), Log()

    def slow(path, data):
        if "checkpoints/3/" in str(path):
            assert has_gone_on.wait(30), "the pack waits for its save"
        write(path, data)

    def taken(run, *outcome):
        take(run, *outcome)
        if run.progress.update == 4:
            has_gone_on.set()

    monkeypatch.setattr(storage, "write", slow)
    monkeypatch.setattr(Run, "take", taken)
    for trial in run_sweep(pair, tmp_path, should_stop=has_gone_on.is_set, **log.callbacks).trials:
        stored = Checkpoints(RunFolder(trial.folder).checkpoints)
        assert trial.update == 4 and stored.updates() == [3, 4]
    result = run_sweep(pair, tmp_path, resume=True, **log.callbacks)
    log.assert_told_once(result.trials)
    assert_exactly_the_pair(result.trials, unbroken)


def test_a_save_that_fails_in_the_background_stops_the_sweep(pair, unbroken, store):
    store.refuses, log = lambda name: "001-seed5/checkpoints/4/" in name, Log()
    with pytest.raises(TrainingError, match=r"cannot write it.*checkpoint of update 3 is safe"):
        run_sweep(pair, "gs://bucket/a", **log.callbacks)
    assert max(update for _, update in log.rows) == 2  # no row is told before it is saved
    store.refuses = lambda name: False
    assert_exactly_the_pair(run_sweep(pair, "gs://bucket/a", resume=True).trials, unbroken)


def test_added_trials_and_damage_redo_nothing_else(sweep, unbroken, copy):
    newest, *_ = (copy / "trials/000-seed5/checkpoints/8").glob("arrays*")
    newest.write_bytes(b"damaged")
    for arrays in (copy / "trials/002-seed5/checkpoints").glob("*/arrays*"):
        arrays.unlink()
    more = replace(sweep, seeds=[5, 6], config=replace(sweep.config, updates=10))
    log = Log()
    with pytest.warns(InputWarning) as warned:
        result = run_sweep(more, copy, resume=True, **log.callbacks)
    told = " ".join(str(warning.message) for warning in warned)
    assert "checkpoint 8 is damaged" in told and "this trial starts again" in told
    assert {update for name, update in log.rows if "seed6" not in name} == {10}
    assert len(result.trials) == 12 and len(log.ends) == 10
    trials = {trial.name: trial for trial in result.trials}
    assert all(curve(trials[t.name].metrics[:5]) == curve(t.metrics) for t in unbroken.trials)


def test_halving_stops_the_worst_and_changes_no_other(sweep, unbroken, tmp_path):
    result = run_sweep(replace(sweep, halving=2), tmp_path)
    assert [one.update for one in result.leaderboard] == [8, 8, 4, 2, 0, 0]
    for trial, whole in zip(result.trials, unbroken.trials, strict=True):
        assert curve(trial.metrics) == curve(whole.metrics[: len(trial.metrics)])


def test_what_would_lose_or_mix_results_is_refused(sweep, copy, tmp_path, monkeypatch):
    def second(_):
        with pytest.raises(InputError, match="another run is using"):
            run_sweep(sweep, copy, resume=True)

    run_sweep(sweep, copy, resume=True, on_plan=second)
    with pytest.raises(InputError, match="holds a sweep already"):
        run_sweep(sweep, copy)
    with pytest.raises(InputError, match="has chunk = 2, not 4"):
        run_sweep(replace(sweep, config=replace(sweep.config, chunk=4)), copy, resume=True)
    with pytest.raises(InputError, match="other graphs"):
        run_sweep(sweep, copy, resume=True, problems=[make_problem([[1, 2]], [])])
    # A pack of one trial would be another compilation.
    monkeypatch.setattr(worker.Loop, "footprints", {"an update": Footprint(2000)})
    with pytest.raises(InputError, match="one trial takes about 2e-06 GB"):
        run_sweep(replace(sweep, seeds=[6], memory_gb=1e-6), copy, resume=True)
    (tmp_path / "best.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"would replace best\.yaml"):
        run_sweep(sweep, tmp_path)


def test_a_trial_and_its_sweep_exclude_each_other(sweep, copy):
    trial = RunFolder(copy / "trials/000-seed5")

    def extend(_):
        with pytest.raises(InputError, match="another run is using"):
            jaxsched.run_training(trial.stored_config(), trial.path, resume=True)

    run_sweep(sweep, copy, resume=True, on_plan=extend)
    with trial.locked(), pytest.raises(InputError, match="000-seed5: another run is using"):
        run_sweep(sweep, copy, resume=True)


def test_overwrite_and_a_kill_while_the_graphs_are_copied(sweep, unbroken, copy, monkeypatch):
    few, write = replace(sweep, axes=sweep.axes | {"noise.cv": [0.1]}), storage.write

    def killed_at_a_graph(path, data):
        if "training_graphs" in str(path):
            raise SystemExit
        write(path, data)

    (copy / "mine.txt").write_text("kept")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(storage, "write", killed_at_a_graph)
        run_sweep(few, copy, overwrite=True)
    assert_same_trials(run_sweep(few, copy, resume=True).trials, unbroken.trials[:3])
    assert len(list((copy / "trials").iterdir())) == 3 and (copy / "mine.txt").exists()


def test_the_command(home, copy, capsys):
    words = ["sweep", "--out", str(copy), "--resume", "--set", "sweep.axes.noise.cv=[0.6,1]"]
    before = sorted(copy.rglob("*"))
    assert main([*words, "--dry-run"]) == 0 and sorted(copy.rglob("*")) == before
    assert "9 trials of 9 settings (6 ended) in 1 compilation" in capsys.readouterr().out
    assert main([*words, "--plot", str(copy / "mine.PDF")]) == 0
    assert (copy / "mine.PDF").read_bytes().startswith(b"%PDF")
    out = capsys.readouterr().out
    assert "1 diverged" in out and "on 48 fresh graphs" in out
    for policy in copy, copy / "trials/006-seed5":
        graph = str(home / "graph.json")
        assert main(["schedule", graph, "--method", "policy", "--policy", str(policy)]) == 0


def test_two_submeshes_of_two_devices_then_sigterm_then_one_device(home, sweep, unbroken, tmp_path):
    """The second pack has two trials for four places, and later one."""
    process = subprocess.Popen(
        [sys.executable, "-m", "jaxsched", "sweep", home / "sweep.yaml", "--out", tmp_path],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"},
        stderr=subprocess.PIPE,
        text=True,
    )
    while not (tmp_path / "trials/005-seed5/checkpoints/2").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)
    process.terminate()
    err = process.communicate()[1]
    assert "on 4 CPU devices" in err and process.returncode in (0, 143), err
    assert_same_trials(run_sweep(sweep, tmp_path, resume=True).trials, unbroken.trials)


@pytest.mark.filterwarnings("ignore:os.fork")  # Ray's processes replace themselves at once
def test_ray_with_one_worker_killed_and_one_slowed(sweep, unbroken, tmp_path):
    """One worker stands still with a job until all other trials end. The other is killed."""
    pytest.importorskip("ray")
    log, workers, held, finishers = Log(), [], [], set()

    def on_row(trial, row):
        log.on_row(trial, row)
        if (pid := int(trial.worker.rpartition(":")[2])) not in workers:
            workers.append(pid)
            if len(workers) == 1:
                os.kill(pid, signal.SIGSTOP)  # it is handed its next job all the same
                held.append(pid)
            if len(workers) == 2:
                os.kill(pid, signal.SIGKILL)

    def on_end(trial):
        log.ends.update([trial.name])
        if held and trial.status == "finished":
            finishers.add(int(trial.worker.rpartition(":")[2]))
        if held and len(log.ends) == len(unbroken.trials) - 2:
            os.kill(held.pop(), signal.SIGCONT)

    deadline = time.monotonic() + 1800

    def should_stop():
        assert time.monotonic() < deadline, "the slow worker holds up the others"

    try:
        with pytest.warns(InputWarning, match="a worker died"):
            how = {"on_row": on_row, "on_end": on_end, "should_stop": should_stop}
            result = run_sweep(sweep, tmp_path, ray="local", workers=2, **how)
    finally:
        for pid in held:
            os.kill(pid, signal.SIGCONT)
    assert len(workers) == 3 and finishers == {workers[2]}
    log.assert_told_once(result.trials)
    assert_same_trials(result.trials, unbroken.trials)


LEADER = """
import sys
import jax
from jaxsched.cli import main

status = main(sys.argv[1:])
jax.config.update("jax_num_cpu_devices", 99)  # JAX refuses this once it has opened a backend
jax.numpy.zeros(1)  # as a user's module may
sys.exit(status)
"""


def test_rays_leader_leaves_the_devices_to_its_workers(home, unbroken, tmp_path):
    """A backend that cannot be opened stands in for a TPU's chips, which only one process gets."""
    pytest.importorskip("ray")
    words = "--ray", "local", "--workers", "1", "--out", tmp_path, "--plot", tmp_path / "a.svg"
    changes = "--init", home / "unbroken", "--set", "sweep.axes.noise.cv=[0.1]", "--updates", "2"
    done = subprocess.run(
        [sys.executable, "-c", LEADER, "sweep", home / "sweep.yaml", *words, *changes],
        env=os.environ | {"JAX_PLATFORMS": "taken"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "on 48 fresh graphs" in done.stdout, done.stderr


@pytest.fixture(scope="module")
def population(sweep):
    axes = {"ppo.actor_rate": {"log_uniform": [0.01, 1]}}
    also = [{"ppo.critic_rate": 1e30}]
    config = replace(sweep.config, checkpoints_kept=9)
    return replace(sweep, config=config, axes=axes, samples=3, also=also, seeds=[5, 6], pbt=2)


@pytest.fixture(scope="module")
def evolved(home, population):
    return run_sweep(population, home / "evolved")


def state_at(trial, update, scratch):
    copy = shutil.copytree(RunFolder(trial.folder).checkpoints, scratch / f"{trial.name}-{update}")
    Checkpoints(copy).drop_after(update)
    like = {"state": updater_of(shape_of(trial.config)).state_shapes, "best": 0}
    return Checkpoints(copy).restore().tree(like)["state"]


def test_a_copy_goes_on_from_its_parents_weights(home, evolved, tmp_path):
    """Each generation is done again by hand, from the checkpoint of the parent that it names."""
    trials = {(trial.number, trial.config.seed): trial for trial in evolved.trials}
    updater = updater_of(shape_of(evolved.trials[0].config))
    for nth, update in (1, 2), (2, 4), (3, 6):
        scores = [
            fmean(trials[n, s].metrics[nth]["validation_ratio"] for s in (5, 6)) for n in range(4)
        ]
        scores[3] = np.inf if update == 2 else scores[3]  # it diverged
        ranking = np.argsort(scores, kind="stable")
        parents = [trials[number, 5].metrics[nth + 1]["parent"] for number in range(4)]
        assert parents == [ranking[0] if number == ranking[3] else number for number in range(4)]
        for seed in 5, 6:
            child, parent = trials[ranking[3], seed], trials[ranking[0], seed]
            row = child.metrics[nth + 1]
            ppo = replace(child.config.ppo, actor_rate=row["ppo.actor_rate"], critic_rate=0.004)
            start = state_at(parent, update, tmp_path / "parents")
            [(expected, _)] = updater.advance(2, [(start, replace(child.config, ppo=ppo))], 2)
            found = state_at(child, update + 2, tmp_path / "children")
            jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert trials[3, 5].metrics[1]["diverged"] and "diverged" not in trials[3, 5].metrics[2]
    assert {trial.status for trial in evolved.trials} == {"finished"}

    steps = list(csv.DictReader((home / "evolved/ancestry.csv").read_text().splitlines()))
    assert [(int(s["update"]), int(s["setting"])) for s in steps] == [
        (update, number) for update in (0, 2, 4, 6) for number in range(4)
    ]
    for step in steps[4:]:
        earlier = steps[2 * (int(step["update"]) - 2) + int(step["parent"])]
        assert step["lineage"] == f"{earlier['lineage']} {step['setting']}"
    last = evolved.leaderboard[0].trials[0].metrics[-1]
    assert load_config(home / "evolved/best.yaml").ppo.actor_rate == last["ppo.actor_rate"]


@pytest.mark.parametrize("saves", [3, 19])
def test_a_population_killed_between_two_saves_ends_the_same(
    population, evolved, tmp_path, monkeypatch, saves
):
    save, calls, log = Run.save, count(), Log()

    def until_killed(run, snapshot):
        if next(calls) >= saves:
            raise SystemExit
        save(run, snapshot)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Run, "save", until_killed)
        run_sweep(population, tmp_path, **log.callbacks)
    assert len({RunFolder(path).saved_update() for path in (tmp_path / "trials").iterdir()}) == 2
    with pytest.raises(InputError, match=r"sweep\.samples = 3, not 4"):
        run_sweep(replace(population, samples=4), tmp_path, resume=True)
    result = run_sweep(population, tmp_path, resume=True, **log.callbacks)
    assert [curve(t.metrics) for t in result.trials] == [curve(t.metrics) for t in evolved.trials]
    log.assert_told_once(result.trials)


def test_optunas_batches_fill_the_device_and_survive_a_stop(sweep, tmp_path):
    pytest.importorskip("optuna")
    axes = {"ppo.actor_rate": {"log_uniform": [0.01, 1]}}
    search = replace(sweep, axes=axes, samples=7, sampler="optuna", halving=2, halving_after=4)
    whole, log = run_sweep(search, tmp_path / "whole"), Log()
    assert [trial.batch for trial in whole.trials] == [0, 0, 1, 1, 2, 2, 3]
    assert Counter(t.batch for t in whole.trials if t.status == "finished") == Counter(range(4))
    part = run_sweep(
        search, tmp_path / "part", should_stop=lambda: len(log.ends) > 2, **log.callbacks
    )
    assert part.best is None and len(part.trials) == 4
    rest = run_sweep(search, tmp_path / "part", resume=True, **log.callbacks)
    log.assert_told_once(rest.trials)
    outcomes = ([(t.setting, t.status, curve(t.metrics)) for t in r.trials] for r in (whole, rest))
    assert next(outcomes) == next(outcomes)
