"""Graphs shaped like real applications: a few kinds of task, of very different sizes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops import take
from jaxsched.workloads.shapes import between

MOST_STAGES, OPERATOR_KINDS = 8, 4


class Application(NamedTuple):
    """`[n]` for each task, and `[n, 3]` for its edges.

    Attributes:
        kind: tasks of one kind suit the same classes of device.
        work: its time, up to a factor that the whole graph shares.
        output: likewise, the data that it sends along each of its edges.
    """

    source: Array
    target: Array
    wanted: Array
    kind: Array
    work: Array
    output: Array


def workflow(key: Array, tasks: Array, size: int) -> Application:
    """Stages of one program each, which scatter, pass on or gather the files of the one before."""
    uniforms = jax.random.uniform(key, (size + MOST_STAGES + 1, 7))
    by_task, by_stage, overall = uniforms[:size].T, uniforms[size:-1].T, uniforms[-1]
    task, nth = jnp.arange(size, dtype=jnp.int32), jnp.arange(MOST_STAGES)
    stages = jnp.minimum(between(3, MOST_STAGES, overall[0]), tasks)
    # Some stages are one task, most are equally wide, and the others are in between.
    shares = jnp.where(by_stage[0] < 0.8, by_stage[0] > 0.35, 30 ** (by_stage[1] - 0.7))
    shares = jnp.where(nth == stages // 2, jnp.maximum(shares, 0.5), shares) * (nth < stages)
    widths = (nth < stages) + (shares / shares.sum() * (tasks - stages)).astype(jnp.int32)
    widths += (nth == shares.argmax()) * (tasks - widths.sum())
    ends = jnp.cumsum(widths)
    stage = jnp.minimum((ends <= task[:, None]).sum(axis=1), stages - 1)
    first = take(ends - widths, stage)

    def opposite(other: Array) -> Array:
        place = (task - first + 0.5) / take(widths, stage) * take(widths, other)
        return take(ends - widths, other) + place.astype(jnp.int32)

    before, after = opposite(jnp.maximum(stage - 1, 0)), opposite(stage + 1)
    _, _, looks_back, level, spread, files, _ = take(by_stage.T, stage).T
    return Application(
        jnp.stack([before, task, between(0, first - 1, by_task[0])], axis=1),
        jnp.stack([task, after, task], axis=1),
        jnp.stack([stage > 0, stage < stages - 1, (stage > 0) & (looks_back < 0.4)], axis=1),
        stage,
        100**level * 10 ** (spread**2 * (by_task[1] - 0.5)),
        100**files * (0.5 + by_task[2]),
    )


def neural_network(key: Array, tasks: Array, size: int) -> Application:
    """A chain of blocks of operators, with parallel branches and residual connections."""
    uniforms = jax.random.uniform(key, (size + 2, 5))
    by_task, overall, levels = uniforms[:size].T, uniforms[-1], uniforms[-2]
    task, period = jnp.arange(size, dtype=jnp.int32), between(3, 16, overall[0])
    fork = task // period * period
    join = jnp.minimum(fork + period, tasks - 1)
    branches_off = (task > fork) & (by_task[0] < 0.5 * overall[1] ** 2)
    kind = between(0, OPERATOR_KINDS - 1, by_task[1])
    # A tensor keeps its size until an operator changes it.
    resized = lax.cummax(jnp.where(by_task[2] < 0.4, task, 0))
    return Application(
        jnp.stack([jnp.where(branches_off, fork, task - 1), task, task], axis=1),
        jnp.stack([task, join, join], axis=1),
        jnp.stack([task > 0, jnp.roll(branches_off, -1), (task == fork) & (overall[2] < 0.6)], 1),
        jnp.minimum(kind, size - 1),
        20 ** take(levels, kind) * 4 ** by_task[3],
        16 ** take(by_task[4], resized),
    )


APPLICATIONS: dict[str, Callable[[Array, Array, int], Application]] = {
    "workflow": workflow,
    "neural_network": neural_network,
}
