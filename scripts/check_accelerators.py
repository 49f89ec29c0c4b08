#!/usr/bin/env python
"""Compile jaxsched's programs with the real GPU and TPU compilers, with no such device."""

import os
import subprocess
import sys
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import tyro
from compiler_check import compilers
from compiler_check.compilers import TARGETS
from compiler_check.counts import Counts

from jaxsched.training.run.targets import Target

SHOWN_LOOPS = 3


@dataclass
class Options:
    """Compile for accelerators and count kernels. Exit 1 if a program fails, 2 with no compiler."""

    targets: tyro.conf.Positional[tuple[Literal["h100", "v4", "v5e", "v5p", "v6e", "all"], ...]]
    """The chips to compile for."""
    cases: tuple[str, ...] = ("*",)
    """Names or patterns, such as update-gpu or 'generate-*'. With none, nothing is compiled."""
    install: bool = False
    """First install the compilers that match this JAX, into ~/.cache/jaxsched-compilers."""
    also_python: tuple[Path, ...] = ()
    """Then do the same with these interpreters, each of which has jaxsched and another JAX."""


def row(case: str, counts: Counts, target: Target) -> str:
    # A TPU runs loops and branches by itself, and its compiler gives no loop's length.
    reads = counts.host_reads if target.platform == "gpu" else "-"
    busiest = sorted(counts.loops, key=lambda loop: -(loop[0] or 1) * loop[1])[:SHOWN_LOOPS]
    loops = ", ".join(f"{passes or '?'} x {kernels}" for passes, kernels in busiest)
    return f"| {case} | {counts.kernels} | {reads} | {loops} |"


def check(target: Target, options: Options) -> int:
    from compiler_check.cases import CASES

    for pattern in options.cases:
        if not any(fnmatch(name, pattern) for name in CASES):
            print(f"no case matches {pattern!r}; there are {', '.join(CASES)}", file=sys.stderr)
            return 2
    try:
        if options.install:
            compilers.install(target.platform)
        compilers.require(target.platform)
    except compilers.CompilerError as error:
        print(f"{target.chip}: {error}", file=sys.stderr)
        return 2
    names = [name for name in CASES if any(fnmatch(name, pattern) for pattern in options.cases)]
    if names:
        print(f"\n| {target.chip}, JAX {version('jax')} | Kernels | Host reads |", end=" ")
        print("Busiest loops: passes x kernels |\n|---|--:|--:|---|", flush=True)
    status = 0
    for name in names:
        try:
            counts = compilers.compile_case(target, name, CASES[name].host_reads)
            print(row(name, counts, target), flush=True)
        except compilers.CompilerError as error:
            print(f"| {name} | failed | | |", flush=True)
            print(error, file=sys.stderr)
            status = 1
    return status


def main(options: Options) -> int:
    os.environ["JAX_PLATFORMS"] = "cpu"  # on a machine that has an accelerator, leave it alone
    if not compilers.without_network():
        print("no network namespace can be made: the compilers run without one", file=sys.stderr)
    names = list(TARGETS) if "all" in options.targets or not options.targets else options.targets
    statuses = [check(TARGETS[name], options) for name in names]
    for python in options.also_python:
        words = [*names, *["--install"] * options.install, "--cases", *options.cases]
        statuses.append(subprocess.run([python, __file__, *words]).returncode)
    return min(filter(None, map(abs, statuses)), default=0)


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options)))
