"""All that a `Dispatcher` knows, and how each event changes it. Nothing here decides."""

from collections import deque
from math import inf

import numpy as np

from jaxsched.integrations.dispatcher.devices import Devices
from jaxsched.integrations.dispatcher.fallback import fallback
from jaxsched.integrations.dispatcher.submission import Outcome, Submission, Task
from jaxsched.problem import InputError, Outage, Platform

RECENT = 8  # a device's speed is judged by this many of its tasks
TELLING = 1e-3  # a task under this share of a typical one says nothing about its device
Start = tuple[Submission, int, int]


class Run:
    """The problems in progress, and the latest that are over.

    Attributes:
        history: how many tasks of problems that are over it remembers.
        added: how many problems it has been given.
        live: those in progress, by their numbers.
        waiting_for_room: those of them that lack it for what they keep, or for their results.
        running: each task that has had its turn and has not ended, with its device.
        ratios: `[k, RECENT]` how many times their mean each device's last tasks took; or NaN.
        released: the problems that have had tasks released since the last answer.
        changed: whether more has happened since then than releases, starts and finishes.
    """

    def __init__(self, platform: Platform, history: int, queue: int) -> None:
        self.platform, self.room, self.history = platform, Devices(platform, queue), history
        self.now, self.next_release, self.added, self.changed = 0.0, inf, 0, True
        self.live: dict[int, Submission] = {}
        self.waiting_for_room: list[Submission] = []
        self.released: set[Submission] = set()
        self.past: deque[Submission] = deque()
        self.places: dict[str, Task] = {}
        self.running: dict[Task, int] = {}
        self.outages: list[Outage] = []
        self.ratios = np.full((len(platform), RECENT), np.nan)
        self._remembered, self._may_reorder = 0, False
        self._avoiding: set[Submission] = set()

    @property
    def may_start(self) -> bool:
        """False only if no task can start or be queued now."""
        return bool(self.room.vacant.any()) and any(work.ready for work in self.live.values())

    @property
    def queued(self) -> dict[Task, int]:
        """Each task that waits for its turn, with its device. A device's are in their order."""
        return {task: at for at, queue in enumerate(self.room.queues) for task in queue}

    def require_addable(self, work: Submission) -> None:
        """Raise `InputError` if a task's id is in use, or what the problem holds can never fit."""
        for task in work.ids:
            if task in self.places and self.places[task][0].open:
                raise InputError(
                    f"a problem in progress has a task {task!r} too; give this one a prefix"
                )
        if work.needs_reserving:
            fallback(work.expected)

    def add(self, work: Submission) -> None:
        """Take on a new problem. With keeps or results, it first waits its turn for room."""
        self.enter(work)
        self.added += 1
        if work.needs_reserving:
            self.waiting_for_room.append(work)
            if len(self.waiting_for_room) == 1:
                self._admit()
        else:
            self.room.holders.admitted[work] = None
            self.room.holders.changed(work)
            self.release(work)

    def enter(self, work: Submission) -> None:
        """List a problem and its tasks' ids as in progress, and release nothing yet."""
        self.live[work.number] = work
        self.places.update((task, (work, i)) for i, task in enumerate(work.ids))

    def release(self, work: Submission) -> None:
        """Make ready those of a problem's tasks whose release has come."""
        work.release_up_to(self.now)
        self.next_release = min(self.next_release, work.next_release)
        self.released.add(work)

    def begin(self, stamp: float | None) -> None:
        """The first call has come, at this time since the epoch if that is known."""
        for work in self.live.values():
            work.count_from(stamp)
            self.release(work)
        self._find_next_release()

    def advance(self, now: float) -> None:
        """Move the clock forward to `now`, and release the tasks that are due by then."""
        self.now = max(self.now, now)
        if self.next_release <= self.now:
            for work in self.live.values():
                if work.next_release <= self.now:
                    self.release(work)
            self._find_next_release()

    def start(self, work: Submission, task: int, device: int) -> Start:
        """Start or queue a task on a device where it is `assignable`. Returns the arguments."""
        queues = bool(self.room.places and not self.room.startable(work, task)[device])
        work.assign(task, device, self.now, queues)
        (self.room.enqueue if queues else self.occupy)(work, task, device)
        self.room.holders.start(work, task, device)
        return work, task, device

    def take_turns(self) -> list[Start]:
        """Start the queued tasks whose turn has come."""
        started = []
        for device in np.flatnonzero(self.room.queue_lengths).tolist():
            while self.room.has_turn(device):
                work, task = self.room.queues[device][0]
                self.room.dequeue(work, task, device)
                work.take_turn(task, self.now)
                self.occupy(work, task, device)
                started.append((work, task, device))
        return started

    def withdraw(self, work: Submission, task: int) -> None:
        """Take a task out of its queue. That was no attempt, since it never had its turn."""
        self.room.dequeue(work, task, int(work.device[task]))
        work.take_back(task, self.now)
        self.room.holders.end(work, task)
        self.changed = True

    def occupy(self, work: Submission, task: int, device: int) -> None:
        """A task that is assigned takes its room on the device."""
        self.room.start(work.claim, task, device)
        self.running[work, task] = device

    def end(self, work: Submission, task: int, outcome: Outcome) -> None:
        """A running task ends now. If it finished, its time tells how quick its device is."""
        device = self.running.pop((work, task))
        self.room.finish(work.claim, task, device)
        work.conclude(task, self.now, outcome)
        self.room.holders.end(work, task)
        if outcome != "finished":
            self.changed = True
        elif (mean := work.problem.times[task, device]) > TELLING * work.typical_time:
            self.ratios[device, :-1] = self.ratios[device, 1:]
            self.ratios[device, -1] = (self.now - work.start[task]) / mean
        if not work.open:
            self.retire(work)

    def avoid(self, work: Submission, task: int, device: int) -> None:
        """Note that a device has failed a task. `reconsider` then keeps the two apart."""
        work.avoided[task] = sorted({*work.avoided.get(task, ()), device})
        self._avoiding.add(work)

    def reconsider(self) -> None:
        """Keep tasks from lost devices and from those that failed them, where others have room."""
        if self._may_reorder and self.room.places:
            self._update_stores()
        if self._may_reorder and not self.room.up.all():
            self.changed |= self.room.reorder()
        self._may_reorder = False
        self._avoiding = {work for work in self._avoiding if work.avoided}
        for work in self._avoiding:
            if work.times is work.expected.times:
                work.times = work.times.copy()
            for task in work.ready & work.avoided.keys():
                others, times = self.room.allowed(work, task), work.expected.times
                others[work.avoided[task]] = False
                row = times[task].copy()
                if others.any():
                    row[work.avoided[task]] = inf
                self.changed |= bool((row != work.times[task]).any())
                work.times[task] = row

    def cancel(self, work: Submission, tasks: list[int]) -> None:
        """Cancel some of a problem's tasks, and all that follow them."""
        if work.open:
            work.cancel(tasks, self.now)
            for owner, task in self.queued:
                if owner is work and task in work.unwanted:
                    self.withdraw(work, task)
            self.room.holders.cancel(work)
            self.changed = self._may_reorder = True
            self._find_next_release()
            if not work.open:
                self.retire(work)

    def lose(self, device: int) -> None:
        """A device goes down now, and the tasks that ran or were queued on it are ready again."""
        if self.room.up[device]:
            self._switch(device, False)
            self.outages.append(Outage(device, self.now))
            for task in list(self.room.queues[device]):
                self.withdraw(*task)
            for task in [task for task, at in self.running.items() if at == device]:
                self.end(*task, "lost")

    def restore(self, device: int) -> None:
        """A lost device is up again from now."""
        if not self.room.up[device]:
            self._switch(device, True)
            self.outages = [
                outage._replace(end=self.now) if outage[::2] == (device, inf) else outage
                for outage in self.outages
            ]
            self.forget(self.history)

    def stranded(self) -> list[str]:
        """The ids of the waiting tasks that no device which is up could take."""
        return [work.ids[task] for work in self.live.values() for task in self.room.stranded(work)]

    def retire(self, work: Submission) -> None:
        """Move a problem that is over to the past, and give its room to those that wait."""
        del self.live[work.number]
        self.past.append(work)
        self._remembered += len(work.ids)
        self.forget(self.history)
        self.room.free(work)
        if work in self.waiting_for_room:
            self.waiting_for_room.remove(work)
        if work.needs_reserving:
            self.changed = self._may_reorder = True
            self._admit()

    def forget(self, most: int) -> None:
        """The oldest problems that are over, down to `most` tasks. Only 0 drops the latest too."""
        while self._remembered > most and len(self.past) > (most > 0):
            work = self.past.popleft()
            self._remembered -= len(work.ids)
            for task in work.ids:
                if task in self.places and self.places[task][0] is work:
                    del self.places[task]
        if self.outages:
            known = *self.past, *self.live.values()
            oldest = min((work.added for work in known), default=self.now)
            self.outages = [outage for outage in self.outages if outage.end >= oldest]

    def _admit(self) -> None:
        while self.waiting_for_room and self.room.reserve(self.waiting_for_room[0]):
            self.release(self.waiting_for_room.pop(0))
            self._may_reorder = True

    def _update_stores(self) -> None:
        """The queues are handed back if that changes what a queued task must hold."""
        if ((stores := self.room.find_stores()) != self.room.stores).any():
            for task in self.queued:
                self.withdraw(*task)
            self.room.stores = stores

    def _switch(self, device: int, up: bool) -> None:
        self.room.up[device] = up
        self.room.holders.changed()
        self.changed = self._may_reorder = True

    def _find_next_release(self) -> None:
        self.next_release = min((work.next_release for work in self.live.values()), default=inf)
