"""Tools for loops that XLA's CPU backend compiles into one native function.

Such a loop runs about ten times as fast as one that launches a kernel for each operation, but
may hold no scatter, sort or `jax.random` call.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxsched.env.ops import put, take, use_ops


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the CPU only, and never under `vmap`, which would turn `put` into a scatter."""

    def call(*arguments: Any) -> Any:
        with use_ops("indexed"):
            result = jax.jit(function)(*arguments)
        leaves, structure = jax.tree.flatten(result)
        leaves[0] = set_xla_metadata(leaves[0], xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(structure, leaves)

    return call


def counting_sort(items: Array, bucket: Array, count: Array, buckets: Array, room: int) -> Array:
    """The first `count` of `items`, stably by `bucket[item]`, which is below `buckets <= room`."""

    def tally(index: Array, sizes: Array) -> Array:
        own = take(bucket, take(items, index))
        return put(sizes, own, take(sizes, own) + 1)

    def accumulate(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return put(carry[0], index, carry[1]), carry[1] + take(sizes, index)

    def deal(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slots, result = carry
        item = take(items, index)
        own = take(bucket, item)
        # Reading the slot before it moves on would make XLA copy all the slots for each item.
        slots = put(slots, own, take(slots, own) + 1)
        return slots, put(result, take(slots, own) - 1, item)

    zeros = jnp.zeros(room, jnp.int32)
    sizes = lax.fori_loop(0, count, tally, zeros)
    slots, _ = lax.fori_loop(0, buckets, accumulate, (zeros, jnp.int32(0)))
    return lax.fori_loop(0, count, deal, (slots, items))[1]
