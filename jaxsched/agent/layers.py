"""The layers that the built-in networks are made of."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.graph import Graph
from jaxsched.env.ops.products import product, rows_of, sums_by

# For each `Architecture.dtype`, that of the factors in a product, and that of its result.
DTYPES = {
    "float32": (jnp.float32, jnp.float32),
    "bfloat16_factors": (jnp.bfloat16, jnp.float32),
    "bfloat16": (jnp.bfloat16, jnp.bfloat16),
}


class Dense(nn.Module):
    """A linear layer with float32 weights and sums. A `final` one gives float32 in any `dtype`."""

    width: int
    dtype: str
    gain: float = 2.0
    use_bias: bool = True
    final: bool = False

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        start = nn.initializers.variance_scaling(self.gain, "fan_in", "uniform")
        kernel = self.param("kernel", start, (inputs.shape[-1], self.width), jnp.float32)
        factors, result = DTYPES[self.dtype]
        total = product(inputs, kernel, (factors, jnp.float32 if self.final else result))
        if not self.use_bias:
            return total
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return total + jnp.expand_dims(bias, range(total.ndim - 1)).astype(total.dtype)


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
        heard = jnp.maximum(sums_by(real.astype(jnp.float32), receiver, 2 * tasks), 1)
        for _ in range(self.layers):
            said = rows_of(layer(2 * self.width, gain=1.0)(hidden).reshape(2 * tasks, -1), sender)
            messages = real * nn.relu(said + layer(self.width, use_bias=False)(edges))
            means = (
                (sums_by(messages, receiver, 2 * tasks) / heard)
                .astype(hidden.dtype)
                .reshape(tasks, -1)
            )
            hidden += nn.relu(layer(self.width, gain=0.2)(jnp.concatenate([hidden, means], axis=1)))
        return layer(self.outputs, gain=0.01, use_bias=False)(hidden)
