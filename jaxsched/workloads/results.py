"""Results for a drawn graph, with a safe order and just enough memory for it.

The order and its devices are made much as `host.packing.safe_order` makes those of a given problem,
since a policy meets these in training and those in use.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.dynamics.affinity import heft
from jaxsched.env.limits import MOST_UNITS
from jaxsched.env.ops import add_at, max_at, put, take
from jaxsched.env.params import Params
from jaxsched.env.results import Results

MEAN_SIZE = 100  # units of memory
# The shares of a capacity up to which tasks stay on HEFT's devices. The first that fits is taken.
FILL_LIMITS = 1.0, 0.7, 0.85, 0.5


def with_results(params: Params, output: Array, memory: Array) -> Params:
    """`params` in which each task makes one result, which its children read.

    Args:
        params: with tasks numbered parents first, and with the memory as its last resource.
        output: `[n]` the results' sizes, up to a common factor.
        memory: each device's room for results, over the most that one holds when a frugal order
            is spread over all. With 0, the results take no room.
    """
    resources, (n, k), real = params.resources, params.times.shape, params.task_mask
    output = output * (MEAN_SIZE * params.num_tasks / jnp.where(real, output, 0).sum())
    sizes = jnp.where(real & (memory > 0), jnp.ceil(output), 0).astype(jnp.int32)
    order, quick = _frugal_order(params, sizes), heft(params.replace(resources=None), 0).device
    evenly, least = _spread(params, sizes, order, quick, jnp.float32(0))
    room = jnp.minimum(jnp.ceil(memory * least), MOST_UNITS).astype(jnp.int32)
    limits = room * jnp.array(FILL_LIMITS, jnp.float32)
    devices, peaks = jax.vmap(partial(_spread, params, sizes, order, quick))(limits)
    fits = jnp.append(peaks <= room, True)
    reserved = take(jnp.vstack([devices, evenly]), fits.argmax())
    reserved = jnp.where(memory > 0, reserved, resources.reserved)

    kept = take(resources.sizes[:, -1], resources.keeps).sum(axis=1, dtype=jnp.int32)
    fullest = add_at(jnp.zeros(k, jnp.int32), reserved, kept).max()
    room += jnp.maximum(resources.capacity[0, -1], fullest)
    is_memory = jnp.arange(resources.capacity.shape[1]) == resources.capacity.shape[1] - 1
    producer = jnp.where(real, jnp.arange(n), n)
    reader = jnp.where(params.edge_mask, params.target, n)
    resources = resources.replace(
        capacity=jnp.where(is_memory, room, resources.capacity),
        reserved=reserved,
        results=Results.of(sizes[:, None] * is_memory, producer, params.source, reader, order),
    )
    return params.replace(resources=resources)


def _frugal_order(params: Params, sizes: Array) -> Array:
    """`[n]` the tasks as numbered or in one of two depth-first orders, whichever holds least."""
    tasks = jnp.arange(len(sizes), dtype=jnp.int32)
    backwards = jnp.where(params.task_mask, params.num_tasks - 1 - tasks, tasks)
    places = jax.vmap(partial(_depth_first_places, params))(jnp.stack([tasks, backwards]))
    places = jnp.vstack([tasks, places])
    orders, peaks = jax.vmap(partial(_list_order, params, sizes))(places)
    return take(orders, peaks.argmin())


def _list_order(params: Params, sizes: Array, place: Array) -> tuple[Array, Array]:
    """An order, and the most that it holds. Tasks go by `place`, unless they free memory."""
    source, target, zeros = params.source, params.target, jnp.zeros_like(sizes)

    def run_next(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        is_left, held = carry
        waits = params.edge_mask & take(is_left, target)
        is_last_read = waits & (take(add_at(zeros, source, waits), source) == 1)
        growth = sizes - add_at(zeros, target, is_last_read * take(sizes, source))
        is_ready = is_left & (add_at(zeros, target, waits & take(is_left, source)) == 0)
        turn = jnp.where(growth < 0, growth, place)
        task = jnp.where(is_ready, turn, len(sizes)).argmin().astype(jnp.int32)
        carry = put(is_left, task, False), held + take(growth, task)
        return carry, jnp.stack([task, held + take(sizes, task)])

    first = jnp.ones(len(sizes), bool), jnp.int32(0)
    order, held = lax.scan(run_next, first, length=len(sizes))[1].T
    return order, held.max()


def _depth_first_places(params: Params, turn: Array) -> Array:
    """`[n]` each task's place in a postorder from the sinks. Parents go by their `[n]` `turn`."""
    n, by_turn, turn_of_source = len(turn), jnp.argsort(turn), take(turn, params.source)

    def visit(nth: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        task, child, left_at = carry  # The task `n` stands for a child of all sinks.
        into = params.edge_mask & (params.target == task) & (take(left_at, params.source) < 0)
        sinks = (task == n) & (params.num_children == 0) & (left_at < 0)
        first = jnp.where(sinks, turn, jnp.where(into, turn_of_source, n).min()).min()
        parent, descends = take(by_turn, first).astype(jnp.int32), first < n
        return (
            jnp.where(descends, parent, take(child, task)),
            put(child, parent, task, descends),
            put(left_at, task, nth, ~descends),
        )

    first = jnp.int32(n), jnp.zeros(n, jnp.int32), jnp.full(n, -1, jnp.int32)
    return jnp.argsort(jnp.argsort(lax.fori_loop(0, 2 * n, visit, first)[2])).astype(jnp.int32)


def _spread(
    params: Params, sizes: Array, order: Array, preferred: Array, limit: Array
) -> tuple[Array, Array]:
    """`[n]` devices for the tasks of an order, and the most that one of them then holds.

    A task takes its `preferred` device if that stays within `limit`, or else the quickest that
    does, or else the one that is least full.
    """
    n, k = params.times.shape
    turns, turn = jnp.arange(n, dtype=jnp.int32), jnp.argsort(order).astype(jnp.int32)
    reads = jnp.where(params.edge_mask, take(turn, params.target), 0)
    last = max_at(jnp.where(params.num_children > 0, 0, n), params.source, reads)

    def place(carry: tuple[Array, Array], now: Array) -> tuple[tuple[Array, Array], Array]:
        # `[k, n]`: the use in each turn, and each result's last turn on a device so far, or -1.
        (use, until), task = carry, take(order, now)
        into = params.edge_mask & (params.target == task)
        is_input = add_at(jnp.zeros_like(sizes), params.source, into) > 0
        # A copy that a device has had counts as never having left.
        begin = jnp.where(until < 0, now, jnp.minimum(until + 1, n))
        begun = jax.vmap(lambda row: add_at(jnp.zeros_like(sizes), row, is_input * sizes))(begin)
        added = jnp.where(turns <= now, begun.cumsum(axis=1), 0)
        added += ((turns >= now) & (turns <= take(last, task))) * take(sizes, task)
        fill, times = jnp.where(added > 0, use + added, 0).max(axis=1), take(params.times, task)
        excess = jnp.where(times < jnp.inf, jnp.maximum(fill, limit), jnp.inf)
        times = jnp.where(jnp.arange(k) == take(preferred, task), -1, times)
        device = jnp.where(excess == excess.min(), times, jnp.inf).argmin().astype(jnp.int32)
        there = (jnp.arange(k) == device)[:, None]
        held = jnp.where(turns == task, last, jnp.where(is_input, now, -1))
        return (use + there * added, jnp.where(there, jnp.maximum(until, held), until)), device

    first = jnp.zeros((k, n), jnp.int32), jnp.full((k, n), -1, jnp.int32)
    (use, _), devices = lax.scan(place, first, turns)
    return take(devices, turn), use.max()
