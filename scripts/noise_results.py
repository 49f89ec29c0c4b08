#!/usr/bin/env python
"""Print the tables of docs/noise.md: the shipped Dispatch policy against its opponents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import tyro

import jaxsched
from jaxsched import Generator, Noise, Problem, Workload
from jaxsched.cli.backend import prepare_backend
from jaxsched.solvers.online import OPPONENTS

SETS = "mixed50", "mixed300", "cholesky"
SCENARIOS: dict[str, dict[str, Any]] = {
    "noise": {"noise": Noise(cv=0.3)},
    "straggler": {"noise": Noise(stragglers=1.0)},
    "both": {"noise": Noise(cv=0.3, stragglers=1.0)},
    "failures": {"noise": Noise(cv=0.3, failures=2.0, permanent=0.1), "check": True},
    "on assignment": {"noise": Noise(cv=0.3), "transfers": "on_assignment"},
}
SMALL = Workload(
    ("layered", "erdos_renyi", "fork_join"), (10, 12), (3, 4), classes=(2, 3), communication=0
)
LENGTHS = 512, 2048, 8192
SEED = 2024  # of the generated graphs


@dataclass
class Options:
    """Compare the online methods on named benchmarks, on transformers, and with the optimum."""

    draws: int = 200
    policy: str | None = None
    """A run folder or a policy file, in place of the shipped policy."""
    opponents: tuple[str, ...] = ("heft", *OPPONENTS)
    """The methods to set against it."""


def generated(workload: Workload, count: int) -> list[Problem]:
    draw = jax.jit(Generator(workload))
    return [jaxsched.unpack(draw(key)) for key in jax.random.split(jax.random.key(SEED), count)]


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main(options: Options) -> None:
    prepare_backend()
    methods = {"policy": f"policy:{options.policy}" if options.policy else "policy"}
    methods |= {name: name for name in options.opponents}

    def compare(scenario: str, name: str, problems: Sequence[Problem]) -> None:
        found = jaxsched.evaluate(problems, methods, draws=options.draws, **SCENARIOS[scenario])
        summary = found.summary()
        duels = summary["methods"]["policy"]["against"].values()
        closest = max(duels, key=lambda duel: duel["ratio"])
        ratios = (f"{figures['ratio_to_heft']:.3f}" for figures in summary["methods"].values())
        margin, p_value = f"{1 - closest['ratio']:.1%}", f"{closest['p_value']:.0e}"
        print_row(scenario, name, *ratios, margin, p_value, str(summary["draws_left_out"]))

    print_row("", "Graphs", *methods, "Lead", "p", "Incomplete")
    for scenario in SCENARIOS:
        for name in SETS:
            compare(scenario, name, jaxsched.make(f"{name}-v1").problems)
    for length in LENGTHS:
        workload = Workload("transformer", devices=4, classes=2, slowdown=2, sequence=length)
        compare("noise", f"{length:,} tokens", generated(workload, 8))

    exact = methods | {"optimal": "optimal"}
    found = jaxsched.evaluate(
        generated(SMALL, 32), exact, Noise(exponential=1.0), draws=10 * options.draws
    )
    gaps = found.summary()["methods"]
    print()
    print_row("", *methods)
    print_row("Over the optimum", *(f"{gaps[name]['gap_to_optimal']:.1%}" for name in methods))


if __name__ == "__main__":
    main(tyro.cli(Options))
