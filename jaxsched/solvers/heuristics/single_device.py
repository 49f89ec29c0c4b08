"""Everything on one device: hard to beat when transfers are dear."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem, Schedule, retime
from jaxsched.problem.priority import TIE


def single_device(problem: Problem) -> Schedule | None:
    """All tasks on the device that is quickest at them, or None if no device can run them all."""
    host = best_host(problem, np.arange(problem.num_tasks))
    if np.isinf(problem.class_times[:, problem.platform.class_index[host]]).any():
        return None
    device = np.full(problem.num_tasks, host)
    return retime(problem, device, problem.depth, problem.depth, "single-device")


def best_host(problem: Problem, tasks: NDArray) -> int:
    """Of the devices that can run the most of these tasks, the first that takes least time."""
    times = problem.class_times[tasks]
    runs = np.isfinite(times)
    covered = runs.sum(axis=0)
    total = np.where(covered == covered.max(), times.sum(axis=0, where=runs), np.inf)
    return int(np.argmax(total[problem.platform.class_index] <= total.min() * (1 + TIE)))
