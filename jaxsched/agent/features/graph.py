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
    n, edges = len(params.times), jnp.arange(len(params.source))
    real = params.edge_mask
    delays = jnp.where(real, analysis.mean_delay(params, params.data), 0)

    children, child_delays = [], []
    urgency = jnp.where(real, delays + take(params.rank, params.target), -1)
    for _ in range(KEY_CHILDREN):
        most = max_at(jnp.zeros(n, jnp.float32), params.source, urgency)
        winners = jnp.where(urgency >= take(most, params.source), edges, -1)
        edge = max_at(jnp.full(n, -1, jnp.int32), params.source, winners)
        child, delay = (take(a, jnp.maximum(edge, 0)) for a in (params.target, delays))
        children.append(jnp.where(edge >= 0, child, jnp.arange(n, dtype=jnp.int32)))
        child_delays.append(jnp.where(edge >= 0, delay, 0))
        urgency = jnp.where(take(edge, params.source) == edges, -1, urgency)

    sent = add_at(jnp.zeros(n, jnp.float32), params.source, delays)
    traits = [params.num_children, sent / jnp.maximum(params.num_children, 1), params.num_parents]
    return GraphFeatures(
        tail=analysis.optimistic_costs(params),
        key_child=jnp.stack(children, axis=1),
        key_delay=jnp.stack(child_delays, axis=1),
        traits=jnp.stack(traits, axis=1, dtype=jnp.float32),
        mean_delay=delays.sum() / jnp.maximum(params.num_edges, 1),
        **device_features(params),
    )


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
