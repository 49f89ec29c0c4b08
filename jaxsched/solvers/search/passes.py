"""One pass of list scheduling, over the graph or over its mirror image."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import analysis, ops
from jaxsched.env.ops import dense_or_indexed, edge_row, put, repeat, take
from jaxsched.env.ops.times import greatest
from jaxsched.env.params import Params
from jaxsched.env.resources import Reservations, Resources, reserve_all
from jaxsched.env.timeline import Timeline
from jaxsched.env.timeline.gaps import Gaps
from jaxsched.env.timeline.holdings import Holdings
from jaxsched.env.timeline.segments import Segments

GAPS_OF_A_PROFILE = 32  # as `max_gaps`, where the passes of a batch have resources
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
        rank: `[n]` as in `Params`, like `times`, `order`, `resources` and `jobs`.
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
    resources: Any
    jobs: Any

    @property
    def has_results(self) -> bool:
        """If so, only a schedule of side 0 has room for them."""
        return bool(self.resources and self.resources.results)

    def job_ends(self, finish: Array) -> Array:
        """`[n]` each job's last finish."""

        def later(task: Array, ends: Array) -> Array:
            job = take(self.jobs.index, task)
            return put(ends, job, jnp.maximum(take(ends, job), take(finish, task)))

        def in_a_loop() -> Array:
            return for_tasks(self, later, jnp.zeros_like(finish))

        return dense_or_indexed(lambda: self.jobs.greatest(finish), in_a_loop)


class Solution(NamedTuple):
    """A schedule of one side, in that side's time.

    Attributes:
        order: `[n]` the tasks as they were placed.
        waste: the sum of its tasks' `TwoWayGraph.waste`.
        cost: the objective's value; `inf` if the schedule is infeasible.
        overfill: with results, how far it is from having room for them, as in `Holdings`.
    """

    side: Array
    order: Array
    device: Array
    start: Array
    finish: Array
    makespan: Array
    waste: Array
    cost: Array
    overfill: Any = None


def two_way(params: Params, dense: bool = False) -> TwoWayGraph:
    """A problem laid out for passes in both directions. `dense` adds the matrix of its edges."""
    n, real = len(params.times), params.edge_mask
    by_target = jnp.argsort(jnp.where(real, params.target, n), stable=True)
    matrix = None
    if dense:
        sent = jax.vmap(lambda task: edge_row(params.leaving(task), params.target, params.data, n))(
            jnp.arange(n)
        )
        matrix = jnp.stack([sent.T, sent])
    costs = params.work * analysis.device_prices(params)[0]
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
        resources=params.resources,
        jobs=params.jobs,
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
    reserved: Array | None = None,
    earliest: Array | None = None,
    overfill_penalty: Array | float = jnp.inf,
) -> Solution:
    """Place tasks by Plan's rule, each on the device with the least `finish + penalty(task)`.

    Args:
        chronological: such an order seldom goes back far, so a few recent gaps are all it needs.
        reserved: `[n]` where room is held for what each task keeps, or -1; by default, as in Plan.
        earliest: `[n]` starts in place of the releases. The cost is then the mean completion.
        overfill_penalty: added for a device on which the task's results have no room.
    """
    n = len(graph.times)
    floor = earliest
    if graph.jobs and earliest is None:
        floor = jnp.where(side == 0, graph.jobs.release, 0)

    def place(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        device, start, finish, timeline, waste = carry
        task = take(order, index)
        times, arrival = take(graph.times, task), _arrivals(graph, side, task, device, finish)
        if floor is not None:
            arrival = jnp.maximum(arrival, take(floor, task))
        timeline, best, begin = timeline.place_best(
            graph, task, arrival, times, penalty(task), overfill_penalty
        )
        return (
            put(device, task, best),
            put(start, task, begin),
            put(finish, task, begin + take(times, best)),
            timeline,
            waste + take(graph.waste, task, best),
        )

    empty = _empty_timeline(graph, side, max_gaps, chronological, reserved)
    never = jnp.zeros(n, jnp.float32)
    first: tuple[Any, ...] = jnp.zeros(n, jnp.int32), never, never, empty, jnp.float32(0)
    device, start, finish, timeline, waste = for_tasks(graph, place, first)
    cost = makespan = greatest(finish)
    if earliest is not None:
        taken = jnp.maximum(graph.job_ends(finish) - graph.jobs.arrival, 0)
        cost = jnp.where(makespan < jnp.inf, taken.sum() / graph.jobs.count, jnp.inf)
    elif graph.jobs:  # in the mirror image, a release is time that must follow its task
        cost = makespan = greatest(finish + side * graph.jobs.release)
    overfill = None
    if timeline.holdings:
        overfill = timeline.holdings.overfill
        cost = jnp.where(overfill > 0, jnp.inf, cost)
    return Solution(side, order, device, start, finish, makespan, waste, cost, overfill)


def after_inputs(graph: TwoWayGraph, side: Array, visit: Array, key: Array) -> Array:
    """`key`, raised so that no task's is below an input's. `visit` has inputs first."""

    def follow(index: Array, key: Array) -> Array:
        task = take(visit, index)
        own = take(key, task)
        return put(key, task, greatest_of_inputs(graph, side, task, lambda _, at: at, (key,), own))

    return for_tasks(graph, follow, key)


def _empty_timeline(
    graph: TwoWayGraph, side: Array, max_gaps: int, chronological: bool, reserved: Array | None
) -> Timeline:
    if graph.resources is None:
        gaps = Gaps.empty(graph.times.shape[1], max_gaps)
        gaps = gaps.replace(keeps_latest=chronological, avoids_scatter=True)
        return Timeline.empty(graph, max_gaps, occupancy=gaps)
    is_native = ops.current_form() == "indexed" and ops.platform() == "cpu"
    segments = Segments.empty(graph.resources) if is_native else None
    resources = graph.resources if reserved is None else graph.resources.replace(reserved=reserved)
    reservations, holdings = _reservations(graph, resources), _holdings(resources, side)
    return Timeline.empty(graph, GAPS_OF_A_PROFILE, reservations, segments, holdings)


def _holdings(resources: Resources, side: Array) -> Holdings | None:
    """`Holdings.empty` with no scatter. Results take no room in the mirror image."""
    if not (results := resources.results):
        return None
    devices, touches = (
        jnp.arange(len(resources.capacity)),
        take(results.first_touch, len(results.order)),
    )

    def count(touch: Array, readers: Array) -> Array:
        result, task = take(results.result, touch), take(results.task, touch)
        is_read = (devices == take(resources.reserved, task)) & (
            task != take(results.producer, result)
        )
        return put(readers, result, take(readers, result) + is_read)

    none = jnp.zeros((len(results.sizes), len(devices)), jnp.int32)
    return Holdings.empty(resources, lax.fori_loop(0, touches, count, none), side == 0)


def _reservations(graph: TwoWayGraph, resources: Resources) -> Reservations | None:
    """`reserve_all` with no scatter, which a native loop cannot hold."""
    reserved, k = resources.reserved, graph.times.shape[1]
    if not resources.has_keeps:
        return None

    def count(task: Array, users: Array) -> Array:
        def add(nth: Array, users: Array) -> Array:
            item = take(resources.keeps, task, nth)
            return put(users, item, take(users, item) + (jnp.arange(k) == take(reserved, task)))

        return lax.fori_loop(0, resources.keeps.shape[1], add, users)

    users = for_tasks(graph, count, jnp.zeros((len(resources.sizes), k), jnp.int32))
    return reserve_all(resources, graph.times, users)
