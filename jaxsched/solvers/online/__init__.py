"""Rules that decide while a graph runs. Their names can be read without JAX."""

from pathlib import Path

from jaxsched.problem import InputError
from jaxsched.problem.errors import suggestion
from jaxsched.solvers import METHODS

OPPONENTS = "critical-path", "dmdas", "stealing", "replan"
JOB_RULES = "fifo", "fair-share", "sjf", "tetris"
RULE_NAMES = *OPPONENTS, *JOB_RULES
SHIPPED_DISPATCH_POLICY = Path(__file__).parent / "shipped.safetensors"


def method_name(method: str, *others: str) -> str:
    """The spelling of a planning method, an online rule or one of `others`."""
    name, known = method.strip().lower().replace("_", "-"), dict.fromkeys([*METHODS, *RULE_NAMES, *others])
    if name not in known:
        raise InputError(f"unknown method {method!r}: {suggestion(name, known)}")
    return name
