"""A method's costs on a whole benchmark, and races of all methods in equal time."""

import platform
import re
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsched
from jaxsched import Benchmark
from jaxsched.solvers.budget import usable_cores

# Only on these do the timed rivals run, which would double the page's time elsewhere.
CONTESTED = "mixed50-v1", "mixed300-v1", "mixed2000-v1", "jobshop-v1"
INCLUDED = *CONTESTED, "cholesky-v1", "transformer-v1", "resources-v1"
PUBLIC = (
    *("taillard-v1", "fjsp-v1", "sinnen-v1", "stg-v1", "j120-v1", "tpch100-v1"),
    *("wfformat-v1", "dax-v1", "onnx-v1"),
)
WITHOUT_POLICY = "search, no policy"
HEURISTICS = "heft", "cpop", "peft", "etf", "min-min"
RIVALS = *HEURISTICS, "random-heft", "sample", "cpsat"
OURS = "policy", WITHOUT_POLICY, "search"


def machine() -> str:
    device = jax.devices()[0].device_kind
    if device == "cpu" and (info := Path("/proc/cpuinfo")).exists():
        device = (re.findall(r"model name\s*: (.*)", info.read_text()) or [device])[0]
    libraries = f"JAX {jax.__version__} and OR-Tools {version('ortools')}"
    return f"{device}, {usable_cores()} cores, with Python {platform.python_version()}, {libraries}"


def costs(benchmark: Benchmark, method: str, seconds: float | None = None) -> list[float]:
    """On each test problem."""
    options: dict[str, Any] = {"seconds": seconds, "objective": benchmark.objective}
    return [jaxsched.schedule(each, method, **options).cost() for each in benchmark.problems]


def race(benchmark: Benchmark, count: int, seconds: float) -> list[dict[str, Any]]:
    """For some problems, each method's `(seconds, makespan / HEFT's)` as it improves."""
    methods = (*RIVALS, *OURS) if benchmark.name in CONTESTED else OURS
    results = []
    for index in np.unique(
        ((np.arange(count) + 0.5) * len(benchmark.problems) / count).astype(int)
    ):
        problem, known = benchmark.problems[index], benchmark.references[index]
        results.append(
            {
                "best": known.best_known / known.heft,
                "bound": known.lower_bound / known.heft,
                "traces": {name: _trace(problem, name, seconds, known.heft) for name in methods},
            }
        )
    return results


def _trace(
    problem: jaxsched.Problem, method: str, seconds: float, unit: float
) -> list[tuple[float, float]]:
    trace: list[tuple[float, float]] = []
    began = time.perf_counter()
    schedule = jaxsched.schedule(
        problem,
        *(("search", "none") if method == WITHOUT_POLICY else (method, None)),
        seconds=seconds,
        on_best=lambda used, makespan: trace.append((used, makespan / unit)),
    )
    return [
        *trace,
        (time.perf_counter() - began - schedule.compile_seconds, schedule.makespan / unit),
    ]
