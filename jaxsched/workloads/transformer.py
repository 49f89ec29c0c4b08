"""A transformer reading a prompt: its tasks, times and edges follow the prompt's length.

The prompt goes through in chunks. Each layer of each chunk has these tasks, where `H` is `heads`:

    norm_a -> H x qkv -> H x attention -> norm_b -> H x mlp

A norm adds up the `H` slices before it and the norm before those, the residual. Attention reads
the keys and values of its own and of all earlier chunks, and includes the output projection.
A last norm ends each chunk. Tasks are numbered by chunk, then by layer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env.ops import add_at, put, take
from jaxsched.workloads.shapes import between
from jaxsched.workloads.spec import MODEL, Workload

STAGES = ("norm_a", "qkv", "attention", "norm_b", "mlp")
NORM_A, QKV, ATTENTION, NORM_B, MLP = range(len(STAGES))
VALUE_BYTES = 2
# In one microsecond, before any slowdown: 100 TFLOP/s, 1 TB/s of memory, and links of 50 GB/s.
FLOPS, MEMORY_BYTES, LINK_BYTES = 1e8, 1e6, 5e4


class Model(NamedTuple):
    """One value for each of the settings in `MODEL`."""

    sequence: Array
    chunk: Array
    layers: Array
    heads: Array
    hidden: Array

    @property
    def layer_tasks(self) -> Array:
        """How many tasks one layer has for one chunk: two norms, and three for each head."""
        return 3 * self.heads + 2

    @property
    def chunk_tasks(self) -> Array:
        """How many tasks one chunk has: those of all layers, and the last norm."""
        return self.layers * self.layer_tasks + 1

    @property
    def tasks(self) -> Array:
        """How many tasks the whole prompt has."""
        return -(-self.sequence // self.chunk) * self.chunk_tasks


class Positions(NamedTuple):
    """`[n]` each task's place in the model, and the tokens of its chunk: 0 on padding."""

    chunk: Array
    layer: Array
    stage: Array
    head: Array
    tokens: Array


def model_ranges(workload: Workload) -> list[tuple[int, ...]]:
    """`[5, 2]` the lowest and highest value of each setting in `MODEL`."""
    return [workload.range_of(name) for name in MODEL]


def draw_model(key: Array, ranges: Array) -> Model:
    """A value for each setting, from the `[5, 2]` ranges that `model_ranges` gives."""
    uniforms = jax.random.uniform(jax.random.fold_in(key, 2), (len(MODEL),), jnp.float32)
    return Model(*between(ranges[:, 0], ranges[:, 1], uniforms))


def draw_hardware(key: Array, k: int) -> tuple[Array, Array, Array]:
    """Uniform numbers: `[k]` to deal the classes, and by class `[2, k]` and `[stages, k]`.

    They do not depend on the model's size, so one key gives the same devices at every length.
    """
    uniforms = jax.random.uniform(jax.random.fold_in(key, 3), (3 + len(STAGES), k), jnp.float32)
    return uniforms[0], uniforms[1:3], put(uniforms[3:], NORM_B, uniforms[3 + NORM_A])


