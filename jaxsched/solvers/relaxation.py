"""Solving a problem as if its results took no room, which is far quicker, and often enough."""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from jaxsched.problem import Problem, Schedule, check

AMPLE_SHARE = 0.8  # of a capacity

_relaxed: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()


def ignoring_results(solve: Callable[[Problem], Schedule], problem: Problem) -> Schedule | None:
    """What `solve` makes of the problem without its results, if they happen to fit into that."""
    if problem not in _relaxed:
        _relaxed[problem] = problem.replace(results=())
    found = replace(solve(_relaxed[problem]), problem=problem)
    return None if check(found) else found


def run_heuristic(rule: Callable[[Problem], Schedule], problem: Problem) -> Schedule:
    """A heuristic's usual schedule if results fit into it, and else one with room for them."""
    return (ignoring_results(rule, problem) if problem.result_table else None) or rule(problem)


def has_ample_room(schedule: Schedule) -> bool:
    """Whether each device could hold what all hold together, so other schedules should fit too."""
    resources = schedule.problem.resources
    assert resources is not None and resources.results is not None
    spans = resources.results.spans(schedule.device, schedule.start, schedule.finish)
    amounts = np.concatenate([resources.results.sizes[spans.result], resources.needs])
    moments = np.concatenate([spans.end, schedule.finish, spans.begin, schedule.start])
    changes = np.concatenate([-amounts, amounts])[np.argsort(moments, kind="stable")]
    load = resources.kept(schedule.device) + changes.cumsum(axis=0).max(axis=0)
    counts = resources.stated & resources.results.sizes.any(axis=0)
    return bool((load <= AMPLE_SHARE * resources.capacity)[counts].all())
