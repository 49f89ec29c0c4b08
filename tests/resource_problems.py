"""Seeded random problems with resources and arrivals, and a plain search for their optimum."""

import itertools
import math
import random

import numpy as np

from jaxsched.problem import Platform, Problem, Shared


def resource_problem(seed, tasks=(1, 12), devices=(1, 4), *, keeps=True, releases=True, shortest=0):
    """A problem that has a schedule: each device has room for some assignment, often just so.

    Devices are shared or run one task at a time, and those of a class may differ in capacity.
    Amounts and times are whole or tenths. Each feature is left out of some problems.
    """
    rng = random.Random(seed)
    n, k = rng.randint(*tasks), rng.randint(*devices)
    tick, grain = rng.choice([1, 1, 0.1]), rng.choice([1, 1, 0.1])
    classes = [rng.choice("ab") for _ in range(k)]
    kinds = list(dict.fromkeys(classes))
    planted = [rng.randrange(k) for _ in range(n)]
    times = [
        [
            math.inf
            if kind != classes[j] and rng.random() < 0.2
            else rng.randint(shortest, 9) * tick
            for kind in kinds
        ]
        for j in planted
    ]
    order, density = rng.sample(range(n), n), rng.uniform(0, 4) / n
    edges = [pair for pair in itertools.combinations(order, 2) if rng.random() < density]
    talks = rng.random() < 0.6
    data = [rng.choice([0, 2, 4, 12]) * tick * talks for _ in edges]
    bandwidth = rng.choice([1, [[rng.choice([1, 2]) for _ in range(k)] for _ in range(k)]])

    def amounts(*choices):
        return [rng.choice(choices) * grain for _ in range(n)]

    needs = {"cores": amounts(0, 1, 1, 2, 3, 4), "memory": amounts(0, 1, 2, 3, 5)}
    needs = {name: each for name, each in needs.items() if rng.random() < 0.85}
    kept, shared = {}, []
    if keeps and rng.random() < 0.6:
        kept = {
            "memory": amounts(0, 0, 1, 2, 4),
            "disk": amounts(0, 1, 3),
            "cores": amounts(0, 0, 1),
        }
        kept = {name: kept[name] for name in list(kept)[: rng.choice([1, 1, 2, 3])]}
    if keeps and rng.random() < 0.4:
        for i in range(rng.randint(1, 3)):
            users = rng.sample(range(n), rng.randint(1, min(n, 4)))
            shared.append(Shared(f"w{i}", {"memory": rng.randint(1, 6) * grain}, users))

    def capacity(name, j):
        here = [i for i in range(n) if planted[i] == j]
        need = max((needs.get(name, [name == "cores"] * n)[i] for i in here), default=0)
        load = need + sum(kept.get(name, [0] * n)[i] for i in here)
        load += sum(s.keeps.get(name, 0) for s in shared if set(s.tasks) & set(here))
        spare = rng.choice([0, 0, 1, 2, 5, math.inf]) * grain
        return round(load + spare, 6) or (name == "cores") * grain

    names = [name for name in ("cores", "memory", "disk") if rng.random() < 0.8]
    limits = {name: [capacity(name, j) for j in range(k)] for name in names}
    if rng.random() < 0.3:
        limits = {name: max(each) for name, each in limits.items()}
    latency = rng.choice([0, 0, tick]) * talks
    platform = Platform([f"d{j}" for j in range(k)], classes, bandwidth, latency, limits)
    late = releases and rng.random() < 0.6
    return Problem(
        [f"t{i}" for i in range(n)],
        times,
        [a for a, _ in edges],
        [b for _, b in edges],
        data,
        platform,
        f"seed {seed}",
        needs=needs,
        keeps=kept,
        shared=shared,
        release=[rng.choice([0, 0, 1, 3, 7, 12.5]) * tick * late for _ in range(n)],
        job=[rng.choice(["x", "y", "z", None]) for _ in range(n)] if rng.random() < 0.4 else None,
    )


