"""Problems, schedules and traces on the host: NumPy only."""

from jaxsched.problem.bounds import lower_bound
from jaxsched.problem.checker import check
from jaxsched.problem.errors import InputError, InputWarning
from jaxsched.problem.graph import Problem
from jaxsched.problem.platform import Platform
from jaxsched.problem.resources import Shared
from jaxsched.problem.results import Result
from jaxsched.problem.schedule import Schedule
from jaxsched.problem.trace import Attempt, Outage, Slowdown, Trace
from jaxsched.problem.trace_checker import check_trace

__all__ = [
    "Attempt",
    "InputError",
    "InputWarning",
    "Outage",
    "Platform",
    "Problem",
    "Result",
    "Schedule",
    "Shared",
    "Slowdown",
    "Trace",
    "check",
    "check_trace",
    "lower_bound",
]
