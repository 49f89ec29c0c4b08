"""The panels under a Gantt chart: each resource's use, the jobs, and the transfers under way."""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.report.plots import canvas
from jaxsched.report.plots.canvas import ACCENT, FAINT_INK, INK
from jaxsched.report.text.formatting import short_amount, shortened
from jaxsched.report.usage import Stays, Use, resource_use, steps

USE_COLOUR, KEPT_COLOUR, TRAFFIC_COLOUR = "#7fa6c9", "#35597d", "#a9b1ba"
RESULT_COLOUR = "#3fa7a0"
LOW_PANEL, USE_PANEL, TALLEST_PANEL, LABELLED_ROW = 40.0, 52.0, 260.0, 9.0  # points
MOST_USE_PANELS = 8
COLUMNS = 1000  # a panel with more steps than this shows the peak of each column instead
_SHADES = LinearSegmentedColormap.from_list("use", ["#f6f8fa", USE_COLOUR, "#16324d"])


class Panel(NamedTuple):
    """A plot under the chart, `height` points high. `draw` gets axes whose time scale is set."""

    height: float
    draw: Callable[[Axes], None]
    shows_results: bool = False


def resource_panels(problem: Problem, stays: Stays) -> Iterator[Panel]:
    """A panel for each resource on each device or, where those are many, for each resource."""
    by_resource, names = resource_use(problem, stays), problem.platform.names
    few = sum(map(len, by_resource.values())) <= MOST_USE_PANELS
    for resource, uses in by_resource.items():
        if few or len(uses) == 1:
            for j, use in uses.items():
                place = f"\n{shortened(names[j], 12)}" if len(names) > 1 else ""
                yield Panel(USE_PANEL, partial(_draw_use, resource, place, use), bool(use.held))
        else:
            height = float(np.clip(LABELLED_ROW * len(uses), USE_PANEL, TALLEST_PANEL))
            rows = [names[j] for j in uses], list(uses.values())
            yield Panel(height, partial(_draw_shades, resource, *rows, height))


def job_panel(problem: Problem, stays: Stays, colours: NDArray) -> Panel:
    """A bar for each job, from its release to its last finish, in the order of their releases."""
    jobs = problem.jobs
    begun, done = np.full(len(jobs), np.inf), jobs.arrival.copy()
    np.minimum.at(begun, jobs.index[stays.task], stays.begin)
    np.maximum.at(done, jobs.index[stays.task], stays.end)
    order = np.argsort(jobs.arrival, kind="stable")
    height = float(np.clip(12 * len(jobs), 24, TALLEST_PANEL))

    def draw(axes: Axes) -> None:
        rows, row = np.argsort(order), height / len(jobs)
        crowded: dict[str, Any] = {"rasterized": len(jobs) > canvas.MOST_VECTOR_SHAPES}
        start = np.minimum(begun, done)
        axes.hlines(rows, jobs.arrival, start, FAINT_INK, lw=min(row / 4, 0.8), **crowded)
        axes.hlines(rows, start, done, colours.tolist(), lw=max(0.75 * row, 0.5), **crowded)
        size = float(np.clip(row / 2, 1.5, 5))
        axes.plot(jobs.arrival, rows, "v", color=INK, ms=size, mew=0, clip_on=False, **crowded)
        _name_rows(axes, [jobs.names[i] for i in order], height)
        _title(axes, "jobs")

    return Panel(height, draw)


def traffic_panel(depart: NDArray, arrive: NDArray) -> Panel:
    """A panel of how many transfers are under way, from when each departs and arrives."""

    def draw(axes: Axes) -> None:
        moments, under_way = steps(depart, arrive, np.ones(len(depart)), axes.get_xlim()[1])
        _fill(axes, moments, under_way, TRAFFIC_COLOUR)
        axes.set_ylim(0, max(under_way.max(), 1))
        axes.yaxis.set_major_locator(MaxNLocator(2, integer=True))
        axes.tick_params(axis="y", labelsize=7, length=2)
        axes.set_ylabel("transfers\nunder way", size=7)

    return Panel(LOW_PANEL, draw)


def _draw_use(resource: str, place: str, use: Use, axes: Axes) -> None:
    _fill(axes, use.moments, use.amounts, USE_COLOUR)
    top = max(use.capacity, use.peak) or 1.0
    if use.held:
        _fill(axes, use.moments, use.results + use.kept, RESULT_COLOUR)
    if use.kept:
        axes.stairs([use.kept], use.moments[[0, -1]], fill=True, color=KEPT_COLOUR, linewidth=0)
        is_thick = use.kept > 0.25 * top
        axes.annotate(
            f"{short_amount(resource, use.kept, use.capacity)} kept",
            (0, 0 if is_thick else use.kept),
            (4, 2),
            textcoords="offset points",
            size=7,
            color="white" if is_thick else INK,
        )
    colour = ACCENT if use.peak > use.capacity * (1 + 1e-9) else INK
    axes.axhline(use.capacity, color=colour, linewidth=0.8)
    axes.set_ylim(0, 1.04 * top)
    axes.set_yticks([0, use.capacity], ["0", short_amount(resource, use.capacity)], size=7)
    axes.tick_params(axis="y", length=2)
    _title(axes, shortened(resource, 12) + place)


def _draw_shades(
    resource: str, names: list[str], uses: list[Use], height: float, axes: Axes
) -> None:
    end = axes.get_xlim()[1]
    shares = [_peaks(use.moments, use.amounts, end) / (use.capacity or 1) for use in uses]
    image = axes.imshow(
        shares,
        _SHADES,
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, end, len(uses) - 0.5, -0.5),
        zorder=2,
    )
    _name_rows(axes, names, height)
    scale = axes.figure.colorbar(image, axes.inset_axes((1.005, 0, 0.006, 1)), ticks=[0, 1])
    scale.ax.yaxis.set_major_formatter(PercentFormatter(1))
    scale.ax.tick_params(labelsize=6, length=0, pad=1)
    scale.ax.set_frame_on(False)
    _title(axes, shortened(resource, 12))


def _fill(axes: Axes, moments: NDArray, amounts: NDArray, colour: str) -> None:
    """Exactly if the steps are few. Else each column shows its peak, so that none is lost."""
    if len(amounts) > COLUMNS:
        amounts = _peaks(moments, amounts, moments[-1])
        moments = np.linspace(0, moments[-1], COLUMNS + 1)
    if len(amounts):
        axes.stairs(amounts, moments, fill=True, color=colour, linewidth=0)


def _peaks(moments: NDArray, amounts: NDArray, end: float) -> NDArray:
    """The greatest amount in each of the columns from 0 to `end`."""
    lefts = np.linspace(0, end, COLUMNS, endpoint=False)
    peaks = np.append(amounts, 0)[moments.searchsorted(lefts, "right") - 1]
    np.maximum.at(peaks, lefts.searchsorted(moments[:-1], "right") - 1, amounts)
    return peaks


def _name_rows(axes: Axes, names: list[str], height: float) -> None:
    labelled = range(0, len(names), ceil(LABELLED_ROW * len(names) / height - 1e-9))
    axes.set_yticks(labelled, [shortened(names[row], 10) for row in labelled], size=6.5)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def _title(axes: Axes, text: str) -> None:
    """At the figure's left edge, so that all titles line up."""
    box, width = axes.get_position(), axes.figure.bbox.width / axes.figure.dpi
    left = 16 / canvas.POINTS_PER_INCH / width
    axes.figure.text(
        left, box.y0 + box.height / 2, text, size=8, rotation=90, ha="center", va="center"
    )
