"""A Gantt chart of a noisy run, with its aborted attempts, outages and slowdowns."""

from math import inf

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxsched.problem import Trace
from jaxsched.report.plots.canvas import ACCENT, FAINT_INK
from jaxsched.report.plots.gantt_frame import LOWEST_LABELLED_ROW, Bars, Frame, render
from jaxsched.report.text.formatting import counted, number

DOWN_COLOUR, SLOWED_COLOUR, SLOWED_INK = "#4a525c", "#fde3bd", "#8a4b00"
BAND, WAIT = 0.96, 0.06  # of a row
NARROWEST_LABELLED_BAND = 44.0  # points


def trace_chart(trace: Trace, kind: str) -> bytes:
    """The chart as "svg" or "png"."""
    return render(trace.problem, lambda: _Chart(trace).draw(), kind)


class _Chart(Frame):
    def __init__(self, trace: Trace) -> None:
        self.trace, runs = trace, trace.columns
        start = np.fmin(runs.start, runs.finish)  # an aborted attempt may never have started
        bars = Bars(runs.task, runs.device, start, runs.finish, runs.aborted)
        end = trace.end
        if not trace.complete:  # leave room to show the failures that ended the run
            end = 1.15 * max([end, *(o.start for o in trace.outages if o.end == inf)])
        super().__init__(trace.problem, bars, end)

    def draw(self) -> Figure:
        bars, devices = self.bars, self.problem.num_devices
        busy = np.bincount(bars.device, bars.finish - bars.start, devices)
        self.draw_rows(busy / (self.trace.end or 1.0))
        legend = [
            *self.draw_bars("aborted"),
            *self._draw_waits(),
            *self._draw_outages(),
            *self._draw_slowdowns(),
        ]
        return self.finished("trace", self._outcome(), legend)

    def _outcome(self) -> str:
        trace, aborted = self.trace, int(self.bars.marked.sum())
        done = counted(len(trace.attempts) - aborted, "task")
        result = f"makespan {number(trace.end)}" if trace.complete else f"incomplete, {done} done"
        return f"{result}  ·  {counted(aborted, 'aborted attempt')}" if aborted else result

    def _draw_waits(self) -> list[Artist]:
        bars, assigned = self.bars, self.trace.columns.assigned
        waits = (bars.start - assigned) * self.points_per_time > 0.1
        if not waits.any():
            return []
        colours = np.where(bars.marked[waits], ACCENT, FAINT_INK).tolist()
        spans = bars.device[waits], assigned[waits], bars.start[waits]
        self.draw_boxes(*spans, WAIT, facecolors=colours, linewidths=0, zorder=1.5)
        return [Line2D([], [], color=FAINT_INK, linewidth=2, label="waiting for data")]

    def _draw_outages(self) -> list[Artist]:
        spans = [outage for outage in self.trace.outages if outage.start < self.end]
        return self._draw_bands(spans, DOWN_COLOUR, 1.2, "down")

    def _draw_slowdowns(self) -> list[Artist]:
        spans: list[tuple[int, float, float]] = []
        next_change: dict[int, float] = {}
        in_order = sorted(self.trace.slowdowns, key=lambda slowdown: slowdown.start)
        for device, start, factor in reversed(in_order):
            end, next_change[device] = min(next_change.get(device, inf), self.end), start
            if factor == 1 or start >= end:
                continue
            spans.append((device, start, end))
            wide = (end - start) * self.points_per_time >= NARROWEST_LABELLED_BAND
            if wide and self.row >= 2 * LOWEST_LABELLED_ROW:
                self.axes.text(
                    start + 2 / self.points_per_time,
                    device - BAND / 2 + 0.02,
                    f"{factor:.3g}x slower",
                    size=6.5,
                    color=SLOWED_INK,
                    va="top",
                    bbox={"color": SLOWED_COLOUR, "pad": 0.3},  # legible on an outage too
                    zorder=1.8,
                )
        return self._draw_bands(spans, SLOWED_COLOUR, 1, "slowed")

    def _draw_bands(self, spans: list, colour: str, zorder: float, label: str) -> list[Artist]:
        """`spans` are triples of a device, a start and an end."""
        if not spans:
            return []
        device, start, end = np.array(spans, float).T
        end = np.minimum(end, self.end)
        self.draw_boxes(device, start, end, BAND, facecolors=colour, linewidths=0, zorder=zorder)
        return [Patch(color=colour, label=label)]
