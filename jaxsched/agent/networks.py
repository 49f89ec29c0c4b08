"""Actors map `(observation, action_mask)` to logits, and critics map the same to a value."""

from functools import partial
from typing import Any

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
    """A linear layer with float32 weights and sums. A `final` one gives float32 in any `dtype`."""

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
    """`[n, outputs]` from rounds of messages, from each task's children and from its parents."""

    width: int
    layers: int
    outputs: int
    dtype: Any

    @nn.compact
    def __call__(self, graph: Graph) -> Array:
        layer, tasks = partial(Dense, dtype=self.dtype), len(graph.nodes)
        devices = jnp.maximum(graph.pair_mask.sum(axis=1, keepdims=True), 1)
        inputs = [graph.nodes, graph.pairs.sum(axis=1) / devices, graph.pairs.max(axis=1)]
        hidden = nn.relu(layer(self.width)(jnp.concatenate([*inputs, 1 / devices], axis=1)))
        # Row `2 i` hears from task i's children, and row `2 i + 1` from its parents.
        ends = jnp.stack([2 * graph.senders, 2 * graph.receivers + 1])
        receiver, sender = ends.ravel(), ends[::-1].ravel()
        real, edges = jnp.tile(graph.edge_mask, 2)[:, None], jnp.tile(graph.edges, (2, 1))
        heard = jnp.maximum(products.sums_by(real.astype(jnp.float32), receiver, 2 * tasks), 1)
        for _ in range(self.layers):
            said = products.rows_of(
                layer(2 * self.width, gain=1.0)(hidden).reshape(2 * tasks, -1), sender
            )
            messages = real * nn.relu(said + layer(self.width, use_bias=False)(edges))
            means = (
                (products.sums_by(messages, receiver, 2 * tasks) / heard)
                .astype(hidden.dtype)
                .reshape(tasks, -1)
            )
            hidden += nn.relu(layer(self.width, gain=0.2)(jnp.concatenate([hidden, means], axis=1)))
        return layer(self.outputs, gain=0.01, use_bias=False)(hidden)


class Scorer(nn.Module):
    """Logits from one MLP for all pairs, which also sees their mean; and its last hidden layer.

    Attributes:
        devices: the shortlist's, for each task.
        sharing: how many columns on resources and jobs it reads. A plain problem has none of them.
        rivals: this adds three things. Before each later layer, a pair hears from the others of its
            device and of its task. What all pairs share scales each unit (FiLM; Perez et al.,
            2018), so that it can weigh the features differently for each kind of problem. And later
            layers are normalised, or a long run would drive units to be always on or always off.
    """

    width: int
    depth: int
    dtype: Any
    devices: int = 1
    sharing: int = 0
    rivals: bool = False

    @nn.compact
    def __call__(self, options: Options, mask: Array, encoded: Any = None) -> tuple[Array, Array]:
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
                said = products.first_columns(hidden, max(self.width // 2, 1), self.width)
                heard = from_rivals(said, gate, options.device, real, self.devices)
                own += layer(gain=0.3, use_bias=False, name=f"peers{nth}")(heard)
            if self.rivals:
                own *= products.to_each_row(1 + layer(gain=0.01, name=f"scale{nth}")(shared), real)
            own += products.to_each_row(layer(gain=0.5, name=f"context{nth}")(shared), real)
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
    """The mean over the pairs that exist."""
    return products.weighted_sum(real / real.sum(axis=-1, keepdims=True, dtype=jnp.float32), hidden)


def from_rivals(said: Array, weight: Array, device: Array, real: Array, devices: int) -> Array:
    """For each pair, the mean of `said` over the other pairs of its device, and of its task.

    The mean on a device is weighted, so that the idle end of a longer shortlist need not change it.
    """
    nth, exists = np.arange(real.shape[-1]), real[..., None]
    others = nth[:, None] != nth
    on_device = others & (device[..., None] == device[..., None, :])
    of_task = others & (nth[:, None] // devices == nth // devices)
    count = real.reshape(*real.shape[:-1], -1, devices).sum(axis=-1).repeat(devices, axis=-1)
    count = jnp.maximum(count[..., None] - 1, 1).astype(said.dtype)
    return products.means_over(on_device, weight * exists, of_task, count, said * exists)


class Actor(nn.Module):
    """Scores the pairs of a `Shortlist`. The attributes are as in `Architecture` and `Scorer`."""

    width: int = 32
    depth: int = 2
    dtype: Any = "float32"
    devices: int = 2
    sharing: int = 0
    rivals: bool = True
    summary: bool = True
    layers: int = 0

    def __call__(self, options: Options, mask: Array, encoding: Array | None = None) -> Array:
        return self.with_summary(options, mask, encoding)[0]

    @nn.compact
    def with_summary(
        self, options: Options, mask: Array, encoding: Array | None = None
    ) -> tuple[Array, Array | None]:
        """The logits, and for the critic three views of the last layer: mean, likely and most."""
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

    def scores(self, options: Options, mask: Array, encoded: Any) -> tuple[Array, Array]:
        """The logits, and the last hidden layer."""
        settings = self.width, self.depth, self.dtype, self.devices, self.sharing, self.rivals
        return Scorer(*settings, name="scorer")(options, mask, encoded)


class EncodingActor(Actor):
    """With `layers` rounds of an `Encoder`, whose result for a task goes into each of its pairs."""

    @nn.compact
    def encode(self, graph: Graph) -> Array:
        width = max(self.width // 2, 1)
        return Encoder(width, self.layers, self.width, self.dtype, name="encoder")(graph)


class Critic(nn.Module):
    """Corrects a `Shortlist`'s own estimates of the objective, by the actor's `summary` if any."""

    width: int = 64
    dtype: Any = "float32"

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

    With `outputs` it is an actor, and without a critic.
    """

    outputs: int | None = None
    width: int = 64
    depth: int = 2
    dtype: Any = "float32"

    @nn.compact
    def __call__(self, observation: Observation, mask: Array) -> Array:
        hidden = jnp.concatenate([observation.progress, observation.features], axis=-1)
        for _ in range(self.depth):
            hidden = nn.tanh(Dense(self.width, self.dtype, gain=1.0)(hidden))
        if self.outputs is None:
            return Dense(1, self.dtype, gain=1.0, final=True)(hidden)[..., 0]
        return Dense(self.outputs, self.dtype, gain=0.01, final=True)(hidden)
