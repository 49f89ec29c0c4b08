"""Verify capacities, for both checkers. This reads the stated amounts, not the solvers' tables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.graph import Problem
from jaxsched.problem.resources import CORES, amount_text
from jaxsched.problem.results import Result
from jaxsched.problem.slack import stamp

EXCESS = 1e-11  # the share of a capacity by which a sum may pass it
MOST_NAMED = 3


class Stays(NamedTuple):
    """Tasks on devices, as one array for each field.

    Attributes:
        slack: for how long after `begin` a stay may overlap those that are ending.
        holds: whether it holds its needs, from `begin` to `end`.
        keeps: whether what it keeps is on the device.
    """

    task: NDArray[np.int64]
    device: NDArray[np.int64]
    begin: NDArray[np.float64]
    end: NDArray[np.float64]
    slack: NDArray[np.float64]
    holds: NDArray[np.bool_]
    keeps: NDArray[np.bool_]


class Held(NamedTuple):
    """A result on one device. It ends at `inf` if it is an output, or a reader never completes."""

    result: Result
    begin: float
    end: float
    slack: float

    def size(self, resource: str) -> float:
        """How much of a resource it takes."""
        return self.result.size.get(resource, 0.0)


def overlaps(problem: Problem, stays: Stays, allowed: NDArray) -> Iterator[tuple[int, int]]:
    """Pairs of stays on a device that runs one task at a time, the second begun too early.

    It may begin before the first ends by the smaller of their entries in `allowed`.
    """
    device, begin, end, slack = (a.tolist() for a in (*stays[1:4], allowed))
    cores = problem.platform.capacity.get(CORES, np.full(problem.num_devices, np.inf))
    order = np.lexsort((stays.end, stays.begin, stays.device))
    latest: dict[int, int] = {}  # on each device, the stay that ends last so far
    for i in order[(stays.holds & np.isinf(cores)[stays.device])[order]].tolist():
        other = latest.setdefault(device[i], i)
        if other != i and end[other] - begin[i] > min(slack[i], slack[other]):
            yield other, i
        if end[i] > end[other]:
            latest[device[i]] = i


def overloads(problem: Problem, stays: Stays) -> Iterator[str]:
    """For each device and resource, the first moment at which too much is in use."""
    held = held_results(problem, stays)
    for resource, capacity in problem.platform.capacity.items():
        needs = _needs(problem, resource)
        kept = _kept(problem, resource, stays.task[stays.keeps], stays.device[stays.keeps])
        for j in np.flatnonzero(np.isfinite(capacity)):
            has = f"{problem.platform.names[j]!r} has {amount_text(resource, capacity[j])}"
            room = capacity[j] * (1 + EXCESS) - kept[j]
            if room < 0:
                yield f"{has}, but its tasks keep {amount_text(resource, kept[j])} all the time"
                continue
            there = (stays.device == j) & stays.holds & (needs[stays.task] > 0)
            tasks, here = stays.task[there], [each for each in held[j] if each.size(resource)]
            columns = *(a[there] for a in stays[2:5]), needs[tasks]
            rows = np.reshape([(*each[1:], each.size(resource)) for each in here], (-1, 4))
            begin, end, slack, amount = map(np.append, columns, rows.T)
            suspects = np.flatnonzero(_use_at(begin + slack, begin, end, amount) > room)
            for i in suspects[np.argsort(begin[suspects], kind="stable")]:
                now = (begin <= begin[i]) & (end > begin[i] + slack[i])
                if (used := amount[now].sum()) > room:
                    running, stored = tasks[now[: len(tasks)]], compress(here, now[len(tasks) :])
                    causes = _causes(problem, resource, running, list(stored), kept[j])
                    total = amount_text(resource, used + kept[j])
                    yield f"{has}, but holds {total} at {stamp(begin[i])}, {causes}"
                    break


def surely_fits(problem: Problem, stays: Stays, left: NDArray, device: int) -> NDArray[np.bool_]:
    """Whether each of the tasks `left` has room on a device, wherever the others go."""
    column = problem.class_times[:, problem.platform.class_index[device]]
    fits, there = np.isfinite(column), stays.device == device
    limits = {name: each[device] * (1 + EXCESS) for name, each in problem.platform.capacity.items()}
    for resource, limit in limits.items():
        fits &= _needs(problem, resource) <= limit
    tasks = np.concatenate([stays.task[there & stays.keeps], left[fits[left]]])
    task, begin, end = (a[there & stays.holds] for a in (stays.task, stays.begin, stays.end))
    for resource, limit in limits.items():
        needs = _needs(problem, resource)
        kept = _kept(problem, resource, tasks, np.full(len(tasks), device))[device]
        peak = _use_at(begin, begin, end, needs[task]).max(initial=needs[fits].max(initial=0))
        kept += sum(result.size.get(resource, 0) for result in problem.results)
        if kept > 0 and kept + peak > limit:
            return np.zeros(len(left), bool)
    return fits[left]


def _needs(problem: Problem, resource: str) -> NDArray[np.float64]:
    return problem.needs.get(resource, np.full(problem.num_tasks, float(resource == CORES)))


def _kept(problem: Problem, resource: str, task: NDArray, device: NDArray) -> NDArray[np.float64]:
    """`[k]` what these tasks keep on these devices."""
    own = problem.keeps.get(resource, np.zeros(problem.num_tasks))
    total = np.bincount(device, own[task], problem.num_devices).astype(np.float64)
    where = dict(zip(task.tolist(), device.tolist(), strict=True)) if problem.shared else {}
    for shared in problem.shared:
        for j in {where[i] for i in shared.tasks if i in where}:
            total[j] += shared.keeps.get(resource, 0)
    return total


def _use_at(moments: NDArray, begin: NDArray, end: NDArray, needs: NDArray) -> NDArray[np.float64]:
    """The sum of the needs that are held at each moment, by a sweep over all begins and ends."""
    events = np.concatenate([end, begin])
    order = np.argsort(events, kind="stable")
    use = np.concatenate([[0], np.cumsum(np.concatenate([-needs, needs])[order])])
    return use[np.searchsorted(events[order], moments, "right")]


def held_results(problem: Problem, stays: Stays) -> list[list[Held]]:
    """The results on each device. An aborted attempt has what it reads and makes while it lasts."""
    held: list[list[Held]] = [[] for _ in range(problem.num_devices)]
    if not (problem.results and problem.platform.capacity):
        return held
    done, aborted = {}, defaultdict(list)
    columns = (a.tolist() for a in (*stays[:5], stays.keeps))
    for task, *stay, is_complete in zip(*columns, strict=True):
        if is_complete:
            done[task] = stay
        else:
            aborted[task].append(stay)
    for result in problem.results:
        spans: dict[int, list[list[float]]] = defaultdict(list)
        reads = sorted(done[task] for task in result.readers if task in done)
        for j, begin, end, slack in reads:
            first = spans[j][0] if spans[j] else [begin, end, slack]
            spans[j] = [[first[0], max(first[1], end), first[2]]]
        if result.producer in done:
            j, begin, _, slack = done[result.producer]
            is_read = reads and len(reads) == len(result.readers)
            spans[j] = [[begin, max(stay[2] for stay in reads) if is_read else inf, slack]]
        for task in (result.producer, *result.readers) if aborted else ():
            for j, *span in aborted.get(task, ()):
                spans[j].append(span)
        for j, own in spans.items():
            until = -inf
            for begin, end, slack in sorted(own):  # where two overlap, the device has one copy
                if end > (begin := max(begin, until)):
                    held[j].append(Held(result, begin, until := end, slack))
    return held


def _causes(
    problem: Problem, resource: str, running: NDArray, held: list[Held], kept: float
) -> str:
    parts = [f"running {_names([problem.ids[task] for task in running])}"] * bool(len(running))
    if held:
        largest = sorted(held, key=lambda each: -each.size(resource))
        names = _names([each.result.name for each in largest])
        parts.append(f"with the result{'s' * (len(held) > 1)} {names}")
    if kept:
        parts.append(f"with {amount_text(resource, kept)} kept")
    return ", ".join(parts)


def _names(names: list[str]) -> str:
    named, more = ", ".join(map(repr, names[:MOST_NAMED])), len(names) - MOST_NAMED
    return f"{named} and {more:,} more" if more > 0 else named
