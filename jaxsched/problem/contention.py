"""Replay a schedule's assignment and order, with transfers that share links."""

from dataclasses import replace
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.checker import check
from jaxsched.problem.errors import InputError
from jaxsched.problem.graph import Problem
from jaxsched.problem.links import Network, link_bandwidths
from jaxsched.problem.queues import InTurn, Queues
from jaxsched.problem.schedule import Schedule, schedule_order
from jaxsched.problem.topology import group_edges

WORK_OF_AN_EVENT = 4  # in rates computed


class Timing(NamedTuple):
    """`[n]` starts and finishes, and `[e]` arrivals; `inf` where a replay did not get to."""

    start: NDArray[np.float64]
    finish: NDArray[np.float64]
    arrive: NDArray[np.float64]


def contended(schedule: Schedule) -> Schedule:
    """The schedule as it would run if transfers shared each device's up and down link.

    Each task keeps its device and its turn there, and starts as early as it can.

    Raises:
        InputError: if the schedule is infeasible.
    """
    require_feasible(schedule)
    return replayed(schedule)[0]


def require_feasible(schedule: Schedule) -> None:
    if not isinstance(schedule, Schedule):
        given = type(schedule).__name__
        raise InputError(f"this takes a schedule, not a {given}; `jaxsched.schedule` makes one")
    if faults := check(schedule):
        raise InputError(f"the schedule is infeasible: {faults[0]}")


def replayed(schedule: Schedule) -> tuple[Schedule, NDArray[np.float64]]:
    """`contended` for a schedule known to be feasible, and when each edge's data arrives."""
    timing = Replay(schedule.problem).run(schedule.device, turn_order(schedule))
    return replace(schedule, start=timing.start, finish=timing.finish), timing.arrive


def turn_order(schedule: Schedule) -> NDArray[np.int64]:
    """`[n]` the tasks in the order in which their devices take them."""
    return schedule_order(schedule.problem, schedule.start, schedule.finish)


def link_bound(schedule: Schedule) -> float:
    """A contended makespan that the busiest link allows, if no task could start earlier."""
    problem, k = schedule.problem, schedule.problem.num_devices
    sender, receiver = schedule.device[problem.source], schedule.device[problem.target]
    moved = np.flatnonzero(np.isfinite(problem.platform.bandwidth[sender, receiver]))
    depart, bound = schedule.finish[problem.source[moved]], schedule.makespan
    bandwidths = link_bandwidths(problem.platform)
    for link in (sender[moved], k + receiver[moved]):
        busy = np.bincount(link, problem.data[moved], 2 * k) / bandwidths
        first = np.full(2 * k, np.inf)
        np.minimum.at(first, link, depart)
        bound = max(bound, float((first + busy)[busy > 0].max(initial=0)))
    return bound


class Replay:
    """Runs any number of plans of one problem."""

    def __init__(self, problem: Problem) -> None:
        self._problem, n = problem, problem.num_tasks
        edges, offsets = group_edges(problem.source, n)
        self._edges, self._first = edges.tolist(), offsets.tolist()
        self._target, self._data = problem.target.tolist(), problem.data.tolist()
        self._inputs, self._release = np.bincount(problem.target, minlength=n), problem.release

    def run(
        self, device: NDArray, order: NDArray, rule: type[Queues] = InTurn, most_work: float = inf
    ) -> Timing:
        """`order` has each task after its parents. The run stops early after `most_work`."""
        problem, platform, n = self._problem, self._problem.platform, self._problem.num_tasks
        durations = problem.class_times[np.arange(n), platform.class_index[device]]
        pair = device[problem.source], device[problem.target]
        uses_links = (problem.data > 0) & np.isfinite(platform.bandwidth[pair])
        columns = *pair, platform.latency[pair], uses_links, durations, self._release, self._inputs
        sender, receiver, latency, shared, time, release, missing = (a.tolist() for a in columns)
        edges, first, target, data = self._edges, self._first, self._target, self._data
        queues, network = rule(problem, device, order[durations[order] > 0]), Network(platform)
        start, arrive = [inf] * n, [inf] * len(data)
        # A task's end; `n + task` at its release; or `~edge` at the end of its latency.
        events: list[tuple[float, int]] = []
        now, delivery, steps = 0.0, inf, 0

        def ready(task: int) -> None:
            if release[task] > now:
                heappush(events, (release[task], n + task))
            elif time[task]:
                queues.ready(task)
            else:
                start[task] = now
                heappush(events, (now, task))

        def deliver(edge: int) -> None:
            arrive[edge], task = now, target[edge]
            missing[task] -= 1
            if not missing[task]:
                ready(task)

        def depart(edge: int) -> None:
            if shared[edge]:
                network.send(now, sender[edge], receiver[edge], data[edge], edge)
            else:
                deliver(edge)

        def finish(task: int) -> None:
            if time[task]:
                queues.finished(task)
            for edge in edges[first[task] : first[task + 1]]:
                if latency[edge]:
                    heappush(events, (now + latency[edge], ~edge))
                else:
                    depart(edge)

        for task in np.flatnonzero(self._inputs == 0).tolist():
            ready(task)
        while now < inf and WORK_OF_AN_EVENT * steps + network.work <= most_work:
            if delivery <= now:
                for edge in network.deliver(now):
                    deliver(edge)
            while events and events[0][0] <= now:
                event, steps = heappop(events)[1], steps + 1
                if event < 0:
                    depart(~event)
                elif event < n:
                    finish(event)
                else:
                    ready(event - n)
            for task in queues.starting():
                start[task] = now
                heappush(events, (now + time[task], task))
            delivery = network.share(now)
            now = min(events[0][0], delivery) if events else delivery
        begins = np.array(start)
        return Timing(begins, begins + durations, np.array(arrive))
