"""The default network: a graph encoder once an episode, and an MLP on each pair at each step."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent import networks
from jaxsched.agent.features import columns
from jaxsched.agent.features.encoder import Graph
from jaxsched.agent.features.options import Options
from jaxsched.agent.networks import plain_dot, pooled, scores
from jaxsched.env.ops import dense_or_indexed
from jaxsched.env.ops.rows import MOST_COMPARISONS
from jaxsched.problem import InputError


def _dot_backward(dtype: Any, factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule makes a CPU transpose the whole gradient, which takes longer than the rest."""
    (rows, kernel), down = factors, (((0,), (0,)), ((), ()))
    given = rows.astype(dtype), gradient.astype(dtype)
    return (
        _dot(gradient, kernel.T, dtype),
        lax.dot_general(*given, down, preferred_element_type=jnp.float32),
    )


_dot = jax.custom_vjp(plain_dot, nondiff_argnums=(2,))
_dot.defvjp(lambda left, right, dtype: (_dot(left, right, dtype), (left, right)), _dot_backward)
dense = partial(networks.dense, dot=_dot)


def _rows(table: Array, index: Array) -> Array:
    """`table[index]`. On an accelerator it is a product, so that its gradient is no scatter."""
    return dense_or_indexed(
        lambda table: jax.nn.one_hot(index, len(table)) @ table,
        lambda table: table.at[index].get(mode="clip", wrap_negative_indices=False),
        table,
        small=index.size * len(table) <= MOST_COMPARISONS,
    )


def _sums(rows: Array, index: Array, count: int) -> Array:
    return dense_or_indexed(
        lambda rows: jax.nn.one_hot(index, count, axis=0) @ rows,
        lambda rows: jax.ops.segment_sum(rows, index, count),
        rows,
        small=index.size * count <= MOST_COMPARISONS,
    )


class Encoder(nn.Module):
    """`[n, outputs]` from rounds of messages, from each task's children and from its parents."""

    width: int
    layers: int
    outputs: int
    dtype: Any

    @nn.compact
    def __call__(self, graph: Graph) -> Array:
        layer, tasks = partial(dense, dtype=self.dtype), len(graph.nodes)
        devices = jnp.maximum(graph.pair_mask.sum(axis=1, keepdims=True), 1)
        inputs = [graph.nodes, graph.pairs.sum(axis=1) / devices, graph.pairs.max(axis=1)]
        hidden = nn.relu(layer(self.width)(jnp.concatenate([*inputs, 1 / devices], axis=1)))
        # Row `2 i` hears from task i's children, and row `2 i + 1` from its parents.
        ends = jnp.stack([2 * graph.senders, 2 * graph.receivers + 1])
        hearer, speaker = ends.ravel(), ends[::-1].ravel()
        real, edges = jnp.tile(graph.edge_mask, 2)[:, None], jnp.tile(graph.edges, (2, 1))
        heard = jnp.maximum(_sums(real.astype(jnp.float32), hearer, 2 * tasks), 1)
        for _ in range(self.layers):
            said = _rows(layer(2 * self.width, gain=1.0)(hidden).reshape(2 * tasks, -1), speaker)
            messages = real * nn.relu(said + layer(self.width, use_bias=False)(edges))
            means = (_sums(messages, hearer, 2 * tasks) / heard).reshape(tasks, -1)
            hidden += nn.relu(layer(self.width, gain=0.2)(jnp.concatenate([hidden, means], axis=1)))
        return layer(self.outputs, gain=0.01, use_bias=False)(hidden)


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
    """JAX's own rule has those short sums."""
    result, factor = kept
    return (factor * (gradient - result * _row_means(gradient * result)),)


_normalised = jax.custom_vjp(lambda rows: _normalised_forward(rows)[0])  # RMS normalisation
_normalised.defvjp(_normalised_forward, _normalised_backward)


def _side_by_side(left: Array, right: Array) -> Array:
    """A concatenation, on which the H100 compiler of JAX 0.10 can fail before a product."""

    def as_sum(left: Array, right: Array) -> Array:
        kept = [(0, 0)] * (left.ndim - 1)
        ends = (0, right.shape[-1]), (left.shape[-1], 0)
        return jnp.pad(left, [*kept, ends[0]]) + jnp.pad(right, [*kept, ends[1]])

    return dense_or_indexed(as_sum, lambda *both: jnp.concatenate(both, -1), left, right)


def _from_peers(said: Array, weight: Array, device: Array, real: Array) -> Array:
    """`[..., pairs, 2 w]` the mean of `said` over the other pairs of each device, and of each task.

    `device` and `real` are `[..., tasks, devices]`. The mean on a device is weighted, so that the
    idle end of a longer shortlist need not change it.
    """
    by_task = said.reshape(*real.shape, -1) * real[..., None]
    others = jnp.maximum(real.sum(axis=-1, keepdims=True) - 1, 1)[..., None]
    of_task = (by_task.sum(axis=-2, keepdims=True) - by_task) / others
    device, real = (a.reshape(said.shape[:-1]) for a in (device, real))
    rivals = (device[..., None] == device[..., None, :]) & ~jnp.eye(device.shape[-1], dtype=bool)
    sums = (rivals & real[..., None, :]) @ _side_by_side(said * weight, weight)
    of_device = sums[..., :-1] / (1 + sums[..., -1:])
    return _side_by_side(of_device, of_task.reshape(said.shape))


