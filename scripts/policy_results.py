#!/usr/bin/env python
"""Print one greedy pass's ratio to HEFT on each benchmark, on enough graphs to see 0.5%."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxsched
from jaxsched.cli.backend import prepare_backend

# How many graphs are drawn from each benchmark's own generator.
DRAWN = {"mixed50": 512, "mixed300": 128, "mixed2000": 16, "jobshop": 192, "cholesky": 128}
DRAWN |= {"transformer": 192, "resources": 256, "streams": 256}
PUBLIC = "taillard", "fjsp", "sinnen", "stg", "j120", "tpch100", "wfformat", "dax", "onnx"
SEED = 2026


@dataclass
class Options:
    """Measure a Plan policy on drawn graphs, and on every problem of the public sets."""

    data: tyro.conf.Positional[Path | None] = None
    """A folder that holds the public sets' files. Without it, their rows are left out."""
    policy: str | None = None
    """A run folder or a policy file, in place of the shipped policy."""
    names: tuple[str, ...] = ()
    """Only these benchmarks, such as mixed50."""
    save: Path | None = None
    """Keep each problem's ratio in this file."""
    against: Path | None = None
    """Such a file of another policy, to compare with problem by problem."""


def problems_of(name: str, data: Path | None) -> list[jaxsched.Problem]:
    if name not in DRAWN:
        return list(jaxsched.make(f"{name}-v1", data).problems)
    draw = jax.jit(jaxsched.Generator(jaxsched.make(f"{name}-v1").workload))
    keys = jax.random.split(jax.random.key(SEED), DRAWN[name])
    return [jaxsched.unpack(draw(key)) for key in keys]


def main(options: Options) -> None:
    prepare_backend()
    policy = options.policy and jaxsched.load_policy(options.policy)
    theirs, ours = json.loads(options.against.read_text()) if options.against else {}, {}
    print("| Benchmark | Problems | Ratio to HEFT | 95% interval |", "Change |" * bool(theirs))
    for name in options.names or (*DRAWN, *PUBLIC * bool(options.data)):
        aim = "mean-completion" if name == "streams" else "makespan"
        ours[name] = [
            jaxsched.schedule(problem, "policy", policy, objective=aim).cost()
            / jaxsched.schedule(problem, "heft", objective=aim).cost()
            for problem in problems_of(name, options.data)
        ]
        ratios = np.array(ours[name])
        cells = [name, str(len(ratios)), f"{ratios.mean():.4f}", f"±{_margin(ratios):.4f}"]
        if name in theirs:
            changes = (ratios - theirs[name]) / np.mean(theirs[name])
            cells.append(f"{changes.mean():+.2%} ±{_margin(changes):.2%}")
        print(f"| {' | '.join(cells)} |", flush=True)
    if options.save:
        options.save.write_text(json.dumps(ours))


def _margin(values: np.ndarray) -> float:
    return 1.96 * values.std(ddof=1) / np.sqrt(len(values))


if __name__ == "__main__":
    main(tyro.cli(Options))
