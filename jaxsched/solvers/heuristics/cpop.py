"""CPOP, critical path on a processor (Topcuoglu, Hariri and Wu, 2002)."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.means import mean_delays, mean_over_devices
from jaxsched.problem.priority import TIE
from jaxsched.problem.topology import group_edges, longest_paths
from jaxsched.solvers.heuristics.placement import Placement, ready_order
from jaxsched.solvers.heuristics.single_device import best_host


def cpop(problem: Problem) -> Schedule:
    """Take ready tasks by the longest path through them, and keep the critical path on one device.

    Other tasks, and critical ones that the device cannot take, go where they finish first.
    """
    weight, delay = mean_over_devices(problem, problem.class_times), mean_delays(problem)
    upward = longest_paths(weight, delay, problem.source, problem.target, problem.depth)
    downward = longest_paths(weight, delay, problem.target, problem.source, -problem.depth)
    path = _critical_path(problem, upward, delay)
    host = best_host(problem, path)
    pinned, placement = set(path.tolist()), Placement(problem)
    for task in placement.in_turn(ready_order(problem, upward + downward - weight)):
        if task not in pinned or placement.place_on(task, host) == np.inf:
            placement.place(task)
    return placement.schedule("cpop")


def _critical_path(problem: Problem, upward: NDArray, delay: NDArray) -> NDArray[np.int64]:
    """One longest path from an entry to an exit; of several, the first in file order."""
    edges, offsets = group_edges(problem.source, problem.num_tasks)
    choices = np.flatnonzero(problem.depth == 0)
    lengths, path = upward[choices], []
    while len(choices):
        task = choices[lengths >= lengths.max() * (1 - TIE)].min()
        path.append(task)
        outputs = edges[offsets[task] : offsets[task + 1]]
        choices = problem.target[outputs]
        lengths = delay[outputs] + upward[choices]
    return np.array(path)
