"""The numbers about the whole episode: a context for the actor, and estimates for the critic."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.basic import FAR
from jaxsched.agent.features.decision import Decision, once
from jaxsched.agent.features.sharing import completions_so_far, jobs_left_over
from jaxsched.agent.features.streams import times_to_complete
from jaxsched.env import bits
from jaxsched.env.ops import reduce
from jaxsched.env.ops.times import greatest


def context(now: Decision) -> dict[str, Array]:
    """8 numbers in Plan, and 14 in Dispatch. The factors bring them to about one size."""
    capacity, work_left, load, top_rank = _totals(now)
    devices = now.params.num_devices
    found = {
        "load_over_horizon": load - now.horizon,
        "relative_load_over_horizon": 4 * (load - now.horizon) / (work_left + top_rank + 1),
        "work_left_to_rank": 4 * work_left / (top_rank + 1),
        "work_left": work_left / 4,
        "ready_per_device": bits.count(now.ready) / devices,
        "inverse_devices": 4 / devices,
        "mean_delay": now.tables.mean_delay,
        "heterogeneity": now.tables.spread - 1,
    }
    if now.is_plan:
        return found
    view = now.view
    return found | {
        "next_event": jnp.minimum(now.next_event - view.time, FAR),
        "horizon_ahead": (now.horizon - view.time) / 4,
        "idle_share": reduce(jnp.add, now.has_no_work.astype(jnp.int32)) / devices,
        "capacity_lost": 4 * (1 - capacity),
        "mean_cv": now.mean(view.cv),
        "transfers_on_assignment": view.on_assignment,
    }


def estimates(now: Decision) -> dict[str, Array]:
    """Guesses at the objective, over its lower bound and less 1; and how much is left to do."""
    of_completion = _of_stream if now.by_slack else _of_completion
    times, bound = (of_completion if now.by_completion else _of_makespan)(now)
    bound = jnp.maximum(bound, 1e-6)
    ratios = {name: jnp.minimum(time / bound, 20) - 1 for name, time in times.items()}
    return ratios | {"share_unassigned": 1 - now.state.assigned / now.params.num_tasks}


def _of_makespan(now: Decision) -> tuple[dict[str, Array], Array]:
    _, work_left, load, top_rank = _totals(now)
    return {
        "last_finish": greatest(now.free),
        "horizon": now.horizon,
        "load": load,
        "horizon_or_load": jnp.maximum(now.horizon, load),
        "start_plus_rank": greatest(jnp.where(now.exists[0], now.best.start + now.rank, 0)),
        "work_left": work_left,
        "top_rank": top_rank,
    }, now.params.lower_bound


def _of_completion(now: Decision) -> tuple[dict[str, Array], Array]:
    jobs, so_far, (work, path, tasks) = (
        now.params.jobs,
        completions_so_far(now),
        jobs_left_over(now),
    )
    known, queue = jobs.arrival < jnp.inf, (tasks > 0) * work.sum() / 2

    def mean(by_job: Array) -> Array:
        return jnp.where(known, by_job, 0).sum() / jnp.maximum(known.sum(), 1)

    return {
        "last_finish": mean(so_far),
        "horizon": mean(so_far + path),
        "load": mean(so_far + queue),
        "horizon_or_load": mean(so_far + jnp.maximum(path, queue)),
        "start_plus_rank": mean(so_far + path + queue),
        "work_left": mean(work),
        "top_rank": mean(path),
    }, mean(jobs.greatest(now.params.rank))


def _of_stream(now: Decision) -> tuple[dict[str, Array], Array]:
    """Like `_of_completion`, but it counts the tasks in progress, and serves short jobs first.

    So starting a task changes these guesses only as far as it really helps or harms.
    """
    jobs, (path, queue) = now.params.jobs, times_to_complete(now)
    so_far, bound = completions_so_far(now).sum(), jobs.greatest(now.params.rank).sum()
    return {
        "last_finish": so_far,
        "horizon": so_far + path.sum(),
        "load": so_far + queue.sum(),
        "horizon_or_load": so_far + jnp.maximum(path, queue).sum(),
        "horizon_and_load": so_far + jnp.hypot(path, queue).sum(),
        "jobs_arrived": bound * jnp.log1p(jobs.count) / 2,
        "paths_left": path.sum(),
    }, bound


@once
def _totals(now: Decision) -> tuple[Array, Array, Array, Array]:
    """The devices' worth, the work left, when all would be done if it were shared, the top rank."""
    worth = prices = now.tables.prices
    if not now.is_plan:
        worth = now.view.alive * prices / now.view.slowness
    capacity = jnp.maximum(now.mean(worth), 1e-3)
    work_left = now.mean(prices * now.demand) / capacity
    load = now.mean(worth * now.free) / capacity + work_left
    return capacity, work_left, load, jnp.where(now.exists[0, 0], now.rank[0], 0)
