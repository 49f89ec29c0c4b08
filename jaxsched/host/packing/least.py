"""The least capacity at which a problem can still be scheduled."""

import numpy as np

from jaxsched.host.packing.safe import reserved_devices, safe_order
from jaxsched.host.packing.turns import use_in_turn
from jaxsched.problem import InputError, Problem
from jaxsched.problem.resources import MEMORY

MOST_PROBES = 20
NEAR = 0.03  # within this share, a probe asks for any gain at all, and no longer for half the gap
JUST_UNDER = 1 - 1e-9


def least_capacity(problem: Problem, resource: str = MEMORY) -> float:
    """The least amount of a resource, the same on each device, at which `safe_order` finds one.

    It goes to the devices that state the resource, or to all if none does. For a tiny problem it is
    the true least. For a large one it takes some seconds, and a little less might do.

    Raises:
        InputError: if the problem takes none of the resource, or no amount of it is enough.
    """
    sizes = *(each.size for each in problem.results), *(each.keeps for each in problem.shared)
    high = sum(size.get(resource, 0.0) for size in sizes) + np.sum(problem.keeps.get(resource, 0))
    if not (high := float(high + np.max(problem.needs.get(resource, 0)))):
        raise InputError(f"no task or result takes any {resource}")
    low, enough = 0.0, high
    high = _peak(problem, resource, high)
    for _ in range(MOST_PROBES):
        probe = (low + high) / 2 if low < high * (1 - NEAR) else high * JUST_UNDER
        if probe <= low:
            break
        try:
            high, enough = _peak(problem, resource, probe), probe
        except InputError:
            low = probe
    # An order that was found with more room is not always found again with only its own peak.
    try:
        _peak(problem, resource, high)
    except InputError:
        return enough
    return high


def _peak(problem: Problem, resource: str, amount: float) -> float:
    """The most that a device holds under the safe order, if they have this amount."""
    platform = problem.platform
    states = np.isfinite(platform.capacity.get(resource, np.zeros(len(platform))))
    capacity = platform.capacity | {resource: np.where(states, amount, np.inf)}
    problem = problem.replace(platform=platform.replace(capacity=capacity))
    device, resources = reserved_devices(problem), problem.resources
    if not (resources and resources.results and resource in resources.names):
        return amount
    peaks = use_in_turn(problem, *safe_order(problem)).max(axis=2) + resources.kept(device)
    return float(peaks[:, resources.names.index(resource)].max())
