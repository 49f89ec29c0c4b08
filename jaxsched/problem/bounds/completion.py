"""A bound on the sum of the jobs' last finishes."""

from heapq import heappop, heappush
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.bounds.paths import Margins
from jaxsched.problem.bounds.sharing import priced_shares
from jaxsched.problem.graph import Problem


def job_ends(problem: Problem, options: Margins) -> NDArray[np.float64]:
    """`[j]` the least last finish of each job, by its paths."""
    ends = np.zeros(len(problem.jobs))
    np.maximum.at(ends, problem.jobs.index, (options.head + options.times).min(axis=1))
    return ends


def total_finish_bound(problem: Problem, options: Margins, makespan: float) -> float:
    """The `i`-th job to finish does so no sooner than the `i`-th in any relaxation.

    One is each job alone. Another is all devices as one machine, on which the rule of the shortest
    remaining time has finished the most jobs at every moment (Schrage, 1968).
    """
    job, alone = problem.jobs.index, job_ends(problem, options)
    begin, in_turn = np.full(len(alone), inf), np.zeros(len(alone))
    np.minimum.at(begin, job, options.least(options.head))
    in_turn[-1] = makespan
    for measured, prices in priced_shares(problem, options):
        work = np.bincount(job, (measured.work * prices).min(axis=1))
        alone = np.maximum(alone, begin + work)
        in_turn = np.maximum(in_turn, _shortest_remaining_first(begin, work))
    return float(np.maximum(np.sort(alone), in_turn).sum())


def _shortest_remaining_first(begin: NDArray, work: NDArray) -> list[float]:
    """The finishes, in order, on one machine that may interrupt a job."""
    order = np.argsort(begin)
    begins = [*begin[order].tolist(), inf]
    waiting: list[float] = []
    finishes = []
    for index, size in enumerate(work[order].tolist()):
        heappush(waiting, size)
        now, until = begins[index], begins[index + 1]
        while waiting and now < until:
            now += heappop(waiting)
            if now > until:
                heappush(waiting, now - until)
            else:
                finishes.append(now)
    return finishes
