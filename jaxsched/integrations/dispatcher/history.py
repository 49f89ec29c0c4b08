"""What has happened: every attempt, and a `Trace` of the tasks that have finished."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsched.integrations.dispatcher.submission import CANCELLED, FINISHED, Outcome, Submission
from jaxsched.problem import Attempt, Outage, Problem, Trace
from jaxsched.problem.streams import of_parts


class Record(NamedTuple):
    """An attempt that has ended; or a task that was cancelled while it waited, with no device."""

    task: str
    device: int | None
    assigned: float
    end: float
    outcome: Outcome


def records(problems: Sequence[Submission], origin: float) -> list[Record]:
    """All the problems' ended attempts, by their ends, with `origin` added to each time."""
    found = (
        Record(work.ids[task], None if at < 0 else at, origin + assigned, origin + end, outcome)
        for work in problems
        for task, at, assigned, _, end, outcome, _ in work.endings
    )
    return sorted(found, key=lambda record: record.end)


def to_trace(problems: Sequence[Submission], outages: Sequence[Outage]) -> Trace | None:
    """A trace of the problems' finished tasks, or `None` if there are none.

    A `Trace` has no way to say that a task failed or was cancelled, so it leaves those out.
    """
    chosen = [(work, done) for work in problems if (done := work.status == FINISHED).any()]
    chosen.sort(key=lambda pair: pair[0].number)
    if not chosen:
        return None
    attempts: list[Attempt] = []
    first = 0
    for work, done in chosen:
        attempts += _attempts(work, np.where(done, first + np.cumsum(done) - 1, -1).tolist())
        first += int(done.sum())
    attempts.sort(key=lambda attempt: attempt.assigned)
    return Trace(_problem(chosen), attempts, list(outages), transfers="on_assignment")


def _attempts(work: Submission, places: list[int]) -> Iterator[Attempt]:
    for task, device, assigned, start, end, outcome, queued in work.endings:
        if places[task] >= 0 and outcome in ("finished", "lost"):
            aborted = outcome == "lost"
            length = max(end - start, aborted * float(work.problem.times[task, device]))
            yield Attempt(places[task], device, assigned, start, end, length, aborted, queued)


def _without_unread_results(work: Submission) -> Problem:
    """A result whose readers were all cancelled would seem an output, and so never freed."""
    is_wanted, results = work.status != CANCELLED, work.problem.results
    read = [each for each in results if not each.readers or is_wanted[list(each.readers)].any()]
    return work.problem if len(read) == len(results) else work.problem.replace(results=read)


def _problem(chosen: list[tuple[Submission, np.ndarray]]) -> Problem:
    (work, done), *others = chosen
    if not (others or work.prefix or work.added) and done.all():
        return work.problem
    parts = [
        (
            _without_unread_results(work),
            np.flatnonzero(done),
            np.flatnonzero(done[work.problem.target]),
        )
        for work, done in chosen
    ]
    problem = of_parts(parts)
    ids = [work.ids[task] for work, done in chosen for task in np.flatnonzero(done)]
    jobs = [w.prefix + w.problem.jobs.names[job] for w, done in chosen for job in w.job[done]]
    if len(set(ids)) == len(ids):
        problem = problem.replace(ids=ids, job=jobs)
    return problem.replace(release=np.concatenate([work.release[done] for work, done in chosen]))
