"""How soon `Dispatcher` answers, and its memory while jobs keep coming. It takes five minutes."""

import heapq
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import jaxsched
from benchmarks.problems import random_problem

STREAM_TASKS, JOB_TASKS, JOBS_AT_ONCE = 100_000, 50, 4


def measure(repeats: int) -> dict[str, Any]:
    """Each case has a new process, in which nothing is imported or compiled yet."""

    def apart(*case: Any) -> Any:
        command = [sys.executable, "-m", "benchmarks.dispatcher", *map(str, case)]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))

    results = {method: apart("graph", method, repeats) for method in ("policy", "dmdas")}
    return results | {kind: apart("stream", kind, STREAM_TASKS) for kind in ("plain", "cores")}


class Runtime:
    """Plays lognormal times as fast as the dispatcher answers, and times each call."""

    def __init__(self, dispatcher: jaxsched.Dispatcher, times: Callable[[str], Any]) -> None:
        self.dispatcher, self.times, self.random = dispatcher, times, np.random.default_rng(0)
        self.running: list[tuple[float, str]] = []
        self.now = 0.0

    def call(self, report: Callable[..., Any], *about: Any, **options: Any) -> float:
        began = time.perf_counter()
        started = report(*about, time=self.now, **options)
        seconds = time.perf_counter() - began
        for task, device in started:
            length = self.times(task)[device] * self.random.lognormal(0, 0.3)
            heapq.heappush(self.running, (self.now + length, task))
        return seconds

    def finish_one(self) -> tuple[str, float]:
        self.now, task = heapq.heappop(self.running)
        return task, self.call(self.dispatcher.finished, task)


def graph(method: str, repeats: int) -> dict[str, Any]:
    """1,000 tasks, 2,000 edges and 8 devices. While it compiles, a task ends every 5 ms."""
    problem = random_problem(1000, 2000, 8)
    times = dict(zip(problem.ids, problem.times, strict=True)).__getitem__
    began = time.perf_counter()
    runtime = Runtime(dispatcher := jaxsched.Dispatcher(problem, method=method), times)
    runtime.call(dispatcher.start)
    first, early, answers = time.perf_counter() - began, [], []
    second = runtime.finish_one()[1]
    while not dispatcher.done and method not in dispatcher.started_by:
        time.sleep(0.005)
        early.append(runtime.finish_one()[1])
    dispatcher.wait()
    compiled = time.perf_counter() - began
    for _ in range(repeats):
        runtime = Runtime(
            dispatcher := jaxsched.Dispatcher(problem, None, method, wait=True), times
        )
        answers.append(runtime.call(dispatcher.start))
        while not dispatcher.done:
            answers.append(runtime.finish_one()[1])
    return {
        "first_answer_seconds": first,
        "second_answer_seconds": second,
        "compiled_after_seconds": compiled,
        "while_compiling": _spread(early),
        "compiled": _spread(answers),
    }


def stream(kind: str, tasks: int) -> dict[str, Any]:
    """Whenever a job ends, another is added. With `cores`, for the mean completion."""
    pool = [random_problem(JOB_TASKS, 2 * JOB_TASKS, 8, seed) for seed in range(20)]
    if kind == "cores":
        platform = pool[0].platform.replace(capacity={"cores": 4})
        cores = {"cores": 1 + np.arange(JOB_TASKS) % 3}
        pool = [job.replace(platform=platform, needs=cores) for job in pool]
    objective = "mean-completion" if kind == "cores" else "makespan"
    dispatcher = jaxsched.Dispatcher(pool[0].platform, objective=objective)

    def times(task: str) -> Any:
        job, _, index = task.partition("/t")
        return pool[int(job) % len(pool)].times[int(index)]

    runtime, jobs = Runtime(dispatcher, times), tasks // JOB_TASKS
    answers, adds, megabytes, ended = np.ones(tasks), np.ones(jobs), {}, 0
    left: dict[str, int] = {}
    while ended < tasks:
        if len(left) < JOBS_AT_ONCE and (nth := dispatcher.added) < jobs:
            job, left[str(nth)] = pool[nth % len(pool)].replace(), JOB_TASKS
            adds[nth] = runtime.call(dispatcher.add, job, prefix=f"{nth}/")
            continue
        task, answers[ended] = runtime.finish_one()
        ended, name = ended + 1, task.partition("/")[0]
        left[name] -= 1
        if not left[name]:
            del left[name]
        if ended == 10 * JOB_TASKS:  # a real runtime's tasks would have taken this long
            dispatcher.wait()
        if ended % (tasks // 5) == 0:
            megabytes[f"after {ended:,}"] = getrusage(RUSAGE_SELF).ru_maxrss / 1024
    with TemporaryDirectory() as folder:
        saves = [_seconds(dispatcher.save, Path(folder, "state.json")) for _ in range(9)]
    return {
        "all_calls": _spread(np.append(answers, adds)),
        "add": _spread(adds),
        "save": _spread(saves),
        "peak_megabytes": megabytes,
        "started_by": dispatcher.started_by,
    }


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def _spread(seconds: Any) -> dict[str, float]:
    median, p99 = np.percentile(seconds, [50, 99]) * 1e3
    return {"median_milliseconds": median, "p99_milliseconds": p99}


if __name__ == "__main__":
    case: Any = {"graph": graph, "stream": stream}[sys.argv[1]]
    print(json.dumps(case(sys.argv[2], int(sys.argv[3]))))
