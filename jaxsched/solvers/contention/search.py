"""Start from list schedules that heed the links and from a method's own, and then anneal."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from jaxsched import solvers
from jaxsched.host.contention import turn_order
from jaxsched.host.queues import InTurn
from jaxsched.host.timing import retime
from jaxsched.problem import InputError, Problem, Schedule, check
from jaxsched.problem.jobs import objective_name
from jaxsched.problem.priority import TIE, rank_order
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.contention.annealing import anneal
from jaxsched.solvers.contention.placement import place_with_links
from jaxsched.solvers.contention.trials import Trials, under_contention

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy

PRICES = 2.0, 1.0, 4.0, 0.5, 8.0, 0.0  # of a transfer's time, the most promising first
SHARE = 0.12  # of the seconds, for each run of the method
MILD = 1.1  # up to this slowdown, the method gains more from the time than annealing does


def schedule_under_contention(
    problem: Problem,
    method: str | None = None,
    policy: "Policy | str | PathLike[str] | None" = None,
    *,
    seconds: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    objective: str = "makespan",
    on_best: Callable[[float, float], object] | None = None,
    start: Schedule | None = None,
) -> Schedule:
    """A checked schedule whose times are those of its replay on shared links.

    The arguments are those of `schedule`. `method` makes the schedules that the search starts from.
    """
    aim, budget = objective_name(objective), Budget(seconds, iterations, on_best)
    start = start and solvers.checked_start(start, problem, solvers.choose_method(method, policy))
    given, problem = problem, problem.from_origin
    if start and given.origin:
        start = retime(problem, start.device, start.start, start.finish)
    budget.origin = given.shift_of(aim)
    solve = partial(
        solvers.schedule,
        method=method,
        policy=policy,
        iterations=iterations,
        seed=seed,
        objective=aim,
    )

    def planned(links: Problem, share: float, start: Schedule | None = None) -> Schedule:
        time = budget.seconds and max(min(share * budget.seconds, budget.seconds_left), 0)
        found = solve(links, seconds=time, start=start)
        budget.compile_seconds += found.compile_seconds
        budget.interrupted |= found.interrupted
        return found

    uses_links = problem.data.any() and np.isfinite(problem.platform.bandwidth).any()
    first = planned(problem, SHARE if uses_links else 1, start)
    run_seconds, trials = budget.elapsed, Trials(problem, aim, first)
    slowdown = trials.best.cost / (first.cost() or 1)
    if start:
        trials.try_schedule(start, InTurn)
    good_enough = first.cost_bound * (1 + TIE)

    def worth() -> bool:
        budget.report(trials.best.cost)
        return bool(uses_links) and not budget.spent and trials.best.cost > good_enough

    with budget.catching_interrupt():
        ranked = rank_order(problem)
        orders = [ranked] if aim == "makespan" else [turn_order(first), ranked]
        for price, order in ((price, order) for price in PRICES for order in orders):
            # The first gains so much that it is made even when the time is gone.
            gains_most = price == PRICES[0] and order is orders[0] and slowdown > MILD
            wanted = worth() or (gains_most and not budget.interrupted)
            if wanted and (placed := place_with_links(problem, order, price)):
                trials.try_schedule(placed)
        if worth():
            trials.try_schedule(first)
        # Slower links make the method, which knows nothing of sharing, send less.
        for factor, share in (
            ((1, 0.4), (1.5, SHARE)) if slowdown < MILD else ((2, SHARE), (4, SHARE))
        ):
            if worth() and budget.seconds_left > 2 * run_seconds:  # a method may overrun its share
                links = problem.platform.replace(bandwidth=problem.platform.bandwidth / factor)
                with suppress(InputError):  # what tasks keep left this run no placement
                    trials.try_schedule(found := planned(problem.replace(platform=links), share))
                    trials.try_schedule(found, InTurn)
        if worth():
            anneal(trials, budget, seed, good_enough)
    best = trials.best.schedule
    if not trials.fits:
        raise InputError(
            "planning for contention found no schedule whose results still fit on shared links; "
            f"plan without contention, or with more room. In the replay, {check(best)[0]}"
        )
    if given.origin:
        best = under_contention(replace(best, problem=given))
    if faults := check(best):
        raise RuntimeError(f"the search under contention made an infeasible schedule: {faults[0]}")
    return replace(
        best,
        method=f"{first.method} under contention",
        proven_bound=first.proven_bound and first.proven_bound + budget.origin,
        compile_seconds=budget.compile_seconds,
        interrupted=budget.interrupted,
    )
