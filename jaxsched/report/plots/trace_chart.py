"""A Gantt chart of a noisy run, with its aborted attempts, outages and slowdowns."""

from math import inf

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxsched.problem import Trace
from jaxsched.report.plots.canvas import ACCENT, FAINT_INK
from jaxsched.report.plots.gantt_frame import Frame, render
from jaxsched.report.plots.rows import ROOMY_ROW
from jaxsched.report.text.formatting import counted
from jaxsched.report.usage import Stays

DOWN_COLOUR, SLOWED_COLOUR, SLOWED_INK = "#4a525c", "#fde3bd", "#8a4b00"
QUEUED_COLOUR, QUEUED_OPACITY = "#c2185b", 0.45
BAND, WAIT = 0.96, 0.1  # of a row, and of a bar
NARROWEST_LABELLED_BAND, THICKEST_WAIT = 44.0, 2.6  # points


def trace_chart(trace: Trace, kind: str) -> bytes:
    """A trace's Gantt chart, as the bytes of an "svg" or a "png"."""
    return render(trace.problem, lambda: _Chart(trace).draw(), kind)


class _Chart(Frame):
    def __init__(self, trace: Trace) -> None:
        problem = trace.problem
        trace = trace.delayed(-problem.origin, problem.from_origin)
        self.trace, runs = trace, trace.columns
        start = np.fmin(runs.start, runs.finish)  # an aborted attempt may never have started
        end = trace.end
        if not trace.complete:  # leave room to show the failures that ended the run
            end = 1.15 * max([end, *(o.start for o in trace.outages if o.end == inf)])
        super().__init__(problem, Stays.of(trace), start, end)

    def draw(self) -> Figure:
        self.draw_rows()
        legend = [
            *self.draw_bars(self.trace.columns.aborted, "aborted"),
            *self._draw_waits(),
            *self._draw_queued(),
            *self._draw_outages(),
            *self._draw_slowdowns(),
        ]
        return self.finished("trace", self._outcome(), legend)

    def _outcome(self) -> str:
        trace, aborted = self.trace, int(self.trace.columns.aborted.sum())
        done = counted(len(trace.attempts) - aborted, "task")
        result = self.length(trace.end) if trace.complete else f"incomplete, {done} done"
        return f"{result}  ·  {counted(aborted, 'aborted attempt')}" if aborted else result

    def _draw_waits(self) -> list[Artist]:
        runs, (_, middle, height) = self.trace.columns, self.rows
        waits = (self.start - runs.assigned) * self.points_per_time > 0.1
        if not waits.any():
            return []
        colours = np.where(runs.aborted[waits], ACCENT, FAINT_INK).tolist()
        boxes = middle, np.minimum(WAIT * height, THICKEST_WAIT), runs.assigned, self.start
        spans = (column[waits] for column in boxes)
        self.draw_boxes(*spans, facecolors=colours, linewidths=0, zorder=1.5)
        return [Line2D([], [], color=FAINT_INK, linewidth=2, label="waiting for data")]

    def _draw_queued(self) -> list[Artist]:
        """A line along the top of the row, which is darker the more tasks are queued."""
        runs, rows = self.trace.columns, self.rows
        if not (queued := runs.queued < runs.assigned).any():
            return []
        device = runs.device[queued]
        height = np.minimum(WAIT * rows.sizes[device], THICKEST_WAIT)
        boxes = rows.edges[device] + height, height, runs.queued[queued], runs.assigned[queued]
        colour = to_rgba(QUEUED_COLOUR, QUEUED_OPACITY)
        self.draw_boxes(*boxes, facecolors=[colour], linewidths=0, zorder=3.5)
        return [Line2D([], [], color=colour, linewidth=2, label="queue of the row below")]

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
            if wide and self.rows.sizes[device] >= 2 * ROOMY_ROW:
                self.axes.text(
                    start + 2 / self.points_per_time,
                    self.rows.edges[device] + 1.7,
                    f"{factor:.3g}x slower",
                    size=6.5,
                    color=SLOWED_INK,
                    va="top",
                    bbox={"color": SLOWED_COLOUR, "pad": 0.3},  # legible on an outage or a bar too
                    zorder=4,
                )
        return self._draw_bands(spans, SLOWED_COLOUR, 1, "slowed")

    def _draw_bands(self, spans: list, colour: str, zorder: float, label: str) -> list[Artist]:
        """`spans` are triples of a device, a start and an end."""
        if not spans:
            return []
        device, start, end = np.array(spans, float).T
        row, end = device.astype(int), np.minimum(end, self.end)
        bands = self.rows.centres[row], BAND * self.rows.sizes[row], start, end
        self.draw_boxes(*bands, facecolors=colour, linewidths=0, zorder=zorder)
        return [Patch(color=colour, label=label)]
