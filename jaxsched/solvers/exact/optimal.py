"""The least expected makespan of a small problem whose times are exponential.

Exponential times have no memory, so a state only says of each task whether it is unassigned, done,
or running on some class of device. Every action assigns or finishes one task. The states therefore
fall into `2n` layers, and value iteration is exact after one backup a layer, from the last.
"""

from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from jaxsched.problem import InputError, Problem
from jaxsched.solvers.exact.bellman import DecisionProcess, backup

MAX_TASKS = 20
MAX_STATES = 8_000_000
# A state is a number with a digit for each task. RUNNING + r is the r-th class that can run it.
UNASSIGNED, DONE, RUNNING = 0, 1, 2


def optimal_expected_makespan(problem: Problem) -> float:
    """What the best Dispatch policy achieves on average, if each time is exponential.

    Raises `InputError` if the problem has communication, resources, releases or too many states.
    """
    _require_plain(problem)
    _require_no_communication(problem)
    if problem.num_tasks > MAX_TASKS:
        limit = f"at most {MAX_TASKS} tasks, not {problem.num_tasks:,}"
        raise InputError(f"the exact optimum takes {limit}")
    rules = _Rules(problem)
    states, layers = np.zeros(1, np.int64), []
    for _ in range(2 * problem.num_tasks):
        layer, states = rules.layer(states)
        layers.append(layer)
    values = np.zeros(1)
    for layer in reversed(layers):
        values = backup(layer, values)
    return float(values[0])


def _require_plain(problem: Problem) -> None:
    if problem.resources:
        cause = f"its devices have a capacity of {', '.join(problem.platform.capacity)}"
        raise InputError(f"the exact optimum is for problems without resources, but {cause}")
    if problem.has_releases:
        task = int(problem.release.argmax())
        cause = f"task {problem.ids[task]!r} is released at {problem.release[task]:g}"
        raise InputError(f"the exact optimum is for problems without releases, but {cause}")


def _require_no_communication(problem: Problem) -> None:
    if not problem.num_edges:
        return
    edge, devices = int(problem.data.argmax()), np.arange(problem.num_devices)
    delay = problem.platform.delay(problem.data[edge], devices[:, None], devices).max()
    if delay > 0:
        ends = f"{problem.ids[problem.source[edge]]!r} -> {problem.ids[problem.target[edge]]!r}"
        cause = f"edge {ends} takes up to {delay:g} between devices"
        raise InputError(f"the exact optimum is for problems without communication, but {cause}")


class _Rules:
    """Dispatch on all the states of a layer at once."""

    def __init__(self, problem: Problem) -> None:
        self.times = problem.class_times
        self.devices = np.bincount(problem.platform.class_index)
        self.classes = [np.flatnonzero(np.isfinite(row)).tolist() for row in self.times]
        self.parents = [problem.source[problem.target == i] for i in range(problem.num_tasks)]
        self.radix = [RUNNING + len(classes) for classes in self.classes]
        if prod(self.radix) >= 2**63 or self._has_too_many_states():
            size = f"{problem.num_tasks} tasks on {problem.num_devices} devices"
            remedy = "use fewer tasks that can run at once, or fewer classes of device"
            raise InputError(f"{size} have too many states for the exact optimum; {remedy}")
        self.place = np.cumprod([1, *self.radix[:-1]])

    def layer(self, states: NDArray) -> tuple[DecisionProcess, NDArray]:
        """The actions in some states, and the states that they lead to."""
        digits = np.array(
            [states // place % radix for place, radix in zip(self.place, self.radix, strict=True)],
            np.int16,
        )
        idle = np.repeat(self.devices[:, None], len(states), axis=1)
        running = []  # (states, mean time, what finishing adds to the state) for a task on a class
        for task, classes in enumerate(self.classes):
            for digit, kind in enumerate(classes, RUNNING):
                where = np.flatnonzero(digits[task] == digit)
                idle[kind, where] -= 1
                running.append((where, self.times[task, kind], (DONE - digit) * self.place[task]))
        rate, instant = np.zeros(len(states)), np.zeros(len(states), bool)
        for where, time, _ in running:
            if time > 0:
                rate[where] += 1 / time
            else:
                instant[where] = True

        # A zero-time task finishes before anything else is decided, so there is at most one.
        moves = []  # (states, their next states, probability)
        for where, time, step in running:
            where = where[~instant[where]] if time > 0 else where
            chance = 1 / time / rate[where] if time > 0 else np.ones(len(where))
            moves.append((where, states[where] + step, chance))
        timed = (rate > 0) & ~instant
        waiting = np.divide(1, rate, out=np.zeros(len(states)), where=timed)
        num_actions = (timed | instant).astype(np.int64)  # a state's first action is to wait
        ranks = [np.zeros(len(where), np.int64) for where, _, _ in moves]
        for task, classes in enumerate(self.classes):
            ready = (digits[task] == UNASSIGNED) & (digits[self.parents[task]] == DONE).all(axis=0)
            for digit, kind in enumerate(classes, RUNNING):
                where = np.flatnonzero(ready & ~instant & (idle[kind] > 0))
                moves.append((where, states[where] + digit * self.place[task], np.ones(len(where))))
                ranks.append(num_actions[where])
                num_actions[where] += 1

        origin, target, chance = map(np.concatenate, zip(*moves, strict=True))
        first_action = np.concatenate([[0], np.cumsum(num_actions)])
        following, column = np.unique(target, return_inverse=True)
        action = first_action[origin] + np.concatenate(ranks)
        transitions = csr_array(
            (chance, (action.astype(np.int32), column.astype(np.int32))),
            shape=(first_action[-1], len(following)),
        )
        cost = np.zeros(first_action[-1])
        cost[first_action[:-1]] = waiting
        return DecisionProcess(first_action, cost, transitions), following

    def _has_too_many_states(self) -> bool:
        """Count, for each set of done tasks, the ways in which its ready tasks can be running."""

        @cache
        def ways(tasks: int, idle: tuple[int, ...]) -> int:
            if not tasks or not any(idle):
                return 1
            task = tasks.bit_length() - 1
            rest = tasks ^ 1 << task
            count = ways(rest, idle)
            for kind in self.classes[task]:
                if idle[kind] and count <= MAX_STATES:
                    count += ways(rest, (*idle[:kind], idle[kind] - 1, *idle[kind + 1 :]))
            return count

        done = np.arange(2 ** len(self.parents))
        possible, ready = np.ones(len(done), bool), np.zeros_like(done)
        for task, parents in enumerate(self.parents):
            needed = int((1 << parents).sum())
            freed, finished = done & needed == needed, done >> task & 1 == 1
            possible &= freed | ~finished
            ready |= (freed & ~finished).astype(np.int64) << task
        ready = ready[possible]
        # Each ready task can be the only one that runs. This settles wide graphs at once.
        if (1 + np.bitwise_count(ready).astype(np.int64)).sum() > MAX_STATES:
            return True
        total, devices = 0, tuple(self.devices.tolist())
        for tasks in ready[np.argsort(np.bitwise_count(ready))[::-1]].tolist():
            total += ways(tasks, devices)
            if total > MAX_STATES:
                return True
        return False
