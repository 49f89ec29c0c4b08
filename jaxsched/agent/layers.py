"""The layers that the built-in networks are made of."""

from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsched.env.ops import GPUS, dense_or_indexed

# For each `Architecture.dtype`, that of the factors in a product, and that of its result.
DTYPES = {
    "float32": (jnp.float32, jnp.float32),
    "bfloat16_factors": (jnp.bfloat16, jnp.float32),
    "bfloat16": (jnp.bfloat16, jnp.bfloat16),
}


class Dense(nn.Module):
    """A linear layer with float32 weights and sums. A `final` one gives float32 in any `dtype`.

    Several inputs count as one, side by side, and are never copied into one array.
    """

    width: int
    dtype: str
    gain: float = 2.0
    use_bias: bool = True
    final: bool = False

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        sizes = np.cumsum([one.shape[-1] for one in inputs])
        start = nn.initializers.variance_scaling(self.gain, "fan_in", "uniform")
        kernel = self.param("kernel", start, (int(sizes[-1]), self.width), jnp.float32)
        factors, result = DTYPES[self.dtype]
        dtypes = factors, jnp.float32 if self.final else result
        parts = zip(inputs, jnp.split(kernel, sizes[:-1]), strict=True)
        total = reduce(jnp.add, (_product(one, part, dtypes) for one, part in parts))
        if not self.use_bias:
            return total
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return total + jnp.expand_dims(bias, range(total.ndim - 1)).astype(total.dtype)


def _product(inputs: Array, kernel: Array, dtypes: Any) -> Array:
    """`inputs @ kernel`, as one flat matrix: a CPU is slow on the gradients of batched products."""
    rows = inputs.reshape(-1, inputs.shape[-1]).astype(jnp.result_type(inputs, dtypes[0]))

    def as_sums(rows: Array, kernel: Array) -> Array:
        left, right = (one.astype(dtypes[0]).astype(jnp.float32) for one in (rows, kernel.T))
        return (left * right).sum(axis=1, keepdims=True).astype(dtypes[1])

    def as_product(rows: Array, kernel: Array) -> Array:
        return _dot(rows, kernel, dtypes)

    if kernel.shape[1] == 1:  # the H100 compiler of JAX 0.10 can fail on such a product
        outputs = dense_or_indexed(as_sums, as_product, rows, kernel, on=GPUS)
    else:
        outputs = as_product(rows, kernel)
    return outputs.reshape(*inputs.shape[:-1], -1)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _dot(left: Array, right: Array, dtypes: Any) -> Array:
    factors = left.astype(dtypes[0]), right.astype(dtypes[0])
    return lax.dot(*factors, preferred_element_type=dtypes[1])


def _dot_backward(dtypes: Any, factors: tuple[Array, Array], gradient: Array) -> Any:
    """Custom gradient: the default one makes a CPU transpose the whole gradient, which is slow."""
    (rows, kernel), down = factors, (((0,), (0,)), ((), ()))
    given = rows.astype(dtypes[0]), gradient.astype(dtypes[0])
    return (
        _dot(gradient, kernel.T, (dtypes[0], rows.dtype)),
        lax.dot_general(*given, down, preferred_element_type=kernel.dtype),
    )


_dot.defvjp(lambda left, right, dtypes: (_dot(left, right, dtypes), (left, right)), _dot_backward)


def _row_means(rows: Array) -> Array:
    """On a CPU they are a product, which is quicker than short sums."""
    width = rows.shape[-1]
    return dense_or_indexed(
        lambda rows: rows.mean(axis=-1, keepdims=True),
        lambda rows: rows @ jnp.full((width, 1), 1 / width, rows.dtype),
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
