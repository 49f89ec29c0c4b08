"""ETF and Min-Min, which choose a task and its device together."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem, Schedule
from jaxsched.problem.priority import TIE, rank_order
from jaxsched.solvers.heuristics.placement import Frontier, Placement


def etf(problem: Problem) -> Schedule:
    """Earliest task first (Hwang et al., 1989): always the ready pair that can start first."""
    return _take_best_pairs(problem, by_finish=False).schedule("etf")


def min_min(problem: Problem) -> Schedule:
    """Min-Min (Ibarra and Kim, 1977): always the ready pair that can finish first."""
    return _take_best_pairs(problem, by_finish=True).schedule("min-min")


def _take_best_pairs(problem: Problem, by_finish: bool) -> Placement:
    """Ties go to the higher upward rank, then to the device on which the task is shortest.

    The chosen times never fall, so no later task fits an earlier gap: placing a task only pushes
    the pairs of its own device back, to the moment from which there is room for them.
    """
    placement, frontier = Placement(problem), Frontier(problem)
    position = np.argsort(rank_order(problem))
    pairs = _ReadyPairs(problem.num_devices, by_finish)
    released, timeline = frontier.entries, placement.timeline
    free = np.zeros(problem.num_devices)
    for _ in range(problem.num_tasks):
        for task in released:
            durations = problem.class_times[task][problem.platform.class_index]
            if problem.resources:
                durations, most = problem.times[task], timeline.offer(task).most
                for j in np.flatnonzero(durations < np.inf).tolist():
                    free[j] = timeline.devices[j].clear_from(most[j])
            pairs.add(task, placement.ready_at(task), durations, free)
        task, device = pairs.best(position)
        while placement.place_on(task, device) == np.inf:
            if timeline.lookahead:  # a task without room for its results may have it later
                task, device = pairs.best(position, timeline.admits(pairs.tasks).T)
            else:
                pairs.forbid(device, ~timeline.admits(pairs.tasks)[:, device])
                task, device = pairs.best(position)
        if pairs.remove_best()[device] > 0:
            free[device] = placement.finish[task]
            pairs.occupy(device, timeline.clear_from(pairs.tasks, device))
        released = list(frontier.release(task))
    return placement


class _ReadyPairs:
    """The start or finish of each ready task on each device, in a table with no holes."""

    def __init__(self, devices: int, by_finish: bool) -> None:
        self._by_finish, self._count, self._best = by_finish, 0, 0
        self._tasks: NDArray = np.zeros(1, dtype=np.int64)
        self._durations, self._scores = np.zeros((devices, 1)), np.zeros((devices, 1))

    @property
    def tasks(self) -> NDArray[np.int64]:
        return self._tasks[: self._count]

    def add(self, task: int, arrivals: NDArray, durations: NDArray, free: NDArray) -> None:
        if self._count == len(self._tasks):
            self._tasks = np.tile(self._tasks, 2)
            self._durations, self._scores = np.tile(self._durations, 2), np.tile(self._scores, 2)
        start = np.maximum(arrivals, free * (durations > 0))
        slot = self._count
        self._tasks[slot], self._durations[:, slot] = task, durations
        self._scores[:, slot] = self._score(start, durations)
        self._count += 1

    def best(self, position: NDArray, admitted: NDArray | None = None) -> tuple[int, int]:
        """The best task and its device; among the `[k, tasks]` `admitted` pairs, if given."""
        scores = self._scores[:, : self._count]
        scores = scores if admitted is None else np.where(admitted, scores, np.inf)
        least = scores.min(axis=0)
        good_enough = least.min() * (1 + TIE)
        tied = np.flatnonzero(least <= good_enough)
        slot = self._best = tied[position[self._tasks[tied]].argmin()]
        durations = np.where(scores[:, slot] <= good_enough, self._durations[:, slot], np.inf)
        return int(self._tasks[slot]), int(durations.argmin())

    def remove_best(self) -> NDArray[np.float64]:
        """Drop the task that `best` gave last, and return its `[k]` durations."""
        durations = self._durations[:, self._best].copy()
        self._count -= 1
        for table in (self._tasks, self._durations, self._scores):
            table[..., self._best] = table[..., self._count]
        return durations

    def forbid(self, device: int, refused: NDArray) -> None:
        self._scores[device, : self._count][refused] = np.inf

    def occupy(self, device: int, until: float | NDArray) -> None:
        durations, scores = (a[device, : self._count] for a in (self._durations, self._scores))
        np.maximum(scores, self._score(until * (durations > 0), durations), out=scores)

    def _score(self, start: NDArray, durations: NDArray) -> NDArray[np.float64]:
        if self._by_finish:
            return start + durations
        return np.where(durations < np.inf, start, np.inf)
