"""Solving a problem as if its results took no room, which is far quicker, and often enough."""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

from jaxsched.problem import Problem, Schedule, check
from jaxsched.report.usage import use_in

AMPLE_SHARE = 0.8  # of a capacity

_relaxed: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()


def ignoring_results(solve: Callable[[Problem], Schedule], problem: Problem) -> Schedule | None:
    """What `solve` makes of the problem without its results, if they happen to fit into that."""
    if problem not in _relaxed:
        _relaxed[problem] = problem.replace(results=())
    found = replace(solve(_relaxed[problem]), problem=problem)
    return None if check(found) else found


def by_rule(rule: Callable[[Problem], Schedule], problem: Problem) -> Schedule:
    """A heuristic's usual schedule if results fit into it, and else one with room for them."""
    return (ignoring_results(rule, problem) if problem.result_table else None) or rule(problem)


def has_ample_room(schedule: Schedule) -> bool:
    """Whether any device could hold the peaks of all, so that other schedules will fit too."""
    for uses in use_in(schedule).values():
        together = sum(use.peak - use.kept for use in uses.values())
        is_tight = any(use.kept + together > AMPLE_SHARE * use.capacity for use in uses.values())
        if is_tight and any(use.held for use in uses.values()):
            return False
    return True
