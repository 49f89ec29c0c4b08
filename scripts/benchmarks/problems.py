"""Random problems of an exact size."""

from typing import Any

import numpy as np

from jaxsched import Platform, Problem

JOB_TASKS = 20


def random_problem(tasks: int, edges: int, devices: int, seed: int = 0) -> Problem:
    """Four device classes. An edge spans at most `4 * sqrt(tasks)` places in the task list."""
    rng = np.random.default_rng(seed)
    reach = max(int(4 * tasks**0.5), 4 * edges // tasks)
    source = rng.integers(0, tasks, 4 * edges)
    target = source + rng.integers(1, reach + 1, 4 * edges)
    pairs = rng.permutation(np.unique((source * tasks + target)[target < tasks]))[:edges]
    assert len(pairs) == edges
    platform = Platform.of(dict.fromkeys("abcd", devices // 4))
    times = np.ceil(rng.uniform(1, 19, (tasks, 1)) * rng.uniform(0.25, 1.75, (tasks, 4)))
    ids = [f"t{i}" for i in range(tasks)]
    return Problem(ids, times, pairs // tasks, pairs % tasks, rng.integers(0, 21, edges), platform)


def shared_problem(tasks: int, is_stream: bool, has_keeps: bool = False) -> Problem:
    """Tasks that need cores and memory on 8 devices: in layers, or as jobs that keep arriving.

    If it `has_keeps`, they keep a quarter of all the memory between them.
    """
    rng, width = np.random.default_rng(0), 4 if is_stream else int(tasks**0.5)
    target = np.repeat(np.arange(width, tasks), 2)
    arrivals: dict[str, Any] = {}
    if is_stream:
        target, job = target[target % JOB_TASKS >= width], np.arange(tasks) // JOB_TASKS
        release = rng.exponential(JOB_TASKS, tasks).cumsum()[job]
        arrivals = {"release": release, "job": [f"j{nth}" for nth in job]}
    source = (target // width - 1) * width + rng.integers(0, width, len(target))
    pairs = np.unique(source * tasks + target)
    return Problem(
        [f"t{i}" for i in range(tasks)],
        rng.uniform(1, 19, (tasks, 1)),
        pairs // tasks,
        pairs % tasks,
        rng.uniform(0, 2, len(pairs)),
        Platform.of(8, capacity={"cores": 8, "memory": 64e9}),
        needs={"cores": rng.integers(1, 5, tasks), "memory": rng.uniform(1e9, 24e9, tasks)},
        keeps={"memory": rng.uniform(0, 256e9 / tasks, tasks)} if has_keeps else {},
        **arrivals,
    )
