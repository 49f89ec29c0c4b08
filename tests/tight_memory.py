"""Tiny problems with results, and what brute force says of them. It shares no code with solvers."""

from itertools import permutations, product

import numpy as np

from jaxsched.problem import Platform, Problem, Result
from jaxsched.problem.resources import Shared


def tiny(seed: int, tasks: int, devices: int = 2) -> Problem:
    """With ample memory. Some have needs, keeps, cores, or tasks that only one class can run."""
    rng = np.random.default_rng(seed)
    edges = np.argwhere(np.triu(rng.random((tasks, tasks)) < 2.5 / tasks, 1))
    source, target = rng.permutation(tasks)[edges.T]
    times = rng.integers(1, 6, (tasks, 2)).astype(float)
    times[:, 1] += 4
    times[rng.random(tasks) < 0.2, 1] = np.inf
    results = [
        Result(f"r{i}", i, target[source == i], {"memory": rng.integers(4, 10)})
        for i in range(tasks)
        if (source == i).any() or rng.random() < 0.8 or not i
    ]
    capacity = {"memory": 1000} | ({"cores": 2} if seed % 3 == 0 else {})
    classes = ["a", "b" if seed % 2 else "a", "a", "a"][:devices]
    platform = Platform([f"d{j}" for j in range(devices)], classes, capacity=capacity)
    some = {"memory": rng.integers(0, 3, tasks)}
    return Problem(
        [f"t{i}" for i in range(tasks)],
        times[:, : len(platform.class_names)],
        source,
        target,
        rng.integers(0, 3, len(source)),
        platform,
        needs=some if seed % 4 < 2 else None,
        keeps=some if seed % 5 == 0 else None,
        shared=[Shared("w", {"memory": 3}, [0, 2])] * (seed % 7 == 0),
        results=results,
    )


def with_memory(problem: Problem, amount) -> Problem:
    capacity = problem.platform.capacity | {"memory": amount}
    return problem.replace(platform=problem.platform.replace(capacity=capacity))


def peak_in_turn(problem: Problem, order, device) -> float:
    """The most memory on any device, when the tasks run one at a time."""
    turn, none, peak = {task: i for i, task in enumerate(order)}, [0] * len(order), 0.0
    assert all(turn[a] < turn[b] for a, b in zip(problem.source, problem.target, strict=True))
    for j in set(device):
        own = [task for task in order if device[task] == j]
        kept = sum(problem.keeps.get("memory", none)[task] for task in own)
        kept += sum(each.keeps["memory"] for each in problem.shared if {*each.tasks} & {*own})
        use = [kept] * len(order)
        for task in own:
            use[turn[task]] += problem.needs.get("memory", none)[task]
        for _, producer, readers, size in problem.results:
            turns = [turn[task] for task in readers if device[task] == j]
            if device[producer] == j:
                turns = [turn[producer], *([turn[task] for task in readers] or [len(order) - 1])]
            for i in range(min(turns), max(turns) + 1) if turns else ():
                use[i] += size["memory"]
        peak = max(peak, *use)
    return peak


def orders_and_devices(problem: Problem):
    """Every order with parents first, with every assignment."""
    edges = list(zip(problem.source.tolist(), problem.target.tolist(), strict=True))
    everyone = permutations(range(problem.num_tasks))
    orders = [o for o in everyone if all(o.index(a) < o.index(b) for a, b in edges)]
    choices = [np.flatnonzero(np.isfinite(row)).tolist() for row in problem.times]
    return product(orders, product(*choices))


def least_memory(problem: Problem) -> float:
    return min(peak_in_turn(problem, *each) for each in orders_and_devices(problem))


def optima(problem: Problem) -> dict[str, float]:
    """The least value of each objective. The times must be whole numbers above 0."""
    jobs, best = problem.jobs, {"makespan": np.inf, "mean-completion": np.inf}
    for order, device in orders_and_devices(problem):
        if finish := _finishes(problem, order, device):
            last = [max(np.compress(jobs.index == job, finish)) for job in range(len(jobs))]
            best["makespan"] = min(best["makespan"], max(finish))
            best["mean-completion"] = min(best["mean-completion"], np.mean(last - jobs.arrival))
    return best


def _finishes(problem: Problem, order, device) -> list[float] | None:
    """The tasks start in this order, each at the first moment at which it has room."""
    capacity, none = problem.platform.capacity, [0] * len(order)
    finish, needs, now = [np.inf] * len(order), problem.needs.get("memory", none), 0.0
    for turn, task in enumerate(order):
        j, started = device[task], order[: turn + 1]
        own = {each for each in order if device[each] == j}
        room = capacity["memory"][j] - sum(problem.keeps.get("memory", none)[each] for each in own)
        room -= sum(each.keeps["memory"] for each in problem.shared if own & {*each.tasks})
        for parent, child, data in zip(problem.source, problem.target, problem.data, strict=True):
            if child == task:
                now = max(now, finish[parent] + data * (device[parent] != j))
        while True:
            running = [each for each in started if each in own and finish[each] > now]
            use = sum(needs[each] for each in running)
            for _, producer, readers, size in problem.results:
                first = [producer] if producer in own else own & {*readers}
                last = readers if producer in own else first
                if {*first} & {*started} and (not last or max(finish[i] for i in last) > now):
                    use += size["memory"]
            if use <= room and len(running) <= (capacity["cores"][j] if "cores" in capacity else 1):
                break
            if (now := min((end for end in finish if end > now), default=np.inf)) == np.inf:
                return None
        finish[task] = now + problem.times[task, j]
    return finish
