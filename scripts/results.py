#!/usr/bin/env python
"""Measure the named benchmarks, and write docs/results.md. Run it on a quiet machine."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro
from results_page import measure, page, plot

import jaxsched
from jaxsched.cli.backend import prepare_backend
from jaxsched.solvers import SHIPPED_POLICY
from jaxsched.workloads.benchmarks.references import checksum

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Options:
    """Write the results page. It is sized for five minutes on two cores."""

    data: tyro.conf.Positional[Path | None] = None
    """A folder that holds the public sets' files. Without it, their rows are left out."""
    seconds: float = 2
    """For each timed method, on each problem."""
    problems: int = 2
    """How many of each benchmark the timed methods get."""
    names: tuple[str, ...] = ()
    """Only these benchmarks."""
    out: Path = ROOT / "docs/results.md"
    """The page. Its picture goes into images/ beside it."""
    saved: Path = ROOT / "runs/results.json"
    """Measurements are kept here as they are made, and reused. Delete it to measure again."""


def main(options: Options) -> None:
    if options.problems < 1 or not options.seconds > 0:
        raise jaxsched.InputError("--problems and --seconds must be above 0")
    names = options.names or (*measure.INCLUDED, *(measure.PUBLIC if options.data else ()))
    benchmarks = [
        jaxsched.make(name, options.data if jaxsched.make(name).is_public else None)
        for name in names
    ]
    for benchmark in benchmarks:  # a missing file is told before any measuring
        if benchmark.online or not benchmark.problems:
            raise jaxsched.InputError(f"{benchmark.name} is online: use `jaxsched baselines`")
    prepare_backend()
    known = json.loads(options.saved.read_text()) if options.saved.exists() else {}
    for folder in (options.saved.parent, options.out.parent / "images"):
        folder.mkdir(parents=True, exist_ok=True)
    policy, budget = checksum(SHIPPED_POLICY), (options.problems, options.seconds)

    def once(action: Callable[..., Any], *arguments: Any) -> Any:
        words = (getattr(each, "name", str(each)) for each in arguments)
        name = " ".join([action.__name__, *words, f"with the policy {policy}"])
        if name not in known:
            print(f"measuring {name}", file=sys.stderr)
            known[name] = action(*arguments)
            options.saved.write_text(json.dumps(known))
        return known[name]

    greedy = {each.name: once(measure.costs, each, "policy") for each in benchmarks}
    races = {each.name: once(measure.race, each, *budget) for each in benchmarks}
    plot.save(races, options.seconds, options.out.parent / "images/quality.png")
    options.out.write_text(page.text(greedy, races, *budget, once(measure.machine)))


if __name__ == "__main__":
    try:
        main(tyro.cli(Options))
    except jaxsched.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
