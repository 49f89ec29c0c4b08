"""The part of a run that a compiled rule is shown: the jobs that have arrived and are not over."""

from collections.abc import Collection
from math import inf
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxsched.env.limits import LONGEST, MOST_UNITS
from jaxsched.integrations.dispatcher.compiled.table import Bucket, table_type
from jaxsched.integrations.dispatcher.run import Run
from jaxsched.integrations.dispatcher.submission import FINISHED, RUNNING, Submission, Task
from jaxsched.problem.errors import LIMITS
from jaxsched.problem.priority import priority_order

# In mean task times. Up to here, float32 tells moments apart to 1e-4 of a task.
LONGEST_CLOCK = 1024
# A policy takes the mean task time to be 1. New jobs may move it by this factor, either way.
MOST_DRIFT = 2

# For each problem, the tasks and the edges that are shown. A slice stands for all.
Shown = dict[Submission, tuple[Any, Any]]


def shown_of(run: Run) -> tuple[Shown, int, int]:
    """What a rule may see of the run now, and how many tasks and edges that is."""
    shown: Shown = {}
    tasks = edges = 0
    waiting = set(run.waiting_for_room)
    for work in run.live.values():
        visible, problem = work.visible(run.now), work.problem
        if work in waiting:
            continue
        if visible is None:
            shown[work] = slice(None), slice(None)
            tasks, edges = tasks + problem.num_tasks, edges + problem.num_edges
        elif visible.any():
            inside = visible[problem.source] & visible[problem.target]
            shown[work] = own = np.flatnonzero(visible), np.flatnonzero(inside)
            tasks, edges = tasks + len(own[0]), edges + len(own[1])
    return shown, tasks, edges


