"""An iteration as a task graph, to predict its time before it runs."""

from functools import partial
from timeit import timeit

import numpy as np
from numpy.typing import ArrayLike

from jaxsched.problem import InputError, Platform, Problem
from jaxsched.problem.errors import require_within_limit
from jaxsched.runtime.executor.worker import one_thread_a_kernel
from jaxsched.runtime.iterative.fixed_point import FixedPoint
from jaxsched.runtime.iterative.selection import owners
from jaxsched.runtime.iterative.settings import Method, Workers, require_count

TIMED_SWEEPS = 7


def unroll(
    equation: FixedPoint,
    sweeps: int,
    method: Method | None = None,
    workers: Workers | None = None,
    seconds: ArrayLike | None = None,
    name: str = "",
) -> Problem:
    """`sweeps` sweeps as a problem on the devices `worker0`, `worker1`, ....

    Task `s2b5` is block 5's update in sweep 2. It follows `s1b5`, and the zero-time task that ends
    sweep `1 - staleness`. `seconds` is the time of an update, or of each block's; by default it is
    measured here. A worker's delay is added to its times.
    """
    method, workers, size = method or Method(), workers or Workers(), len(equation.blocks)
    require_count("the number of sweeps", sweeps)
    require_within_limit("tasks", sweeps * (size + 1))
    if method.asynchronous and method.staleness is None:
        raise InputError(
            "an asynchronous iteration has a graph only with a bound on staleness: set `staleness`"
        )
    if method.asynchronous and method.anderson:
        raise InputError("an asynchronous iteration unrolls only without acceleration")
    if workers.deaths:
        raise InputError("a graph cannot hold a worker's death: inject it when evaluating")
    given = _measured_seconds(equation) if seconds is None else np.asarray(seconds, np.float64)
    if given.shape not in ((), (size,)):
        raise InputError(f"seconds must be one number or {size}, one for each block")

    everyone = list(range(workers.count))
    times = np.zeros((size + 1, workers.count))  # a sweep's updates, then its end
    times[:size] = given.reshape(-1, 1) + [workers.delays.get(worker, 0) for worker in everyone]
    if method.select == "own":
        times[:size][owners(size, everyone)[:, None] != everyone] = np.inf
    names = [f"worker{worker}" for worker in everyone]
    alike = (times == times[:, :1]).all()
    platform = Platform(names, ["worker"] * workers.count if alike else names)

    index = np.arange(sweeps * (size + 1)).reshape(sweeps, size + 1)
    updates, ends = index[:, :size], np.repeat(index[:, size:], size, axis=1)
    lag = 1 + (method.staleness or 0)
    edges = [(updates, ends), (ends[:-lag], updates[lag:])]
    if lag > 1:
        edges.append((updates[:-1], updates[1:]))
    source, target = (np.concatenate(side, axis=None) for side in zip(*edges, strict=True))
    parts = [*(f"b{block}" for block in range(size)), "end"]
    ids = [f"s{sweep}{part}" for sweep in range(sweeps) for part in parts]
    class_times = np.tile(times[:, :1] if alike else times, (sweeps, 1))
    return Problem(ids, class_times, source, target, np.zeros(len(source)), platform, name)


def _measured_seconds(equation: FixedPoint) -> np.ndarray:
    updates = [partial(equation.evaluate, equation.start, b) for b in range(len(equation.blocks))]
    with one_thread_a_kernel():
        # Sweep by sweep, as in a run: a block repeated on its own would find its data cached.
        times = [[timeit(update, number=1) for update in updates] for _ in range(TIMED_SWEEPS)]
    return np.median(times, axis=0)
