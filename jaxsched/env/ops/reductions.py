"""Reductions over a short axis, such as the devices.

On a GPU each reduction ends a kernel, and launching kernels is most of a step's time. Written out
as a tree of elementwise operations, a short one fuses with the work before and after it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops.choice import GPUS, SHORT_AXIS, dense_or_indexed

LONGEST_SUM = 128  # of those that `running_sum` does with a square mask


@partial(jax.jit, static_argnums=(0, 2))
def reduce(operation: Any, values: Array, axis: int = -1) -> Array:
    """`operation.reduce(values, axis)`, for a ufunc such as `jnp.minimum` or `jnp.add`."""

    def unrolled(values: Array) -> Array:
        parts = jnp.unstack(values, axis=axis)
        while len(parts) > 1:
            parts = (*map(operation, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :])
        return parts[0]

    def whole(values: Array) -> Array:
        return operation.reduce(values, axis=axis).astype(values.dtype)

    short = values.shape[axis] <= SHORT_AXIS
    return dense_or_indexed(unrolled, whole, values, on=GPUS) if short else whole(values)


@jax.jit
def argmin(values: Array) -> Array:
    """The first index of the least of some integers, along the last axis."""
    size = values.shape[-1]

    def in_two_passes(values: Array) -> Array:
        least = values == reduce(jnp.minimum, values)[..., None]
        # Each pass may work `values` out anew, and round them its own way: then none is the least.
        return reduce(jnp.minimum, jnp.where(least, jnp.arange(size, dtype=jnp.int32), size - 1))

    def in_one_pass(values: Array) -> Array:
        return lax.argmin(values, values.ndim - 1, jnp.int32)

    if size <= SHORT_AXIS:
        return in_two_passes(values)
    return dense_or_indexed(in_one_pass, in_two_passes, values)


@jax.jit
def running_sum(values: Array) -> Array:
    """`cumsum` along the last axis."""
    size = values.shape[-1]

    def by_mask(values: Array) -> Array:
        return reduce(jnp.add, jnp.where(jnp.tri(size, dtype=bool), values[..., None, :], 0))

    return dense_or_indexed(
        by_mask, partial(jnp.cumsum, axis=-1), values, small=size <= LONGEST_SUM
    )
