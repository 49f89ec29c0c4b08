"""Jobs as a policy sees them: only those that have arrived, and the short ones first."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent.features.tables import KnownTables, Tables
from jaxsched.env.analysis import mean_times
from jaxsched.env.engine.live import LiveState
from jaxsched.env.ops import take
from jaxsched.env.params import Params
from jaxsched.env.state import State

# These tables follow from all tasks together, so each step makes them again from the known ones.
OF_ALL_TASKS = "prices", "demand", "suited", "spread"
PRICE_ROUNDS = 6  # in every step, so fewer than a whole graph gets
RANK_WEIGHT = 1e-3  # it only orders the tasks of one job
TINY = 1e-4  # added to a time or a share that a column divides by


def as_known(
    state: LiveState, params: Params, tables: KnownTables
) -> tuple[LiveState, Params, Tables, Array]:
    """As if the jobs that are still to come did not exist; and `[k]` the demand that is left.

    Even the unit of time would give them away, so that becomes the known tasks' mean best time.
    """
    known, has_arrived = params.jobs.arrived(state.time), params.jobs.arrival <= state.time
    count = jnp.maximum(known.sum(dtype=jnp.int32), 1)
    best = jnp.where(known, params.times.min(axis=1), 0).sum() / count
    unit = jnp.where(best > 0, best, 1)

    def rescaled(tree: Any, *names: str) -> Any:
        return tree.replace(**{name: getattr(tree, name) / unit for name in names})

    state = rescaled(state, "time", "start", "finish", "arrival", "free")
    state = state.replace(sharing=state.sharing and rescaled(state.sharing, "drained"))
    state = state.replace(queues=state.queues and rescaled(state.queues, "ends"))
    jobs, rank = (
        rescaled(params.jobs, "release", "arrival"),
        jnp.where(known, params.rank / unit, 0),
    )
    params = params.replace(
        times=jnp.where(known[:, None], params.times / unit, jnp.inf),
        rank=rank,
        num_tasks=count,
        lower_bound=jnp.where(known, jobs.release + rank, 0).max(),
        jobs=jobs.replace(arrival=jnp.where(has_arrived, jobs.arrival, jnp.inf)),
    )
    tables = {
        name: jax.tree.map(lambda a: a / unit if a.dtype == jnp.float32 else a, table)
        for name, table in tables.items()
        if name not in OF_ALL_TASKS
    }
    children = known * params.num_children
    sent = (children * tables["transfer_out"]).sum()
    tables["mean_delay"] = sent / jnp.maximum(children.sum(), 1)
    seen = Tables(params, tables, price_rounds=PRICE_ROUNDS)
    return state, params, seen, jnp.where(state.device[:, None] < 0, seen.demand, 0).sum(axis=0)


def left_of_jobs(state: State, params: Params) -> tuple[Array, Array, Array]:
    """`[n]` each job's unassigned work over all devices, its longest path, and its tasks."""
    left, jobs = (state.device < 0) & params.eligible.any(axis=1), params.jobs
    work = jobs.total(jnp.where(left, params.work.min(axis=1), 0)) / params.num_devices
    return work, jobs.greatest(jnp.where(left, params.rank, 0)), jobs.total(left.astype(jnp.int32))


def of_short_jobs(state: State, params: Params, ready: Array, now: Array, count: int) -> Array:
    """`[count]` of the `[n]` `ready` tasks, those whose jobs could be done first from `now`."""
    jobs, (work, path, _) = params.jobs, left_of_jobs(state, params)
    soonest = jobs.of_tasks(jnp.maximum(jobs.arrival - now, 0) + work) + RANK_WEIGHT
    urgency = params.rank / (1 + jobs.of_tasks(path))
    return _least(soonest * (1 - RANK_WEIGHT * urgency), ready, count)


def needed_by_short_jobs(state: LiveState, params: Params, ready: Array, count: int) -> Array:
    """Like `of_short_jobs`, but a task moves down the list by how long its job can do without it.

    A job's work counts once more for each time that the task would fit into its slack.
    """
    work = params.jobs.of_tasks(left_of_jobs(state, params)[0])
    slack = params.jobs.of_tasks(job_paths(state, params)) - params.rank
    return _least((work + TINY) * (1 + slack / (params.times.min(axis=1) + TINY)), ready, count)


def time_left(state: LiveState, params: Params) -> Array:
    """`[n]` how much longer each task in progress should take; 0 for the others."""
    return state.by_task(jnp.maximum(state.expected_ends(params) - state.time, 0))


def job_paths(state: LiveState, params: Params) -> Array:
    """`[n]` the longest path that each job has left, with its tasks in progress."""
    under_way = time_left(state, params) + params.rank - mean_times(params)
    paths = jnp.where(state.in_progress, under_way, (state.device < 0) * params.rank)
    return params.jobs.greatest(paths)


def _least(scores: Array, ready: Array, count: int) -> Array:
    tasks = lax.top_k(jnp.where(ready, -scores, -jnp.inf), min(count, len(scores)))[1]
    return take(tasks, jnp.arange(count))
