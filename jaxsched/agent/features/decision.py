"""The ready tasks most worth a look at one step, and the estimates that the columns share.

The axis of tasks comes last in every array here: `[k, t]` is for all devices, and `[d, t]` for the
devices on the shortlist. A CPU then handles all tasks in one vector instruction.
"""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxsched.agent.features import arrivals
from jaxsched.agent.features.tables import NEVER, WASTE_WEIGHT, KnownTables, Tables
from jaxsched.env import bits
from jaxsched.env.dynamics.plan import PlanState
from jaxsched.env.lookahead import Outlook
from jaxsched.env.ops import pick, reduce, take
from jaxsched.env.ops.times import at_most, first_least, greatest, least
from jaxsched.env.params import Params

T = TypeVar("T")


class Estimates(NamedTuple):
    """For tasks on devices; `NEVER` where one cannot run.

    Attributes:
        arrival: when its data is there.
        path: its finish, plus the least time that must follow it.
        lookahead: `path`, had its key children to wait for their other inputs and for a device.
        cost: its work at the device's price.
    """

    time: Array
    arrival: Array
    start: Array
    finish: Array
    path: Array
    lookahead: Array
    cost: Array


class InProgress(NamedTuple):
    """`[k, 1 + q]` each device's running task and then its queue, -1 for none; and their ends."""

    task: Array
    end: Array


