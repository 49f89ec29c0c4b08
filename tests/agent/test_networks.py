"""The built-in network, and the products that it is made of."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched
from jaxsched import Architecture, Config, Env, InputError, Options
from jaxsched.agent.networks import Actor, Dense, Encoder, from_rivals
from jaxsched.env.ops import products, use_ops
from jaxsched.solvers import SHIPPED_POLICY
from tests.reference import make_problem


def test_the_encoder_ignores_padding_and_sees_as_far_as_its_layers_reach():
    def chain(last):
        return make_problem([[1, 2], [2, 1], [1, 3], last], [(0, 1, 1), (1, 2, 1), (2, 3, 1)])

    def encoded(graph, form="indexed"):
        with use_ops(form):
            return np.asarray(jax.jit(encoder.apply)(weights, graph))[:4]

    observe, encoder = jax.jit(jaxsched.graph_observation), Encoder(8, 2, 4, "float32")
    tight, padded = (observe(env.pack(chain([1, 1]))) for env in (Env(4, 2, 3), Env(7, 4, 9)))
    weights = jax.jit(encoder.init)(jax.random.key(0), tight)
    np.testing.assert_allclose(encoded(padded), encoded(tight), atol=1e-6)
    np.testing.assert_allclose(encoded(padded, "dense"), encoded(tight), atol=1e-6)
    changed = encoded(tight.replace(nodes=tight.nodes.at[3].add(1))) != encoded(tight)
    assert changed.any(axis=1).tolist() == [False, True, True, True]


@pytest.mark.parametrize("form", ["indexed", "dense"])
def test_a_pair_gets_messages_from_the_other_real_pairs_of_its_device_and_of_its_task(form):
    device, real = np.array([[0, 1], [1, 0], [1, 2]]), np.array([[1, 1], [1, 0], [1, 1]], bool)
    said, weight = np.array([[1.0, 2, 4, 8, 16, 32], [1, 1, 2, 1, 3, 1]])[..., None]
    with use_ops(form):
        heard = jax.jit(from_rivals, static_argnums=4)(
            said, weight, device.ravel(), real.ravel(), 2
        )
    of_device, of_task = np.asarray(heard)[real.ravel()].T
    np.testing.assert_allclose(of_device, [0, (8 + 48) / 6, (2 + 48) / 5, (2 + 8) / 4, 0], 1e-6)
    np.testing.assert_allclose(of_task, [2, 1, 0, 32, 16])


def test_a_layers_own_gradient_rule_agrees_with_jaxs():
    inputs, layer = jax.random.normal(jax.random.key(0), (2, 3, 4)), Dense(5, "float32")
    weights = layer.init(jax.random.key(1), inputs)

    def plain(weights, inputs):
        return inputs @ weights["params"]["kernel"] + weights["params"]["bias"]

    own, usual = (
        jax.jit(jax.grad(lambda *given, f=f: jnp.sin(f(*given)).sum(), (0, 1)))(weights, inputs)
        for f in (layer.apply, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), own, usual)


def test_the_norms_own_gradient_rule_agrees_with_jaxs():
    def plain(rows):
        return rows / jnp.sqrt((rows**2).mean(axis=-1, keepdims=True) + 0.1)

    rows = jax.random.normal(jax.random.key(0), (2, 3, 4))
    own, usual = (
        jax.jit(jax.value_and_grad(lambda rows, f=f: jnp.sin(f(rows)).sum()))(rows)
        for f in (products.normalised, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), own, usual)


def some_options():
    rng = np.random.default_rng(0)
    pairs, context = (rng.normal(size=shape).astype("f4") for shape in [(3, 6, 5), (3, 8)])
    device = rng.integers(0, 3, (3, 6), np.int32)
    return Options(pairs, context, None, None, device), np.arange(6) < np.array([[6], [5], [2]])


def plain_logits(weights, options, real):
    """Two layers with rivals on one decision, written as the manual describes them."""

    def layer(name, inputs):
        return inputs @ weights[name]["kernel"] + weights[name].get("bias", 0)

    def joined(nth, own, shared):
        return own * (1 + layer(f"scale{nth}", shared)) + layer(f"context{nth}", shared)

    count = int(real.sum())
    hidden = jax.nn.relu(joined(0, layer("pair0", options.pairs[:count]), options.context))
    said, weight, heard = hidden[:, :2], jax.nn.softplus(layer("gate1", hidden)), []
    for pair in range(count):
        others = [other for other in range(count) if other != pair]
        rivals = np.array([n for n in others if options.device[n] == options.device[pair]], int)
        same_task = np.array([n for n in others if n // 2 == pair // 2], int)
        on_device = (said * weight)[rivals].sum(axis=0) / (1 + weight[rivals].sum())
        heard.append(jnp.concatenate([on_device, said[same_task].sum(axis=0)]))
    own = layer("pair1", hidden) + layer("peers1", jnp.stack(heard))
    own = joined(1, own, jnp.concatenate([hidden.mean(axis=0), options.context]))
    own /= jnp.sqrt((own**2).mean(axis=1, keepdims=True) + 0.1)
    return layer("score", jax.nn.relu(own))[:, 0]


@pytest.mark.parametrize(
    ("form", "dtype", "tolerance"),
    [("indexed", "float32", 1e-5), ("dense", "float32", 1e-5), ("dense", "bfloat16", 0.05)],
)
def test_the_actor_and_its_gradient_are_those_of_a_plain_reference(form, dtype, tolerance):
    (options, mask), actor, rng = some_options(), Actor(4, dtype=dtype), np.random.default_rng(1)
    shapes = jax.eval_shape(actor.init, jax.random.key(0), options, mask)["params"]["scorer"]
    weights = jax.tree.map(lambda a: rng.uniform(-0.5, 0.8, a.shape).astype("f4"), shapes)

    def own(weights):
        logits = actor.apply({"params": {"scorer": weights}}, options, mask)
        assert logits.dtype == jnp.float32
        return jnp.where(mask, logits**2, 0).sum()

    def plain(weights):
        each = (jax.tree.map(lambda a, n=n: a[n], (options, mask)) for n in range(len(mask)))
        return sum((plain_logits(weights, *decision) ** 2).sum() for decision in each)

    with use_ops(form):
        found, wanted = (
            jax.flatten_util.ravel_pytree(jax.jit(jax.value_and_grad(f))(weights))[0]
            for f in (own, plain)
        )
    assert np.linalg.norm(found - wanted) < tolerance * np.linalg.norm(wanted)


def test_the_shipped_policy_is_one_network_and_survives_its_file(tmp_path):
    policy = jaxsched.load_policy(SHIPPED_POLICY)
    assert set(policy.weights) == {"scorer", "results"}
    assert {"job_work_left", "share_freed"} <= set(policy.architecture.features)
    policy.save(tmp_path / "again.safetensors")
    assert jaxsched.load_policy(tmp_path / "again.safetensors").architecture == policy.architecture
    deeper = replace(policy, architecture=replace(policy.architecture, layers=3))
    with pytest.raises(InputError, match="do not fit the network: params/encoder"):
        deeper.save(tmp_path / "deeper.safetensors")


def test_there_is_one_default_network_and_graph_is_a_setting_of_it():
    assert Config().policy == Config(algorithm="mine:Algorithm").policy == Architecture()
    assert (
        replace(Config(policy=Architecture(critic="mine:Net")).policy, critic=None)
        == Architecture()
    )
    settings = {"features": "basic", "tasks": 8, "devices": 4, "rivals": False, "summary": False}
    env = Env(4, 2, 3)
    assert jaxsched.build(Architecture(**settings), env) == jaxsched.build(
        Architecture(network="graph"), env
    )
    with pytest.raises(InputError, match="layers is for the networks 'gnn' and 'graph'"):
        Architecture(network="mlp", layers=1)
