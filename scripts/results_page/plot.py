"""Quality against time."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from results_page.measure import CONTESTED, HEURISTICS, OURS, RIVALS, WITHOUT_POLICY

COLOURS = {
    "search": "#c62828",
    WITHOUT_POLICY: "#ef8a62",
    "sample": "#1565c0",
    "policy": "#1565c0",
    "cpsat": "#2e7d32",
}
MARKERS = dict(zip((*HEURISTICS, "policy", "cpsat"), "os^vD*P", strict=True))


def save(races: dict[str, list[dict[str, Any]]], budget: float, path: Path) -> None:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    panels = figure.subplots(2, 2).flat
    for axes, name in zip(panels, filter(races.__contains__, CONTESTED), strict=False):
        for method in (*RIVALS, *OURS):
            traces = [np.array(file["traces"][method]) for file in races[name]]
            style = {"label": method, "color": COLOURS.get(method, "#616161")}
            if method in MARKERS:
                seconds, ratio = np.mean([trace[-1] for trace in traces], axis=0)
                # A method far behind sits on the top edge, so that the rest stays readable.
                axes.plot(
                    seconds, min(ratio, 1.04), MARKERS[method], markersize=8, clip_on=False, **style
                )
            else:
                first = max(trace[0, 0] for trace in traces)
                times = np.geomspace(first, max(first, budget), 200)
                best = [
                    t[np.searchsorted(t[:, 0], times * 1.000001, "right") - 1, 1] for t in traces
                ]
                axes.plot(times, np.mean(best, axis=0), **style)
        axes.axhline(
            np.mean([file["bound"] for file in races[name]]),
            color="black",
            linestyle=":",
            label="lower bound",
        )
        axes.set(xscale="log", ylim=(None, 1.04))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_title(name, loc="left")
        axes.grid(alpha=0.25)
    figure.supxlabel("seconds, compiling apart")
    figure.supylabel("mean makespan over HEFT's (worse than 1.04: on the top edge)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)
