"""Schedule one graph on several numbers of devices, and find the fewest that meet a deadline."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxsched.problem import InputError, Problem, Schedule, lower_bound
from jaxsched.problem.jobs import objective_name
from jaxsched.report.contention import Contention
from jaxsched.report.device_curve import ROUNDING, DeviceCurve, Point
from jaxsched.solvers.solver import Solver

MOST_POINTS = 32


def device_curve(
    problem_on: Callable[[int], Problem],
    counts: Iterable[int],
    *,
    deadline: float | None = None,
    **settings: Any,
) -> DeviceCurve:
    """A schedule for each number of devices. Ctrl-C keeps the points so far.

    Args:
        problem_on: gives the problem on that many devices.
        deadline: for the objective. The gap between the last count that misses it and the first
            that meets it is bisected.
        settings: `contention`, and those of `schedule`, for each count.

    Raises:
        InputError: if no count has a schedule.
    """
    if not callable(problem_on):
        raise InputError("device_curve takes a function that gives the problem on a device count")
    given = list(counts) if isinstance(counts, Iterable) else None
    if given is None or not all(isinstance(n, Integral) and int(n) >= 0 for n in given):
        raise InputError(f"counts is {counts!r}; it must be whole numbers, as in range(1, 9)")
    if deadline is not None and not isinstance(deadline, Real):
        raise InputError(f"the deadline is {deadline!r}; it must be a number, in the graph's unit")
    return trace_curve(problem_on, given, Solver(**settings), deadline)


def spread(low: int, high: int) -> list[int]:
    """Each count of a range, or `MOST_POINTS` of them, closer together at the low end."""
    if high - low < MOST_POINTS:
        return list(range(low, high + 1))
    # Steps of one, and the rest of the range shared out geometrically.
    extra = np.geomspace(1, high - low - MOST_POINTS + 2, MOST_POINTS) - 1
    return (low + np.arange(MOST_POINTS) + np.rint(extra).astype(int)).tolist()


def doubling(high: int) -> list[int]:
    return sorted({min(2**power, high) for power in range(high.bit_length() + 1)})


def trace_curve(
    problem_on: Callable[[int], Problem],
    counts: Iterable[int],
    solver: Solver,
    deadline: float | None = None,
    only_fewest: bool = False,
    on_start: Callable[[int], Any] = lambda _: None,
) -> DeviceCurve:
    """With `only_fewest`, it schedules no count that cannot change the answer to the deadline."""
    wanted, objective = sorted(set(map(int, counts))), objective_name(solver.objective)
    if not wanted:
        raise InputError("there are no numbers of devices to try")
    if deadline is not None and not 0 <= deadline < inf:
        raise InputError(f"the deadline is {deadline:g}; it must be a finite number, 0 or more")
    points: dict[int, Point] = {}

    def meets(count: int) -> bool:
        on_start(count)
        prunes = only_fewest and count < wanted[-1]
        points[count] = point = _point(problem_on, count, solver, deadline if prunes else None)
        if point.schedule and point.schedule.interrupted:
            raise KeyboardInterrupt
        return deadline is not None and point.meets(deadline)

    interrupted = True
    with suppress(KeyboardInterrupt):
        missed, met = wanted[0] - 1, None
        for count in wanted:
            if meets(count) and met is None:
                met = count
            elif met is None:
                missed = count
            if only_fewest and met is not None:
                break
        while met is not None and met - missed > 1:
            middle = (missed + met) // 2
            missed, met = (missed, middle) if meets(middle) else (middle, met)
        interrupted = False
    if not any(point.schedule for point in points.values()):
        if interrupted:
            raise KeyboardInterrupt
        raise InputError(str(points[wanted[-1]].reason))
    finished = _never_rising([points[count] for count in sorted(points)], solver)
    return DeviceCurve(tuple(finished), objective, deadline, interrupted=interrupted)


def _point(
    problem_on: Callable[[int], Problem], count: int, solver: Solver, deadline: float | None
) -> Point:
    try:
        problem = problem_on(count)
        bound = lower_bound(problem, objective_name(solver.objective))
        if deadline is not None and bound > deadline * (1 + ROUNDING):
            return Point(count, None, bound, "the lower bound misses the deadline")
        schedule = solver(problem)
    except InputError as error:  # such as too few devices for what the tasks keep
        return Point(count, None, reason=str(error))
    return Point(count, schedule, schedule.cost_bound)


def _never_rising(points: list[Point], solver: Solver) -> Iterable[Point]:
    """What ran on fewer devices also runs on more."""
    fewer: Schedule | None = None
    for point in points:
        if schedule := point.schedule:
            rises = fewer is not None and fewer.cost() < schedule.cost()
            fewer = schedule = solver.better_of(schedule, fewer) if fewer and rises else schedule
            shared = None if solver.contention else Contention.of(schedule, asked=False)
            contended = shared.replay.cost() if shared and shared.notable else None
            bound = schedule.cost_bound
            point = point._replace(schedule=schedule, lower_bound=bound, contended=contended)
        yield point
