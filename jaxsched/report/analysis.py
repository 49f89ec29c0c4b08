"""What a schedule's pictures and summaries show: transfers, the critical path, device use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.slack import FLOAT64_ROUNDING
from jaxsched.report.handovers import handovers
from jaxsched.report.usage import busy_time

SAME_MOMENT = 1e-9  # as a share of the schedule's length


class Transfers(NamedTuple):
    """The edges between two devices.

    Attributes:
        edge: indices into the problem's edges.
        depart: when the producer finishes.
        arrive: when the data reaches the consumer's device.
        awaited: whether the consumer starts the moment that it does.
    """

    edge: NDArray[np.int64]
    depart: NDArray[np.float64]
    arrive: NDArray[np.float64]
    awaited: NDArray[np.bool_]


def same_moment(schedule: Schedule, tolerance: float = SAME_MOMENT) -> float:
    """How close two moments of a schedule must be to count as one, in the problem's units.

    A task that starts so soon after an event is taken to have waited for it.
    """
    length = schedule.makespan - float(schedule.start.min())
    return max(tolerance * length, FLOAT64_ROUNDING * schedule.makespan)


def tiers(moments: NDArray, rounding: float) -> NDArray[np.int64]:
    """Ranks to sort by, in which moments that differ only by `rounding` are equal."""
    order = np.argsort(moments, kind="stable")
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(np.diff(moments[order], prepend=moments[order[:1]]) > rounding)
    return ranks


def last_task(schedule: Schedule) -> int:
    """The task that ends last. Of several that end at the same moment, the deepest."""
    is_last = schedule.finish >= schedule.makespan - same_moment(schedule, 0)
    return int(np.lexsort((schedule.problem.depth, is_last))[-1])


def arrivals(schedule: Schedule) -> NDArray[np.float64]:
    """`[e]` when each edge's data is on its consumer's device."""
    problem, device = schedule.problem, schedule.device
    delay = problem.platform.delay(problem.data, device[problem.source], device[problem.target])
    return schedule.finish[problem.source] + delay


def transfers(schedule: Schedule) -> Transfers:
    """When the data of each edge between two devices leaves and arrives."""
    problem = schedule.problem
    edge = np.flatnonzero(schedule.device[problem.source] != schedule.device[problem.target])
    arrive = arrivals(schedule)[edge]
    awaited = schedule.start[problem.target[edge]] <= arrive + same_moment(schedule)
    return Transfers(edge, schedule.finish[problem.source[edge]], arrive, awaited)


def critical_path(schedule: Schedule) -> NDArray[np.int64]:
    """The chain of tasks that ends at the makespan, from first to last.

    Each is what the next one waited for longest: an input, or a task that left room on its
    device. The chain begins at a task that waited longest for its release.
    """
    problem, arrive = schedule.problem, arrivals(schedule)
    cause, freed = np.full(problem.num_tasks, -1), np.full(problem.num_tasks, -np.inf)
    np.maximum.at(freed, problem.target, arrive)
    last_input = arrive >= freed[problem.target] - same_moment(schedule, 0)
    cause[problem.target[last_input]] = problem.source[last_input]

    margin = same_moment(schedule)
    cause[problem.release > freed + margin] = -1

    before, after = _queued_behind(schedule, margin)
    queued = schedule.finish[before] > np.maximum(freed, problem.release)[after] + margin
    cause[after[queued]] = before[queued]

    path: dict[int, None] = {}  # a set that keeps order: an infeasible schedule may loop
    task = last_task(schedule)
    while task >= 0 and task not in path:
        path[task] = None
        task = int(cause[task])
    return np.array(list(path)[::-1])


def device_use(schedule: Schedule) -> NDArray[np.float64]:
    """`[k]` the share of the time since the first arrival for which each device runs a task."""
    runs = schedule.device, schedule.start, schedule.finish
    return busy_time(*runs, schedule.problem.num_devices) / (schedule.elapsed("makespan") or 1.0)


def has_jobs(problem: Problem) -> bool:
    """Whether its user thinks of it as several jobs, and not as one graph that falls apart."""
    return bool(problem.job or problem.has_releases) and len(problem.jobs) > 1


def shows_mean_completion(schedule: Schedule) -> bool:
    """Whether a report should give the mean completion time beside the makespan."""
    problem = schedule.problem
    return schedule.objective != "makespan" or problem.has_releases or has_jobs(problem)


def _queued_behind(schedule: Schedule, margin: float) -> tuple[NDArray, NDArray]:
    """Tasks that left room, and those that took it. Of several for one task, the last counts."""
    problem = schedule.problem
    if problem.result_table:
        before, after, _, _ = handovers(schedule).between_tasks()
        chosen = np.argsort(schedule.finish[before], kind="stable")
    else:
        pairs = _last_to_leave(schedule, margin) if problem.resources else _in_turn(schedule)
        before, after = pairs
        chosen = schedule.device[before] == schedule.device[after]
    return before[chosen], after[chosen]


def _in_turn(schedule: Schedule) -> tuple[NDArray, NDArray]:
    """Neighbours in the order of devices and starts."""
    queue = np.lexsort((schedule.start, schedule.device))
    queue = queue[schedule.finish[queue] > schedule.start[queue]]
    return queue[:-1], queue[1:]


def _last_to_leave(schedule: Schedule, margin: float) -> tuple[NDArray, NDArray]:
    """The last task to finish on a device before each that starts there, and those that start."""
    task = np.flatnonzero(schedule.finish > schedule.start)
    start, finish = schedule.start[task], schedule.finish[task]
    moments = np.concatenate([finish, start + np.minimum(margin, (finish - start) / 2)])
    events = np.lexsort((moments, np.tile(schedule.device[task], 2)))
    leaves = events < len(task)
    last = np.maximum.accumulate(np.where(leaves, np.arange(len(events)), -1))
    follows = ~leaves & (last >= 0)
    return task[events[last[follows]]], task[events[follows] - len(task)]
