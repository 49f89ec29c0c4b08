"""PEFT, predict earliest finish time (Arabnejad and Barbosa, 2014)."""

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.bounds.paths import optimistic_costs
from jaxsched.problem.means import mean_delays, mean_over_devices
from jaxsched.solvers.heuristics.placement import Placement, ready_order


def peft(problem: Problem) -> Schedule:
    """Like HEFT, but rank tasks and judge devices by the optimistic cost of all that follows."""
    costs = optimistic_costs(problem, mean_delays(problem))
    placement = Placement(problem)
    for task in placement.in_turn(ready_order(problem, mean_over_devices(problem, costs))):
        placement.place(task, costs[task, problem.platform.class_index].tolist())
    return placement.schedule("peft")
