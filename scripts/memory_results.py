#!/usr/bin/env python
"""Measure the methods on problems whose results make memory tight. Run it on a quiet machine."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import tyro
from ortools.sat.python import cp_model
from results_page import measure

import jaxsched
from jaxsched import InputError, Platform, Problem, Result
from jaxsched.cli.backend import prepare_backend
from jaxsched.host.packing import least_capacity

SLACKS = 1.0, 1.0, 1.1, 1.25  # the memory of a tiny problem, over the least that will do
PROOF_SECONDS = 60
LARGE = {
    "tree": {"tasks": 300},
    "cholesky": {"tasks": 300},
    "transformer": {"sequence": (4096, 4608), "layers": 4},
}


@dataclass
class Options:
    """Compare the search with CP-SAT on tiny problems, and with HEFT on those of 300 tasks."""

    only: Literal["tiny", "large"] | None = None
    graphs: int = 4
    """Of each family of large problems."""
    problems: int = 100
    """How many tiny ones."""
    first_seed: int = 200
    """The search was tuned on the seeds below 200."""
    seconds: float = 2.0
    """For the search of each problem."""
    misses: Path | None = None
    """A folder for the problems that the search refuses, or on which it misses the optimum."""


def main(options: Options) -> None:
    prepare_backend()
    print(f"{measure.machine()}\n")
    if options.only != "large":
        _tiny_section(options)
    if options.only != "tiny":
        _large_section(options)


def _large_section(options: Options) -> None:
    """Each device has 1.5 times the least memory: of all of them together, or of one alone."""
    print("\n| Graphs | Least memory on | `policy` | `search` | Lower bound |")
    print("|---|---|--:|--:|--:|")
    for family, sizes in LARGE.items():
        mixed = {"devices": 4, "classes": (1, 2), "slowdown": (1, 4), "communication": (0.1, 2)}
        draw = jax.jit(jaxsched.Generator(jaxsched.Workload(family, memory=1.5, **mixed | sizes)))
        ratios = defaultdict(list)
        for seed in range(options.first_seed, options.first_seed + options.graphs):
            drawn = jaxsched.unpack(draw(jax.random.key(seed)), resources=["cores", "memory"])
            alone = drawn.replace(class_times=drawn.class_times[:, :1], platform=Platform.of(1))
            for name, reference in (("4 devices", drawn), ("1 device", alone)):
                problem = _with_memory(drawn, int(1.5 * least_capacity(reference)))
                heft, policy = (jaxsched.schedule(problem, each) for each in ("heft", "policy"))
                found = jaxsched.schedule(problem, seconds=options.seconds)
                lengths = policy.makespan, found.makespan, heft.lower_bound
                ratios[name].append(np.divide(lengths, heft.makespan))
        for name, rows in ratios.items():
            means = " | ".join(f"{mean:.3f}" for mean in np.mean(rows, axis=0))
            print(f"| {family} | {name} | {means} |", flush=True)


def _tiny_section(options: Options) -> None:
    """Each problem runs at or near its least memory, and must be refused with one unit less."""
    ratios, false_refusals, proved_refusals, proved_optima = [], 0, 0, 0
    for seed in range(options.first_seed, options.first_seed + options.problems):
        least = _least_memory(ample := tiny_problem(seed))
        try:
            jaxsched.schedule(_with_memory(ample, least - 1), "heft")
        except InputError as error:
            proved_refusals += "was found" not in str(error)
        problem = _with_memory(ample, int(least * SLACKS[seed // 4 % len(SLACKS)]))
        try:
            found = jaxsched.schedule(problem, "search", seconds=options.seconds).makespan
        except InputError:
            false_refusals, missed = false_refusals + 1, True
        else:
            exact = jaxsched.schedule(problem, "cpsat", seconds=PROOF_SECONDS)
            optimum = min(exact.makespan, found)
            proved_optima += optimum <= exact.cost_bound * (1 + 1e-6)
            heft = jaxsched.schedule(problem, "heft").makespan
            ratios.append((heft / optimum, found / optimum))
            print(problem.name, f"{found:g} against {optimum:g}", file=sys.stderr)
            missed = found > optimum * (1 + 1e-6)
        if missed and options.misses:
            options.misses.mkdir(parents=True, exist_ok=True)
            jaxsched.save(problem, options.misses / f"{problem.name}.json")
    heft, search = np.transpose(ratios)
    table = {
        "Tiny problems": options.problems,
        "Optima proved": proved_optima,
        "`heft` over optimum": f"{heft.mean():.4f}",
        "`search` over optimum": f"{search.mean():.4f}",
        "Its worst": f"{search.max():.4f}",
        "Optimal": (search <= 1 + 1e-6).sum(),
        "False refusals": false_refusals,
        "Proved impossible with one unit less": proved_refusals,
    }
    for row in (table, ["---"] * len(table), table.values()):
        print("|", " | ".join(map(str, row)), "|")


def tiny_problem(seed: int) -> Problem:
    """8 to 12 tasks on 2 or 3 devices with no limit yet. Some keep or need memory as well."""
    rng = np.random.default_rng(seed)
    n, k = 2 * int(rng.integers(4, 7)), int(rng.integers(2, 4))
    half = n // 2
    shapes = {
        "random": [pair for pair in combinations(range(n), 2) if rng.random() < 2.5 / n],
        "tree": [(i, int(rng.integers(i + 1, min(i + 5, n)))) for i in range(n - 1)],
        "chains": [(i, i + 3) for i in range(n - 4)] + [(i, n - 1) for i in range(n - 4, n - 1)],
        # Two batches, each forward and back, where a backward step reads its forward step's result.
        "training": [
            (first + a, first + b)
            for first in (0, half)
            for a, b in combinations(range(half), 2)
            if b == a + 1 or a + b == half - 1
        ],
    }
    name = list(shapes)[seed % len(shapes)]
    source, target = np.reshape(shapes[name], (-1, 2)).T
    sizes = rng.integers(3, 10, n)
    results = [Result(f"r{i}", i, target[source == i], {"memory": sizes[i]}) for i in range(n)]
    # Without outputs on the way, the largest task alone would mostly decide the least memory.
    for i in np.flatnonzero(rng.random(n) < 0.4).tolist():
        results.append(Result(f"out{i}", i, [], {"memory": rng.integers(3, 8)}))
    counts = {"cpu": k - 1, "gpu": 1} if rng.random() < 0.5 else {"cpu": k}
    platform = Platform.of(counts, 2, capacity={"cores": 2} if rng.random() < 0.25 else None)
    more = {kind: {"memory": rng.integers(0, 3, n)} for kind in ("needs", "keeps")}
    more = {kind: amounts for kind, amounts in more.items() if rng.random() < 0.3}
    ids, times = [f"t{i}" for i in range(n)], rng.integers(2, 20, (n, len(counts)))
    edges = source, target, sizes[source]
    return Problem(ids, times, *edges, platform, f"{name}{seed}", results=results, **more)


def _with_memory(problem: Problem, amount: int) -> Problem:
    capacity = problem.platform.capacity | {"memory": amount}
    return problem.replace(platform=problem.platform.replace(capacity=capacity))


def _least_memory(problem: Problem) -> int:
    """By a CP-SAT model of its own, in which the tasks run one at a time. Sizes are whole."""
    cp, n, devices = cp_model.CpModel(), problem.num_tasks, range(problem.num_devices)
    needs, keeps = (each.get("memory", np.zeros(n)) for each in (problem.needs, problem.keeps))
    on = [[cp.new_bool_var("") for _ in devices] for _ in range(n)]
    turn, peak = [cp.new_int_var(0, n - 1, "") for _ in on], cp.new_int_var(0, 1000, "")
    cp.add_all_different(turn)
    for picks in on:
        cp.add_exactly_one(picks)
    for parent, child in zip(problem.source, problem.target, strict=True):
        cp.add(turn[parent] < turn[child])
    for j in devices:
        held = {}
        for i in range(n):
            held[cp.new_optional_fixed_size_interval_var(turn[i], 1, on[i][j], "")] = int(needs[i])
            held[cp.new_optional_fixed_size_interval_var(0, n, on[i][j], "")] = int(keeps[i])
        for _, producer, readers, size in problem.results:
            span, there = [cp.new_int_var(0, n, "") for _ in range(3)], cp.new_bool_var("")
            held[cp.new_optional_interval_var(*span, there, "")] = int(size["memory"])
            for i in (producer, *readers):
                cp.add_implication(on[i][j], there)
                cp.add(span[0] <= turn[i]).only_enforce_if(on[i][j])
                for cause in (i, producer):
                    cp.add(span[2] > (turn[i] if readers else n - 1)).only_enforce_if(on[cause][j])
        cp.add_cumulative(list(held), list(held.values()), peak)
    cp.minimize(peak)
    solver = cp_model.CpSolver()
    if solver.solve(cp) != cp_model.OPTIMAL:
        raise RuntimeError(f"CP-SAT proved no least memory for {problem.name}")
    return solver.value(peak)


if __name__ == "__main__":
    main(tyro.cli(Options))
