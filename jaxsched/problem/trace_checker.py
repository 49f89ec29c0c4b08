"""Verify a trace. This repeats the rules on purpose, and shares no code with the simulator."""

from collections.abc import Iterator
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.capacity_checker import Stays, overlaps, overloads, surely_fits
from jaxsched.problem.slack import Slack, stamp
from jaxsched.problem.topology import group_edges
from jaxsched.problem.trace import TRANSFERS, Trace

# The simulator counts in float32, and takes events within 2e-6 of each other as simultaneous.
# Each rule compares a time with the events just before it, so errors do not add up.
TOLERANCE = 1e-5
# Its clock can swallow a brief task or transfer whole, but never changes the order of events.
FLOAT32_ROUNDING = 2e-6


def check_trace(trace: Trace, tolerance: float = TOLERANCE) -> list[str]:
    """Everything that is wrong with a trace: an empty list means that the run is possible.

    Times may be off by `tolerance` times the length of the run, within the limits of `Slack`.
    """
    if faults := [*_malformed_attempts(trace), *_malformed_events(trace)]:
        return faults
    slack, runs = _slack(trace, tolerance), trace.columns
    spans = runs.assigned, runs.finish, slack.at(runs.assigned, runs.work)
    stays = Stays(runs.task, runs.device, *spans, holds=runs.work > 0, keeps=~runs.aborted)
    return [
        *_wrong_completions(trace, stays),
        *_early_assignments(trace, slack),
        *_missed_turns(trace, slack),
        *_missing_inputs(trace, slack),
        *_overlaps(trace, stays, slack),
        *overloads(trace.problem, stays),
        *_ignored_outages(trace, slack),
        *_wrong_durations(trace, slack),
    ]


def check_trace_makespan(trace: Trace, claimed: float, tolerance: float = TOLERANCE) -> list[str]:
    """What is wrong with the makespan that a file states, if anything."""
    runs, true = trace.columns, trace.makespan
    last = runs.work[runs.finish == true].max(initial=0.0)
    if claimed == true or abs(claimed - true) <= _slack(trace, tolerance).at(true, last):
        return []
    return [f"the makespan is given as {stamp(claimed)}, but it is {stamp(true)}"]


def _slack(trace: Trace, tolerance: float) -> Slack:
    runs = trace.columns
    return Slack.of(tolerance, runs.assigned, runs.finish, runs.work)


def _slack_of_sum(slack: Slack, moment: NDArray, work: NDArray) -> NDArray:
    """For a moment that the simulator finds by adding a time to its clock."""
    return slack.at(moment, work, min(slack.tolerance, FLOAT32_ROUNDING))


def _malformed_attempts(trace: Trace) -> Iterator[str]:
    problem, runs = trace.problem, trace.columns
    indices = ("task", runs.task, problem.num_tasks), ("device", runs.device, problem.num_devices)
    for what, index, count in indices:
        if (outside := np.flatnonzero((index < 0) | (index >= count))).size:
            for i in outside:
                yield f"attempt {i} names {what} {index[i]}; {what}s are 0 to {count - 1}"
            return
    finite = np.isfinite(runs.assigned) & np.isfinite(runs.finish) & np.isfinite(runs.work)
    finite &= runs.queued > -inf
    for i in np.flatnonzero(~(finite & (np.isfinite(runs.start) | runs.aborted))):
        yield f"{_name(trace, i)} has a time that is not a finite number"
    for i in np.flatnonzero(runs.work < 0):
        yield f"{_name(trace, i)} has work {runs.work[i]:.9g}, below 0"
    means = problem.class_times[runs.task, problem.platform.class_index[runs.device]]
    for i in np.flatnonzero(np.isinf(means)):
        task, device = problem.ids[runs.task[i]], problem.platform.names[runs.device[i]]
        yield f"task {task!r} cannot run on {device!r}"


def _malformed_events(trace: Trace) -> Iterator[str]:
    if trace.transfers not in TRANSFERS:
        yield f"transfers is {trace.transfers!r}; it must be {' or '.join(map(repr, TRANSFERS))}"
    last = trace.problem.num_devices - 1
    for what, events in (("outage", trace.outages), ("slowdown", trace.slowdowns)):
        for i, (device, start, _) in enumerate(events):
            if not 0 <= device <= last:
                yield f"{what} {i} names device {device}; devices are 0 to {last}"
            if not 0 <= start < inf:
                yield f"{what} {i} starts at {stamp(start)}; it must be a finite time, 0 or more"
    for i, (_, start, end) in enumerate(trace.outages):
        if not end >= start:
            yield f"outage {i} ends at {stamp(end)}, before it starts at {stamp(start)}"
    for i, (_, _, factor) in enumerate(trace.slowdowns):
        if not 0 < factor < inf:
            yield f"slowdown {i} has the factor {factor:.9g}; it must be finite and above 0"


