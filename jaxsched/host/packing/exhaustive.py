"""Every order and assignment of a small problem, to find one that fits or prove that none does.

A *step* runs one task after some set of others. Orders are the paths of steps from the empty set
to the full one. What a device holds during a step depends only on which tasks it has, and more
tasks never hold less. So the search gives out the tasks one by one, strikes out the steps that
overfill a device, and turns back when no path is left. Sets of tasks and of steps are bit masks.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.orders import Graph
from jaxsched.host.packing.turns import FULL, SafeOrder, share_of_capacity, tables

MOST_TASKS = 62  # the bits of a mask
MOST_STEPS = 25_000  # twelve tasks with no edges have 24,576
MOST_WORK = 10_000_000  # in steps looked at, and not seconds, so that the answer repeats


class TooLarge(Exception):
    """The search would take too long."""


def search_exhaustively(graph: Graph, preferred: NDArray) -> SafeOrder | None:
    """An order that fits, or `None` if there is none. Tasks try their `preferred` device first.

    Raises:
        TooLarge: if the search gives up.
    """
    if len(preferred) > MOST_TASKS:
        raise TooLarge
    return _Search(graph, preferred.tolist()).run()


def _mask(tasks: list[int]) -> int:
    return sum(1 << task for task in tasks)


def _bits(flags: NDArray) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


class _Search:
    def __init__(self, graph: Graph, preferred: list[int]) -> None:
        problem, results = graph.problem, graph.results
        self._problem, self._share, self._work = problem, share_of_capacity(problem), 0
        self._list_steps(list(map(_mask, graph.parents)))
        self._readers = np.array(list(map(_mask, results.readers)))
        unread = (self._readers[:, None] & ~self._done != 0) | (self._readers[:, None] == 0)
        self._alive = unread & (self._started >> results.producer[:, None] & 1 > 0)
        # Devices that no task can tell apart, as far as room goes, go by the first of them.
        looks = np.column_stack([self._share, np.isfinite(problem.times.T), problem.times.T > 0])
        self._kind = [looks.tolist().index(row) for row in looks.tolist()]
        self._devices = [
            sorted(np.flatnonzero(np.isfinite(times)).tolist(), key=lambda j: (j != own, times[j]))
            for times, own in zip(problem.times, preferred, strict=True)
        ]
        self._fitting, self._path = cache(self._steps_that_fit), cache(self._find_path)

    def run(self) -> SafeOrder | None:
        resources, results = tables(self._problem)
        amounts = results.footprints + resources.needs + resources.sizes[resources.keeps].sum(1)
        largest_first = np.argsort(-amounts @ self._share.max(axis=0), kind="stable").tolist()
        steps = (1 << len(self._task)) - 1
        return self._assign(largest_first, [0] * len(self._kind), steps, self._path(steps))

    def _list_steps(self, parents: list[int]) -> None:
        steps: list[tuple[int, int]] = []
        self._next: dict[int, list[tuple[int, int]]] = {0: []}  # each set's steps, and their ends
        for done in (queue := [0]):
            for task, needed in enumerate(parents):
                if not (done >> task & 1 or needed & ~done):
                    self._next[done].append((len(steps), after := done | 1 << task))
                    steps.append((done, task))
                    if after not in self._next:
                        self._next[after] = []
                        queue.append(after)
            if len(steps) > MOST_STEPS:
                raise TooLarge
        self._done, self._task = np.array(steps).T.copy()
        self._started, turn = self._done | 1 << self._task, np.bitwise_count(self._done)
        # A path has a step for each turn and for each task, which is quicker to check than a walk.
        self._cuts = [_bits(each == i) for each in (turn, self._task) for i in range(len(parents))]

    def _assign(self, tasks: list[int], on: list[int], steps: int, path: int) -> SafeOrder | None:
        """Give out `tasks`, when each device has those of `on` and `path` is among the `steps`."""
        if not tasks:
            order = self._task[[step for step in range(len(self._task)) if path >> step & 1]]
            return SafeOrder(order, (np.array(on)[:, None] >> np.sort(order) & 1).argmax(axis=0))
        task, options = tasks[0], None
        for each in tasks:  # the task with the fewest devices left goes first
            own = self._options(each, on, steps, path)
            if options is None or len(own) < len(options):
                task, options = each, own
            if not options:
                return None
        rest = [each for each in tasks if each != task]
        for j, *left in options or ():
            if found := self._assign(rest, [*on[:j], on[j] | 1 << task, *on[j + 1 :]], *left):
                return found
        return None

    def _options(self, task: int, on: list[int], steps: int, path: int) -> list[tuple[int, ...]]:
        """The devices that can take a task, each with the steps then left and a path of them."""
        options: list[tuple[int, ...]] = []
        tried = set()
        for j in self._devices[task]:
            if (device := (self._kind[j], on[j] | 1 << task)) not in tried:
                tried.add(device)
                left = steps & self._fitting(*device)
                if found := path if path & left == path else self._path(left):
                    options.append((j, left, found))
        self._spend(len(tried) * (5 + len(self._task) // 1000))
        return options

    def _steps_that_fit(self, j: int, tasks: int) -> int:
        (resources, results), times = tables(self._problem), self._problem.times[:, j]
        there, readers = tasks >> np.arange(len(times)) & 1 > 0, self._readers & tasks
        is_own = there[results.producer]
        copies = np.flatnonzero(~is_own & (readers != 0))
        readers = readers[copies, None]
        copied = (readers & self._started != 0) & (readers & ~self._done != 0)
        held, fits = np.vstack([self._alive[is_own], copied]), np.ones(len(self._task), bool)
        sizes = np.vstack([results.sizes[is_own], results.sizes[copies]])
        kept = resources.sizes[np.unique(resources.keeps[there])].sum(axis=0)
        for r in np.flatnonzero(self._share[j]):
            use = (kept[r] + resources.needs[:, r] * (there & (times > 0)))[self._task]
            use += np.einsum("x,xs->s", sizes[:, r], held)  # `@` would start threads, at a loss
            fits &= use * self._share[j, r] <= FULL
        self._spend(200 + held.size // 200 + copied.size // 100)
        return _bits(fits)

    def _find_path(self, steps: int) -> int:
        """Some of these steps that run every task, or 0."""
        if not all(steps & cut for cut in self._cuts):
            return 0
        allowed, seen = f"{steps:0{len(self._task)}b}"[::-1], set()

        def walk(done: int) -> int | None:
            for step, after in self._next[done]:
                if allowed[step] == "1" and after not in seen:
                    seen.add(after)
                    if (rest := walk(after)) is not None:
                        return rest | 1 << step
            return None if self._next[done] else 0

        path = walk(0) or 0
        self._spend(4 * len(seen) + len(allowed) // 100)
        return path

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise TooLarge
