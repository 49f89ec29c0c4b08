"""The few (task, device) pairs worth a look, described relative to each other.

Nothing here depends on the padded sizes or on the unit of time.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.features import (
    arrivals,
    candidates,
    columns,
    joins,
    last_pass,
    outlook,
    sharing,
    waiting,
)
from jaxsched.agent.features.candidates import NEVER, Candidates, pick_devices
from jaxsched.agent.features.graph import GraphFeatures
from jaxsched.env import bits
from jaxsched.env.dynamics.plan import PlanState
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.ops import reduce, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.times import first_least, greatest, least
from jaxsched.env.view import view_of


class Options(struct.PyTreeNode):
    """What a graph policy sees. Times are in mean task times, on a signed log scale.

    `columns.py` names each number.

    Attributes:
        pairs: `[tasks * devices, 24]` one row for each pair on the shortlist; 0 on an empty one.
            Dispatch has 32 columns. The extended features have 48, and 40 in Dispatch.
        context: `[8]` the problem and the episode as a whole; `[14]` in Dispatch.
        estimates: `[8]` of the makespan over the lower bound, for a critic.
        task: `[tasks * devices]` each pair's task, if the shortlist gives `indices`.
        device: likewise, its device.
        sharing: `[tasks * devices, 17]` more columns for `pairs`, if there are resources or jobs.
        last_pass: `[tasks * devices, 11]` likewise, in a pass that revises a schedule.
        by_completion: whether the objective is the mean completion. It is static.
    """

    pairs: Array
    context: Array
    estimates: Array
    task: Any = None
    device: Any = None
    sharing: Any = None
    last_pass: Any = None
    by_completion: bool = struct.field(pytree_node=False, default=False)

    @property
    def branch(self) -> tuple[str | None, Any]:
        """The name of the default network's branch for these options, and its further columns."""
        if self.sharing is not None:
            return "completion" if self.by_completion else "resources", self.sharing
        return None if self.last_pass is None else "last_pass", self.last_pass

    def scale_free(self) -> "Options":
        """Without the fields that a network could not use as they are."""
        return self.replace(task=None, device=None)

    @property
    def busy(self) -> Array:
        """`[tasks * devices]` in Dispatch, the pairs whose device is busy: choosing one waits."""
        return self.pairs[..., columns.PAIRS.index("fills_gap_or_busy")] > 0


