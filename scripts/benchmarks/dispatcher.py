"""How soon a cold `Dispatcher` answers and lets its process exit, and its memory in a long run."""

import heapq
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.problems import random_problem
from jaxsched import Dispatcher

STREAM_TASKS, JOB_TASKS, JOBS_AT_ONCE = 100_000, 50, 4
PAUSE = 0.01  # a task ends after this many seconds, until the method has taken over
SHORT_STREAM_TASKS = 400  # it is over while the method compiles


def measure(repeats: int) -> dict[str, Any]:
    """Each case has a new process that has not imported JAX, and an empty cache."""
    results = {method: apart("graph", method, repeats) for method in ("policy", "dmdas")}
    results |= {kind: apart("stream", kind, STREAM_TASKS) for kind in ("plain", "cores")}
    return results | {"short": apart("stream", "cores", SHORT_STREAM_TASKS)}


def apart(*case: Any) -> dict[str, Any]:
    """A case's figures, and the time from its last line to the end of all its processes."""
    command = [sys.executable, "-m", "benchmarks.dispatcher", *map(str, case)]
    pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with TemporaryDirectory() as cache:
        options = {"cwd": Path(__file__).parents[1], "env": os.environ | {"JAXSCHED_CACHE": cache}}
        # Its children inherit the pipe, and so this waits for them too.
        output = subprocess.run(command, check=True, **pipes, **options).stdout
        ended = time.time()
    figures = json.loads(output.splitlines()[-1])
    figures["exit_seconds"] = ended - figures.pop("printed_at")
    return figures


class Runtime:
    """Makes a dispatcher, plays lognormal times as fast as that answers, and times each call."""

    def __init__(self, times: Callable[[str], Any], *arguments: Any, **options: Any) -> None:
        self.began = time.perf_counter()
        self.dispatcher = Dispatcher(*arguments, **options)
        self.figures = {"constructor_milliseconds": 1e3 * (time.perf_counter() - self.began)}
        self.times, self.random = times, np.random.default_rng(0)
        self.running: list[tuple[float, str]] = []
        self.seconds: dict[str, list[float]] = {}
        self.now = 0.0

    @property
    def is_compiling(self) -> bool:
        return "method_answers_after_seconds" not in self.figures

    def call(self, name: str, *about: Any, **options: Any) -> None:
        began = time.perf_counter()
        started = getattr(self.dispatcher, name)(*about, time=self.now, **options)
        seconds = time.perf_counter() - began
        if self.is_compiling and self.dispatcher.started_by.keys() - {"heuristic"}:
            self.figures["method_answers_after_seconds"] = began - self.began
        for kind in ("all_calls", "while_compiling" if self.is_compiling else name):
            self.seconds.setdefault(kind, []).append(seconds)
        for task, device in started:
            length = self.times(task)[device] * self.random.lognormal(0, 0.3)
            heapq.heappush(self.running, (self.now + length, task))

    def finish_one(self) -> str:
        if self.is_compiling:
            time.sleep(PAUSE)
        self.now, task = heapq.heappop(self.running)
        self.call("finished", task)
        return task

    def summary(self) -> dict[str, Any]:
        calls = {kind: _spread(seconds) for kind, seconds in self.seconds.items()}
        return self.figures | calls | {"started_by": self.dispatcher.started_by}


def graph(method: str, repeats: int) -> dict[str, Any]:
    """1,000 tasks, 2,000 edges and 8 devices. It is added again once it is done."""
    problem = random_problem(1000, 2000, 8)
    times = dict(zip(problem.ids, problem.times, strict=True)).__getitem__
    runtime = Runtime(times, problem, method=method)
    runtime.call("start")
    while repeats:
        while runtime.running:
            runtime.finish_one()
        if repeats := repeats - (not runtime.is_compiling):
            runtime.call("add", problem)
    return runtime.summary()


def stream(kind: str, tasks: int) -> dict[str, Any]:
    """Whenever a job ends, another is added. With `cores`, for the mean completion."""
    pool = [random_problem(JOB_TASKS, 2 * JOB_TASKS, 8, seed) for seed in range(20)]
    if kind == "cores":
        platform = pool[0].platform.replace(capacity={"cores": 4})
        cores = {"cores": 1 + np.arange(JOB_TASKS) % 3}
        pool = [job.replace(platform=platform, needs=cores) for job in pool]

    def times(task: str) -> Any:
        job, _, index = task.partition("/t")
        return pool[int(job) % len(pool)].times[int(index)]

    objective = "mean-completion" if kind == "cores" else "makespan"
    runtime, megabytes = Runtime(times, pool[0].platform, objective=objective), {}
    left: dict[str, int] = {}
    for ended in range(1, tasks + 1):
        while len(left) < JOBS_AT_ONCE and (nth := runtime.dispatcher.added) < tasks // JOB_TASKS:
            job, left[str(nth)] = pool[nth % len(pool)].replace(), JOB_TASKS
            runtime.call("add", job, prefix=f"{nth}/")
        left[name := runtime.finish_one().partition("/")[0]] -= 1
        if not left[name]:
            del left[name]
        if ended % (tasks // 5) == 0:
            megabytes[f"after {ended:,}"] = getrusage(RUSAGE_SELF).ru_maxrss / 1024
    with TemporaryDirectory() as folder:
        saves = [_seconds(runtime.dispatcher.save, Path(folder, "state.json")) for _ in range(9)]
    return runtime.summary() | {"save": _spread(saves), "callers_peak_megabytes": megabytes}


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def _spread(seconds: Any) -> dict[str, float]:
    figures = np.percentile(seconds, [50, 99, 100]) * 1e3
    names = "median_milliseconds", "p99_milliseconds", "slowest_milliseconds"
    return dict(zip(names, figures.tolist(), strict=True))


if __name__ == "__main__":
    case: Any = {"graph": graph, "stream": stream}[sys.argv[1]]
    print(json.dumps(case(sys.argv[2], int(sys.argv[3])) | {"printed_at": time.time()}))