class Decision:
    """One step's shortlist of `t` tasks with `d` devices each. Times are in mean task times.

    Attributes:
        shares_now: whether this is Dispatch with tasks that share devices.
        by_slack: whether, for the mean completion, a task with slack comes later on the list.
        demand: `[k]` the load still to come on each device.
        ready: the tasks that could be listed, as bits.
        free: `[k]` when each device could take a task.
        task: `[t]` the listed tasks.
        usable: `[k, t]` where each can run; nowhere for an empty place on the list.
        on_all: their `[k, t]` `Estimates`; `own` has those of the `[d, t]` pairs, and `best` the
            `[t]` least over the devices.
        has_room: `[k, t]` or `[k, 1]` where a task could be assigned now.
        device: `[d, t]` each pair's device.
        exists: `[d, t]` which pairs there are.
    """

    def __init__(
        self,
        state: Any,
        params: Params,
        tables: KnownTables,
        demand: Array,
        shape: tuple[int, int],
        by_completion: bool,
        forbidden: Array | None = None,
        by_slack: bool = False,
    ) -> None:
        self.by_slack = by_slack
        self.is_plan, self.by_completion = isinstance(state, PlanState), by_completion
        self.shares_now = not self.is_plan and state.sharing is not None
        self.has_queues = not self.is_plan and state.queues is not None
        self.tables, self.memo = Tables(params, tables), dict[object, Any]()
        if params.jobs and not self.is_plan:
            state, params, self.tables, demand = arrivals.as_known(state, params, tables)
        self.state, self.params, self.demand = state, params, demand
        if self.is_plan:
            self.ready, self.idle = state.ready, params.device_mask
            if params.results:  # a ready task may have to let others go first
                self.ready = bits.for_any(state.startable(params), self.idle)
            self.free = _loads(state, params)
        else:
            self.view = state.view(params)
            able = state.startable(params) if params.resources else state.ready & params.runnable
            self.idle, self.free = self.view.idle, self.view.free
            self.ready = bits.for_any(able, self.idle)
        if forbidden is not None:
            has_pair = (state.admits(params) & ~forbidden).any(axis=1)
            self.ready &= bits.pack_bits(take(has_pair, params.order))
        self.task = self._listed(shape[0])
        if params.results:
            self.task = jnp.where(self.has_results, self._with_frugal(self.task), self.task)
        self.usable, self.on_all = self._estimates(forbidden)
        self.has_room = self.idle[:, None]
        if self.shares_now:
            self.has_room = state.admits(params, self.task).T
        self.device, self.exists = self._devices(shape[1], "pull" in tables)
        self.own = Estimates(*map(self.at, self.on_all))
        self.best = Estimates(*(least(values, 0) for values in self.on_all))

    def rows(self, table: Array, tasks: Array | None = None) -> Array:
        """The rows of an `[n, ...]` table for some `[..., t]` tasks, by default the listed ones."""
        tasks = self.task if tasks is None else tasks
        return jnp.moveaxis(take(table, tasks), tasks.ndim - 1, -1)

    def at(self, values: Array) -> Array:
        """`[d, t]` each pair's entry in `[k, t]` values, or in `[k]` values of the devices."""
        return pick(values.reshape(len(values), 1, -1), self.device)

    def mean(self, by_device: Array) -> Array:
        """The mean of `[k]` values over the real devices."""
        total = reduce(jnp.add, jnp.where(self.params.device_mask, by_device, 0))
        return total / self.params.num_devices

    @property
    def outlook(self) -> Outlook:
        """With results: what they mean for each ready task on each device."""
        return (self.state if self.is_plan else self.state.sharing.results).outlook

    @cached_property
    def has_results(self) -> Array:
        """Whether this problem has any. An environment with room for results holds others too."""
        return self.params.resources.results.sizes.any()

    @cached_property
    def rank(self) -> Array:
        """`[t]` HEFT's ranks."""
        return self.rows(self.params.rank)

    @cached_property
    def key_children(self) -> tuple[Array, Array]:
        """`[2, t]` each task's most critical children, and the transfer times to them."""
        child, delay = self.tables.key_children
        return self.rows(child), self.rows(delay)

    @cached_property
    def in_progress(self) -> InProgress:
        """In Dispatch, the tasks that the devices have."""
        running, queues = self.state.running[:, None], self.state.queues
        if queues is None:
            return InProgress(running, self.free[:, None])
        return InProgress(jnp.concatenate([running, queues.tasks], axis=1), queues.ends)

    @cached_property
    def has_no_work(self) -> Array:
        """`[k]` the devices that are idle. With queues, `idle` also has those with room there."""
        return self.idle & (self.state.running < 0) if self.has_queues else self.idle

    @cached_property
    def next_event(self) -> Array:
        """In Dispatch, when a task or a repair should next end; `NEVER` if none is under way."""
        is_coming = self.view.alive & ~self.has_no_work
        return least(jnp.where(is_coming, self.in_progress.end[:, 0], NEVER))

    @cached_property
    def horizon(self) -> Array:
        """The makespan that the listed tasks' paths and the devices' work make certain."""
        horizon = greatest(jnp.where(self.exists[0], self.best.path, 0))
        horizon = jnp.maximum(horizon, greatest(self.free))
        if self.params.resources:
            last = self.state.time if self.is_plan else greatest(self.state.sharing.drained)
            horizon = jnp.maximum(horizon, last)
        return horizon

    @cached_property
    def busy(self) -> Array:
        """`[d, t]` the pairs whose device cannot take the task now."""
        return ~self.at(self.has_room)

    @cached_property
    def free_there(self) -> Array:
        """`[d, t]` when each pair's device is free for it."""
        if self.shares_now:
            return jnp.where(self.busy, self.at(self.free), self.state.time)
        return self.at(self.free)

    def _listed(self, count: int) -> Array:
        """Those of highest rank, or those of the shortest jobs for the mean completion."""
        params, ready, nth = self.params, self.ready, jnp.arange(count, dtype=jnp.int32)
        if self.by_completion:
            now = jnp.float32(0) if self.is_plan else self.state.time
            is_ready = bits.contains(ready, params.position)
            if self.by_slack:
                return arrivals.needed_by_short_jobs(self.state, params, is_ready, count)
            return arrivals.of_short_jobs(self.state, params, is_ready, now, count)
        if self.is_plan:
            return take(params.order, bits.nth_member(ready, nth))
        # In Dispatch, the second half of the list goes first to tasks that suit an idle device.
        top = bits.nth_member(ready, nth[: (count + 1) // 2])
        rest = ready & ~bits.up_to(top[-1], len(ready))
        # With queues, that is one which has nothing to run after its present task.
        queues = self.state.queues
        wanting = self.idle & (queues.tasks[:, -1] < 0) if queues else self.idle
        suited = rest & bits.for_any(self.tables.suited, wanting)
        more, many = nth[: count // 2], bits.count(suited)
        others = bits.nth_member(rest & ~suited, jnp.maximum(more - many, 0))
        places = jnp.append(top, jnp.where(more < many, bits.nth_member(suited, more), others))
        return take(params.order, places)

    def _with_frugal(self, listed: Array) -> Array:
        """With the second half of a list given to tasks that free room, then to the safe order.

        When memory is tight, the tasks of highest rank would often only fill the devices.
        """
        params, outlook, order = self.params, self.outlook, self.params.resources.results.order
        first, nth = listed[: (len(listed) + 1) // 2], jnp.arange(len(listed) // 2, dtype=jnp.int32)
        others = bits.contains(self.ready, params.position)
        others &= reduce(jnp.logical_and, first[:, None] != jnp.arange(len(order)), 0)
        gained = reduce(jnp.maximum, outlook.growth + outlook.freed, 1)
        frees = reduce(jnp.logical_or, reduce(jnp.add, outlook.freed, 1) > gained)
        in_turn = take(jnp.stack([others & frees, others & ~frees], axis=1), order).T.ravel()
        places = bits.nth_member(bits.pack_bits(in_turn), nth)
        return jnp.append(first, take(order, places % len(order)))

    def _estimates(self, forbidden: Array | None) -> tuple[Array, Estimates]:
        state, params, task = self.state, self.params, self.task
        time, start = state.durations(params, task), state.earliest_starts(params, task)
        arrival = take(state.arrival, task)
        if not self.is_plan:
            view = self.view
            arrival = view.starts(arrival, jnp.where(view.on_assignment, view.time, 0))
        time, arrival, start = time.T, arrival.T, start.T
        usable = (jnp.arange(len(task)) < bits.count(self.ready)) & (time < jnp.inf)
        if params.resources:
            usable &= start < jnp.inf
        if forbidden is not None:
            usable &= ~self.rows(forbidden)
        finish = start + time
        path = finish + self.rows(self.tables.tail)
        lookahead = jnp.maximum(path, self._through_children(finish))
        cost = self.rows(params.work) * self.tables.prices[:, None]
        found = time, arrival, start, finish, path, lookahead, cost
        return usable, Estimates(*(jnp.where(usable, values, NEVER) for values in found))

    def _through_children(self, finish: Array) -> Array:
        """`[k, t]` the longest path through a key child, which may stay on the device or move."""
        child, delay = self.key_children
        time, arrival = take(self.params.times, child), take(self.state.arrival, child)
        if self.is_plan:
            start = jnp.maximum(arrival, self.free)
        else:
            time = self.view.durations(time)
            start = jnp.maximum(self.view.starts(arrival), self._from_running_parents(child))
        rest = (time + take(self.tables.tail, child)).mT  # [children, k, t]
        held = start.mT + rest
        least_rest, least_held = least(rest, 1), least(held, 1)
        away = jnp.maximum(finish + (delay + least_rest)[:, None], least_held[:, None])
        through = jnp.minimum(jnp.maximum(finish + rest, held), away)
        counts = (child != self.task) & (least_rest < jnp.inf)  # its last device may be lost
        return greatest(jnp.where(counts[:, None], through, 0), 0)

    def _from_running_parents(self, child: Array) -> Array:
        """`[children, t, k]` when the data of tasks that are running would reach each device."""
        (task, end), k = self.in_progress, len(self.free)
        key_child, delay = (take(table, jnp.maximum(task, 0)) for table in self.tables.key_children)
        awaited = jnp.where(task[..., None] >= 0, key_child, -1).reshape(k, -1)
        sent = (end[..., None] + delay).reshape(k, -1)
        feeds = awaited[..., None, None] == child  # [k, awaited there, children, t]
        arrives = greatest(jnp.where(feeds, sent[..., None, None], 0), 1)
        last = greatest(arrives, 0)
        # The running parent whose data comes last sends none to its own device.
        is_last = at_most(last, arrives)
        but_last = greatest(jnp.where(is_last, 0, arrives), 0)
        return jnp.moveaxis(jnp.where(is_last, but_last, last), 0, -1)

    def _devices(self, count: int, knows_pull: bool) -> tuple[Array, Array]:
        """Distinct devices by turns: quick and cheap, best for what lies ahead, and cheapest."""
        found, ahead = self.on_all, self.on_all.lookahead
        if knows_pull:
            ahead = ahead + self.rows(self.tables.pull) + WASTE_WEIGHT * found.cost
        criteria = found.finish + found.cost, ahead, found.finish + 4 * found.cost, found.finish
        left, picks = self.usable, []
        for turn in range(count):
            # The first pick can always start, so that Dispatch is never left with only waiting.
            among = left & self.has_room if turn == 0 else left
            picks.append(first_least(jnp.where(among, criteria[min(turn, 3)], jnp.inf), 0))
            left &= jnp.arange(len(left))[:, None] != picks[-1]
        choices = reduce(jnp.add, self.usable.astype(jnp.int32), 0)
        return jnp.stack(picks), jnp.arange(count)[:, None] < choices


def _loads(state: PlanState, params: Params) -> Array:
    """`[k]` when each device is free; if it is shared, were its work packed without holes."""
    profile: Any = state.timeline.occupancy
    resources = params.resources
    if resources is None:
        return state.free
    lengths = jnp.where(profile.ends < jnp.inf, profile.ends - profile.begins, 0)
    packed = reduce(jnp.maximum, resources.shares((lengths[..., None] * profile.use).sum(axis=1)))
    return jnp.where(reduce(jnp.maximum, resources.least) > 0, state.free, packed)


def once(function: Callable[[Decision], T]) -> Callable[[Decision], T]:
    """For what several columns need: it is worked out once for each decision."""

    @wraps(function)
    def remembered(now: Decision) -> T:
        if function not in now.memo:
            now.memo[function] = function(now)
        return now.memo[function]

    return remembered
