"""Streams of jobs, made from given problems."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.bounds.work import best_prices
from jaxsched.problem.errors import InputError, require_within_limit
from jaxsched.problem.graph import Problem
from jaxsched.problem.platform import Platform
from jaxsched.problem.resources import CORES, Shared
from jaxsched.problem.results import Result
from jaxsched.problem.topology import group_edges


def stream(
    problems: Problem | Sequence[Problem], load: float, jobs: int | None = None, seed: int = 0
) -> Problem:
    """The jobs of some problems on one platform, each released at a uniform moment.

    Args:
        load: the work that arrives, over what the platform can do meanwhile.
        jobs: how many to draw, with replacement. By default, each comes once.
    """
    if not 0 < load < inf:
        raise InputError(f"load is {load}; it must be a finite number above 0")
    if seed < 0 or (jobs is not None and jobs < 1):
        raise InputError("jobs must be 1 or more, and the seed 0 or more")
    problem, random = joined(problems), np.random.default_rng(seed)
    if jobs is not None:
        require_within_limit("tasks", jobs)
        problem = copies(problem, random.integers(len(problem.jobs), size=jobs))
    own = problem.jobs
    arrival = random.uniform(0, _shared_out(problem) / load, len(own))
    offset = np.maximum(problem.release - own.arrival[own.index], 0)
    return problem.replace(
        release=arrival[own.index] + offset, job=[own.names[j] for j in own.index]
    )


def joined(problems: Problem | Sequence[Problem]) -> Problem:
    """One problem with the jobs of all. Where there are several, ids get a number in front."""
    problems = [problems] if isinstance(problems, Problem) else list(problems)
    if not problems:
        raise InputError("a stream needs at least one problem")
    first = problems[0]
    for other in problems[1:]:
        if not same_hardware(other.platform, first.platform):
            raise InputError(
                f"{first.name!r} and {other.name!r} differ in their devices, links or capacities, "
                "and a stream runs on one platform"
            )
    if len(problems) == 1:
        return first
    return of_parts([(p, np.arange(p.num_tasks), np.arange(p.num_edges)) for p in problems])


def copies(problem: Problem, jobs: NDArray) -> Problem:
    """A problem of these jobs, in this order, each with its parents before its children."""
    index, count = problem.jobs.index, len(problem.jobs)
    if (across := index[problem.source] != index[problem.target]).any():
        parent, child = (problem.ids[e[across.argmax()]] for e in (problem.source, problem.target))
        raise InputError(f"jobs cannot be drawn apart: the edge {parent!r} -> {child!r} joins two")
    by_depth = np.argsort(problem.depth, kind="stable")
    (tasks, t), (edges, e) = (
        group_edges(a, count) for a in (index[by_depth], index[problem.source])
    )
    require_within_limit("tasks", int(np.diff(t)[jobs].sum()))
    return of_parts(
        [(problem, by_depth[tasks[t[j] : t[j + 1]]], edges[e[j] : e[j + 1]]) for j in jobs]
    )


def of_parts(parts: Sequence[tuple[Problem, NDArray, NDArray]]) -> Problem:
    """Each part is a problem, some of its tasks, and the edges between those."""
    ids: list[str] = []
    labels: list[str] = []
    sources, targets, shared, results = [], [], [], []
    made = defaultdict(list)
    for problem in {problem for problem, _, _ in parts}:
        for result in problem.results:
            made[problem, result.producer].append(result)
    for nth, (problem, tasks, edges) in enumerate(parts):
        place = dict(zip(tasks.tolist(), range(len(ids), len(ids) + len(tasks)), strict=True))
        sources += [place[task] for task in problem.source[edges].tolist()]
        targets += [place[task] for task in problem.target[edges].tolist()]
        for name, keeps, users in problem.shared:
            if own := [place[task] for task in users if task in place]:
                shared.append(Shared(f"{nth}/{name}", keeps, own))
        outputs = (result for task in place for result in made.get((problem, task), ()))
        for name, producer, readers, size in outputs:
            own = [place[task] for task in readers if task in place]
            results.append(Result(f"{nth}/{name}", place[producer], own, size))
        ids += [f"{nth}/{problem.ids[task]}" for task in place]
        labels += [f"{nth}/{problem.jobs.names[job]}" for job in problem.jobs.index[tasks]]

    def amounts(what: str) -> dict[str, NDArray]:
        def of_part(problem: Problem, name: str) -> NDArray:
            unstated = float(what == "needs" and name == CORES)
            return np.broadcast_to(getattr(problem, what).get(name, unstated), problem.num_tasks)

        names = dict.fromkeys(name for problem, _, _ in parts for name in getattr(problem, what))
        return {name: np.concatenate([of_part(p, name)[t] for p, t, _ in parts]) for name in names}

    return parts[0][0].replace(
        ids=ids,
        class_times=np.concatenate([p.class_times[tasks] for p, tasks, _ in parts]),
        source=sources,
        target=targets,
        data=np.concatenate([p.data[edges] for p, _, edges in parts]),
        notes=list(dict.fromkeys(note for p, _, _ in parts for note in p.notes)),
        needs=amounts("needs"),
        keeps=amounts("keeps"),
        shared=shared,
        results=results,
        release=np.concatenate([p.release[tasks] for p, tasks, _ in parts]),
        job=labels,
    )


def same_hardware(one: Platform, other: Platform) -> bool:
    """Whether two platforms differ at most in their devices' names."""

    def facts(own: Platform) -> tuple[object, ...]:
        capacity = {name: each.tolist() for name, each in own.capacity.items()}
        return own.classes, own.bandwidth.tolist(), own.latency.tolist(), capacity

    return one is other or facts(one) == facts(other)


def _shared_out(problem: Problem) -> float:
    """How long the work takes if it is shared perfectly, by the resource that is shortest."""
    table, times, ones = problem.resources, problem.times, np.ones(problem.num_devices)
    if table is None:
        return best_prices(problem.class_times, np.bincount(problem.platform.class_index))[0]
    held = table.held(np.arange(problem.num_tasks)[:, None], np.arange(problem.num_devices))
    shares = held / np.where(table.capacity > 0, table.capacity, 1)
    work = times[..., None] * np.where(np.isfinite(times)[..., None], shares, 1)
    return max(best_prices(work[..., r], ones)[0] for r in range(len(table.names)))
