"""The results of several problems on the same devices, with no dead end and no starving.

Problems go by the order in which they were given room. A younger one's results may take only what
leaves room for the older ones at their fullest. So the oldest can always go on, and then the next.
"""

from collections.abc import Iterable
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.live_results import LiveResults, Others, note_use
from jaxsched.host.lookahead import PLACED
from jaxsched.host.packing import SafeOrder
from jaxsched.host.room import Room
from jaxsched.integrations.dispatcher.submission import (
    CANCELLED,
    FINISHED,
    RUNNING,
    WAITING,
    Submission,
)


class Holders:
    """The problems that have been given room, on devices of which `[k]` are `up`.

    Attributes:
        admitted: all of them, the oldest first.
        results: those of the problems whose results take room.
    """

    def __init__(self, room: Room, up: NDArray) -> None:
        self._room, self._up = room, up
        self.admitted: dict[Submission, None] = {}
        self.results: dict[Submission, LiveResults] = {}
        self._needs: dict[Submission, NDArray] = {}
        self._others: dict[Submission, Others] = {}

    def hold(self, work: Submission, safe: SafeOrder, started: Iterable[int] = ()) -> LiveResults:
        """Count a problem's results from now on, by this safe order.

        Those of the tasks that have `started`, in this order, and that wait again go first.
        """
        results = self.results[work] = LiveResults(self._room, work.claim, safe)
        for task in started:
            results.enter(task, safe.device[task])
            if work.status[task] != RUNNING:
                results.end(task, aborted=work.status[task] == WAITING)
        self.cancel(work)
        return results

    def remove(self, work: Submission) -> None:
        """A problem gives up its results, if it has any."""
        self.admitted.pop(work, None)
        self.results.pop(work, None)
        self.changed(work)

    def start(self, work: Submission, task: int, device: int) -> None:
        """Call it once the task has taken its room in the `Room`, or joined a queue."""
        if results := self.results.get(work):
            results.start(task, device, self.results.values())
        elif self.results:
            note_use(self._room, self.results.values(), device)
        self.changed(work)

    def end(self, work: Submission, task: int) -> None:
        """A task's attempt is over, and its status says how."""
        if results := self.results.get(work):
            results.end(task, aborted=work.status[task] != FINISHED)
            if work.status[task] == CANCELLED:
                results.cancel(task)
        self.changed(work)

    def cancel(self, work: Submission) -> None:
        """Nothing is held any longer for the problem's tasks that are cancelled."""
        if results := self.results.get(work):
            is_new = (work.status == CANCELLED) & (results.lookahead.turn > PLACED)
            for task in np.flatnonzero(is_new).tolist():
                results.cancel(task)
        self.changed(work)

    def changed(self, work: Submission | None = None) -> None:
        """Something has happened to a problem, or by default to the devices."""
        self._others.clear()
        if work:
            self._needs.pop(work, None)
        else:
            self._needs.clear()

    @property
    def use(self) -> NDArray[np.float64]:
        """`[k, r]` the needs and results on the devices now. Some problem must have `results`."""
        return self._room.used + sum(each.held for each in self.results.values())

    def options(self, work: Submission, tasks: NDArray) -> tuple[NDArray, NDArray]:
        """As in `LiveResults`, for the `[t]` ready tasks of any admitted problem."""
        room, others = self._room, self.others(work)
        if results := self.results.get(work):
            ahead, found = results.lookahead, np.zeros((2, len(tasks), len(self._up)), bool)
            urgency = np.where(tasks == ahead.next_task, -inf, -work.rank[tasks])
            seen = np.argsort(urgency)[: ahead.most_looked_at + 1]
            found[:, seen] = results.options(tasks[seen], others)
            return found[0], found[1]
        needs, space, allowed = room.offer(work.claim, tasks[:, None], np.arange(len(self._up)))
        keeps_more = space < room.unreserved + room.allowance
        crowds = (others.held + needs > space) | (keeps_more & (others.peak > space))
        allowed &= ~crowds.any(axis=2)
        return allowed, allowed & (room.used + others.held + needs <= space).all(axis=2)

    def others(self, work: Submission) -> Others:
        """What the other problems mean for an admitted one."""
        if not self._others:
            nothing, limit = 0 * self._room.used, self._room.unreserved + self._room.allowance
            has_results = np.array([each in self.results for each in self.admitted])
            held = np.array([nothing] * len(has_results))
            held[has_results] = [self.results[w].held for w in self.admitted if w in self.results]
            younger = np.cumsum([nothing, *held[:0:-1]], axis=0)[::-1]
            use = np.array(list(map(self._need, self.admitted))) + younger
            # Nobody needs a problem without results to end. If it waits for younger ones already,
            # then for them to wait for it would be a dead end.
            use[~has_results & (use > limit).any(axis=(1, 2))] = 0
            older = np.maximum.accumulate([nothing, *use[:-1]])
            rest, peak = held.sum(axis=0) - held, use[has_results].max(axis=0)
            for nth, each in enumerate(self.admitted):
                self._others[each] = Others(rest[nth], younger[nth], older[nth], peak)
        return self._others[work]

    def _need(self, work: Submission) -> NDArray[np.float64]:
        """`[k, r]` the most that the rest of a problem takes, if its tasks run one at a time."""
        if work not in self._needs:
            results = self.results.get(work)
            need = results.lookahead.greatest_use() if results else self._greatest_needs(work)
            self._needs[work] = need
        return self._needs[work]

    def _greatest_needs(self, work: Submission) -> NDArray[np.float64]:
        """With each task on its reserved or its quickest device; `inf` if one of those is down."""
        tasks, reserved = np.flatnonzero(work.status <= RUNNING), work.claim.reserved
        times = np.where(self._up, work.expected.times[tasks], inf)
        device = times.argmin(axis=1) if reserved is None else reserved[tasks]
        need = np.zeros_like(self._room.used)
        np.maximum.at(need, device, work.claim.held(tasks, device))
        return need if (times[np.arange(len(tasks)), device] < inf).all() else need + inf
