"""The default network under each way to train it."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Architecture, Config, InputError, Recipe, Workload
from jaxsched.solvers import SHIPPED_POLICY
from jaxsched.training.algorithms.optimizers import Optimizer
from jaxsched.training.run.config import init_path
from jaxsched.training.run.config_file import to_config
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.program import Updater
from jaxsched.training.run.single import with_stored_network
from tests.reference import make_problem

EARLIER = SHIPPED_POLICY.with_stem("shipped_graph")


def test_imitation_solves_a_probe():
    config = Config(
        chunk=150,
        shards=1,
        algorithm="imitation",
        policy=Architecture("dispatch", "mlp", width=8, depth=1),
        recipe=Recipe(graphs=2, episodes=16, optimizer="soap"),
        ppo=jaxsched.Hyperparameters(actor_rate=0.03),
    )
    updater = Updater(config, GraphFiles([make_problem([[9, 1, 9], [1, 9, 9], [9, 9, 1]])]))
    [(state, metrics)] = updater.advance(1, [(first := updater.start(0), config)], 150)
    assert metrics["makespan"][0] > 5 and metrics["makespan"][-10:].mean() < 2
    jax.tree.map(np.testing.assert_array_equal, state.weights["critic"], first.weights["critic"])


@pytest.mark.slow
def test_revising_trains_its_branch_and_the_rest_stays_as_it_is(tmp_path):
    given = jaxsched.load_policy(SHIPPED_POLICY)
    weights = {name: own for name, own in given.weights.items() if name != "last_pass"}
    # This scorer chooses at random, so all that is gained is the branch's.
    weights["scorer"] |= {"score": jax.tree.map(np.zeros_like, weights["scorer"]["score"])}
    given = replace(given, weights=weights)
    given.write(tmp_path / "given.safetensors")
    config = Config(
        updates=30,
        chunk=30,
        shards=1,
        validation_graphs=64,
        init=tmp_path / "given.safetensors",
        policy=replace(given.architecture, tasks=4),
        recipe=Recipe(graphs=4, minibatch=128, revisions=2, trained=("last_pass",)),
        workloads=(Workload(tasks=12),),
    )
    updater = Updater(config, GraphFiles())
    [(state, metrics)] = updater.advance(1, [(updater.start(0), config)], 30)
    assert (metrics["decisions"] == 4 * 2 * 8 * 12).all()
    assert metrics["train_ratio"][-5:].mean() < 0.85 * metrics["train_ratio"][:3].mean()
    weights = {name: own for name, own in state.weights["actor"].items() if name != "last_pass"}
    jax.tree.map(np.testing.assert_array_equal, weights, given.weights)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe": Recipe(trained=("scorr",))}, "no part 'scorr': did you mean 'scorer'"),
        ({"recipe": Recipe(trained=("resources",)), "init": "shipped"}, "never uses the branch"),
        ({"recipe": Recipe(revisions=1), "policy": Architecture()}, "the extended features"),
        ({"recipe": Recipe(revisions=1), "workloads": (Workload(resources=1),)}, "without resou"),
        ({"recipe": Recipe(episodes=1, baseline="critic"), "algorithm": "imitation"}, "2 or more"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        config = Config(**{"workloads": (Workload(tasks=3),)} | settings)
        print(Updater(config, GraphFiles()).state_shapes)


def test_soaps_weight_decay_shrinks_weights_that_get_no_gradient():
    optimizer = Optimizer(
        Recipe(optimizer="soap", optimizer_options={"weight_decay": 0.5}), np.ones((2, 2), "f4")
    )
    moved, _ = jax.jit(optimizer.step)(optimizer.vector, np.zeros(4), optimizer.init(), 0.1, 1.0)
    np.testing.assert_allclose(moved, 0.95)
    with pytest.raises(InputError, match="the one option of 'soap' is weight_decay"):
        Recipe(optimizer="soap", optimizer_options={"b1": 0.5})


def test_a_run_that_trains_the_scorer_saves_no_branch_that_it_left_behind():
    shipped = jaxsched.load_policy(SHIPPED_POLICY)

    def saved(**settings):
        updater = Updater(Config(init="shipped", **settings), GraphFiles())
        return updater.policy(shipped.variables).architecture.branches

    shared = (Workload(resources=1),)
    assert saved() == () and saved(workloads=shared) == ("resources",)
    only = Recipe(trained=("resources",))
    assert saved(updates=0) == saved(workloads=shared, recipe=only) == shipped.architecture.branches


def test_programs_for_the_first_releases_go_on_with_their_network():
    assert with_stored_network(Config(init=EARLIER), None).policy == Architecture()
    stated = to_config({"init": str(EARLIER), "policy": {"devices": 2}})
    assert with_stored_network(stated, None).policy == Architecture(devices=2)
    named = Config(init=EARLIER, policy=Architecture(network="gnn"))
    assert with_stored_network(named, None) is named
    assert Config(algorithm="mine:Algorithm").policy == Architecture()
    earlier = Config(init="shipped", policy=Architecture())
    assert init_path(earlier) == str(EARLIER) and earlier.policy.width == 48
    assert Config(init="shipped").policy.network == "gnn"
