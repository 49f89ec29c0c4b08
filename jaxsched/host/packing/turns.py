"""One way to run all tasks, one after another, under which results never overfill a device."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem
from jaxsched.problem.resources import ROUNDING, Resources
from jaxsched.problem.results import ResultTable, Spans

# Half the allowance, so that the sums of other code fit too, in whatever order.
FULL = 1 + ROUNDING / 2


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
    return _spans_and_use(problem, order, device)[1]


def _spans_and_use(problem: Problem, order: NDArray, device: NDArray) -> tuple[Spans, NDArray]:
    resources, results = tables(problem)
    n, k, turn = problem.num_tasks, problem.num_devices, np.argsort(order)
    spans = results.spans(device, turn, turn + 1.0)
    moments = np.concatenate([spans.begin, np.minimum(spans.end, n)]).astype(np.int64)
    cells = np.concatenate([spans.device, spans.device]) * (n + 1) + moments
    use = np.zeros((k, len(resources.names), n))
    for r, sizes in enumerate(results.sizes[spans.result].T):
        if sizes.any():
            change = np.bincount(cells, np.concatenate([sizes, -sizes]), k * (n + 1))
            use[:, r] = change.reshape(k, -1)[:, :n].cumsum(axis=1)
    use[device, :, turn] += resources.needs * (problem.times[np.arange(n), device] > 0)[:, None]
    use[~resources.stated] = 0
    return spans, use


def tables(problem: Problem) -> tuple[Resources, ResultTable]:
    """The amounts of a problem that has a `result_table`."""
    assert problem.resources is not None and problem.resources.results is not None
    return problem.resources, problem.resources.results


def share_of_capacity(problem: Problem) -> NDArray[np.float64]:
    """`[k, r]` the share of a device that one unit takes. It is 0 where nothing can pile up."""
    resources, results = tables(problem)
    counts = resources.stated & (results.sizes.any(axis=0) | resources.sizes.any(axis=0))
    return counts / np.where(counts, resources.capacity, 1)


class Attempt:
    """An order and devices that may or may not fit.

    Attributes:
        spans: where results are held, from which turn and until which.
        use: `[k, r, n]` as in `use_in_turn`, with what is kept.
        fill: `[k, r, n]` that as a share of the capacity.
        peak: the greatest `fill`.
    """

    def __init__(self, problem: Problem, order: NDArray, device: NDArray, share: NDArray) -> None:
        self.order, self.device, resources = order, device, tables(problem)[0]
        self.spans, self.use = _spans_and_use(problem, order, device)
        if resources.keeps.size:
            self.use += resources.kept(device)[..., None]
        self.fill = self.use * share[..., None]
        self.peak = float(self.fill.max())

    @property
    def fits(self) -> bool:
        """Whether this is a `SafeOrder`."""
        return self.peak <= FULL

    def held(self, device: int, turn: int) -> NDArray[np.int64]:
        """The results that are on a device during a turn."""
        spans = self.spans
        return spans.result[(spans.device == device) & (spans.begin <= turn) & (turn < spans.end)]
