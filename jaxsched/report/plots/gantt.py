"""A Gantt chart with transfers and the critical path, at any size."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from jaxsched.problem import Schedule
from jaxsched.report.analysis import Transfers, critical_path, device_use, transfers
from jaxsched.report.plots import canvas
from jaxsched.report.plots.canvas import INK
from jaxsched.report.plots.gantt_frame import BAR, Bars, Frame, render
from jaxsched.report.text.formatting import number, printable

MOST_TRANSFER_LINES = 80
TRANSFER_COLOUR, CRITICAL_TRANSFER_COLOUR = "#57606a", "#8c1d0c"


def gantt_chart(schedule: Schedule, kind: str) -> bytes:
    """The chart as "svg" or "png"."""
    return render(schedule.problem, lambda: _Chart(schedule).draw(), kind)


class _Chart(Frame):
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.path = schedule, critical_path(schedule)
        self.moves, task = transfers(schedule), np.arange(schedule.problem.num_tasks)
        bars = Bars(
            task, schedule.device, schedule.start, schedule.finish, np.isin(task, self.path)
        )
        traffic = bool((self.moves.arrive > self.moves.depart).any())
        super().__init__(schedule.problem, bars, schedule.makespan, with_strip=traffic)

    def draw(self) -> Figure:
        schedule = self.schedule
        self.draw_rows(device_use(schedule))
        legend = [
            *self.draw_bars("critical path"),
            *self._draw_transfers(self.moves),
            *self._draw_lower_bound(),
        ]
        if self.strip is not self.axes:
            self._draw_traffic(self.strip, self.moves)
        method = f" by {printable(schedule.method)}" if schedule.method else ""
        return self.finished("schedule", f"makespan {number(schedule.makespan)}{method}", legend)

    def _draw_transfers(self, moves: Transfers) -> list[Artist]:
        """Every transfer if they are few, else those that a task waited for, else the critical."""
        problem, n = self.problem, self.problem.num_tasks
        pairs = problem.source[moves.edge] * n + problem.target[moves.edge]
        critical = np.isin(pairs, self.path[:-1] * n + self.path[1:]) & moves.awaited
        slow = ~critical & (moves.arrive > moves.depart)
        legend: list[Artist] = []
        for chosen, label in ((slow, "transfer"), (slow & moves.awaited, "awaited transfer")):
            if 0 < chosen.sum() <= MOST_TRANSFER_LINES:
                legend.append(self._draw_lines(moves, chosen, TRANSFER_COLOUR, 0.6, label))
                break
        if critical.any():
            weight = 1.4 if critical.sum() <= MOST_TRANSFER_LINES // 2 else 0.7
            label = "critical transfer" if (moves.arrive > moves.depart).any() else "critical edge"
            legend.append(
                self._draw_lines(moves, critical, CRITICAL_TRANSFER_COLOUR, weight, label)
            )
        return legend

    def _draw_lines(
        self, moves: Transfers, chosen: NDArray, colour: str, weight: float, label: str
    ) -> Artist:
        """From the producer's corner to a dot where and when the data arrives."""
        edges, device = moves.edge[chosen], self.schedule.device
        sender, receiver = device[self.problem.source[edges]], device[self.problem.target[edges]]
        inset = np.sign(receiver - sender) * BAR / 2
        heads = np.column_stack([moves.arrive[chosen], receiver - inset])
        tails = np.column_stack([moves.depart[chosen], sender + inset])
        crowded = len(edges) > canvas.MOST_VECTOR_SHAPES
        style: dict[str, Any] = {"color": colour, "zorder": 3 + weight / 2, "rasterized": crowded}
        alpha = float(np.clip(4.5 * weight / np.sqrt(len(edges)), 0.04, 0.9))
        lines = LineCollection(list(np.stack([tails, heads], 1)), lw=weight, alpha=alpha, **style)
        self.axes.add_collection(lines, autolim=False)
        if not crowded:
            self.axes.scatter(heads[:, 0], heads[:, 1], s=5 + 5 * weight, linewidths=0, **style)
        return Line2D([], [], color=colour, linewidth=weight, label=label)

    def _draw_lower_bound(self) -> list[Artist]:
        bound = self.schedule.lower_bound
        label = f"lower bound {number(bound)}"
        return [self.axes.axvline(bound, color=INK, lw=0.8, ls=(0, (4, 3)), zorder=4, label=label)]

    def _draw_traffic(self, axes: Axes, moves: Transfers) -> None:
        """How many transfers are under way: this shows them all, however many there are."""
        moments = np.unique(np.concatenate([[0, self.end], moves.depart, moves.arrive]))
        under_way = np.searchsorted(np.sort(moves.depart), moments[:-1], side="right")
        under_way -= np.searchsorted(np.sort(moves.arrive), moments[:-1], side="right")
        # Each column of the picture shows its peak, so that a brief transfer is not lost.
        column = (moments[:-1] * self.points_per_time).astype(int)
        first = np.flatnonzero(np.diff(column, prepend=column[0] - 1))
        last = np.append(first[1:], len(column)) - 1
        begin = moments[first]
        after_peak = np.minimum(begin + 1 / self.points_per_time, moments[last + 1])
        steps = np.append(np.column_stack([begin, after_peak]), moments[-1])
        heights = np.column_stack([np.maximum.reduceat(under_way, first), under_way[last]])
        axes.stairs(heights.ravel(), steps, fill=True, color="#a9b1ba", linewidth=0)
        axes.set_ylim(0, max(int(under_way.max()), 1))
        axes.yaxis.set_major_locator(MaxNLocator(2, integer=True))
        axes.tick_params(axis="y", labelsize=7, length=2)
        axes.set_ylabel("transfers\nunder way", size=7)
