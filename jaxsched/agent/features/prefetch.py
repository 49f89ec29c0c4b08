"""The columns of Dispatch on queues, and on data that leaves only when its task is assigned."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.basic import FAR
from jaxsched.agent.features.decision import Decision, once
from jaxsched.agent.features.tables import NEVER
from jaxsched.env.ops import reduce, take
from jaxsched.env.ops.times import greatest, least


def tasks_ahead(now: Decision) -> Array:
    """How many tasks the pair would queue behind; 0 if it starts at once, or is not legal now."""
    count = reduce(jnp.add, (now.in_progress.task >= 0).astype(jnp.int32))
    free = now.state.free_for(now.params, now.task).T.reshape(len(now.free), -1)
    return now.at(count[:, None] * (free > now.view.time)) * ~now.busy


def time_until_free(now: Decision) -> Array:
    """How long the device still has work."""
    return now.free_there - now.view.time


def transfer_time(now: Decision) -> Array:
    """How long the task's data would still take to come, were the task assigned now."""
    return jnp.maximum(now.own.arrival - now.view.time, 0)


def delay_by_waiting(now: Decision) -> Array:
    """How much later the task starts there if it is assigned at the next event; or less than 0."""
    return _delay_if_assigned_at(now, now.next_event)


def delay_by_waiting_for_device(now: Decision) -> Array:
    """Like `delay_by_waiting`, if it is assigned when the device's running task ends."""
    return _delay_if_assigned_at(now, now.at(now.in_progress.end[:, 0]))


def fetching_path_over_best(now: Decision) -> Array:
    """Like `lookahead_over_best`, where a child's inputs all leave when its last parent is done.

    It is 0 if data leaves when its producer finishes.
    """
    return now.view.on_assignment * (now.at(_fetching_paths(now)) - least(_fetching_paths(now), 0))


def fetching_path_over_longest(now: Decision) -> Array:
    """The same path, less the longest that any listed task cannot avoid."""
    longest = greatest(jnp.where(now.exists[0], least(_fetching_paths(now), 0), 0))
    return now.view.on_assignment * (now.at(_fetching_paths(now)) - longest)


def other_parents_of_key_child(now: Decision) -> Array:
    """How many more parents the task's most critical child is waiting for."""
    child = now.key_children[0][0]
    return (take(now.state.pending, child) - 1) * (child != now.task)


def _delay_if_assigned_at(now: Decision, moment: Array) -> Array:
    start = jnp.where(now.view.on_assignment, moment + transfer_time(now), moment)
    return jnp.clip(start - now.own.start, -FAR, FAR) * ~now.busy


@once
def _fetching_paths(now: Decision) -> Array:
    """`[k, t]` the longest path through a key child that goes to its best device."""
    (child, delay), view, k = now.key_children, now.view, len(now.free)
    awaited, end, sent = now.awaited_children
    feeds = awaited[..., None, None] == child  # [k, awaited there, children, t]
    ready = greatest(greatest(jnp.where(feeds, end[..., None, None], 0), 1), 0)
    from_device = greatest(jnp.where(feeds, sent[..., None, None], 0), 1)
    # From here on the axes are the child's device, the task's device, the children and the tasks.
    is_away = ~jnp.eye(k, dtype=bool)[..., None, None]
    others = greatest(jnp.where(is_away, from_device, 0), 1)
    others = jnp.maximum(others, jnp.moveaxis(take(now.state.arrival, child), -1, 0))
    transfer = jnp.maximum(others[:, None], is_away * delay)
    ready = jnp.maximum(now.on_all.finish[:, None], ready)
    start = jnp.maximum(ready + transfer, view.free[:, None, None, None])
    rest = view.durations(take(now.params.times, child)) + take(now.tables.tail, child)
    through = least(start + jnp.moveaxis(rest, -1, 0)[:, None], 0)
    through = jnp.where((child != now.task) & (through < NEVER), through, 0)
    return jnp.maximum(greatest(through, 1), now.on_all.path)
