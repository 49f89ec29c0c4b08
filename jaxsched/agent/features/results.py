"""The columns of results. Each amount is a share of the device's capacity, by its fullest resource.

`options.py` makes them all 0 for a problem whose results take no room.
"""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.decision import Decision, once
from jaxsched.agent.features.sharing import SHARE
from jaxsched.env import bits
from jaxsched.env.lookahead import PLACED
from jaxsched.env.ops import reduce, take
from jaxsched.env.ops.times import greatest
from jaxsched.env.state import ready_tasks


def share_stored(now: Decision) -> Array:
    """The results on the device that outlast the placed tasks."""
    return now.at(_shares(now, now.outlook.stored))


def mean_share_stored(now: Decision) -> Array:
    """The mean of `share_stored` over the devices."""
    return now.mean(_shares(now, now.outlook.stored))


def share_new(now: Decision) -> Array:
    """The room that the task's inputs and outputs would newly take on the device."""
    return _of_pairs(now, take(now.outlook.new, now.task))


def share_gained(now: Decision) -> Array:
    """The part of `share_new` that outlasts the task."""
    return _of_pairs(now, take(now.outlook.growth + now.outlook.freed, now.task))


def share_freed(now: Decision) -> Array:
    """The results that leave the device once the task is over."""
    return _of_pairs(now, take(now.outlook.freed, now.task))


def share_freed_in_all(now: Decision) -> Array:
    """The sum of `share_freed` over all devices."""
    return reduce(jnp.add, _shares(now, take(now.outlook.freed, now.task)))


def share_spare(now: Decision) -> Array:
    """The room that the pair leaves at the fullest moment of the rest of the safe order."""
    spare = now.params.resources.shares(take(now.outlook.spare, now.task))
    least = reduce(jnp.minimum, jnp.where(_counts(now), spare, 1))
    return SHARE * now.at(jnp.maximum(least, 0).T)


def wait_for_room(now: Decision) -> Array:
    """How much later the task starts than its data and the device's last task would allow."""
    return jnp.maximum(now.own.start - jnp.maximum(now.own.arrival, now.free_there), 0)


def is_reserved(now: Decision) -> Array:
    """1 on the device that the safe order gives the task."""
    return now.device == now.rows(now.params.resources.reserved)


def child_is_reserved(now: Decision) -> Array:
    """1 on the device that the safe order gives the task's most critical child."""
    return now.device == now.rows(now.params.resources.reserved, now.key_children[0][0])


def tasks_overtaken(now: Decision) -> Array:
    """How many unplaced tasks come before this one in the safe order."""
    return now.rows(_places(now))


def tasks_before_child(now: Decision) -> Array:
    """Likewise for its most critical child, which has to run before its result can be freed."""
    return now.rows(_places(now), now.key_children[0][0])


def parents_awaited_by_child(now: Decision) -> Array:
    """How many other parents that child still waits for."""
    return jnp.maximum(now.rows(now.state.pending, now.key_children[0][0]) - 1, 0)


def share_of_devices(now: Decision) -> Array:
    """The share of the devices on which the task leads to no dead end."""
    allowed = take(now.outlook.allowed, now.task).astype(jnp.int32)
    return SHARE * reduce(jnp.add, allowed) / now.params.num_devices


def tasks_without_room(now: Decision) -> Array:
    """How many ready tasks have room on no device that could take one now."""
    return ready_tasks(now.state, now.params).sum() - bits.count(now.ready)


def ready_rank_over_own(now: Decision) -> Array:
    """How far the most urgent ready task, with room or without, outranks this one."""
    return greatest(jnp.where(ready_tasks(now.state, now.params), now.params.rank, 0)) - now.rank


@once
def _places(now: Decision) -> Array:
    """`[n]` each task's place among the unplaced tasks of the safe order."""
    results = now.params.resources.results
    is_known = now.params.eligible.any(axis=1)  # Dispatch hides the jobs that are still to come
    is_left = take(is_known & (now.outlook.turn != PLACED), results.order)
    return take(jnp.cumsum(is_left) - is_left, results.position)


@once
def _counts(now: Decision) -> Array:
    """`[k, r]` the resources that results take, where they can run short."""
    return now.params.resources.stated & now.params.resources.results.sizes.any(axis=0)


def _shares(now: Decision, amounts: Array) -> Array:
    return SHARE * reduce(jnp.maximum, now.params.resources.shares(amounts))


def _of_pairs(now: Decision, amounts: Array) -> Array:
    return now.at(_shares(now, amounts).T)
