"""One pass of list scheduling, over the graph or over its mirror image."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import analysis
from jaxsched.env.dynamics import plan
from jaxsched.env.params import Params
from jaxsched.env.times import greatest, least
from jaxsched.solvers.search.scalar import get, put


class TwoWayGraph(NamedTuple):
    """A problem with its edges listed from both ends. Side 0 runs forwards, and side 1 backwards.

    Attributes:
        first: `[2, n]` where each task's inputs begin in `neighbour` and `data`.
        degree: `[2, n]` how many inputs it has.
        neighbour: `[2, e]`.
        data: `[2, e]`.
        latency: `[2, k, k]` from a neighbour's device to the task's own; likewise `slowness`.
        waste: `[n, k]` the priced time of a task on a device, over its least.
        rank: `[n]` as in `Params`, like `times` and `order`.
    """

    times: Array
    first: Array
    degree: Array
    neighbour: Array
    data: Array
    latency: Array
    slowness: Array
    waste: Array
    rank: Array
    order: Array
    mean_delay: Array
    num_tasks: Array
    num_devices: Array


class Solution(NamedTuple):
    """A schedule of one side, in that side's time.

    Attributes:
        order: `[n]` the tasks as they were placed.
        waste: the sum of its tasks' `TwoWayGraph.waste`.
    """

    side: Array
    order: Array
    device: Array
    start: Array
    finish: Array
    makespan: Array
    waste: Array


def two_way(params: Params) -> TwoWayGraph:
    real = jnp.arange(len(params.source)) < params.num_edges
    by_target = jnp.argsort(jnp.where(real, params.target, len(params.times)), stable=True)
    costs = params.times * analysis.device_prices(params)[0]
    return TwoWayGraph(
        times=params.times,
        first=jnp.stack([jnp.cumsum(params.num_parents) - params.num_parents, params.first_edge]),
        degree=jnp.stack([params.num_parents, params.num_children]),
        neighbour=jnp.stack([params.source[by_target], params.target]),
        data=jnp.stack([params.data[by_target], params.data]),
        latency=jnp.stack([params.latency, params.latency.T]),
        slowness=jnp.stack([params.slowness, params.slowness.T]),
        waste=jnp.where(params.eligible, costs - costs.min(axis=1, keepdims=True), 0),
        mean_delay=jnp.where(real, analysis.mean_delay(params, params.data), 0).sum()
        / jnp.maximum(params.num_edges, 1),
        rank=params.rank,
        order=params.order,
        num_tasks=params.num_tasks,
        num_devices=params.num_devices,
    )


def _arrivals(graph: TwoWayGraph, side: Array, task: Array, device: Array, finish: Array) -> Array:
    """`[k]` when the last of a task's inputs reaches each device."""
    first = get(graph.first, side, task)

    def add(edge: Array, latest: Array) -> Array:
        other = get(graph.neighbour, side, edge)
        there = get(device, other)
        delay = get(graph.latency, side, there) + get(graph.data, side, edge) * get(
            graph.slowness, side, there
        )
        return jnp.maximum(latest, get(finish, other) + delay)

    last = first + get(graph.degree, side, task)
    return lax.fori_loop(first, last, add, jnp.zeros(graph.times.shape[1], jnp.float32))


def list_schedule(
    graph: TwoWayGraph,
    side: Array,
    order: Array,
    penalty: Callable[[Array], Array],
    max_gaps: int,
    chronological: bool,
) -> Solution:
    """Place tasks by Plan's rule, each on the device with the least `finish + penalty(task)`.

    A `chronological` order seldom goes back far, so a few recent gaps are all that it needs.
    """
    n, k = graph.times.shape
    devices = jnp.arange(k, dtype=jnp.int32)

    def place(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        device, start, finish, free, gap_start, gap_end, waste = carry
        task = get(order, index)
        times, arrival = get(graph.times, task), _arrivals(graph, side, task, device, finish)
        starts = plan.earliest_fit(arrival, times, gap_start, gap_end, free)
        scores = starts + times + penalty(task)
        best = jnp.where(scores == least(scores), devices, k).min()
        begin, time, was_free = get(starts, best), get(times, best), get(free, best)
        gaps = get(gap_start, best), get(gap_end, best)
        changed = plan.occupy(*gaps, was_free, begin, begin + time, keep_latest=chronological)
        return (
            put(device, task, best),
            put(start, task, begin),
            put(finish, task, begin + time),
            put(free, best, jnp.where(time > 0, jnp.maximum(was_free, begin + time), was_free)),
            put(gap_start, best, jnp.where(time > 0, changed[0], gaps[0])),
            put(gap_end, best, jnp.where(time > 0, changed[1], gaps[1])),
            waste + get(graph.waste, task, best),
        )

    never = jnp.zeros(n, jnp.float32)
    empty = jnp.zeros(k, jnp.float32), *plan.no_gaps(k, max_gaps), jnp.float32(0)
    placed = lax.fori_loop(
        0, graph.num_tasks, place, (jnp.zeros(n, jnp.int32), never, never, *empty)
    )
    device, start, finish, *_, waste = placed
    return Solution(side, order, device, start, finish, greatest(finish), waste)
