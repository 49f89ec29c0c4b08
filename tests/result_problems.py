"""Seeded random problems in which results fill the devices, and a plain count of what they hold."""

import math
import random

import numpy as np

from jaxsched.problem import Result
from tests.resource_problems import need, resource_problem


def use_in_order(problem, results, order, device, name, first_turn=0):
    """For each device, the most of a resource that it holds if the tasks run one at a time."""
    turn, peaks = {task: nth for nth, task in enumerate(order)}, []
    for j in range(problem.num_devices):
        here = {task for task in order if device[task] == j}
        kept = sum(problem.keeps[name][task] for task in here if name in problem.keeps)
        kept += sum(s.keeps.get(name, 0) for s in problem.shared if here & {*s.tasks})
        runs = problem.class_times[:, problem.platform.class_index[j]] > 0
        use = [kept + need(problem, task, name) * (task in here and runs[task]) for task in order]
        for _, producer, readers, size in results:
            turns = [turn[task] for task in readers if task in here]
            if producer in here:
                turns = [turn[producer], *(turn[task] for task in readers or order[-1:])]
            for nth in range(min(turns), max(turns) + 1) if turns else ():
                use[nth] += size.get(name, 0)
        peaks.append(max(use[first_turn:]))
    return np.array(peaks)


def result_problem(seed, tasks=(3, 12), devices=(1, 4), **options):
    """A `resource_problem` with results, and little more room than one order of its tasks takes."""
    plain, rng = resource_problem(seed, tasks, devices, **options), random.Random(seed)
    n, grain = plain.num_tasks, rng.choice([1, 1, 0.1])
    order = sorted(range(n), key=lambda task: (plain.depth[task], rng.random()))
    after, results = {}, []
    for task in reversed(order):
        children = plain.target[plain.source == task].tolist()
        after[task] = {*children}.union(*(after[child] for child in children))
        for nth in range(rng.choice([0, 1, 1, 1, 2])):
            readers = [each for each in sorted(after[task]) if rng.random() < 0.6]
            size = {"memory": rng.randint(1, 6) * grain, "disk": rng.choice([0, 0, 2])}
            results.append(Result(f"x{task}.{nth}", task, readers, size))
    device = [rng.choice(np.flatnonzero(row < math.inf).tolist()) for row in plain.times]
    capacity = {"memory": np.ones(plain.num_devices)} | plain.platform.capacity
    for name, stated in capacity.items():
        spare = [rng.choice([0, 0, 0, 1, 3]) * grain for _ in stated]
        load = (use_in_order(plain, results, order, device, name) + spare).round(6)
        capacity[name] = np.maximum(stated, load)
    return plain.replace(platform=plain.platform.replace(capacity=capacity), results=results)


def result_problems(count, **options):
    """The first `count` whose results can run short, each with its seed."""
    problems = ((seed, result_problem(seed, **options)) for seed in range(10 * count))
    return [pair for pair, _ in zip((p for p in problems if p[1].result_table), range(count))]  # noqa: B905
