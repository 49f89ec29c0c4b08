"""Decisions that need nothing compiled: a list heuristic, and following a plan."""

import heapq
from collections.abc import Iterator
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.integrations.dispatcher.run import Run, Start
from jaxsched.integrations.dispatcher.submission import Submission
from jaxsched.solvers.online import JOB_RULES

MOST_PASSED_OVER = 16  # tasks that one round looks at and does not start


def list_schedule(run: Run, method: str, objective: str) -> list[Start]:
    """Ready tasks by rank, each to the device that should finish it first.

    The order of jobs, and whether to wait for a busy device, are as near to `method` as can be.
    A task joins a queue only if its data would be late otherwise, since a queue's order is final.
    """
    by_work = method == "sjf" or (method == "policy" and objective != "makespan")
    waits = method not in (*JOB_RULES, "critical-path")

    def candidates(work: Submission) -> Iterator[tuple[float, float, int, int]]:
        tasks = np.fromiter(work.ready, int, len(work.ready))
        tasks = tasks[run.room.assignable(work, tasks).any(axis=1)]
        by_job = work.work if by_work else work.arrival * (method == "fifo")
        first, second = by_job[work.job[tasks]], -work.rank[tasks]
        return (
            (first[i], second[i], work.number, int(tasks[i]))
            for i in np.lexsort((tasks, second, first))
        )

    started: list[Start] = []
    while run.may_start:
        by_problem = [candidates(work) for work in run.live.values() if work.ready]
        (slowness, next_end, free), before, passed = _estimates(run), len(started), 0
        for *_, number, task in heapq.merge(*by_problem):
            work, room = run.live[number], run.room
            fits = room.startable(work, task)
            considered = fits | (waits & room.alone & ~room.idle)
            finish = np.where(room.alone, free, run.now) + _length(work, task, slowness)
            if room.places:
                queues_at = room.assignable(work, task) & ~fits
                start = np.maximum(free, run.now + work.fetch[task])
                finish = np.where(queues_at, start + work.times[task] * slowness, finish)
                considered |= queues_at
                fits |= queues_at & (next_end + work.fetch[task] > free)
            device = int((finish := np.where(considered, finish, inf)).argmin())
            if room.alone[device] and finish[device] < inf:
                free[device] = finish[device]
                if fits[device] and room.idle[device]:
                    next_end[device] = finish[device]
            if fits[device]:
                started.append(run.start(work, task, device))
            passed += not fits[device]
            if passed == MOST_PASSED_OVER or not room.vacant.any():
                break
        if passed < MOST_PASSED_OVER or len(started) == before:
            break
    return started


def follow_plans(run: Run) -> list[Start]:
    """Each device takes its planned tasks in turn, those of the oldest problem first.

    A task that cannot go to its planned device goes where it should finish first.
    """
    started, room = [], run.room
    for work in run.live.values() if run.may_start else ():
        if not work.ready or work.plan is None:
            continue
        results = room.holders.results.get(work)
        if work.avoided or room.keepers or results or not room.up.all():
            tasks = work.plan.order[np.isin(work.plan.order, list(work.ready))]
            usable = room.possible(work, tasks) & (work.times[tasks] < inf)
            if results:  # a task that the safe order has moved may never find room as planned
                usable[results.lookahead.device[tasks] != work.plan.device[tasks]] = False
            for task in tasks[~usable[np.arange(len(tasks)), work.plan.device[tasks]]].tolist():
                if (fits := room.startable(work, task)).any():
                    lengths = np.where(fits, _length(work, task, _estimates(run)[0]), inf)
                    started.append(run.start(work, task, int(lengths.argmin())))
        for device in np.flatnonzero(room.vacant).tolist():
            while (task := work.next_planned(device)) in work.ready:
                if not room.assignable(work, task)[device]:
                    break
                started.append(run.start(work, task, device))
    return started


def _length(work: Submission, task: int, slowness: NDArray) -> NDArray[np.float64]:
    return work.fetch[task] + work.times[task] * slowness


def _estimates(run: Run) -> tuple[NDArray, NDArray, NDArray]:
    """`[k]` each device's slowness, when a task should next end there, and when its queue too."""
    known, room = ~np.isnan(run.ratios), run.room
    total = np.where(known, run.ratios, 0).sum(axis=1)
    slowness = np.maximum((1 + total) / (1 + known.sum(axis=1)), 1)
    left = np.where(room.idle, 0, inf)
    for (work, task), device in run.running.items() if room.places or room.alone.any() else ():
        # A task that is late is taken to need as long again as it is late.
        end = work.start[task] + work.problem.times[task, device] * slowness[device]
        left[device] = min(left[device], abs(end - run.now))
    free = run.now + left
    for (work, task), device in run.queued.items():
        share = work.claim.held(task, device)[0] / (room.capacity[device, 0] or 1)
        length = work.problem.times[task, device] * slowness[device] * share
        free[device] = max(free[device], work.start[task]) + length
    return slowness, run.now + left, free
