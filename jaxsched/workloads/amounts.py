"""Random capacities, needs and keeps for a drawn graph."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env.resources import Resources
from jaxsched.workloads.shapes import between

USED = 0.75  # the chance that a task needs a resource other than cores
MOST_KEPT = 100  # units of memory, by one task


def resource_names(columns: int, has_memory: bool) -> list[str]:
    """Names for the columns that `draw_resources` makes: cores, r2, r3, ... and then memory."""
    return ["cores", *(f"r{nth + 1}" for nth in range(1, columns)), *["memory"] * has_memory]


def draw_resources(
    key: Array, times: Array, drawn: dict[str, Array], columns: int, has_memory: bool
) -> Resources:
    """Capacities, needs and keeps for a graph with these `[n, k]` times.

    `drawn` has a value for each setting of the workload. There are `columns` resources that tasks
    need, cores first, and with `has_memory` one more: the memory.
    """
    (n, k), column = times.shape, jnp.arange(columns)
    uniforms = jax.random.uniform(key, (n, 2 * columns + 1 + k))
    size, luck, kept, lots = jnp.split(uniforms, [columns, 2 * columns, 2 * columns + 1], axis=1)
    real, runs = (times < jnp.inf).any(axis=1), times < jnp.inf
    most = jnp.maximum(jnp.round(drawn["needs"] * drawn["capacity"]).astype(jnp.int32), 1)
    stated = column < drawn["resources"]
    size *= size ** drawn["skew"]
    needs = between(1, most, size) * ((luck < USED) | (column == 0)) * stated * real[:, None]
    least = jnp.tile((column == 0) & ~stated, (k, 1)).astype(jnp.int32)
    capacity = least + stated * drawn["capacity"]
    tasks, cores = jnp.arange(n, dtype=jnp.int32), capacity[:, 0].astype(jnp.float32)
    if not has_memory:
        nothing = jnp.zeros((1, columns), jnp.int32), jnp.zeros((n, 0), jnp.int32)
        return Resources(needs, least, capacity, *nothing, 0 * tasks, cores)

    # The memory is sized for one random assignment, so that some placement always fits.
    reserved = jnp.where(runs, lots, -1).argmax(axis=1).astype(jnp.int32)
    sizes = between(1, MOST_KEPT, kept[:, 0]) * real * (drawn["keeps"] > 0)
    fullest = jnp.where(reserved[:, None] == jnp.arange(k), sizes[:, None], 0).sum(axis=0).max()
    memory = jnp.ceil(fullest / jnp.maximum(drawn["keeps"], 0.01)).astype(jnp.int32)
    one_more = [(0, 0), (0, 1)]
    return Resources(
        jnp.pad(needs, one_more),
        jnp.pad(least, one_more),
        jnp.pad(capacity, one_more, constant_values=memory),
        jnp.pad(sizes[:, None], [(0, 1), (columns, 0)]),
        tasks[:, None],
        reserved,
        cores,
    )