def with_odd_numbers(problem, seed):
    """Times and amounts with no common unit. Amounts only shrink, so all that fitted still does."""
    rng = np.random.default_rng(seed)

    def shrunk(amounts):
        return {name: each * rng.uniform(0.9, 1, len(each)) for name, each in amounts.items()}

    times = problem.class_times * rng.uniform(0.5, 2, problem.class_times.shape)
    return problem.replace(
        class_times=times, needs=shrunk(problem.needs), keeps=shrunk(problem.keeps)
    )


def independent(times, capacity, devices=1, **fields):
    """Tasks with no edges, on alike devices."""
    ids = [f"t{i}" for i in range(len(times))]
    platform = Platform.of(devices, capacity=capacity)
    return Problem(ids, [[time] for time in times], [], [], [], platform, **fields)


def need(problem, task, name):
    return problem.needs[name][task] if name in problem.needs else float(name == "cores")


def room_left(problem, device):
    """For each device, what this assignment's keeps leave of each resource that it states."""
    rooms = [{} for _ in problem.platform.names]
    for name, capacity in problem.platform.capacity.items():
        for j, room in enumerate(rooms):
            here = {task for task, at in enumerate(device) if at == j}
            kept = sum(problem.keeps[name][task] for task in here if name in problem.keeps)
            kept += sum(s.keeps.get(name, 0) for s in problem.shared if here & set(s.tasks))
            if capacity[j] < math.inf:
                room[name] = capacity[j] - kept + 1e-9
    return rooms


def packs(problem, device):
    """Whether each task can run on its device, beside all that is kept there."""
    rooms, times = room_left(problem, device), problem.times
    return all(
        times[task, j] < math.inf
        and all(
            need(problem, task, name) * (times[task, j] > 0) <= left
            for name, left in rooms[j].items()
        )
        for task, j in enumerate(device)
    )


def brute_force(problem):
    """The least makespan and the least mean completion, over all assignments and orders."""
    n, platform, times = problem.num_tasks, problem.platform, problem.times.tolist()
    edges = list(zip(problem.source.tolist(), problem.target.tolist(), problem.data, strict=True))
    orders = [
        order
        for order in itertools.permutations(range(n))
        if all(order.index(a) < order.index(b) for a, b, _ in edges)
    ]
    jobs = [[i for i in range(n) if problem.jobs.index[i] == j] for j in range(len(problem.jobs))]
    best = {"makespan": math.inf, "mean-completion": math.inf}
    for device in itertools.product(range(len(platform)), repeat=n):
        if not packs(problem, device):
            continue
        rooms = room_left(problem, device)
        delays = [(a, b, float(platform.delay(x, device[a], device[b]))) for a, b, x in edges]
        for order in orders:
            spans = {}
            for task in order:
                j = device[task]
                inputs = [spans[a][1] + delay for a, b, delay in delays if b == task]
                others = {i: s for i, s in spans.items() if device[i] == j and times[i][j]}
                ready, time = max([problem.release[task], *inputs]), times[task][j]
                start = _first_fit(problem, task, ready, time, others, rooms[j]) if time else ready
                spans[task] = start, start + time
            ends = [max(spans[task][1] for task in job) for job in jobs]
            mean = (sum(ends) - problem.jobs.arrival.sum()) / len(jobs)
            best = {
                "makespan": min(best["makespan"], max(ends)),
                "mean-completion": min(best["mean-completion"], mean),
            }
    return best


def _first_fit(problem, task, ready, time, others, room):
    def fits(moment):
        running = [task, *(i for i, (a, b) in others.items() if a <= moment < b - 1e-9)]
        if "cores" not in room and len(running) > 1:
            return False
        return all(sum(need(problem, i, name) for i in running) <= room[name] for name in room)

    for start in sorted({ready, *(b for _, b in others.values() if b > ready)}):
        within = [a for a, _ in others.values() if start < a < start + time - 1e-9]
        if all(map(fits, [start, *within])):
            return start
    raise AssertionError("an empty device has room")
