"""Scores from the independent scorer, and races of all methods in equal time."""

import csv
import os
import platform
import re
import shlex
import subprocess
import sys
import time
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsched
from jaxsched.solvers.budget import usable_cores

# The seconds that the search has for each file.
SUITES = dict.fromkeys(("mixed50", "mixed300", "mixed2000", "cholesky", "jobshop", "fjsp"), 15) | {
    "sinnen": 1,
    "stg": 1,
}
SETS = (*SUITES, "wfformat", "dax", "onnx")
RACE_SECONDS, RACE_FILES, WORKFLOW_DEVICES = 2, 4, 8
WITHOUT_POLICY = "search, no policy"
QUICK = "heft", "cpop", "peft", "etf", "min-min", "policy"
TIMED = "random-heft", "sample", "cpsat", WITHOUT_POLICY, "search"


def machine() -> str:
    device = jax.devices()[0].device_kind
    if device == "cpu" and (info := Path("/proc/cpuinfo")).exists():
        device = (re.findall(r"model name\s*: (.*)", info.read_text()) or [device])[0]
    libraries = f"JAX {jax.__version__} and OR-Tools {version('ortools')}"
    return f"{device}, {usable_cores()} cores, with Python {platform.python_version()}, {libraries}"


def score(data: Path, suite: str, method: str, seconds: float | None = None) -> dict[str, float]:
    """The mean ratio to each of the suite's references, and the number of `files`."""
    options = ["--method", method, "--seconds", str(seconds or SUITES[suite])]
    done = subprocess.run(
        [sys.executable, data / "tools/score.py", suite, "--", *options],
        env=os.environ | {"JAXSCHED": shlex.join([sys.executable, "-m", "jaxsched"])},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    *files, summary = done.stdout.splitlines()
    return {name: float(ratio) for name, ratio in re.findall(r"/(\w+) ([\d.]+)", summary)} | {
        "files": len(files)
    }


def race(data: Path, name: str) -> list[dict[str, Any]]:
    """For some files of a set, each method's `(seconds, makespan / HEFT's)` as it improves."""
    folder = data / ("yardstick" if name in SETS[:4] else "instances")
    with open(folder / "reference.csv", newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["set"] == name]
    if name in ("sinnen", "stg"):
        rows = [row for row in rows if row["reference"]]
    results = []
    for index in np.unique(((np.arange(RACE_FILES) + 0.5) * len(rows) / RACE_FILES).astype(int)):
        row = rows[index]
        devices = {
            "sinnen": row["devices"],
            "stg": row["devices"],
            "wfformat": WORKFLOW_DEVICES,
            "dax": WORKFLOW_DEVICES,
        }
        with warnings.catch_warnings(action="ignore", category=jaxsched.InputWarning):
            problem = jaxsched.load(folder / row["file"], devices=devices.get(name))
        heft = jaxsched.schedule(problem, "heft")
        traces = {method: _trace(problem, method, heft.makespan) for method in (*QUICK, *TIMED)}
        about = {"file": Path(row["file"]).stem, "tasks": problem.num_tasks}
        results.append(about | {"bound": heft.lower_bound / heft.makespan, "traces": traces})
    return results


def _trace(problem: jaxsched.Problem, method: str, unit: float) -> list[tuple[float, float]]:
    trace: list[tuple[float, float]] = []
    began = time.perf_counter()
    schedule = jaxsched.schedule(
        problem,
        *(("search", "none") if method == WITHOUT_POLICY else (method, None)),
        seconds=RACE_SECONDS,
        on_best=lambda seconds, makespan: trace.append((seconds, makespan / unit)),
    )
    return [
        *trace,
        (time.perf_counter() - began - schedule.compile_seconds, schedule.makespan / unit),
    ]
