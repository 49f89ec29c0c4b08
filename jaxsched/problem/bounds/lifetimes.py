"""A bound from results: each takes its size for a least time, and the devices have only so much."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.bounds.machines import jackson
from jaxsched.problem.bounds.paths import Margins
from jaxsched.problem.graph import Problem
from jaxsched.problem.resources import ROUNDING

MOST_PATH_WORK = 20_000_000  # tasks times tasks and edges; past it, a path is only its two ends


def lifetime_bound(problem: Problem, options: Margins) -> float:
    """Size times lifetime is work for one machine, which is the room of some devices together."""
    if not (problem.resources and (results := problem.resources.results)):
        return 0.0
    head, time, tail = (options.least(a) for a in (options.head, options.times, options.tail))
    # An output lives to the end, and any other result until its furthest reader has finished.
    life, after = (time + tail)[results.producer], np.zeros(len(results.names))
    lengths = _path_lengths(problem, time, results.producer[results.read], results.reader)
    rising = np.lexsort((lengths, results.read))
    furthest = rising[np.diff(results.read[rising], append=-1) != 0]
    life[results.read[furthest]] = lengths[furthest]
    after[results.read[furthest]] = tail[results.reader[furthest]]
    owner = np.append(results.producer, np.arange(len(time)))
    work = np.vstack([results.sizes * life[:, None], problem.resources.needs * time[:, None]])
    after, bound = np.append(after, tail), 0.0
    for r, tied, room in pooled_devices(problem):
        if room > 0 and (own := tied[owner] & (work[:, r] > 0)).any():
            bound = max(bound, jackson(head[owner[own]], work[own, r] / room, after[own]))
    return bound


def pooled_devices(problem: Problem) -> Iterator[tuple[int, NDArray, float]]:
    """The devices that state a resource that results take, as one: all of them, and each class.

    Yields the resource's column, the `[n]` tasks that can run nowhere else, and the room that is
    left beside what those keep.
    """
    resources, classes = problem.resources, problem.platform.class_index
    assert resources is not None and resources.results is not None
    runs, kinds = np.isfinite(problem.times), range(classes.max() + 1 if classes.any() else 0)
    for r in np.flatnonzero(resources.results.sizes.any(axis=0)).tolist():
        stated = resources.stated[:, r]
        for devices in (stated, *(stated & (classes == kind) for kind in kinds)):
            tied = np.count_nonzero(runs[:, ~devices], axis=1) == 0
            kept = resources.sizes[np.unique(resources.keeps[tied]), r].sum()
            yield r, tied, float(resources.capacity[devices, r].sum() * (1 + ROUNDING) - kept)


def _path_lengths(problem: Problem, time: NDArray, first: NDArray, last: NDArray) -> NDArray:
    """The least time from the start of each task of `first` to the finish of its `last`."""
    n = problem.num_tasks
    if n * (n + problem.num_edges) > MOST_PATH_WORK:
        return time[first] + time[last]
    longest = np.full((n, n), -np.inf)
    np.fill_diagonal(longest, time)
    edges = np.argsort(-problem.depth[problem.source], kind="stable")
    for parent, child in zip(problem.source[edges], problem.target[edges], strict=True):
        np.maximum(longest[parent], longest[child] + time[parent], out=longest[parent])
    return longest[first, last]
