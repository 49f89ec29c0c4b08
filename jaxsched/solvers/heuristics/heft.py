"""Insertion HEFT (Topcuoglu, Hariri and Wu, 2002) on the host, with nothing to compile."""

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.priority import priority_order, upward_ranks
from jaxsched.solvers.heuristics.placement import Placement


def heft(problem: Problem) -> Schedule:
    """Take tasks by falling upward rank, and give each the device that finishes it first."""
    placement = Placement(problem)
    for task in priority_order(upward_ranks(problem), problem.depth).tolist():
        placement.place(task)
    return placement.schedule("heft")
