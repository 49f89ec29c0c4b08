"""Actors map `(observation, action_mask)` to logits, and critics map the same to a value."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent.features.options import Options
from jaxsched.env.step import Observation


def _dense(width: int, dtype: Any, gain: float = 2.0, **options: Any) -> nn.Dense:
    """Weights, sums and results are float32. Only the factors of the product are in `dtype`."""
    return nn.Dense(
        width,
        kernel_init=nn.initializers.variance_scaling(gain, "fan_in", "uniform"),
        dot_general=partial(_product, dtype=dtype),
        **options,
    )


def _product(inputs: Array, kernel: Array, *_: Any, dtype: Any, **__: Any) -> Array:
    # One flat matrix: XLA's CPU backend is much slower on the gradients of batched products.
    rows = inputs.reshape(-1, inputs.shape[-1]).astype(dtype)
    result = lax.dot(rows, kernel.astype(dtype), preferred_element_type=jnp.float32)
    return result.reshape(*inputs.shape[:-1], -1)


class GraphActor(nn.Module):
    """Scores each pair of a `Shortlist` with one shared MLP, which also sees their mean."""

    width: int = 32
    depth: int = 2
    dtype: Any = "float32"

    @nn.compact
    def __call__(self, options: Options, mask: Array) -> Array:
        dense = partial(_dense, dtype=self.dtype)
        count = options.pairs.shape[-2]
        share = mask[..., :count].astype(jnp.float32)
        share /= share.sum(axis=-1, keepdims=True)
        hidden, context = options.pairs, options.context
        for layer in range(self.depth):
            if layer:
                pooled = (hidden * share[..., None]).sum(axis=-2)
                context = jnp.concatenate([pooled, options.context], axis=-1)
            own = dense(self.width, use_bias=False, name=f"pair{layer}")(hidden)
            # Weights that never saw resources or jobs have no such layer, and do without.
            knows_sharing = self.is_initializing() or self.has_variable("params", "sharing")
            if not layer and options.sharing is not None and knows_sharing:
                own += dense(self.width, gain=0, use_bias=False, name="sharing")(options.sharing)
            shared = dense(self.width, gain=0.5, name=f"context{layer}")(context)
            hidden = nn.relu(own + shared[..., None, :])
        logits = dense(1, gain=0.01, use_bias=False, name="score")(hidden)[..., 0]
        if mask.shape[-1] > count:
            wait = dense(1, gain=0.01, name="wait")((hidden * share[..., None]).sum(axis=-2))
            # Not a concatenation, on which the H100 compiler of JAX 0.10 fails.
            logits = jnp.pad(logits, [(0, 0)] * (logits.ndim - 1) + [(0, 1)])
            logits = jnp.where(jnp.arange(count + 1) < count, logits, wait)
        return logits


class GraphCritic(nn.Module):
    """Corrects a `Shortlist`'s own estimates of the makespan."""

    width: int = 64
    dtype: Any = "float32"

    @nn.compact
    def __call__(self, options: Options, mask: Array) -> Array:
        inputs = jnp.concatenate([options.context, options.estimates], axis=-1)
        hidden = inputs
        for _ in range(2):
            hidden = nn.relu(_dense(self.width, self.dtype)(hidden))
        return (
            _dense(1, self.dtype, gain=0.01)(jnp.concatenate([hidden, inputs], axis=-1))[..., 0] - 1
        )


class Mlp(nn.Module):
    """The reference recipe's network: tanh layers on the state vector, for one padded size.

    With `outputs` it is an actor, and without a critic.
    """

    outputs: int | None = None
    width: int = 64
    depth: int = 2
    dtype: Any = "float32"

    @nn.compact
    def __call__(self, observation: Observation, mask: Array) -> Array:
        hidden = jnp.concatenate([observation.progress, observation.features], axis=-1)
        for _ in range(self.depth):
            hidden = nn.tanh(_dense(self.width, self.dtype, gain=1.0)(hidden))
        if self.outputs is None:
            return _dense(1, self.dtype, gain=1.0)(hidden)[..., 0]
        return _dense(self.outputs, self.dtype, gain=0.01)(hidden)
