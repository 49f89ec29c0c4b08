"""The scheduling problem: a task graph on a platform."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxsched.problem.errors import LONGEST_TOTAL, InputError, counted, require_within_limit
from jaxsched.problem.platform import Platform
from jaxsched.problem.topology import depths


class Problem:
    """A validated DAG of `n` tasks and `e` edges, on a platform with `c` device classes.

    Attributes:
        ids: the `n` task ids.
        class_times: `[n, c]` mean times, by `platform.class_names`; `inf` where a task cannot run.
        source: `[e]` the index of each edge's producer.
        target: `[e]` the index of each edge's consumer.
        data: `[e]` what each edge carries.
        depth: `[n]` the number of edges on the longest path into each task.
        notes: what was assumed in reading it, such as a bandwidth.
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
    ) -> None:
        self.ids, self.platform, self.name, self.notes = tuple(ids), platform, name, tuple(notes)
        self.class_times = _frozen(class_times, np.float64)
        self.source, self.target = _frozen(source, np.int64), _frozen(target, np.int64)
        self.data = _frozen(data, np.float64)
        self._validate_tasks()
        self._validate_edges()
        self._validate_total()
        self.depth = depths(self.ids, self.source, self.target)

    @property
    def num_tasks(self) -> int:
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        return len(self.source)

    @property
    def num_devices(self) -> int:
        return len(self.platform)

    @cached_property
    def times(self) -> NDArray[np.float64]:
        """`[n, k]` the time of each task on each device; `inf` where it cannot run."""
        return _frozen(self.class_times[:, self.platform.class_index], np.float64)

    def __repr__(self) -> str:
        sizes = f"{counted(self.num_tasks, 'task')}, {counted(self.num_edges, 'edge')}"
        return f"Problem({self.name!r}, {sizes}, {self.platform})"

    def _repr_svg_(self) -> str:
        from jaxsched.report.plots.dag import graph_picture

        return graph_picture(self, "svg").decode()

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
