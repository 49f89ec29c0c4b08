#!/usr/bin/env python
"""Compare jaxsched.dask with Dask's own scheduler on a loopback cluster."""

import logging
import os
import re
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import tyro
from dask.datasets import timeseries
from distributed import Client, LocalCluster
from scipy import ndimage, stats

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
SLEEPING_WORKERS, TASKS = 4, 60
Build = Callable[[], Any]


@dataclass
class Options:
    """Print Markdown tables of wall times. Run it on a quiet machine."""

    data: tyro.conf.Positional[Path | None] = None
    """The folder whose `instances/` holds the public workflows. Without it they are left out."""
    runs: int = 10
    """The runs of each scheduler on each real job, the one that measures included."""
    rounds: int = 3
    """How often those runs are repeated, each time with all measurements forgotten."""
    workers: int = 2
    """The one-thread workers for the real jobs. Give no more than there are cores."""
    repeats: int = 3
    """The runs of each scheduler on each graph of sleeps, after the one that measures."""
    bound: float = 2.0
    """The sleeps of each graph are scaled so that its lower bound is this many seconds."""
    only: str = ""
    """Only the jobs and graphs whose names match this regular expression."""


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
    for family in (family for family in FAMILIES if re.search(options.only, family)):
        import jax

        workload = jaxsched.Workload(family, TASKS, SLEEPING_WORKERS, classes=1, heterogeneity=0)
        yield family, jaxsched.unpack(jaxsched.Generator(workload)(jax.random.key(0)))
    for file in (file for file in WORKFLOWS if options.data and re.search(options.only, file)):
        name = Path(file).stem.partition("-chameleon")[0]
        yield name, jaxsched.load(options.data / "instances" / file, devices=SLEEPING_WORKERS)


def noise(*shape: int, chunks: Any) -> da.Array:
    return da.random.default_rng(0).normal(size=shape, chunks=chunks)


def tall_svd() -> Any:
    matrix = noise(120_000, 100, chunks=(10_000, 100))
    return da.linalg.svd(matrix - matrix.mean(axis=0))[1]


def product() -> Any:
    matrix = noise(2400, 2400, chunks=800)
    return (matrix @ matrix.T).std(axis=0)


def reduction() -> Any:
    matrix = noise(5000, 5000, chunks=1000)
    return (matrix + matrix.T).std(axis=0)


def overlap() -> Any:
    blur = partial(ndimage.gaussian_filter, sigma=2)
    return noise(3000, 3000, chunks=1000).map_overlap(blur, depth=8, boundary="reflect").std()


def days(count: int, seed: int = 0) -> dd.DataFrame:
    """A row for each second, and a partition for each day."""
    return timeseries("2000-01-01", f"2000-01-{count + 1:02}", seed=seed)


def merge() -> Any:
    return days(6).reset_index().merge(days(6, 1).reset_index(), on="timestamp").x_x.sum()


def simulation() -> Any:
    """Heat spreads for 12 periods. Each period's field is analysed, and the next starts from it."""

    def advance(field: np.ndarray) -> np.ndarray:
        stencil = 0.2 * np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
        field, spare = field.copy(), np.empty_like(field)
        for _ in range(300):
            ndimage.correlate(field, stencil, output=spare, mode="wrap")
            field, spare = spare, field
        return field

    def roughness(field: np.ndarray) -> float:
        return float(np.std(field - ndimage.median_filter(field, size=9, mode="wrap")))

    field, analyses = dask.delayed(np.random.default_rng(0).random)((256, 256)), []
    for _ in range(12):
        field = dask.delayed(advance)(field)
        analyses.append(dask.delayed(roughness)(field))
    return dask.delayed(np.array)(analyses)


