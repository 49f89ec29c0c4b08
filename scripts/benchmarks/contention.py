"""What planning for shared links gains, and what replaying on them costs."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxsched
from benchmarks.problems import random_problem
from jaxsched.cli.backend import prepare_backend
from jaxsched.report.contention import Contention
from jaxsched.report.explanation import Explanation

FAMILIES = "layered", "erdos_renyi", "fork_join", "series_parallel", "stencil", "cholesky"
SIZES = (50, 4), (300, 8), (2000, 16)
COMMUNICATION = 0.05, 0.2, 1.0
GRAPHS, SECONDS = 8, 2.0


def measure(repeats: int) -> dict[str, Any]:
    prepare_backend()
    results = {
        f"{tasks}_tasks.communication_{ratio:g}": gains(tasks, devices, ratio)
        for tasks, devices in SIZES
        for ratio in COMMUNICATION
    }
    results["8_jobs_of_12_tasks.mean_completion"] = gains(12, 4, 1.0, jobs=8)
    return results | {"200000_tasks": costs(200_000)}


def gains(tasks: int, devices: int, communication: float, jobs: int = 1) -> dict[str, float]:
    """Ratios to the contended objective of the search's plan, with the same `seconds`."""
    workload = jaxsched.Workload(FAMILIES, tasks, devices, communication=communication, jobs=jobs)
    aim = "makespan" if jobs == 1 else "mean-completion"
    generator, rows = jax.jit(jaxsched.Generator(workload)), []
    for seed in range(GRAPHS):
        problem = jaxsched.unpack(generator(jax.random.key(seed)))
        plan = jaxsched.schedule(problem, seconds=SECONDS, objective=aim)
        usual = jaxsched.contended(plan).cost()
        began = time.perf_counter()
        aware = jaxsched.schedule_under_contention(problem, seconds=SECONDS, objective=aim)
        took = time.perf_counter() - began - aware.compile_seconds
        rows.append((usual / plan.cost(), jaxsched.contended(aware).cost() / usual, took))
    slowdown, ratio, seconds = np.transpose(rows)
    return {
        "slowdown": slowdown.mean(),
        "mean_ratio": ratio.mean(),
        "worst_ratio": ratio.max(),
        "seconds": seconds.mean(),
    }


def costs(tasks: int) -> dict[str, float]:
    """Processor seconds, on 16 devices and with two edges a task."""
    problem, seconds = random_problem(tasks, 2 * tasks, 16), {}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        began = time.process_time()
        result = work()
        seconds[f"{name}_seconds"] = time.process_time() - began
        return result

    plan = timed("heft", lambda: jaxsched.schedule(problem, "heft"))
    timed("quick_replay", lambda: Contention.of(plan, asked=False).rows())
    timed("chain_and_slack", lambda: Explanation.of(plan))
    timed("whole_replay", lambda: Contention.of(plan))
    return seconds
