"""Judge assignments by replaying them on shared links, and keep the best."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.contention import Replay, turn_order
from jaxsched.host.queues import InTurn, NonDelay, Queues
from jaxsched.problem import Problem, Schedule, check
from jaxsched.problem.jobs import Objective

MOST_SETTLING_REPLAYS = 8


class Trial(NamedTuple):
    """A schedule with its contended times, and `[e]` when each edge's data arrives."""

    schedule: Schedule
    arrive: NDArray[np.float64]

    @property
    def cost(self) -> float:
        """The value of the schedule's objective, on shared links."""
        return self.schedule.cost()


class Trials:
    """Replays assignments of one problem on shared links, starting with that of `first`.

    Attributes:
        best: the best so far. A replay of its schedule gives the same times.
        fits: whether its results have room. A replay does not wait for that.
    """

    best: Trial

    def __init__(self, problem: Problem, objective: Objective, first: Schedule) -> None:
        self.problem, self._objective, self._replay = problem, objective, Replay(problem)
        self.best = self._settled(self.run(first.device, turn_order(first), InTurn))
        self.fits = self._has_room(self.best)

    def run(self, device: NDArray, order: NDArray, rule: type[Queues] = NonDelay) -> Trial:
        """Replay `[n]` devices and an `[n]` order of tasks. It does not change `best`."""
        start, finish, arrive = self._replay.run(device, order, rule)
        return Trial(
            Schedule(self.problem, device, start, finish, objective=self._objective), arrive
        )

    def offer(self, trial: Trial) -> None:
        """Keep a trial as `best`, if it still is the better one once replayed in its own order."""
        to_beat = self.best.cost if self.fits else np.inf
        gains = trial.cost < to_beat and (trial := self._settled(trial)).cost < to_beat
        if gains and self._has_room(trial):
            self.best, self.fits = trial, True

    def try_schedule(self, schedule: Schedule, rule: type[Queues] = NonDelay) -> Trial:
        """Replay a schedule and `offer` it. Its times only give an order, and may be any links'."""
        trial = self.run(schedule.device, turn_order(schedule), rule)
        self.offer(trial)
        return trial

    def _has_room(self, trial: Trial) -> bool:
        return not (self.problem.result_table and check(trial.schedule))

    def _settled(self, trial: Trial) -> Trial:
        """Where tasks run side by side, late inputs change the order, and so the next replay."""
        for _ in range(MOST_SETTLING_REPLAYS if self.problem.resources else 0):
            before = trial.schedule
            trial = self.run(before.device, turn_order(before), InTurn)
            if np.array_equal(trial.schedule.start, before.start):
                break
        return trial


def under_contention(schedule: Schedule) -> Schedule:
    """With its contended times, in a form that a further replay leaves as it is."""
    timed = Trials(schedule.problem, schedule.objective, schedule).best.schedule
    return replace(schedule, start=timed.start, finish=timed.finish)
