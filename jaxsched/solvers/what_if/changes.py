"""The changes to a problem that `explain` tries."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.problem.errors import LIMITS
from jaxsched.report.explanation import Explanation

FASTER_TASKS = 3
MOST_CLASSES = 8  # those with the most work on each device


class Change(NamedTuple):
    """The first three fields are an `Estimate`'s."""

    kind: str
    subject: str | None
    change: str
    make: Callable[[], Problem]


def changes(explanation: Explanation, pair: Problem | None = None) -> Iterator[Change]:
    """`pair` is a problem of one device on two. Nothing else says how those would be linked."""
    schedule, problem = explanation.schedule, explanation.schedule.problem
    platform, durations = problem.platform, schedule.finish - schedule.start
    sizes = np.bincount(platform.class_index)
    work = np.bincount(platform.class_index[schedule.device], durations, len(sizes)) / sizes
    classes = np.argsort(-work, kind="stable")[:MOST_CLASSES]
    for name in (platform.class_names[c] for c in classes if len(platform) < LIMITS["devices"]):
        if pair:
            yield Change("device", name, f"one more {name}", partial(pair.replace))
            continue
        assumed = ", and free transfers" * (len(platform) == 1 and problem.num_edges > 0)
        yield Change("device", name, f"one more {name}{assumed}", partial(_added, problem, name))
    if problem.data.any() and np.isfinite(platform.bandwidth).any():
        yield Change("bandwidth", None, "twice the bandwidth", partial(_faster_links, problem))
    for name in problem.resources.names if problem.resources else ():
        if name in platform.capacity:
            words = f"twice the {name} on each device"
            yield Change("capacity", name, words, partial(_larger, problem, name))
    # Slack is of the makespan: any job's long task holds up the mean completion.
    promise = durations - explanation.slack * (schedule.objective == "makespan")
    for task in np.argsort(-promise, kind="stable")[:FASTER_TASKS].tolist():
        if durations[task] > 0:
            name = problem.ids[task]
            yield Change(
                "task", name, f"{name} twice as fast", partial(_faster_task, problem, task)
            )


def _added(problem: Problem, device_class: str) -> Problem:
    """With a copy of the class's last device."""
    platform = problem.platform
    members = [j for j, name in enumerate(platform.classes) if name == device_class]
    like, names = members[-1], (f"{device_class} {i}" for i in range(len(platform) + 1))
    index = np.append(np.arange(len(platform)), like)

    def links(table: NDArray, slowest: Callable[[NDArray], float]) -> NDArray:
        """The copy reaches its original as a third of their class does, or by the slowest link."""
        grown = table[np.ix_(index, index)]
        peers = members[:-1] or list(range(len(platform)))
        grown[-1, like], grown[like, -1] = slowest(table[peers, like]), slowest(table[like, peers])
        return grown

    larger = platform.replace(
        names=[*platform.names, next(name for name in names if name not in platform.names)],
        classes=[*platform.classes, device_class],
        bandwidth=links(platform.bandwidth, np.min),
        latency=links(platform.latency, np.max),
        capacity={name: each[index] for name, each in platform.capacity.items()},
    )
    return problem.replace(platform=larger)


def _faster_links(problem: Problem) -> Problem:
    return problem.replace(
        platform=problem.platform.replace(bandwidth=2 * problem.platform.bandwidth)
    )


def _larger(problem: Problem, resource: str) -> Problem:
    capacity = problem.platform.capacity
    doubled = capacity | {resource: 2 * capacity[resource]}
    return problem.replace(platform=problem.platform.replace(capacity=doubled))


def _faster_task(problem: Problem, task: int) -> Problem:
    times = problem.class_times.copy()
    times[task] /= 2
    return problem.replace(class_times=times)
