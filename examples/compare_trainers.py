"""Time each trainer, from the start of its process, until it reaches a makespan on unseen graphs.

Each runs alone in a fresh process, with no compilation cache. Its clocks stop while it is scored.
"""

import argparse
import multiprocessing
import os
import time
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from benchmark_task import HeldOut, make_task

# The name in the table: the example, and the library that it needs.
TRAINERS = {
    "jaxsched.Trainer": ("builtin_trainer", "jaxsched"),
    "Own loop": ("own_loop", "jaxsched"),
    "Rejax PPO": ("rejax_ppo", "rejax"),
    "sb3-contrib MaskablePPO": ("sb3_maskable_ppo", "sb3_contrib"),
}


class Point(NamedTuple):
    updates: int
    seconds: float
    cpu_seconds: float
    ratio: float


def serve(example: str, task: Any, seed: int, pipe: Connection) -> None:
    """Train, and after each update answer every `(observation, mask)` until None comes."""
    cpu_paused = 0.0
    for updates, policy in enumerate(import_module(example).train(*task, seed), 1):
        cpu = time.process_time()
        pipe.send((updates, cpu - cpu_paused))
        while (seen := pipe.recv()) is not None:
            pipe.send(np.asarray(policy(*seen)))
        cpu_paused += time.process_time() - cpu


def race(
    example: str, task: Any, held_out: HeldOut, target: float, limit: float, seed: int
) -> list[Point]:
    """A trainer's scores, until one reaches `target` or `limit` seconds are spent."""
    context = multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    process = context.Process(target=serve, args=(example, task, seed, other_end))

    def policy(*seen: np.ndarray) -> np.ndarray:
        pipe.send(seen)
        return pipe.recv()

    points: list[Point] = []
    start = time.perf_counter()
    process.start()
    other_end.close()  # so that a crash there ends `recv` here
    try:
        while not points or (points[-1].ratio > target and points[-1].seconds < limit):
            updates, cpu_seconds = pipe.recv()
            seconds = time.perf_counter() - start
            points.append(Point(updates, seconds, cpu_seconds, held_out.ratio_to_heft(policy)))
            pipe.send(None)
            start = time.perf_counter() - seconds
    finally:
        process.kill()
        process.join()
    return points


def table_row(name: str, points: list[Point], target: float) -> str:
    first, last = points[0], points[-1]
    over = "" if last.ratio <= target else "over "
    times = f"{first.seconds:.1f} | {over}{last.seconds:.1f} | {over}{last.cpu_seconds:.1f}"
    return f"| {name} | {times} | {last.updates} | {first.ratio:.3f} | {last.ratio:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=float, default=1.0, help="mean makespan over HEFT's")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each trainer")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    task = make_task()
    held_out = HeldOut(*task)
    rng = np.random.default_rng(options.seed)
    random = held_out.ratio_to_heft(lambda _, mask: (mask * rng.random(mask.shape)).argmax(1))
    first = held_out.ratio_to_heft(lambda _, mask: mask.argmax(1))
    print(f"Random actions score {random:.3f}, and always action 0 scores {first:.3f}.\n")
    print(
        f"| Trainer | First update, s | To {options.target:g} x HEFT, s | CPU, s | Updates "
        "| First score | Last score |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name, (example, library) in TRAINERS.items():
        if find_spec(library):
            points = race(example, task, held_out, **vars(options))
            print(table_row(name, points, options.target), flush=True)
        else:
            print(f"| {name} | not installed | | | | | |")


if __name__ == "__main__":
    main()
