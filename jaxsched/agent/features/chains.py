"""A graph's chains, which are its paths without forks or joins, and what meets at each join."""

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.features.candidates import NEVER
from jaxsched.agent.features.graph import edge_delays, key_neighbours
from jaxsched.env import analysis
from jaxsched.env.ops import max_at, take
from jaxsched.env.params import Params

KEY_PARENTS = 3


class Chains(struct.PyTreeNode):
    """Static features of one problem, in units of `params.scale`.

    Attributes:
        times: `[n, k]` finite, and longer where a device would be wasted on the task.
        last: `[n]` the end of each task's chain.
        rest: `[n, k]` the time of the chain after the task, on each device.
        least_rest: `[n]` that time, with each task on its best device.
        least_delay: `[n]` the cheapest transfer there; `NEVER` at the chain's end.
        parent: `[n, 3]` those whose data is likely to come last; the task itself if it has too few.
        parent_first: `[n, 3]` the start of their chains.
        parent_delay: `[n, 3]` the mean transfer time from them.
    """

    times: Array
    last: Array
    rest: Array
    least_rest: Array
    least_delay: Array
    parent: Array
    parent_first: Array
    parent_delay: Array


def chains_of(params: Params, times: Array, likely_finish: Array) -> Chains:
    task = jnp.arange(len(times), dtype=jnp.int32)
    is_only_child = params.edge_mask & (take(params.num_children, params.source) == 1)
    follows = (max_at(0 * task, params.target, is_only_child) > 0) & (params.num_parents == 1)

    def along(delay: Array, own: Array, after: Array) -> Array:
        """The columns are one more than the last task, the least delay, and then sums of times."""
        column = jnp.arange(len(own))
        at_end = jnp.where(column == 0, own, delay)
        further = jnp.where(column == 0, after, jnp.minimum(after, delay))
        ends = jnp.where(after[0] > 0, further, at_end)
        return (own[0] > 0) * jnp.where(column < 2, ends, own + after)

    own = jnp.column_stack([follows * (task + 1), 0 * task, times.min(axis=1), times])
    after = analysis.longest_after(params, own, along)
    goes_on = after[:, 0] > 0
    last = jnp.where(goes_on, after[:, 0].astype(jnp.int32) - 1, task)
    first = max_at(0 * task, last, jnp.where(follows, 0, task))
    arrival = take(likely_finish, params.source) + edge_delays(params)
    parent, delay = key_neighbours(params, params.target, params.source, arrival, KEY_PARENTS)
    return Chains(
        times=times,
        last=last,
        rest=after[:, 3:],
        least_rest=after[:, 2],
        least_delay=jnp.where(goes_on, after[:, 1], NEVER),
        parent=parent,
        parent_first=take(first, parent),
        parent_delay=delay,
    )
