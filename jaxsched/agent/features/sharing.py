"""The features of resources and of jobs. All are 0 for the makespan of one task at a time."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features import columns
from jaxsched.agent.features.arrivals import left_of_jobs
from jaxsched.agent.features.candidates import Candidates
from jaxsched.env.dynamics.plan import PlanState
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.ops import reduce, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.resources import offer
from jaxsched.env.state import ready_tasks

SHARE = 4  # brings a share of a capacity to the size of the other columns


def loads(state: PlanState, params: Params) -> Array:
    """`[k]` how long each device's placed work would take if it were packed without holes."""
    profile, resources = state.profile, params.resources
    lengths = jnp.where(profile.ends < jnp.inf, profile.ends - profile.begins, 0)
    packed = reduce(jnp.maximum, resources.shares((lengths[..., None] * profile.use).sum(axis=1)))
    return jnp.where(reduce(jnp.maximum, resources.least) > 0, state.free, packed)


def resource_columns(
    state: PlanState | SharingState, params: Params, found: Candidates, device: Array
) -> dict[str, Array]:
    """For the `[tasks, devices]` pairs that `device` names."""
    if params.resources is None:
        return dict.fromkeys(columns.RESOURCES, jnp.zeros(device.shape, jnp.float32))
    resources, stated = params.resources, params.resources.stated
    held, room, _ = offer(resources, params.times, state.ledger, found.task)
    before = state.ledger.room if state.ledger else resources.capacity
    if isinstance(state, PlanState):
        used, blocked = state.profile.use_at(found.start), jnp.float32(0)
    else:
        lacks_room = ((state.shortage > 0) & params.eligible & stated.any(axis=1)).any(axis=1)
        waits = ready_tasks(state, params) & lacks_room & ~state.admits(params).any(axis=1)
        used, blocked = state.used, jnp.where(waits, params.rank, 0).max()

    def most(amounts: Array) -> Array:
        return take_along(reduce(jnp.maximum, resources.shares(amounts) * stated), device)

    def mean(shares: Array) -> Array:
        count = jnp.maximum(stated.sum(axis=1), 1)
        return take_along(reduce(jnp.add, shares * stated) / count, device)

    shares, left = resources.shares(held), resources.shares(jnp.maximum(room - used - held, 0))
    unused = 1 - take_along(reduce(jnp.maximum, shares), device)
    least_left = reduce(jnp.minimum, jnp.where(stated, left, 1)) * stated.any(axis=1)
    return {
        "share_unused": SHARE * unused,
        "time_unused": take_along(found.time, device) * unused,
        "mean_share": SHARE * mean(shares),
        "least_room_left": SHARE * take_along(least_left, device),
        "mean_room_left": SHARE * mean(left),
        "alignment": SHARE**2 * mean(shares * (shares + left)),
        "share_to_keep": SHARE * most(before - room),
        "share_kept": SHARE * most(resources.capacity - room),
        "blocked_rank_over_own": jnp.maximum(blocked - take(params.rank, found.task), 0)[:, None],
    }


def job_features(
    state: PlanState | SharingState, params: Params, found: Candidates, device: Array
) -> tuple[dict[str, Array], dict[str, Array], Array]:
    """For the mean completion: columns, a critic's estimates, and a bound to hold those against."""
    jobs, (work, path, tasks) = params.jobs, left_of_jobs(state, params)
    known, job = jobs.arrival < jnp.inf, take(jobs.index, found.task)
    so_far = jnp.maximum(jobs.greatest(state.ends) - jobs.arrival, 0)
    age = take_along(found.start, device) - take(jobs.arrival, job)[:, None]
    own = {
        "is_for_completion": jnp.float32(1),
        "job_work_left": take(work, job),
        "job_work_over_first": take(work, job) - take(work, job[0]),
        "job_path_left": take(path, job),
        "rank_under_job_path": take(path, job) - take(params.rank, found.task),
        "job_tasks_left": take(tasks, job) / 4,
        "jobs_left": (tasks > 0).sum() / 4,
    }
    pairs = {name: jnp.reshape(value, (-1, 1)) for name, value in own.items()}
    pairs["path_over_job"] = age + (take(params.rank, found.task) - take(so_far, job))[:, None]

    def mean(by_job: Array) -> Array:
        return jnp.where(known, by_job, 0).sum() / jnp.maximum(known.sum(), 1)

    queue = (tasks > 0) * work.sum() / 2
    times = {
        "last_finish": mean(so_far),
        "horizon": mean(so_far + path),
        "load": mean(so_far + queue),
        "horizon_or_load": mean(so_far + jnp.maximum(path, queue)),
        "start_plus_rank": mean(so_far + path + queue),
        "work_left": mean(work),
        "top_rank": mean(path),
    }
    return pairs, times, mean(jobs.greatest(params.rank))
