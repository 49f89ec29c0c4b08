"""The known orders of a pipeline's steps, and the times and memory of any order."""

from jaxsched.problem.pipeline import Outcome
from jaxsched.solvers.pipeline.layout import Layout

# Each device's steps, as streams. A stream's first entry is microbatch 0, its next 1, and so on.
Order = list[list[int]]


def one_forward_one_backward(layout: Layout, zero_bubble: bool) -> Order:
    """1F1B, for a layout with no two stages on a device.

    With `zero_bubble` it is ZB-H1 (Qi et al., "Zero Bubble Pipeline Parallelism", ICLR 2024), in
    which stage `s` puts each W off by `s` microbatches, to fill the end of the run with them.
    """
    n, count = len(layout.stages), layout.pipeline.microbatches
    order: Order = [[] for _ in layout.pipeline.devices]
    for s, stage in enumerate(layout.stages):
        row, warm_up, put_off = order[stage.device], n - 1 - s, s if zero_bubble else 0
        row += [s] * min(warm_up, count)
        for m in range(count):
            row += [s] * (warm_up + m < count) + [n + s] + [2 * n + s] * (m >= put_off)
        row += [2 * n + s] * min(put_off, count)
    return order


def one_at_a_time(layout: Layout) -> Order:
    """Each microbatch after the last is done, which takes the least memory."""
    n, device = len(layout.stages), layout.streams.device
    steps = [*range(n), *(kind * n + s for s in reversed(range(n)) for kind in (1, 2))]
    rows = ([c for c in steps if device[c] == j] for j in range(len(layout.pipeline.devices)))
    return [row * layout.pipeline.microbatches for row in rows]


def replay(layout: Layout, order: Order, fused: bool = False) -> tuple[Outcome, list[list[float]]]:
    """An order's outcome, and the starts of each stream's steps.

    With `fused`, a stage passes its gradient on only after W, as a plain backward pass does.
    """
    pipeline, n = layout.pipeline, len(layout.stages)
    device, duration, growth, feeds = layout.streams
    awaits = {later: c for c, fed in enumerate(feeds) for later in fed}
    if fused:
        awaits |= {n + s: 2 * n + s + 1 for s in range(n - 1)}
    starts: list[list[float]] = [[] for _ in device]
    free, taken = [0.0] * len(order), [0] * len(order)
    held, peaks, waiting = layout.parameters[:], layout.parameters[:], {device[0]}
    while waiting:
        row = order[j := waiting.pop()]
        while taken[j] < len(row):
            c, start = row[taken[j]], free[j]
            if (source := awaits.get(c)) is not None:
                if len(starts[source]) <= (m := len(starts[c])):
                    break
                hop = pipeline.transfer if device[source] != j else 0
                start = max(start, starts[source][m] + duration[source] + hop)
            starts[c].append(start)
            free[j], taken[j], held[j] = start + duration[c], taken[j] + 1, held[j] + growth[c]
            peaks[j] = max(peaks[j], held[j])
            waiting.update((device[c - 1], device[(c + 1) % n]))  # the neighbouring stages
    assert taken == [len(row) for row in order], "the order deadlocks"
    bubble = 1 - pipeline.microbatches * sum(layout.load) / len(order) / (max(free) or 1)
    fits = not layout.excess and all(p <= r for p, r in zip(peaks, layout.room, strict=True))
    return Outcome(max(free), max(bubble, 0.0), tuple(peaks), fits), starts
