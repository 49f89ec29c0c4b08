"""Actors map `(observation, action_mask)` to logits, and critics map the same to a value."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent.features.options import Options
from jaxsched.env.ops.choice import GPUS, dense_or_indexed
from jaxsched.env.step import Observation


def dense(width: int, dtype: Any, gain: float = 2.0, dot: Any = None, **options: Any) -> nn.Dense:
    """Weights, sums and results are float32. Only the factors of the product are in `dtype`."""
    return nn.Dense(
        width,
        kernel_init=nn.initializers.variance_scaling(gain, "fan_in", "uniform"),
        dot_general=partial(_product, dtype=dtype, dot=dot or plain_dot),
        **options,
    )


def _product(inputs: Array, kernel: Array, *_: Any, dtype: Any, dot: Any, **__: Any) -> Array:
    # One flat matrix: XLA's CPU backend is much slower on the gradients of batched products.
    rows = inputs.reshape(-1, inputs.shape[-1])

    def as_sums(rows: Array, kernel: Array) -> Array:
        left, right = (one.astype(dtype).astype(jnp.float32) for one in (rows, kernel.T))
        return (left * right).sum(axis=1, keepdims=True)

    def as_product(rows: Array, kernel: Array) -> Array:
        return dot(rows, kernel, dtype)

    if kernel.shape[1] == 1:  # the H100 compiler of JAX 0.10 can fail on such a product
        outputs = dense_or_indexed(as_sums, as_product, rows, kernel, on=GPUS)
    else:
        outputs = as_product(rows, kernel)
    return outputs.reshape(*inputs.shape[:-1], -1)


def plain_dot(left: Array, right: Array, dtype: Any) -> Array:
    return lax.dot(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def pooled(hidden: Array, mask: Array) -> Array:
    """The mean over the pairs that exist."""
    share = mask[..., : hidden.shape[-2]].astype(jnp.float32)
    share /= share.sum(axis=-1, keepdims=True)
    return jnp.einsum("...p,...pw->...w", share, hidden)


def scores(hidden: Array, mask: Array, dtype: Any) -> Array:
    """A logit for each pair, and in Dispatch one more for waiting."""
    count = hidden.shape[-2]
    logits = dense(1, dtype, gain=0.01, use_bias=False, name="score")(hidden)[..., 0]
    if mask.shape[-1] == count:
        return logits
    wait = dense(1, dtype, gain=0.01, name="wait")(pooled(hidden, mask))
    # Not a concatenation, on which the H100 compiler of JAX 0.10 fails.
    logits = jnp.pad(logits, [(0, 0)] * (logits.ndim - 1) + [(0, 1)])
    return jnp.where(jnp.arange(count + 1) < count, logits, wait)


class GraphActor(nn.Module):
    """Scores each pair of a `Shortlist` with one shared MLP, which also sees their mean."""

    width: int = 32
    depth: int = 2
    dtype: Any = "float32"

    @nn.compact
    def __call__(self, options: Options, mask: Array) -> Array:
        layer = partial(dense, self.width, self.dtype)
        hidden, context = options.pairs, options.context
        for nth in range(self.depth):
            if nth:
                context = jnp.concatenate([pooled(hidden, mask), options.context], axis=-1)
            own = layer(use_bias=False, name=f"pair{nth}")(hidden)
            # Weights that never saw resources or jobs have no such layer, and do without.
            knows_sharing = self.is_initializing() or self.has_variable("params", "sharing")
            if not nth and options.sharing is not None and knows_sharing:
                own += layer(gain=0, use_bias=False, name="sharing")(options.sharing)
            hidden = nn.relu(own + layer(gain=0.5, name=f"context{nth}")(context)[..., None, :])
        return scores(hidden, mask, self.dtype)


class GraphCritic(nn.Module):
    """Corrects a `Shortlist`'s own estimates of the makespan, by the actor's `summary` if any."""

    width: int = 64
    dtype: Any = "float32"

    @nn.compact
    def __call__(self, options: Options, mask: Array, summary: Array | None = None) -> Array:
        inputs = jnp.concatenate([options.context, options.estimates], axis=-1)
        layer = partial(dense, self.width, self.dtype)
        hidden = layer()(inputs)
        if summary is not None:
            hidden += layer(gain=0.2, use_bias=False, name="summary")(summary)
        hidden = nn.relu(layer()(nn.relu(hidden)))
        return (
            dense(1, self.dtype, gain=0.01)(jnp.concatenate([hidden, inputs], axis=-1))[..., 0] - 1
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
            hidden = nn.tanh(dense(self.width, self.dtype, gain=1.0)(hidden))
        if self.outputs is None:
            return dense(1, self.dtype, gain=1.0)(hidden)[..., 0]
        return dense(self.outputs, self.dtype, gain=0.01)(hidden)
