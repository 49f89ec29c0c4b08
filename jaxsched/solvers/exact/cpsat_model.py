"""The scheduling problem as a CP-SAT model. Importing this needs OR-Tools."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntervalVar, IntVar, LinearExprT

from jaxsched.host.room import has_room
from jaxsched.host.timing import retime
from jaxsched.problem import Problem, Schedule, check
from jaxsched.problem.bounds.completion import job_ends
from jaxsched.problem.bounds.paths import Margins, is_concurrent, margins
from jaxsched.problem.priority import TIE, rank_order
from jaxsched.solvers.exact.cpsat_clock import Clock
from jaxsched.solvers.exact.cpsat_resources import ResourceConstraints
from jaxsched.solvers.exact.cpsat_results import Task
from jaxsched.solvers.exact.symmetry import alike_devices, by_first_use

Item = TypeVar("Item")


def count_terms(problem: Problem) -> int:
    """Roughly how large the model is, without building it."""
    k = problem.num_devices
    per_edge = 1 if _links_are_free(problem) else k if _links_are_even(problem) else k * k
    resources = problem.resources
    per_option = len(resources.names) + resources.keeps.shape[1] if resources else 1
    results = problem.result_table
    uses = len(results.producer) + 3 * len(results.reader) if results else 0
    return (problem.num_tasks * per_option + uses) * k + problem.num_edges * per_edge


def _links_are_free(problem: Problem) -> bool:
    platform = problem.platform
    moves_data = problem.data.any() and np.isfinite(platform.bandwidth).any()
    return not (moves_data or platform.latency.any())


def _links_are_even(problem: Problem) -> bool:
    platform, apart = problem.platform, ~np.eye(problem.num_devices, dtype=bool)
    return all(len(np.unique(a[apart])) <= 1 for a in (platform.latency, platform.bandwidth))


def _latest_ends(known: Schedule, options: Margins) -> NDArray[np.float64]:
    """`[j]` the last finish that each job can have, in some schedule of least mean completion."""
    problem, platform = known.problem, known.problem.platform
    least = job_ends(problem, options)
    ends = np.zeros(len(least))
    np.maximum.at(ends, problem.jobs.index, known.finish)
    times = options.times.max(axis=1, where=np.isfinite(options.times), initial=0)
    delays = platform.latency.max() + problem.data / platform.bandwidth.min()
    in_turn = problem.release.max() + times.sum() + delays.sum()
    return np.maximum(ends, np.minimum(least + (ends - least).sum(), in_turn) * (1 + TIE))


class Model:
    """The schedules no worse than a known one by its objective. That one is a complete hint.

    Each task picks a *pool*: one device or, with free transfers and no resources, a whole class,
    whose devices are told apart afterwards. Building raises `TimeoutError` after `deadline`.
    """

    def __init__(self, known: Schedule, deadline: float) -> None:
        problem = self._problem = known.problem
        self.cp, self._deadline = cp_model.CpModel(), deadline
        self._by_makespan = known.objective == "makespan"
        self._choose_pools(known, self._add_objective(known, margins(problem)))
        self._tasks: list[Task] = []
        self._intervals: list[dict[int, IntervalVar]] = [{} for _ in self._pools]
        self._busy: dict[int, IntervalVar] = {}  # of the tasks that take time on all pools
        for task, start in enumerate(self._in_time(self.clock.instant(known.start).tolist())):
            self._add_task(task, start)
        self._add_edges()
        self._add_capacities()

    def proven_bound(self, solver: cp_model.CpSolver) -> float:
        """The value of the objective, in the problem's units, that the solver proved unbeatable."""
        total, jobs = solver.best_objective_bound * self.clock.tick, self._problem.jobs
        return total if self._by_makespan else max(total - jobs.arrival.sum(), 0.0) / len(jobs)

    def schedule(self, solver: cp_model.CpSolver) -> Schedule | None:
        """The solver's answer, in real times; `None` if it fits only when rounded."""
        start, finish = np.array([[*map(solver.value, task[:2])] for task in self._tasks]).T
        device = np.zeros(len(start), dtype=np.int64)
        free = [0] * self._problem.num_devices
        for task in np.argsort(start).tolist():
            pool = next(p for p, pick in self._tasks[task].picks.items() if solver.value(pick))
            device[task] = j = min(self._pools[pool], key=free.__getitem__)
            if finish[task] > start[task]:
                free[j] = finish[task]
        if not (self._problem.result_table or has_room(self._problem, device)):
            return None
        timed = retime(self._problem, device, start, finish)
        return None if self._problem.result_table and check(timed) else timed

    def _add_objective(self, known: Schedule, options: Margins) -> Margins:
        """Minimise the sum of the groups' last finishes. A group is a job, or else all tasks.

        Returns the options, with tails that lie within their task's group.
        """
        problem = self._problem
        if self._by_makespan:
            self._group = np.zeros(problem.num_tasks, np.int64)
            least, latest = np.array([known.lower_bound]), np.array([known.makespan])
        else:
            self._group = job = problem.jobs.index
            least, latest = job_ends(problem, options), _latest_ends(known, options)
            if (job[problem.source] != job[problem.target]).any():
                options = replace(options, tail=np.zeros_like(options.tail))
        clock = self.clock = Clock.of(problem, float(latest.max()))
        hints = np.zeros(len(least))
        np.maximum.at(hints, self._group, known.finish)
        self._latest, self._horizons = latest, clock.instant(latest).tolist()
        self._floors = np.minimum(clock.span(least), clock.instant(hints)).tolist()
        ranges = zip(self._floors, self._horizons, clock.instant(hints).tolist(), strict=True)
        self._lasts = [self._integer(*each) for each in ranges]
        self.cp.minimize(sum(self._lasts))
        return options

    def _choose_pools(self, known: Schedule, options: Margins) -> None:
        """Set the pools, which of them each task may pick, and its times and margins there."""
        problem, clock = self._problem, self.clock
        classes = problem.platform.class_index
        # A cumulative constraint would overlook a task that was rounded down to nothing.
        vanishes = (options.times > 0) & (clock.span(options.times) == 0)
        pooled = _links_are_free(problem) and not vanishes.any() and not problem.resources
        pool_of = classes if pooled else np.arange(len(classes))
        self._pools = [np.flatnonzero(pool_of == p).tolist() for p in range(pool_of.max() + 1)]
        columns = classes[[pool[0] for pool in self._pools]]
        self._head, self._size, self._tail = (
            clock.span(a[:, columns]) for a in (options.head, options.times, options.tail)
        )
        self._takes_room = options.times[:, columns] > 0
        latest = self._latest[self._group, None] * (1 + 100 * TIE)
        self._allowed = options.through[:, columns] <= latest
        if problem.resources:
            self._allowed &= np.isfinite(problem.times)
        self._hinted = pool_of[known.device] if pooled else self._break_symmetry(known.device)

    def _break_symmetry(self, device: NDArray) -> NDArray[np.int64]:
        """Keep the first `r` tasks to the first `r` of alike devices; rename the hint's to fit."""
        problem, groups = self._problem, alike_devices(self._problem.platform)
        order = rank_order(problem)
        for group in groups:
            for place, task in enumerate(order[self._allowed[order, group[0]]][: len(group)]):
                self._allowed[task, group[place + 1 :]] = False
        return by_first_use(groups, device[order])[np.argsort(order)]

    def _add_task(self, task: int, hint: int) -> None:
        cp, pools = self.cp, np.flatnonzero(self._allowed[task])
        head, sizes, tail = (a[task, pools].tolist() for a in (self._head, self._size, self._tail))
        picks = {p: self._boolean(p == self._hinted[task]) for p in pools.tolist()}
        cp.add_exactly_one(picks.values())

        def picked(values: list[int]) -> cp_model.LinearExpr | int:
            least = min(values)
            extra = zip(picks.values(), values, strict=True)
            return least + sum((value - least) * pick for pick, value in extra if value > least)

        last_end = self._horizons[self._group[task]] - min(tail)
        start = self._integer(min(head), last_end - min(sizes), hint)
        size: IntVar | int = sizes[0]
        end, hinted = start + size, int(self._hinted[task])
        hinted_size = int(self._size[task, hinted])
        if len(set(sizes)) > 1:
            size = cp.new_int_var_from_domain(cp_model.Domain.from_values(sizes), "")
            cp.add_hint(size, hinted_size)
            cp.add(size == picked(sizes))
            end = self._integer(min(head) + min(sizes), last_end, hint + hinted_size)
        whole = cp.new_interval_var(start, size, end, "")
        if min(sizes) > 0:
            self._busy[task] = whole
        cp.add(start >= picked(head))
        cp.add(end + picked(tail) <= self._lasts[self._group[task]])
        for (pool, pick), time in zip(picks.items(), sizes, strict=True):
            if self._takes_room[task, pool]:
                interval = cp.new_optional_fixed_size_interval_var(start, time, pick, "")
                self._intervals[pool][task] = interval
        self._tasks.append(Task(start, end, picks, hint, hint + hinted_size, hinted))

    def _add_edges(self) -> None:
        problem, platform = self._problem, self._problem.platform
        free, even = _links_are_free(problem), _links_are_even(problem)
        edges = zip(problem.source.tolist(), problem.target.tolist(), problem.data, strict=True)
        for parent, child, data in self._in_time(edges):
            wait = self._tasks[child].start - self._tasks[parent].end
            self.cp.add(wait >= 0)
            if free:
                continue
            if even:
                self._add_transfer(parent, child, wait, self.clock.span(platform.delay(data, 0, 1)))
                continue
            delays = self.clock.span(platform.latency + data / platform.bandwidth)
            self._add_transfer(parent, child, wait, delays[~np.eye(len(delays), dtype=bool)].min())
            receivers = self._tasks[child].picks
            for sender, pick in self._tasks[parent].picks.items():
                row = delays[sender, list(receivers)].tolist()
                delay = cp_model.LinearExpr.weighted_sum(list(receivers.values()), row)
                self.cp.add(wait >= delay).only_enforce_if(pick)

    def _add_transfer(
        self, parent: int, child: int, wait: LinearExprT, delay: NDArray | np.integer
    ) -> None:
        """The child waits at least `delay`, unless it shares its parent's device."""
        if delay == 0:
            return
        together = self._boolean(self._hinted[parent] == self._hinted[child])
        self.cp.add(wait >= int(delay)).only_enforce_if(~together)
        senders, receivers = self._tasks[parent].picks, self._tasks[child].picks
        for pool in sorted(senders.keys() | receivers.keys()):
            if pool in senders and pool in receivers:
                a, b = senders[pool], receivers[pool]
                for clause in ((~together, ~a, b), (~together, a, ~b), (together, ~a, ~b)):
                    self.cp.add_bool_or(clause)
            else:
                self.cp.add_implication(together, ~(senders | receivers)[pool])

    def _add_capacities(self) -> None:
        problem, resources = self._problem, self._problem.resources
        horizon = max(self._horizons)
        shared = resources and ResourceConstraints(self.cp, resources, self._tasks, horizon)
        for pool, devices in enumerate(self._in_time(self._pools)):
            intervals = self._intervals[pool]
            limits: Sequence[tuple[NDArray | int, int]] = ()
            if shared:
                limits = shared.add_device(pool, intervals)
            if intervals and (not resources or resources.least[pool].any()):
                self._limit(list(intervals.values()), len(devices))
                limits = [(1, len(devices))]
            for held, capacity in limits if self._by_makespan else ():
                self._add_load(pool, held, capacity)
        # Redundant: it acts before tasks have picked their pools.
        if len(self._pools) > 1 and (self._allowed.sum(axis=1) > 1).any():
            if shared:
                shared.add_all_results()
            if shared and is_concurrent(problem):
                shared.add_all_devices(self._busy)
            else:
                self._limit(list(self._busy.values()), problem.num_devices)

    def _add_load(self, pool: int, held: NDArray | int, capacity: int) -> None:
        """Redundant, but it shows the linear relaxation that work must be shared."""
        tasks = list(self._intervals[pool])
        picks = [self._tasks[task].picks[pool] for task in tasks]
        load = cp_model.LinearExpr.weighted_sum(picks, (self._size[tasks, pool] * held).tolist())
        idle = int(self._head[tasks, pool].min() + self._tail[tasks, pool].min())
        self.cp.add(load <= capacity * (self._lasts[0] - min(idle, self._floors[0])))

    def _limit(self, intervals: list[IntervalVar], at_once: int) -> None:
        if at_once == 1:
            self.cp.add_no_overlap(intervals)
        else:
            self.cp.add_cumulative(intervals, [1] * len(intervals), at_once)

    def _integer(self, low: int, high: int, hint: int) -> IntVar:
        variable = self.cp.new_int_var(low, high, "")
        self.cp.add_hint(variable, hint)
        return variable

    def _boolean(self, hint: bool) -> IntVar:
        variable = self.cp.new_bool_var("")
        self.cp.add_hint(variable, bool(hint))
        return variable

    def _in_time(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if monotonic() > self._deadline:
                raise TimeoutError
            yield item