def _wrong_completions(trace: Trace, stays: Stays) -> Iterator[str]:
    problem, runs = trace.problem, trace.columns
    counts = np.bincount(runs.task[~runs.aborted], minlength=problem.num_tasks)
    for task in np.flatnonzero(counts > 1):
        yield f"task {problem.ids[task]!r} completes {counts[task]} times"
    left = np.flatnonzero(counts == 0)
    if trace.complete:
        yield from (f"task {problem.ids[task]!r} never completes" for task in left)
    elif not left.size:
        yield "the trace says it is incomplete, but every task completes"
    else:
        lost = {outage.device for outage in trace.outages if outage.end == inf}
        has_device = np.zeros(len(left), bool)
        for device in set(range(problem.num_devices)) - lost:
            has_device |= surely_fits(problem, stays, left, device)
        if not lost or has_device.all():
            yield (
                f"the trace says it is incomplete, but {problem.ids[left[0]]!r} and every other "
                "task left can run on a device that is not down for good"
            )


def _early_assignments(trace: Trace, slack: Slack) -> Iterator[str]:
    runs = trace.columns
    earliest = runs.assigned - slack.at(runs.assigned, runs.work)
    release = trace.problem.release[runs.task]
    for i in np.flatnonzero(runs.given < release - _slack_of_sum(slack, release, runs.work)):
        limit = f"its release at {stamp(release[i])}" if release[i] else "time 0"
        yield f"{_name(trace, i)} is {_given(trace, i)}, before {limit}"
    for verb, times in (("starts", runs.start), ("ends", runs.finish)):
        for i in np.flatnonzero(times < earliest):
            when = f"at {stamp(times[i])}, before it is assigned at {stamp(runs.assigned[i])}"
            yield f"{_name(trace, i)} {verb} {when}"
    order = np.lexsort((runs.finish, runs.assigned, ~runs.aborted, runs.task))
    first, then = order[:-1], order[1:]
    retried = (runs.task[first] == runs.task[then]) & runs.aborted[first]
    ended = runs.finish - slack.at(runs.finish, runs.work)
    for i in np.flatnonzero(retried & (runs.given[then] < ended[first])):
        yield (
            f"{_name(trace, then[i])} is {_given(trace, then[i])}, before "
            f"another attempt at it is aborted at {stamp(runs.finish[first[i]])}"
        )


def _missed_turns(trace: Trace, slack: Slack) -> Iterator[str]:
    runs = trace.columns
    order = np.lexsort((runs.assigned, runs.queued, runs.device))
    order = order[runs.queued[order] < inf]
    for i in order[runs.queued[order] > runs.assigned[order]]:
        when = f"at {stamp(runs.queued[i])}, after its turn at {stamp(runs.assigned[i])}"
        yield f"{_name(trace, i)} is queued {when}"
    first, then = order[:-1], order[1:]
    rounding = slack.at(runs.assigned, runs.work)[first]
    # Tasks that joined at one moment, to within rounding, may have their turns in any order.
    overtakes = runs.queued[then] > runs.queued[first] + rounding
    overtakes &= runs.assigned[then] < runs.assigned[first] - rounding
    overtakes &= runs.device[first] == runs.device[then]
    for ahead, i in zip(first[overtakes], then[overtakes], strict=True):
        other = trace.problem.ids[runs.task[ahead]]
        yield f"{_name(trace, i)} has its turn before {other!r}, which was queued ahead of it"


def _missing_inputs(trace: Trace, slack: Slack) -> Iterator[str]:
    problem, runs = trace.problem, trace.columns
    done_at, done_on = np.full(problem.num_tasks, inf), np.zeros(problem.num_tasks, int)
    completed = np.flatnonzero(~runs.aborted)
    completed = completed[np.argsort(-runs.finish[completed])]  # of several, the first counts
    done_at[runs.task[completed]] = runs.finish[completed]
    done_on[runs.task[completed]] = runs.device[completed]
    work = np.zeros(problem.num_tasks)
    work[runs.task[completed]] = runs.work[completed]

    run, edge = _inputs(trace)
    parent, assigned = problem.source[edge], runs.given[run]
    shorter = np.minimum(work[parent], runs.work[run])
    unready = done_at[parent] - assigned > slack.at(assigned, shorter)
    for e in np.flatnonzero(unready):
        moment = done_at[parent[e]]
        cause = f"finishes at {stamp(moment)}" if moment < inf else "never completes"
        yield (
            f"{_name(trace, run[e])} is {_given(trace, run[e])}, but its predecessor "
            f"{problem.ids[parent[e]]!r} {cause}"
        )
    a, b, platform = done_on[parent], runs.device[run], problem.platform
    transfer = platform.latency[a, b] + problem.data[edge] / platform.bandwidth[a, b]
    leaves = assigned if trace.transfers == "on_assignment" else done_at[parent]
    arrival = np.where(a == b, done_at[parent], leaves + transfer)
    started = ~runs.aborted | (runs.start < runs.finish - slack.at(runs.finish, runs.work))
    early = runs.start[run] < arrival - _slack_of_sum(slack, arrival, shorter)
    for e in np.flatnonzero(~unready & started[run] & early):
        yield (
            f"{_name(trace, run[e])} starts at {stamp(runs.start[run[e]])}, before its input from "
            f"{problem.ids[parent[e]]!r} arrives at {stamp(arrival[e])}"
        )


