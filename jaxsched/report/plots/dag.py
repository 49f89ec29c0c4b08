"""A picture of a task graph, flowing left to right: named boxes if they fit, else dots."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.problem.topology import group_edges
from jaxsched.report.plots import canvas
from jaxsched.report.text.formatting import shortened, sizes

# Lengths are in points.
WIDTH, WIDEST, HEIGHT = 760.0, 1300.0, 380.0
HEADING, FOOTING, MARGIN = 48.0, 28.0, 14.0
BOX_HEIGHT, ROW, LABEL_SIZE = 15.0, 24.0, 8.0
COLUMN_GAPS = (24.0, 64.0)
MOST_BOXES, MOST_BOXED_EDGES, MOST_BOXED_ROWS = 80, 240, 32
MOST_EDGES = 6000
EDGE_COLOUR = "#7d8791"


def graph_picture(problem: Problem, kind: str) -> bytes:
    """The graph as "svg" or "png". A task has the colour of the class that runs it fastest."""
    names = (problem.name, *problem.ids, *problem.platform.class_names)
    return canvas.render(lambda: _draw(problem), kind, names)


def _draw(problem: Problem) -> Figure:
    classes = problem.platform.class_names
    palette = [canvas.class_colour(c) for c in range(len(classes))]
    fastest = problem.class_times.argmin(axis=1)
    colours = to_rgba_array(palette)[fastest]
    facts = sizes(problem, "  ·  ")
    if problem.num_edges > MOST_EDGES:
        facts += f"  ·  {MOST_EDGES:,} of the edges are drawn"
    legend: list[Artist] = []
    if 1 < len(classes) <= canvas.MOST_CLASSES_IN_LEGEND:
        for c in np.unique(fastest):
            legend.append(Patch(color=palette[c], label=f"fastest on {shortened(classes[c], 12)}"))
    figure = _draw_boxes(problem, colours) or _draw_dots(problem, colours)
    canvas.add_heading(figure, problem.name or "task graph", facts, legend)
    return figure


def _rows(level: NDArray, source: NDArray, target: NDArray) -> NDArray[np.float64]:
    """Each node's row, counted from the middle: a level is sorted by its neighbours' mean row."""
    nodes, first = group_edges(level, int(level.max()) + 1)
    sizes = np.diff(first)
    row = np.empty(len(level))
    row[nodes] = np.arange(len(level)) - (first[:-1] + (sizes - 1) / 2)[level[nodes]]
    forward = np.flatnonzero(sizes > 1)
    down, up = (source, target, forward), (target, source, forward[::-1])
    for settled, moving, levels in (down, up, down):
        edges, offsets = group_edges(level[moving], len(sizes))
        for current in levels.tolist():
            members = nodes[first[current] : first[current + 1]]
            inputs = edges[offsets[current] : offsets[current + 1]]
            place = np.searchsorted(members, moving[inputs])
            count = np.bincount(place, minlength=len(members))
            total = np.bincount(place, row[settled[inputs]], len(members))
            mean = np.where(count > 0, total / np.maximum(count, 1), row[members])
            row[members[np.lexsort((row[members], mean))]] = np.sort(row[members])
    return row


def _sheet(width: float, height: float) -> tuple[Figure, Axes]:
    """Axes in points, with the origin at the middle of the left side."""
    across = max(width + 2 * MARGIN, WIDTH * 0.7)
    figure = canvas.blank_figure(across, HEADING + height + FOOTING)
    axes = canvas.place_axes(figure, (across - width) / 2, FOOTING, width, height)
    axes.set(xlim=(0, width), ylim=(height / 2, -height / 2))
    axes.set_axis_off()
    return figure, axes


def _draw_boxes(problem: Problem, colours: NDArray) -> Figure | None:
    """None if the names do not fit. An edge takes a row in each level it skips, to miss boxes."""
    if problem.num_tasks > MOST_BOXES or problem.num_edges > MOST_BOXED_EDGES:
        return None
    levels, routes = problem.depth.tolist(), []
    for parent, child in zip(problem.source.tolist(), problem.target.tolist(), strict=True):
        skipped = range(levels[parent] + 1, levels[child])
        routes.append([parent, *range(len(levels), len(levels) + len(skipped)), child])
        levels.extend(skipped)
    level = np.array(levels)
    names = [shortened(name, 22) for name in problem.ids]
    column = np.zeros(level.max() + 1)
    np.maximum.at(column, problem.depth, [canvas.text_width(n, LABEL_SIZE) + 12 for n in names])
    gap = float(np.clip((WIDTH - column.sum()) / len(column), *COLUMN_GAPS))
    ends = np.cumsum(column + gap) - gap
    if ends[-1] > WIDEST or np.bincount(problem.depth).max() > MOST_BOXED_ROWS:
        return None

    source = np.array([node for route in routes for node in route[:-1]], dtype=np.int64)
    target = np.array([node for route in routes for node in route[1:]], dtype=np.int64)
    room = np.where(np.arange(len(level)) < problem.num_tasks, ROW, ROW / 3)
    y = _stack(level, _rows(level, source, target), room)
    right = ends[level]
    left = right - column[level]
    figure, axes = _sheet(ends[-1], np.bincount(level, room).max())
    along = np.linspace(0, 1, 13)
    eased = along**2 * (3 - 2 * along)
    lines = []
    for route in routes:
        a, b = np.array(route[:-1])[:, None], np.array(route[1:])[:, None]
        xs, ys = right[a] + (gap - 4) * along, y[a] + (y[b] - y[a]) * eased
        lines.append(np.column_stack([xs.ravel(), ys.ravel()]))
    axes.add_collection(LineCollection(lines, color=EDGE_COLOUR, linewidth=0.7), autolim=False)
    fed = np.unique(problem.target)
    axes.scatter(left[fed] - 2.5, y[fed], s=22, marker=">", color=EDGE_COLOUR, linewidths=0)
    for task, name in enumerate(names):
        corner, width = (left[task], y[task] - BOX_HEIGHT / 2), right[task] - left[task]
        shape = "round,pad=0,rounding_size=3"
        axes.add_patch(FancyBboxPatch(corner, width, BOX_HEIGHT, shape, fc=colours[task], lw=0))
        axes.text(left[task] + width / 2, y[task], name, size=LABEL_SIZE, ha="center", va="center")
    return figure


def _stack(level: NDArray, row: NDArray, room: NDArray) -> NDArray[np.float64]:
    """The middle of each node, when those of a level are piled in order around 0."""
    order, total = np.lexsort((row, level)), np.bincount(level, room)
    middle = np.empty(len(level))
    middle[order] = np.cumsum(room[order]) - room[order] / 2
    return middle - (np.cumsum(total) - total / 2)[level]


def _draw_dots(problem: Problem, colours: NDArray) -> Figure:
    level, sizes = problem.depth, np.bincount(problem.depth)
    height = min(HEIGHT, ROW * sizes.max())
    figure, axes = _sheet(WIDTH, height)
    # The root lets a narrow level spread out beside a very wide one.
    pitch = height * np.sqrt(sizes / sizes.max()) / sizes
    x = (level + 0.5) * WIDTH / len(sizes)
    y = _rows(level, problem.source, problem.target) * pitch[level]
    points = np.column_stack([x, y])
    drawn = np.random.default_rng(0).permutation(problem.num_edges)[:MOST_EDGES]
    ends = np.stack([points[problem.source[drawn]], points[problem.target[drawn]]], axis=1)
    crowded = problem.num_tasks + len(drawn) > canvas.MOST_VECTOR_SHAPES
    alpha = float(np.clip(12 / np.sqrt(len(drawn) + 1), 0.12, 0.8))
    lines = LineCollection(list(ends), color=EDGE_COLOUR, lw=0.5, alpha=alpha, rasterized=crowded)
    axes.add_collection(lines, autolim=False)
    diameter = np.clip(0.8 * np.minimum(pitch, WIDTH / len(sizes)), 1.5, 9)[level]
    colours[:, :3] *= 0.85  # a dot needs more contrast than a box
    axes.scatter(x, y, s=diameter**2, c=colours, linewidths=0, zorder=3, rasterized=crowded)
    return figure
