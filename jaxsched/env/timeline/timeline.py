"""The placement rule: a task goes into the earliest span that has room for it on its device."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.ops import materialize, reduce, take
from jaxsched.env.ops.times import index_of_least
from jaxsched.env.resources import Reservations, Resources, commit, offer
from jaxsched.env.timeline.gaps import Gaps
from jaxsched.env.timeline.holdings import Holdings
from jaxsched.env.timeline.profile import Profile, most_segments
from jaxsched.env.timeline.segments import Segments

SEGMENTS_A_GAP = 32  # of a profile, for each of `max_gaps`
SEGMENTS_WHEN_APPENDING = 1024
# `Gaps`, `Profile` or `Segments`. Their methods agree, but `Gaps` gets `None` for all amounts.
Occupancy = Any


class Tasks(Protocol):
    """The part of `Params` that says what room tasks take."""

    @property
    def times(self) -> Array: ...
    @property
    def resources(self) -> Resources | None: ...


class Offer(NamedTuple):
    """What tasks ask of each device. Without resources, every field is `None`.

    Attributes:
        held: `[..., k, r]` their needs.
        most: `[..., k, r]` the most that others may use beside them.
        allowed: `[..., k]` where what they keep has room.
        most_after: `[..., k, r]` with results, the most that others may use at any time after
            their start, since nobody knows yet when their results will be freed.
        earliest: `[..., k]` when the copies that they share with placed tasks have come.
        fits: `[..., k]` where their results have room once all placed tasks are over.
    """

    held: Any = None
    most: Any = None
    allowed: Any = None
    most_after: Any = None
    earliest: Any = None
    fits: Any = None


class Timeline(struct.PyTreeNode):
    """`k` devices, with the tasks that have been placed on them.

    Attributes:
        free: `[k]` when each device's last task finishes.
        occupancy: what happens before that: `Gaps` where devices run one task at a time, and a
            `Profile` or `Segments` of their use where tasks share them.
        reservations: `None` unless tasks keep something.
        latest_start: `[k]`, if tasks that share a device are only appended; otherwise `None`.
        holdings: `None` unless results take room. Dead ends are then the caller's business.
    """

    free: Array
    occupancy: Occupancy
    reservations: Reservations | None = None
    latest_start: Array | None = None
    holdings: Holdings | None = None

    @classmethod
    def empty(
        cls,
        tasks: Tasks,
        max_gaps: int,
        reservations: Reservations | None = None,
        occupancy: Occupancy | None = None,
        holdings: Holdings | None = None,
    ) -> "Timeline":
        """Devices with nothing placed, which each remember `max_gaps` gaps. With 0, it appends."""
        (n, k), resources = tasks.times.shape, tasks.resources
        free = jnp.zeros(k, jnp.float32)
        if resources is None:  # a placement leaves at most one more gap
            return cls(free, occupancy or Gaps.empty(k, min(max_gaps, n)))
        segments = SEGMENTS_A_GAP * max_gaps or SEGMENTS_WHEN_APPENDING
        profile = occupancy or Profile.empty(k, min(segments, most_segments(resources)), resources)
        return cls(free, profile, reservations, None if max_gaps else free, holdings)

    def starts(self, tasks: Tasks, task: Array, arrival: Array, times: Array) -> Array:
        """`[..., k]` when some tasks would start on each device; `inf` where one finds no room.

        Args:
            task: `[...]` their indices.
            arrival: `[..., k]` when their inputs are on each device.
            times: `[..., k]` how long they would take there.
        """
        asked = self._offer(tasks, task)
        ready = self._ready(self._with_room_for_results(arrival, asked), times)
        starts = self.occupancy.earliest_fit(self.free, ready, times, asked.most)
        return starts if asked.allowed is None else jnp.where(asked.allowed, starts, jnp.inf)

    def place(
        self, tasks: Tasks, task: Array, device: Array, arrival: Array, time: Array, active: Array
    ) -> tuple["Timeline", Array]:
        """With a task on a device that admits it, and its start. Nothing changes unless `active`.

        `arrival` and `time` are the task's on that device.
        """
        asked = self._offer(tasks, task)
        if self.holdings:
            arrival = take(self._with_room_for_results(arrival, asked), device)
        arrival, time, free = materialize((arrival, time, take(self.free, device)))
        own, ready = self.occupancy.of(device), self._ready(arrival, time, device)
        most = None if asked.most is None else take(asked.most, device)
        start = own.earliest_fit(free, ready, time, most)
        return self._occupy(tasks, task, device, free, (start,), time, asked.held, active)[0], start

    def place_best(
        self,
        tasks: Tasks,
        task: Array,
        arrival: Array,
        times: Array,
        penalty: Array,
        overfill_penalty: Array | float = jnp.inf,
    ) -> tuple["Timeline", Array, Array]:
        """With a task where its finish plus the `[k]` penalty is least; that device; and its start.

        A task that no device admits starts at `inf`, and takes no room. With results, it may
        go there at `overfill_penalty`, and the excess is added to `holdings.overfill`.
        """
        asked = self._offer(tasks, task)
        allowed = asked.allowed
        if self.holdings:
            penalty += jnp.where(allowed & asked.fits, 0, overfill_penalty)
        elif allowed is not None:
            penalty = jnp.where(allowed, penalty, jnp.inf)
        if isinstance(self.occupancy, Segments):
            ready = jnp.maximum(arrival, asked.earliest) if self.holdings else arrival
            device, fit = self.occupancy.best_fit(
                self._ready(ready, times), times, asked.most, penalty, asked.most_after
            )
        else:
            ready = self._ready(self._with_room_for_results(arrival, asked), times)
            starts = self.occupancy.earliest_fit(self.free, ready, times, asked.most)
            device = index_of_least(starts + times + penalty)
            fit = (take(starts, device),)
        time, free = take(times, device), take(self.free, device)
        placed = True if allowed is None else time + take(penalty, device) < jnp.inf
        after, peak = self._occupy(tasks, task, device, free, fit, time, asked.held, placed)
        if held := after.holdings:
            excess = after._excess(tasks, task, device, peak)
            after = after.replace(holdings=held.replace(overfill=held.overfill + excess))
        return after, device, jnp.where(placed, fit[0], jnp.inf)

    def _excess(self, tasks: Tasks, task: Array, device: Array, peak: Array) -> Array:
        """By what share a device is too full, now that a task has taken its use to `[r]` `peak`."""
        assert tasks.resources
        room = capacity = take(tasks.resources.capacity, device)
        if self.reservations:  # what is kept takes room at all times, the past included
            needs = take(tasks.resources.held(tasks.times, task), device)
            room, peak = take(self.reservations.room, device), take(self.reservations.peak, device)
            peak = jnp.maximum(peak, needs)
        return (jnp.maximum(peak - room, 0) / jnp.maximum(capacity, 1)).max()

    def _offer(self, tasks: Tasks, task: Array) -> Offer:
        if tasks.resources is None:
            return Offer()
        held, room, allowed = offer(tasks.resources, tasks.times, self.reservations, task)
        if self.holdings is None:
            return Offer(held, room - held, allowed)
        (new, earliest), stored = self.holdings.demand(tasks.resources, task), self.holdings.stored
        fits = reduce(jnp.logical_and, stored + new + held <= room)
        # Amounts are rounded up, which must not keep the safe order's next task from running alone.
        most, most_after = jnp.maximum(room - new - held, stored), jnp.maximum(room - new, stored)
        return Offer(held, most, allowed, most_after, earliest, fits)

    def _with_room_for_results(self, arrival: Array, asked: Offer) -> Array:
        if self.holdings is None:
            return arrival
        has_room = jnp.maximum(asked.earliest, self.occupancy.clear_from(asked.most_after))
        return jnp.maximum(arrival, has_room)

    def _ready(self, arrival: Array, time: Array, device: Array | None = None) -> Array:
        if self.latest_start is None:
            return arrival
        latest = self.latest_start if device is None else take(self.latest_start, device)
        return jnp.where(time > 0, jnp.maximum(arrival, latest), arrival)

    def _occupy(
        self,
        tasks: Tasks,
        task: Array,
        device: Array,
        free: Array,
        fit: tuple[Array, ...],
        time: Array,
        held: Array | None,
        active: Array | bool,
    ) -> tuple["Timeline", Array]:
        """Also `[r]` the greatest use of the device at the times that got more."""
        takes_room, own = active & (time > 0), None if held is None else take(held, device)
        occupancy, peak = self.occupancy.occupy(device, free, fit, time, own, takes_room)
        if holdings := self.holdings:
            assert tasks.resources
            holdings, (occupancy, peak) = holdings.place(
                tasks.resources, (occupancy, peak), task, device, (fit[0], fit[0] + time), active
            )
        there = takes_room & (jnp.arange(len(self.free)) == device)
        return Timeline(
            jnp.where(there, jnp.maximum(free, fit[0] + time), self.free),
            occupancy,
            commit(tasks.resources, self.reservations, task, device, peak, active),
            None if self.latest_start is None else jnp.where(there, fit[0], self.latest_start),
            holdings,
        ), peak
