"""The columns of Dispatch with queues, chiefly for data that leaves on assignment."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.basic import FAR
from jaxsched.agent.features.decision import Decision, once
from jaxsched.agent.features.outlook import NEAR_BEST
from jaxsched.agent.features.tables import NEVER
from jaxsched.env.ops import reduce, take
from jaxsched.env.ops.times import greatest, least


def has_queues(now: Decision) -> Array:
    """Always 1. In a mixture, this tells a problem with queues from one whose columns are blank."""
    return jnp.float32(1)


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

    Like all columns on fetching, it is 0 if data leaves when its producer finishes.
    """
    return _over_best(now, _fetching_paths(now))


def fetching_path_over_longest(now: Decision) -> Array:
    """The same path, less the longest that any listed task cannot avoid."""
    return _over_longest(now, _fetching_paths(now))


def fetching_children_over_best(now: Decision) -> Array:
    """Like `fetching_path_over_best`, but summed over the task's key children."""
    return _over_best(now, reduce(jnp.add, _through_children(now)[0], 1))


def fetching_tail_over_best(now: Decision) -> Array:
    """The pair's finish plus the likely rest with such transfers, less the task's least."""
    return _over_best(now, _tail_paths(now))


def fetching_tail_over_longest(now: Decision) -> Array:
    """The same path, less the longest that any listed task cannot avoid."""
    return _over_longest(now, _tail_paths(now))


def fetching_slack(now: Decision) -> Array:
    """How much later the pair could finish before its key child is ready any later."""
    slack = jnp.clip(_through_children(now)[1][0] - now.own.finish, -FAR, FAR)
    return now.view.on_assignment * (now.key_children[0][0] != now.task) * slack


def other_parents_of_key_child(now: Decision) -> Array:
    """How many more parents the task's most critical child is waiting for."""
    child = now.key_children[0][0]
    return (take(now.state.pending, child) - 1) * (child != now.task)


def _delay_if_assigned_at(now: Decision, moment: Array) -> Array:
    start = jnp.where(now.view.on_assignment, moment + transfer_time(now), moment)
    return jnp.clip(start - now.own.start, -FAR, FAR) * ~now.busy


def _over_best(now: Decision, paths: Array) -> Array:
    paths = jnp.where(now.usable, paths, NEVER)
    return now.view.on_assignment * (now.at(paths) - least(paths, 0))


def _over_longest(now: Decision, paths: Array) -> Array:
    longest = greatest(jnp.where(now.exists[0], least(paths, 0), 0))
    return now.view.on_assignment * (now.at(paths) - longest)


def _tail_paths(now: Decision) -> Array:
    return now.on_all.finish + now.rows(now.tables.fetching_tail)


def _fetching_paths(now: Decision) -> Array:
    return jnp.maximum(greatest(_through_children(now)[0], 1), now.on_all.finish)


@once
def _through_children(now: Decision) -> tuple[Array, Array]:
    """`[k, children, t]` the path through each key child, were that to go to its best device.

    Also `[children, t]` when its other parents should be done.
    """
    (child, delay), view, state, tables = now.key_children, now.view, now.state, now.tables
    parent, sent = (now.rows(table, child) for table in tables.key_parents)
    is_other = (parent != child[:, None]) & (parent != now.task)  # [children, parents, t]
    device, devices = take(state.device, parent), jnp.arange(len(now.free))[:, None, None, None]
    # A parent that has no device yet is likely to go where it is quick.
    times = jnp.moveaxis(take(tables.likely_times, parent), -1, 0)
    liking = jnp.maximum(1 - (times - least(times, 0)) / NEAR_BEST, 0)
    is_there = jnp.where(
        device >= 0, device == devices, liking / (0.5 + reduce(jnp.add, liking, 0))
    )
    others = greatest(is_other * (1 - is_there) * sent, 2)
    others = jnp.maximum(others, jnp.moveaxis(take(state.arrival, child), -1, 0))

    tasks, ends = (field.reshape(-1, 1, 1, 1) for field in now.in_progress)
    end = greatest(jnp.where(tasks == parent, ends, 0), 0)
    soonest = least(view.free[:, None, None, None] + times, 0) + take(state.pending, parent)
    awaited = greatest(is_other * jnp.where(device >= 0, end, soonest), 1)

    # From here on the axes are the child's device, the task's device, the children and the tasks.
    transfer = jnp.maximum(others[:, None], (devices != devices[:, 0]) * delay)
    ready = jnp.maximum(now.on_all.finish[:, None], awaited)
    start = jnp.maximum(ready + transfer, view.free[:, None, None, None])
    rest = view.durations(take(tables.likely_times, child)) + take(tables.fetching_tail, child)
    through = least(start + jnp.moveaxis(rest, -1, 0)[:, None], 0)
    return jnp.where(child != now.task, jnp.minimum(through, NEVER), 0), awaited
