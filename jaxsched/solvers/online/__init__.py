"""Rules that decide while a graph runs. Their names can be read without JAX."""

from collections.abc import Sequence
from pathlib import Path

from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import suggestion
from jaxsched.solvers import METHODS

OPPONENTS = "critical-path", "dmdas", "stealing", "replan"
JOB_RULES = "fifo", "fair-share", "sjf", "tetris"
RULE_NAMES = *OPPONENTS, *JOB_RULES
SHIPPED_DISPATCH_POLICIES = {
    "makespan": Path(__file__).parent / "shipped.safetensors",
    "mean-completion": Path(__file__).parent / "shipped_streams.safetensors",
}


def usual_methods(
    problems: Sequence[Problem], objective: str, rules: Sequence[str] = OPPONENTS
) -> tuple[str, ...]:
    """The policy and its rivals: HEFT and `rules` on plain problems, else those of clusters."""
    if objective != "makespan" or any(problem.has_releases for problem in problems):
        return "policy", "sjf", "fifo", "fair-share", "critical-path"
    if any(problem.result_table for problem in problems):  # `tetris` packs needs, and not results
        return "policy", "heft", "critical-path", "dmdas"
    if any(problem.resources for problem in problems):
        return "policy", "heft", "critical-path", "tetris"
    return "policy", "heft", *rules


def method_name(method: str, *others: str) -> str:
    """The spelling of a planning method, an online rule or one of `others`."""
    name, known = (
        method.strip().lower().replace("_", "-"),
        dict.fromkeys([*METHODS, *RULE_NAMES, *others]),
    )
    if name not in known:
        raise InputError(f"unknown method {method!r}: {suggestion(name, known)}")
    return name


def require_online(name: str, problem: Problem) -> None:
    """Refuse a problem in which a rule's ranks would show it a job ahead of time."""
    if problem.has_releases:
        arrival = problem.jobs.arrival[problem.jobs.index]
        if (ahead := arrival[problem.source] < arrival[problem.target]).any():
            parent, child = (
                problem.ids[e[ahead.argmax()]] for e in (problem.source, problem.target)
            )
            raise InputError(
                f"the method {name!r} ranks a task by all that follows it, so {parent!r} would "
                f"show it {child!r}, whose job arrives later; put the two into one job"
            )