@partial(
    jax.jit, static_argnames=("tasks", "devices", "by_completion")
)  # one trace for reset and step
def describe(
    state: Any,
    params: Params,
    graph: GraphFeatures,
    demand: Array,
    tasks: int,
    devices: int,
    by_completion: bool = False,
) -> tuple[Options, Array]:
    """The options, and `[tasks, devices]` which of them exist.

    `demand` is `[k]` the sum of `graph.demand` over the unassigned tasks.
    """
    is_plan = isinstance(state, PlanState)
    if is_plan:
        if params.resources:
            state = state.replace(free=sharing.loads(state, params))
        ready, free, idle, worth = state.ready, state.free, params.device_mask, graph.prices
    else:
        if params.jobs:
            state, params, graph, demand = arrivals.as_known(state, params, graph)
        view = view_of(state, params)
        startable = state.ready & params.runnable if params.is_plain else state.startable(params)
        ready, free, idle = bits.for_any(startable, view.idle), view.free, view.idle
        worth = view.alive * graph.prices / view.slowness
    if by_completion:
        now = jnp.float32(0) if is_plan else state.time
        task = arrivals.of_short_jobs(
            state, params, bits.contains(ready, params.position), now, tasks
        )
    elif is_plan:
        task = candidates.by_rank(params, ready, tasks)
    else:
        task = candidates.urgent_or_suited(params, graph, ready, idle, tasks)
    real = jnp.arange(tasks, dtype=jnp.int32) < bits.count(ready)
    if is_plan:
        found = candidates.to_plan(state, params, graph, task, real)
    else:
        found = candidates.to_dispatch(state, view, params, graph, task, real)
    has_room = state.admits(params, task) if isinstance(state, SharingState) else idle
    ahead = graph.outlook and outlook.ahead(found, graph.outlook, params.last_pass)
    device, exists = pick_devices(found, has_room, devices, ahead)

    def mean(per_device: Array) -> Array:
        return reduce(jnp.add, jnp.where(params.device_mask, per_device, 0)) / params.num_devices

    best_path = least(found.path, 1)
    horizon = jnp.maximum(greatest(jnp.where(exists[:, 0], best_path, 0)), greatest(free))
    if params.resources:
        horizon = jnp.maximum(horizon, state.time if is_plan else greatest(state.drained))
    capacity = jnp.maximum(mean(worth), 1e-3)
    work_left = mean(graph.prices * demand) / capacity
    load = mean(worth * free) / capacity + work_left
    rank = take(params.rank, found.task)

    def at(values: Array) -> Array:
        return take_along(values, device)

    def over_best(values: Array) -> Array:
        return at(values) - least(values, 1)[:, None]

    start, finish, path, free_there = (
        at(found.start),
        at(found.finish),
        at(found.path),
        take(free, device),
    )
    fills_gap_or_busy = (start < free_there) | ~take(idle, device)
    if isinstance(state, SharingState):
        fills_gap_or_busy = ~at(has_room)
        free_there = jnp.where(fills_gap_or_busy, free_there, state.time)
    regret, delay, worst_delay = _contention(found, device, start, finish, exists[:, 0], horizon)
    if params.resources:  # a pair holds others up only as far as it fills its device
        share = at(found.cost) / jnp.maximum(at(found.time) * take(graph.prices, device), 1e-9)
        delay, worst_delay = (jnp.minimum(share, 1) * each for each in (delay, worst_delay))
    children, transfer_out, parents = take(graph.traits, found.task).T[:, :, None]
    pairs = {
        "time": at(found.time),
        "time_over_best": over_best(found.time),
        "cost_over_best": over_best(found.cost),
        "finish_over_best": over_best(found.finish),
        "path_over_best": over_best(found.path),
        "lookahead_over_best": over_best(found.lookahead),
        "arrival_over_best": over_best(found.arrival),
        "start_over_earliest": start - least(least(found.start)),
        "wait_for_device": start - at(found.arrival),
        "idle_before": start - free_there,
        "fills_gap_or_busy": fills_gap_or_busy,
        "path_over_horizon": path - horizon,
        "finish_plus_rank": finish + (rank - rank[0])[:, None] - least(found.finish[0]),
        "lookahead_over_path": at(found.lookahead) - path,
        "free_over_mean": free_there - mean(free),
        "load_over_mean": take(free + demand - mean(free + demand), device),
        "price": take(graph.prices, device) - 1,
        "delay_to_others": delay,
        "worst_delay_to_others": worst_delay,
        "regret": regret[:, None],
        "rank_under_top": (rank - rank[0])[:, None],
        "children": children,
        "mean_transfer_out": transfer_out,
        "parents": parents,
    }
    top_rank = jnp.where(exists[0, 0], rank[0], 0)
    context = {
        "load_over_horizon": load - horizon,
        "relative_load_over_horizon": 4 * (load - horizon) / (work_left + top_rank + 1),
        "work_left_to_rank": 4 * work_left / (top_rank + 1),
        "work_left": work_left / 4,
        "ready_per_device": bits.count(ready) / params.num_devices,
        "inverse_devices": 4 / params.num_devices,
        "mean_delay": graph.mean_delay,
        "heterogeneity": graph.spread - 1,
    }
    pair_names: tuple[str, ...] = columns.PAIRS
    context_names: tuple[str, ...] = columns.CONTEXT
    if graph.outlook or not is_plan:
        pairs |= candidates.queue_columns(found, device, horizon)
    if not is_plan:
        pairs |= waiting.columns(state, view, params, graph, found, device, horizon)
        context |= waiting.context(view, params, capacity, horizon)
        pair_names, context_names = columns.DISPATCH_PAIRS, columns.DISPATCH_CONTEXT
    if graph.outlook:
        pairs |= outlook.columns(found, graph, device, free, demand, mean)
        pair_names = columns.EXTENDED_PAIRS if is_plan else columns.EXTENDED_DISPATCH_PAIRS
    if graph.outlook and is_plan:
        coming = joins.children_of(state, graph, found)
        _, *delays = _contention(coming, device, start, finish, coming.usable.any(axis=1), horizon)
        left = take(demand, device) - at(take(graph.demand, found.task))
        pairs |= joins.columns(state, graph, found, device) | {
            "delay_to_children": delays[0],
            "worst_delay_to_children": delays[1],
            "load_over_horizon": jnp.maximum(finish, free_there) + left - horizon,
            "load_under_greatest": take(free + demand, device) - greatest(free + demand),
        }
    times = {
        "last_finish": greatest(free),
        "horizon": horizon,
        "load": load,
        "horizon_or_load": jnp.maximum(horizon, load),
        "start_plus_rank": greatest(jnp.where(exists[:, 0], least(found.start, 1) + rank, 0)),
        "work_left": work_left,
        "top_rank": top_rank,
    }
    bound, of_jobs = params.lower_bound, dict.fromkeys(columns.JOBS, jnp.float32(0))
    if by_completion:
        of_jobs, times, bound = sharing.job_features(state, params, found, device)
    bound = jnp.maximum(bound, 1e-6)
    estimates = {name: jnp.minimum(time / bound, 20) - 1 for name, time in times.items()}
    estimates["share_unassigned"] = 1 - state.assigned / params.num_tasks

    def table(values: dict[str, Array], names: tuple[str, ...]) -> Array:
        rows = jnp.where(exists[..., None], _signed_log(columns.stacked(values, names)), 0)
        return rows.reshape(tasks * devices, -1)

    options = Options(
        table(pairs, pair_names),
        _signed_log(columns.stacked(context, context_names)),
        columns.stacked(estimates, columns.ESTIMATES),
        jnp.repeat(found.task, devices),
        device.ravel(),
        by_completion=by_completion,
    )
    if params.last_pass:
        more = last_pass.columns(params.last_pass, graph, found, device, horizon)
        options = options.replace(last_pass=table(more, columns.LAST_PASS))
    if not params.is_plain:
        more = sharing.resource_columns(state, params, found, device) | of_jobs
        options = options.replace(sharing=table(more, columns.SHARING))
    return options, exists


def _contention(
    found: Candidates, device: Array, start: Array, finish: Array, real: Array, horizon: Array
) -> tuple[Array, Array, Array]:
    """What a task loses without its best device, and what each pair costs the other tasks."""
    wanted = first_least(found.path)
    chosen = jnp.arange(found.path.shape[1]) == wanted[:, None]
    best = least(found.path, 1)
    regret = jnp.minimum(least(jnp.where(chosen, NEVER, found.path), 1) - best, 8)
    begins, ends = take_along(found.start, wanted), take_along(found.finish, wanted)
    others = real & ~jnp.eye(len(real), dtype=bool)[:, None]
    clash = others & (device[..., None] == wanted) & (start[..., None] < ends)
    delay = jnp.where(clash, jnp.clip(finish[..., None] - begins, 0, regret), 0)
    slack = jnp.maximum(horizon - best, 0)
    return regret, reduce(jnp.add, delay), greatest(jnp.maximum(delay - slack / 2, 0))


def _signed_log(values: Array) -> Array:
    return jnp.sign(values) * jnp.log(1 + jnp.minimum(jnp.abs(values), 1e3))
