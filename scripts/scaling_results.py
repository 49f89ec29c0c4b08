#!/usr/bin/env python
"""Plot a sweep of network sizes, such as configs/scaling.yaml, against its training compute."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

import jaxsched

ROOT = Path(__file__).resolve().parents[1]
# For each weight: a product and a sum, once in play and three times in a gradient step.
FLOPS = 8


@dataclass
class Options:
    """Draw the scaling plot, and print the table beside it."""

    sweep: tyro.conf.Positional[Path]
    """The folder of a finished sweep whose settings differ in `policy.width`."""
    out: Path = ROOT / "docs/images/scaling.png"


def flops_of_a_decision(trial: Path) -> int:
    """Of the layers that run for each pair, which are nearly all of a decision's products."""
    policy = jaxsched.load_policy(trial)
    scorer = policy.weights["scorer"]
    layers = (own for name, own in scorer.items() if name.startswith(("pair", "peers")))
    pairs = policy.architecture.tasks * policy.architecture.devices
    return FLOPS * pairs * sum(layer["kernel"].size for layer in layers)


def main(options: Options) -> None:
    curves: dict[int, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    with (options.sweep / "curves.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            point = [float(row["decisions"]) / 1e6, float(row["validation_ratio"])]
            curves[int(row["policy.width"])][row["trial"]] += [point] * (point[0] > 0)

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    print("| Width | Million decisions | TFLOP | After 1/4 | After 1/2 | At the end |")
    for width, trials in sorted(curves.items()):
        decisions, ratios = np.moveaxis(np.array([*trials.values()]), 2, 0)
        decisions, means = decisions.mean(axis=0), ratios.mean(axis=0)
        flops = decisions * flops_of_a_decision(options.sweep / "trials" / min(trials)) / 1e6
        for axes, compute in zip(panels, (flops, decisions), strict=True):
            axes.semilogx(compute, means, label=f"width {width}")
            axes.fill_between(compute, ratios.min(axis=0), ratios.max(axis=0), alpha=0.2)
            axes.xaxis.set_minor_formatter(NullFormatter())
        stages = np.interp(decisions[-1] / np.array([4, 2, 1]), decisions, means)
        cells = width, f"{decisions[-1]:.1f}", f"{flops[-1]:.2f}", *(f"{r:.3f}" for r in stages)
        print("|", " | ".join(map(str, cells)), "|")
    panels[0].set(xlabel="the network's TFLOP", ylabel="validation makespan / HEFT's")
    panels[1].set(xlabel="million decisions")
    panels[1].legend(frameon=False, title="mean and range of the seeds")
    figure.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main(tyro.cli(Options))