def positions(model: Model, n: int) -> Positions:
    """Where each of `n` tasks is in the model. Those past `model.tasks` are padding."""
    chunk, in_chunk = jnp.divmod(jnp.arange(n, dtype=jnp.int32), model.chunk_tasks)
    layer, in_layer = jnp.divmod(in_chunk, model.layer_tasks)
    firsts = jnp.array([0, 1, 1, 1, 2]) + jnp.array([0, 0, 1, 2, 2]) * model.heads
    stage = (in_layer[:, None] >= firsts[1:]).sum(axis=1)
    chunk = jnp.minimum(chunk, -(-model.sequence // model.chunk))  # padding must not overflow
    tokens = jnp.clip(model.sequence - chunk * model.chunk, 0, model.chunk)
    return Positions(chunk, layer, stage, in_layer - take(firsts, stage), tokens)


def work(model: Model, tasks: Positions) -> tuple[Array, Array]:
    """`[n]` FLOPs, and `[n]` bytes read and written. The MLP is four times as wide as the model."""
    t, d = tasks.tokens.astype(jnp.float32), model.hidden.astype(jnp.float32)
    earlier, part = (tasks.chunk * model.chunk).astype(jnp.float32), d / model.heads
    inputs = jnp.maximum(_num_parents(model, tasks), 1)
    attended = t * earlier + t * (t + 1) / 2  # pairs of a query and a key
    flops_and_values = {
        QKV: (6 * t * d * part, 3 * d * part + t * d + 3 * t * part),
        ATTENTION: (
            4 * attended * part + 2 * t * d * part,
            (2 * earlier + 3 * t + d) * part + t * d,
        ),
        MLP: (16 * t * d * part, 8 * d * part + 2 * t * d),
    }
    flops, values = (inputs + 4) * t * d, (inputs + 2) * t * d  # of a norm
    for stage, (its_flops, its_values) in flops_and_values.items():
        flops = jnp.where(tasks.stage == stage, its_flops, flops)
        values = jnp.where(tasks.stage == stage, its_values, values)
    return flops, values * VALUE_BYTES


def output_bytes(model: Model, tasks: Positions) -> Array:
    """`[n]` the size of each task's tensor. That of `qkv` holds its queries, keys and values."""
    share = jnp.where(tasks.stage == QKV, 3 / model.heads, 1)
    return share * tasks.tokens * model.hidden * VALUE_BYTES


def class_times(model: Model, tasks: Positions, slowdowns: Array, factors: Array) -> Array:
    """`[n, k]` microseconds by the roofline model: the longer of computing and of moving bytes.

    Args:
        slowdowns: `[2, k]` of each class's arithmetic, and of its memory.
        factors: `[stages, k]` how well each class suits each stage.
    """
    flops, moved = work(model, tasks)
    computing = flops[:, None] / FLOPS * slowdowns[0]
    moving = moved[:, None] / MEMORY_BYTES * slowdowns[1]
    return jnp.maximum(computing, moving) * take(factors, tasks.stage)


def edges(model: Model, tasks: Positions, room: int) -> tuple[Array, Array, Array, Array]:
    """`[room]` producers, consumers, microseconds on a link, and which edges are real."""
    counts, slot = _num_parents(model, tasks), jnp.arange(room, dtype=jnp.int32)
    first = jnp.cumsum(counts) - counts
    target = jnp.cumsum(add_at(jnp.zeros_like(slot), first, 1)) - 1
    nth, stage, heads = slot - take(first, target), take(tasks.stage, target), model.heads
    is_norm, attends = (stage == NORM_A) | (stage == NORM_B), stage == ATTENTION
    residual = jnp.where(stage == NORM_A, heads + 1, 2 * heads + 1)
    back = jnp.select(
        [is_norm, attends],
        [jnp.where(nth < heads, nth + 1, residual), heads + nth * model.chunk_tasks],
        take(tasks.head, target) + 1,
    )
    real = slot < counts.sum()
    source, target = jnp.where(real, target - back, 0), jnp.where(real, target, 0)
    # Attention takes its slice of keys and values, and of queries from its own chunk.
    share = jnp.where(attends, (2 + (nth == 0)) / heads, 1)
    sent = share * take(tasks.tokens, source) * model.hidden * VALUE_BYTES
    return source, target, sent / LINK_BYTES, real


def task_ids(workload: Workload, key: Array) -> list[str]:
    """Names such as `c0.l1.attention0` for the tasks that `Generator(workload)(key)` draws."""
    model = draw_model(key, jnp.array(model_ranges(workload), jnp.int32))
    tasks = jax.device_get(jax.jit(positions, static_argnums=1)(model, int(model.tasks)))
    layers = int(model.layers)
    return [
        f"c{chunk}.output"
        if layer == layers
        else f"c{chunk}.l{layer}.{STAGES[stage]}{'' if stage in (NORM_A, NORM_B) else head}"
        for chunk, layer, stage, head, _ in zip(*tasks, strict=True)
    ]


def _num_parents(model: Model, tasks: Positions) -> Array:
    counts = jnp.select(
        [tasks.stage == NORM_A, tasks.stage == NORM_B, tasks.stage == ATTENTION],
        [(model.heads + 1) * (tasks.layer > 0), model.heads + 1, tasks.chunk + 1],
        1,
    )
    return jnp.where(tasks.tokens > 0, counts, 0)
