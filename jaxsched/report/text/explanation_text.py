"""An explanation, for a terminal."""

from collections.abc import Iterator

import numpy as np

from jaxsched.problem import Schedule
from jaxsched.report.chain import Span, chain, split
from jaxsched.report.contention import Contention
from jaxsched.report.explanation import Explanation
from jaxsched.report.text.formatting import (
    aligned,
    counted,
    measure_name,
    number,
    origin_lines,
    shortened,
)

MOST_SPANS = 24
CAUSE_NAMES = {
    "running": "running",
    "transfer": "transfers",
    "contention": "sharing links",
    "device": "waiting for a device",
    "resource": "waiting for a resource",
    "release": "waiting for a release",
    "idle": "idle",
}


def chain_lines(schedule: Schedule, contention: Contention | None = None) -> list[str]:
    """Two lines for a schedule's summary: the tasks of its chain, and where its time goes."""
    spans = chain(schedule, contention.arrive if contention and contention.as_planned else None)
    names = [shortened(span.id, 24) for span in spans if span.cause == "running"]
    names = names if len(names) <= 6 else [*names[:3], f"({len(names) - 5:,} more)", *names[-2:]]
    elapsed = schedule.elapsed("makespan")
    shares = [f"{CAUSE_NAMES[cause]} {time / elapsed:.0%}" for cause, time in split(spans).items()]
    return [f"chain: {' > '.join(names)}", *[f"its time: {', '.join(shares)}"] * bool(shares)]


def why_lines(explanation: Explanation, everything: bool = False) -> Iterator[str]:
    """Tables of the time by cause and of the chain's longest spans, and then the slack.

    With `everything`, every span and every task's slack is listed.
    """
    schedule, spans = explanation.schedule, explanation.chain
    origin, elapsed = schedule.problem.origin, schedule.elapsed("makespan")
    yield from origin_lines(origin)
    yield from aligned(
        [
            (CAUSE_NAMES[cause], number(time), f"{time / elapsed:.1%}")
            for cause, time in explanation.split.items()
        ],
        "<>>",
    )
    longest = sorted(range(len(spans)), key=lambda i: -spans[i].seconds)[:MOST_SPANS]
    shown = spans if everything else [spans[i] for i in sorted(longest)]
    rows = [
        (number(s.start - origin), number(s.seconds), shortened(s.id, 32), _doing(s)) for s in shown
    ]
    yield ""
    yield from aligned([("from", "for", "task", ""), *rows], ">><<")
    if len(shown) < len(spans):
        yield f"These are the longest {len(shown)} of {len(spans):,} spans; --all lists them all."
    yield ""
    yield from _slack_lines(explanation, everything)


def estimate_lines(explanation: Explanation) -> Iterator[str]:
    """A table of the changes that were tried, each with its result and its gain."""
    objective = explanation.schedule.objective
    origin = explanation.schedule.problem.origin_of(objective)
    measure = measure_name(objective, origin)
    rows = [
        (shortened(each.change, 64), number(each.value - origin), f"{each.gain:.1%}" * (nth > 0))
        for nth, each in enumerate(explanation.estimates)
    ]
    yield from aligned([("scheduled again with", measure, "gain"), *rows], "<>>")


def _doing(span: Span) -> str:
    device, others = shortened(span.device, 32), [shortened(i, 24) for i in span.waits_for[:2]]
    if len(span.waits_for) > 2:
        others[1] = f"{len(span.waits_for) - 1:,} more"
    behind = " and ".join(others)
    lacking = " and ".join(shortened(name, 24) for name in span.resources)
    results = ", ".join(shortened(name, 24) for name in span.results[:3])
    holds = f"; it holds {results}{' and more' * bool(span.results[3:])}" if results else ""
    return {
        "running": f"runs on {device}",
        "transfer": f"waits for data from {behind}",
        "contention": f"waits longer for data from {behind}, on shared links",
        "device": f"waits for {device}, behind {behind}",
        "resource": f"waits for {lacking} on {device}, behind {behind}{holds}",
        "release": "is not yet released",
        "idle": "could start, and does not",
    }[span.cause]


def _slack_lines(explanation: Explanation, everything: bool) -> Iterator[str]:
    slack, ids = explanation.slack, explanation.schedule.problem.ids
    line = f"slack: none for {int((slack == 0).sum()):,} of {counted(len(ids), 'task')}"
    if (spare := slack[slack > 0]).size:
        least, most = number(spare.min()), number(spare.max())
        line += f"; for the others, {least if least == most else f'from {least} to {most}'}"
    yield line
    if everything:
        rows = [(number(slack[i]), shortened(ids[i], 64)) for i in np.argsort(slack, kind="stable")]
        yield from aligned([("slack", "task"), *rows], "><")
