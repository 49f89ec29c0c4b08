"""The part of the engine for tasks that share devices: what they hold, and what still fits."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env import ops
from jaxsched.env.engine.results import LiveResults
from jaxsched.env.ops import put, take
from jaxsched.env.params import Params
from jaxsched.env.resources import Reservations, commit, offer, reserve_all, rows


class Sharing(struct.PyTreeNode):
    """Of `k` devices with `r` resources. `settle` works out the last four fields.

    Attributes:
        holding: `[n, r]` what each task holds while it is in progress.
        used: `[k, r]` the sum of that on each device, and the results there. It is above the
            capacity while tasks are queued.
        reservations: `None` unless tasks keep something.
        results: `None` unless results take room.
        shortage: `[n, k]` what `shortage_of` gives; `None` on a large graph, so read it by that.
        running: `[k]` the task that should end next on each device; -1 if it has none.
        drained: `[k]` when its last task should end.
        vacant: `[k]` without queues, the devices that run nothing, or have room for a ready task.
    """

    holding: Array
    used: Array
    reservations: Reservations | None
    results: LiveResults | None
    shortage: Array | None
    running: Array
    drained: Array
    vacant: Array

    @classmethod
    def empty(cls, params: Params) -> "Sharing":
        """With no task in progress."""
        (n, k), resources = params.times.shape, params.resources
        reservations = reserve_all(resources, params.times)
        return cls(
            holding=jnp.zeros(resources.needs.shape, jnp.int32),
            used=jnp.zeros(resources.capacity.shape, jnp.int32),
            reservations=reservations,
            results=LiveResults.empty(params, reservations) if params.results else None,
            shortage=jnp.zeros((n, k), jnp.float32),
            running=jnp.full(k, -1, jnp.int32),
            drained=jnp.zeros(k, jnp.float32),
            vacant=jnp.ones(k, bool),
        )

    def occupy(self, params: Params, task: Array, device: Array, active: Array) -> "Sharing":
        """A task takes its room on a device. Nothing changes unless `active`."""
        resources, results = params.resources, self.results
        held = take(resources.held(params.times, task), device)
        if self.reservations:
            # This is what `offer` gives where the task may go. That reads `users`, which would
            # then be copied before `commit` writes it.
            held = jnp.minimum(held, jnp.maximum(take(self.reservations.room, device), 0))
        peak = use = take(self.used, device) + held
        if results:
            peak = use = use + take(results.outlook.new, task, device)
            if self.reservations:  # a copy that comes back adds to the use in the past
                returning = take(results.outlook.returning, task, device)
                peak = jnp.maximum(use, take(self.reservations.peak, device) + returning)
        # What is over the capacity belongs to queued tasks, which hold it only when it is free.
        peak = jnp.minimum(peak, take(resources.capacity, device))
        reservations = commit(resources, self.reservations, task, device, peak, active)
        return self.replace(
            holding=put(self.holding, task, held, active),
            used=put(self.used, device, use, active),
            reservations=reservations,
            results=results and results.assign(params, reservations, task, device, use, active),
        )

    def vacate(self, task: Array, device: Array, active: Array) -> "Sharing":
        """A task gives its needs back. Nothing changes unless `active`."""
        there = active & (jnp.arange(len(self.used)) == device)
        return self.replace(used=self.used - there[:, None] * take(self.holding, task))

    def abort(self, params: Params, aborted: Array) -> "Sharing":
        """The `[n]` `aborted` tasks have to run again."""
        if self.results is None:
            return self

        def look_again(_: Array, results: LiveResults) -> LiveResults:
            return results.abort(params, self.reservations, aborted)

        # This reads all results, and most events abort nothing. So it runs once, or not at all.
        return self.replace(results=ops.loop(lambda *_: aborted.any(), look_again, self.results, 1))

    def use_at(self, params: Params, device: Array, ends: Array) -> Callable[[Array], Array]:
        """A function from a moment to the `[k, r]` use then, if nothing more is assigned.

        Args:
            device: `[n]` where the tasks in progress are.
            ends: `[n]` when those end; for the others, before any moment that is asked for.
        """
        on_device = device[:, None] == jnp.arange(len(self.used))
        results_at = self.results.held_at(params, ends) if self.results else lambda _: 0

        def use(moment: Array) -> Array:
            there = on_device & (ends > moment)[:, None]
            needs = jnp.where(there[..., None], self.holding[:, None], 0).sum(axis=0)
            return needs + results_at(moment)

        return use

    def shortage_of(self, params: Params, tasks: Array | None = None) -> Array:
        """`[..., k]` the share of `used` that must come free before some tasks, or each, would fit.

        It is 0 where a task fits now, and `inf` where it may not go at all.
        """
        if self.shortage is not None:
            return rows(self.shortage, tasks)
        spare, allowed = self.margins(params, tasks)
        excess = jnp.maximum(self.used - spare, 0) / jnp.maximum(self.used, 1)
        return jnp.where(allowed, ops.reduce(jnp.maximum, excess), jnp.inf)

    def margins(
        self, params: Params, tasks: Array | None, may_queue: bool = False
    ) -> tuple[Array, Array]:
        """`[..., k, r]` the most that others may use beside a task, and `[..., k]` where it may go.

        That is for some tasks, or each, to start at once; or if they `may_queue`, to be assigned.
        """
        held, room, allowed = offer(params.resources, params.times, self.reservations, tasks)
        spare, allowed = room - held, allowed & (rows(params.times, tasks) < jnp.inf)
        if self.results:
            # Amounts are rounded up, which must not keep the safe order's next task from running.
            outlook = self.results.outlook
            spare = jnp.maximum(spare - rows(outlook.new, tasks), outlook.stored)
            allowed = rows(outlook.allowed, tasks)
        if may_queue:
            spare = jnp.where(params.resources.stores, spare, jnp.iinfo(jnp.int32).max)
        return spare, allowed

    def excess(self, params: Params, device: Array) -> Array:
        """`[r]` how much must come free on a device before its last queued task has its turn."""
        over = self.used - params.resources.capacity
        return take(jnp.where(params.resources.stores, 0, over), device)
