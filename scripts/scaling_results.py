#!/usr/bin/env python
"""Plot a sweep of network sizes, such as configs/scaling.yaml, against its training compute."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parents[1]
COLUMNS = "decisions", "decisions_per_second", "validation_ratio"


@dataclass
class Options:
    """Draw the scaling plot, and print the table beside it."""

    sweep: tyro.conf.Positional[Path]
    """The folder of a finished sweep whose settings differ in `policy.width`."""
    out: Path = ROOT / "docs/images/scaling.png"


def curves(sweep: Path) -> dict[int, np.ndarray]:
    """For each width, `[COLUMNS, seeds, rows]`."""
    found: dict[int, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    with (sweep / "curves.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if int(row["update"]):
                found[int(row["policy.width"])][row["seed"]].append(
                    [float(row[c]) for c in COLUMNS]
                )
    return {w: np.moveaxis(np.array([*found[w].values()]), 2, 0) for w in sorted(found)}


def main(options: Options) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    by_width, timed = curves(options.sweep), {}
    for width, (decisions, rates, ratios) in by_width.items():
        # The seeds of a size share one core. The median rate leaves out compiling and busy spells.
        seconds = decisions.mean(axis=0) / (np.median(rates) * len(ratios))
        for axes, compute in zip(panels, (seconds, decisions.mean(axis=0) / 1e6), strict=True):
            axes.semilogx(compute, ratios.mean(axis=0), label=f"width {width}")
            axes.fill_between(compute, ratios.min(axis=0), ratios.max(axis=0), alpha=0.2)
        timed[width] = seconds, ratios.mean(axis=0)
    panels[0].set(xlabel="seconds of training on one core", ylabel="validation makespan / HEFT's")
    panels[1].set(xlabel="million decisions")
    panels[1].legend(frameon=False, title="mean and range of the seeds")
    figure.savefig(options.out, dpi=110)

    budgets = min(seconds[-1] for seconds, _ in timed.values()) / np.array([8, 4, 2, 1])
    print("| Width |", " | ".join(f"{budget:.0f} s" for budget in budgets), "|")
    for width, curve in timed.items():
        print(f"| {width} |", " | ".join(f"{r:.3f}" for r in np.interp(budgets, *curve)), "|")


if __name__ == "__main__":
    main(tyro.cli(Options))
