"""Where a schedule's time goes: the chain that ends at its makespan, and each task's slack."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.timing import booking
from jaxsched.problem import Problem, Schedule
from jaxsched.problem.checker import TOLERANCE
from jaxsched.problem.topology import group_edges
from jaxsched.report.analysis import arrivals, last_task, same_moment, tiers
from jaxsched.report.handovers import Handovers, Holdings, handovers

CAUSES = "running", "transfer", "contention", "device", "resource", "release", "idle"
MOST_RESULTS = 8  # that a span names


class Span(NamedTuple):
    """A stretch of the chain, in which the task `id` runs or waits.

    Attributes:
        cause: one of `CAUSES`.
        device: the name of the task's device.
        waits_for: the task whose data is on its way, those that are ahead in the queue, or the
            last reader of a result whose room the task takes.
        resource: the one that is short for longest, if the cause is `resource`.
        resources: that one, and then all others that are short during the wait.
        results: the largest that the device holds of those resources, as the wait ends.
    """

    id: str
    cause: str
    seconds: float
    start: float
    device: str
    waits_for: tuple[str, ...] = ()
    resource: str | None = None
    resources: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


def chain(
    schedule: Schedule, arrive: NDArray | None = None, tolerance: float = TOLERANCE
) -> list[Span]:
    """Spans from the first arrival to the makespan, with no gap. `arrive` is for shared links."""
    problem, names = schedule.problem, schedule.problem.platform.names
    resources = problem.resources.names if problem.resources else ()
    spans, end, margin = [], schedule.makespan, same_moment(schedule, tolerance)
    passed = handovers(schedule)
    for task, cause, begin, others, short in _walk_back(schedule, arrive, passed, margin):
        # What only rounding explains goes to the span before.
        if cause == "running" or end - begin > margin:
            begin = min(begin, end)
            place, ids = names[schedule.device[task]], tuple(problem.ids[i] for i in others)
            lacking = tuple(resources[r] for r in short)
            results = _largest(problem, passed.holdings, schedule.device[task], end - margin, short)
            wait = ids, next(iter(lacking), None), lacking, results
            spans.append(Span(problem.ids[task], cause, end - begin, begin, place, *wait))
            end = begin
    seconds = spans[-1].seconds + (end - problem.origin)
    spans[-1] = spans[-1]._replace(start=problem.origin, seconds=seconds)
    return spans[::-1]


def split(spans: list[Span]) -> dict[str, float]:
    """The time of each cause that has any."""
    totals = dict.fromkeys(CAUSES, 0.0)
    for span in spans:
        totals[span.cause] += span.seconds
    return {cause: total for cause, total in totals.items() if total > 0}


def slack(
    schedule: Schedule, arrive: NDArray | None = None, tolerance: float = TOLERANCE
) -> NDArray[np.float64]:
    """`[n]` how much later each task could finish on its device, for the same makespan.

    Tasks are placed again from the end, each as late as it can be, so all can be that late at once.
    """
    problem, start, finish = schedule.problem, schedule.start, schedule.finish
    # Where only rounding parts them, the problem's times replace differences of the schedule's,
    # so that the clock's last digit does not decide which task fits into a gap.
    rounding, on = same_moment(schedule, 0), schedule.device
    stated = problem.times[np.arange(problem.num_tasks), on]
    times = np.where(abs(finish - start - stated) <= rounding, stated, finish - start)
    delays = problem.platform.delay(problem.data, on[problem.source], on[problem.target])
    if arrive is not None:
        waits = arrive - finish[problem.source]
        delays = np.where(abs(waits - delays) <= rounding, delays, waits)
    edges, offsets = group_edges(problem.source, problem.num_tasks)
    child, first = problem.target[edges].tolist(), offsets.tolist()
    delay = delays[edges].tolist()
    keys = start + finish, *[finish] * bool(problem.resources)
    order = np.lexsort((problem.depth, *(tiers(key, 2 * rounding) for key in keys)))[::-1]
    has_results = problem.result_table is not None
    book = _booking_by_handovers(schedule) if has_results else booking(problem, schedule.device)
    device, time = schedule.device.tolist(), times.tolist()
    tail = [0.0] * problem.num_tasks  # from each task's latest finish to the makespan
    for task in order.tolist():
        outputs = range(first[task], first[task + 1])
        after = max((delay[e] + time[child[e]] + tail[child[e]] for e in outputs), default=0.0)
        takes_room = has_results or time[task] > 0
        tail[task] = book(task, device[task], after, time[task]) if takes_room else after
    spare = schedule.makespan - finish - tail
    return np.where(spare > same_moment(schedule, tolerance), spare, 0.0)


def _booking_by_handovers(schedule: Schedule) -> Callable[[int, int, float, float], float]:
    """Like `booking` on a clock that runs back from the makespan, for a problem with results.

    A late reader keeps its inputs for longer, on two devices. So all room goes from hand to hand as
    it does in the schedule: every task that holds it ends before any that takes it over starts.
    """
    passed, table = handovers(schedule), schedule.problem.result_table
    assert table is not None
    held, n, device = passed.holdings, table.tasks, schedule.device.tolist()
    # For each task, the holdings that begin no later than its start, and end no sooner than it.
    opens, closes = [[task] for task in range(n)], [[task] for task in range(n)]
    for i in range(n, len(held.result)):
        result, j = int(held.result[i]), int(held.device[i])
        readers, producer = table.readers[result], table.producer[result]
        there = [task for task in readers if device[task] == j]
        for task in [producer] if device[producer] == j else there:
            opens[task].append(i)
        for task in readers if device[producer] == j else there:
            closes[task].append(i)
    # Tasks of no time come in no telling order, and may make results that take no room only
    # because they last no time. Room that depends on either is given back no later than it was.
    freed = np.where((held.end <= held.begin) & (held.result >= 0), held.end, schedule.makespan)
    is_instant = (schedule.finish <= schedule.start)[held.taker[passed.after]]
    np.minimum.at(freed, passed.before[is_instant], held.begin[passed.after[is_instant]])
    tails: list[float] = (schedule.makespan - freed).tolist()
    givers: list[list[int]] = [[] for _ in tails]
    for before, after in zip(passed.before.tolist(), passed.after.tolist(), strict=True):
        givers[after].append(before)

    def book(task: int, _device: int, ready: float, duration: float) -> float:
        tail = max(ready, *(tails[i] for i in closes[task]))
        for i in (giver for taken in opens[task] for giver in givers[taken]):
            tails[i] = max(tails[i], tail + duration)
        return tail

    return book


def _largest(
    problem: Problem, held: Holdings, device: int, moment: float, resources: list[int]
) -> tuple[str, ...]:
    """The results on a device at a moment that take any of these resources, largest first."""
    if not (resources and (table := problem.result_table)):
        return ()
    there = (held.result >= 0) & (held.device == device)
    results = held.result[there & (held.begin <= moment) & (moment < held.end)]
    results = results[table.sizes[results][:, resources].any(axis=1)]
    order = np.lexsort(-table.sizes[results][:, resources].T[::-1])
    return tuple(table.names[i] for i in results[order[:MOST_RESULTS]])


def _walk_back(
    schedule: Schedule, arrive: NDArray | None, passed: Handovers, margin: float
) -> Iterator[tuple[int, str, float, list[int], list[int]]]:
    """Each span's task, cause, beginning, what it waits for and short resources, the last first.

    The walk follows each task's last input. If the queue ahead of a task began only after the task
    was ready, the delay lies with the queue's first task, and the walk goes on from there. A wait
    for a result's room is always a span of its own, since its last reader may be anywhere.
    """
    problem, start, finish = schedule.problem, schedule.start, schedule.finish
    alone, (giver, taker, resource, was_result) = arrivals(schedule), passed.between_tasks()
    arrive = alone if arrive is None else arrive
    rounding = same_moment(schedule, 0)
    last_input = _latest(problem.target, arrive, problem.num_tasks, rounding)
    last_turn = _latest(taker, finish[giver], problem.num_tasks, rounding)
    by_taker, first_turn = group_edges(taker, problem.num_tasks)

    def ready(task: int) -> float:
        edge = last_input[task]
        return float(max(problem.release[task], arrive[edge] if edge >= 0 else 0))

    def ahead(task: int) -> int:
        return int(giver[last_turn[task]]) if last_turn[task] >= 0 else -1

    def awaits_result(task: int) -> bool:
        return last_turn[task] >= 0 and bool(was_result[last_turn[task]])

    def short(task: int, since: float) -> list[int]:
        """The resources that the task got only after `since`, the last that it got first."""
        if resource[last_turn[task]] < 0:
            return []
        own = by_taker[first_turn[task] : first_turn[task + 1]]
        late = own[finish[giver[own]] > since + margin]
        found = [resource[last_turn[task]], *np.unique(resource[late])]
        return [int(r) for r in dict.fromkeys(found) if r >= 0]

    task = last_task(schedule)
    while True:
        yield task, "running", float(start[task]), [], []
        while start[task] > (since := ready(task)) + margin:
            head = ahead(task)
            if head < 0 or finish[head] <= since + margin:
                yield task, "idle", since, [], []
                break
            yield task, "idle", float(finish[head]), [], []
            queue = [head]
            while start[head] > since + margin and (earlier := ahead(head)) >= 0:
                is_apart = awaits_result(task) or awaits_result(head)
                if is_apart or finish[earlier] < start[head] - margin:
                    break
                queue.append(head := earlier)
            begin = max(since, float(start[head]))
            lacking = short(task, begin)
            yield task, "resource" if lacking else "device", begin, queue[::-1], lacking
            if start[head] <= since + margin:
                break
            task = head
        edge = last_input[task]
        if edge < 0 or problem.release[task] > arrive[edge] + margin:
            yield task, "release", problem.origin, [], []
            return
        parent = int(problem.source[edge])
        yield task, "contention", float(alone[edge]), [parent], []
        yield task, "transfer", float(finish[parent]), [parent], []
        task = parent


def _latest(owner: NDArray, moment: NDArray, count: int, rounding: float) -> list[int]:
    """For each of `count` owners, the index of its latest moment, or -1."""
    latest, index = np.full(count, -np.inf), np.full(count, -1)
    np.maximum.at(latest, owner, moment)
    last = np.flatnonzero(moment >= latest[owner] - rounding)
    index[owner[last]] = last
    return index.tolist()
