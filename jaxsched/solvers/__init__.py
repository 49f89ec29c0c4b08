"""Ways from a problem to a schedule. JAX is imported only by a method that needs it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import inf
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsched.problem import InputError, Problem, Schedule, check, retime
from jaxsched.problem.errors import suggestion
from jaxsched.problem.jobs import Objective, objective_name
from jaxsched.problem.streams import from_first_arrival
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.heuristics.cluster import fair_share, fifo, sjf, tetris
from jaxsched.solvers.heuristics.cpop import cpop
from jaxsched.solvers.heuristics.greedy_pairs import etf, min_min
from jaxsched.solvers.heuristics.heft import heft
from jaxsched.solvers.heuristics.latest_finish import parallel_lft, serial_lft
from jaxsched.solvers.heuristics.peft import peft
from jaxsched.solvers.heuristics.single_device import single_device

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy

HEURISTICS = {
    "heft": heft,
    "cpop": cpop,
    "peft": peft,
    "etf": etf,
    "min-min": min_min,
    "serial-lft": serial_lft,
    "parallel-lft": parallel_lft,
    "tetris": tetris,
    "fifo": fifo,
    "fair-share": fair_share,
    "sjf": sjf,
}
POLICY_METHODS = "search", "policy", "sample"
COMPILED_METHODS = *POLICY_METHODS, "random-heft"
METHODS = *COMPILED_METHODS, *HEURISTICS, "cpsat"
NO_POLICY = "none"
SHIPPED_POLICY = Path(__file__).parent / "shipped.safetensors"
RIVAL_COST = 4  # another heuristic takes up to this many times as long as HEFT
OVERRUN = 0.2  # the policy's pass may take this share more than all the seconds, after HEFT's
# From these sizes on, a second of the policy's passes gains more than a second of annealing.
REVISED_TASKS, SAMPLED_TASKS = 250, 1000
POLICY_SHARE, LEAST_PASSES = 0.6, 8


def choose_method(method: str | None, policy: object = None) -> str:
    """The method that a request means, or an error if the request makes no sense."""
    name = (method or "search").lower().replace("_", "-")
    if name not in METHODS:
        raise InputError(f"unknown method {method!r}: {suggestion(name, METHODS)}")
    if str(policy) == NO_POLICY and name in ("policy", "sample"):
        raise InputError(f"the method {name!r} cannot do without a policy")
    return name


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
    """
    name, budget = choose_method(method, policy), Budget(seconds, iterations, on_best)
    if not 0 <= seed < 2**31:
        raise InputError(f"seed is {seed}; it must be from 0 to {2**31 - 1:,}")
    aim, whole = objective_name(objective), problem
    problem, origin = from_first_arrival(whole)
    budget.origin = origin if aim == "makespan" else 0.0
    if name in HEURISTICS:
        result = HEURISTICS[name](problem)
    elif name == "cpsat":
        if budget.iterations is not None:
            raise InputError("the method 'cpsat' takes seconds, not iterations")
        from jaxsched.solvers.exact.cpsat import cpsat

        result = cpsat(problem, budget.seconds or 0, seed, aim)
    elif name == "policy":
        result = _decoder(problem, policy, budget, aim).greedy()
    elif name == "sample":
        decoder = _decoder(problem, policy, budget, aim)
        budget.report((result := decoder.greedy()).cost())
        result = decoder.improve(result, seed)
    else:
        result = _search(name, problem, policy, budget, seed, aim)
    if origin:
        timed = retime(whole, result.device, result.start, result.finish)
        proven = result.proven_bound and result.proven_bound + budget.origin
        result = replace(
            result, problem=whole, start=timed.start, finish=timed.finish, proven_bound=proven
        )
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


def _search(
    name: str, problem: Problem, policy: Any, budget: Budget, seed: int, aim: Objective
) -> Schedule:
    best = replace(heft(problem), objective=aim)
    heft_seconds = budget.elapsed
    is_plain = not (problem.resources or problem.has_releases) and aim == "makespan"

    def keep(found: Schedule | None) -> None:
        nonlocal best
        best = replace(found, objective=aim) if found and found.cost(aim) < best.cost() else best
        budget.report(best.cost())

    def worth(seconds: float) -> bool:
        has_time = not budget.interrupted and budget.seconds_left >= seconds
        return has_time and best.cost() > best.cost_bound

    with budget.catching_interrupt():
        keep(best)
        if name == "search":
            keep(single_device(problem))
        if name == "search" and str(policy) != NO_POLICY and worth(0):
            decoder, seconds = _decoder(problem, policy, budget, aim), budget.seconds
            keep(decoder.greedy(inf if seconds is None else (1 + OVERRUN) * seconds + heft_seconds))
            if (
                is_plain
                and budget.iterations is None
                and worth(LEAST_PASSES * decoder.pass_seconds)
            ):
                keep(_by_policy(decoder, best, budget, seed))
        suited = [parallel_lft] if aim == "makespan" else [sjf, fifo]
        for rival in [peft] if is_plain else [*suited, peft]:
            if name == "search" and worth(RIVAL_COST * heft_seconds):
                keep(rival(problem))
        if not budget.spent and worth(heft_seconds):
            with budget.compiling():
                from jaxsched.solvers.search.improve import improve, random_heft

            keep((improve if name == "search" else random_heft)(best, budget, seed))
    return best


def _by_policy(decoder: Any, best: Schedule, budget: Budget, seed: int) -> Schedule:
    """The share of a search in which the policy gains more than annealing would."""
    tasks, seconds = best.problem.num_tasks, POLICY_SHARE * budget.seconds_left
    if tasks >= SAMPLED_TASKS:
        return decoder.improve(best, seed, budget.seconds_left - seconds)
    return best


def _decoder(problem: Problem, policy: Any, budget: Budget, aim: Objective) -> Any:
    with budget.compiling():
        import jax

        from jaxsched.solvers.decode import Decoder

        jax.devices()  # starting the backend is no more solving than reading the policy is
        policy = _loaded(policy)
    return Decoder(problem, policy, budget, aim)


def _loaded(policy: Any) -> "Policy":
    from jaxsched.agent.policy import Policy, load_policy

    if policy is None:
        return _shipped()
    return policy if isinstance(policy, Policy) else load_policy(policy)


@cache
def _shipped() -> "Policy":
    return _loaded(SHIPPED_POLICY)
