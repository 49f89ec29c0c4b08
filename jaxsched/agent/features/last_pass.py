"""A schedule, as the pass that revises it sees it. That pass runs in the opposite direction."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.agent.features.candidates import NEVER, Candidates
from jaxsched.agent.features.graph import GraphFeatures
from jaxsched.env.dynamics import plan
from jaxsched.env.ops import loop, reduce, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.times import least

CRITICAL_SLACK = 0.05  # in mean task times
FARTHEST = 8  # likewise


class LastPass(struct.PyTreeNode):
    """`[n]` each, in the time of the new pass.

    Attributes:
        device: where each task ran.
        start: the latest start with which the makespan stays the same.
        slack: how much earlier it could start, with the same devices and order.
        makespan: one number.
    """

    device: Array
    start: Array
    slack: Array
    makespan: Array


def revising(params: Params, device: Array, finish: Array) -> Params:
    """`params` for a pass that revises a schedule of its mirror image."""
    device, makespan = jnp.maximum(device, 0), finish.max()
    latest = makespan - finish
    keys = jnp.where(params.task_mask, take(latest, params.order), jnp.inf)
    order = lax.sort_key_val(keys, params.order, is_stable=True)[1]

    def place(nth: Array, state: plan.PlanState) -> plan.PlanState:
        task = take(order, nth)
        return plan.place(state, params, task, take(device, task), ~state.done)

    first = plan.initial(jax.random.key(0), params, 1)
    early = loop(lambda _, state: ~state.done, place, first, len(order), params.is_small)
    slack = jnp.maximum(latest - early.start + early.time - makespan, 0)
    return params.replace(last_pass=LastPass(device, latest, slack, makespan))


def columns(
    last: LastPass, graph: GraphFeatures, found: Candidates, device: Array, horizon: Array
) -> dict[str, Array]:
    """For the `[tasks, devices]` pairs that `device` names."""
    real = found.usable.any(axis=1)
    was, slack = take(last.device, found.task), take(last.slack, found.task)[:, None]
    latest = jnp.where(real, take(last.start, found.task), NEVER)
    start, finish = take_along(found.start, device), take_along(found.finish, device)
    late = jnp.where(real, take_along(found.start, was) - latest, -NEVER)
    others = ~jnp.eye(len(real), dtype=bool)[:, None] & (device[..., None] == was)
    next_there = least(jnp.where(others, latest, NEVER))
    child, delay = take(graph.key_child, found.task), take(graph.key_delay, found.task)
    sent = delay[:, None] * (take(last.device, child)[:, None] != device[..., None])
    needed = jnp.where(child != found.task[:, None], take(last.start, child), last.makespan)
    return {
        "same_device": device == was[:, None],
        "slack": slack,
        "is_critical": slack <= CRITICAL_SLACK,
        "latest_over_first": (latest - least(latest))[:, None],
        "start_over_latest": start - latest[:, None],
        "finish_over_latest": finish - (latest + take_along(found.time, was))[:, None],
        "finish_over_next_there": jnp.maximum(finish - next_there, -FARTHEST),
        "data_over_needed": reduce(jnp.maximum, finish[..., None] + sent - needed[:, None]),
        "sent_to_key_children": reduce(jnp.add, sent),
        "lateness": late.max(),
        "horizon_over_makespan": horizon - last.makespan,
    }
