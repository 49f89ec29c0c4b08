"""The devices and the order that a scheduler can always fall back on, or why there are none."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, product
from operator import attrgetter
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.exhaustive import TooLarge, search_exhaustively
from jaxsched.host.packing.orders import Graph, frugal_orders
from jaxsched.host.packing.refusal import refusal, surely_overfull
from jaxsched.host.packing.relief import relieve
from jaxsched.host.packing.search import pack
from jaxsched.host.packing.spreading import spread
from jaxsched.host.packing.storage import Demands
from jaxsched.host.packing.turns import Attempt, SafeOrder, share_of_capacity, tables
from jaxsched.problem import InputError, Problem, Schedule

FILL_LIMITS = 0.7, 0.85, 0.5, 1.0, 0.0  # the shares of a capacity up to which `spread` fills
# A greedy pass goes far over once it has run out of room. One that believes in so many times the
# capacities comes nearer, which is a better start for annealing, and a truer figure for a refusal.
STRETCHES = 1.0, 1.2, 1.5, 2.0
ORDERS_SPREAD = 2
MOST_PLACEMENTS = 100_000  # after this many, no further greedy pass begins

_devices: WeakKeyDictionary[Problem, NDArray[np.int64]] = WeakKeyDictionary()
_orders: WeakKeyDictionary[Problem, SafeOrder] = WeakKeyDictionary()


def reserved_devices(problem: Problem) -> NDArray[np.int64]:
    """`[n]` devices, on each of which what is kept, plus the largest need of its tasks, fits.

    With results, they are those of `safe_order`.

    Raises:
        InputError: if no such assignment is found.
    """
    if problem.result_table:
        return safe_order(problem).device
    if problem not in _devices:
        resources = problem.resources
        if resources and resources.keeps.size:
            found = np.array(pack(problem, Demands(problem, resources)).device)
        elif resources:
            found = problem.times.argmin(axis=1)
        else:
            first = np.unique(problem.platform.class_index, return_index=True)[1]
            found = first[problem.class_times.argmin(axis=1)]
        found.flags.writeable = False
        _devices[problem] = found
    return _devices[problem]


def safe_order(problem: Problem) -> SafeOrder:
    """For a problem with a `result_table`: an order and devices under which everything fits.

    The devices are those of a quick list schedule, as far as room allows. The same problem always
    gets the same answer.

    Raises:
        InputError: if none is found. It says "no schedule exists" only where that is proved.
    """
    if problem not in _orders:
        found = _find(problem)
        found.order.flags.writeable = found.device.flags.writeable = False
        _orders[problem] = SafeOrder(found.order, found.device)
    return _orders[problem]


def has_safe_order(problem: Problem, known: Sequence[Schedule]) -> bool:
    """Whether `safe_order` has an answer. If it finds none, a `known` schedule may give it one.

    Raises:
        InputError: if none is found, and no schedule is known.
    """
    try:
        safe_order(problem)
    except InputError:
        if not known:
            raise
        for each in known:
            order = np.lexsort((problem.depth, each.finish, each.start))
            if Attempt(problem, order, each.device, share_of_capacity(problem)).fits:
                _orders[problem] = SafeOrder(order, each.device)
    return problem in _orders


def _find(problem: Problem) -> Attempt:
    """By ever slower methods, until one fits."""
    (resources, results), peak = tables(problem), attrgetter("peak")
    graph, share = Graph(problem), share_of_capacity(problem)
    quick = np.array(pack(problem, Demands(problem, resources)).device)
    firsts = sorted((Attempt(problem, o, quick, share) for o in frugal_orders(graph)), key=peak)
    if (best := firsts[0]).fits:
        return best
    impossible = surely_overfull(graph, firsts)
    # Once tasks change devices, what counts is how much is held on all of them together.
    firsts.sort(key=lambda attempt: attempt.fill.sum(axis=0).max())
    passes = product(STRETCHES, FILL_LIMITS, [each.order for each in firsts[:ORDERS_SPREAD]])
    for stretch, limit, order in islice(passes, 1 + MOST_PLACEMENTS // problem.num_tasks):
        if stretch >= best.peak:
            break
        other = Attempt(
            problem, order, spread(problem, order, quick, limit, share / stretch), share
        )
        if (best := min(best, other, key=peak)).fits:
            return best
    if not impossible:
        if (best := relieve(graph, best)).fits:
            return best
        with suppress(TooLarge):
            found = search_exhaustively(graph, best.device)
            if found and (other := Attempt(problem, *found, share)).fits:
                return other
            # A task that takes no time needs room in a safe order, but not in every schedule.
            instant = (problem.times == 0).any(axis=1) & results.footprints.any(axis=1)
            impossible = not found and not instant.any()
    raise refusal(problem, best, impossible)
