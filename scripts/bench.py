#!/usr/bin/env python
"""Measure jaxsched on whatever backend JAX finds. Run it on a quiet machine."""

import json
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import tyro
from rich.console import Console
from rich.table import Table

sys.path.append(str(Path(__file__).resolve().parents[1]))  # the plain HEFT is with the tests

Usual = Literal["env", "scaling", "heft", "train", "commands", "sweep", "dispatcher", "runtime"]
Part = Literal[Usual, "memory", "packing", "contention", "search"]


@dataclass
class Options:
    """Measure jaxsched. Run times are medians, with compiling apart."""

    only: tuple[Part, ...] = get_args(Usual)
    """The parts to run. Those not in the default, such as `memory` (30 minutes), must be named."""
    repeats: int = 5
    """How many timings each median is taken over."""
    json: bool = False
    """Print one JSON object, in place of the tables."""
    accelerator: bool = False
    """In place of the parts, check a GPU or a TPU and measure it. It ends within 10 minutes."""
    small: bool = False
    """Give --accelerator small sizes and the dense form, to try it on a CPU."""


def rows(results: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in results.items():
        if isinstance(value, dict):
            yield from rows(value, f"{prefix}{name}.")
        elif isinstance(value, float):
            yield prefix + name, f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
        else:
            yield prefix + name, str(value)


def main(options: Options) -> None:
    if options.small and not options.accelerator:
        sys.exit("--small goes with --accelerator")
    if options.accelerator:
        from benchmarks.accelerator.table import report

        if options.json:
            sys.exit("--accelerator prints a Markdown table, and takes no --json")
        sys.exit(report(options.small, max(options.repeats, 1)))

    # Commands come first: their processes need the accelerator before this one takes it, and
    # would inherit this one's peak memory.
    results: dict[str, Any] = {}
    commands = "train", "commands", "sweep", "dispatcher", "memory"
    for part in sorted(options.only, key=lambda part: part not in commands):
        print(f"measuring {part}", file=sys.stderr)
        module = __import__(f"benchmarks.{part}", fromlist=["measure"])
        results[part] = module.measure(max(options.repeats, 1))

    import jax

    from jaxsched.solvers.budget import usable_cores

    results["machine"] = {
        "device": jax.devices()[0].device_kind,
        "cores": usable_cores(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }
    if options.json:
        print(json.dumps(results))
        return
    for part, figures in results.items():
        table = Table(part, "", box=None)
        table.columns[1].justify = "right"
        for row in rows(figures):
            table.add_row(*row)
        Console().print(table, "")


if __name__ == "__main__":
    main(tyro.cli(Options))
