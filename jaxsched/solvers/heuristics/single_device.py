"""Everything on one device: hard to beat when transfers are dear."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing import safe_order
from jaxsched.host.room import has_room
from jaxsched.host.timing import retime
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.priority import TIE, rank_order
from jaxsched.problem.resources import Resources
from jaxsched.problem.topology import earliest_starts


def single_device(problem: Problem) -> Schedule | None:
    """All tasks on the device that is quickest at them, or None if no device can take them all."""
    if problem.resources:
        host = _best_shared_host(problem, problem.resources)
        order = np.argsort(
            safe_order(problem).order if problem.result_table else rank_order(problem)
        )
    else:
        host, order = best_host(problem, np.arange(problem.num_tasks)), problem.depth
    if host is None or np.isinf(problem.class_times[:, problem.platform.class_index[host]]).any():
        return None
    if problem.has_releases and not problem.result_table:
        edges = problem.source, problem.target, problem.depth
        released = earliest_starts(problem.release, np.zeros(problem.num_tasks), *edges)
        order = np.argsort(np.lexsort((order, released)))
    return retime(problem, np.full(problem.num_tasks, host), order, order, "single-device")


def best_host(problem: Problem, tasks: NDArray) -> int:
    """Of the devices that can run the most of these tasks, the first that takes least time."""
    times = problem.times[tasks] if problem.resources else problem.class_times[tasks]
    runs = np.isfinite(times)
    covered = runs.sum(axis=0)
    total = np.where(covered == covered.max(), times.sum(axis=0, where=runs), np.inf)
    by_device = total if problem.resources else total[problem.platform.class_index]
    return int(np.argmax(by_device <= total.min() * (1 + TIE)))


def _best_shared_host(problem: Problem, resources: Resources) -> int | None:
    """Of the devices with room for everything, the one that is full for the least time."""
    hosts = np.flatnonzero(np.isfinite(problem.times).all(axis=0))
    work = (problem.times[:, hosts] * resources.shares()[:, hosts]).sum(axis=0)
    for j in hosts[np.argsort(work, kind="stable")].tolist():
        if has_room(problem, np.full(problem.num_tasks, j)):
            return j
    return None
