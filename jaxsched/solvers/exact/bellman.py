"""The Bellman backup of a sparse Markov decision process, and value iteration."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True)
class DecisionProcess:
    """`s` states with `a` actions among them, which lead to `t` states: the same ones or others.

    Attributes:
        first_action: `[s + 1]` state `i` has the actions from `first_action[i]` up to
            `first_action[i + 1]`, and at least one.
        cost: `[a]` what each action costs.
        transitions: `[a, t]` the probability of each next state.
        discount: the weight of the next state's value.
    """

    first_action: NDArray[np.int64]
    cost: NDArray[np.float64]
    transitions: csr_array
    discount: float = 1.0

    def part(self, states: slice) -> "DecisionProcess":
        """The actions of some consecutive states, which still lead to all `t`."""
        first = self.first_action[states.start : states.stop + 1]
        actions = slice(first[0], first[-1])
        return DecisionProcess(
            first - first[0], self.cost[actions], self.transitions[actions], self.discount
        )


def backup(process: DecisionProcess, values: NDArray) -> NDArray[np.float64]:
    """`V(s) = min_a [cost(a) + discount * sum_t P(t | a) values(t)]`."""
    by_action = process.cost + process.discount * (process.transitions @ values)
    return np.minimum.reduceat(by_action, process.first_action[:-1])


def value_iteration(process: DecisionProcess, tolerance: float = 1e-12) -> NDArray[np.float64]:
    """The least expected cost from each state, within `tolerance` times the largest of them.

    The discount must be below 1. MacQueen's bounds say when to stop: the optimum lies between the
    values plus `discount / (1 - discount)` times the least and the greatest of their last changes.
    """
    reach = process.discount / (1 - process.discount)
    values = np.zeros(len(process.first_action) - 1)
    spread = np.inf
    while True:
        change = backup(process, values) - values
        values += change
        estimate = values + reach * (change.min() + change.max()) / 2
        spread, before = np.ptp(change), spread
        # Each sweep shrinks the spread, until only rounding is left of it.
        if reach * spread / 2 <= tolerance * np.abs(estimate).max() or spread >= before:
            return estimate
