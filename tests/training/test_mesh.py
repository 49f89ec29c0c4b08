import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxsched import Architecture, Hyperparameters, InputError, Pool, Recipe, Trainer, build
from jaxsched.training.run import mesh
from jaxsched.training.run.hosts import same_programs
from jaxsched.training.run.mesh import Sharding
from jaxsched.training.run.program import Packed
from tests.reference import make_problem


def steps(*runs):
    """What one update adds to the weights, and its metrics, for each (minibatch, shards, devices).

    Plain SGD without clipping, because Adam would hide a gradient that is too large by a factor.
    The two graphs differ in size, so that the shards hold unequal numbers of decisions.
    """
    small = make_problem([[3, 1], [1, 2]], [(0, 1, 1)])
    pool = Pool.of([small, make_problem([[3, 1], [1, 2], [2, 2], [1, 4], [5, 2]], [(0, 2, 2)])])
    parts = build(Architecture("dispatch", "mlp", width=8, depth=1), pool.env())
    hyper = Hyperparameters(actor_rate=0.1, critic_rate=0.01, max_gradient_norm=0.0)
    init = jax.jit(Trainer(*parts, Recipe(optimizer="sgd")).init)
    first = jax.device_get(init(jax.random.key(0), pool))
    for minibatch, shards, devices in runs:
        sharding = Sharding(8, shards, jax.devices()[:devices])
        assert sharding.devices == devices
        recipe = Recipe(graphs=8, episodes=4, epochs=2, minibatch=minibatch, optimizer="sgd")
        update = sharding.on_device(Trainer(*parts, recipe, axis_name=sharding.axis_name).update)
        packed = Packed(
            lambda own, shared, f=update: f(own, *shared), sharding.mesh.devices[None], 1
        )
        [(state, metrics)] = packed([first], (pool, hyper))
        moved = jax.tree.map(np.subtract, state.weights, first.weights)
        assert all(np.abs(leaf).max() > 1e-5 for leaf in jax.tree.leaves(moved))
        yield np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(moved)]), metrics


def compare_devices():
    whole_batch, minibatches = steps((9999, 0, 1), (9999, 0, 4)), steps((32, 4, 1), (32, 4, 2))
    for (moved, metrics), (moved_too, metrics_too) in whole_batch, minibatches:
        np.testing.assert_allclose(moved_too, moved, rtol=1e-4, atol=3e-7)
        for name, value in metrics.items():
            np.testing.assert_allclose(metrics_too[name], value, rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.slow
def test_an_update_on_four_devices_equals_the_update_on_one():
    """In a process of its own, because JAX's devices are fixed at its start."""
    subprocess.run(
        [sys.executable, "-c", "import tests.training.test_mesh as t; t.compare_devices()"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"},
        check=True,
    )


def use_cache(folder):
    jax.config.update("jax_compilation_cache_dir", folder)
    compilation_cache.reset_cache()


@pytest.mark.parametrize(
    ("hosts", "backend", "cached"), [(2, "gpu", 0), (1, "gpu", 1), (2, "tpu", 1)]
)
def test_several_gpu_hosts_all_miss_the_cache(monkeypatch, tmp_path, hosts, backend, cached):
    monkeypatch.setattr(jax, "process_count", lambda: hosts)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    before = jax.config.values["jax_compilation_cache_dir"]
    use_cache(str(tmp_path))
    try:
        jax.jit(lambda x: x + 1)(np.float32(1))  # JAX has now made up its mind to use the cache
        with same_programs():
            jax.jit(lambda x: x + 2)(np.float32(1))
        jax.jit(lambda x: x + 3)(np.float32(1))
    finally:
        use_cache(before)
    assert len(list(tmp_path.glob("*-cache"))) == 2 + cached


def test_every_host_gives_equally_many_devices(monkeypatch):
    monkeypatch.setattr(mesh, "Mesh", lambda devices, *_, **__: [d.process_index for d in devices])

    def sharding(graphs, shards, *hosts):
        chosen = Sharding(graphs, shards, [SimpleNamespace(process_index=host) for host in hosts])
        return chosen.mesh, chosen.shards

    assert sharding(16, 0, 0, 0, 0) == ([0, 0], 2)
    assert sharding(16, 8, 0, 0, 0) == ([0, 0], 8)
    assert sharding(12, 0, *[0, 1] * 4) == ([0, 0, 0, 1, 1, 1], 6)
    with pytest.raises(InputError, match=r"3 hosts cannot share recipe\.graphs = 16"):
        sharding(16, 0, 0, 1, 2)
