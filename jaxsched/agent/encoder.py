"""An optional part of the built-in actor: messages along the graph's edges, once an episode."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.graph import Graph
from jaxsched.agent.layers import Dense
from jaxsched.env.ops import dense_or_indexed
from jaxsched.env.ops.rows import MOST_COMPARISONS


def rows_of(table: Array, index: Array) -> Array:
    """`table[index]`. On an accelerator it is a product, so that its gradient is no scatter."""
    return dense_or_indexed(
        lambda table: jax.nn.one_hot(index, len(table), dtype=table.dtype) @ table,
        lambda table: table.at[index].get(mode="clip", wrap_negative_indices=False),
        table,
        small=index.size * len(table) <= MOST_COMPARISONS,
    )


def _sums(rows: Array, index: Array, count: int) -> Array:
    """`[count, ...]` the sum of the rows that have each index."""
    return dense_or_indexed(
        lambda rows: jax.nn.one_hot(index, count, dtype=rows.dtype, axis=0) @ rows,
        lambda rows: jax.ops.segment_sum(rows, index, count),
        rows,
        small=index.size * count <= MOST_COMPARISONS,
    )


class Encoder(nn.Module):
    """`[n, outputs]` from rounds of messages, from each task's children and from its parents."""

    width: int
    layers: int
    outputs: int
    dtype: Any

    @nn.compact
    def __call__(self, graph: Graph) -> Array:
        layer, tasks = partial(Dense, dtype=self.dtype), len(graph.nodes)
        devices = jnp.maximum(graph.pair_mask.sum(axis=1, keepdims=True), 1)
        inputs = [graph.nodes, graph.pairs.sum(axis=1) / devices, graph.pairs.max(axis=1)]
        hidden = nn.relu(layer(self.width)(jnp.concatenate([*inputs, 1 / devices], axis=1)))
        # Row `2 i` hears from task i's children, and row `2 i + 1` from its parents.
        ends = jnp.stack([2 * graph.senders, 2 * graph.receivers + 1])
        receiver, sender = ends.ravel(), ends[::-1].ravel()
        real, edges = jnp.tile(graph.edge_mask, 2)[:, None], jnp.tile(graph.edges, (2, 1))
        heard = jnp.maximum(_sums(real.astype(jnp.float32), receiver, 2 * tasks), 1)
        for _ in range(self.layers):
            said = rows_of(layer(2 * self.width, gain=1.0)(hidden).reshape(2 * tasks, -1), sender)
            messages = real * nn.relu(said + layer(self.width, use_bias=False)(edges))
            means = (_sums(messages, receiver, 2 * tasks) / heard).astype(hidden.dtype).reshape(tasks, -1)
            hidden += nn.relu(layer(self.width, gain=0.2)(jnp.concatenate([hidden, means], axis=1)))
        return layer(self.outputs, gain=0.01, use_bias=False)(hidden)
