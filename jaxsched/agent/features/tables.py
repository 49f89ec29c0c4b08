"""What the columns know of a whole graph. Each table is worked out once an episode, if needed."""

from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import analysis, bits
from jaxsched.env.ops import add_at, max_at, take
from jaxsched.env.ops.times import at_most
from jaxsched.env.params import Params

NEVER = 1e30  # stands for inf, so that differences stay numbers
KEY_CHILDREN, KEY_PARENTS = 2, 3
SUITED_COST = 1.2  # a device suits a task that costs there at most this many times its least
WASTE_WEIGHT = 0.5  # of a task's priced time over its least, beside its own time
MOVE_CHANCE = 0.3  # that a child cannot have its parent's device
REMOTE_CHANCE = 0.65  # that an input of which nothing is known has to come from another device
# Tables by their names in `Tables`. Each is an array, or a tuple or dict of arrays.
KnownTables = dict[str, Any]


class Tables:
    """One problem's tables, with times in units of `params.scale`. None is made until it is read.

    Args:
        known: tables that `make_tables` gave earlier.
        hides_jobs: whether no table may tell a task anything about other jobs, because a policy
            must not see those before they arrive.
    """

    def __init__(
        self,
        params: Params,
        known: KnownTables | None = None,
        hides_jobs: bool = False,
        price_rounds: int = analysis.PRICE_ROUNDS,
    ) -> None:
        self._params, self._hides_jobs, self._price_rounds = params, hides_jobs, price_rounds
        vars(self).update(known or {})

    @cached_property
    def delays(self) -> Array:
        """`[e]` each edge's mean transfer time."""
        return analysis.edge_delays(self._params)

    @cached_property
    def mean_delay(self) -> Array:
        """The mean of `delays`."""
        return self.delays.sum() / jnp.maximum(self._params.num_edges, 1)

    @cached_property
    def transfer_out(self) -> Array:
        """`[n]` the mean of `delays` over the edges that leave each task."""
        sent = add_at(jnp.zeros_like(self._params.rank), self._params.source, self.delays)
        return sent / jnp.maximum(self._params.num_children, 1)

    @cached_property
    def tail(self) -> Array:
        """`[n, k]` the least time from a task's finish on a device to the end, as in PEFT."""
        return analysis.optimistic_costs(self._params)

    @cached_property
    def key_children(self) -> tuple[Array, Array]:
        """`[n, 2]` each task's most critical children, and the mean transfer times to them."""
        params = self._params
        urgency = self.delays + take(params.rank, params.target)
        return self._most_urgent(params.source, params.target, urgency, KEY_CHILDREN)

    @cached_property
    def prices(self) -> Array:
        """`[k]` prices of device time that balance the demand for it, with mean 1."""
        return analysis.device_prices(self._params, self._price_rounds)[0]

    @cached_property
    def demand(self) -> Array:
        """`[n, k]` the load that a task puts on the devices where it costs least."""
        return analysis.cheapest_loads(self._params, self._params.work * self.prices)

    @cached_property
    def suited(self) -> Array:
        """`[k, n / 32]` the tasks that cost nearly their least on each device, as bits."""
        params, costs = self._params, self._params.work * self.prices
        suited = params.eligible & (costs <= SUITED_COST * costs.min(axis=1, keepdims=True))
        return bits.pack_bits(take(suited, params.order).T)

    @cached_property
    def spread(self) -> Array:
        """The mean time of a task over all devices, where that on its best is 1."""
        return analysis.mean_times(self._params).sum() / self._params.num_tasks

    @cached_property
    def likely_times(self) -> Array:
        """`[n, k]` finite times, which are longer where a device would be wasted on the task."""
        params = self._params
        costs = params.work * (1 if self._hides_jobs else self.prices)
        waste = jnp.where(params.eligible, costs - costs.min(axis=1, keepdims=True), 0)
        return jnp.minimum(params.times + WASTE_WEIGHT * waste, NEVER / len(waste))

    @cached_property
    def likely_tail(self) -> Array:
        """`[n, k]` like `tail`, at `likely_times`, and with some children forced to move."""

        def through(delay: Array, own: Array, after: Array) -> Array:
            moved = (own + after).min() + delay
            return (1 - MOVE_CHANCE) * jnp.minimum(own + after, moved) + MOVE_CHANCE * moved

        return analysis.longest_after(self._params, self.likely_times, through)

    @cached_property
    def fetching_tail(self) -> Array:
        """`[n, k]` like `likely_tail`, where a task's inputs all leave when the last is made.

        A child then waits for its longest transfer, so staying on one parent's device saves only
        as much as that parent's transfer is longer than the others.
        """
        params, delays, k = self._params, self.delays, len(self._params.device_class)
        longest = max_at(jnp.zeros_like(params.rank), params.target, delays)
        shorter = jnp.where(delays < take(longest, params.target), delays, 0)
        second = max_at(jnp.zeros_like(params.rank), params.target, shorter)

        def through(delay: Array, own: Array, after: Array) -> Array:
            is_device = jnp.arange(k + 2) < k
            others = REMOTE_CHANCE * jnp.where(at_most(own[k], delay), own[k + 1], own[k])
            rest = jnp.where(is_device, own + after, NEVER)
            moved = rest.min() + jnp.maximum(delay, others)
            return (1 - MOVE_CHANCE) * jnp.minimum(rest + others, moved) + MOVE_CHANCE * moved

        own = jnp.column_stack([self.likely_times, longest, second])
        return analysis.longest_after(params, own, through)[:, :k]

    @cached_property
    def pull(self) -> Array:
        """`[n, k]` what a device costs all of a task's descendants, over the best for them."""

        def share_of_child(delay: Array, own: Array, after: Array) -> Array:
            # The last column is the child's number of parents. It is masked and not cut off,
            # because the H100 compiler of JAX 0.10 fails on the concatenation that would follow.
            is_device = jnp.arange(len(own)) < len(own) - 1
            stay = jnp.where(is_device, own + after, jnp.inf)
            return jnp.where(is_device, jnp.minimum(stay - stay.min(), delay) / own[-1], 0)

        own = jnp.column_stack([self.likely_times, jnp.maximum(self._params.num_parents, 1)])
        return analysis.longest_after(self._params, own, share_of_child, jnp.add)[:, :-1]

    @cached_property
    def earliest(self) -> tuple[Array, Array]:
        """`[n]` each task's earliest start and finish, at mean times."""
        times = analysis.mean_times(self._params)
        start = analysis.longest_before(self._params, times)
        return start, start + times

    @cached_property
    def key_slack(self) -> Array:
        """`[n]` how long a task's most critical child is likely to wait for its other inputs."""
        (start, finish), (child, delay) = self.earliest, self.key_children
        return jnp.maximum(take(start, child[:, 0]) - (finish + delay[:, 0]), 0)

    @cached_property
    def upcoming(self) -> Array:
        """`[n, k]` the demand of the `2 k` tasks from each on, in the order of ranks."""
        params = self._params
        sums = jnp.pad(jnp.cumsum(take(self.demand, params.order), axis=0), [(1, 0), (0, 0)])
        ahead = take(sums, params.position + 2 * params.num_devices) - take(sums, params.position)
        return ahead * (not self._hides_jobs)

    @cached_property
    def chains(self) -> dict[str, Array]:
        """About each task's chain: the path without forks or joins on which it lies.

        `first` and `last` are `[n]` its ends. `rest` is `[n, k]` the time of the chain after the
        task on each device, and `least_rest` that with each task on its best. `least_delay` is the
        cheapest transfer there, and `NEVER` at the chain's end.
        """
        params, times = self._params, self.likely_times
        task = jnp.arange(len(times), dtype=jnp.int32)
        is_only_child = params.edge_mask & (take(params.num_children, params.source) == 1)
        follows = (max_at(0 * task, params.target, is_only_child) > 0) & (params.num_parents == 1)

        def along(delay: Array, own: Array, after: Array) -> Array:
            """The columns are one more than the last task, the least delay, and sums of times."""
            column = jnp.arange(len(own))
            at_end = jnp.where(column == 0, own, delay)
            further = jnp.where(column == 0, after, jnp.minimum(after, delay))
            ends = jnp.where(after[0] > 0, further, at_end)
            return (own[0] > 0) * jnp.where(column < 2, ends, own + after)

        own = jnp.column_stack([follows * (task + 1), 0 * task, times.min(axis=1), times])
        after = analysis.longest_after(params, own, along)
        goes_on = after[:, 0] > 0
        last = jnp.where(goes_on, after[:, 0].astype(jnp.int32) - 1, task)
        return {
            "first": take(max_at(0 * task, last, jnp.where(follows, 0, task)), last),
            "last": last,
            "rest": after[:, 3:],
            "least_rest": after[:, 2],
            "least_delay": jnp.where(goes_on, after[:, 1], NEVER),
        }

    @cached_property
    def key_parents(self) -> tuple[Array, Array]:
        """`[n, 3]` the parents whose data is likely to come last, and its mean transfer times."""
        params = self._params
        arrival = take(self.earliest[1], params.source) + self.delays
        return self._most_urgent(params.target, params.source, arrival, KEY_PARENTS)

    def _most_urgent(
        self, own: Array, other: Array, urgency: Array, count: int
    ) -> tuple[Array, Array]:
        """`[n, count]` the `other` ends of the most urgent edges at each task, and their delays.

        A task with too few edges gets itself, and no delay.
        """
        n, edges = len(self._params.times), jnp.arange(len(own))

        def next_edge(urgency: Array, _: None) -> tuple[Array, Array]:
            most = max_at(jnp.zeros(n, jnp.float32), own, urgency)
            winners = jnp.where(urgency >= take(most, own), edges, -1)
            edge = max_at(jnp.full(n, -1, jnp.int32), own, winners)
            return jnp.where(take(edge, own) == edges, -1, urgency), edge

        first = jnp.where(self._params.edge_mask, urgency, -1)
        edge = jax.lax.scan(next_edge, first, length=count)[1].T
        task, delay = (take(by_edge, jnp.maximum(edge, 0)) for by_edge in (other, self.delays))
        itself = jnp.arange(n, dtype=jnp.int32)[:, None]
        return jnp.where(edge >= 0, task, itself), jnp.where(edge >= 0, delay, 0)


@partial(jax.jit, static_argnums=(1, 2))
def make_tables(params: Params, names: tuple[str, ...], hides_jobs: bool) -> KnownTables:
    """The named tables of `Tables`, as a pytree that an episode's state can hold."""
    # Where jobs are hidden, each step finds its own prices, from the jobs that have arrived.
    tables = Tables(params, None, hides_jobs, 0 if hides_jobs else analysis.PRICE_ROUNDS)
    return {name: getattr(tables, name) for name in names}
