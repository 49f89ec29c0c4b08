"""One problem that a `Dispatcher` was given, and how far it has got."""

from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from math import inf
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.room import Claim
from jaxsched.problem import Platform, Problem
from jaxsched.problem.priority import upward_ranks
from jaxsched.problem.resources import CORES, Resources
from jaxsched.problem.topology import group_edges

WAITING, RUNNING, FINISHED, CANCELLED = range(4)
ZERO_TIME = 1e-6  # what a time of 0 is taken to be, as a share of the least other time
Outcome = Literal["finished", "failed", "lost", "cancelled"]


class Ending(NamedTuple):
    """How an attempt ended. A task that was cancelled while it waited has the device -1.

    The times are as in an `Attempt`.
    """

    task: int
    device: int
    assigned: float
    start: float
    end: float
    outcome: Outcome
    queued: float = inf


class PlannedOrder(NamedTuple):
    """`[n]` each task's device, and the tasks in the order of their starts."""

    device: NDArray[np.int64]
    order: NDArray[np.int64]


class Submission:
    """Moments are float64, and count from the `Dispatcher`'s first call.

    Attributes:
        number: how many problems came before it.
        added: when it came.
        problem: as it was given.
        expected: the problem with a very short time in place of each 0. Traces round short tasks
            to 0, but while such a task really runs it takes its room like any other.
        times: `[n, k]` those of `expected`; `inf` too on a device that a task is kept from.
        claim: what its tasks need, keep and make, of all the resources that the devices state.
        pending: `[n]` each task's unfinished parents, and one more until it is released.
        fetch: `[n, k]` how long the data of its finished parents takes to each device.
        status: `[n]`. A task in a device's queue counts as `RUNNING`.
        queued: `[n]` when a task joined a queue, or `inf`. `assigned` then moves on to its turn.
        start: `[n]` when an assigned task's data should have come, and its turn.
        left: `[j]` each job's tasks that wait or run.
        avoided: for some tasks, the devices that failed them.
        unwanted: the tasks that were cancelled while they ran, and still run.
        next_release: `inf` too while it waits for room.
        text: what is saved of it, as far as that cannot change any more.
    """

    def __init__(
        self, problem: Problem, number: int, prefix: str, added: float, plan: PlannedOrder | None
    ) -> None:
        self.problem, self.number, self.prefix, self.added = problem, number, prefix, added
        n, jobs, self.plan = problem.num_tasks, problem.jobs, plan
        self.ids = [prefix + task for task in problem.ids]
        self.expected = _without_zero_times(problem)
        self.times = self.expected.times
        counted = counting_all(self.expected)
        self.claim = Claim(counted, cast(Resources, counted.resources))
        # The copy has the same ranks, and saves tabulating the problem's resources again.
        self.rank = upward_ranks(counted if self.expected is problem else problem)
        self.typical_time = float(self.times.min(axis=1).mean())
        self.job = jobs.index
        self._place_releases()
        self.status, self.device = np.zeros(n, np.int8), np.full(n, -1)
        self.assigned, self.start, self.end = np.zeros((3, n))
        self.queued = np.full(n, inf)
        self.pending = np.bincount(problem.target, minlength=n) + 1
        self.fetch, self.left = np.zeros(self.times.shape), np.bincount(self.job)
        self.ready: set[int] = set()
        self.avoided: dict[int, list[int]] = {}
        self.unwanted: set[int] = set()
        self.endings: list[Ending] = []
        self.open, self.next_release, self.text = n, inf, ["", ""]
        self._released, self._is_cut = np.zeros(n, bool), False
        self._edges, self._offsets = group_edges(problem.source, n)
        self._turns = [0] * problem.num_devices

    @property
    def keeps_any(self) -> bool:
        """Whether its tasks keep something that takes room on some device."""
        return bool((self.problem.keeps or self.problem.shared) and self.claim.resources.keeps.size)

    @property
    def has_results(self) -> bool:
        """Whether its results take room on some device."""
        resources = self.claim.resources if self.problem.results else None
        return bool(resources and resources.results and resources.stated.any())

    @property
    def needs_reserving(self) -> bool:
        """Whether it holds room between its tasks, and so may have to wait its turn for that."""
        return self.keeps_any or self.has_results

    @cached_property
    def work(self) -> NDArray[np.float64]:
        """`[j]` each job's least core-seconds."""
        cores = self.problem.platform.capacity.get(CORES, np.array(inf))
        held = np.where(cores < inf, self.claim.resources.needs[:, :1], 1)
        times = self.problem.times
        costs = np.where(times < inf, np.where(times < inf, times, 0) * held, inf)
        return np.bincount(self.job, costs.min(axis=1)).astype(np.float64)

    def count_from(self, stamp: float | None) -> None:
        """Releases that are epoch stamps, as `added` is at `stamp`, become delays after it."""
        release = self.problem.release
        if stamp and release.any() and release[release > 0].min() > stamp / 2:
            self.problem = self.problem.replace(release=np.maximum(release - stamp, 0))
            self.text = ["", ""]
            self._place_releases()

    def release_up_to(self, now: float) -> None:
        """Release the tasks that are due by `now`, and set `next_release`."""
        tasks = np.flatnonzero(~self._released & (self.release <= now))
        self._released[tasks] = True
        self._unblock(tasks)
        later = self.release[~self._released & (self.status == WAITING)]
        self.next_release = float(later.min(initial=inf))

    def assign(self, task: int, device: int, now: float, queues: bool = False) -> None:
        """A ready task goes to a device `now`, or `queues` there. Its data leaves either way."""
        self.ready.remove(task)
        self.status[task], self.device[task] = RUNNING, device
        self.assigned[task], self.start[task] = now, now + self.fetch[task, device]
        self.queued[task] = now if queues else inf

    def take_turn(self, task: int, now: float) -> None:
        """A queued task's turn has come."""
        self.assigned[task], self.start[task] = now, max(self.start[task], now)

    def conclude(self, task: int, now: float, outcome: Outcome) -> None:
        """A running task ends. If it has not finished, it is taken back."""
        device, problem = int(self.device[task]), self.problem
        times = float(self.assigned[task]), min(float(self.start[task]), now), now
        self.endings.append(Ending(task, device, *times, outcome, float(self.queued[task])))
        if outcome == "finished":
            self._close(task, FINISHED)
            self.end[task] = now
            edges = self._edges[self._offsets[task] : self._offsets[task + 1]]
            if edges.size:
                children, links = problem.target[edges], problem.platform
                delays = links.latency[device] + problem.data[edges, None] / links.bandwidth[device]
                self.fetch[children] = np.maximum(self.fetch[children], delays)
                self._unblock(children)
        else:
            self.take_back(task, now)

    def take_back(self, task: int, now: float) -> None:
        """A task that was assigned is ready again, or cancelled if it is unwanted."""
        self.status[task], self.device[task] = WAITING, -1
        self.ready.add(task)
        self._turns = [0] * len(self._turns)
        if task in self.unwanted:
            self.drop(task, now)

    def cancel(self, tasks: list[int], now: float) -> None:
        """These tasks, and all that follow them."""
        seen, queue = set(tasks), list(tasks)
        for task in queue:
            if self.status[task] == WAITING:
                self.drop(task, now)
            elif self.status[task] == RUNNING:
                self.unwanted.add(task)
            edges = self._edges[self._offsets[task] : self._offsets[task + 1]]
            queue += (new := [i for i in self.problem.target[edges].tolist() if i not in seen])
            seen.update(new)
        if self.next_release < inf:
            self.release_up_to(now)

    def drop(self, task: int, now: float) -> None:
        """Cancel one task that waits."""
        self.endings.append(Ending(task, -1, now, now, now, "cancelled"))
        self.ready.discard(task)
        self._close(task, CANCELLED)
        self._is_cut = True

    def visible(self, now: float) -> NDArray[np.bool_] | None:
        """`[n]` the jobs that have arrived and are not over, and their inputs. `None` for all."""
        jobs = (self.arrival <= now) & (self.left > 0)
        if not self._is_cut and jobs.all():
            return None
        shown, source = jobs[self.job] & (self.status != CANCELLED), self.problem.source
        shown[source[shown[self.problem.target] & (self.status[source] == FINISHED)]] = True
        return shown

    def next_planned(self, device: int) -> int:
        """The first task that the plan gives the device, and that waits; or -1."""
        queue, turn = self._queues[device], self._turns[device]
        while turn < len(queue) and self.status[queue[turn]] != WAITING:
            turn += 1
        self._turns[device] = turn
        return queue[turn] if turn < len(queue) else -1

    @cached_property
    def _queues(self) -> list[list[int]]:
        assert self.plan is not None
        device, order = self.plan
        return [order[device[order] == j].tolist() for j in range(len(self._turns))]

    def _place_releases(self) -> None:
        self.arrival = self.added + self.problem.jobs.arrival
        self.release = np.maximum(self.added + self.problem.release, self.arrival[self.job])

    def _unblock(self, tasks: NDArray) -> None:
        self.pending[tasks] -= 1
        freed = (self.pending[tasks] == 0) & (self.status[tasks] == WAITING)
        self.ready.update(tasks[freed].tolist())

    def _close(self, task: int, status: int) -> None:
        self.status[task], self.open = status, self.open - 1
        self.left[self.job[task]] -= 1
        self.avoided.pop(task, None)
        self.unwanted.discard(task)


