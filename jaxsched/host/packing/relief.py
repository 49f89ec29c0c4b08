"""Simulated annealing on an order and its devices, by moves that relieve an overfull turn."""

from random import Random

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.orders import Graph
from jaxsched.host.packing.turns import FULL, Attempt, share_of_capacity, tables

# The limits count work and not seconds, so that the answer repeats.
MOST_IDLE_MOVES, IDLE_MOVES_A_TASK = 2000, 20
MOST_WORK, WORK_A_MOVE, WORK_A_READ = 3e8, 20_000, 20  # in entries of `Attempt.fill`
TEMPERATURE = 0.05  # as a share of the excess


def relieve(graph: Graph, start: Attempt) -> Attempt:
    """An attempt that fits, or else the one with the lowest peak on the way."""
    problem, rng, share = graph.problem, Random(0), share_of_capacity(graph.problem)
    work = WORK_A_MOVE + start.fill.size + WORK_A_READ * (len(graph.results.read) + len(graph.made))
    patience = left = min(MOST_IDLE_MOVES, IDLE_MOVES_A_TASK * problem.num_tasks)
    best, moves = start, _Moves(graph, start, rng)
    least = moves.excess
    for _ in range(int(MOST_WORK / work)):
        if best.fits or not left:
            break
        left -= 1
        if not (move := moves.draw()):
            continue
        other = Attempt(problem, *move, share)
        best = other if other.peak < best.peak else best
        if _excess(other) <= moves.excess * (1 + TEMPERATURE * rng.expovariate(1)):
            moves = _Moves(graph, other, rng)
            if moves.excess < 0.99 * least:
                least, left = moves.excess, patience
    return best


def _excess(attempt: Attempt) -> float:
    return float(np.linalg.norm(attempt.fill[attempt.fill > FULL] - 1))


class _Moves:
    """The changes to one attempt that take something off a device during an overfull turn."""

    def __init__(self, graph: Graph, attempt: Attempt, rng: Random) -> None:
        self._graph, self._attempt, self._rng = graph, attempt, rng
        self._cells = np.flatnonzero(attempt.fill > FULL)
        self._weights = ((attempt.fill.ravel()[self._cells] - 1) ** 2).cumsum()
        self._turn, self.excess = np.argsort(attempt.order).tolist(), _excess(attempt)

    def draw(self) -> tuple[NDArray, NDArray] | None:
        """Another order and devices, or `None` if the move that was drawn cannot be made."""
        attempt, rng, turn = self._attempt, self._rng, self._turn
        resources, results = tables(self._graph.problem)
        cell = self._cells[self._weighted(self._weights)]
        j, r, now = map(int, np.unravel_index(cell, attempt.fill.shape))
        held = attempt.held(j, now)
        sizes = results.sizes[held, r].cumsum()
        if rng.random() < 0.2 or not sizes.any():
            running = [int(attempt.order[now])]
            if rng.random() < 0.5:
                return self._shifted(running, rng.randrange(len(turn)))
            return self._moved(running, j)
        if resources.keeps.size and rng.random() < 0.3:
            there = np.flatnonzero(attempt.device == j)
            items = resources.keeps[there].ravel()
            item = items[self._weighted(resources.sizes[items, r].cumsum())]
            return self._moved(there[(resources.keeps[there] == item).any(axis=1)].tolist(), j)
        result = held[self._weighted(sizes)]
        first, readers = [int(results.producer[result])], results.readers[result]
        if is_copy := attempt.device[first[0]] != j:
            readers = [task for task in readers if attempt.device[task] == j]
            first = [task for task in readers if turn[task] <= now]
        last = [task for task in readers if turn[task] >= now]
        if (kind := rng.random()) < 0.5 and len(attempt.fill) > 1:
            return self._moved(rng.choice([first, last if is_copy else first, first + last]), j)
        reach = int(rng.expovariate(0.5))
        if kind < 0.75 or not last:
            return self._shifted(first, min(now + reach, len(turn) - 1))
        return self._shifted(last, max(now - reach, 0))

    def _weighted(self, totals: NDArray) -> int:
        return int(totals.searchsorted(self._rng.random() * totals[-1]))

    def _moved(self, tasks: list[int], full: int) -> tuple[NDArray, NDArray] | None:
        """The tasks go to one other device, and at times a task from there takes their place."""
        attempt, rng, runs = self._attempt, self._rng, self._graph.problem.times
        device, targets = attempt.device.copy(), runs[tasks].max(axis=0) < np.inf
        targets[full] = False
        if not targets.any():
            return None
        near = device[self._graph.parents[tasks[0]] + self._graph.children[tasks[0]]]
        near, anywhere = near[targets[near]].tolist(), np.flatnonzero(targets).tolist()
        device[tasks] = j = rng.choice(near if near and rng.random() < 0.5 else anywhere)
        if rng.random() < 0.3:
            others = np.flatnonzero((attempt.device == j) & np.isfinite(runs[:, full]))
            if others.size:
                distance = np.abs(np.argsort(attempt.order)[others] - self._turn[tasks[0]])
                device[others[self._weighted((1 / (1 + distance)).cumsum())]] = full
        return attempt.order, device

    def _shifted(self, tasks: list[int], to: int) -> tuple[NDArray, NDArray] | None:
        """The tasks pass the turn `to`, and take along those that must stay on that side."""
        turn, graph = self._turn, self._graph
        way = 1 if min(turn[task] for task in tasks) < to else -1
        moving = {task for task in tasks if way * turn[task] <= way * to}
        stack, along = list(moving), graph.children if way > 0 else graph.parents
        while stack:
            for task in along[stack.pop()]:
                if way * turn[task] <= way * to and task not in moving:
                    moving.add(task)
                    stack.append(task)
        order = self._attempt.order
        places = np.arange(len(order), dtype=np.float64)
        places[[turn[task] for task in moving]] = to + way / 2
        shifted = order[np.argsort(places, kind="stable")]
        return None if (shifted == order).all() else (shifted, self._attempt.device)
