"""The columns of resources and of jobs. All are 0 for the makespan of one task at a time."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.arrivals import left_of_jobs
from jaxsched.agent.features.decision import Decision, once
from jaxsched.env.ops import reduce, take
from jaxsched.env.resources import Reservations, offer
from jaxsched.env.state import ready_tasks

SHARE = 4  # brings a share of a capacity to the size of the other columns


def share_unused(now: Decision) -> Array:
    """The share of the device that the task leaves, by the resource of which it holds most."""
    return SHARE * (1 - now.at(reduce(jnp.maximum, _held(now)).T))


def time_unused(now: Decision) -> Array:
    """The task's time, times the share of the device that it leaves to others."""
    return now.own.time * share_unused(now) / SHARE


def mean_share(now: Decision) -> Array:
    """The share of the device that the task holds, as a mean over the resources."""
    return SHARE * _mean(now, _held(now))


def least_room_left(now: Decision) -> Array:
    """The share of the scarcest resource that is free beside the task, when it starts."""
    stated = now.params.resources.stated
    least = reduce(jnp.minimum, jnp.where(stated, _left(now), 1)) * stated.any(axis=1)
    return SHARE * now.at(least.T)


def mean_room_left(now: Decision) -> Array:
    """Like `least_room_left`, but the mean over the resources."""
    return SHARE * _mean(now, _left(now))


def alignment(now: Decision) -> Array:
    """How well the task's needs match the free room, as in Tetris (Grandl et al., 2014)."""
    return SHARE**2 * _mean(now, _held(now) * (_held(now) + _left(now)))


def share_to_keep(now: Decision) -> Array:
    """The greatest share of a resource that the task would newly keep on the device."""
    reservations = _reservations(now)
    before = reservations.room if reservations else now.params.resources.capacity
    return SHARE * _most(now, before - _offer(now)[1])


def share_kept(now: Decision) -> Array:
    """The greatest share of a resource that would then be kept on the device, in all."""
    return SHARE * _most(now, now.params.resources.capacity - _offer(now)[1])


def blocked_rank_over_own(now: Decision) -> Array:
    """In Dispatch, how far the most urgent task that waits for room outranks this one."""
    if now.is_plan:
        return jnp.float32(0)
    state, params = now.state, now.params
    limited = params.eligible & params.resources.stated.any(axis=1)
    is_short = state.sharing.shortage_of(params) > 0
    waits = ready_tasks(state, params) & (is_short & limited).any(axis=1)
    blocked = jnp.where(waits & ~state.admits(params).any(axis=1), params.rank, 0).max()
    return jnp.maximum(blocked - now.rank, 0)


def is_for_completion(now: Decision) -> Array:
    """1 if the objective is the mean completion time. Like all columns on jobs, it is else 0."""
    return jnp.float32(1)


def job_work_left(now: Decision) -> Array:
    """The unassigned work of the task's job, spread over all devices."""
    return take(jobs_left_over(now)[0], _job(now))


def job_work_over_first(now: Decision) -> Array:
    """`job_work_left`, less that of the first task on the list."""
    return job_work_left(now) - job_work_left(now)[0]


def job_path_left(now: Decision) -> Array:
    """The longest path through the unassigned tasks of the task's job."""
    return take(jobs_left_over(now)[1], _job(now))


def rank_under_job_path(now: Decision) -> Array:
    """`job_path_left`, less the task's own rank."""
    return job_path_left(now) - now.rank


def job_tasks_left(now: Decision) -> Array:
    """A quarter of the number of unassigned tasks in the task's job."""
    return take(jobs_left_over(now)[2], _job(now)) / 4


def jobs_left(now: Decision) -> Array:
    """A quarter of the number of jobs that have unassigned tasks."""
    return (jobs_left_over(now)[2] > 0).sum() / 4


def path_over_job(now: Decision) -> Array:
    """How far the pair's path reaches past its job's completion so far."""
    age = now.own.start - take(now.params.jobs.arrival, _job(now))
    return age + (now.rank - take(completions_so_far(now), _job(now)))


@once
def jobs_left_over(now: Decision) -> tuple[Array, Array, Array]:
    """`[n]` each job's unassigned work, longest path and number of tasks."""
    return left_of_jobs(now.state, now.params)


@once
def completions_so_far(now: Decision) -> Array:
    """`[n]` the time from each job's arrival to the end of its assigned tasks."""
    jobs = now.params.jobs
    return jnp.maximum(jobs.greatest(now.state.ends) - jobs.arrival, 0)


@once
def _job(now: Decision) -> Array:
    return now.rows(now.params.jobs.index)


@once
def _offer(now: Decision) -> tuple[Array, Array]:
    """`[t, k, r]` what each task would hold, and the room beside all that is then kept."""
    return offer(now.params.resources, now.params.times, _reservations(now), now.task)[:2]


@once
def _held(now: Decision) -> Array:
    return now.params.resources.shares(_offer(now)[0])


@once
def _left(now: Decision) -> Array:
    held, room = _offer(now)
    if now.is_plan:
        used = now.state.timeline.occupancy.use_at(now.on_all.start.T)
    else:
        used = now.state.sharing.used
    return now.params.resources.shares(jnp.maximum(room - used - held, 0))


def _reservations(now: Decision) -> Reservations | None:
    return (now.state.timeline if now.is_plan else now.state.sharing).reservations


def _most(now: Decision, amounts: Array) -> Array:
    resources = now.params.resources
    return now.at(reduce(jnp.maximum, resources.shares(amounts) * resources.stated).T)


def _mean(now: Decision, shares: Array) -> Array:
    stated = now.params.resources.stated
    return now.at((reduce(jnp.add, shares * stated) / jnp.maximum(stated.sum(axis=1), 1)).T)
