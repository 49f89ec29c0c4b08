"""What the Gantt charts of schedules and of traces share: a row for each device, and bars."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.report.plots import canvas
from jaxsched.report.plots.canvas import ACCENT, FAINT_INK, INK
from jaxsched.report.plots.labels import LINE_SPACING, fit_label
from jaxsched.report.text.formatting import counted, number, shortened

# Lengths are in points.
NARROW, WIDE = 760.0, 1150.0
ROWS_HEIGHT, TALLEST_ROW, LOWEST_ROW = 560.0, 42.0, 2.0
LOWEST_LABELLED_ROW = 14.0
HEADING, FOOTING, RIGHT_MARGIN, STRIP = 50.0, 58.0, 44.0, 52.0
THINNEST_BAR = 0.5
BAR = 0.62  # of a row
MOST_LETTERS_IN_A_NARROW_ROW = 100
MOST_TURNED_LABELS = 500


class Bars(NamedTuple):
    """An entry for each bar. Those that are `marked` are red."""

    task: NDArray
    device: NDArray
    start: NDArray
    finish: NDArray
    marked: NDArray


def render(problem: Problem, draw: Callable[[], Figure], kind: str) -> bytes:
    names = (problem.name, *problem.ids, *problem.platform.names, *problem.platform.class_names)
    return canvas.render(draw, kind, names)


class Frame:
    """The layout is fixed first, so that what fits in a bar is known.

    Attributes:
        axes: the rows. Row `j` is centred on the height `j`.
        strip: low axes under them, if those were asked for; else the same as `axes`.
    """

    def __init__(self, problem: Problem, bars: Bars, end: float, with_strip: bool = False) -> None:
        self.problem, self.bars, self.end = problem, bars, (end or 1.0) * 1.005
        self.row = float(np.clip(ROWS_HEIGHT / problem.num_devices, LOWEST_ROW, TALLEST_ROW))
        self.names = [shortened(name, 24) for name in problem.platform.names]
        left = 20 + max(40, *(canvas.text_width(name, 9) for name in self.names))
        letters = np.bincount(bars.device, [len(problem.ids[i]) + 2 for i in bars.task], 1)
        width = NARROW if letters.max() <= MOST_LETTERS_IN_A_NARROW_ROW else WIDE
        span = width - left - RIGHT_MARGIN
        self.points_per_time = span / self.end

        rows, strip = self.row * problem.num_devices, STRIP * with_strip
        self.figure = canvas.blank_figure(width, HEADING + rows + strip + FOOTING)
        self.axes = self.strip = canvas.place_axes(self.figure, left, FOOTING + strip, span, rows)
        if with_strip:
            self.strip = canvas.place_axes(self.figure, left, FOOTING, span, strip - 12)
            self.axes.tick_params(bottom=False, labelbottom=False)

    def draw_rows(self, use: NDArray) -> None:
        """The devices' names, and beside each row the share of the time that it is busy."""
        axes, devices = self.axes, self.problem.num_devices
        labelled = range(0, devices, ceil(8.5 / self.row))
        size = float(np.clip(self.row - 1.5, 7, 9))
        axes.set_ylim(devices - 0.5, -0.5)
        axes.set_yticks(labelled, [self.names[j] for j in labelled], size=size, color=INK)
        axes.tick_params(axis="y", length=0 if len(labelled) == devices else 2)
        beside = axes.get_yaxis_transform()
        style: dict[str, Any] = {
            "size": size,
            "color": FAINT_INK,
            "ha": "right",
            "textcoords": "offset points",
        }
        for j in labelled:
            axes.annotate(f"{use[j]:.0%}", (1, j), (32, 0), beside, va="center", **style)
        axes.annotate("busy", (1, 1), (32, 4), "axes fraction", **style)

    def draw_bars(self, meaning_of_red: str) -> list[Artist]:
        """Returns their entries in the legend."""
        (_, device, start, finish, marked), platform = self.bars, self.problem.platform
        palette = [canvas.class_colour(c) for c in range(len(platform.class_names))]
        colours = to_rgba_array(palette)[platform.class_index[device]]
        colours[marked] = to_rgba(ACCENT)
        widths = (finish - start) * self.points_per_time
        # Bars too thin for an outline are told apart by shade.
        shaded = np.lexsort((start, device))[::2]
        colours[shaded[widths[shaded] < 2], :3] *= 0.86
        colours[(widths == 0) & ~marked] = to_rgba(INK)

        order = np.lexsort((-widths, marked))  # thin and marked bars end up on top
        self.draw_boxes(
            device[order],
            start[order],
            finish[order],
            BAR if self.row >= LOWEST_LABELLED_ROW else 0.84,
            facecolors=colours[order],
            edgecolors="white",
            linewidths=np.where(widths[order] < 2, 0, min(0.6, self.row / 20)),
            zorder=2,
        )
        self._label_bars(widths)

        legend: list[Artist] = [Patch(color=ACCENT, label=meaning_of_red)] if marked.any() else []
        if 1 < len(palette) <= canvas.MOST_CLASSES_IN_LEGEND:
            named = zip(palette, platform.class_names, strict=True)
            legend[:0] = [Patch(color=colour, label=shortened(name, 12)) for colour, name in named]
        return legend

    def draw_boxes(
        self, device: NDArray, left: NDArray, right: NDArray, height: float, **style: Any
    ) -> None:
        """`height` is a share of a row. Even the briefest box is wide enough to see."""
        right = np.maximum(right, left + THINNEST_BAR / self.points_per_time)
        top, bottom = device - height / 2, device + height / 2
        corners = np.stack([left, top, right, top, right, bottom, left, bottom], axis=1)
        boxes = PolyCollection(
            corners.reshape(-1, 4, 2),  # type: ignore[arg-type]
            rasterized=len(device) > canvas.MOST_VECTOR_SHAPES,
            **style,
        )
        self.axes.add_collection(boxes, autolim=False)

    def finished(self, title: str, outcome: str, legend: Sequence[Artist]) -> Figure:
        """The figure, with its time axis and its heading."""
        for axes in {self.axes, self.strip}:
            axes.set_xlim(0, self.end)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
            axes.grid(axis="x")
        self.strip.set_xlabel("time")
        tasks, devices = self.problem.num_tasks, self.problem.num_devices
        facts = f"{outcome}  ·  {counted(tasks, 'task')} on {counted(devices, 'device')}"
        canvas.add_heading(self.figure, self.problem.name or title, facts, legend)
        return self.figure

    def _label_bars(self, widths: NDArray) -> None:
        if self.row < LOWEST_LABELLED_ROW:
            return
        task, device, start, finish, marked = self.bars
        sizes = (8, 7, 6) if len(task) <= 100 else (6.5,)
        for i in np.flatnonzero(widths > sizes[-1]).tolist():
            room = widths[i] - 0.5, self.row * BAR - 1
            may_turn = marked[i] or len(task) <= MOST_TURNED_LABELS
            if label := fit_label(self.problem.ids[task[i]], *room, sizes, may_turn):
                self.axes.text(
                    (start[i] + finish[i]) / 2,
                    device[i],
                    label.text,
                    size=label.size,
                    rotation=label.rotation,
                    linespacing=LINE_SPACING,
                    color="white" if marked[i] else INK,
                    ha="center",
                    va="center",
                    zorder=5,
                )
