"""Actors map `(observation, action_mask)` to logits, and critics map the same to a value."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.agent.features.graph import Graph
from jaxsched.agent.features.options import Options
from jaxsched.env.ops import products
from jaxsched.env.step import Observation
from jaxsched.problem import InputError

# For each `Architecture.dtype`, that of the factors in a product, and that of its result.
DTYPES = {
    "float32": (jnp.float32, jnp.float32),
    "bfloat16_factors": (jnp.bfloat16, jnp.float32),
    "bfloat16": (jnp.bfloat16, jnp.bfloat16),
}


class Dense(nn.Module):
    """A linear layer from `[..., inputs]` to `[..., width]`, with float32 weights and sums.

    Attributes:
        dtype: a key of `DTYPES`.
        gain: the variance of the initial weights, times the number of inputs.
        final: whether the result is float32 in any `dtype`.
    """

    width: int
    dtype: str
    gain: float = 2.0
    use_bias: bool = True
    final: bool = False

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        start = nn.initializers.variance_scaling(self.gain, "fan_in", "uniform")
        kernel = self.param("kernel", start, (inputs.shape[-1], self.width), jnp.float32)
        factors, result = DTYPES[self.dtype]
        total = products.product(inputs, kernel, (factors, jnp.float32 if self.final else result))
        if not self.use_bias:
            return total
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return total + jnp.expand_dims(bias, range(total.ndim - 1)).astype(total.dtype)


class Encoder(nn.Module):
    """Maps a `Graph` to `[n, outputs]`, by `layers` rounds of messages along its edges."""

    width: int
    layers: int
    outputs: int
    dtype: str

    @nn.compact
    def __call__(self, graph: Graph) -> Array:
        layer, tasks = partial(Dense, dtype=self.dtype), len(graph.nodes)
        devices = jnp.maximum(graph.pair_mask.sum(axis=1, keepdims=True), 1)
        inputs = [graph.nodes, graph.pairs.sum(axis=1) / devices, graph.pairs.max(axis=1)]
        hidden = nn.relu(layer(self.width)(jnp.concatenate([*inputs, 1 / devices], axis=1)))
        # Each task has two rows: `2 i` gathers the messages from task i's children, and `2 i + 1`
        # those from its parents. So one sum serves both directions.
        ends = jnp.stack([2 * graph.senders, 2 * graph.receivers + 1])
        receiver, sender = ends.ravel(), ends[::-1].ravel()
        real, edges = jnp.tile(graph.edge_mask, 2)[:, None], jnp.tile(graph.edges, (2, 1))
        count = jnp.maximum(products.sums_by(real.astype(jnp.float32), receiver, 2 * tasks), 1)
        for _ in range(self.layers):
            sent = products.rows_of(
                layer(2 * self.width, gain=1.0)(hidden).reshape(2 * tasks, -1), sender
            )
            messages = real * nn.relu(sent + layer(self.width, use_bias=False)(edges))
            means = (
                (products.sums_by(messages, receiver, 2 * tasks) / count)
                .astype(hidden.dtype)
                .reshape(tasks, -1)
            )
            hidden += nn.relu(layer(self.width, gain=0.2)(jnp.concatenate([hidden, means], axis=1)))
        return layer(self.outputs, gain=0.01, use_bias=False)(hidden)


class AddedLayer(nn.Module):
    """What a group of `columns` adds to each layer of a `Scorer`: `[..., pairs, depth * width]`.

    That is 0 at the start, and always for a problem that lacks the group. So a trained policy can
    learn about results or queues in these weights alone, and stay as it was on other problems.
    """

    width: int
    depth: int
    dtype: str

    @nn.compact
    def __call__(self, options: Options, columns: Array, real: Array) -> Array:
        layer = partial(Dense, self.width, self.dtype)
        inputs = jnp.concatenate([options.pairs, columns], axis=-1)
        shared = jnp.concatenate([pooled(columns, real), options.context], axis=-1)
        hidden = layer(use_bias=False, name="pair")(inputs)
        hidden += products.to_each_row(layer(gain=0.5, name="context")(shared), real)
        hidden = nn.relu(hidden) * columns.any(axis=(-2, -1), keepdims=True)
        return Dense(self.depth * self.width, self.dtype, 0, use_bias=False, name="added")(hidden)


class Scorer(nn.Module):
    """One MLP that scores each (task, device) pair, and also sees the mean over all pairs.

    It gives logits in the shape of the mask, and its `[..., pairs, width]` last hidden layer. If
    the mask has one entry more than there are pairs, that last action waits. `encoded` is
    `[..., pairs, width]`, and is added to the first layer. `added` is that of `AddedLayer`s.

    Attributes:
        devices: the shortlist's, for each task.
        sharing: how many columns on resources and jobs it reads. A plain problem has none of them.
        rivals: this adds three things. Before each later layer, a pair gets messages from the
            others of its device and of its task. What all pairs share scales each unit (FiLM;
            Perez et al., 2018), so that it can weigh the features differently for each kind of
            problem. And later layers are normalised, or a long run would drive units to be always
            on or always off.
    """

    width: int
    depth: int
    dtype: str
    devices: int = 1
    sharing: int = 0
    rivals: bool = False

    @nn.compact
    def __call__(
        self,
        options: Options,
        mask: Array,
        encoded: Array | None = None,
        added: Array | None = None,
    ) -> tuple[Array, Array]:
        layer, pairs = partial(Dense, self.width, self.dtype), options.pairs.shape[-2]
        context = options.context.astype(DTYPES[self.dtype][1])
        hidden, shared, real = options.pairs, context, mask[..., :pairs]
        for nth in range(self.depth):
            own = layer(use_bias=False, name=f"pair{nth}")(hidden)
            if nth:
                shared = jnp.concatenate([pooled(hidden, real), context], axis=-1)
            if not nth and encoded is not None:
                own += encoded
            if not nth and self.sharing and (options.sharing is not None or self.is_initializing()):
                blank = jnp.zeros((*real.shape, self.sharing), jnp.float32)
                more = blank if options.sharing is None else options.sharing
                own += layer(gain=0, use_bias=False, name="sharing")(more)
            if self.rivals and nth:
                gate = nn.softplus(Dense(1, self.dtype, gain=1.0, name=f"gate{nth}")(hidden))
                sent = products.first_columns(hidden, max(self.width // 2, 1), self.width)
                received = from_rivals(sent, gate, options.device, real, self.devices)
                own += layer(gain=0.3, use_bias=False, name=f"peers{nth}")(received)
            if self.rivals:
                own *= products.to_each_row(1 + layer(gain=0.01, name=f"scale{nth}")(shared), real)
            own += products.to_each_row(layer(gain=0.5, name=f"context{nth}")(shared), real)
            if added is not None:
                own += added[..., nth * self.width : (nth + 1) * self.width]
            hidden = nn.relu(products.normalised(own) if self.rivals and nth else own)
        last = partial(Dense, 1, self.dtype, gain=0.01, final=True)
        logits = last(use_bias=False, name="score")(hidden)[..., 0]
        if mask.shape[-1] == pairs:
            return logits, hidden
        wait = last(name="wait")(pooled(hidden, real))
        # Not a concatenation, on which the H100 compiler of JAX 0.10 fails.
        logits = jnp.pad(logits, [(0, 0)] * (logits.ndim - 1) + [(0, 1)])
        return jnp.where(jnp.arange(pairs + 1) < pairs, logits, wait), hidden


def pooled(hidden: Array, real: Array) -> Array:
    """`[..., w]` the mean of `[..., pairs, w]` rows over the `[..., pairs]` that are `real`."""
    return products.weighted_sum(real / real.sum(axis=-1, keepdims=True, dtype=jnp.float32), hidden)


def from_rivals(sent: Array, weight: Array, device: Array, real: Array, devices: int) -> Array:
    """`[..., pairs, 2 w]` the means of `sent` over the other pairs of a pair's device, and task.

    `sent` is `[..., pairs, w]`, and each task has `devices` pairs in a row. The mean on a device is
    by `[..., pairs, 1]` weights, so that the unimportant end of a longer list need not change it.
    """
    nth, exists = np.arange(real.shape[-1]), real[..., None]
    others = nth[:, None] != nth
    on_device = others & (device[..., None] == device[..., None, :])
    of_task = others & (nth[:, None] // devices == nth // devices)
    count = real.reshape(*real.shape[:-1], -1, devices).sum(axis=-1).repeat(devices, axis=-1)
    count = jnp.maximum(count[..., None] - 1, 1).astype(sent.dtype)
    return products.means_over(on_device, weight * exists, of_task, count, sent * exists)


class Actor(nn.Module):
    """Scores the pairs of a `Shortlist`. The attributes are as in `Architecture` and `Scorer`.

    `added` names the further tables of `Options` that it reads, with their numbers of columns.
    """

    width: int = 32
    depth: int = 2
    dtype: str = "float32"
    devices: int = 2
    sharing: int = 0
    rivals: bool = True
    summary: bool = True
    layers: int = 0
    added: tuple[tuple[str, int], ...] = ()

    def __call__(self, options: Options, mask: Array, encoding: Array | None = None) -> Array:
        return self.with_summary(options, mask, encoding)[0]

    @nn.compact
    def with_summary(
        self, options: Options, mask: Array, encoding: Array | None = None
    ) -> tuple[Array, Array | None]:
        """The logits, and a `[..., 3 * width]` summary of the last hidden layer for the critic.

        That is its mean over the pairs, its mean by their probabilities, and its maximum.
        """
        if self.layers and encoding is None:
            raise InputError("this network needs the result of `encode` as a third argument")
        if encoding is not None:
            encoding = products.rows_of(encoding, options.task[..., :: self.devices])
            encoding = jnp.repeat(encoding, self.devices, axis=-2)
        logits, hidden = self.scores(options, mask, encoding)
        if not self.summary:
            return logits, None
        real = mask[..., : hidden.shape[-2]]
        chances = jax.nn.softmax(logits[..., : hidden.shape[-2]], where=real)
        views = pooled(hidden, real), products.weighted_sum(chances, hidden)
        return logits, jnp.concatenate([*views, hidden.max(axis=-2)], axis=-1)

    def scores(self, options: Options, mask: Array, encoded: Array | None) -> tuple[Array, Array]:
        """What `Scorer` gives. The actor of stored policies with branches overrides this."""
        sizes, added = (self.width, self.depth, self.dtype), None
        real = mask[..., : options.pairs.shape[-2]]
        for name, count in self.added:
            if (columns := getattr(options, name)) is None and self.is_initializing():
                columns = jnp.zeros((*real.shape, count), jnp.float32)
            if columns is not None:
                own = AddedLayer(*sizes, name=name)(options, columns, real)
                added = own if added is None else added + own
        scorer = Scorer(*sizes, self.devices, self.sharing, self.rivals, name="scorer")
        return scorer(options, mask, encoded, added)


class EncodingActor(Actor):
    """With `layers` rounds of an `Encoder`, whose result for a task goes into each of its pairs."""

    @nn.compact
    def encode(self, graph: Graph) -> Array:
        """`[n, width]` a vector for each task."""
        width = max(self.width // 2, 1)
        return Encoder(width, self.layers, self.width, self.dtype, name="encoder")(graph)


class Critic(nn.Module):
    """`[...]` values, from the context and estimates of `Options` and the actor's `summary` if any.

    It starts at -1, which is the normalised return of a schedule at its lower bound.
    """

    width: int = 64
    dtype: str = "float32"

    @nn.compact
    def __call__(self, options: Options, mask: Array, summary: Array | None = None) -> Array:
        inputs = jnp.concatenate([options.context, options.estimates], axis=-1)
        layer = partial(Dense, self.width, self.dtype)
        hidden = layer()(inputs)
        if summary is not None:
            hidden += layer(gain=0.2, use_bias=False, name="summary")(summary)
        hidden = nn.relu(layer()(nn.relu(hidden)))
        hidden = jnp.concatenate([hidden, inputs], axis=-1)
        return Dense(1, self.dtype, gain=0.01, final=True)(hidden)[..., 0] - 1


class Mlp(nn.Module):
    """The reference recipe's network: tanh layers on the state vector, for one padded size.

    With `outputs` it is an actor that gives that many logits. With `None` it is a critic.
    """

    outputs: int | None = None
    width: int = 64
    depth: int = 2
    dtype: str = "float32"

    @nn.compact
    def __call__(self, observation: Observation, mask: Array) -> Array:
        hidden = jnp.concatenate([observation.progress, observation.features], axis=-1)
        for _ in range(self.depth):
            hidden = nn.tanh(Dense(self.width, self.dtype, gain=1.0)(hidden))
        if self.outputs is None:
            return Dense(1, self.dtype, gain=1.0, final=True)(hidden)[..., 0]
        return Dense(self.outputs, self.dtype, gain=0.01, final=True)(hidden)
