"""A small graph transformer as a policy: `jaxsched train examples/own_network.yaml --out DIR`."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxsched import Graph, Options


class GraphTransformer(nn.Module):
    width: int = 32
    heads: int = 2
    layers: int = 1

    @nn.compact
    def encode(self, graph: Graph) -> Array:
        """`[n, width]` a vector for each task. It runs once an episode."""
        n, runs = len(graph.nodes), graph.pair_mask[..., None]
        by_device = nn.relu(nn.Dense(self.width, name="pair")(graph.pairs))
        tasks = nn.Dense(self.width, name="node")(graph.nodes)
        tasks += (by_device * runs).sum(axis=1) / jnp.maximum(runs.sum(axis=1), 1)

        # Even heads attend to a task's children, and odd ones to its parents.
        sends = (graph.senders == jnp.arange(n)[:, None]) & graph.edge_mask
        receives = graph.receivers[:, None] == jnp.arange(n)
        child = sends.astype(float) @ receives.astype(float) > 0
        seen = jnp.stack([child.T if head % 2 else child for head in range(self.heads)])
        for layer in range(self.layers):
            attention = nn.MultiHeadAttention(self.heads, name=f"attention{layer}")
            normal = nn.LayerNorm(name=f"norm{layer}")(tasks)
            tasks += attention(normal, mask=seen | jnp.eye(n, dtype=bool))
            tasks += nn.gelu(nn.Dense(self.width, name=f"mix{layer}")(tasks))
        return 0.1 * nn.LayerNorm(name="last")(tasks)

    @nn.compact
    def __call__(self, options: Options, mask: Array, encoding: Array) -> Array:
        """A logit for each action of the shortlist. It runs at each step, with any leading axes."""
        hidden = nn.Dense(self.width, name="features")(options.pairs) + encoding[options.task]
        hidden += nn.Dense(self.width, name="context")(options.context)[..., None, :]
        hidden = nn.relu(nn.Dense(self.width, name="hidden")(nn.relu(hidden)))
        logits = nn.Dense(1, name="score", kernel_init=nn.initializers.zeros)(hidden)[..., 0]
        # Dispatch has one more action, to wait. It gets the logit 0.
        padding = [(0, 0)] * (mask.ndim - 1) + [(0, mask.shape[-1] - logits.shape[-1])]
        return jnp.pad(logits, padding)
