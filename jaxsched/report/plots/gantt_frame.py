"""What the Gantt charts of schedules and of traces share: a row for each device, and bars."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.problem.resources import CORES
from jaxsched.problem.slack import stamp
from jaxsched.report.analysis import has_jobs
from jaxsched.report.plots import canvas
from jaxsched.report.plots.canvas import ACCENT, FAINT_INK, INK
from jaxsched.report.plots.labels import LINE_SPACING, fit_label
from jaxsched.report.plots.panels import RESULT_COLOUR, Panel, job_panel, resource_panels
from jaxsched.report.plots.rows import ROOMY_ROW, lay_out
from jaxsched.report.text.formatting import counted, measure_name, number, shortened
from jaxsched.report.usage import Stays, busy_time, shares_device

# Lengths are in points.
NARROW, WIDE = 760.0, 1150.0
HEADING, FOOTING, RIGHT_MARGIN, PANEL_GAP = 50.0, 58.0, 44.0, 12.0
THINNEST_BAR, LOWEST_LABELLED_BAR, NAME_HEIGHT = 0.5, 7.5, 8.5
MOST_LETTERS_IN_A_NARROW_ROW = 100
MOST_TURNED_LABELS, MOST_LABELS, MOST_RELEASE_LINES = 500, 1500, 20


def render(problem: Problem, draw: Callable[[], Figure], kind: str) -> bytes:
    """The figure that `draw` makes, as "svg" or "png", in fonts that have the problem's names."""
    platform, jobs = problem.platform, filter(None, problem.job or ())
    names = (problem.name, *problem.ids, *platform.names, *platform.class_names)
    return canvas.render(draw, kind, (*names, *platform.capacity, *jobs))


