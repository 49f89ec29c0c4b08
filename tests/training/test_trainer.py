from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsched import (
    Architecture,
    Generator,
    Hyperparameters,
    Pool,
    Recipe,
    Trainer,
    Workload,
    build,
    load_config,
)
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.program import Updater
from tests.reference import make_problem

CONFIGS = Path(__file__).parents[2] / "configs"


class Linear(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, observation, mask):
        result = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(observation.progress)
        return result if self.outputs > 1 else result[..., 0]


@pytest.mark.slow
def test_a_vmapped_sweep_of_a_users_network_solves_a_probe():
    """Two tasks in a chain take 1 each on one device and 4 each on the other."""
    pool = Pool.of([make_problem([[4, 1], [4, 1]], [(0, 1, 0)])])
    env = pool.env()
    recipe = Recipe(
        graphs=2, episodes=16, epochs=2, minibatch=32, baseline="critic", schedule="constant"
    )
    trainer = Trainer(env, Linear(env.num_actions), Linear(1), recipe, updates=60)
    hyper = Hyperparameters(critic_rate=0.05, gamma=0.5, gae_lambda=1.0)
    sweep = jax.vmap(
        lambda rate: trainer.train(jax.random.key(0), pool, replace(hyper, actor_rate=rate))
    )
    state, metrics = jax.jit(sweep)(jnp.array([0.0, 0.05]))
    assert metrics["makespan"][:, -10:].mean(axis=1).tolist() == pytest.approx([5, 2], abs=0.3)
    assert (metrics["decisions"] == 2 * 16 * 2).all()
    assert metrics["entropy"][0, -1] == pytest.approx(np.log(2))
    assert metrics["kl"][0, -1] == 0 < metrics["kl"][1, 0]
    # The first state is all zeros, so its value is the bias: -2, discounted once.
    assert state.weights["critic"]["Dense_0"]["bias"][1, 0] == pytest.approx(-1, abs=0.3)


@pytest.mark.parametrize("name", ["reference", "affinity"])
@pytest.mark.slow
def test_the_reference_recipe_is_as_published_and_learns(name):
    config = load_config(CONFIGS / f"{name}.yaml")
    assert config.ppo == Hyperparameters(3e-4, 1e-3, 0.2, 1.0, 0.01, 0.99, 1.0, 0)
    recipe = config.recipe
    assert (recipe.epochs, recipe.baseline, recipe.optimizer, recipe.schedule) == (
        4,
        "critic",
        "adam",
        "constant",
    )
    assert (config.policy.network, config.env.dense_reward, config.env.normalize_reward) == (
        "mlp",
        False,
        False,
    )

    problem = make_problem([[9, 1, 9], [1, 9, 9], [9, 9, 1]])
    updater = Updater(replace(config, chunk=300, fixed_graphs=0), GraphFiles([problem]))
    [(_, metrics)] = updater.advance(1, [(updater.start(0), config)], 300)
    assert metrics["makespan"][-1] < 0.5 * metrics["makespan"][0]
    np.testing.assert_allclose(metrics["return"], -metrics["makespan"], 1e-5)


def test_training_traces_with_x64_and_a_tpus_kind_of_key():
    generator = Generator(Workload(tasks=5))
    trainer = Trainer(*build(Architecture("dispatch"), generator.env()), updates=3)
    with jax.enable_x64():
        state, metrics = jax.eval_shape(
            trainer.train, jax.random.key(0, impl="rbg"), generator, Hyperparameters()
        )
    assert metrics["loss"].shape == (3,)
    assert {leaf.dtype for leaf in jax.tree.leaves(state.weights)} == {np.dtype("float32")}


@pytest.mark.parametrize("dtype", ["bfloat16", "bfloat16_factors"])
def test_bfloat16_leaves_the_weights_and_their_gradients_in_float32(dtype):
    config = load_config(CONFIGS / "gpu.yaml")
    source = Pool.of([make_problem([[1, 2]])])
    trainer = Trainer(*build(Architecture(network="mlp", dtype=dtype), source.env()), config.recipe)
    state, step = jax.eval_shape(trainer.init, jax.random.key(0), source), jax.jit(trainer.update)
    exported = jax.export.export(step, platforms=["tpu", "cuda"])(state, source, Hyperparameters())
    module = exported.mlir_module()
    assert exported.platforms == ("tpu", "cuda") and "callback" not in module
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert any("xbf16>) -> tensor" in line for line in products)
    results = [line.split("->")[-1] for line in products]
    assert any("xbf16>" in result for result in results) == (dtype == "bfloat16")
    assert not any("tensor<32x32xbf16>" in result for result in results)
    assert {leaf.dtype for leaf in jax.tree.leaves(state.weights)} == {np.dtype("float32")}
