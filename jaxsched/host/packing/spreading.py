"""Devices for the tasks of a given order, chosen one after another by how full each would be."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.turns import tables
from jaxsched.problem import Problem


def spread(
    problem: Problem, order: NDArray, preferred: NDArray, limit: float, share: NDArray
) -> NDArray[np.int64]:
    """`[n]` devices: each task's `preferred` one, unless that would be fuller than `limit`.

    Then it takes the quickest device that stays within that share of its capacity, or else the one
    that is least full. `share` is `[k, r]` the share of each capacity that one unit takes.
    """
    resources, results = tables(problem)
    sizes, unread, device = results.sizes, list(map(len, results.readers)), preferred.copy()
    # By device and resource: its own results that are alive, what it keeps, and its highest `use`.
    own, kept, peak = np.zeros((3, *share.shape))
    use = np.zeros((*share.shape, len(order)))
    has_item = np.zeros((len(resources.sizes), problem.num_devices), bool)
    last_read: list[dict[int, int]] = [{} for _ in unread]  # the turn, by device with a copy
    for now, task in enumerate(order.tolist()):
        inputs, items, times = results.inputs[task], resources.keeps[task], problem.times[task]
        running = own + results.footprints[task] + resources.needs[task] * (times > 0)[:, None]
        keeping = kept + ~has_item[items].T @ resources.sizes[items] if items.size else kept
        # A task takes room in earlier turns too: for what it keeps, and for a copy that now stays.
        earlier, copies = peak * (keeping > kept), np.zeros(share.shape)
        for result in inputs:
            running[device[results.producer[result]]] -= sizes[result]
            for j, turn in last_read[result].items():
                copies[j] += sizes[result]
                since = use[j, :, turn + 1 : now].max(axis=1, initial=0) + copies[j]
                earlier[j] = np.maximum(earlier[j], since)
        fill, past = ((keeping + np.array([running, earlier])) * share).max(axis=2)
        fill = np.where(past > 1, np.maximum(fill, past), fill)
        if fill[j := device[task]] > limit:
            fill[np.isinf(times)] = np.inf
            j = device[task] = np.lexsort((fill, times, np.maximum(fill, limit)))[0]
        use[..., now] = own
        use[j, :, now], kept[j], has_item[items, j] = running[j], keeping[j], True
        peak[j] = np.max([peak[j], running[j], earlier[j]], axis=0)
        own[j] += sizes[results.outputs[task]].sum(axis=0)
        for result in inputs:
            if (home := device[results.producer[result]]) != j:
                use[j, :, last_read[result].get(j, now) + 1 : now] += sizes[result, :, None]
                last_read[result][j] = now
            unread[result] -= 1
            if not unread[result]:
                own[home] -= sizes[result]
    return device
