"""Answers by a rule, at whichever padded sizes are compiled so far."""

import weakref
from itertools import count
from math import inf
from typing import Any

from numpy.typing import NDArray

from jaxsched.integrations.dispatcher.compiled.child import ChildError
from jaxsched.integrations.dispatcher.compiled.programs import ProgramsHere, ProgramsInChildren
from jaxsched.integrations.dispatcher.compiled.table import Bucket
from jaxsched.integrations.dispatcher.compiled.window import Shown, Window, shown_of
from jaxsched.integrations.dispatcher.run import Run, Start
from jaxsched.integrations.dispatcher.submission import Task
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.online import JOB_RULES
from jaxsched.solvers.padding import padded_size

# A shared program keeps a copy of each run by its number. Using numbers again frees old copies.
_numbers, _spare_numbers = count(), list[int]()


class CompiledRule:
    """With `wait`, it compiles in the caller's process, and so always answers if it can.

    `policy` is then a `Policy`, and otherwise a `PackedPolicy`; or `None`.
    """

    def __init__(
        self, method: str, policy: Any, objective: Objective, cv: NDArray, wait: bool
    ) -> None:
        self.programs = (ProgramsHere if wait else ProgramsInChildren)(method, policy, objective)
        self._cv, self._fixed_sizes = cv, policy and policy.sizes
        self._sees_jobs = method in JOB_RULES or (method == "policy" and objective != "makespan")
        self._window: Window | None = None
        self._program: Any = None
        self._lacking: Bucket | None = None
        try:
            self._number = _spare_numbers.pop()
        except IndexError:
            self._number = next(_numbers)
        weakref.finalize(self, _spare_numbers.append, self._number)

    def prepare(self, run: Run) -> tuple[Shown, Bucket]:
        """Ask for the bucket that the run needs, and for a larger one if it may outgrow that."""
        (shown, tasks, edges), room = shown_of(run), run.room
        keeps = max((kept.resources.keeps.shape[1] for kept in room.keepers.values()), default=0)
        results = bool(room.holders.results)
        resources = len(room.names) * bool(keeps or results or not room.alone.all())
        parts = resources, keeps, self._sees_jobs, results, room.places
        need = Bucket(tasks, len(room.up), edges, *parts)
        twice = self._bucket(need._replace(tasks=2 * tasks, edges=2 * edges))
        may_grow = run.added > 1 or run.next_release < inf
        self.programs.ask_for(need, self._bucket(need), twice if may_grow else None)
        return shown, need

    def lose_track(self) -> None:
        """More has happened than the rule's copy of the run can follow."""
        self._window = self._program = None

    def answer(self, run: Run, finished: Task | None, started: list[Start]) -> bool:
        """Start what the rule says, and add it to `started`. False if others must go on."""
        self.programs.look_again()
        if run.changed or (self._window and not self._window.is_precise):
            self.lose_track()
        if run.changed or run.released:
            self._lacking = None
        if not (self._window or run.may_start):
            return True
        if self._lacking and not self.programs.holding(self._lacking):
            return False
        window, news = self._window, tuple[Any, ...]()
        row = window.row_of(*finished) if window and finished else -1
        if not window or run.released:
            self._catch_up(run)
            if not self._window:
                return False
            is_new, window = self._window is not window, self._window
            row, news = -1 if is_new else row, (window.table, is_new)
        try:
            return self._follow(run, window, row, news, started)
        except ChildError:  # the next look at the programs warns of it
            return False

    def _catch_up(self, run: Run) -> None:
        """Append what is new to the window, or else make a new one, if a program holds that."""
        (shown, need), window = self.prepare(run), self._window
        bucket, program = self.programs.holding(need) or (None, None)
        self._lacking = None if bucket else need
        if shown and window and program is self._program and window.append(shown, run.released):
            return
        self.lose_track()
        if bucket and shown:
            self._window, self._program = Window(run, shown, bucket, self._cv), program

    def _follow(
        self, run: Run, window: Window, finished: int, news: tuple[Any, ...], started: list[Start]
    ) -> bool:
        while True:
            event = [finished, window.clock, *window.queue_lengths]
            legal = window.legal() if window.bucket.results else None
            for action in self._program.answer(self._number, event, legal, *news):
                if not action:
                    return True
                row, device = divmod(action - 1, window.bucket.devices)
                work, task = window.task_in(row)
                if task not in work.ready or not run.room.assignable(work, task)[device]:
                    return False
                started.append(run.start(work, task, device))
            finished, news = -1, ()

    def _bucket(self, need: Bucket) -> Bucket:
        """Sizes are closer than those of `schedule`: each decision goes over all the padding."""
        is_plain = not (need.resources or need.arrivals)
        tasks = padded_size(need.tasks, 128, 2)
        devices = padded_size(need.devices, 8 if is_plain else 4, 2)
        tasks, devices = self._fixed_sizes or (tasks, devices)
        edges = padded_size(need.edges, *((4 * tasks, 8) if is_plain else (2 * tasks, 4)))
        keeps = need.keeps and padded_size(need.keeps, 1, 2)
        return need._replace(tasks=tasks, devices=devices, edges=edges, keeps=keeps)
