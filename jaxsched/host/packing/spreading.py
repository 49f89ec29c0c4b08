"""Devices for the tasks of a given order, chosen one after another by how full each would be."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.turns import share_of_capacity, tables
from jaxsched.problem import Problem


def spread(problem: Problem, order: NDArray, preferred: NDArray, limit: float) -> NDArray[np.int64]:
    """`[n]` devices: each task's `preferred` one, unless that would be fuller than `limit`.

    Then it takes the quickest device that stays within that share of its capacity, or else the one
    that is least full. A copy counts until its result's last reader anywhere, which is never less
    than the truth.
    """
    (resources, results), share = tables(problem), share_of_capacity(problem)
    held, kept, peak = (np.zeros(share.shape) for _ in range(3))
    has_result = np.zeros((len(results.names), problem.num_devices), bool)
    has_item = np.zeros((len(resources.sizes), problem.num_devices), bool)
    unread, device = list(map(len, results.readers)), preferred.copy()
    for task in order.tolist():
        inputs, items, times = results.inputs[task], resources.keeps[task], problem.times[task]
        holding = held + results.footprints[task] - has_result[inputs].T @ results.sizes[inputs]
        keeping = kept + ~has_item[items].T @ resources.sizes[items] if items.size else kept
        running = holding + resources.needs[task] * (times > 0)[:, None]
        fill = ((keeping + running) * share).max(axis=1)
        if items.size:
            # What a task keeps is there from the start, so it must fit beside the earlier peak.
            overall = ((keeping + peak) * share).max(axis=1)
            fill = np.where((overall > 1) & (keeping > kept).any(1), overall.clip(fill), fill)
        if fill[j := device[task]] > limit:
            fill[np.isinf(times)] = np.inf
            j = device[task] = np.lexsort((fill, times, np.maximum(fill, limit)))[0]
        held[j], kept[j], peak[j] = holding[j], keeping[j], np.maximum(peak[j], running[j])
        has_result[inputs + results.outputs[task], j] = has_item[items, j] = True
        for result in inputs:
            unread[result] -= 1
            if not unread[result]:
                held[has_result[result]] -= results.sizes[result]
    return device