class Frame:
    """A Gantt chart's figure. Its layout is fixed first, so that what fits in a bar is known.

    The times of `stays`, `start` and `end` count from the first arrival, as the axis does.

    Attributes:
        problem: the given one, on that clock.
        stays: an entry for each bar, which reaches from its `start` to its stay's end.
        axes: the rows. Its heights are points from the top, as in `rows`.
        job_colours: `[j, 4]` if the bars' colours tell jobs apart, and not classes.
    """

    def __init__(
        self,
        problem: Problem,
        stays: Stays,
        start: NDArray,
        end: float,
        by_job: bool = False,
        more_panels: Sequence[Panel] = (),
    ) -> None:
        self.origin, problem = problem.origin, problem.from_origin
        self.problem, self.stays, self.start = problem, stays, start
        self.end, self.rows = (end or 1.0) * 1.005, lay_out(problem, stays)
        panels, self.job_colours = list(resource_panels(problem, stays)), None
        if by_job or has_jobs(problem):
            turn = np.argsort(np.argsort(problem.jobs.arrival, kind="stable"))
            self.job_colours = to_rgba_array(canvas.JOB_COLOURS)[turn % len(canvas.JOB_COLOURS)]
            panels.append(job_panel(problem, stays, self.job_colours))
        self.shows_results = any(panel.shows_results for panel in panels)
        self.names = [shortened(name, 24) for name in problem.platform.names]
        least = 56 if panels else 40
        left = 20 + max(least, *(canvas.text_width(name, 9) for name in self.names))
        letters = np.bincount(stays.device, [len(problem.ids[i]) + 2 for i in stays.task], 1)
        is_narrow = letters.max() <= MOST_LETTERS_IN_A_NARROW_ROW and self.rows.edges[-1] < NARROW
        width = NARROW if is_narrow else WIDE
        span = width - left - RIGHT_MARGIN
        self.points_per_time = span / self.end

        panels += more_panels
        bottom, height = FOOTING + sum(p.height + PANEL_GAP for p in panels), self.rows.edges[-1]
        self.figure = canvas.blank_figure(width, HEADING + height + bottom)
        self.axes = axes = canvas.place_axes(self.figure, left, bottom, span, height)
        self._set_time_scale(axes)
        for panel in panels:
            axes.tick_params(bottom=False, labelbottom=False)
            bottom -= panel.height + PANEL_GAP
            axes = canvas.place_axes(self.figure, left, bottom, span, panel.height)
            self._set_time_scale(axes)
            panel.draw(axes)
        since = f" since the first arrival, at {stamp(self.origin)}" if self.origin else ""
        axes.set_xlabel(f"time{since}")

    def length(self, elapsed: float) -> str:
        """The time from the first arrival to the last finish, for the heading."""
        return f"{measure_name('makespan', self.origin)} {number(elapsed)}"

    def draw_rows(self) -> None:
        """Draw the devices' names, and beside each row the share of the time that it is busy."""
        axes, devices, centres = self.axes, self.problem.num_devices, self.rows.centres
        labelled = [0]
        for j in range(1, devices):
            labelled += [j] * bool(centres[j] - centres[labelled[-1]] >= NAME_HEIGHT)
        size = float(np.clip(self.rows.sizes.min() - 3, 7, 9))
        axes.set_ylim(self.rows.edges[-1], 0)
        axes.set_yticks(centres[labelled], [self.names[j] for j in labelled], size=size, color=INK)
        axes.tick_params(axis="y", length=0 if len(labelled) == devices else 2)
        if self.rows.sizes.min() < ROOMY_ROW or shares_device(self.problem).any():
            # Stripes lead the eye along a low row, and show where a shared one ends.
            odd, across = np.arange(1, devices, 2), np.zeros(devices // 2)
            style = {"facecolors": "#f3f5f7", "linewidths": 0, "zorder": 0}
            self.draw_boxes(centres[odd], self.rows.sizes[odd], across, across + self.end, **style)
        busy = busy_time(self.stays.device, self.start, self.stays.end, devices)
        use, beside = busy / (self.stays.end.max(initial=0) or 1.0), axes.get_yaxis_transform()
        text: dict[str, Any] = {"size": size, "color": FAINT_INK, "ha": "right"}
        text["textcoords"] = "offset points"
        for j in labelled:
            axes.annotate(f"{use[j]:.0%}", (1, centres[j]), (32, 0), beside, va="center", **text)
        axes.annotate("busy", (1, 1), (32, 4), "axes fraction", **text)

    def bar_colours(self) -> tuple[NDArray, list[Artist]]:
        """Each stay's colour, by its job or else its device's class, and their legend."""
        if self.job_colours is not None:
            return self.job_colours[self.problem.jobs.index[self.stays.task]], []
        platform, legend = self.problem.platform, list[Artist]()
        palette = [canvas.class_colour(c) for c in range(len(platform.class_names))]
        if 1 < len(palette) <= canvas.MOST_CLASSES_IN_LEGEND:
            named = zip(palette, platform.class_names, strict=True)
            legend = [Patch(color=colour, label=shortened(name, 12)) for colour, name in named]
        return to_rgba_array(palette)[platform.class_index[self.stays.device]], legend

    def draw_bars(self, marked: NDArray, meaning: str, may_outline: bool = False) -> list[Artist]:
        """Draw a bar for each stay, and return their entries for the legend.

        Those that are `marked` are red, which the legend calls `meaning`. With `may_outline`, a bar
        that has its job's colour only gets a red outline.
        """
        (_, device, _, finish, *_), start, rows = self.stays, self.start, self.rows
        colours, legend = self.bar_colours()
        outlined = may_outline and self.job_colours is not None  # so that a job keeps its colour
        filled = marked & (not outlined)
        colours[filled] = to_rgba(ACCENT)
        widths = (finish - start) * self.points_per_time
        # Bars too thin for an outline are told apart by shade.
        shaded = np.lexsort((start, device))[::2]
        colours[shaded[widths[shaded] < 2], :3] *= 0.86
        colours[(widths == 0) & ~marked] = to_rgba(INK)
        lines = np.where(widths < 2, 0, np.minimum(0.6, rows.height / 12))

        order = np.lexsort((-widths, marked))  # thin and marked bars end up on top
        self.draw_boxes(
            *(column[order] for column in (rows.middle, rows.height, start, finish)),
            facecolors=colours[order],
            edgecolors=np.where(marked & outlined, ACCENT, "white")[order].tolist(),
            linewidths=np.where(marked & outlined, 1.0, lines)[order],
            zorder=2,
        )
        self._label_bars(widths, marked, filled)
        if marked.any():
            legend.append(Patch(fc="white" if outlined else ACCENT, ec=ACCENT, label=meaning))
        return [*legend, *self._draw_releases()]

    def draw_boxes(
        self, middle: NDArray, height: NDArray, left: NDArray, right: NDArray, **style: Any
    ) -> None:
        """Draw boxes from the times `left` to `right`. Even the briefest is wide enough to see."""
        right = np.maximum(right, left + THINNEST_BAR / self.points_per_time)
        canvas.add_boxes(self.axes, left, right, middle - height / 2, middle + height / 2, **style)

    def finished(self, title: str, outcome: str, legend: Sequence[Artist]) -> Figure:
        """The figure, with its heading."""
        tasks, devices = self.problem.num_tasks, self.problem.num_devices
        jobs = (
            f" of {counted(len(self.problem.jobs), 'job')}" if self.job_colours is not None else ""
        )
        facts = f"{outcome}  ·  {counted(tasks, 'task')}{jobs} on {counted(devices, 'device')}"
        cores = self.problem.needs.get(CORES)
        if cores is not None and cores.min() < cores.max() and shares_device(self.problem).any():
            facts += "  ·  height shows cores"
        if self.shows_results:
            legend = [*legend, Patch(color=RESULT_COLOUR, label="results")]
        canvas.add_heading(self.figure, self.problem.name or title, facts, legend)
        return self.figure

    def _set_time_scale(self, axes: Axes) -> None:
        axes.set_xlim(0, self.end)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.grid(axis="x")

    def _draw_releases(self) -> list[Artist]:
        if not self.problem.has_releases:
            return []
        release = self.problem.release
        moments = release[(release > 0) & (release <= self.end)]
        moments = moments[np.unique(np.rint(moments * self.points_per_time), return_index=True)[1]]
        mark: dict[str, Any] = {"marker": "v", "ls": "", "color": INK, "ms": 5, "mew": 0}
        self.axes.plot(moments, np.full(len(moments), -3.0), clip_on=False, **mark)
        if len(moments) <= MOST_RELEASE_LINES:
            self.axes.vlines(moments, 0, self.rows.edges[-1], FAINT_INK, ":", lw=0.6, zorder=1.9)
        return [Line2D([], [], label="release", **mark)]

    def _label_bars(self, widths: NDArray, marked: NDArray, filled: NDArray) -> None:
        task, finish, rows = self.stays.task, self.stays.end, self.rows
        sizes = (
            (8, 7, 6) if len(task) <= 100 else (6.5,) if rows.height.min(initial=9) > 8.5 else (6,)
        )
        roomy = np.flatnonzero((widths > sizes[-1]) & (rows.height >= LOWEST_LABELLED_BAR))
        for i in roomy[np.argsort(-widths[roomy], kind="stable")[:MOST_LABELS]].tolist():
            room = widths[i] - 0.5, rows.height[i] - 0.8
            may_turn = marked[i] or len(task) <= MOST_TURNED_LABELS
            if label := fit_label(self.problem.ids[task[i]], *room, sizes, may_turn):
                self.axes.text(
                    (self.start[i] + finish[i]) / 2,
                    rows.middle[i],
                    label.text,
                    size=label.size,
                    rotation=label.rotation,
                    linespacing=LINE_SPACING,
                    color="white" if filled[i] else INK,
                    ha="center",
                    va="center",
                    zorder=5,
                )
