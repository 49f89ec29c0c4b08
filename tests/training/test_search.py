"""Population-based training and Optuna, on the smallest trials."""

import csv
import shutil
from collections import Counter
from dataclasses import replace
from itertools import count
from math import log10
from statistics import fmean

import jax
import numpy as np
import pytest

from jaxsched import Config, InputError, Sweep, load_config, run_sweep
from jaxsched.training.run.checkpoints import Checkpoints
from jaxsched.training.run.folder import GraphFiles, RunFolder
from jaxsched.training.run.progress import Run
from jaxsched.training.sweep.axes import to_axis
from jaxsched.training.sweep.evolution import choose, perturb
from jaxsched.training.sweep.folder import SweepFolder
from jaxsched.training.sweep.plan import shape_of
from jaxsched.training.sweep.sampler import next_draws
from tests.training.test_sweep import Log, curve, home, sweep, updater_of  # noqa: F401

slow = pytest.mark.slow


def test_the_worst_take_the_numbers_of_the_best():
    scores = np.array([5, 1, np.inf, 3, 2, 7, 4, 6], np.float32)
    numbers = {"ppo.clip": np.full(8, 0.5, np.float32), "ppo.gamma": np.arange(8, dtype=np.float32)}
    axes = [to_axis("ppo.clip", {"uniform": [0, 1]})]
    step = jax.vmap(lambda key: choose(axes, 0.25, key, scores, jax.device_put(numbers)))
    parents, after = jax.device_get(jax.jit(step)(jax.random.split(jax.random.key(0), 50)))
    kept = [0, 1, 3, 4, 6, 7]
    assert (parents[:, kept] == kept).all() and set(parents[:, [2, 5]].flat) == {1, 4}
    np.testing.assert_equal(after["ppo.gamma"], parents)
    assert (after["ppo.clip"][:, kept] == 0.5).all() and (after["ppo.clip"][:, [2, 5]] != 0.5).all()


@pytest.mark.parametrize(
    ("axis", "value", "steps"),
    [
        ({"log_uniform": [0.001, 1]}, 0.1, (0.08, 0.125)),
        ({"uniform": [0.5, 1]}, 0.98, (0.93, 1)),
        ([0.4, 0.1, 0.2, 0.8, 1.6], 0.4, (0.2, 0.8)),
    ],
)
def test_a_number_takes_a_step_or_is_drawn_again(axis, value, steps):
    axis = to_axis("ppo.clip", axis)
    moved = np.asarray(
        jax.jit(perturb, static_argnums=0)(axis, jax.random.key(0), np.full(4000, value))
    )
    for step in steps:
        chance = 0.75 / 2 + (0 if axis.is_range else 0.25 / 5)
        assert np.isclose(moved, step).mean() == pytest.approx(chance, abs=0.03)
    assert min(axis.values) <= moved.min() < steps[0] and moved.max() <= np.float32(
        max(axis.values)
    )


@pytest.fixture(scope="module")
def population(sweep):  # noqa: F811
    axes = {"ppo.actor_rate": {"log_uniform": [0.01, 1]}}
    also = [{"ppo.critic_rate": 1e30}]
    config = replace(sweep.config, checkpoints_kept=9)
    return replace(sweep, config=config, axes=axes, samples=3, also=also, seeds=[5, 6], pbt=2)


@pytest.fixture(scope="module")
def evolved(home, population):  # noqa: F811
    return run_sweep(population, home / "evolved")


def state_at(trial, update, scratch):
    copy = shutil.copytree(RunFolder(trial.folder).checkpoints, scratch / f"{trial.name}-{update}")
    Checkpoints(copy).drop_after(update)
    like = {"state": updater_of(shape_of(trial.config)).state_shapes, "best": 0}
    return Checkpoints(copy).restore().tree(like)["state"]


@slow
def test_a_copy_goes_on_from_its_parents_weights(home, evolved, tmp_path):  # noqa: F811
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
            ppo = replace(child.config.ppo, actor_rate=row["ppo.actor_rate"], critic_rate=0.002)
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


@slow
@pytest.mark.parametrize("saves", [3, 19])
def test_a_population_killed_between_two_saves_ends_the_same(
    population, evolved, tmp_path, monkeypatch, saves
):
    save, calls, log = Run.save, count(), Log()

    def until_killed(run):
        if next(calls) >= saves:
            raise SystemExit
        save(run)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Run, "save", until_killed)
        run_sweep(population, tmp_path, **log.callbacks)
    assert len({RunFolder(path).saved_update() for path in (tmp_path / "trials").iterdir()}) == 2
    with pytest.raises(InputError, match=r"sweep\.samples = 3, not 4"):
        run_sweep(replace(population, samples=4), tmp_path, resume=True)
    result = run_sweep(population, tmp_path, resume=True, **log.callbacks)
    assert [curve(t.metrics) for t in result.trials] == [curve(t.metrics) for t in evolved.trials]
    log.assert_told_once(result.trials)


def test_optuna_draws_near_the_best_of_a_known_bowl(tmp_path):
    pytest.importorskip("optuna")
    axes = {
        "ppo.actor_rate": {"log_uniform": [1e-6, 1]},
        "policy": {"choice": [{"depth": 1}, {"depth": 2}]},
    }
    bowl = Sweep(Config(updates=1), axes, samples=38, seeds=1, sampler="optuna")
    folder, trials, misses = SweepFolder(tmp_path), [], []
    while draws := next_draws(bowl, trials, 8):
        batch = folder.more_trials(bowl, GraphFiles(), trials, draws, len(misses))
        for trial in batch:
            miss = abs(log10(trial.config.ppo.actor_rate) + 5) + trial.config.policy.depth - 1
            trial.status, trial.update = "finished", 1
            trial.metrics = [{"update": 1, "validation_ratio": miss}]
        trials += batch
        misses.append([trial.score() for trial in batch])
    assert list(map(len, misses)) == [8, 8, 8, 8, 6]
    assert [trial.setting for trial in trials[:8]] == list(bowl.settings())[:8]
    assert fmean(misses[-2] + misses[-1]) < 1.3  # a random draw misses by 2.7


@slow
def test_optunas_batches_fill_the_device_and_survive_a_stop(sweep, tmp_path):  # noqa: F811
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