def _given(trace: Trace, attempt: int | np.integer) -> str:
    run = trace.attempts[int(attempt)]
    verb = "queued" if run.queued < run.assigned else "assigned"
    return f"{verb} at {stamp(min(run.queued, run.assigned))}"


def _inputs(trace: Trace) -> tuple[NDArray, NDArray]:
    """Each pair of an attempt and an edge into its task."""
    task = trace.columns.task
    edges, offsets = group_edges(trace.problem.target, trace.problem.num_tasks)
    counts = np.diff(offsets)[task]
    run = np.repeat(np.arange(len(task)), counts)
    nth = np.arange(len(run)) - (np.cumsum(counts) - counts)[run]
    return run, edges[offsets[task[run]] + nth]


def _overlaps(trace: Trace, stays: Stays, slack: Slack) -> Iterator[str]:
    problem, runs = trace.problem, trace.columns
    allowed = slack.at(runs.finish, runs.work)
    for other, i in overlaps(problem, stays, allowed):
        if runs.finish[i] - runs.assigned[other] <= allowed[[i, other]].min():
            continue  # it was over as the other began, so it came first
        yield (
            f"tasks {problem.ids[runs.task[other]]!r} and {problem.ids[runs.task[i]]!r} "
            f"both hold {problem.platform.names[runs.device[i]]!r} at {stamp(runs.assigned[i])}"
        )


def _ignored_outages(trace: Trace, slack: Slack) -> Iterator[str]:
    runs = trace.columns
    unexplained, allowed = runs.aborted.copy(), slack.at(runs.finish, runs.work)
    for device, start, end in trace.outages:
        there = runs.device == device
        unexplained &= ~there | (np.abs(runs.finish - start) > allowed)
        during = there & (runs.given < end - allowed) & (runs.finish > start + allowed)
        for i in np.flatnonzero(during):
            until = f"to {stamp(end)}" if end < inf else "for good"
            yield (
                f"{_name(trace, i)} holds it from {stamp(runs.given[i])} to "
                f"{stamp(runs.finish[i])}, but it is down from {stamp(start)} {until}"
            )
    for i in np.flatnonzero(unexplained):
        moment = stamp(runs.finish[i])
        yield f"{_name(trace, i)} is aborted at {moment}, when no outage starts there"


def _wrong_durations(trace: Trace, slack: Slack) -> Iterator[str]:
    runs = trace.columns
    start = np.where(runs.aborted, np.fmin(runs.start, runs.finish), runs.start)
    allowed = _slack_of_sum(slack, runs.finish, runs.work)
    # Both ends get slack, because a slowdown magnifies an error in the start.
    least, done, most = (
        _work_until(trace, runs.finish + more / 2) - _work_until(trace, start - more / 2)
        for more in (-allowed, 0, allowed)
    )
    for i in np.flatnonzero((least > runs.work) | (~runs.aborted & (most < runs.work))):
        verb = "is aborted after running" if runs.aborted[i] else "runs"
        yield (
            f"{_name(trace, i)} {verb} from {stamp(start[i])} to {stamp(runs.finish[i])}, which "
            f"does {done[i]:.9g} of work, but it has {runs.work[i]:.9g}"
        )


def _work_until(trace: Trace, moments: NDArray) -> NDArray:
    """The work that each attempt's device could do from time 0 to a moment, if never down."""
    work, speeds = moments.copy(), dict[int, float]()
    for device, start, factor in sorted(trace.slowdowns, key=lambda slowdown: slowdown.start):
        change, speeds[device] = 1 / float(factor) - speeds.get(device, 1.0), 1 / float(factor)
        work += np.where(trace.columns.device == device, change * (moments - start).clip(0), 0)
    return work


def _name(trace: Trace, attempt: int | np.integer) -> str:
    task, device = trace.columns.task[attempt], trace.columns.device[attempt]
    return f"task {trace.problem.ids[task]!r} on {trace.problem.platform.names[device]!r}"
