"""Rules that decide while a graph runs. Their names can be read without JAX."""

from collections.abc import Sequence
from pathlib import Path

from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import suggestion
from jaxsched.solvers import METHODS

OPPONENTS = "critical-path", "dmdas", "stealing", "replan"
JOB_RULES = "fifo", "fair-share", "sjf", "tetris"
RULE_NAMES = *OPPONENTS, *JOB_RULES
SHIPPED_DISPATCH_POLICY = Path(__file__).parent / "shipped.safetensors"


def usual_methods(
    problems: Sequence[Problem], objective: str, rules: Sequence[str] = OPPONENTS
) -> tuple[str, ...]:
    """The policy and its rivals: HEFT and `rules` on plain problems, else those of clusters."""
    if objective != "makespan" or any(problem.has_releases for problem in problems):
        return "policy", "sjf", "fifo", "fair-share", "critical-path"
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
