"""The extended features: what a choice does to the rest of the graph, at the devices' prices."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.features.candidates import NEVER, Candidates, likely_loads
from jaxsched.agent.features.chains import chains_of
from jaxsched.agent.features.graph import GraphFeatures
from jaxsched.env import analysis
from jaxsched.env.ops import reduce, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.times import greatest, least

WASTE_WEIGHT = 0.5  # of priced time over a task's least, beside its own time
MOVE_CHANCE = 0.3  # that a child cannot have its parent's device


class Outlook(struct.PyTreeNode):
    """Static features of one problem, in units of `params.scale`.

    Attributes:
        tail: `[n, k]` the likely time from a task's finish on a device to the end.
        pull: `[n, k]` what a device costs all of a task's descendants, over the best for them.
        key_slack: `[n]` how long a task's key child is likely to wait for its other inputs.
        upcoming: `[n, k]` the demand of the `2 k` tasks from each on, in the order of ranks.
        chains: in Plan, its `Chains`.
    """

    tail: Array
    pull: Array
    key_slack: Array
    upcoming: Array
    chains: Any = None


@partial(jax.jit, static_argnums=2)
def outlook_of(params: Params, graph: GraphFeatures, is_plan: bool) -> Outlook:
    is_blind = not is_plan and params.jobs is not None  # nothing may tell one job of another
    costs = params.work * (1 if is_blind else graph.prices)
    waste = jnp.where(params.eligible, costs - costs.min(axis=1, keepdims=True), 0)
    own = jnp.minimum(params.times + WASTE_WEIGHT * waste, NEVER / len(waste))

    def likely(delay: Array, own: Array, after: Array) -> Array:
        moved = (own + after).min() + delay
        return (1 - MOVE_CHANCE) * jnp.minimum(own + after, moved) + MOVE_CHANCE * moved

    def shared(delay: Array, own: Array, after: Array) -> Array:
        # Not a concatenation, on which the H100 compiler of JAX 0.10 fails.
        is_device = jnp.arange(len(own)) < len(own) - 1
        stay = jnp.where(is_device, own + after, jnp.inf)
        return jnp.where(is_device, jnp.minimum(stay - stay.min(), delay) / own[-1], 0)

    with_parents = jnp.column_stack([own, jnp.maximum(params.num_parents, 1)])
    times = analysis.mean_times(params)
    head = analysis.longest_before(params, times)
    awaited = take(head, graph.key_child[:, 0]) - (head + times + graph.key_delay[:, 0])
    demand = jnp.pad(jnp.cumsum(take(graph.demand, params.order), axis=0), [(1, 0), (0, 0)])
    ahead = take(demand, params.position + 2 * params.num_devices) - take(demand, params.position)
    return Outlook(
        tail=analysis.longest_after(params, own, likely),
        pull=analysis.longest_after(params, with_parents, shared, jnp.add)[:, :-1],
        key_slack=jnp.maximum(awaited, 0),
        upcoming=ahead * (not is_blind),
        chains=chains_of(params, own, head + times) if is_plan else None,
    )


def ahead(found: Candidates, outlook: Outlook, last_pass: Any) -> Array:
    """`[tasks, k]` what picks a task's second device. That of a last pass wins."""
    cost = found.lookahead + take(outlook.pull, found.task) + WASTE_WEIGHT * found.cost
    if last_pass is None:
        return cost
    was = take(last_pass.device, found.task)
    return jnp.where(jnp.arange(cost.shape[1]) == was[:, None], 0, cost)


def columns(
    found: Candidates, graph: GraphFeatures, device: Array, free: Array, demand: Array, mean: Any
) -> dict[str, Array]:
    """For the `[tasks, devices]` pairs that `device` names. `mean` is over the real devices."""

    def at(values: Array) -> Array:
        return take_along(values, device)

    outlook = graph.outlook
    path = found.finish + take(outlook.tail, found.task)
    best = least(path, 1)
    horizon = greatest(jnp.where(found.usable.any(axis=1), best, 0))
    pull = jnp.where(found.usable, take(outlook.pull, found.task), NEVER)
    upcoming = take(outlook.upcoming, found.task[0])
    queued = free + reduce(jnp.add, likely_loads(found), 0)
    child = take(graph.key_child[:, 0], found.task)
    wanted = take(graph.demand, child) * (child != found.task)[:, None]
    wanted /= jnp.maximum(reduce(jnp.add, wanted), 1e-9)[:, None]

    def for_child(by_device: Array) -> Array:
        return reduce(jnp.add, wanted * by_device)[:, None]

    return {
        "likely_path_over_best": at(path) - best[:, None],
        "likely_path_over_horizon": at(path) - horizon,
        "pull_over_best": at(pull) - least(pull, 1)[:, None],
        "key_slack": take(outlook.key_slack, found.task)[:, None],
        "upcoming_over_mean": take(upcoming - mean(upcoming), device),
        "queue_over_mean": take(queued - mean(queued), device),
        "key_child_load": for_child(free + demand - mean(free + demand)),
        "key_child_queue": for_child(queued) - for_child(jnp.float32(1)) * at(found.finish),
    }
