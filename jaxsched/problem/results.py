"""Results: what a task makes and others read, which takes room on the devices in between."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from operator import index
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.errors import InputError
from jaxsched.problem.topology import group_edges

PRODUCERS_AT_ONCE = 4096  # in the search for paths, which keeps that many bits for each task


class Result(NamedTuple):
    """Something that a task makes, such as a tensor or a file.

    Its producer's device holds it from the producer's start until its last reader, anywhere, has
    finished. Any other device holds a copy from the start of its first reader there to the finish
    of its last one there. With no readers it is an output, and is held to the end.

    Attributes:
        producer: the index of the task that makes it.
        readers: the indices of the tasks that read it. Each follows the producer in the graph.
        size: its amount of each resource.
    """

    name: str
    producer: int
    readers: Sequence[int]
    size: Mapping[str, float]


class Spans(NamedTuple):
    """When results are on devices: one entry for each result and each device that holds it."""

    result: NDArray[np.int64]
    device: NDArray[np.int64]
    begin: NDArray[np.float64]
    end: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class ResultTable:
    """The `m` results of `tasks` tasks as arrays, over the `r` columns of a `Resources`.

    Attributes:
        sizes: `[m, r]`.
        producer: `[m]`.
        read: `[u]` the result of each read, rising.
        reader: `[u]` the task of each read.
    """

    tasks: int
    names: tuple[str, ...]
    sizes: NDArray
    producer: NDArray[np.int64]
    read: NDArray[np.int64]
    reader: NDArray[np.int64]

    @classmethod
    def of(cls, results: Sequence[Result], resources: Sequence[str], tasks: int) -> "ResultTable":
        """Of these results, with a column for each of the named resources."""
        sizes = [[each.size.get(name, 0.0) for name in resources] for each in results]
        counts = np.array([len(each.readers) for each in results], np.int64)
        return cls(
            tasks,
            tuple(each.name for each in results),
            np.array(sizes, np.float64).reshape(len(results), len(resources)),
            np.array([each.producer for each in results], np.int64),
            np.repeat(np.arange(len(results)), counts),
            np.fromiter(chain.from_iterable(each.readers for each in results), np.int64),
        )

    def with_sizes(self, sizes: NDArray) -> "ResultTable":
        """The same results with other `[m, ...]` sizes."""
        return replace(self, sizes=sizes)

    @cached_property
    def readers(self) -> list[list[int]]:
        """The tasks that read each result."""
        return _grouped(self.read, self.reader, len(self.names))

    @cached_property
    def inputs(self) -> list[list[int]]:
        """The results that each task reads."""
        return _grouped(self.reader, self.read, self.tasks)

    @cached_property
    def outputs(self) -> list[list[int]]:
        """The results that each task makes."""
        return _grouped(self.producer, np.arange(len(self.names)), self.tasks)

    @cached_property
    def footprints(self) -> NDArray:
        """`[n, r]` all that each task reads and makes, which its device holds while it runs."""
        total = np.zeros((self.tasks, self.sizes.shape[1]), self.sizes.dtype)
        np.add.at(total, self.producer, self.sizes)
        np.add.at(total, self.reader, self.sizes[self.read])
        return total

    def spans(self, device: NDArray, start: NDArray, finish: NDArray) -> Spans:
        """Where and when results are held under a schedule's `[n]` arrays. Outputs end at `inf`."""
        count, devices = len(self.names), int(device.max()) + 1
        last = np.where(np.bincount(self.read, minlength=count), -np.inf, np.inf)
        np.maximum.at(last, self.read, finish[self.reader])
        away = device[self.reader] != device[self.producer[self.read]]
        tasks = self.reader[away]
        copies, copy = np.unique(self.read[away] * devices + device[tasks], return_inverse=True)
        begin, end = np.full(len(copies), np.inf), np.full(len(copies), -np.inf)
        np.minimum.at(begin, copy, start[tasks])
        np.maximum.at(end, copy, finish[tasks])
        return Spans(
            np.concatenate([np.arange(count), copies // devices]),
            np.concatenate([device[self.producer], copies % devices]),
            np.concatenate([start[self.producer], begin]),
            np.concatenate([last, end]),
        )


def checked_results(
    results: Iterable[Result], ids: Sequence[str], edges: tuple[NDArray, NDArray], depth: NDArray
) -> tuple[Result, ...]:
    """`results` with sorted readers and plain numbers, or an `InputError` that names the fault."""
    checked: dict[str, Result] = {}
    for result in map(_plain, results):
        tasks = result.producer, *result.readers
        if not 0 <= min(tasks) <= max(tasks) < len(ids):
            raise InputError(f"result {result.name!r} must name tasks from 0 to {len(ids) - 1}")
        if result.producer in result.readers:
            task = ids[result.producer]
            raise InputError(f"task {task!r} makes the result {result.name!r}, so cannot read it")
        if checked.setdefault(result.name, result) is not result:
            raise InputError(f"the result name {result.name!r} is used more than once")
    if checked:
        table = ResultTable.of(list(checked.values()), (), len(ids))
        if (stray := _stray_read(table, *edges, depth)) is not None:
            result = checked[table.names[table.read[stray]]]
            raise InputError(
                f"task {ids[table.reader[stray]]!r} reads the result {result.name!r}, but does not "
                f"follow its producer {ids[result.producer]!r}; add an edge between them"
            )
    return tuple(checked.values())


def _plain(result: Result) -> Result:
    try:
        name, producer, readers, size = result
        amounts = {str(resource): float(amount) for resource, amount in size.items()}
        plain = Result(str(name), index(producer), tuple(sorted(set(map(index, readers)))), amounts)
    except (AttributeError, TypeError, ValueError):
        form = "Result(name, producer's index, readers' indices, {resource: amount})"
        raise InputError(f"a result must be {form}, not {result!r}") from None
    for resource, amount in amounts.items():
        if not 0 <= amount < np.inf:
            place = f"result {plain.name!r} has size {amount:g} of {resource}"
            raise InputError(f"{place}; an amount must be a finite number, 0 or more")
    return plain


def _stray_read(table: ResultTable, source: NDArray, target: NDArray, depth: NDArray) -> int | None:
    """A read whose task has no path from the producer, if there is one.

    Most readers are the producer's children. For the others, each producer gets a bit that is
    passed down all edges, since a search from each would be quadratic in a backward pass.
    """
    n, producer = table.tasks, table.producer[table.read]
    far = np.flatnonzero(~np.isin(producer * n + table.reader, source * n + target))
    producers, number = np.unique(producer[far], return_inverse=True)
    by_depth = np.argsort(depth[source], kind="stable")
    for first in range(0, len(producers), PRODUCERS_AT_ONCE):
        own = [0] * n
        for bit, task in enumerate(producers[first : first + PRODUCERS_AT_ONCE].tolist()):
            own[task] = 1 << bit
        reached = own.copy()
        for parent, child in zip(source[by_depth].tolist(), target[by_depth].tolist(), strict=True):
            reached[child] |= reached[parent]
        for read in far[(first <= number) & (number < first + PRODUCERS_AT_ONCE)].tolist():
            if not reached[table.reader[read]] & own[producer[read]]:
                return int(read)
    return None


def _grouped(keys: NDArray, values: NDArray, count: int) -> list[list[int]]:
    order, offsets = group_edges(keys, count)
    flat = values[order].tolist()
    return [flat[first:end] for first, end in pairwise(offsets.tolist())]
