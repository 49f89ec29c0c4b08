"""The features that only Dispatch has: what waiting would bring, and how the devices behave."""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.candidates import NEVER, Candidates
from jaxsched.agent.features.graph import GraphFeatures
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.ops import reduce, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.times import at_most, greatest, least
from jaxsched.env.view import RunState, View


def columns(
    state: RunState,
    view: View,
    params: Params,
    graph: GraphFeatures,
    found: Candidates,
    device: Array,
    horizon: Array,
) -> dict[str, Array]:
    """Columns for the `[tasks, devices]` pairs that `device` names."""

    def at(values: Array) -> Array:
        return take_along(values, device)

    finish = at(found.finish)
    held, past_slack = _delay_to_coming(state, view, params, graph, device, finish, horizon)
    return {
        "delay_to_coming": held,
        "delay_to_coming_past_slack": past_slack,
        "slowness": take(view.slowness, device) - 1,
        "deviation": take(view.cv, device) * at(found.time),
    }


def context(view: View, params: Params, capacity: Array, horizon: Array) -> dict[str, Array]:
    next_event = least(jnp.where(view.alive & ~view.idle, view.free, NEVER)) - view.time
    return {
        "next_event": jnp.minimum(next_event, 8),
        "horizon_ahead": (horizon - view.time) / 4,
        "idle_share": _count(view.idle) / params.num_devices,
        "capacity_lost": 4 * (1 - capacity),
        "mean_cv": reduce(jnp.add, jnp.where(params.device_mask, view.cv, 0)) / params.num_devices,
        "transfers_on_assignment": view.on_assignment,
    }


def _delay_to_coming(
    state: RunState,
    view: View,
    params: Params,
    graph: GraphFeatures,
    device: Array,
    finish: Array,
    horizon: Array,
) -> tuple[Array, Array]:
    """How long each pair would hold up the key children that running tasks are about to free."""
    running = jnp.maximum(state.running, 0)
    child, delay = take(graph.key_child[:, 0], running), take(graph.key_delay[:, 0], running)
    coming = (state.running >= 0) & (child != running)
    same = coming & (child[:, None] == child)
    unassigned = take(state.pending, child) - (_count(same) if isinstance(state, LiveState) else 0)
    last = at_most(greatest(jnp.where(same, view.free, 0), 1), view.free)

    sent = view.free[:, None] + delay[:, None] * ~jnp.eye(len(running), dtype=bool)
    start = jnp.maximum(view.starts(take(state.arrival, child)), sent)
    path = jnp.minimum(
        start + view.durations(take(params.times, child)) + take(graph.tail, child), NEVER
    )
    best = least(path, 1)
    wanted = at_most(path, best[:, None])
    regret = jnp.minimum(least(jnp.where(wanted, NEVER, path), 1) - best, 8)
    wanted &= (coming & last & (unassigned <= 0) & (_count(wanted) == 1))[:, None]
    # Each device looks ahead to the most critical of the tasks that want it.
    urgency = jnp.where(wanted, best[:, None], 0)
    wanted &= at_most(greatest(urgency, 0), urgency)
    begins = take(least(jnp.where(wanted, start, NEVER), 0), device)
    regret = take(greatest(jnp.where(wanted, regret[:, None], 0), 0), device)
    held = jnp.clip(finish - begins, 0, regret)
    slack = jnp.maximum(horizon - take(greatest(urgency, 0), device), 0)
    return held, jnp.maximum(held - slack / 2, 0)


def _count(flags: Array) -> Array:
    return reduce(jnp.add, flags.astype(jnp.int32))
