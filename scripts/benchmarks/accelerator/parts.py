"""Each part runs in a process of its own, and prints a line of JSON for each row of the table."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

import jaxsched
from benchmarks.accelerator import programs
from benchmarks.accelerator.sizes import Sizes, sizes
from benchmarks.problems import random_problem
from benchmarks.timing import timed

Rows = Iterator[tuple[str, str]]
MODES, UNROLLS = ("plan", "dispatch"), (1, 5)
CHECKED_EPISODES, WARM_UPDATES, TIMED_UPDATES = 256, 3, 10
# Rounding can turn a near tie, and with it the rest of an episode.
LEAST_EQUAL_SHARE, MOST_UPDATE_ERROR = 0.99, 0.05
TRAINING_SECONDS = 30


def on_both(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The results of the device at its default precision, and of the CPU in the indexed form."""
    found = jax.device_get(jax.jit(function)(*arguments))
    with jaxsched.use_ops("indexed"), jax.default_device(jax.devices("cpu")[0]):
        return found, jax.device_get(jax.jit(function)(*arguments))


def agreement(size: Sizes, repeats: int) -> Rows:
    generator, batch = programs.graphs(size.tasks, CHECKED_EPISODES)
    for mode in MODES:
        play = programs.episodes(generator.env(mode=mode))
        found, wanted = on_both(play, np.arange(CHECKED_EPISODES), batch)
        equal = np.isclose(found, wanted, rtol=1e-4).all(axis=0)
        yield f"{mode} episodes equal to the CPU's", f"{equal.sum()} of {len(equal)}"
        if equal.mean() < LEAST_EQUAL_SHARE:
            sys.exit(f"the device's {mode} episodes differ from the CPU's")
    update, state, hyper = programs.trial()
    # An optimiser's first steps blow the rounding of a tiny gradient up, so it is warmed first.
    for _ in range(WARM_UPDATES):
        state = on_both(update, state, hyper)[1]
    first, found, wanted = (
        np.asarray(ravel_pytree(each.weights)[0])
        for each in (state, *on_both(update, state, hyper))
    )
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted - first)
    yield "one update's distance from the CPU's, over its length", f"{error:.1e}"
    if not error < MOST_UPDATE_ERROR:
        sys.exit("the device's update differs from the CPU's")


def episodes(size: Sizes, repeats: int) -> Rows:
    generator, batch = programs.graphs(size.tasks, size.episodes)
    arguments = jax.device_put((np.arange(size.episodes), batch))
    for mode in MODES:
        for unroll in UNROLLS:
            play = programs.episodes(generator.env(mode=mode), unroll)
            rate = batch.num_tasks.sum() / timed(play, *arguments, repeats=repeats).seconds
            yield f"{mode} tasks/s, `unroll={unroll}`", f"{rate:,.0f}"


def training(size: Sizes, repeats: int) -> Rows:
    began, times = time.monotonic(), []

    def is_enough(rows: list[dict[str, Any]]) -> bool:
        times.append(time.monotonic() - began)
        has_won = any(row["validation_ratio"] < 1 for row in rows)
        return len(rows) > 3 and (has_won or times[-1] - times[0] > TRAINING_SECONDS)

    config = replace(size.training, chunk=min(size.training.chunk, 5))
    with TemporaryDirectory() as folder:
        rows = jaxsched.run_training(config, f"{folder}/run", on_chunk=is_enough).metrics
    yield "decisions/s in training", f"{median(r['decisions_per_second'] for r in rows[2:]):,.0f}"
    won = next((at for at, row in enumerate(rows) if row["validation_ratio"] < 1), None)
    outcome = f"not in {rows[-1]['update']} updates"
    if won is not None:
        outcome = f"{times[won]:.1f} s, of which {times[0]:.1f} s before the first update"
    yield "time to beat HEFT", outcome


def sweep(size: Sizes, repeats: int) -> Rows:
    update, state, hyper = programs.trial()

    def train(key: Any, rate: Any) -> Any:
        own = replace(hyper, actor_rate=rate)
        return lax.fori_loop(0, TIMED_UPDATES, lambda _, s: update(s, own), state.replace(key=key))

    keys = np.arange(2 * size.trials, dtype=np.uint32).reshape(-1, 2)
    rates = np.geomspace(1e-3, 3e-2, size.trials, dtype=np.float32)
    one = timed(train, keys[0], rates[0], repeats=repeats).seconds
    many = timed(jax.vmap(train), keys, rates, repeats=repeats).seconds
    yield f"time of {size.trials} small trials over that of one", f"{many / one:.2f}"


def search(size: Sizes, repeats: int) -> Rows:
    problem = random_problem(size.tasks, 3 * size.tasks, 4)
    for _ in range(2):  # the first also compiles what `compile_seconds` does not count
        began = time.perf_counter()
        found = jaxsched.schedule(problem, "search", "none", iterations=size.passes)
        seconds = time.perf_counter() - began - found.compile_seconds
    if found.makespan <= found.lower_bound * (1 + 1e-6):
        sys.exit("the search met the lower bound, and so made an unknown number of passes")
    yield f"search passes/s on {size.tasks} tasks", f"{size.passes / seconds:,.0f}"


PARTS = {part.__name__: part for part in (agreement, episodes, training, sweep, search)}

if __name__ == "__main__":
    name, scale, repeats = sys.argv[1:]
    for row in PARTS[name](sizes(scale == "small"), int(repeats)):
        print(json.dumps(row), flush=True)
