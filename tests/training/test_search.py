"""The choices of population-based training and Optuna. test_sweep.py trains with them."""

import warnings
from math import log10
from statistics import fmean

import jax
import numpy as np
import pytest

from jaxsched import Config, InputError, InputWarning, Sweep, run_sweep
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.sweep.axes import to_axis
from jaxsched.training.sweep.evolution import choose, perturb
from jaxsched.training.sweep.folder import SweepFolder
from jaxsched.training.sweep.sampler import next_draws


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


def test_settings_that_cannot_copy_each_other_are_no_population(tmp_path):
    axes = {"ppo.clip": [0.1], "workloads.communication": {"uniform": [0.5, 2]}}
    with pytest.raises(InputError, match="no two of these do"):
        run_sweep(Sweep(axes=axes, pbt=25), tmp_path)
    some = Sweep(axes={"ppo.clip": [0.1, 0.2]}, also=[{"policy.width": 8}], pbt=25)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(InputWarning, match="out 1 setting"),
    ):
        run_sweep(some, tmp_path)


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
