"""The matrix products of networks, in the forms and with the gradients that each device likes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops.choice import GPUS, dense_or_indexed
from jaxsched.env.ops.rows import MOST_COMPARISONS


def product(inputs: Array, kernel: Array, dtypes: Any) -> Array:
    """`inputs @ kernel`, with `dtypes` for its factors and for its result.

    It is one flat matrix product, because a CPU is slow on the gradients of batched ones.
    """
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
def to_each_row(shared: Array, real: Array) -> Array:
    """`[..., rows, w]` copies of a `[..., w]` vector. Only the `real` rows may have a gradient."""
    return jnp.broadcast_to(shared[..., None, :], (*real.shape, shared.shape[-1]))


# Custom gradient: the default one is a sum over the rows, and a CPU is quicker at a product.
to_each_row.defvjp(
    lambda shared, real: (to_each_row(shared, real), real),
    lambda real, gradient: (weighted_sum(real, gradient), None),
)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def first_columns(rows: Array, count: int, width: int) -> Array:
    """`rows[..., :count]`, of rows with `width` columns."""
    return rows[..., :count]


def _first_columns_backward(count: int, width: int, _: None, gradient: Array) -> tuple[Array]:
    """Custom gradient: the default one pads with zeros, which keeps a CPU from vectorising."""
    padding = [(0, 0)] * (gradient.ndim - 1) + [(0, width - count)]
    spread = jnp.eye(count, width, dtype=gradient.dtype)
    return (dense_or_indexed(lambda: jnp.pad(gradient, padding), lambda: gradient @ spread),)


first_columns.defvjp(lambda rows, count, _: (rows[..., :count], None), _first_columns_backward)


def weighted_sum(weights: Array, rows: Array) -> Array:
    """`[..., w]` of `[..., rows, w]` rows."""
    return jnp.einsum("...p,...pw->...w", weights.astype(rows.dtype), rows)


@jax.custom_vjp
def _sums_over(related: Array, rows: Array) -> Array:
    """For each row, the sum of those that a symmetric `[..., rows, rows]` mask relates it to."""
    return related.astype(rows.dtype) @ rows


# Custom gradient: the default one transposes the mask, which is slow on a CPU and changes nothing.
_sums_over.defvjp(
    lambda related, rows: (_sums_over(related, rows), related),
    lambda related, gradient: (None, _sums_over(related, gradient)),
)


def rows_of(table: Array, index: Array) -> Array:
    """`table[index]`. On an accelerator it is a product, so that its gradient is no scatter."""
    return dense_or_indexed(
        lambda table: jax.nn.one_hot(index, len(table), dtype=table.dtype) @ table,
        lambda table: table.at[index].get(mode="clip", wrap_negative_indices=False),
        table,
        small=index.size * len(table) <= MOST_COMPARISONS,
    )


def sums_by(rows: Array, index: Array, count: int) -> Array:
    """`[count, ...]` the sum of the rows that have each index."""
    return dense_or_indexed(
        lambda rows: jax.nn.one_hot(index, count, dtype=rows.dtype, axis=0) @ rows,
        lambda rows: jax.ops.segment_sum(rows, index, count),
        rows,
        small=index.size * count <= MOST_COMPARISONS,
    )


def means_over(weighted: Array, weight: Array, plain: Any, count: Array, rows: Array) -> Array:
    """`[..., rows, 2 w]` two means side by side, over the rows that a symmetric mask relates.

    The first is over `weighted`, by `[..., rows, 1]` weights and with a weight of 1 on a row of
    zeros. The second is the sum over `plain`, divided by `count`. An accelerator gets both from
    one product.
    """
    plain = jnp.broadcast_to(plain, weighted.shape)
    total = 1 + (weighted * weight.mT).sum(axis=-1, keepdims=True)

    def at_once() -> Array:
        is_first = (jnp.arange(2) == 0)[:, None]
        first, second = weighted * weight.mT / total, plain / count
        shares = jnp.where(is_first, first[..., None, :], second[..., None, :])
        means = shares.reshape(*rows.shape[:-2], -1, rows.shape[-2]) @ rows
        return means.reshape(*rows.shape[:-1], -1)

    def in_turn() -> Array:
        means = _sums_over(weighted, rows * weight) / total, _sums_over(plain, rows) / count
        return jnp.concatenate(means, axis=-1)

    return dense_or_indexed(at_once, in_turn)
