#!/usr/bin/env python
"""Compare jaxsched.dask with Dask's own scheduler on a loopback cluster. Takes under 6 minutes."""

import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import dask
import dask.array as da
import numpy as np
import tyro
from distributed import Client, LocalCluster

import jaxsched

FAMILIES = "layered", "erdos_renyi", "fork_join", "tree", "series_parallel", "stencil", "cholesky"
WORKFLOWS = (
    "dax/Montage_25.xml",
    "dax/CyberShake_50.xml",
    "dax/Epigenomics_24.xml",
    "dax/Inspiral_50.xml",
    "wfformat/v1.5/1000genome-chameleon-2ch-250k-001.json",
    "wfformat/v1.5/cycles-chameleon-1l-2c-9p-001.json",
    "wfformat/v1.5/srasearch-chameleon-20a-001.json",
)
WORKERS, TASKS = 4, 60
COLUMNS = "Graph", "Tasks", "Dask, s", "First run, s", "Later runs, s", "Ratio", "Planned"


@dataclass
class Options:
    """Print a Markdown table of wall times. Run it on a quiet machine."""

    data: tyro.conf.Positional[Path | None] = None
    """The folder whose `instances/` holds the public workflows. Without it they are left out."""
    repeats: int = 3
    """The runs of each scheduler on each graph, in turns, after the one that measures."""
    bound: float = 2.0
    """Each graph's times are scaled so that its lower bound is this many seconds."""
    only: str = ""
    """Only the graphs with this in their name."""


def sleep(number: int, seconds: float, *inputs: int) -> int:
    """Its result depends on every task before it."""
    time.sleep(seconds)
    return zlib.crc32(repr((number, inputs)).encode())


def sleeps(problem: "jaxsched.Problem", seconds: list[float], name: str) -> list[Any]:
    """A new graph, with new keys. Dask keeps a mean time for each name, so tasks get their kind."""
    tasks: dict[int, Any] = {}
    for i in np.argsort(problem.depth, kind="stable").tolist():
        kind = problem.ids[i].rpartition("_ID")[0] or "task"
        inputs = [tasks[parent] for parent in problem.source[problem.target == i].tolist()]
        key = f"{kind}_of_{name}".replace("-", "_") + f"-0{os.urandom(16).hex()}"
        tasks[i] = dask.delayed(sleep)(i, seconds[i], *inputs, dask_key_name=key)
    return [task for i, task in tasks.items() if i not in problem.source]


def graphs(options: Options) -> Iterator[tuple[str, "jaxsched.Problem"]]:
    import jax

    for family in (family for family in FAMILIES if options.only in family):
        workload = jaxsched.Workload(family, TASKS, WORKERS, classes=1, heterogeneity=0)
        yield family, jaxsched.unpack(jaxsched.Generator(workload)(jax.random.key(0)))
    for file in (file for file in WORKFLOWS if options.data and options.only in file):
        name = Path(file).stem.partition("-chameleon")[0]
        yield name, jaxsched.load(options.data / "instances" / file, devices=WORKERS)


def tall_svd() -> Any:
    matrix = da.random.default_rng(0).normal(size=(120_000, 100), chunks=(10_000, 100))
    return da.linalg.svd(matrix - matrix.mean(axis=0))[1]


def product() -> Any:
    matrix = da.random.default_rng(0).normal(size=(2400, 2400), chunks=800)
    return (matrix @ matrix.T).std(axis=0)


def timed(compute: Callable[[Any], Any], build: Callable[[], Any]) -> tuple[float, Any]:
    collection = build()
    time.sleep(0.05)  # for the cluster to free the last results
    began = time.perf_counter()
    result = compute(collection)
    return time.perf_counter() - began, result


def compare(client: Client, name: str, build: Callable[[], Any], repeats: int) -> float:
    """Print a row, and return our mean time over Dask's. Ours includes scheduling."""
    own = partial(timed, lambda graph: dask.compute(graph, scheduler=client)[0], build)
    ours = partial(timed, partial(jaxsched.dask.compute, client=client), build)
    first, result = ours()
    dasks, later, runs = [], [], []
    for _ in range(repeats):
        for times, run in ((dasks, own), (later, ours)):
            seconds, again = run()
            times.append(seconds)
            np.testing.assert_allclose(again, result, rtol=1e-12)
        runs.append(jaxsched.dask.last_run())
        print(f"{name}: Dask {dasks[-1]:.3g} s; {runs[-1]}", file=sys.stderr)
    tasks = len(dask.base.collections_to_expr(build()).optimize().__dask_graph__())
    ratio, planned = mean(later) / mean(dasks), sum(run.planned for run in runs)
    cells = name, tasks, *(f"{s:.2f}" for s in (mean(dasks), first, mean(later))), f"{ratio:.3f}"
    scheduling = f"{1e3 * runs[0].scheduling_seconds:.0f}, {1e3 * runs[-1].scheduling_seconds:.0f}"
    print(
        "|", " | ".join(map(str, (*cells, f"{planned} of {repeats}", scheduling))), "|", flush=True
    )
    return ratio


def main(options: Options) -> None:
    warnings.simplefilter("ignore", jaxsched.InputWarning)  # about sizes of files, which go unused
    load, problems = os.getloadavg()[0], list(graphs(options))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["scheduler_kwargs"] = {"dashboard": False}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        # Neither side pays for imports.
        jaxsched.dask.compute(da.linalg.svd(da.ones((64, 2), chunks=(4, 2)))[1], client=client)
        print("|", " | ".join(COLUMNS), "| Scheduling, ms: new plan, stored plan |")
        print("|---" + "|--:" * len(COLUMNS) + "|")
        ratios = []
        for name, problem in problems:
            bound = jaxsched.lower_bound(problem.replace(data=0 * problem.data))
            seconds = (problem.class_times[:, 0] * options.bound / bound).tolist()
            build = partial(sleeps, problem, seconds, name)
            ratios.append(compare(client, name, build, options.repeats))
        for name, build in {"array: tall SVD": tall_svd, "array: product": product}.items():
            if options.only in name:
                compare(client, name, build, options.repeats)
    if ratios:
        print(f"\nOver the graphs of sleeps: mean {mean(ratios):.3f}, worst {max(ratios):.3f}.")
    machine = f"Dask {dask.__version__}, {os.cpu_count()} cores"
    print(f"{machine}; the load was {load:.1f} before and {os.getloadavg()[0]:.1f} after.")


if __name__ == "__main__":
    main(tyro.cli(Options))
