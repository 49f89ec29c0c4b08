"""The graph, encoded once an episode: what lies after each task, and what each device is worth."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env import analysis, bits
from jaxsched.env.ops import add_at, max_at, take
from jaxsched.env.params import Params

KEY_CHILDREN = 2
SUITED_COST = 1.2


class GraphFeatures(struct.PyTreeNode):
    """Static features of one problem, in units of `params.scale`.

    Attributes:
        tail: `[n, k]` the least time from a task's finish on a device to the end.
        prices: `[k]` prices of device time, with mean 1.
        demand: `[n, k]` the load that a task puts on the devices where it costs least.
        suited: `[k, n / 32]` the tasks that cost nearly their least on each device, as bits.
        key_child: `[n, 2]` a task's most critical children; the task itself where it has too few.
        key_delay: `[n, 2]` the mean transfer time to those.
        traits: `[n, 3]` a task's number of children, mean outgoing transfer, and number of parents.
        mean_delay: the mean transfer time of an edge.
        spread: the mean of a task's average time over its best.
        outlook: for the extended features, their `Outlook`.
    """

    tail: Array
    prices: Array
    demand: Array
    suited: Array
    key_child: Array
    key_delay: Array
    traits: Array
    mean_delay: Array
    spread: Array
    outlook: Any = None


@jax.jit
def graph_features(params: Params) -> GraphFeatures:
    n, delays = len(params.times), edge_delays(params)
    urgency = delays + take(params.rank, params.target)
    child, delay = key_neighbours(params, params.source, params.target, urgency, KEY_CHILDREN)
    sent = add_at(jnp.zeros(n, jnp.float32), params.source, delays)
    traits = [params.num_children, sent / jnp.maximum(params.num_children, 1), params.num_parents]
    return GraphFeatures(
        tail=analysis.optimistic_costs(params),
        key_child=child,
        key_delay=delay,
        traits=jnp.stack(traits, axis=1, dtype=jnp.float32),
        mean_delay=delays.sum() / jnp.maximum(params.num_edges, 1),
        **device_features(params),
    )


def edge_delays(params: Params) -> Array:
    return jnp.where(params.edge_mask, analysis.mean_delay(params, params.data), 0)


def key_neighbours(
    params: Params, own: Array, other: Array, urgency: Array, count: int
) -> tuple[Array, Array]:
    """`[n, count]` the `other` ends of the most urgent edges at each task, and their delays.

    A task with too few edges gets itself, and no delay.
    """
    n, edges = len(params.times), jnp.arange(len(own))
    urgency, tasks, delays = jnp.where(params.edge_mask, urgency, -1), [], []
    for _ in range(count):
        most = max_at(jnp.zeros(n, jnp.float32), own, urgency)
        winners = jnp.where(urgency >= take(most, own), edges, -1)
        edge = max_at(jnp.full(n, -1, jnp.int32), own, winners)
        task, delay = (take(a, jnp.maximum(edge, 0)) for a in (other, edge_delays(params)))
        tasks.append(jnp.where(edge >= 0, task, jnp.arange(n, dtype=jnp.int32)))
        delays.append(jnp.where(edge >= 0, delay, 0))
        urgency = jnp.where(take(edge, own) == edges, -1, urgency)
    return jnp.stack(tasks, axis=1), jnp.stack(delays, axis=1)


def device_features(params: Params, rounds: int = analysis.PRICE_ROUNDS) -> dict[str, Array]:
    """The fields of `GraphFeatures` that follow from all the tasks' times together."""
    prices, _ = analysis.device_prices(params, rounds)
    costs = params.work * prices
    suited = params.eligible & (costs <= SUITED_COST * costs.min(axis=1, keepdims=True))
    return {
        "prices": prices,
        "demand": analysis.cheapest_loads(params, costs),
        "suited": bits.pack_bits(take(suited, params.order).T),
        "spread": analysis.mean_times(params).sum() / params.num_tasks,
    }
