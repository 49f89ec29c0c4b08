"""The devices of a run: a `Room` that problems join and leave, on devices that can be lost."""

from contextlib import suppress
from math import inf
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.live_results import note_use
from jaxsched.host.lookahead import PLACED
from jaxsched.host.packing import SafeOrder
from jaxsched.host.room import Claim, Room
from jaxsched.integrations.dispatcher.fallback import fallback_for_rest, fallbacks
from jaxsched.integrations.dispatcher.holders import Holders
from jaxsched.integrations.dispatcher.submission import RUNNING, WAITING, Submission, Task, example
from jaxsched.problem import InputError, Platform


class Devices(Room):
    """`k` devices, and all the `r` resources that they state.

    Attributes:
        names: those of the resources, cores first.
        least: `[k, r]`, as in `Resources`.
        alone: `[k]` the devices that run one task at a time.
        up: `[k]` the devices that are not lost.
        keepers: the claim of each problem that keeps something, and has room reserved for it.
        holders: the problems that do not wait for room, with their results.
        places: how many tasks a device's queue takes.
        queues: each device's queued tasks, in the order of their turns.
        stores: `[k, r]` where anything is kept, or results take room. A queued task takes its
            needs of those at once: were it to wait for them, they might never come free.
    """

    def __init__(self, platform: Platform, places: int) -> None:
        super().__init__(resources := example(platform).tabulate(every=True))
        self.names, self.least = resources.names, resources.least
        self.alone, self.up = ~self.stated[:, 0], np.ones(len(platform), bool)
        self.keepers: dict[Submission, Claim] = {}
        self.holders = Holders(self, self.up)
        self.places, self.stores = places, np.zeros_like(self.stated)
        self.queues: list[list[Task]] = [[] for _ in range(len(platform))]
        self.queue_lengths = np.zeros(len(platform), int)
        self._all = np.arange(len(platform))

    @property
    def vacant(self) -> NDArray[np.bool_]:
        """`[k]` the devices that might take a task, if only for their queues."""
        if self.places:
            return self.up & (self.queue_lengths < self.places)
        return self.up & (self.idle | ~self.alone)

    def possible(self, work: Submission, tasks: NDArray) -> NDArray[np.bool_]:
        """`[tasks, k]` where each could go, once other tasks have ended and results are freed."""
        if work in self.keepers:
            return self.offer(work.claim, tasks[:, None], self._all)[2] & self.up
        return (work.expected.times[tasks] < inf) & self.up

    def allowed(self, work: Submission, task: int) -> NDArray[np.bool_]:
        """`[k]` where a ready task could go as soon as the running ones have ended."""
        if self.holders.results:
            return self.holders.options(work, np.array([task]))[0][0] & self.up
        return self.possible(work, np.array([task]))[0]

    def startable(self, work: Submission, tasks: NDArray | int) -> NDArray[np.bool_]:
        """`[..., k]` where each of some ready tasks can start now. None overtakes a queue."""
        fits = self._fits(work, tasks)
        return fits & (self.queue_lengths == 0) if self.places else fits

    def assignable(self, work: Submission, tasks: NDArray | int) -> NDArray[np.bool_]:
        """`[..., k]` where each of some ready tasks can start now, or can join the queue."""
        if not self.places:
            return self._fits(work, tasks)
        if self.is_plain:
            return (work.times[tasks] < inf) & self.vacant
        # A task may queue where it would fit if all that it can wait for were free.
        used, self.used = self.used, self.used * self.stores
        try:
            return self._fits(work, tasks) & self.vacant
        finally:
            self.used = used

    def enqueue(self, work: Submission, task: int, device: int) -> None:
        """A task joins a queue. It takes its room in the `stores`, and for what it keeps."""
        self.queues[device].append((work, task))
        self._hold_stores(work, task, device, 1)
        self.settle(work.claim, task, device, self.used[device])

    def dequeue(self, work: Submission, task: int, device: int) -> None:
        """A task leaves a queue, and gives its needs back."""
        self.queues[device].remove((work, task))
        self._hold_stores(work, task, device, -1)

    def has_turn(self, device: int) -> bool:
        """Whether the first task of a device's queue can start now."""
        if not (queue := self.queues[device]) or self.running[device] == len(queue):
            return bool(queue)
        use = self.used[device] + queue[0][0].claim.held(queue[0][1], device)
        return bool((self.stores[device] | (use <= (self.capacity + self.allowance)[device])).all())

    def find_stores(self) -> NDArray[np.bool_]:
        """`[k, r]` what `stores` should be, for the problems that have room now."""
        tables = [claim.resources for claim in self.keepers.values()]
        tables += [cast(Any, work.claim.resources.results) for work in self.holders.results]
        return self.stated & np.any([table.sizes.any(axis=0) for table in tables], axis=0)

    def _hold_stores(self, work: Submission, task: int, device: int, change: int) -> None:
        self.hold(device, (work.claim.held(task, device) * self.stores[device]).tolist(), change)
        self.idle[device], self.used[device] = not self.running[device], self._used[device]
        self.queue_lengths[device] += change

    def _fits(self, work: Submission, tasks: NDArray | int) -> NDArray[np.bool_]:
        able = (work.times[tasks] < inf) & self.up
        if self.is_plain:
            return able & self.idle
        if self.holders.results:
            return able & self.holders.options(work, np.atleast_1d(tasks))[1].reshape(able.shape)
        index = tasks[:, None] if isinstance(tasks, np.ndarray) else tasks
        return able & self.fits(work.claim, index, self._all)

    def stranded(self, work: Submission) -> NDArray[np.int64]:
        """The tasks that wait for a lost device: no other can run them, or has room for them."""
        tasks = np.flatnonzero(work.status == WAITING)
        is_stranded = ~self.possible(work, tasks).any(axis=1)
        if not is_stranded.any() and (results := self.holders.results.get(work)):
            is_stranded = ~self.up[results.lookahead.device[tasks]]
        return tasks[is_stranded]

    def reserve(self, work: Submission) -> bool:
        """Try to reserve room for what a problem keeps and for its results, beside the others'."""
        is_alone = not (self.keepers or self.holders.results)
        for safe in fallbacks(work, self.unreserved, self.peak):
            self.holders.admitted[work] = None
            if work.has_results:
                self.holders.hold(work, safe)
            if work.keeps_any:
                self.keep(work, safe.device)
            if is_alone or (self._greatest_use(work) <= self.unreserved + self.allowance).all():
                return True
            self.free(work)
        return False

    def keep(self, work: Submission, device: NDArray) -> None:
        """Reserve the room of a problem's tasks on `[n]` devices, whether or not it is there."""
        work.claim.reserve(device)
        self.keepers[work] = work.claim
        self._recount()

    def free(self, work: Submission) -> None:
        """Give up all that is kept, held or reserved for a problem."""
        self.holders.remove(work)
        if work in self.keepers:
            self.keepers.pop(work).reserved = None
            self._recount()

    def reorder(self) -> bool:
        """Look for new safe orders in place of those that rely on a lost device. True if any."""
        orders = self.holders.results
        before = list(orders.values())
        for work, results in list(orders.items()):
            if not self.up[results.lookahead.device[work.status == WAITING]].all():
                with suppress(InputError):
                    self._reorder(work)
        return before != list(orders.values())

    def _reorder(self, work: Submission) -> None:
        resources, ahead = work.claim.resources, self.holders.results[work].lookahead
        assert resources.results is not None
        room = self.unreserved + resources.kept(ahead.device) - self.holders.others(work).younger
        # What is kept counts at all times, and so does a copy that comes back. The search for an
        # order knows nothing of the past, so a device that such tasks overfill is closed to them.
        adds_to_past = np.zeros(work.times.shape, bool)
        was_dropped = ahead.last[resources.results.read] == PLACED
        np.logical_or.at(adds_to_past, resources.results.reader, was_dropped)
        keeps = resources.sizes[resources.keeps].sum(axis=(1, 2)) > 0
        adds_to_past |= keeps[:, None] & (ahead.device[:, None] != self._all)
        usable = np.tile(self.up, (len(keeps), 1))
        while True:
            over = self._adopt(work, fallback_for_rest(work, ahead.device, usable, room))
            if not (usable & adds_to_past & over).any():
                return
            usable &= ~(adds_to_past & over)

    def _adopt(self, work: Submission, safe: SafeOrder) -> NDArray[np.bool_]:
        """`[k]` the devices that a new safe order would overfill. If there are none, it holds."""
        holders, table, peak = self.holders, work.claim.resources.results, self.peak.copy()
        old, unreserved = holders.results[work], self.unreserved.copy()
        assert table is not None
        started = [task for task in old.lookahead.started if work.status[task] != WAITING]
        new = holders.hold(work, safe, started)
        if work.keeps_any:
            self.keep(work, safe.device)
        returns = (old.lookahead.last == PLACED) & new.lookahead.is_open(np.arange(len(old.since)))
        returning = (returns.T @ table.sizes) * self.stated
        keeps_more = self.unreserved < unreserved
        past = np.where(keeps_more, peak, (old.since * returns[..., None]).max(axis=0))
        use = np.maximum(past + returning, holders.others(work).peak)
        over = (keeps_more | (returning > 0)) & (use > self.unreserved + self.allowance)
        if over.any():
            holders.results[work] = old
            holders.changed(work)
            if work.keeps_any:
                self.keep(work, old.lookahead.device)
            self.peak = peak
        else:
            new.since, self.peak = old.since, np.maximum(self.peak, peak)
            for device in np.flatnonzero(returning.any(axis=1)).tolist():
                note_use(self, holders.results.values(), device, returning[device])
        return over.any(axis=1)

    def _greatest_use(self, work: Submission) -> NDArray[np.float64]:
        """`[k, r]` what must stay unreserved, with this problem admitted."""
        if not self.holders.results:
            return self.peak
        return np.maximum(self.peak, self.holders.others(work).peak)

    def _recount(self) -> None:
        self.count_kept(
            {claim: np.flatnonzero(work.status <= RUNNING) for work, claim in self.keepers.items()}
        )
        self.holders.changed()
        if self.holders.results:
            self.peak = np.maximum(self.peak, self.holders.use)
