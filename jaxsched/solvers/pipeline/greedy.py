"""An order for any layout: a free device takes its most urgent step that is ready and fits."""

from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.solvers.pipeline.layout import Layout
from jaxsched.solvers.pipeline.orders import Order


class Rule(NamedTuple):
    """The settings of the greedy order, which the search varies.

    A period is the busiest device's time for one microbatch. A step is due at its microbatch's
    number, plus a stretch times the periods that lie before it on that microbatch's way.

    Attributes:
        first_stretch: for the first microbatch. A low one hurries it to its gradients.
        last_stretch: for the last. A high one starts it early, which shortens the end of the run.
        patience: the share of a step's time for which a device waits for a more urgent one.
        lead: how many microbatches a stage may be ahead of its device's last stage, for each
            period between them.
        reserve: for how many microbatches a device's earlier stages leave memory, for each period
            that its last stage waits for a gradient.
    """

    first_stretch: float = 1.5
    last_stretch: float = 4.0
    patience: float = 0.25
    lead: float = 3.2
    reserve: float = 1.8


def greedy(
    layout: Layout, rule: Rule, limit: float = inf, nudges: NDArray | None = None
) -> tuple[float, Order] | None:
    """A makespan and an order that fits; `None` once it is sure to take longer than `limit`.

    It cannot deadlock, but for rounding: on each device, later microbatches leave room for the
    oldest one that still has a forward step there.

    Args:
        nudges: `[streams, microbatches]` added to when each step is due.
    """
    pipeline, n, room = layout.pipeline, len(layout.stages), layout.room
    count, transfer, patience = pipeline.microbatches, pipeline.transfer, rule.patience
    device, duration, growth, feeds = layout.streams
    way = _periods_before(layout)
    due = _due(way, rule, count, nudges)
    streams: list[list[int]] = [[] for _ in room]
    for c, j in enumerate(device):
        streams[j].append(c)
    stages = [own[: len(own) // 3] for own in streams]
    last = [own[-1] if own else 0 for own in stages]
    most_ahead = [1 + rule.lead * (way[last[device[s]]] - way[s]) for s in range(n)]
    # What is left on each device for the microbatches that are ahead of its last stage's next.
    spare = [
        room[j] - layout.parameters[j] - each * max(1, rule.reserve * (way[2 * n + s] - way[s]))
        for j, (s, each) in enumerate(zip(last, layout.activations, strict=True))
    ]
    arrival = [[0.0 if c == 0 else inf] * count + [inf] for c in range(3 * n)]
    ready, next_due, taken = [row[0] for row in arrival], [row[0] for row in due], [0] * (3 * n)
    held, latest = layout.parameters[:], [limit - count * load for load in layout.load]
    free, wake = [0.0] * len(room), [0.0 if j == device[0] else inf for j in range(len(room))]
    order: Order = [[] for _ in room]
    steps_left = 3 * n * count
    while steps_left:
        j = wake.index(now := min(wake))
        if now > latest[j] or now == inf:
            return None
        best, best_due, soonest, soonest_due = -1, inf, inf, inf
        for c in streams[j]:
            if (moment := ready[c]) == inf:
                continue
            if c < n:
                ahead = taken[c] - taken[last[j]]
                if ahead and (ahead > most_ahead[c] or growth[c] > spare[j]):
                    continue
                if held[j] + growth[c] > room[j]:
                    continue
            if moment <= now:
                if next_due[c] < best_due:
                    best, best_due = c, next_due[c]
            elif moment < soonest:
                soonest, soonest_due = moment, next_due[c]
        if best < 0 or (soonest_due < best_due and soonest - now < patience * duration[best]):
            wake[j] = soonest
            continue
        order[j].append(best)
        m, steps_left = taken[best], steps_left - 1
        taken[best], ready[best], next_due[best] = m + 1, arrival[best][m + 1], due[best][m + 1]
        free[j] = wake[j] = finish = now + duration[best]
        latest[j] += duration[best]
        held[j] += growth[best]
        if best == last[j]:
            for s in stages[j]:
                if taken[s] > m + 1:
                    spare[j] += growth[s]
        elif best < n and m > taken[last[j]]:
            spare[j] -= growth[best]
        for c in feeds[best]:
            other = device[c]
            moment = arrival[c][m] = finish if other == j else finish + transfer
            if taken[c] == m:
                ready[c] = moment
                if moment < wake[other]:
                    wake[other] = moment if moment > free[other] else free[other]
    return max(free), order


def _periods_before(layout: Layout) -> list[float]:
    """When each stream's step would start if its microbatch were alone."""
    _, duration, _, feeds = layout.streams
    n, period, transfer = len(layout.stages), max(layout.load), layout.pipeline.transfer
    way = [0.0] * (3 * n)
    for c in (*range(n), *reversed(range(n, 2 * n))):
        for later in feeds[c]:
            way[later] = way[c] + (duration[c] + transfer * (later < 2 * n)) / period
    return way


def _due(way: list[float], rule: Rule, count: int, nudges: NDArray | None) -> list[list[float]]:
    """`[streams, microbatches + 1]`; the last column is only there to be read."""
    n, microbatch = len(way) // 3, np.arange(count + 1)
    stretch = rule.first_stretch + (rule.last_stretch - rule.first_stretch) * microbatch / count
    due = microbatch + np.outer(way, stretch)
    # Nothing waits for a W, so it fills the time that is left. The first stage's follows its I at
    # once: PyTorch does the work of both in that W, and the plan's times then still hold.
    due[2 * n :] += np.ptp(due) + count
    due[2 * n] = -inf
    if nudges is not None:
        due[:, :-1] += nudges
    return due.tolist()
