"""A recorded program, and the task graph that follows from its reads and writes."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxsched.formats.files import FilePath
from jaxsched.formats.graphs.build import DEFAULT_CPUS, build, overrides
from jaxsched.formats.graphs.measured import MeasuredTimes, read_measured
from jaxsched.formats.graphs.parsed import Operation, ParsedGraph
from jaxsched.formats.graphs.roofline import DEVICE_LINKS
from jaxsched.formats.platforms.capacity import Capacity
from jaxsched.formats.platforms.hardware import Devices, Hardware
from jaxsched.problem import Problem
from jaxsched.problem.errors import require_within_limit
from jaxsched.runtime.executor.memory import Pool
from jaxsched.runtime.graph.boxes import Box, BoxMap, volume
from jaxsched.runtime.graph.buffers import Buffer, Region
from jaxsched.runtime.graph.tasks import Submitter, Task, kind_of, unwritten


@dataclass(slots=True)
class _Uses:
    """The last task that wrote some elements, and those that have read them since."""

    writer: int | None
    readers: list[int]

    def copy(self) -> "_Uses":
        return _Uses(self.writer, self.readers.copy())

    def state(self) -> Hashable:
        return self.writer, tuple(self.readers)


class Program(Submitter):
    """Tasks that are recorded now, to be scheduled and run later, any number of times.

    Attributes:
        tasks: in the order they came. A repeated name gets `#2`, `#3` and so on.
        parents: for each task, the bytes that it needs from each task it must wait for.
        buffers: those that the tasks name.
        pool: the memory of its last run, which the next one reuses.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.tasks: list[Task] = []
        self.parents: list[dict[int, int]] = []
        self.buffers: dict[Buffer, BoxMap[_Uses]] = {}
        self.pool = Pool()
        self._names: Counter[str] = Counter()
        self._edges = 0

    def problem(
        self,
        devices: Devices | None = None,
        *,
        bandwidth: ArrayLike | None = None,
        latency: ArrayLike | None = None,
        platform: FilePath | None = None,
        times: MeasuredTimes | None = None,
        pinned: bool = False,
        capacity: Capacity | None = None,
    ) -> Problem:
        """The task graph, without running anything. The options are those of `jaxsched.load`.

        Args:
            times: seconds by task name or kind. Other times are estimated from flops and bytes.
            pinned: let a task that has a home run nowhere else.
        """
        parsed = ParsedGraph(self.name, DEVICE_LINKS)
        parsed.hardware = Hardware(DEFAULT_CPUS)
        for task, parents in zip(self.tasks, self.parents, strict=True):
            moved = sum(region.bytes for region in task.regions + task.updates)
            inputs = ((self.tasks[parent].name, data) for parent, data in parents.items())
            operation = Operation(kind_of(task.name), task.flops, moved)
            parsed.add_operation(task.name, operation, inputs, self.name or "the program")
        options = overrides(devices, bandwidth, latency, platform, capacity)
        problem = build(parsed, options, read_measured(times), origin=self.name)
        return self.pin(problem) if pinned else problem

    def pin(self, problem: Problem) -> Problem:
        """This program's problem with tasks kept at home. Each device becomes its own class."""
        times, old = problem.times.copy(), problem.platform
        for row, task in zip(times, self.tasks, strict=True):
            if task.home is not None:
                row[np.arange(len(old)) != task.home % len(old)] = np.inf
        return problem.replace(class_times=times, platform=old.replace(classes=old.names))

    def __repr__(self) -> str:
        return f"Program({self.name!r}, {len(self.tasks)} tasks, {self._edges} edges)"

    def _add(self, tasks: list[Task]) -> None:
        require_within_limit("tasks", len(self.tasks) + len(tasks))
        require_within_limit("edges", self._edges)
        for task in tasks:  # first, so that a refused task leaves no trace
            for region in task.reads + task.updates:
                for box, uses in () if region.buffer.has_data else self._cover(region):
                    if uses.writer is None:
                        raise unwritten(f"task {task.name!r}", region.buffer.spell(box))
        for task in tasks:
            task.name = self._unique(task.name)
            self.parents.append(self._link(task, len(self.tasks)))
            self.tasks.append(task)
            self._edges += len(self.parents[-1])

    def _link(self, task: Task, index: int) -> dict[int, int]:
        parents: dict[int, int] = {}
        for region in task.reads + task.updates:
            for box, uses in self._cover(region):
                if index not in uses.readers[-1:]:
                    uses.readers.append(index)
                    if uses.writer is not None:
                        data = volume(box) * region.buffer.dtype.itemsize
                        parents[uses.writer] = parents.get(uses.writer, 0) + data
        for region in task.updates + task.writes:
            for _, uses in self._cover(region):
                # Readers come after the writer, so waiting for them is enough.
                writers = [] if uses.writer is None else [uses.writer]
                for earlier in uses.readers or writers:
                    if earlier != index:
                        parents.setdefault(earlier, 0)
                uses.writer, uses.readers = index, []
        return parents

    def _cover(self, region: Region) -> list[tuple[Box, _Uses]]:
        if not region.size:
            return []
        if region.buffer not in self.buffers:
            self.buffers[region.buffer] = BoxMap(region.buffer.box, _Uses(None, []))
        return self.buffers[region.buffer].cover(region.box)

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else self._unique(f"{name}#{self._names[name]}")
