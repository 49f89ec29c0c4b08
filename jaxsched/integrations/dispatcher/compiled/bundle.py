"""A pytree as a few arrays, because handing a program a hundred small ones takes 0.2 ms."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

SMALL = 8192  # a leaf with more entries is quicker to hand over than to copy


@cache
@dataclass(frozen=True, eq=False)
class _Layout:
    """Equal layouts are one object, so that each call of a program compares them at once."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]


class Bundle(struct.PyTreeNode):
    """The small leaves of each dtype in one vector, and the others as they are."""

    small: dict[str, Array]
    others: list[Array]
    layout: Any = struct.field(pytree_node=False)

    @classmethod
    def of(cls, tree: Any) -> "Bundle":
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
        small: dict[str, list[Array]] = {}
        for leaf in filter(_is_small, leaves):
            small.setdefault(leaf.dtype.name, []).append(leaf.ravel())
        return cls(
            {kind: jnp.concatenate(parts) for kind, parts in small.items()},
            [leaf for leaf in leaves if not _is_small(leaf)],
            _Layout(structure, tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves)),
        )

    def open(self) -> Any:
        """The pytree again."""
        others, used = iter(self.others), Counter[str]()

        def find(leaf: Any) -> Array:
            if not _is_small(leaf):
                return next(others)
            first = used[kind := leaf.dtype.name]
            used[kind] += leaf.size
            return self.small[kind][first : used[kind]].reshape(leaf.shape)

        return self.layout.structure.unflatten(map(find, self.layout.leaves))


def _is_small(leaf: Any) -> bool:
    return leaf.size <= SMALL and not jnp.issubdtype(leaf.dtype, jax.dtypes.extended)
