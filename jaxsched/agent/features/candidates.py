"""The ready tasks most worth a look, with estimates for each on every device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.graph import GraphFeatures
from jaxsched.env import bits
from jaxsched.env.dynamics import plan
from jaxsched.env.dynamics.plan import PlanState
from jaxsched.env.ops import reduce, running_sum, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.times import at_most, first_least, greatest, least
from jaxsched.env.view import RunState, View

NEVER = 1e30  # stands for inf, so that differences stay numbers
NEAR_BEST = 0.5  # a task may go to any device within this many mean task times of its best


class Candidates(NamedTuple):
    """`[tasks, k]` estimates for the most urgent ready tasks; `NEVER` where one cannot run.

    Attributes:
        task: `[tasks]` their indices.
        path: the finish, plus the least time that must follow it.
        lookahead: `path`, had the key children to wait for their other inputs and for a device.
        cost: the work at the device's price.
    """

    task: Array
    usable: Array
    time: Array
    arrival: Array
    start: Array
    finish: Array
    path: Array
    lookahead: Array
    cost: Array


def likely_loads(found: Candidates) -> Array:
    """`[tasks, k]` each task's time, shared among the devices that are nearly its best."""
    price = found.finish + found.cost
    likely = jnp.maximum(1 - (price - least(price, 1)[:, None]) / NEAR_BEST, 0) * found.usable
    return likely * found.time / jnp.maximum(reduce(jnp.add, likely)[:, None], 1)


def queue_columns(found: Candidates, device: Array, horizon: Array) -> dict[str, Array]:
    """Each task queues behind the likely load of those above it on the list."""
    loads = likely_loads(found)
    backlog = running_sum(loads.T).T - loads

    def elsewhere(values: Array) -> Array:
        values = values + jnp.maximum(backlog, 0)
        best = first_least(values)[:, None]
        second = least(jnp.where(jnp.arange(values.shape[1]) == best, NEVER, values), 1)
        return jnp.where(device == best, second[:, None], least(values, 1)[:, None])

    def over_elsewhere(values: Array) -> Array:
        return jnp.maximum(take_along(values, device) - elsewhere(values), -8)

    return {
        "backlog": take_along(backlog, device),
        "finish_over_elsewhere": over_elsewhere(found.finish),
        "lookahead_over_elsewhere": over_elsewhere(found.lookahead),
        "path_elsewhere_over_horizon": jnp.minimum(elsewhere(found.path) - horizon, 8),
    }


def by_rank(params: Params, ready: Array, count: int) -> Array:
    return take(params.order, bits.nth_member(ready, jnp.arange(count, dtype=jnp.int32)))


def urgent_or_suited(
    params: Params, graph: GraphFeatures, ready: Array, idle: Array, count: int
) -> Array:
    """Half are the tasks of highest rank. For the rest, those that suit an idle device go first."""
    nth, urgent = jnp.arange(count, dtype=jnp.int32), (count + 1) // 2
    top = bits.nth_member(ready, nth[:urgent])
    rest = ready & ~bits.up_to(top[-1], len(ready))
    suited = rest & bits.for_any(graph.suited, idle)
    more, many = nth[: count - urgent], bits.count(suited)
    others = bits.nth_member(rest & ~suited, jnp.maximum(more - many, 0))
    places = jnp.append(top, jnp.where(more < many, bits.nth_member(suited, more), others))
    return take(params.order, places)


def to_plan(
    state: PlanState, params: Params, graph: GraphFeatures, task: Array, real: Array
) -> Candidates:
    def of_child(child: Array) -> tuple[Array, Array]:
        return take(params.times, child), jnp.maximum(take(state.arrival, child), state.free)

    timing = (
        take(params.times, task),
        take(state.arrival, task),
        plan.earliest_starts(state, params, task),
    )
    return _estimates(params, graph, task, real, timing, of_child)


def to_dispatch(
    state: RunState, view: View, params: Params, graph: GraphFeatures, task: Array, real: Array
) -> Candidates:
    running = jnp.maximum(state.running, 0)
    awaited = jnp.where(state.running[:, None] >= 0, take(graph.key_child, running), -1).T
    sent = view.free + take(graph.key_delay, running).T

    def of_child(child: Array) -> tuple[Array, Array]:
        arrives = greatest(jnp.where(awaited[:, None] == child[:, None], sent[:, None], 0), 0)
        last = greatest(arrives, 1)[:, None]
        # The running parent whose data comes last sends none to its own device.
        is_last = at_most(last, arrives)
        but_last = greatest(jnp.where(is_last, 0, arrives), 1)[:, None]
        start = jnp.maximum(
            view.starts(take(state.arrival, child)), jnp.where(is_last, but_last, last)
        )
        return view.durations(take(params.times, child)), start

    arrival = take(state.arrival, task)
    here = view.starts(arrival, jnp.where(view.on_assignment, view.time, 0))
    start = view.starts(arrival, view.free_for(state, task))
    timing = view.durations(take(params.times, task)), here, start
    return _estimates(params, graph, task, real, timing, of_child)


def _estimates(
    params: Params,
    graph: GraphFeatures,
    task: Array,
    real: Array,
    timing: tuple[Array, Array, Array],
    of_child: Callable[[Array], tuple[Array, Array]],
) -> Candidates:
    """`of_child` gives tasks' times, and their starts as far as other inputs and devices allow."""
    time, arrival, start = timing
    usable, finish = real[:, None] & (time < jnp.inf), start + time
    if params.resources:
        usable &= start < jnp.inf
    path = finish + take(graph.tail, task)
    child, delay = take(graph.key_child, task), take(graph.key_delay, task)
    child_time, child_start = jax.vmap(of_child, 1, 1)(child)  # [tasks, children, k]
    rest = child_time + take(graph.tail, child)
    held = child_start + rest
    least_rest, least_held = least(rest), least(held)
    away = jnp.maximum(finish[:, None] + (delay + least_rest)[..., None], least_held[..., None])
    through = jnp.minimum(jnp.maximum(finish[:, None] + rest, held), away)
    counts = (child != task[:, None]) & (least_rest < jnp.inf)  # its last device may be lost
    lookahead = jnp.maximum(path, greatest(jnp.where(counts[..., None], through, 0), 1))
    estimates = (
        time,
        arrival,
        start,
        finish,
        path,
        lookahead,
        take(params.work, task) * graph.prices,
    )
    return Candidates(task, usable, *(jnp.where(usable, e, NEVER) for e in estimates))


def pick_devices(
    found: Candidates, idle: Array, count: int, ahead: Array | None = None
) -> tuple[Array, Array]:
    """For each task, distinct devices by turns: quickest, best for what is `ahead`, cheapest."""
    criteria = [
        found.finish + found.cost,
        found.lookahead if ahead is None else ahead,
        found.finish + 4 * found.cost,
        found.finish,
    ]
    left, picks = found.usable, []
    for turn in range(count):
        # The first pick can always start, so that Dispatch is never left with only waiting.
        among = left & idle if turn == 0 else left
        picks.append(first_least(jnp.where(among, criteria[min(turn, 3)], jnp.inf)))
        left &= jnp.arange(idle.shape[-1]) != picks[-1][:, None]
    return jnp.stack(picks, axis=1), jnp.arange(count) < reduce(
        jnp.add, found.usable.astype(jnp.int32)
    )[:, None]
