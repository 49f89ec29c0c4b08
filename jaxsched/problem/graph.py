"""The scheduling problem: a task graph on a platform."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import floor, log10
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxsched.notebook import Pictured
from jaxsched.problem.errors import LONGEST_TOTAL, InputError, counted, require_within_limit
from jaxsched.problem.jobs import Jobs, find_jobs
from jaxsched.problem.platform import Platform
from jaxsched.problem.resources import (
    CORES,
    ROUNDING,
    Resources,
    Shared,
    amount_text,
    amounts,
    tabulate,
)
from jaxsched.problem.results import Result, ResultTable, checked_results
from jaxsched.problem.topology import depths


class Problem(Pictured):
    """A validated DAG of `n` tasks and `e` edges, on a platform with `c` device classes.

    Attributes:
        ids: the `n` task ids.
        class_times: `[n, c]` mean times, by `platform.class_names`; `inf` where a task cannot run.
        source: `[e]` the index of each edge's producer.
        target: `[e]` the index of each edge's consumer.
        data: `[e]` what each edge carries.
        depth: `[n]` the number of edges on the longest path into each task.
        notes: what was assumed in reading it, such as a bandwidth.
        needs: `[n]` for each named resource, what a task holds while it runs. Without `cores`,
            each task needs one.
        keeps: likewise, what a task holds on its device for the whole schedule.
        shared: what several tasks keep together.
        results: what tasks make and others read, which takes room in between.
        release: `[n]` the time before which each task cannot start.
        job: each task's job or `None`, as given; `None` if no task names one. See `jobs`.
    """

    def __init__(
        self,
        ids: Sequence[str],
        class_times: ArrayLike,
        source: ArrayLike,
        target: ArrayLike,
        data: ArrayLike,
        platform: Platform,
        name: str = "",
        notes: Sequence[str] = (),
        *,
        needs: Mapping[str, ArrayLike] | None = None,
        keeps: Mapping[str, ArrayLike] | None = None,
        shared: Sequence[Shared] = (),
        results: Sequence[Result] = (),
        release: ArrayLike = 0.0,
        job: Sequence[str | None] | None = None,
    ) -> None:
        self.ids, self.platform, self.name, self.notes = tuple(ids), platform, name, tuple(notes)
        self.class_times = _frozen(class_times, np.float64)
        self.source, self.target = _frozen(source, np.int64), _frozen(target, np.int64)
        self.data = _frozen(data, np.float64)
        self._validate_tasks()
        self._validate_edges()
        self.release, self.job = self._checked_release(release), self._checked_job(job)
        self._validate_total()
        self.depth = depths(self.ids, self.source, self.target)
        self.needs = amounts("needs", needs, self.ids, "task")
        self.keeps = amounts("keeps", keeps, self.ids, "task")
        self.shared = tuple(map(self._checked_shared, shared))
        self.results = checked_results(results, self.ids, (self.source, self.target), self.depth)
        self._validate_fit()

    def replace(self, **changes: Any) -> "Problem":
        """A copy, with some of the constructor's arguments changed."""
        graph = "ids", "class_times", "source", "target", "data", "platform", "name", "notes"
        fields = *graph, "needs", "keeps", "shared", "results", "release", "job"
        return Problem(**{name: getattr(self, name) for name in fields} | changes)

    @property
    def num_tasks(self) -> int:
        """`n`, the length of every array that has an entry for each task."""
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        """`e`, the length of `source`, `target` and `data`."""
        return len(self.source)

    @property
    def num_devices(self) -> int:
        """`k`, the number of the platform's devices, of all classes."""
        return len(self.platform)

    @cached_property
    def times(self) -> NDArray[np.float64]:
        """`[n, k]` the time of each task on each device; `inf` where it cannot run or fit."""
        classes = self.platform.class_index
        times = self.class_times[:, classes]
        for name, capacity in self.platform.capacity.items():
            times[self._alone(name)[:, classes] > capacity * (1 + ROUNDING)] = np.inf
            if self.results and not capacity.all():  # even a task of no time needs some room
                made = ResultTable.of(self.results, [name], self.num_tasks).footprints
                times[(made > 0) & (capacity == 0)] = np.inf
        return _frozen(times, np.float64)

    @cached_property
    def resources(self) -> Resources | None:
        """Needs, keeps and capacities as tables.

        `None` if each device runs one task at a time, and nothing can run short.
        """
        if not self.platform.capacity:
            return None
        table = self.tabulate()
        return table if CORES in self.platform.capacity or table.names != (CORES,) else None

    def tabulate(self, every: bool = False) -> Resources:
        """The amounts as tables: of the resources that can run short, or of `every` stated one."""
        capacity = {CORES: np.full(self.num_devices, np.inf)} | self.platform.capacity
        given = capacity, self.needs, self.keeps, self.shared, self.results, self.num_tasks
        return tabulate(*given, self.has_releases or self.job is not None, every)

    @property
    def result_table(self) -> ResultTable | None:
        """The results that can make a resource run short; `None` if there are none."""
        return self.resources.results if self.resources else None

    @cached_property
    def jobs(self) -> Jobs:
        """Each task's job and each job's arrival. Unnamed jobs are the connected components."""
        return find_jobs(self.ids, self.job, self.release, self.source, self.target)

    @property
    def has_releases(self) -> bool:
        """Whether some task cannot start at time 0 because of its release."""
        return bool(self.release.any())

    @cached_property
    def origin(self) -> float:
        """The first arrival: the earliest release of a task that needs no other.

        Nothing can run before it, so every ratio, share and deadline counts time from here.
        """
        return float(self.release[self.depth == 0].min())

    @property
    def from_origin(self) -> "Problem":
        """The same problem on a clock that shows 0 at `origin`.

        Releases may be stamps from a log, beside which a tolerance or float32 would lose tasks.
        """
        return self._shifted if self.origin else self

    def origin_of(self, objective: str) -> float:
        """What to subtract from an objective's value, so that it counts from the first arrival."""
        return self.origin if objective == "makespan" else 0.0

    def shift_of(self, objective: str) -> float:
        """What turns an objective's value on `from_origin` into its value on this problem.

        For the mean completion that is 0, unless a job arrives with a release that no task can use.
        """
        if objective == "makespan" or not self.origin:
            return self.origin
        lead = self.from_origin.jobs.arrival - (self.jobs.arrival - self.origin)
        return float(lead.mean() if abs(lead).max() > np.spacing(self.release.max()) else 0)

    @cached_property
    def _shifted(self) -> "Problem":
        # A stamp such as 1800000000.1 is stored with an error of 1e-7. Rounding that away gives
        # the same releases, and so the same ties, wherever the file's clock began.
        since, error = np.maximum(self.release - self.origin, 0), np.spacing(self.release.max())
        decimal = since.round(min(floor(-log10(2 * error)), 22))
        return self.replace(release=np.where(abs(decimal - since) <= error, decimal, since))

    def __repr__(self) -> str:
        sizes = f"{counted(self.num_tasks, 'task')}, {counted(self.num_edges, 'edge')}"
        return f"Problem({self.name!r}, {sizes}, {self.platform})"

    def _validate_tasks(self) -> None:
        if not self.ids:
            raise InputError("there are no tasks")
        require_within_limit("tasks", self.num_tasks)
        task, count = Counter(self.ids).most_common(1)[0]
        if count > 1:
            raise InputError(f"task id {task!r} is used {count} times")
        classes, times = self.platform.class_names, self.class_times
        if times.shape != (self.num_tasks, len(classes)):
            wanted = f"{counted(self.num_tasks, 'task')} by {counted(len(classes), 'device class')}"
            raise InputError(f"the times have shape {times.shape}, not {wanted}")
        if not (times >= 0).all():
            i, c = np.argwhere(~(times >= 0))[0]
            place = f"task {self.ids[i]!r} has time {times[i, c]:g} on {classes[c]}"
            raise InputError(f"{place}; a time must be a number, 0 or more")
        if not (runs := np.isfinite(times).any(axis=1)).all():
            task, have = self.ids[int(np.argmin(runs))], ", ".join(classes)
            raise InputError(f"no device can run task {task!r}: it has no time for {have}")

    def _validate_edges(self) -> None:
        if self.source.ndim != 1 or not self.source.shape == self.target.shape == self.data.shape:
            raise InputError("the edges' source, target and data must be lists of one length")
        require_within_limit("edges", self.num_edges)
        for ends in (self.source, self.target):
            if (outside := (ends < 0) | (ends >= self.num_tasks)).any():
                edge, last = int(np.argmax(outside)), self.num_tasks - 1
                raise InputError(f"edge {edge} names task {ends[edge]}; tasks are 0 to {last}")
        if not (good := np.isfinite(self.data) & (self.data >= 0)).all():
            edge = int(np.argmin(good))
            place = f"{self._edge_name(edge)} has data {self.data[edge]:g}"
            raise InputError(f"{place}; data must be a finite number, 0 or more")
        pairs = self.source * self.num_tasks + self.target
        order = np.argsort(pairs)
        if (repeated := np.diff(pairs[order]) == 0).any():
            raise InputError(f"{self._edge_name(int(order[np.argmax(repeated)]))} is given twice")

    def _checked_release(self, release: ArrayLike) -> NDArray[np.float64]:
        try:
            times = _frozen(np.broadcast_to(release, self.num_tasks), np.float64)
        except (TypeError, ValueError):
            raise InputError("release must be one number, or one for each task") from None
        if not (good := (times >= 0) & (times <= LONGEST_TOTAL)).all():
            place = f"task {self.ids[good.argmin()]!r} has release {times[good.argmin()]:g}"
            raise InputError(f"{place}; a release must be a finite number, 0 or more")
        return times

    def _checked_job(self, job: Sequence[str | None] | None) -> tuple[str | None, ...] | None:
        if job is not None and (isinstance(job, str) or len(job) != self.num_tasks):
            raise InputError("job must list a name, or None, for each task")
        if job is None or all(name is None for name in job):
            return None
        return tuple(None if name is None else str(name) for name in job)

    def _checked_shared(self, shared: Shared) -> Shared:
        name, keeps, tasks = shared
        if not len(tasks) or not 0 <= min(tasks) <= max(tasks) < self.num_tasks:
            raise InputError(f"shared {name!r} must name tasks from 0 to {self.num_tasks - 1}")
        sizes = {r: float(size[0]) for r, size in amounts("keeps", keeps, [name], "shared").items()}
        return Shared(name, sizes, tuple(sorted(set(map(int, tasks)))))

    def _alone(self, resource: str) -> NDArray[np.float64]:
        """`[n, c]` what each task takes of a device that it has to itself.

        Where it takes no time, it holds none of its needs, and no result for any length of time.
        """
        kept = np.zeros(self.num_tasks) + self.keeps.get(resource, 0)
        for _, keeps, tasks in self.shared:
            kept[list(tasks)] += keeps.get(resource, 0)
        needs = self.needs.get(resource, np.full(self.num_tasks, float(resource == CORES)))
        if self.results:
            needs = needs + ResultTable.of(self.results, [resource], len(needs)).footprints[:, 0]
        return kept[:, None] + needs[:, None] * (self.class_times > 0)

    def _validate_fit(self) -> None:
        capacity = self.platform.capacity
        sizes = *(each.keeps for each in self.shared), *(each.size for each in self.results)
        require_within_limit("resources", len({*capacity}.union(self.needs, self.keeps, *sizes)))
        if not capacity or (fits := np.asarray(np.isfinite(self.times).any(axis=1))).all():
            return
        # A result that is too large by itself is the plainest cause, so the largest is looked for.
        touched = [each for each in self.results if not fits[[each.producer, *each.readers]].all()]
        task = int(fits.argmin())
        if largest := max(touched, key=self._greatest_share, default=None):
            task = next(i for i in (largest.producer, *largest.readers) if not fits[i])
        runs = np.isfinite(self.class_times[task, self.platform.class_index])
        wanted = {name: self._alone(name)[task, self.platform.class_index] for name in capacity}
        with np.errstate(divide="ignore", invalid="ignore"):
            over = np.nan_to_num([wanted[name] / capacity[name] for name in capacity])
        device = min(np.flatnonzero(runs), key=over.max(axis=0).__getitem__)
        name = list(capacity)[over[:, device].argmax()]
        cause = ""
        if largest and (size := largest.size.get(name)):
            cause = f", of which the result {largest.name!r} is {amount_text(name, size)}"
        raise InputError(
            f"task {self.ids[task]!r} fits on no device: it takes "
            f"{amount_text(name, wanted[name][device])}{cause}, and the nearest fit, "
            f"{self.platform.names[device]!r}, has {amount_text(name, capacity[name][device])}"
        )

    def _greatest_share(self, result: Result) -> float:
        """Of the largest capacity that a device states, over the resources."""
        capacity = self.platform.capacity.items()
        most = {name: float(each[np.isfinite(each)].max()) or 1.0 for name, each in capacity}
        return max(result.size.get(name, 0) / amount for name, amount in most.items())

    def _validate_total(self) -> None:
        """Each number may be finite, and yet a makespan not."""
        longest = np.where(np.isfinite(self.class_times), self.class_times, 0).max(axis=1)
        with np.errstate(over="ignore"):
            delays = self.platform.latency.max() + self.data / self.platform.bandwidth.min()
            if longest.sum() + delays.sum() <= LONGEST_TOTAL:
                return
        if longest.max() >= delays.max(initial=0):
            cause = f"task {self.ids[longest.argmax()]!r} takes {longest.max():g}"
            advice = "choose a larger unit, and give no time where a task cannot run"
        else:
            cause = f"{self._edge_name(int(delays.argmax()))} takes up to {delays.max():g}"
            advice = "check its data, the bandwidth and the latency"
        raise InputError(f"the times add up to more than {LONGEST_TOTAL:g}: {cause}; {advice}")

    def _edge_name(self, edge: int) -> str:
        return f"edge {self.ids[self.source[edge]]!r} -> {self.ids[self.target[edge]]!r}"


def _frozen(values: ArrayLike, dtype: type) -> NDArray:
    array: NDArray = np.array(values, dtype=dtype)
    array.flags.writeable = False
    return array
