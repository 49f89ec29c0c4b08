"""Orders of the tasks that keep few results alive at once, were all devices one."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.turns import share_of_capacity, tables
from jaxsched.problem import Problem


class Graph:
    """A problem's edges and results as lists, which plain Python walks quickly.

    Attributes:
        bulk: each result's size as one number, the sum of its shares of the capacities.
        made: each task's outputs in that measure.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.results, n = problem, tables(problem)[1], problem.num_tasks
        self.parents: list[list[int]] = [[] for _ in range(n)]
        self.children: list[list[int]] = [[] for _ in range(n)]
        for parent, child in zip(problem.source.tolist(), problem.target.tolist(), strict=True):
            self.parents[child].append(parent)
            self.children[parent].append(child)
        bulk = self.results.sizes @ share_of_capacity(problem).mean(axis=0)
        self.bulk = bulk.tolist()
        self.made = np.bincount(self.results.producer, bulk, n).tolist()


def frugal_orders(graph: Graph) -> list[NDArray[np.int64]]:
    """Several different `[n]` orders, parents first. Which is best depends on the graph."""
    in_file, depth_first = range(len(graph.made)), _depth_first_places(graph)
    orders = (
        _list_order(graph, in_file, 0, 0),
        _list_order(graph, in_file, -np.inf, 0),
        _list_order(graph, depth_first, 0, 0),
        _list_order(graph, depth_first, -np.inf, 0),
        _list_order(graph, depth_first, -np.inf, np.inf),
    )
    return [np.array(order) for order in dict.fromkeys(map(tuple, orders))]


def _list_order(graph: Graph, place: Sequence[int], least: float, most: float) -> list[int]:
    """Of the ready tasks, take the one that adds least to what is held, and then go by `place`.

    What a task adds is clipped to `least` and `most`. So with both at 0 only `place` counts, and
    with `most` at 0 a task goes out of turn only if it frees more than it makes.
    """
    results, growth = graph.results, list(graph.made)
    unread = [set(readers) if least else set() for readers in results.readers]
    for bulk, readers in zip(graph.bulk, unread, strict=True):
        if len(readers) == 1:
            growth[min(readers)] -= bulk

    def entry(task: int) -> tuple[float, int, int]:
        return max(least, min(growth[task], most)), place[task], task

    waiting, order = list(map(len, graph.parents)), []
    heapify(ready := [entry(task) for task, count in enumerate(waiting) if not count])
    while ready:
        if waiting[task := heappop(ready)[2]]:
            continue  # It was queued again when its growth fell, and has run since.
        waiting[task] = -1
        order.append(task)
        for result in results.inputs[task] if least else ():
            unread[result].remove(task)
            if len(unread[result]) == 1:
                growth[last := min(unread[result])] -= graph.bulk[result]
                if not waiting[last]:
                    heappush(ready, entry(last))
        for child in graph.children[task]:
            waiting[child] -= 1
            if not waiting[child]:
                heappush(ready, entry(child))
    return order


def _depth_first_places(graph: Graph) -> list[int]:
    """Each task's place in a postorder from the sinks, which for a tree is the best one (Liu 1986).

    The parent that goes first is the one whose ancestors' peak is highest over what it leaves.
    """
    n, made = len(graph.made), graph.made
    peak, sorted_parents = [0.0] * n, list(graph.parents)

    def by_relief(tasks: list[int]) -> list[int]:
        return sorted(tasks, key=lambda task: (made[task] - peak[task], task))

    for task in np.argsort(graph.problem.depth, kind="stable").tolist():
        held, sorted_parents[task] = 0.0, by_relief(graph.parents[task])
        for parent in sorted_parents[task]:
            peak[task] = max(peak[task], held + peak[parent])
            held += made[parent]
        peak[task] = max(peak[task], held + made[task])
    sinks = by_relief([task for task in range(n) if not graph.children[task]])
    place, placed, stack = [-1] * n, 0, [(-1, iter(sinks))]
    while stack:
        task, parents = stack[-1]
        if (parent := next((each for each in parents if place[each] < 0), -1)) >= 0:
            stack.append((parent, iter(sorted_parents[parent])))
        elif stack.pop()[0] >= 0:
            place[task], placed = placed, placed + 1
    return place
