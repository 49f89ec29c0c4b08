"""Plan's lookahead to tasks that are not ready yet, above all to where results must meet.

A task's joins are the key children of its chain's end, however far off that is.
"""

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features.candidates import NEVER, Candidates
from jaxsched.agent.features.chains import Chains
from jaxsched.agent.features.graph import GraphFeatures
from jaxsched.env.dynamics.plan import PlanState
from jaxsched.env.ops import reduce, take, take_along
from jaxsched.env.times import first_least, greatest, least


def columns(
    state: PlanState, graph: GraphFeatures, found: Candidates, device: Array
) -> dict[str, Array]:
    """For the `[tasks, devices]` pairs that `device` names."""
    chains, tail = graph.outlook.chains, graph.outlook.tail
    finish, here = (
        take_along(found.finish, device),
        device[..., None] == jnp.arange(len(state.free)),
    )
    last = take(chains.last, found.task)
    join, delay = take(graph.key_child, last), take(graph.key_delay, last)  # [tasks, joins]
    counts = join != last[:, None]

    # When each input reaches a join on each device: [tasks, devices, joins, k].
    stay, away = _to_join(chains, jnp.broadcast_to(found.task[:, None], join.shape), delay)
    way = jnp.where(here[:, :, None], stay[:, None], away[:, None, :, None])
    own = finish[..., None, None] + way
    unplaced, awaited = _awaited(state, chains, found, join, jnp.where(here, finish[..., None], 0))
    others = jnp.maximum(unplaced, jnp.maximum(take(state.arrival, join), state.free)[:, None])
    paths = jnp.maximum(own, others) + (take(chains.times, join) + take(tail, join))[:, None]

    through = jnp.where(counts[:, None], least(paths), 0)
    own_path = finish + take_along(take(tail, found.task), device)
    path = jnp.where(counts[:, :1], greatest(through), own_path)
    best = least(path, 1)
    there = first_least(paths[:, :, 0])[..., None] == jnp.arange(len(state.free))
    slack = reduce(jnp.add, jnp.where(there, others[:, :, 0] - own[:, :, 0], 0))
    return {
        "join_path_over_best": path - best[:, None],
        "join_path_over_horizon": path - greatest(jnp.where(found.usable.any(axis=1), best, 0)),
        "join_path_over_own": path - own_path,
        "joins_over_best": reduce(jnp.add, through - least(through, 1)[:, None]),
        "join_slack": slack * counts[:, :1],
        "join_is_here": (there & here).any(axis=-1) & counts[:, :1],
        "least_transfer": (away - take(chains.least_rest, found.task)[:, None])[:, :1],
        "awaited_parents": reduce(jnp.add, awaited[:, 0].astype(jnp.float32))[:, None],
    }


def children_of(state: PlanState, graph: GraphFeatures, found: Candidates) -> Candidates:
    """With the starts, finishes and paths of each task's key child, if it took its best device."""
    child, delay = take(graph.key_child[:, 0], found.task), take(graph.key_delay[:, 0], found.task)
    best = first_least(found.lookahead)
    moves = jnp.arange(len(state.free)) != best[:, None]
    sent = take_along(found.finish, best)[:, None] + moves * delay[:, None]
    start = jnp.maximum(jnp.maximum(take(state.arrival, child), state.free), sent)
    finish = start + take(graph.outlook.chains.times, child)
    path = jnp.minimum(finish + take(graph.tail, child), NEVER)
    usable = found.usable & (child != found.task)[:, None]
    return found._replace(usable=usable, start=start, finish=finish, path=path)


def _to_join(chains: Chains, task: Array, last_delay: Array) -> tuple[Array, Array]:
    """From a task's finish to a join: `[..., k]` on its own device, and `[...]` on another."""
    transfer = jnp.minimum(take(chains.least_delay, task), last_delay)
    away = take(chains.least_rest, task) + transfer
    return jnp.minimum(take(chains.rest, task), (away + transfer)[..., None]), away


def _awaited(
    state: PlanState, chains: Chains, found: Candidates, join: Array, held: Array
) -> tuple[Array, Array]:
    """When the data of a join's other key parents could arrive; and which of those are unplaced.

    `held` is `[tasks, devices, k]` until when each pair holds each device.
    """
    parent, last = take(chains.parent, join), take(chains.last, found.task)
    awaited = (parent != join[..., None]) & (parent != last[:, None, None])
    awaited &= take(state.device, parent) < 0
    # A chain that is under way has its next task on the shortlist, if it is urgent.
    leads_there = (parent[..., None] == last) & found.usable.any(axis=1)
    listed = reduce(jnp.maximum, jnp.where(leads_there, found.task, -1))
    front = jnp.where(listed >= 0, listed, take(chains.parent_first, join))
    stay, away = _to_join(chains, front, take(chains.parent_delay, join))
    time = take(chains.times, front)
    alone = jnp.maximum(take(state.arrival, front), state.free) + time
    # [tasks, devices, joins, parents, k]
    finish = jnp.maximum(alone[:, None], held[:, :, None, None] + time[:, None])
    arrival = jnp.minimum(finish + stay[:, None], (least(finish) + away[:, None])[..., None])
    return greatest(jnp.where(awaited[:, None, ..., None], arrival, 0), 3), awaited
