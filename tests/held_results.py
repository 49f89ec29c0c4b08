"""Random runs with results, and the memory that they use, counted one unit of time at a time."""

import itertools
import random

import numpy as np

from jaxsched.problem import Attempt, Outage, Platform, Problem, Result, Schedule, Trace


def random_schedule(seed, shortest=0, devices=(1, 3)):
    """One with whole times and no limit on memory. Some readers follow their producer from afar."""
    rng = random.Random(seed)
    n, k = rng.randint(2, 9), rng.randint(*devices)
    order = rng.sample(range(n), n)
    edges = [pair for pair in itertools.combinations(order, 2) if rng.random() < 0.35]
    after = {}
    for task in reversed(order):
        after[task] = {t for a, b in edges if a == task for t in (b, *after[b])}
    results = [
        Result(
            f"r{i}", t, [r for r in after[t] if rng.random() < 0.6], {"memory": rng.randint(1, 6)}
        )
        for i, t in enumerate(rng.choices(order, k=rng.randint(1, 2 * n)))
    ]
    times, data = [rng.randint(shortest, 3) for _ in order], [rng.randint(0, 2) for _ in edges]
    cores = [rng.choice([np.inf, n]) for _ in range(k)]
    problem = Problem(
        [f"t{i}" for i in range(n)],
        [[time] for time in times],
        [a for a, _ in edges],
        [b for _, b in edges],
        data,
        Platform.of(k, bandwidth=1, capacity={"cores": cores}),
        needs={"memory": [rng.choice([0, 0, 1, 4]) for _ in order]},
        keeps={"memory": [rng.choice([0, 0, 0, 2]) for _ in order]},
        results=results,
    )
    device, start, free = [rng.randrange(k) for _ in order], np.zeros(n), [0] * k
    for task in order:
        j = device[task]
        inputs = [
            start[a] + times[a] + size * (device[a] != j)
            for (a, b), size in zip(edges, data, strict=True)
            if b == task
        ]
        start[task] = max([free[j], *inputs]) + rng.choice([0, 0, 1, 3])
        free[j] = start[task] + times[task] if cores[j] == np.inf else 0
    return Schedule(problem, np.array(device), start, start + times)


def random_trace(seed):
    """A run with aborted attempts. Now and then it ends early, with every device lost."""
    rng, plan = random.Random(seed), random_schedule(seed)
    problem, attempts, outages, now = plan.problem, [], [], 0
    tasks = np.argsort(problem.depth, kind="stable").tolist()
    done = tasks[: rng.choice([len(tasks), len(tasks), rng.randrange(1, len(tasks))])]
    for task in done:
        work, start = problem.times[task, 0], now + 2  # no transfer takes longer
        if work and rng.random() < 0.4:
            j = rng.randrange(problem.num_devices)
            attempts.append(Attempt(task, j, now, start, start + 1, work + 1, True))
            outages.append(Outage(j, start + 1, start + 2))
            now = start = start + 2
        attempts.append(Attempt(task, plan.device[task], now, start, start + work, work))
        now = start + work
    if done != tasks:
        outages += [Outage(j, now) for j in range(problem.num_devices)]
    return Trace(problem, attempts, outages, complete=done == tasks)


def memory_use(run):
    """`[k, t + 1]` in each unit of time from 0, and in the one after the end."""
    problem = run.problem
    if isinstance(run, Trace):
        attempts = run.attempts
    else:
        rows = enumerate(zip(run.device, run.start, run.finish, strict=True))
        attempts = [Attempt(task, j, a, a, b, b - a) for task, (j, a, b) in rows]
    done = {each.task: each for each in attempts if not each.aborted}

    def holds(result, j, now):
        own = (result.producer, *result.readers)
        tried = [a for a in attempts if a.aborted and a.task in own and a.device == j]
        if any(a.assigned <= now < a.finish for a in tried):
            return True
        maker = done.get(result.producer)
        if maker and maker.device == j:
            unread = (task not in done or now < done[task].finish for task in result.readers)
            return maker.assigned <= now and (not result.readers or any(unread))
        there = [done[task] for task in result.readers if task in done and done[task].device == j]
        return any(a.assigned <= now for a in there) and any(now < a.finish for a in there)

    use = np.zeros((problem.num_devices, int(max(each.finish for each in attempts)) + 1))
    for j, now in np.ndindex(use.shape):
        use[j, now] = sum(r.size["memory"] for r in problem.results if holds(r, j, now))
        for each in (each for each in attempts if each.device == j):
            runs = each.work > 0 and each.assigned <= now < each.finish
            use[j, now] += problem.needs["memory"][each.task] * runs
            use[j, now] += problem.keeps["memory"][each.task] * (not each.aborted)
    return use


def with_memory(problem, memory):
    capacity = problem.platform.capacity | {"memory": memory}
    return problem.replace(platform=problem.platform.replace(capacity=capacity))
