"""An assignment that leaves room for every task to run, by ever slower methods until one fits."""

import numpy as np

from jaxsched.host.packing.exact import pack_exactly
from jaxsched.host.packing.greedy import earliest_finish_passes
from jaxsched.host.packing.repair import best_fit_decreasing, repair
from jaxsched.host.packing.storage import Demands, Storage
from jaxsched.problem.errors import InputError
from jaxsched.problem.graph import Problem
from jaxsched.problem.priority import TIE
from jaxsched.problem.resources import ROUNDING, amount_text

MOST_PLACEMENTS = 20_000  # after this many, no further greedy pass begins
MOST_DEVICES_NAMED = 4


def pack(problem: Problem, demands: Demands) -> Storage:
    """Devices with room for what is kept, whatever the results take, or else an `InputError`."""
    _require_room_in_all(problem, demands)
    passes = earliest_finish_passes(problem, demands)
    shortest, best = next(passes)
    for _, (length, other) in zip(
        range(MOST_PLACEMENTS // problem.num_tasks), passes, strict=False
    ):
        if (other.total_excess, length) < (best.total_excess, shortest * (1 - TIE)):
            shortest, best = length, other
    for sideways in (False, True):
        if best.total_excess:
            repair(best, sideways)
    if best.total_excess:
        repair(tight := best_fit_decreasing(demands), sideways=True)
        best = min(best, tight, key=lambda storage: storage.total_excess)
    if not best.total_excess:
        return best
    exact, impossible = pack_exactly(demands)
    if exact and not exact.total_excess:
        return exact
    loads = best.loads()
    j, r = np.unravel_index(((loads - demands.capacity) / demands.scale).argmax(), loads.shape)
    verdict = "exists" if impossible or len(demands.capacity) == 1 else "was found"
    raise InputError(
        f"no placement {verdict} that leaves room for what the tasks keep: in the nearest found, "
        f"{problem.platform.names[j]!r} must hold "
        f"{against(demands.names[r], loads[j, r], 'has', demands.capacity[j, r])}"
    )


def _require_room_in_all(problem: Problem, demands: Demands) -> None:
    """The tasks that are tied to some devices must fit into those, were they one."""
    runs, classes = np.isfinite(demands.times), problem.platform.class_index
    limited = np.isfinite(demands.capacity).any(axis=1)
    for devices in (limited, *(limited & (classes == c) for c in range(classes.max() + 1))):
        tied = ~runs[:, ~devices].any(axis=1)
        total = demands.sizes[np.unique(demands.keeps[tied])].sum(axis=0)
        total += demands.needs[tied & (demands.times.min(axis=1) > 0)].max(axis=0, initial=0)
        capacity = demands.capacity[devices].sum(axis=0)
        for r in np.flatnonzero(total > capacity * (1 + ROUNDING)):
            names = [repr(problem.platform.names[j]) for j in np.flatnonzero(devices)]
            if len(names) > MOST_DEVICES_NAMED:
                names[MOST_DEVICES_NAMED - 1 :] = [f"{len(names) - MOST_DEVICES_NAMED + 1} more"]
            verb = "has" if len(names) == 1 else "together have"
            raise InputError(
                f"no placement exists that leaves room for what the tasks keep: {', '.join(names)} "
                f"must hold {against(demands.names[r], total[r], verb, capacity[r])}"
            )


def against(resource: str, load: float, verb: str, capacity: float) -> str:
    """A load, a capacity and their difference, in words."""
    over = float(f"{load - capacity:.6g}")
    wanted, there, lacking = (amount_text(resource, x) for x in (load, capacity, over))
    return f"{wanted} and {verb} {there}, which is {lacking} too little"
