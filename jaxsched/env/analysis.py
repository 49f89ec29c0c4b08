"""Whole-graph quantities in JAX, computed once an episode."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import ops
from jaxsched.env.params import Params

PRICE_ROUNDS = 24


def mean_delay(params: Params, data: Array) -> Array:
    """The time that edges with this `data` take, averaged over the links."""
    links = jnp.maximum(params.num_devices * (params.num_devices - 1), 1)
    return (params.latency.sum() + data * params.slowness.sum()) / links


def edge_delays(params: Params) -> Array:
    """`[e]` each edge's `mean_delay`; 0 on padding."""
    return jnp.where(params.edge_mask, mean_delay(params, params.data), 0)


def longest_after(
    params: Params,
    own: Array,
    through: Callable[[Array, Array, Array], Array],
    combine: Any = jnp.maximum,
) -> Array:
    """`[n, w]` for each task, the largest `through(delay, own[child], result[child])`, or 0.

    `own` is `[n, w]`, and `delay` is the mean delay of the edge to that child. With
    `combine=jnp.add` it is their sum.
    """
    n, delays = len(own), mean_delay(params, params.data)
    zeros = jnp.zeros(own.shape, jnp.float32)

    def by_task() -> Array:
        def relax(after: Array, task: Array) -> tuple[Array, None]:
            delay = ops.edge_row(params.leaving(task), params.target, delays, n)
            paths = jnp.where(delay[:, None] >= 0, jax.vmap(through)(delay, own, after), 0)
            return ops.put(after, task, combine.reduce(paths, axis=0)), None

        return lax.scan(relax, zeros, params.order, reverse=True)[0]

    def by_edge() -> Array:
        def relax(done: Array, after: Array) -> Array:
            edge = jnp.maximum(params.num_edges - 1 - done, 0)
            parent, child, delay = (
                ops.take(a, edge) for a in (params.source, params.target, delays)
            )
            path = through(delay, ops.take(own, child), ops.take(after, child))
            path = jnp.where(done < params.num_edges, path, 0)
            return ops.put(after, parent, combine(ops.take(after, parent), path))

        return lax.fori_loop(0, ops.batch_max(params.num_edges), relax, zeros)

    return ops.dense_or_indexed(by_task, by_edge, small=params.is_small)


def longest_before(params: Params, times: Array) -> Array:
    """`[n]` each task's earliest start, at these `[n]` times and the edges' mean delays."""
    n, delays = len(times), mean_delay(params, params.data)

    def by_task() -> Array:
        def relax(head: Array, task: Array) -> tuple[Array, None]:
            delay = ops.edge_row(params.leaving(task), params.target, delays, n)
            ready = ops.take(head, task) + ops.take(times, task) + delay
            return jnp.where(delay >= 0, jnp.maximum(head, ready), head), None

        return lax.scan(relax, jnp.zeros(n, jnp.float32), params.order)[0]

    def by_edge() -> Array:
        def relax(edge: Array, head: Array) -> Array:
            parent, child, delay = (
                ops.take(a, edge) for a in (params.source, params.target, delays)
            )
            ready = ops.take(head, parent) + ops.take(times, parent) + delay
            ready = jnp.where(edge < params.num_edges, ready, 0)
            return ops.put(head, child, jnp.maximum(ops.take(head, child), ready))

        return lax.fori_loop(0, ops.batch_max(params.num_edges), relax, jnp.zeros(n, jnp.float32))

    return ops.dense_or_indexed(by_task, by_edge, small=params.is_small)


def optimistic_costs(params: Params) -> Array:
    """`[n, k]` PEFT's table: the least time from a task's finish on a device to the end."""

    def through(delay: Array, times: Array, after: Array) -> Array:
        stay = after + times
        return jnp.minimum(stay, stay.min() + delay)

    return longest_after(params, params.times, through)


def device_prices(params: Params, rounds: int = PRICE_ROUNDS) -> tuple[Array, Array]:
    """`[k]` prices of device time that balance demand, with mean 1, and the work at those.

    Without resources, that work is a lower bound on the makespan.
    """
    real, work, tasks = params.device_mask, params.work, params.eligible.any(axis=1)

    def adjust(done: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        prices, best_prices, best = carry
        prices /= jnp.where(real, prices, 0).sum() / params.num_devices
        costs = work * prices
        load = cheapest_loads(params, costs).sum(axis=0)
        bound = jnp.where(tasks, costs.min(axis=1), 0).sum() / params.num_devices
        excess = jnp.clip(load / jnp.maximum(bound, 1e-9) - 1, -1, 1)
        raised = prices * jnp.exp(excess * 0.8 * 0.85**done)
        return raised, jnp.where(bound > best, prices, best_prices), jnp.maximum(bound, best)

    ones = jnp.ones(real.shape, jnp.float32)
    _, prices, bound = lax.fori_loop(0, rounds, adjust, (ones, ones, jnp.float32(0)))
    return prices, bound


def work_bound(params: Params) -> Array:
    """The makespan if the work were shared perfectly, by the resource that is shortest."""
    if params.resources is None:
        return device_prices(params)[1]

    def of_resource(shares: Array) -> Array:
        work = jnp.where(params.eligible, params.times * shares, jnp.inf)
        return device_prices(params.replace(times=work, resources=None))[1]

    return jax.vmap(of_resource, 2)(
        params.resources.shares(params.resources.held(params.times))
    ).max()


def cheapest_loads(params: Params, costs: Array) -> Array:
    """`[n, k]` each task's work, shared evenly among the devices on which it costs least."""
    cheapest = params.eligible & (costs <= costs.min(axis=1, keepdims=True) * 1.001)
    return jnp.where(cheapest, params.work, 0) / jnp.maximum(cheapest.sum(axis=1, keepdims=True), 1)


def mean_times(params: Params) -> Array:
    """`[n]` each task's time, averaged over the devices that can run it."""
    runs = params.eligible
    return jnp.where(runs, params.times, 0).sum(axis=1) / jnp.maximum(runs.sum(axis=1), 1)
