"""Write down a pytree at each step of a loop, with few kernels."""

from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.env.ops.rows import log_at

SHORT_LEAF = 64  # numbers


class Log(struct.PyTreeNode):
    """Each write to an array is a kernel, so the short leaves share one array of 32-bit words.

    Attributes:
        short: `[steps, words]`.
        long: `[steps, ...]` each other leaf.
        layout: the tree's structure, and each leaf's shape and type.
    """

    short: Array
    long: list[Array]
    layout: Any = struct.field(pytree_node=False)

    @classmethod
    def of(cls, like: Any, steps: int) -> "Log":
        """Of zeros, for rows that have the shapes and types of `like`."""
        leaves, structure = jax.tree.flatten(like)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        words = sum(prod(leaf.shape) for leaf in shapes if _is_short(leaf))
        long = [jnp.zeros((steps, *a.shape), a.dtype) for a in shapes if not _is_short(a)]
        return cls(jnp.zeros((steps, words), jnp.int32), long, (structure, shapes))

    def write(self, step: Array, row: Any) -> "Log":
        """At a `step` that the whole batch shares."""
        leaves = [*zip(jax.tree.leaves(row), self.layout[1], strict=True)]
        words = [_as_words(leaf).ravel() for leaf, like in leaves if _is_short(like)]
        others = [leaf for leaf, like in leaves if not _is_short(like)]
        long = [log_at(rows, step, leaf) for rows, leaf in zip(self.long, others, strict=True)]
        return self.replace(short=log_at(self.short, step, jnp.concatenate(words)), long=long)

    def read(self) -> Any:
        """The tree, with `[steps, ...]` leaves."""
        (structure, shapes), long, leaves, first = self.layout, iter(self.long), [], 0
        for like in shapes:
            if not _is_short(like):
                leaves.append(next(long))
                continue
            words = self.short[:, first : (first := first + prod(like.shape))]
            leaf = words != 0 if like.dtype == bool else lax.bitcast_convert_type(words, like.dtype)
            leaves.append(leaf.reshape(len(leaf), *like.shape))
        return structure.unflatten(leaves)


def _is_short(leaf: Any) -> bool:
    return prod(leaf.shape) <= SHORT_LEAF and leaf.dtype in (jnp.bool_, jnp.int32, jnp.float32)


def _as_words(leaf: Array) -> Array:
    if leaf.dtype == bool:
        return leaf.astype(jnp.int32)
    return lax.bitcast_convert_type(leaf, jnp.int32)