def uneven_files(folder: Path, seed: int) -> Any:
    """Sums over 8 gzipped tables. The nth largest is 1/n as long, and `seed` deals the names."""
    if not (folder := folder / f"tables{seed}").exists():
        folder.mkdir()
        rows = days(12).compute()
        for name, rank in enumerate(np.random.default_rng(seed).permutation(8) + 1):
            packing = {"method": "gzip", "compresslevel": 1}
            rows[: len(rows) // rank].to_csv(folder / f"{name}.csv.gz", compression=packing)
    return dd.read_csv(folder / "*.csv.gz", blocksize=None).groupby("name").x.sum()


def real_jobs(folder: Path) -> dict[str, Build]:
    return {
        "array: tall SVD": tall_svd,
        "array: product": product,
        "array: reduction": reduction,
        "array: overlap": overlap,
        "array: rechunk": lambda: noise(4000, 4000, chunks=(500, -1)).rechunk((-1, 500)).max(0),
        "array: tiny tasks": lambda: (noise(140, 140, chunks=10) + 1).sum(),
        "dataframe: groupby": lambda: days(24).groupby("name").agg({"x": "mean", "y": "std"}),
        "dataframe: merge": merge,
        "simulation": simulation,
        **{f"uneven files {seed}": partial(uneven_files, folder, seed) for seed in range(3)},
    }


def timed(compute: Callable[[Any], Any], build: Build, expected: Any) -> float:
    collection = build()
    time.sleep(0.05)  # for the cluster to free the last results
    began = time.perf_counter()
    result = compute(collection)
    seconds = time.perf_counter() - began
    if hasattr(result, "sort_index"):
        result, expected = result.sort_index(), expected.sort_index()
    np.testing.assert_allclose(result, expected, rtol=1e-9)
    return seconds


def own(collection: Any) -> Any:
    return dask.compute(collection)[0]


def print_row(*cells: object, heading: bool = False) -> None:
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
    if heading:
        print("|---" + "|--:" * (len(cells) - 1) + "|")


def compare_from_the_first(name: str, build: Build, runs: int, rounds: int) -> None:
    """Print a row. Our time includes the first call's imports, the runs that measure, and planning.

    The two schedulers take turns at going first. The standard error is that of their differences.
    """
    calls = []

    def ours(collection: Any) -> Any:
        result = jaxsched.dask.compute(collection)
        calls.append(jaxsched.dask.last_run())
        return result

    expected = own(build())  # the workers import what the job needs
    dasks, mine = list[float](), list[float]()
    for turn in range(rounds * runs):
        if turn % runs == 0:
            jaxsched.dask.forget()
        for compute, times in [(own, dasks), (ours, mine)][:: -1 if turn % 2 else 1]:
            times.append(timed(compute, build, expected))
        print(f"{name}: Dask {dasks[-1]:.3g} s; {calls[-1]}", file=sys.stderr)
    error = float(stats.sem(np.subtract(mine, dasks))) / mean(dasks)
    planned = f"{sum(call.planned for call in calls)} of {len(calls)}"
    scheduling = f"{1e3 * mean(call.scheduling_seconds for call in calls):.1f}"
    print_row(name, mean(dasks), mean(mine) / mean(dasks), error, planned, scheduling)


def compare_later_runs(name: str, build: Build, repeats: int) -> float:
    """Print a row, and return our mean time over Dask's, once the graph has been measured."""
    expected, dasks, ours, planned = jaxsched.dask.compute(build()), [], [], 0
    for _ in range(repeats):
        dasks.append(timed(own, build, expected))
        ours.append(timed(jaxsched.dask.compute, build, expected))
        planned += jaxsched.dask.last_run().planned
        print(f"{name}: Dask {dasks[-1]:.3g} s; {jaxsched.dask.last_run()}", file=sys.stderr)
    print_row(name, mean(dasks), ratio := mean(ours) / mean(dasks), f"{planned} of {repeats}")
    return ratio


@contextmanager
def cluster_of(workers: int) -> Iterator[None]:
    """Its client is the current one. Dask gives each worker's BLAS one thread."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback |= {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as cluster,
        Client(cluster),
    ):
        yield


def compare_real_jobs(options: Options) -> None:
    with TemporaryDirectory() as folder:
        jobs = [job for job in real_jobs(Path(folder)).items() if re.search(options.only, job[0])]
        if not jobs:
            return
        columns = "Job", "Dask, s", "Ours over Dask", "Standard error", "Planned", "Scheduling, ms"
        print_row(*columns, heading=True)
        with cluster_of(options.workers):
            for name, build in jobs:
                compare_from_the_first(name, build, options.runs, options.rounds)
    print()


def compare_sleeps(options: Options) -> None:
    warnings.simplefilter("ignore", jaxsched.InputWarning)  # about sizes of files, which go unused
    if not (problems := list(graphs(options))):
        return
    print_row("Graph of sleeps", "Dask, s", "Later runs over Dask", "Planned", heading=True)
    ratios = []
    with cluster_of(SLEEPING_WORKERS):
        for name, problem in problems:
            bound = jaxsched.lower_bound(problem.replace(data=0 * problem.data))
            seconds = (problem.class_times[:, 0] * options.bound / bound).tolist()
            build = partial(sleeps, problem, seconds, name)
            ratios.append(compare_later_runs(name, build, options.repeats))
    print(f"\nOver the graphs of sleeps: mean {mean(ratios):.3f}, worst {max(ratios):.3f}.")


def main(options: Options) -> None:
    load = os.getloadavg()[0]
    compare_real_jobs(options)
    compare_sleeps(options)
    machine = f"Dask {dask.__version__}, {os.cpu_count()} cores"
    print(f"{machine}; the load was {load:.1f} before and {os.getloadavg()[0]:.1f} after.")


if __name__ == "__main__":
    main(tyro.cli(Options))
