import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsched.training.algorithms.minibatches import CACHED_NUMBERS, Minibatches, in_parts
from jaxsched.training.algorithms.mixture import pooled
from jaxsched.training.algorithms.ppo import Samples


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


@pytest.mark.parametrize("by_graph", [False, True])
def test_pooled_parts_keep_each_decision_beside_its_graph(by_graph):
    def part(graphs, steps, tasks, sharing):
        graph = np.broadcast_to(np.array(graphs)[:, None, None], (len(graphs), 2, steps))
        target = 100 * graph + 10 * np.arange(2)[:, None] + np.arange(steps)
        decisions = {"real": target > 0, "sharing": -target if sharing else None}
        return np.tile(np.array(graphs)[:, None], tasks), Samples(decisions, graph, target, target)

    graphs, parts = zip(part([1, 2], 3, 4, False), part([3], 7, 6, True), strict=True)
    graph, both = pooled(graphs if by_graph else [None, None], parts)
    real = np.asarray(both.decisions["real"])
    assert both.target[real].tolist() == [n for one in parts for n in one.target.ravel()]
    assert (both.decisions["sharing"] == np.where(both.target < 300, 0, -both.target)).all()
    if by_graph:
        assert graph.tolist() == [[1] * 4 + [0] * 2, [2] * 4 + [0] * 2, *[[3] * 6] * 3]
        assert (both.advantage == graph[:, :1, None])[real].all()
