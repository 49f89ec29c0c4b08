"""The default network, and the features that only it reads."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxsched.agent.features.last_pass import revising
from jaxsched.agent.gnn import Encoder, _from_peers, _normalised, dense

import jaxsched
from jaxsched import Architecture, Env, InputError
from jaxsched.agent.features import columns
from jaxsched.agent.features.graph import graph_features
from jaxsched.agent.features.outlook import outlook_of
from jaxsched.env.assemble import mirrored
from jaxsched.env.ops import use_ops
from jaxsched.solvers import SHIPPED_POLICY
from jaxsched.training.algorithms import soap
from jaxsched.training.algorithms.minibatches import CACHED_NUMBERS, Minibatches, in_parts
from tests.reference import make_problem

# Each task's best time is 1, so that the simulator's unit is the problem's.
JOIN = make_problem([[1, 3], [1, 1], [4, 1], [1, 2]], [(0, 2, 2), (1, 2, 1), (2, 3, 0.5)])


@pytest.mark.parametrize("form", ["indexed", "dense"])
def test_the_outlook_worked_by_hand(form):
    params = Env(5, 3, 4).pack(JOIN)
    with use_ops(form):  # at equal prices
        found = outlook_of(params, graph_features(params).replace(prices=jnp.ones(3)), True)
    # Task 3 counts as 1 and 2.5, and moving to it costs 0.5. Task 2 counts as 5.5 and 1.
    after_2 = [0.7 * 1 + 0.3 * 1.5, 1.5]
    np.testing.assert_allclose(found.tail[2, :2], after_2, 1e-6)
    np.testing.assert_allclose(found.tail[0, :2], [4.5, 0.7 * 2.5 + 0.3 * 4.5], 1e-6)
    # Task 2 has two parents, which share what it loses away from device 1.
    np.testing.assert_allclose(found.pull[:4, :2], [[1, 0], [0.5, 0], [0, 0.5], [0, 0]], 1e-6)
    # At mean times, task 0's data comes at 4 and task 1's at 2.
    np.testing.assert_allclose(found.key_slack[:4], [0, 2, 0, 0], atol=1e-6)


def test_a_last_pass_has_the_slack_of_its_schedule():
    params = Env(5, 3, 4).pack(JOIN)
    image = jax.jit(mirrored)(params)
    edges = zip(image.source[:3].tolist(), image.target[:3].tolist(), strict=True)
    assert set(edges) == {(2, 0), (2, 1), (3, 2)}
    # Task 0 runs 0-1, and its data is at device 1 by 3. Task 1 runs there 0-1, and could until 3.
    device, finish = jnp.array([0, 1, 1, 1, -1]), jnp.array([1.0, 1, 4, 6, 0])
    last = jax.jit(revising)(image, device, finish).last_pass
    assert last.start[:4].tolist() == [5, 5, 2, 0] and last.makespan == 6
    assert last.slack[:4].tolist() == [0, 2, 0, 0]


def test_the_encoder_ignores_padding_and_hears_as_far_as_its_layers_reach():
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


def test_a_pair_hears_from_the_other_real_pairs_of_its_device_and_of_its_task():
    device, real = np.array([[0, 1], [1, 0], [1, 2]]), np.array([[1, 1], [1, 0], [1, 1]], bool)
    said, weight = np.array([[1.0, 2, 4, 8, 16, 32], [1, 1, 2, 1, 3, 1]])[..., None]
    of_device, of_task = np.asarray(_from_peers(said, weight, device, real))[real.ravel()].T
    np.testing.assert_allclose(of_device, [0, (8 + 48) / 6, (2 + 48) / 5, (2 + 8) / 4, 0], 1e-6)
    np.testing.assert_allclose(of_task, [2, 1, 0, 32, 16])


def test_a_layers_own_gradient_rule_agrees_with_jaxs():
    inputs, layer = jax.random.normal(jax.random.key(0), (2, 3, 4)), dense(5, "float32")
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
        for f in (_normalised, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), own, usual)


@pytest.mark.parametrize("shape", [(11,), (5, 2)])
def test_a_minibatch_in_parts_counts_each_decision_once(shape):
    def total(_, index, real):
        return jnp.zeros(11).at[index].add(real), jnp.int32(1)

    index = jnp.arange(np.prod(shape)).reshape(shape)
    counts, parts = in_parts(total, jax.random.key(0), index, index != 3, CACHED_NUMBERS // 4)
    assert parts == 3 and counts.tolist() == [i != 3 and i < index.size for i in range(11)]


@pytest.mark.parametrize("by_graph", [False, True])
def test_an_epoch_deals_each_real_decision_once(by_graph):
    real = jnp.arange(150) < jnp.array([150, 3, 70])[:, None]

    @jax.jit
    def dealt():
        batches = Minibatches.of(real, jax.random.key(0), 1, 128, by_graph, None)
        return batches.steps, *jax.vmap(batches.nth)(jnp.arange(batches.most))

    steps, index, counts = jax.device_get(dealt())
    assert sorted(index[:steps][counts[:steps]]) == np.flatnonzero(real).tolist()
    assert not by_graph or (index // 150 == index[..., :1] // 150).all()


def test_soap_is_adam_in_the_eigenbasis_of_the_gradients():
    gradients = np.random.default_rng(0).normal(size=(6, 3, 3)).astype(np.float32)
    update, state = jax.jit(soap.update), soap.init(gradients[0])
    for gradient in gradients[:5]:
        state = update(gradient, state)[1]
    [found], _ = update(gradients[5], jax.jit(soap.refreshed)(state))

    def mean(values, memory):
        return np.tensordot((1 - memory) * memory ** np.arange(len(values))[::-1], values, 1)

    seen, turned = gradients[:5], gradients[:5].transpose(0, 2, 1)
    left, right = (np.linalg.eigh(mean(one, 0.99))[1] for one in (seen @ turned, turned @ seen))
    first = left.T @ mean(gradients, 0.9) @ right / (1 - 0.9**6)
    second = 0.99 * left.T**2 @ mean(seen**2, 0.99) @ right**2
    second = (second + 0.01 * (left.T @ gradients[5] @ right) ** 2) / (1 - 0.99**6)
    np.testing.assert_allclose(found, left @ (first / np.sqrt(second)) @ right.T, atol=1e-3)


def test_an_accelerators_bases_near_the_eigenvectors_also_without_full_rank():
    gradient = np.array([[3, 1, 0, 2], [1, -1, 1, 0]], np.float32)
    state = soap.init(gradient)
    with use_ops("dense"):
        refreshed = jax.jit(soap.refreshed)
        state = jax.jit(soap.update)(gradient, refreshed(state))[1]
        for _ in range(12):
            state = refreshed(state)
    basis = np.asarray(state.moments[0].bases[1])
    np.testing.assert_allclose(basis.T @ basis, np.eye(4), atol=1e-5)
    values = np.linalg.eigvalsh(gradient.T @ gradient)[::-1]
    np.testing.assert_allclose(basis.T @ gradient.T @ gradient @ basis, np.diag(values), atol=1e-3)


def test_the_shipped_policy_holds_its_branches_and_survives_its_file(tmp_path):
    policy = jaxsched.load_policy(SHIPPED_POLICY)
    assert policy.architecture.branches == tuple(columns.BRANCHES)
    policy.save(tmp_path / "again.safetensors")
    assert jaxsched.load_policy(tmp_path / "again.safetensors").architecture == policy.architecture
    deeper = replace(policy, architecture=replace(policy.architecture, layers=3))
    with pytest.raises(InputError, match="do not fit the network: params/encoder"):
        deeper.save(tmp_path / "deeper.safetensors")


def test_the_shortlist_and_the_encoder_follow_the_network():
    def sizes(shape):
        return shape.tasks, shape.devices, shape.encoder_layers, shape.is_extended

    assert sizes(jaxsched.Config().policy) == (12, 3, 2, True)
    assert sizes(Architecture("dispatch", "gnn", tasks=5)) == (5, 3, 0, True)
    assert sizes(Architecture()) == (8, 4, 0, False)
    assert sizes(Architecture(network="mine:Net", features="extended")) == (8, 4, 0, True)
    with pytest.raises(InputError, match="layers and branches are for the network 'gnn'"):
        Architecture(network="graph", layers=1)
