"""Ways from a problem to a schedule. JAX is imported only by a method that needs it."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from jaxsched.host.timing import retime
from jaxsched.problem import InputError, Problem, Schedule, check
from jaxsched.problem.errors import suggestion
from jaxsched.problem.jobs import objective_name
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.heuristics.heft import heft as heft
from jaxsched.solvers.heuristics.rules import HEURISTICS as HEURISTICS
from jaxsched.solvers.policies import NO_POLICY as NO_POLICY
from jaxsched.solvers.policies import SHIPPED_POLICY as SHIPPED_POLICY
from jaxsched.solvers.policies import decoder_for
from jaxsched.solvers.relaxation import run_heuristic
from jaxsched.solvers.search.strategy import random_heft, search

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy

POLICY_METHODS = "search", "policy", "sample"
COMPILED_METHODS = *POLICY_METHODS, "random-heft"
METHODS = *COMPILED_METHODS, *HEURISTICS, "cpsat"


def choose_method(method: str | None, policy: object = None) -> str:
    """The method that a request means, or an error if the request makes no sense."""
    name = (method or "search").lower().replace("_", "-")
    if name not in METHODS:
        raise InputError(f"unknown method {method!r}: {suggestion(name, METHODS)}")
    if policy == NO_POLICY and name in ("policy", "sample"):
        raise InputError(f"the method {name!r} cannot do without a policy")
    if name == "search" and hasattr(policy, "require_no_wrappers"):
        policy.require_no_wrappers("the search")
    return name


def checked_start(start: Schedule, problem: Problem, method: str) -> Schedule:
    """`start` as a schedule of `problem`, or an error if the method cannot start from it."""
    if method != "search":
        raise InputError(f"only the search starts from a schedule, and the method is {method!r}")
    if not isinstance(start, Schedule):
        raise InputError(f"start must be a Schedule, as load_schedule gives, not {start!r}")
    own = start.problem
    if own.ids != problem.ids or own.platform.names != problem.platform.names:
        raise InputError("the schedule to start from has other tasks or devices than this problem")
    if faults := check(start := replace(start, problem=problem, proven_bound=0.0)):
        raise InputError(f"the schedule to start from is infeasible: {faults[0]}")
    return start


def schedule(
    problem: Problem,
    method: str | None = None,
    policy: "Policy | str | PathLike[str] | None" = None,
    *,
    seconds: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    on_best: Callable[[float, float], Any] | None = None,
    objective: str = "makespan",
    start: Schedule | None = None,
) -> Schedule:
    """A checked schedule. Ctrl-C ends a long method, which then returns its best so far.

    Args:
        method: one of `METHODS`; by default `search`.
        policy: a loaded policy, a run folder or a policy file; by default the shipped one.
            `"none"` makes the search start from the heuristics alone.
        seconds: the time for `search`, `sample`, `random-heft` or `cpsat`, compiling apart.
            With no `iterations` either, 2.
        iterations: a number of passes or samples. With this alone, a seed's result repeats.
        on_best: told the seconds used and the objective's value at each improvement.
        objective: `makespan` or `mean-completion`. A heuristic's rule does not depend on it.
        start: a feasible schedule of this problem. The search starts from it too, and never
            returns a worse one.
    """
    name, budget = choose_method(method, policy), Budget(seconds, iterations, on_best)
    if not 0 <= seed < 2**31:
        raise InputError(f"seed is {seed}; it must be from 0 to {2**31 - 1:,}")
    aim, whole = objective_name(objective), problem
    start = start and checked_start(start, problem, name)
    problem, budget.origin = whole.from_origin, whole.shift_of(aim)
    if name in HEURISTICS:
        result = run_heuristic(HEURISTICS[name], problem)
    elif name == "cpsat":
        if budget.iterations is not None:
            raise InputError("the method 'cpsat' takes seconds, not iterations")
        from jaxsched.solvers.exact.cpsat import cpsat

        result = cpsat(problem, budget.seconds or 0, seed, aim)
    elif name == "policy":
        result = decoder_for(problem, policy, budget, aim).greedy()
    elif name == "sample":
        decoder = decoder_for(problem, policy, budget, aim, samples=True)
        budget.report((result := decoder.greedy()).cost())
        result = decoder.improve(result, seed)
    elif name == "random-heft":
        result = random_heft(problem, budget, seed, aim)
    else:
        given = start and retime(problem, start.device, start.start, start.finish)
        result = search(problem, policy, budget, seed, aim, given)
    if whole.origin:
        timed = retime(whole, result.device, result.start, result.finish)
        proven = result.proven_bound and result.proven_bound + budget.origin
        result = replace(
            result, problem=whole, start=timed.start, finish=timed.finish, proven_bound=proven
        )
    if start and start.cost(aim) < result.cost(aim):  # timing it again may have cost a rounding
        result = replace(result, device=start.device, start=start.start, finish=start.finish)
    if faults := check(result):
        raise RuntimeError(f"{name} made an infeasible schedule: {faults[0]}")
    stopped = result.interrupted or budget.interrupted
    return replace(
        result,
        method=name,
        objective=aim,
        compile_seconds=budget.compile_seconds,
        interrupted=stopped,
    )
