"""The columns that only Dispatch has: what waiting would bring, and how the devices behave."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.basic import FAR
from jaxsched.agent.features.decision import Decision, once
from jaxsched.agent.features.tables import NEVER
from jaxsched.env.ops import reduce, take
from jaxsched.env.ops.times import at_most, greatest, least


def delay_to_coming(now: Decision) -> Array:
    """How long the pair would hold up a key child that a running task is about to make ready."""
    return _delay_to_coming(now)[0]


def delay_to_coming_past_slack(now: Decision) -> Array:
    """`delay_to_coming`, less half of the time that this child can spare."""
    delay, slack = _delay_to_coming(now)
    return jnp.maximum(delay - slack / 2, 0)


def slowness(now: Decision) -> Array:
    """How many times their mean the device's tasks have been seen to take, less 1."""
    return now.at(now.view.slowness) - 1


def deviation(now: Decision) -> Array:
    """The standard deviation of the task's time."""
    return now.at(now.view.cv) * now.own.time


@once
def _delay_to_coming(now: Decision) -> tuple[Array, Array]:
    """With that child's slack. Rows are the tasks in progress, and columns the devices."""
    state, view, (tasks, ends) = now.state, now.view, now.in_progress
    is_away = ~jnp.eye(len(tasks), dtype=bool).repeat(tasks.shape[1], axis=0)
    tasks, ends, running = tasks.ravel(), ends.ravel(), jnp.maximum(tasks.ravel(), 0)
    child, delay = (take(table, running)[:, 0] for table in now.tables.key_children)
    coming = (tasks >= 0) & (child != running)
    same = coming & (child[:, None] == child)
    unassigned = state.unassigned_parents(child, _count(same))
    last = at_most(greatest(jnp.where(same, ends, 0), 1), ends)

    sent = ends[:, None] + delay[:, None] * is_away
    start = jnp.maximum(view.starts(take(state.arrival, child)), sent)
    finish = start + view.durations(take(now.params.times, child))
    path = jnp.minimum(finish + take(now.tables.tail, child), NEVER)
    best = least(path, 1)
    wanted = at_most(path, best[:, None])
    regret = jnp.minimum(least(jnp.where(wanted, NEVER, path), 1) - best, FAR)
    wanted &= (coming & last & (unassigned <= 0) & (_count(wanted) == 1))[:, None]
    # Each device looks ahead to the most critical of the tasks that want it.
    urgency = jnp.where(wanted, best[:, None], 0)
    wanted &= at_most(greatest(urgency, 0), urgency)
    begins = now.at(least(jnp.where(wanted, start, NEVER), 0))
    regret = now.at(greatest(jnp.where(wanted, regret[:, None], 0), 0))
    slack = jnp.maximum(now.horizon - now.at(greatest(urgency, 0)), 0)
    return jnp.clip(now.own.finish - begins, 0, regret), slack


def _count(flags: Array) -> Array:
    return reduce(jnp.add, flags.astype(jnp.int32))