class Scorer(nn.Module):
    """Logits from one MLP for all pairs, which also sees their mean; and its last hidden layer.

    Given the pairs' `[..., tasks, devices]` devices, it does three more things:
    - Before each later layer, a pair hears from the others of its device and of its task.
    - What all share scales each unit (FiLM; Perez et al., 2018), so that it can weigh the features
      differently for each kind of problem.
    - Later layers are normalised, or a long run would drive units to be always on or always off.
    """

    width: int
    depth: int
    dtype: Any

    @nn.compact
    def __call__(
        self, pairs: Array, context: Array, mask: Array, known: Any = 0.0, device: Any = None
    ) -> tuple[Array, Array]:
        layer = partial(dense, self.width, self.dtype)
        hidden, shared = pairs, context
        for nth in range(self.depth):
            own = layer(use_bias=False, name=f"pair{nth}")(hidden)
            if nth:
                shared = jnp.concatenate([pooled(hidden, mask), context], axis=-1)
            else:
                own += known
            if device is not None and nth:
                gate = dense(1, self.dtype, gain=1.0, name=f"gate{nth}")(hidden)
                real = mask[..., : hidden.shape[-2]].reshape(device.shape)
                said = hidden[..., : max(self.width // 2, 1)]
                heard = _from_peers(said, nn.softplus(gate), device, real)
                own += layer(gain=0.3, use_bias=False, name=f"peers{nth}")(heard)
            if device is not None:
                own *= 1 + layer(gain=0.01, name=f"scale{nth}")(shared)[..., None, :]
            own += layer(gain=0.5, name=f"context{nth}")(shared)[..., None, :]
            if device is not None and nth:
                own = _normalised(own)
            hidden = nn.relu(own)
        return scores(hidden, mask, self.dtype), hidden


class PairActor(nn.Module):
    """Scores the pairs of a `Shortlist` with extended features.

    Resources, the mean completion and a last pass each have a branch: a second scorer that
    corrects the first. So one can be trained with no loss on the problems that do not use it.

    Attributes:
        devices: the shortlist's, for each task.
        branches: those to make at the start, beside the one that the first observation needs.
    """

    width: int = 32
    depth: int = 2
    dtype: Any = "float32"
    devices: int = 2
    branches: tuple[str, ...] = ()

    def __call__(self, options: Options, mask: Array, encoding: Array | None = None) -> Array:
        return self.with_summary(options, mask, encoding)[0]

    @nn.compact
    def with_summary(
        self, options: Options, mask: Array, encoding: Array | None = None
    ) -> tuple[Array, Array]:
        known: Any = 0.0
        device = None
        if encoding is not None:
            known = _rows(encoding, options.task[..., :: self.devices])[..., None, :]
            *batch, tasks, _, width = known.shape
            known = jnp.broadcast_to(known, (*batch, tasks, self.devices, width))
            known = known.reshape(*batch, -1, width)
            device = options.device.reshape(*batch, tasks, self.devices)
        elif self.has_variable("params", "encoder"):
            raise InputError("these weights need the result of `encode` as a third argument")
        scorer = partial(Scorer, self.width, self.depth, self.dtype)
        logits, hidden = scorer(name="scorer")(options.pairs, options.context, mask, known, device)

        def corrected(name: str, more: Array) -> tuple[Array, Array]:
            pairs = jnp.concatenate([options.pairs, more, hidden], axis=-1)
            return _Branch(scorer, name=name)(logits, pairs, options.context, mask)

        own, more = options.branch
        for name in self.branches if self.is_initializing() else ():
            if name != own:
                corrected(name, jnp.zeros((*hidden.shape[:-1], len(columns.BRANCHES[name]))))
        if own and (self.is_initializing() or self.has_variable("params", own)):
            logits, hidden = corrected(own, more)
        real = mask[..., : hidden.shape[-2]]
        chances = jax.nn.softmax(logits[..., : hidden.shape[-2]], where=real)
        views = pooled(hidden, mask), jnp.einsum("...p,...pw->...w", chances, hidden)
        return logits, jnp.concatenate([*views, hidden.max(axis=-2)], axis=-1)


class _Branch(nn.Module):
    scorer: Any

    @nn.compact
    def __call__(self, logits: Array, *seen: Array) -> tuple[Array, Array]:
        correction, hidden = self.scorer(name="scorer")(*seen)
        return self.param("trust", nn.initializers.ones, ()) * logits + correction, hidden


class GnnActor(PairActor):
    """With `layers` rounds of an `Encoder`, whose result for a task goes into each of its pairs."""

    layers: int = 2

    @nn.compact
    def encode(self, graph: Graph) -> Array:
        width = max(self.width // 2, 1)
        return Encoder(width, self.layers, self.width, self.dtype, name="encoder")(graph)
