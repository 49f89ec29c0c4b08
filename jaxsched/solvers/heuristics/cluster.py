"""The rules of cluster schedulers, on the parallel scheme. Ties go to the higher upward rank."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.room import Index
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.priority import TIE, priority_order, rank_order
from jaxsched.problem.resources import CORES
from jaxsched.solvers.heuristics.parallel import ParallelScheme


def fifo(problem: Problem) -> Schedule:
    """First in, first out: the job that arrived first. A task that does not fit is skipped."""
    return ParallelScheme(problem, _by_job(problem, problem.jobs.arrival)).run("fifo")


def sjf(problem: Problem) -> Schedule:
    """Shortest job first, by the total work of its tasks."""
    return ParallelScheme(problem, _by_job(problem, job_work(problem))).run("sjf")


def fair_share(problem: Problem) -> Schedule:
    """The job that holds the least dominant share of the platform (Ghodsi et al., 2011)."""
    return _FairShare(problem).run("fair-share")


def tetris(problem: Problem) -> Schedule:
    """The task whose needs align best with a device's free room (Grandl et al., 2014)."""
    return _Tetris(problem, rank_order(problem)).run("tetris")


def job_work(problem: Problem) -> NDArray[np.float64]:
    """`[j]` the core-seconds that each job's tasks take up, each where it takes up least."""
    work = problem.class_times
    if problem.resources:
        cores = problem.platform.capacity.get(CORES, np.ones(problem.num_devices))
        size = problem.resources.shares() * np.where(np.isfinite(cores), cores, 1)
        work = problem.times * np.where(np.isfinite(problem.times), size, 1)
    return np.bincount(problem.jobs.index, work.min(axis=1)).astype(np.float64)


def _by_job(problem: Problem, value: NDArray) -> NDArray[np.int64]:
    """Tasks by their job's rising value, then by rank."""
    with np.errstate(divide="ignore", over="ignore"):
        return priority_order(1 / value[problem.jobs.index], np.argsort(rank_order(problem)))


class _FairShare(ParallelScheme):
    def __init__(self, problem: Problem) -> None:
        self._job, jobs = problem.jobs.index, len(problem.jobs)
        super().__init__(problem, rank_order(problem), self._job)
        total = self.resources.capacity.sum(axis=0)
        self._total = np.where(total > 0, total, 1)
        self._shares, self._dominant = np.zeros((jobs, len(total))), np.zeros(jobs)

    def prefer(self, tasks: NDArray, columns: NDArray) -> NDArray[np.bool_]:
        shares = self._dominant[self._job[tasks]]
        return shares <= shares.min() + TIE

    def note(self, task: int, device: int, change: int) -> None:
        job = self._job[task]
        self._shares[job] += change * self.claim.held(task, device) / self._total
        self._dominant[job] = self._shares[job].max()


class _Tetris(ParallelScheme):
    def prefer(self, tasks: NDArray, columns: NDArray) -> NDArray[np.bool_]:
        fits = self.fits[:, columns]
        devices = np.flatnonzero(fits.any(axis=1))
        scores = (self._alignment(tasks, devices[:, None]) * fits[devices]).max(axis=0)
        return scores >= scores.max() - TIE

    def choose_device(self, task: int, devices: NDArray) -> int:
        if len(devices) == 1:
            return int(devices[0])
        scores = self._alignment(task, devices)
        return int(devices[np.argmax(scores >= scores.max() - TIE)])

    def _alignment(self, task: Index, device: Index) -> NDArray[np.float64]:
        """The dot product of needs and free room, both as shares of the device's capacity."""
        capacity = self.resources.capacity[device]
        capacity = np.where(capacity > 0, capacity, 1)
        used = self.room.used[device] + (self.results.held[device] if self.results else 0)
        free = (self.room.unreserved[device] - used) / capacity
        return (self.resources.held(task, device) / capacity * free).sum(axis=-1)
