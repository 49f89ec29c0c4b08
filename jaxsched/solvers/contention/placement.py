"""List scheduling that books each transfer on its up link and its down link."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.gaps import Gaps
from jaxsched.host.links import link_bandwidths
from jaxsched.problem import Problem, Schedule
from jaxsched.solvers.heuristics.placement import Placement


def place_with_links(problem: Problem, order: NDArray, price: float) -> Schedule | None:
    """Give each task of `order` the device of least finish plus `price` times its transfers' time.

    The price stands for what a transfer takes from those that come later. The result is None
    if what tasks keep leaves one of them no room.
    """
    placement = _LinkedPlacement(problem)
    for task in placement.in_turn(order.tolist()):
        if not placement.place_at_price(task, price):
            return None
    return placement.schedule("")


class _LinkedPlacement(Placement):
    """A link carries one transfer at a time here, which estimates sharing at far less cost."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._up, self._down = link_bandwidths(problem.platform).reshape(2, -1).tolist()
        self._up_links = [Gaps() for _ in self._up]
        self._down_links = [Gaps() for _ in self._down]
        self._estimates = np.zeros(problem.num_devices)

    def ready_at(self, task: int) -> NDArray[np.float64]:
        return np.maximum(super().ready_at(task), self._estimates)

    def place_at_price(self, task: int, price: float) -> bool:
        problem, platform = self.problem, self.problem.platform
        edges = self.inputs(task)
        edges = edges[np.argsort(self.finish[problem.source[edges]], kind="stable")]
        parents, data = problem.source[edges], problem.data[edges]
        senders = self.device[parents]
        sending = data[:, None] / platform.bandwidth[senders]
        inputs = list(
            zip(*(a.tolist() for a in (self.finish[parents], data, senders)), strict=True)
        )
        estimates = [0.0] * problem.num_devices
        for (depart, size, i), times in zip(inputs, sending.tolist(), strict=True):
            depart = self._up_links[i].earliest_start(depart, size / self._up[i])
            for j, time in enumerate(times):
                if time > 0:
                    begin = max(depart, estimates[j])
                    estimates[j] = time + self._down_links[j].earliest_start(begin, time)
        self._estimates = np.array(estimates)
        if self.place(task, (price * sending.sum(axis=0)).tolist()) == inf:
            return False
        j = int(self.device[task])
        for (depart, size, i), time in zip(inputs, sending[:, j].tolist(), strict=True):
            if time > 0:
                depart = _book(self._up_links[i], depart, size / self._up[i])
                _book(self._down_links[j], depart, size / self._down[j])
        return True


def _book(link: Gaps, ready: float, duration: float) -> float:
    start = link.earliest_start(ready, duration)
    link.occupy(start, start + duration)
    return start
