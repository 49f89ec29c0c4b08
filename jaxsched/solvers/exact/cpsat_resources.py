"""Needs, keeps and results in the CP-SAT model, where each pool is one device."""

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python.cp_model import CpModel, IntervalVar, IntVar

from jaxsched.problem.resources import Resources
from jaxsched.solvers.exact.cpsat_results import ResultIntervals, Task

MOST_UNITS = 2**20  # in a capacity. Times the ticks and the tasks, it stays within 63 bits.


class ResourceConstraints:
    """Amounts with no common unit are rounded so that more fits, which keeps a proven bound true.

    `horizon` is the last tick at which one of the `tasks` can end.
    """

    def __init__(self, cp: CpModel, resources: Resources, tasks: list[Task], horizon: int) -> None:
        self._cp, self._picks = cp, [task.picks for task in tasks]
        self._hinted = np.array([task.hinted_device for task in tasks])
        table = self._table = resources.in_whole_units(MOST_UNITS, relaxed=True)
        self._hinted_room = table.capacity - table.kept(self._hinted)
        self._results = table.results and ResultIntervals(cp, table.results, tasks, horizon)
        self._sizes = table.results.sizes.tolist() if table.results else []

    def add_device(self, j: int, intervals: dict[int, IntervalVar]) -> list[tuple[NDArray, int]]:
        """Returns what the intervals' tasks hold of each resource that they share, and its size."""
        cp, table, tasks = self._cp, self._table, list(intervals)
        there, held = self._add_items(j), table.held(np.array(tasks, np.int64), j)
        limits, results = [], self._results.on_device(j) if self._results else []
        for r in np.flatnonzero(table.stated[j]):
            capacity = int(table.capacity[j, r])
            room: IntVar | int = capacity
            needs = held[:, r].tolist()
            if any(table.sizes[item, r] for item in there):
                room = cp.new_int_var(0, capacity, "")
                cp.add_hint(room, int(self._hinted_room[j, r]))
                kept = sum(int(table.sizes[item, r]) * has for item, has in there.items())
                cp.add(room == capacity - kept)
                for task, need in zip(tasks, needs, strict=True):
                    if need:
                        cp.add(room >= need * self._picks[task][j])
            sizes = [self._sizes[result][r] for result, _ in results]
            is_shared = any(needs) and not table.least[j].any()
            if is_shared or any(sizes):
                spans = [*intervals.values(), *(span for _, span in results)]
                cp.add_cumulative(spans, needs + sizes, room)
            if any(sizes) and self._results and self._results.at_starts:
                for task, need in zip(tasks, needs, strict=True):
                    pairs = zip(self._sizes, self._results.at_starts[task], strict=True)
                    stored = sum(size[r] * is_held for size, is_held in pairs)
                    own = need if intervals[task].size_expr() else 0  # it may be rounded to nothing
                    cp.add(stored + own <= room).only_enforce_if(self._picks[task][j])
            if is_shared:
                limits.append((held[:, r], capacity))
        return limits

    def add_all_devices(self, intervals: dict[int, IntervalVar]) -> None:
        """The capacities together, against the least that each task holds on any of its devices."""
        table = self._table
        held = [table.held(task, np.array([*self._picks[task]])).min(axis=0) for task in intervals]
        for needs, capacity in zip(np.transpose(held), table.capacity.sum(axis=0), strict=False):
            if needs.sum() > capacity:
                self._cp.add_cumulative(list(intervals.values()), needs.tolist(), int(capacity))

    def add_all_results(self) -> None:
        """Each result is on some device all its life, so all must fit the capacities together."""
        table = self._table
        for r in np.flatnonzero(table.stated.all(axis=0)):
            sizes, capacity = [size[r] for size in self._sizes], int(table.capacity[:, r].sum())
            if self._results and sum(sizes) > capacity:
                self._cp.add_cumulative(self._results.lives, sizes, capacity)

    def _add_items(self, j: int) -> dict[int, IntVar]:
        """For each item that can be kept on a device, a literal that holds if it is."""
        keepers: dict[int, list[int]] = {}
        for task, items in enumerate(self._table.keeps.tolist()):
            for item in items if j in self._picks[task] else ():
                keepers.setdefault(item, []).append(task)
        keepers.pop(len(self._table.sizes) - 1, None)
        there = {}
        for item, tasks in keepers.items():
            there[item] = self._picks[tasks[0]][j]
            if len(tasks) > 1:
                there[item] = self._cp.new_bool_var("")
                self._cp.add_hint(there[item], bool((self._hinted[tasks] == j).any()))
                for task in tasks:
                    self._cp.add_implication(self._picks[task][j], there[item])
        return there
