"""The columns that tell Dispatch when to hold a task back, for the mean completion time.

Shortest job first starts whatever fits. It loses where that is a task which its job does not need
yet, or one that takes the room which shorter jobs are about to want. A job is *shorter* if it has
less unassigned work. Every column is a ratio of times or a share of the devices, so that what a
policy learns on a few jobs and a small device holds for many jobs on a large one.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent.features import arrivals
from jaxsched.agent.features.arrivals import TINY
from jaxsched.agent.features.decision import Decision, once
from jaxsched.agent.features.sharing import SHARE, jobs_left_over, least_room_left, share_unused
from jaxsched.env.state import ready_tasks

AMPLE = 30  # room for more tasks than this beside one tells no more
SAME_WORK = 1e-4  # jobs that differ by less than this share of their work are equally short


def slack_over_time(now: Decision) -> Array:
    """How long the task could wait without delaying its job, over its time."""
    return (_job_path(now) - now.rank) / _time(now)


def slack_in_queue_over_time(now: Decision) -> Array:
    """`slack_over_time`, if the job cannot end before its work and the shorter jobs' is done."""
    end = jnp.maximum(_job_path(now), _work_of_shorter_jobs(now) + _job_work(now))
    return (end - now.rank) / _time(now)


def time_over_job_path(now: Decision) -> Array:
    """The task's time, over the longest path that its job has left."""
    return SHARE * now.own.time / (_job_path(now) + TINY)


def job_work_over_path(now: Decision) -> Array:
    """The share of all devices that the task's job would fill, if it never had to wait."""
    return SHARE * _job_work(now) / (_job_path(now) + TINY)


def shorter_work_over_path(now: Decision) -> Array:
    """The work of the shorter jobs, over the longest path that the task's job has left."""
    return SHARE * _work_of_shorter_jobs(now) / (_job_path(now) + TINY)


def demand_of_shorter_jobs(now: Decision) -> Array:
    """The share of all devices that shorter jobs want while the task runs, each at an even pace."""
    spread_over = jnp.maximum(_paths(now), _time(now)[:, None])
    return SHARE * _sum_of_shorter_jobs(now, _shares(now) * _times(now) / spread_over)


def demand_while_running(now: Decision) -> Array:
    """The share of all devices that the task, those in progress and shorter jobs want meanwhile.

    Each task of a shorter job is taken to start as late as it can without delaying that job.
    """
    time, latest_start = _time(now)[:, None], _paths(now) - now.params.rank
    overlap = jnp.clip(time - latest_start, 0, _times(now))
    running = jnp.minimum(arrivals.time_left(now.state, now.params), time)
    work = _sum_of_shorter_jobs(now, _shares(now) * overlap) + (_shares(now) * running).sum(axis=1)
    return SHARE * (now.rows(_shares(now)) + work / _time(now))


def share_blocked(now: Decision) -> Array:
    """The share of all devices that is wanted by shorter jobs' ready tasks that fit nowhere."""
    blocked = ready_tasks(now.state, now.params) & ~now.state.admits(now.params).any(axis=1)
    return SHARE**2 * _sum_of_shorter_jobs(now, blocked * _shares(now))


def room_over_share(now: Decision) -> Array:
    """The share of the device that the task leaves free, over that which it holds."""
    if now.params.resources is None:
        return jnp.float32(0)
    return jnp.minimum(least_room_left(now) / (SHARE - share_unused(now) + TINY), AMPLE)


def times_to_complete(now: Decision) -> tuple[Array, Array]:
    """`[n]` two guesses at how much longer each job takes, for the jobs in order of their work.

    One is its longest path. The other is the time for the tasks in progress, and then for the work
    of all jobs up to this one; it is 0 for a job with no unassigned work.
    """
    paths = arrivals.job_paths(now.state, now.params)
    works, paths = lax.sort((jobs_left_over(now)[0], paths), num_keys=1)
    under_way = (_shares(now) * arrivals.time_left(now.state, now.params)).sum()
    return paths, (works > 0) * (under_way + jnp.cumsum(works))


def _sum_of_shorter_jobs(now: Decision, values: Array) -> Array:
    """`[t]` the sum of `[n]` or `[t, n]` values over the unassigned tasks of shorter jobs."""
    is_shorter = _works(now) < (1 - SAME_WORK) * _job_work(now)[:, None]
    return jnp.where(is_shorter & (now.state.device < 0), values, 0).sum(axis=1)


@once
def _work_of_shorter_jobs(now: Decision) -> Array:
    return _sum_of_shorter_jobs(now, _shares(now) * _times(now))


@once
def _times(now: Decision) -> Array:
    """`[n]` each task's least time; 0 on padding, and for a job that has not arrived."""
    least = now.params.times.min(axis=1)
    return jnp.where(least < jnp.inf, least, 0)


@once
def _shares(now: Decision) -> Array:
    """`[n]` the share of all devices that each task fills, for its least time."""
    work = jnp.where(_times(now) > 0, now.params.work.min(axis=1), 0)
    return work / (jnp.maximum(_times(now), TINY) * now.params.num_devices)


@once
def _works(now: Decision) -> Array:
    """`[n]` the unassigned work of each task's job."""
    return now.params.jobs.of_tasks(jobs_left_over(now)[0])


@once
def _paths(now: Decision) -> Array:
    """`[n]` the longest path that each task's job has left."""
    return now.params.jobs.of_tasks(arrivals.job_paths(now.state, now.params))


@once
def _time(now: Decision) -> Array:
    return now.rows(_times(now)) + TINY


@once
def _job_work(now: Decision) -> Array:
    return now.rows(_works(now))


@once
def _job_path(now: Decision) -> Array:
    return now.rows(_paths(now))
