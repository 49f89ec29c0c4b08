"""The layers that the built-in networks are made of."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops import GPUS, dense_or_indexed


def dense(width: int, dtype: Any, gain: float = 2.0, **options: Any) -> nn.Dense:
    """Weights, sums and results are float32. Only the factors of the product are in `dtype`."""
    return nn.Dense(
        width,
        kernel_init=nn.initializers.variance_scaling(gain, "fan_in", "uniform"),
        dot_general=lambda inputs, kernel, *_, **__: product(inputs, kernel, dtype),
        **options,
    )


def product(inputs: Array, kernel: Array, dtype: Any) -> Array:
    """`inputs @ kernel`, as one flat matrix: a CPU is slow on the gradients of batched products."""
    rows = inputs.reshape(-1, inputs.shape[-1])

    def as_sums(rows: Array, kernel: Array) -> Array:
        left, right = (one.astype(dtype).astype(jnp.float32) for one in (rows, kernel.T))
        return (left * right).sum(axis=1, keepdims=True)

    if kernel.shape[1] == 1:  # the H100 compiler of JAX 0.10 can fail on such a product
        outputs = dense_or_indexed(as_sums, lambda *both: _dot(*both, dtype), rows, kernel, on=GPUS)
    else:
        outputs = _dot(rows, kernel, dtype)
    return outputs.reshape(*inputs.shape[:-1], -1)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _dot(left: Array, right: Array, dtype: Any) -> Array:
    return lax.dot(left.astype(dtype), right.astype(dtype), preferred_element_type=jnp.float32)


def _dot_backward(dtype: Any, factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """Custom gradient: the default one makes a CPU transpose the whole gradient, which is slow."""
    (rows, kernel), down = factors, (((0,), (0,)), ((), ()))
    given = rows.astype(dtype), gradient.astype(dtype)
    return (
        _dot(gradient, kernel.T, dtype),
        lax.dot_general(*given, down, preferred_element_type=jnp.float32),
    )


_dot.defvjp(lambda left, right, dtype: (_dot(left, right, dtype), (left, right)), _dot_backward)


def _row_means(rows: Array) -> Array:
    """On a CPU they are a product, which is quicker than short sums."""
    width = rows.shape[-1]
    return dense_or_indexed(
        lambda rows: rows.mean(axis=-1, keepdims=True),
        lambda rows: rows @ jnp.full((width, 1), 1 / width),
        rows,
    )


def _normalised_forward(rows: Array) -> tuple[Array, tuple[Array, Array]]:
    factor = lax.rsqrt(_row_means(jnp.square(rows)) + 0.1)
    return (result := rows * factor), (result, factor)


def _normalised_backward(kept: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    """Custom gradient: the default one reduces over the short last axis, which is slow on a CPU."""
    result, factor = kept
    return (factor * (gradient - result * _row_means(gradient * result)),)


normalised = jax.custom_vjp(lambda rows: _normalised_forward(rows)[0])  # RMS normalisation
normalised.defvjp(_normalised_forward, _normalised_backward)


@jax.custom_vjp
def to_each_pair(shared: Array, real: Array) -> Array:
    """`[..., pairs, w]` copies of a `[..., w]` vector. Only the `real` pairs may have a gradient."""
    return jnp.broadcast_to(shared[..., None, :], (*real.shape, shared.shape[-1]))


# Custom gradient: the default one is a sum over the pairs, and a CPU is quicker at a product.
to_each_pair.defvjp(
    lambda shared, real: (to_each_pair(shared, real), real),
    lambda real, gradient: (weighted_sum(real, gradient), None),
)


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`[..., w]` of `[..., pairs, w]` rows."""
    return jnp.einsum("...p,...pw->...w", weights.astype(rows.dtype), rows)


@jax.custom_vjp
def sums_over(related: Array, rows: Array) -> Array:
    """For each row, the sum of those that a symmetric `[..., pairs, pairs]` mask relates it to."""
    return related.astype(rows.dtype) @ rows


# Custom gradient: the default one transposes the mask, which is slow on a CPU and changes nothing.
sums_over.defvjp(
    lambda related, rows: (sums_over(related, rows), related),
    lambda related, gradient: (None, sums_over(related, gradient)),
)
