"""Bounds for devices that run several tasks at once.

If the shares of a device that its running tasks hold never sum to more than 1, then time times
share is work for a machine that runs one task at a time, and the bounds on work apply to it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.bounds.machines import bottleneck_bound, crowding_bound, jackson
from jaxsched.problem.bounds.paths import Margins
from jaxsched.problem.bounds.work import best_prices, cheapest_cost
from jaxsched.problem.graph import Problem
from jaxsched.problem.resources import Resources

MOST_ROUNDED_PAIRS = 10_000  # of a task and a kind of device
MOST_CLIQUE_TASKS, CLIQUES = 500, 48
MARGIN = 1e-9  # a share must pass a threshold by this much, which rounding cannot explain


def priced_shares(problem: Problem, options: Margins) -> Iterator[tuple[Margins, NDArray]]:
    """For each measure of a task's share, its options on each kind of device, and their prices."""
    resources = problem.resources
    if not resources or not resources.concurrent:
        yield options, best_prices(options.times, options.counts)[1]
        return
    resources = _results_as_needs(resources)
    room, classes = _room(problem, resources), problem.platform.class_index
    traits = np.column_stack([classes, room, resources.least, *problem.platform.capacity.values()])
    _, devices, counts = np.unique(traits, axis=0, return_index=True, return_counts=True)
    head, tail = options.head[:, classes[devices]], options.tail[:, classes[devices]]
    kinds = Margins(head, problem.times[:, devices], tail, counts)
    alone = resources.least[devices].any(axis=1)
    for needs, most, stated in zip(resources.needs.T, room.T, resources.stated.T, strict=True):
        size = np.where(stated & (most > 0), most, np.inf)[devices]
        shares = np.minimum(needs[:, None] / size, 1)
        for measure in _measures(shares) if shares.size <= MOST_ROUNDED_PAIRS else [shares]:
            measured = replace(kinds, share=np.where(alone, 1, measure))
            work = measured.work
            cost, prices = best_prices(work, counts)
            if np.isfinite(size).all() and cheapest_cost(work, size / (size @ counts)) > cost:
                prices = size / (size @ counts)
            yield measured, prices


def shared_work_bound(options: Margins, prices: NDArray) -> float:
    """Work with the least time before and after it: on all devices as one, and on each kind."""
    serial = replace(options, times=options.work, share=1.0)
    pooled = (serial.times * prices).min(axis=1)
    head, tail = options.least(options.head), options.least(options.tail)
    return max(jackson(head, pooled, tail), bottleneck_bound(serial), crowding_bound(serial))


def clique_bound(problem: Problem, resources: Resources, options: Margins) -> float:
    """Tasks of which no two can overlap: one follows the other, or they are too large to share."""
    if problem.num_tasks > MOST_CLIQUE_TASKS:
        return 0.0
    head, time, tail = (options.least(a) for a in (options.head, options.times, options.tail))
    (device, tied), resources = _only_device(problem), _results_as_needs(resources)
    held, room = resources.held(np.arange(len(time)), device), _room(problem, resources)[device]
    limit = room + MARGIN * resources.capacity[device]
    clash = (held[:, None] + held > limit).any(axis=2) & (device[:, None] == device)
    after = _descendants(problem)
    apart = (clash & tied & tied[:, None] | after | after.T) & (time > 0)
    np.fill_diagonal(apart, False)
    weight, bound = time + apart @ time / 2, 0.0
    for first in np.argsort(-weight * (time > 0), kind="stable")[: min(CLIQUES, (time > 0).sum())]:
        clique, left = [first], np.flatnonzero(apart[first])
        while len(left):
            gain = time[left] + apart[np.ix_(left, left)] @ time[left] / 2
            clique.append(left[gain.argmax()])
            left = left[apart[clique[-1], left]]
        bound = max(bound, jackson(head[clique], time[clique], tail[clique]))
    return bound


def _results_as_needs(resources: Resources) -> Resources:
    """A running task holds what it makes, and its part of each input, which readers may share."""
    if not (results := resources.results):
        return resources
    needs, readers = resources.needs.copy(), np.bincount(results.read)[results.read]
    np.add.at(needs, results.producer, results.sizes)
    np.add.at(needs, results.reader, results.sizes[results.read] / readers[:, None])
    return replace(resources, needs=needs)


def _measures(shares: NDArray) -> Iterator[NDArray[np.float64]]:
    """Dual feasible functions (Fekete and Schepers, 2001): large tasks count for more."""
    yield shares
    for parts in (1, 2, 3):
        if (rounded := np.floor((parts + 1) * shares * (1 - MARGIN)) / parts).any():
            yield rounded
    for small in (0.2, 0.3, 0.4):
        if (large := shares > 1 - small + MARGIN).any():
            yield np.where(large, 1, np.where(shares < small, 0, shares))


def _only_device(problem: Problem) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """`[n]` each task's first device, and whether it has no other."""
    runs = np.isfinite(problem.times)
    return runs.argmax(axis=1), runs.sum(axis=1) == 1


def _room(problem: Problem, resources: Resources) -> NDArray[np.float64]:
    """`[k, r]` the capacities, less what is kept by the tasks that have one device only."""
    device, tied = _only_device(problem)
    return resources.capacity - replace(resources, keeps=resources.keeps[tied]).kept(device[tied])


def _descendants(problem: Problem) -> NDArray[np.bool_]:
    """`[n, n]` whether a path leads from the row's task to the column's."""
    after = np.zeros((problem.num_tasks,) * 2, bool)
    after[problem.source, problem.target] = True
    for task in np.argsort(-problem.depth):
        after[task] |= after[after[task]].any(axis=0)
    return after
