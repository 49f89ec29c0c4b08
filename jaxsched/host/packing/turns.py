"""One way to run all tasks, one after another, under which results never overfill a device."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem


class SafeOrder(NamedTuple):
    """Tasks that run one at a time in this order, on these devices, always have room.

    That holds with each task counted as taking some time, so its inputs and outputs are there
    together. A task that takes no time still holds none of its needs.

    Attributes:
        order: `[n]` the tasks, parents first.
        device: `[n]` each task's device.
    """

    order: NDArray[np.int64]
    device: NDArray[np.int64]


def use_in_turn(problem: Problem, order: NDArray, device: NDArray) -> NDArray[np.float64]:
    """`[k, r, n]` the needs and results on each device, while each task of an order runs alone.

    What is kept is not counted, and neither is a resource that a device does not state.
    """
    resources, n = problem.resources, problem.num_tasks
    assert resources is not None and resources.results is not None
    turn, tasks = np.argsort(order), np.arange(n)
    spans = resources.results.spans(device, turn, turn + 1)
    change, sizes = (
        np.zeros((problem.num_devices, n + 1, len(resources.names))),
        resources.results.sizes[spans.result],
    )
    np.add.at(change, (spans.device, spans.begin.astype(int)), sizes)
    np.add.at(change, (spans.device, np.minimum(spans.end, n).astype(int)), -sizes)
    use = change.cumsum(axis=1)[:, :n]
    use[device, turn] += resources.needs * (problem.times[tasks, device] > 0)[:, None]
    return (use * resources.stated[:, None]).transpose(0, 2, 1)
