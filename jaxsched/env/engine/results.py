"""The part of the engine for results. `host/live_results.py` is the NumPy twin."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.lookahead import (
    ABORTED,
    FIRST_TURN,
    PLACED,
    Outlook,
    Spans,
    look_ahead,
    total_size,
)
from jaxsched.env.ops import max_at, put, reduce, take
from jaxsched.env.params import Params
from jaxsched.env.resources import Reservations


class LiveResults(struct.PyTreeNode):
    """Where the `m` results are, and which tasks have room to make more.

    A task that a failure ends keeps its results' room, and goes first in the safe order.

    Attributes:
        device: `[n]` each task's latest device, or until it has had one, its reserved device.
        nth: `[n]` counts the assignments up to each task's latest; 0 before its first.
        use_since: `[m + 1, k, r]` for a copy that a device has dropped, its greatest use since.
    """

    device: Array
    nth: Array
    use_since: Array
    spans: Spans
    outlook: Outlook

    @classmethod
    def empty(cls, params: Params, reservations: Reservations | None) -> "LiveResults":
        """With no task assigned."""
        resources = params.resources
        results, device = resources.results, jnp.asarray(resources.reserved)
        turn, nth = results.position + FIRST_TURN, jnp.zeros_like(device)
        use_since = jnp.zeros((len(results.sizes), *resources.capacity.shape), jnp.int32)
        spans = Spans.of(resources, device, turn)
        return _looking_ahead(params, reservations, (device, turn, nth), spans, use_since)

    def assign(
        self,
        params: Params,
        reservations: Reservations | None,
        task: Array,
        device: Array,
        use: Array,
        active: Array,
    ) -> "LiveResults":
        """A task takes a device, whose use reaches `[r]` `use`. No change unless `active`."""
        devices = put(self.device, task, device, active)
        turn = put(self.outlook.turn, task, PLACED, active)
        nth = put(self.nth, task, self.nth.max() + 1, active)
        spans, results = Spans.of(params.resources, devices, turn), params.resources.results
        # A copy lasts from its first reader to its last, so one that comes back adds to past use.
        since = jnp.maximum(self.use_since + take(self.outlook.returning, task, device), use)
        touched = jnp.where(results.task == task, results.result, len(results.sizes))
        is_touched = max_at(jnp.zeros_like(results.producer), touched, 1) > 0
        since *= ((self.spans.last == PLACED) & ~is_touched[:, None])[..., None]
        there = active & (jnp.arange(params.times.shape[1]) == device)
        since = jnp.where(there[:, None], since, self.use_since)
        return _looking_ahead(params, reservations, (devices, turn, nth), spans, since)

    def abort(
        self, params: Params, reservations: Reservations | None, aborted: Array
    ) -> "LiveResults":
        """The `[n]` `aborted` tasks have to run again."""
        turn = jnp.where(aborted, ABORTED, self.outlook.turn)
        spans, progress = (
            Spans.of(params.resources, self.device, turn),
            (self.device, turn, self.nth),
        )
        return _looking_ahead(params, reservations, progress, spans, self.use_since)

    def held_at(self, params: Params, ends: Array) -> Callable[[Array], Array]:
        """A function from a moment to the `[k, r]` results on the devices, if nothing is assigned.

        `ends` is `[n]` when each task in progress ends, and below any moment for the others.
        """
        results, k = params.resources.results, params.times.shape[1]
        slot = results.result * k + take(self.device, results.task)
        never = jnp.full(len(results.sizes) * k, -jnp.inf, jnp.float32)
        until = max_at(never, slot, take(ends, results.task)).reshape(-1, k)
        until = jnp.where(self.spans.is_made, reduce(jnp.maximum, until)[:, None], until)
        return lambda moment: total_size(params.resources, self.spans.is_open | (until > moment))


def _looking_ahead(
    params: Params,
    reservations: Reservations | None,
    progress: tuple[Array, Array, Array],
    spans: Spans,
    use_since: Array,
) -> LiveResults:
    device, turn, nth = progress
    # Of several aborted tasks, the one that started last was given room beside the others.
    waits = jnp.where(turn == PLACED, len(turn) + FIRST_TURN, turn)
    next_task = jnp.where(turn == ABORTED, -nth, waits).argmin().astype(jnp.int32)
    known = params.resources, params.times, reservations, (device, turn, next_task)
    return LiveResults(device, nth, use_since, spans, look_ahead(*known, spans, use_since))
