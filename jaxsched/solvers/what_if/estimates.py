"""`explain`: a schedule's chain and slack, and what each of a few changes would gain."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

from jaxsched.host.contention import require_feasible
from jaxsched.problem import InputError, Problem, Schedule
from jaxsched.report.explanation import Estimate, Explanation
from jaxsched.solvers.solver import Solver
from jaxsched.solvers.what_if.changes import Change, changes

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy

SECONDS = 1.0  # for each estimate


def explain(
    schedule: Schedule,
    method: str | None = None,
    policy: "Policy | str | PathLike[str] | None" = None,
    *,
    seconds: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    contention: bool = False,
    estimates: bool = True,
) -> Explanation:
    """Why a schedule takes that long, and what would help its objective most.

    Args:
        method: with `policy`, `seconds`, `iterations` and `seed`, how each estimate is scheduled,
            as for `schedule`. With neither limit, each has 1 second.
        contention: explain the schedule's replay on shared links, and plan for those.
        estimates: false to give only the chain and the slack, and schedule nothing.

    Raises:
        InputError: if the schedule is infeasible.
    """
    require_feasible(schedule)
    seconds = SECONDS if seconds is None and iterations is None else seconds
    solver = Solver(method, policy, seconds, iterations, seed, schedule.objective, contention)
    explanation = Explanation.of(schedule, contention)
    return with_estimates(explanation, solver) if estimates else explanation


def with_estimates(
    explanation: Explanation,
    solver: Solver,
    pair: Problem | None = None,
    on_start: Callable[[str], object] = lambda _: None,
) -> Explanation:
    """Ctrl-C keeps the estimates so far. `pair` is as for `changes`."""
    # On a clock that starts at 0, every stamp in the file gives the same figures and the same ties.
    stamped, objective = explanation.schedule.problem, explanation.schedule.objective
    given, pair = explanation.schedule.from_origin, pair and pair.from_origin
    if stamped.origin:
        given = solver.carried(explanation.schedule, given.problem) or given
    shift, origin = stamped.shift_of(objective), stamped.origin_of(objective)
    unchanged = Change("unchanged", None, "no change", lambda: given.problem)
    found: list[tuple[Change, Schedule]] = []
    interrupted = True
    with suppress(KeyboardInterrupt):
        for change in (unchanged, *changes(explanation, pair)):
            on_start(change.change)
            if (schedule := _scheduled(change.make(), solver, given)).interrupted:
                break
            found.append((change, schedule))
        else:
            interrupted = False
    if not found:
        return replace(explanation, interrupted=True)
    # A lucky search of a variant may have found a plan that needs no change at all.
    base = solver.better_of(found[0][1], given)
    for _, schedule in found[1:]:
        base = solver.better_of(base, schedule)
    estimates = []
    for change, schedule in found:
        value = min(solver.better_of(schedule, base).cost(), base.cost(), given.cost())
        before = min(base.cost(), given.cost())
        elapsed, elapsed_before = (each + (shift - origin) for each in (value, before))
        gain = 1 - elapsed / elapsed_before if elapsed_before else 0.0
        estimates.append(Estimate(*change[:3], value + shift, gain))
    estimates[1:] = sorted(estimates[1:], key=lambda estimate: -estimate.gain)
    return replace(explanation, estimates=tuple(estimates), interrupted=interrupted)


def _scheduled(problem: Problem, solver: Solver, given: Schedule) -> Schedule:
    try:
        return solver(problem)
    except InputError:
        # A method may find no room for what tasks keep or make, though the given plan still fits.
        keeps = problem.resources and problem.resources.keeps.size
        if (keeps or problem.result_table) and (carried := solver.carried(given, problem)):
            return carried
        raise
