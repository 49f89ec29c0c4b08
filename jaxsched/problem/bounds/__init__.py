"""Lower bounds on the objectives. Dear ones are skipped by the problem's size, not by the clock."""

from jaxsched.problem.bounds.combined import lower_bound
from jaxsched.problem.bounds.machines import class_bound
from jaxsched.problem.bounds.paths import path_bound
from jaxsched.problem.bounds.work import work_bound

__all__ = ["class_bound", "lower_bound", "path_bound", "work_bound"]
