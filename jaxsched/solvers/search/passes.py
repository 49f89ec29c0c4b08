"""One pass of list scheduling, over the graph or over its mirror image."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import analysis
from jaxsched.env.dynamics import plan
from jaxsched.env.ops import argmin, edge_row, put, repeat, take
from jaxsched.env.params import Params
from jaxsched.env.times import greatest, to_bits

T = TypeVar("T")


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
        matrix: `[2, n, n]` in the dense form, the data that a task takes from each other, or -1.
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
    matrix: Array | None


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


def two_way(params: Params, dense: bool = False) -> TwoWayGraph:
    n, real = len(params.times), params.edge_mask
    by_target = jnp.argsort(jnp.where(real, params.target, n), stable=True)
    matrix = None
    if dense:
        sent = jax.vmap(lambda task: edge_row(params.leaving(task), params.target, params.data, n))(
            jnp.arange(n)
        )
        matrix = jnp.stack([sent.T, sent])
    costs = params.times * analysis.device_prices(params)[0]
    return TwoWayGraph(
        times=params.times,
        first=jnp.stack([jnp.cumsum(params.num_parents) - params.num_parents, params.first_edge]),
        degree=jnp.stack([params.num_parents, params.num_children]),
        neighbour=jnp.stack([take(params.source, by_target), params.target]),
        data=jnp.stack([take(params.data, by_target), params.data]),
        latency=jnp.stack([params.latency, params.latency.T]),
        slowness=jnp.stack([params.slowness, params.slowness.T]),
        waste=jnp.where(params.eligible, costs - costs.min(axis=1, keepdims=True), 0),
        mean_delay=jnp.where(real, analysis.mean_delay(params, params.data), 0).sum()
        / jnp.maximum(params.num_edges, 1),
        rank=params.rank,
        order=params.order,
        num_tasks=params.num_tasks,
        num_devices=params.num_devices,
        matrix=matrix,
    )


def for_tasks(graph: TwoWayGraph, body: Callable[[Array, T], T], carry: T) -> T:
    """`body(nth, carry)` once for each real task."""
    return repeat(graph.num_tasks, body, carry, len(graph.times), small=graph.matrix is not None)


def greatest_of_inputs(
    graph: TwoWayGraph,
    side: Array,
    task: Array,
    value: Callable[..., Array],
    columns: tuple[Array, ...],
    floor: Array,
    active: Array | bool = True,
) -> Array:
    """The greatest of `floor` and, if `active`, `value(data, *row)` for each input of a task.

    `row` holds that input's entry in each of the `[n]` `columns`.
    """
    if graph.matrix is not None:
        data = take(graph.matrix.reshape(-1, len(graph.times)), side * len(graph.times) + task)
        real = (active & (data >= 0)).reshape(-1, *[1] * floor.ndim)
        return jnp.maximum(jnp.where(real, jax.vmap(value)(data, *columns), floor).max(0), floor)

    def add(edge: Array, most: Array) -> Array:
        row = (take(column, take(graph.neighbour, side, edge)) for column in columns)
        return jnp.maximum(most, value(take(graph.data, side, edge), *row))

    first = take(graph.first, side, task)
    return lax.fori_loop(first, first + take(graph.degree, side, task) * active, add, floor)


def _arrivals(graph: TwoWayGraph, side: Array, task: Array, device: Array, finish: Array) -> Array:
    """`[k]` when the last of a task's inputs reaches each device."""

    def arrival(data: Array, there: Array, finish: Array) -> Array:
        return finish + (
            take(graph.latency, side, there) + data * take(graph.slowness, side, there)
        )

    at_once = jnp.zeros(graph.times.shape[1], jnp.float32)
    return greatest_of_inputs(graph, side, task, arrival, (device, finish), at_once)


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

    def place(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        device, start, finish, free, gap_start, gap_end, waste = carry
        task = take(order, index)
        times, arrival = take(graph.times, task), _arrivals(graph, side, task, device, finish)
        starts = plan.earliest_fit(arrival, times, gap_start, gap_end, free)
        scores = starts + times + penalty(task)
        best = argmin(to_bits(scores))
        begin, time, was_free = take(starts, best), take(times, best), take(free, best)
        gaps = take(gap_start, best), take(gap_end, best)
        changed = plan.occupy(*gaps, was_free, begin, begin + time, keep_latest=chronological)
        return (
            put(device, task, best),
            put(start, task, begin),
            put(finish, task, begin + time),
            put(free, best, jnp.where(time > 0, jnp.maximum(was_free, begin + time), was_free)),
            put(gap_start, best, jnp.where(time > 0, changed[0], gaps[0])),
            put(gap_end, best, jnp.where(time > 0, changed[1], gaps[1])),
            waste + take(graph.waste, task, best),
        )

    never = jnp.zeros(n, jnp.float32)
    empty = jnp.zeros(k, jnp.float32), *plan.no_gaps(k, max_gaps), jnp.float32(0)
    first: tuple[Array, ...] = jnp.zeros(n, jnp.int32), never, never, *empty
    placed = for_tasks(graph, place, first)
    device, start, finish, *_, waste = placed
    return Solution(side, order, device, start, finish, greatest(finish), waste)
