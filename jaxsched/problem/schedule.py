"""A schedule, and its exact timing from an assignment and an order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxsched.problem.bounds import lower_bound
from jaxsched.problem.bounds.unit import less_rounding, rounding_error, time_unit
from jaxsched.problem.graph import Problem
from jaxsched.problem.topology import group_edges


@dataclass(frozen=True, eq=False, repr=False)
class Schedule:
    """Where and when each task of a problem runs.

    Attributes:
        device: `[n]` device indices.
        start: `[n]` start times, in the problem's units.
        finish: `[n]` finish times.
        method: what made it.
        proven_bound: a lower bound that the method proved, if it proved any.
        compile_seconds: the time that the method spent compiling.
        interrupted: whether Ctrl-C cut the method short.
    """

    problem: Problem
    device: NDArray[np.int64]
    start: NDArray[np.float64]
    finish: NDArray[np.float64]
    method: str = ""
    proven_bound: float = 0.0
    compile_seconds: float = 0.0
    interrupted: bool = False

    @property
    def makespan(self) -> float:
        return float(self.finish.max())

    @cached_property
    def lower_bound(self) -> float:
        """A makespan that no schedule of this problem can beat."""
        problem, bound = self.problem, lower_bound(self.problem)
        if self.proven_bound > bound:
            bound = max(bound, less_rounding(self.proven_bound, problem, time_unit(problem)))
        # A gap that rounding explains is none, unless a whole task could hide in it.
        gap, times = abs(self.makespan - bound), problem.class_times
        rounded = gap <= 2 * rounding_error(problem) * bound
        return self.makespan if rounded and gap < times[times > 0].min(initial=np.inf) else bound

    def __repr__(self) -> str:
        return f"Schedule({self.problem.name!r}, {self.method!r}, makespan {self.makespan:g})"

    def _repr_svg_(self) -> str:
        from jaxsched.report.plots.gantt import gantt_chart

        return gantt_chart(self, "svg").decode()


def retime(
    problem: Problem, device: ArrayLike, start: ArrayLike, finish: ArrayLike, method: str = ""
) -> Schedule:
    """Start each task as early as its device and order allow, in float64.

    `start` and `finish` only give the order, so they may be rounded or in another unit.
    """
    device = np.asarray(device, dtype=np.int64)
    # Midpoints keep a tiny task before the long one whose start it overlaps by a rounding error.
    midpoint = np.asarray(start, dtype=np.float64) + np.asarray(finish, dtype=np.float64)
    order = np.lexsort((problem.depth, midpoint))
    n, platform = problem.num_tasks, problem.platform
    duration = problem.class_times[np.arange(n), platform.class_index[device]]
    edges, offsets = group_edges(problem.target, n)
    delays = platform.delay(problem.data, device[problem.source], device[problem.target])
    parent, delay, first = problem.source[edges].tolist(), delays[edges].tolist(), offsets.tolist()
    begins, ends, free = [0.0] * n, [0.0] * n, [0.0] * len(platform)
    for task, j, time in zip(
        *(a.tolist() for a in (order, device[order], duration[order])), strict=True
    ):
        inputs = range(first[task], first[task + 1])
        begin = max((ends[parent[e]] + delay[e] for e in inputs), default=0.0)
        if time > 0:
            begin = max(begin, free[j])
            free[j] = begin + time
        begins[task], ends[task] = begin, begin + time
    return Schedule(problem, device, np.array(begins), np.array(ends), method)
