"""The averages by which list heuristics rank tasks before any has a device."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.graph import Problem


def usable_devices(problem: Problem) -> NDArray[np.int64]:
    """`[n, c]` how many devices of each class can run each task, and have room for it."""
    classes = problem.platform.class_index
    if not problem.resources:
        return np.isfinite(problem.class_times) * np.bincount(classes)
    fits = np.isfinite(problem.times)
    return np.stack([fits[:, classes == c].sum(axis=1) for c in range(classes.max() + 1)], 1)


def usable_times(problem: Problem) -> NDArray[np.float64]:
    """`[n, c]` the times by class; `inf` too where no device of the class has room for a task."""
    if not problem.resources:
        return problem.class_times
    return np.where(usable_devices(problem), problem.class_times, np.inf)


def mean_over_devices(problem: Problem, by_class: NDArray) -> NDArray[np.float64]:
    """`[n]` the mean of an `[n, c]` table over the devices that can run each task."""
    devices = usable_devices(problem)
    return np.average(np.where(devices, by_class, 0), axis=1, weights=devices)


def mean_delays(problem: Problem) -> NDArray[np.float64]:
    """`[e]` each edge's mean delay over the links."""
    platform, k = problem.platform, problem.num_devices
    links = max(k * (k - 1), 1)
    return (platform.latency / links).sum() + problem.data * (1 / platform.bandwidth / links).sum()
