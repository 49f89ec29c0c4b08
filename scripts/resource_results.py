#!/usr/bin/env python
"""Compare the methods on public problems with resources. Run it on a quiet machine."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro
from results_page import measure

import jaxsched
from jaxsched import Workload
from jaxsched.cli.backend import prepare_backend

SECONDS = dict.fromkeys(("j30", "j60", "j120"), 5) | dict.fromkeys(
    ("tpch50", "tpch100", "tpch150"), 15
)
METHODS = "serial-lft", "parallel-lft", "tetris", "heft", "policy", "search"
RULES = "sjf", "fifo", "fair-share", "tetris"
LOAD = 2  # all jobs arrive within half the time that their work takes
# Streams that are longer than those that the shipped policy trains on, of larger and other jobs.
_JOBS = Workload(("erdos_renyi", "series_parallel"), tasks=10, jobs=80, classes=2, slowdown=3)
_POOL = replace(_JOBS, devices=1, resources=1, capacity=96, needs=0.25)
DRAWN = {
    "96 cores, load 0.9": replace(_POOL, load=0.9),
    "96 cores, load 2": replace(_POOL, load=2),
    "6 nodes with two resources, load 1.2": replace(
        _JOBS, devices=6, resources=2, capacity=16, communication=0.3, load=1.2
    ),
    "6 devices that run one task at a time, load 1": replace(_JOBS, devices=6, communication=0.3),
}


@dataclass
class Options:
    """Measure the methods on projects, batches of queries and streams. It takes 20 minutes."""

    data: tyro.conf.Positional[Path]
    """The folder that holds the public sets' files."""
    sets: tuple[str, ...] = (*SECONDS, "streams", "drawn-streams")
    policy: Path | None = None
    """A Dispatch policy to play on the streams, in place of the shipped one."""


def main(options: Options) -> None:
    prepare_backend()
    print(f"{measure.machine()}\n")
    _row("Set", "Problems", *(f"`{method}`" for method in METHODS), "Seconds")
    for suite in filter(SECONDS.__contains__, options.sets):
        benchmark = jaxsched.make(f"{suite}-v1", options.data)
        published = [reference.published for reference in benchmark.references]
        costs = np.array([measure.costs(benchmark, m, SECONDS[suite]) for m in METHODS])
        ratios = (f"{ratio:.4f}" for ratio in (costs / published).mean(axis=1))
        _row(suite, len(published), *ratios, SECONDS[suite])
    rules = {name: name for name in RULES}
    rules["policy"] = f"policy:{options.policy}" if options.policy else "policy"
    if "streams" in options.sets:
        batches = jaxsched.make("tpch150-v1", options.data).problems
        found = np.array([_stream(batch, seed, rules) for seed, batch in enumerate(batches)])
        _row(*(f"`{method}`" for method in rules), "`search`", "lower bound")
        _row(*(f"{ratio:.3f}" for ratio in (found / found[:, :1]).mean(axis=0)))
    if "drawn-streams" in options.sets:
        _row("Stream", *(f"`{method}`" for method in rules))
        for name, workload in DRAWN.items():
            draw = jaxsched.Generator(workload)
            online = jaxsched.evaluate(draw, rules, objective="mean-completion", graphs=12)
            costs = online.completions
            _row(name, *(f"{np.mean(costs[rule] / costs['sjf']):.3f}" for rule in rules))


def _stream(batch: jaxsched.Problem, seed: int, rules: dict[str, str]) -> list[float]:
    """The mean completion under each rule and the search, and its lower bound."""
    problem = jaxsched.stream(batch, LOAD, seed=seed)
    online = jaxsched.evaluate(problem, rules, objective="mean-completion")
    plan = jaxsched.schedule(problem, seconds=SECONDS["tpch150"], objective="mean-completion")
    return [*(online.completions[rule].item() for rule in rules), plan.cost(), plan.cost_bound]


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options))
