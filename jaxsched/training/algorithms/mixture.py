"""Several kinds of problem in each update, each padded and played in an environment of its own."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.features.graph import Graph
from jaxsched.env.core import Environment
from jaxsched.env.params import Params
from jaxsched.training.algorithms.protocol import Source


class Mixture(struct.PyTreeNode):
    """A source that draws from `main`, and tells `Trainer` what else an update is to play.

    Attributes:
        sources: one for each further part, like `envs` and the number of `graphs` in an update.
    """

    main: Source
    sources: tuple[Source, ...]
    envs: tuple[Environment, ...] = struct.field(pytree_node=False)
    graphs: tuple[int, ...] = struct.field(pytree_node=False)

    def __call__(self, key: Array) -> Params:
        return self.main(key)


def pooled(graphs: Sequence[Graph | None], samples: Sequence[Any]) -> tuple[Graph | None, Any]:
    """The parts' graphs and `[graphs, episodes, steps]` samples, as if they were one part's.

    An encoder needs each row of samples to be of one graph. Those of a large graph are then cut
    into rows as long as a small one's, so that little of the result is padding.
    """
    if len(samples) == 1:
        return graphs[0], samples[0]
    room = 1 if graphs[0] is None else min(part.target[0].size for part in samples)

    def in_rows(leaf: Array) -> Array:
        flat = leaf.reshape(len(leaf), -1, *leaf.shape[3:])
        flat = _padded(flat, (len(flat), -(-flat.shape[1] // room) * room, *flat.shape[2:]))
        return flat.reshape(-1, 1, room, *flat.shape[2:])

    rows = [jax.tree.map(in_rows, part) for part in samples]
    graphs = [
        jax.tree.map(lambda leaf, cut=cut: leaf.repeat(len(cut.target) // len(leaf), 0), graph)
        for graph, cut in zip(graphs, rows, strict=True)
    ]
    return _joined(graphs), _joined(rows)


def _joined(trees: Sequence[Any]) -> Any:
    """Trees of one structure, concatenated along their first axis.

    Zeros stand for padding, and for the columns on resources, jobs or results that a part lacks.
    """
    counts = [len(leaves[0]) if (leaves := jax.tree.leaves(tree)) else 0 for tree in trees]

    def join(*leaves: Array | None) -> Array | None:
        if not (given := [leaf for leaf in leaves if leaf is not None]):
            return None
        shape = [max(sizes) for sizes in zip(*(leaf.shape[1:] for leaf in given), strict=True)]
        parts = [
            jnp.zeros((count, *shape), given[0].dtype) if a is None else _padded(a, (count, *shape))
            for a, count in zip(leaves, counts, strict=True)
        ]
        return jnp.concatenate(parts)

    return jax.tree.map(join, *trees, is_leaf=lambda node: node is None)


def _padded(array: Array, shape: Sequence[int]) -> Array:
    return jnp.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])