class Window:
    """A table with a row for each task. A task stays in its row, so that a program can follow it.

    A new job is written into the rows of jobs that are over. Until then, those stay in the table as
    finished tasks. The window has a clock and a unit of time of its own.
    """

    def __init__(self, run: Run, shown: Shown, bucket: Bucket, cv: NDArray) -> None:
        self.bucket, self._run, self._began = bucket, run, run.now
        self._record = record = np.zeros((), table_type(bucket))
        self._table = SimpleNamespace(**{name: record[name] for name in record.dtype.names or ()})
        best = [work.times[tasks].min(axis=1) for work, (tasks, _) in shown.items()]
        self._scale, n = float(np.concatenate(best).mean()), bucket.tasks
        self._rows: dict[Submission, NDArray] = {}  # each task's row, or -1
        self._owner, self._is_free = np.empty(n, object), np.ones(n, bool)
        self._rank, self._best, self._arrival = np.zeros((3, n))
        self._task, self._depth, self._age, self._job = np.zeros((4, n), np.int64)
        self._write_devices(cv)
        self._write(shown, shown)
        in_progress = [self.row_of(*task) for task in (*run.running, *run.queued)]
        self._table.in_progress[: len(in_progress)] = in_progress
        self._table.num_in_progress[...] = len(in_progress)

    def append(self, shown: Shown, released: Collection[Submission]) -> bool:
        """Write the problems that have `released` tasks. False if it takes a new window now."""
        self._write(shown, released)
        return 1 / MOST_DRIFT < self._best[~self._is_free].mean() < MOST_DRIFT

    @property
    def table(self) -> bytes:
        """A record of `table_type`, as the latest writing left it."""
        return self._record.tobytes()

    @property
    def clock(self) -> float:
        """The present time. With jobs it begins at 1, after the arrivals."""
        return (self._run.now - self._began) / self._scale + self.bucket.arrivals

    @property
    def is_precise(self) -> bool:
        """Whether the clock still tells moments apart in float32."""
        return self.clock < LONGEST_CLOCK

    @property
    def queue_lengths(self) -> list[int]:
        """Those of all the padded devices; none without queues."""
        lengths = self._run.room.queue_lengths.tolist() if self.bucket.queue else []
        return lengths and lengths + [0] * (self.bucket.devices - len(lengths))

    def row_of(self, work: Submission, task: int) -> int:
        return int(self._rows[work][task])

    def task_in(self, row: int) -> Task:
        return self._owner[row], int(self._task[row])

    def legal(self) -> NDArray[np.bool_]:
        """`[n, k]` where the task in each row can start or be queued now."""
        legal, room = np.zeros(self.bucket[:2], bool), self._run.room
        for work, rows in self._rows.items() if room.vacant.any() else ():
            if work.ready:
                tasks = np.array(sorted(work.ready))
                legal[rows[tasks], : len(room.up)] = room.assignable(work, tasks)
        return legal

    def _write(self, shown: Shown, released: Collection[Submission]) -> None:
        table, is_stale = self._table, np.zeros(self.bucket.tasks, bool)
        for work in list(self._rows):
            if work in released:
                is_stale[self._rows[work][self._rows[work] >= 0]] = True
            self._free_rows(work, shown)
        ends = table.source[: table.num_edges], table.target[: table.num_edges]
        is_stale |= self._is_free
        edges = np.flatnonzero(~(is_stale[ends[0]] | is_stale[ends[1]]))
        columns: list[Any] = [(table.source[edges], table.target[edges], table.data[edges])]
        table.is_written[:], table.time[...] = False, self.clock
        for work, (tasks, inside) in shown.items():
            if work in released or work not in self._rows:
                columns.append(self._write_problem(work, tasks, inside))
        self._link(*map(np.concatenate, zip(*columns, strict=True)))
        if self.bucket.arrivals:
            self._write_jobs()
        if self.bucket.keeps:
            self._write_keeps()

    def _free_rows(self, work: Submission, shown: Shown) -> None:
        """Those of a problem's tasks that are not shown any more."""
        tasks = shown[work][0] if work in shown else []
        if not isinstance(tasks, slice):
            rows, kept = self._rows.pop(work), np.full(len(work.ids), -1)
            kept[tasks] = rows[tasks]
            self._is_free[rows[rows != kept]] = True
            if work in shown:
                self._rows[work] = kept

    def _write_problem(self, work: Submission, tasks: Any, edges: Any) -> tuple[NDArray, ...]:
        """Write some tasks, the new ones into free rows. Returns the columns of the edges."""
        table, problem, k = self._table, work.problem, work.problem.num_devices
        index = np.arange(problem.num_tasks)[tasks]
        row_of = self._rows.setdefault(work, np.full(problem.num_tasks, -1))
        is_new = row_of[tasks] < 0
        row_of[index[is_new]] = self._is_free.nonzero()[0][: np.count_nonzero(is_new)]
        self._is_free[rows := row_of[tasks]] = False
        self._owner[rows], self._task[rows], self._depth[rows] = work, index, problem.depth[tasks]
        first, job = work.number * LIMITS["tasks"], work.job[tasks]
        self._age[rows], self._job[rows] = first + index, first + job
        self._rank[rows], self._arrival[rows] = work.rank[tasks], work.arrival[job]
        table.times[rows, :k] = times = self._scaled(work.times[tasks])
        table.rank[rows], self._best[rows] = self._scaled(work.rank[tasks]), times.min(axis=1)
        table.num_tasks[...] = max(int(table.num_tasks), int(rows.max()) + 1)
        if self.bucket.resources:
            table.needs[rows] = self._rounded_down(work.claim.resources.needs[tasks])
        # A release that is still to come, or a parent out of sight, is a parent that never ends.
        table.num_parents[rows] = table.pending[rows] = work.pending[tasks]
        table.device[rows], table.is_written[rows] = work.device[tasks], True
        table.given[rows] = table.start[rows] = table.finish[rows] = table.arrival[rows] = 0
        source, target = problem.source[edges], problem.target[edges]
        if work.device.max() >= 0:
            finished = np.bincount(target[work.status[source] == FINISHED], minlength=len(row_of))
            table.num_parents[rows] += finished[tasks]
            self._write_progress(work, tasks, rows, is_new)
        return row_of[source], row_of[target], self._scaled(problem.data[edges] * self._slowest)

    def _write_progress(self, work: Submission, tasks: Any, rows: NDArray, is_new: NDArray) -> None:
        table, status = self._table, work.status[tasks]
        table.arrival[rows, : work.problem.num_devices] = self._scaled(work.fetch[tasks])
        given = np.minimum(work.queued[tasks], work.assigned[tasks])
        moments = np.array([given, work.start[tasks], work.end[tasks]])
        moments = (moments - self._began) / self._scale + self.bucket.arrivals
        table.given[rows], table.start[rows] = moments[:2] * (work.device[tasks] >= 0)
        table.finish[rows] = moments[2] * (status == FINISHED)
        table.is_written[rows] = is_new | (status != RUNNING)

    def _link(self, source: NDArray, target: NDArray, data: NDArray) -> None:
        """Order the tasks by rank, and list these edges in the order of their producers."""
        table, n, count, e = self._table, self.bucket.tasks, int(self._table.num_tasks), len(source)
        oldest = np.argsort(self._age[:count], kind="stable")  # they win ties
        table.order[:count] = oldest[priority_order(self._rank[oldest], self._depth[oldest])]
        table.position[table.order] = np.arange(n)
        listed = np.argsort(table.position[source].astype(np.int64) * n + target)
        for column, values in ((table.source, source), (table.target, target), (table.data, data)):
            column[:e], column[e:] = values[listed], 0
        table.num_edges[...], table.num_children[:] = e, np.bincount(source, minlength=n)
        ends = np.cumsum(table.num_children[table.order])
        table.first_edge[:] = ends[table.position] - table.num_children
        table.lower_bound[...] = self._best.sum() / table.num_devices

    def _write_jobs(self) -> None:
        """Only the order of arrivals matters. They lie below 1, where the clock begins."""
        table, count = self._table, int(self._table.num_tasks)
        _, first, table.job[:count] = np.unique(self._job[:count], True, True)
        arrival = self._arrival[first]
        table.job_arrival[:] = inf
        table.job_arrival[: len(first)] = np.searchsorted(np.sort(arrival), arrival) / len(first)

    def _write_devices(self, cv: NDArray) -> None:
        """What no new job changes, and the padding."""
        table, run, n = self._table, self._run, self.bucket.tasks
        platform, room, k = run.platform, run.room, len(run.platform)
        table.times[:], table.ratios[:], table.cores[:] = inf, inf, 1
        table.device[:], table.device_class[:], table.order[:], table.job[:] = -1, -1, range(n), n
        table.scale[...], table.num_devices[...] = min(self._scale, LONGEST), k
        self._slowest = (1 / platform.bandwidth).max()
        table.latency[:k, :k] = self._scaled(platform.latency)
        table.slowness[:k, :k] = 1 / platform.bandwidth / (self._slowest or 1)
        table.device_class[:k], table.cv[:k], table.is_up[:k] = platform.class_index, cv, room.up
        table.ratios[:k] = np.where(np.isnan(run.ratios), inf, np.minimum(run.ratios, LONGEST))
        if self.bucket.resources:
            self._largest = largest = np.where(room.stated, room.capacity, 0).max(axis=0)
            self._unit = 2.0 ** np.ceil(np.log2(np.where(largest > 0, largest, 1) / MOST_UNITS))
            table.least[:k], table.capacity[:k] = room.least, self._rounded_up(room.capacity)
            table.cores[:k] = np.where(room.alone, 1, room.capacity[:, 0])

    def _write_keeps(self) -> None:
        table, room, k, count = self._table, self._run.room, len(self._run.platform), 0
        no_item = len(table.sizes) - 1
        table.keeps[:], table.reserved[:], table.sizes[:], table.users[:] = no_item, -1, 0, 0
        for work, kept in room.keepers.items():
            if work in self._rows and kept.reserved is not None:
                tasks = np.flatnonzero(self._rows[work] >= 0)
                rows, own = self._rows[work][tasks], kept.resources.keeps[tasks]
                items = np.unique(own[is_real := own < len(kept.resources.sizes) - 1])
                places = np.where(is_real, count + np.searchsorted(items, own), no_item)
                table.keeps[rows, : own.shape[1]] = places
                table.reserved[rows] = kept.reserved[tasks]
                table.sizes[count:][: len(items)] = self._rounded_down(kept.resources.sizes[items])
                table.users[count:][: len(items), :k] = kept.keepers[items]
                count += len(items)
        table.room[:k] = self._rounded_up(room.unreserved)
        table.peak[:k] = self._rounded_down(room.peak * room.stated)

    def _scaled(self, times: NDArray) -> NDArray:
        return np.where(times < inf, np.minimum(times / self._scale, LONGEST), inf)

    # Amounts are in whole units, rounded so that all that fits still does. So a rule may propose a
    # start that does not quite fit, and the run's `room` checks each one again.

    def _rounded_down(self, amounts: NDArray) -> NDArray:
        return (np.minimum(amounts, self._largest) / self._unit).astype(int)

    def _rounded_up(self, amounts: NDArray) -> NDArray:
        room = self._run.room
        return np.where(room.stated, np.ceil(amounts / self._unit), room.least).astype(int)
