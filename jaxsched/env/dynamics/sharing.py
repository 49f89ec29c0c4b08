"""What a scheduler knows when tasks share devices or wait for a release: the twin of `live.py`.

Any number of tasks may end at once here, so each event marks its tasks, and `settle` works out all
that follows. A step therefore costs as much as the graph is large.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits, ops
from jaxsched.env.dynamics import live
from jaxsched.env.dynamics.live import LOST, UNDER_REPAIR, UP, LiveState
from jaxsched.env.noise import speeds
from jaxsched.env.ops import put, take
from jaxsched.env.params import Params
from jaxsched.env.resources import Ledger, move, offer, open_ledger, rows, with_peak


class SharingState(LiveState):
    """Dispatch with resources or jobs. `running` and `free` speak of a device's next task to end.

    Attributes:
        stepped: whether any action has been taken.
        over: `[n]` the finished tasks.
        holding: `[n, r]` what each task in progress holds.
        used: `[k, r]` the sum of that on each device.
        shortage: `[n, k]` the share of `used` that must come free before a task fits: 0 if it
            fits now, and `inf` if it may not go there at all.
        drained: `[k]` an estimate of when each device's last task ends.
        vacant: `[k]` the devices that run nothing, or have room for a ready task.
    """

    stepped: Any = None
    over: Any = None
    holding: Any = None
    used: Any = None
    shortage: Any = None
    drained: Any = None
    vacant: Any = None
    ledger: Ledger | None = None

    @property
    def idle(self) -> Array:
        return self.vacant & (self.status == UP)

    @property
    def in_progress(self) -> Array:
        """`[n]` the tasks that are assigned and not finished."""
        return (self.device >= 0) & ~self.over

    @property
    def has_begun(self) -> Array:
        return self.stepped

    @property
    def ends(self) -> Array:
        return jnp.where(self.over, self.finish, self.time)

    def admits(self, params: Params, tasks: Array | None = None) -> Array:
        return (rows(self.shortage, tasks) == 0) & (self.status == UP)

    def startable(self, params: Params) -> Array:
        return self.ready & bits.pack_bits(self.admits(params, params.order).T)

    def free_for(self, tasks: Array) -> Array:
        """`[..., k]` an estimate of when each device has room for some tasks."""
        shortage = take(self.shortage, tasks)
        later = self.free + jnp.minimum(shortage, 1) * (self.drained - self.free)
        at_once = (shortage == 0) & (self.status == UP)
        return jnp.where(at_once, self.time, jnp.where(shortage < jnp.inf, later, jnp.inf))


def initial(
    key: Array, params: Params, cv: Any, on_assignment: Any, repair_time: Any = 0.0
) -> SharingState:
    resources = params.limits
    state = SharingState(
        **vars(live.initial(key, params, cv, on_assignment, repair_time)),
        stepped=jnp.bool_(False),
        over=jnp.zeros(len(resources.needs), bool),
        holding=jnp.zeros(resources.needs.shape, jnp.int32),
        ledger=open_ledger(resources, params.times),
    )
    return settle(state, params)


def assign(
    state: SharingState, params: Params, task: Array, device: Array, active: Array
) -> SharingState:
    """Give a ready task to a device with room. Nothing changes unless `active`."""
    held, ledger = (
        take(offer(params.limits, params.times, state.ledger, task)[0], device),
        state.ledger,
    )
    if ledger is not None:
        ledger = move(params.limits, ledger, task, device, active)
        ledger = with_peak(ledger, device, take(state.used, device) + held, active)
    state = live.assign(state, params, task, device, active)
    return state.replace(holding=put(state.holding, task, held, active), ledger=ledger)


def finish(state: SharingState, params: Params, ended: Array, moment: Array) -> SharingState:
    """The `[n]` `ended` tasks are over, at a `moment` for all or one for each."""
    state = state.replace(over=state.over | ended, finish=jnp.where(ended, moment, state.finish))
    # Of several that end on one device, the last tells of its speed.
    there = ended & (state.device == jnp.arange(len(state.free))[:, None])
    last = jnp.where(there, state.finish, -1).argmax(axis=1)
    mean, end = ops.take_along(params.times.T, last), take(state.finish, last)
    learnt = jax.vmap(speeds.observe)(
        state.belief, (end - take(state.start, last)) / mean, state.cv
    )
    telling = there.any(axis=1) & (mean > live.CLOCK_ROUNDING * end)
    return state.replace(belief=jnp.where(telling[:, None], learnt, state.belief))


def fail(state: SharingState, device: Array, for_good: Array, active: Array) -> SharingState:
    """`device` goes down now, and its tasks are ready again."""
    aborted = active & state.in_progress & (state.device == device)
    there = active & (jnp.arange(len(state.free)) == device)
    return state.replace(
        device=jnp.where(aborted, -1, state.device),
        assigned=state.assigned - aborted.sum(dtype=jnp.int32),
        status=jnp.where(there, jnp.where(for_good, LOST, UNDER_REPAIR), state.status),
    )


def settle(state: SharingState, params: Params) -> SharingState:
    """Bring all that follows from the tasks' devices and ends up to the clock."""
    (n, k), busy = params.times.shape, state.in_progress
    sent = params.edge_mask & take(state.over, params.source)
    sender = jnp.maximum(take(state.device, params.source), 0)
    leaves = jnp.where(state.on_assignment, 0, take(state.finish, params.source))[:, None]
    arrives = leaves + take(params.latency, sender)
    arrives += params.data[:, None] * take(params.slowness, sender)
    receiver = jnp.where(sent, params.target, n)
    arrival = jax.vmap(ops.max_at, (None, None, 1), 1)(jnp.zeros(n, jnp.float32), receiver, arrives)
    pending = ops.add_at(jnp.asarray(params.num_parents), receiver, -1)
    ready = (pending == 0) & (state.device < 0) & params.task_mask & (params.release <= state.time)

    there = busy[:, None] & (state.device[:, None] == jnp.arange(k))
    used = jnp.where(there[..., None], state.holding[:, None], 0).sum(axis=0)
    spare, allowed = margins(state, params)
    short = ops.reduce(jnp.maximum, jnp.maximum(used - spare, 0) / jnp.maximum(used, 1))
    shortage = jnp.where(allowed, short, jnp.inf)
    ends = state.start[:, None] + params.times * state.slowness
    state = state.replace(
        pending=pending,
        arrival=arrival,
        ready=bits.pack_bits(take(ready, params.order)),
        used=used,
        shortage=shortage,
        running=jnp.where(there.any(axis=0), jnp.where(there, ends, jnp.inf).argmin(axis=0), -1),
        vacant=~there.any(axis=0) | (ready[:, None] & (shortage == 0)).any(axis=0),
    )
    state = live.estimate(state, params)
    last = jnp.maximum(jnp.where(there, ends, 0).max(axis=0), state.free)
    return state.replace(drained=jnp.where(there.sum(axis=0) > 1, last, state.free))


def margins(state: SharingState, params: Params) -> tuple[Array, Array]:
    """`[n, k, r]` the most that others may use beside a task, and `[n, k]` where it may go."""
    held, room, allowed = offer(params.limits, params.times, state.ledger, None)
    return room - held, allowed & params.eligible