Task = tuple[Submission, int]


def counting_all(problem: Problem) -> Problem:
    """A copy whose tables have each stated resource: beside other problems, any can run short."""
    counted = copy(problem)
    if problem.keeps or problem.shared or problem.results:
        counted.resources = problem.tabulate(every=True)
        return counted
    # Only the needs differ from one such job to the next, and a stream adds many.
    table, n = _tables_of(problem.platform), problem.num_tasks
    needs = [problem.needs.get(name, np.full(n, float(name == CORES))) for name in table.names]
    counted.resources = replace(table, needs=np.stack(needs, 1), keeps=np.empty((n, 0), int))
    return counted


@lru_cache(maxsize=1)
def _tables_of(platform: Platform) -> Resources:
    return example(platform).tabulate(every=True)


def _without_zero_times(problem: Problem) -> Problem:
    times = problem.class_times
    if (times > 0).all():
        return problem
    others = times[(times > 0) & (times < inf)]
    short = ZERO_TIME * others.min() if others.size else 1.0
    return problem.replace(class_times=np.where(times > 0, times, short))


def example(platform: Platform) -> Problem:
    """One task that needs nothing, for what must be asked of a problem and is about its devices."""
    times = np.ones((1, len(platform.class_names)))
    return Problem(["example"], times, [], [], [], platform, needs={CORES: 0})
