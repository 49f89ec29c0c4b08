"""Who gets room on a device from whom, in a schedule: what a task that queued has waited for."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.contention import turn_order
from jaxsched.problem import Schedule
from jaxsched.problem.topology import group_edges


class Holdings(NamedTuple):
    """The room that is held: by each of the `n` tasks, and then by each result on each device.

    Only results that can make a resource run short are among them.

    Attributes:
        result: an index into the problem's `result_table`; -1 for a task.
        taker: the task at whose start it begins.
        giver: the task at whose finish it ends. An output has no end, and names its taker.
    """

    result: NDArray[np.int64]
    device: NDArray[np.int64]
    taker: NDArray[np.int64]
    giver: NDArray[np.int64]
    begin: NDArray[np.float64]
    end: NDArray[np.float64]


class Handovers(NamedTuple):
    """Pairs of holdings on one device, of which `after` takes over room that `before` held.

    Attributes:
        resource: an index into the problem's resources; -1 where tasks run one at a time.
        in_turn: whether the giver comes before the taker, as it does but for rounding and ties.
    """

    holdings: Holdings
    before: NDArray[np.int64]
    after: NDArray[np.int64]
    resource: NDArray[np.int64]
    in_turn: NDArray[np.bool_]

    def between_tasks(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Each one's giver, taker and resource, and whether the room was a result's.

        The giver of a result's room is its last reader, which may run on another device.
        """
        held, before, after = self.holdings, self.before[self.in_turn], self.after[self.in_turn]
        resource = self.resource[self.in_turn]
        return held.giver[before], held.taker[after], resource, held.result[before] >= 0


def handovers(schedule: Schedule) -> Handovers:
    """A task takes the room that has been free longest. So it waits only for the last of them."""
    problem, resources = schedule.problem, schedule.problem.resources
    table, turns = problem.result_table, turn_order(schedule)
    turn, held = np.argsort(turns), _holdings(schedule, turns)
    order = np.argsort(turn[held.taker], kind="stable")
    order = order[held.end[order] > held.begin[order]]
    by_device, offsets = group_edges(held.device[order], problem.num_devices)
    kept = resources.kept(schedule.device) if resources else np.empty(0)
    found = []
    for j, (low, high) in enumerate(pairwise(offsets)):
        queue = order[by_device[low:high]]
        is_task = held.result[queue] < 0
        one_at_a_time = not resources or resources.least[j].any()
        if resources and (table or not one_at_a_time):
            amounts = resources.held(held.taker[queue], j)
            if table:
                amounts[~is_task] = table.sizes[held.result[queue[~is_task]]]
            for r in np.flatnonzero(resources.stated[j]):
                uses, room = amounts[:, r] > 0, resources.capacity[j, r] - kept[j, r]
                users = queue[uses]
                before, after = _first_in_first_out(amounts[uses, r], held.end[users], room)
                found.append((users[before], users[after], np.full(len(before), r)))
        # These come last, so that a busy device is the cause where room is short at the same time.
        tasks = queue[is_task & one_at_a_time]
        found.append((tasks[:-1], tasks[1:], np.full(len(tasks[1:]), -1)))
    before, after, resource = map(np.concatenate, zip(*found, strict=True))
    in_turn = (turn[held.giver[before]] < turn[held.taker[after]]) & (held.end[before] < np.inf)
    return Handovers(held, before, after, resource, in_turn)


def _holdings(schedule: Schedule, turns: NDArray) -> Holdings:
    start, finish, tasks = schedule.start, schedule.finish, np.arange(len(turns))
    own = Holdings(np.full(len(tasks), -1), schedule.device, tasks, tasks, start, finish)
    if not (table := schedule.problem.result_table):
        return own
    # With ranks in place of times, a span's two ends name the tasks that begin and end it.
    by_finish = turns[np.argsort(finish[turns], kind="stable")]
    result, device, first, last = table.spans(own.device, np.argsort(turns), np.argsort(by_finish))
    taker, is_read = turns[first.astype(int)], last < np.inf
    giver = np.where(is_read, by_finish[np.where(is_read, last, 0).astype(int)], taker)
    made = result, device, taker, giver, start[taker], np.where(is_read, finish[giver], np.inf)
    return Holdings._make(map(np.concatenate, zip(own, made, strict=True)))


def _first_in_first_out(held: NDArray, finish: NDArray, room: float) -> tuple[NDArray, NDArray]:
    """Lay what is taken and what is given back along one line each, and pair what overlaps."""
    by_finish = np.argsort(finish, kind="stable")
    taken, given = np.cumsum(held) - room, np.cumsum(held[by_finish])
    cuts = np.unique(np.concatenate([[0], taken, given]).clip(0, max(taken.max(initial=0), 0)))
    rounding = 1e-11 * room + 1e-13 * given.max(initial=0)
    middles = ((cuts[:-1] + cuts[1:]) / 2)[np.diff(cuts) > rounding]
    giver = given.searchsorted(middles).clip(max=len(held) - 1)
    return by_finish[giver], taken.searchsorted(middles)
