"""What every action space records, and how an assignment reaches a task's children."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env import bits, ops
from jaxsched.env.params import Params
from jaxsched.env.resources import rows
from jaxsched.env.step import Observation


class State(struct.PyTreeNode):
    """An episode so far. Times are in units of `params.scale`.

    Attributes:
        key: the episode's random key.
        device: `[n]` each task's device; -1 while it is unassigned.
        start: `[n]` when each assigned task starts.
        finish: `[n]` when each assigned task finishes.
        pending: `[n]` how many of each task's parents are unassigned.
        arrival: `[n, k]` when the data of each task's assigned parents reaches each device.
        ready: `[n / 32]` the tasks that may be assigned now, as bits by `params.position`.
        free: `[k]` when each device's last task finishes.
        assigned: how many tasks have a device.
        time: Dispatch's clock; for Plan and Affinity, the makespan so far.
        done: whether the episode is over.
        scale: `params.scale`, so that a finished state tells its times by itself.
    """

    key: Array
    device: Array
    start: Array
    finish: Array
    pending: Array
    arrival: Array
    ready: Array
    free: Array
    assigned: Array
    time: Array
    done: Array
    scale: Array

    @property
    def idle(self) -> Array:
        """`[k]` the devices that may take a task, if they are real."""
        return jnp.ones(self.free.shape, bool)

    @property
    def can_wait(self) -> Array:
        """Whether action 0 is legal."""
        return self.done

    @property
    def has_failed(self) -> Array:
        """Whether the episode is over because no device is left for some task."""
        return jnp.bool_(False)

    @property
    def has_begun(self) -> Array | bool:
        """False only before the first step, and only if that could change the objective."""
        return True

    @property
    def ends(self) -> Array:
        """`[n]` how far each task has taken its job's completion so far."""
        return self.finish

    def admits(self, params: Params, tasks: Array | None = None) -> Array:
        """`[..., k]` the devices that could take some tasks, or each task, if it were ready."""
        return self.idle & (rows(params.times, tasks) < jnp.inf)

    def startable(self, params: Params) -> Array:
        """`[k, n / 32]` the tasks that each device may be given now, as bits like `ready`."""
        if params.resources:
            return self.ready & bits.pack_bits(self.admits(params, params.order).T)
        return jnp.where(self.idle[:, None], self.ready & params.runnable, 0)

    def count_startable(self, params: Params) -> Array:
        """`[k]` how many tasks each device may be given now."""
        if params.resources:
            return bits.count(self.startable(params))
        return bits.count(self.ready & params.runnable) * self.idle

    def durations(self, params: Params, tasks: Array) -> Array:
        """`[..., k]` how long some tasks should take on each device; `inf` where one cannot run."""
        return ops.take(params.times, tasks)

    def earliest_starts(self, params: Params, tasks: Array) -> Array:
        """`[..., k]` when some ready tasks could start on each device, busy ones included.

        It is `inf` where a task will find no room, and an estimate under noise.
        """
        raise NotImplementedError

    def earliest_finishes(self, params: Params, tasks: Array) -> Array:
        """`[..., k]` `earliest_starts` plus `durations`."""
        return self.earliest_starts(params, tasks) + self.durations(params, tasks)

    def progress(self, params: Params) -> Array:
        """`[n + k]` the state vector."""
        raise NotImplementedError

    def speed(self, params: Params) -> Array:
        """`[k]` as in `Observation`."""
        return params.device_mask.astype(jnp.float32)


S = TypeVar("S", bound=State)
# Told some children of a task, and which of them have no parent pending any more.
Release = Callable[[S, ops.Children, Array], S]


def initial_fields(key: Array, params: Params) -> dict[str, Any]:
    """The fields of a `State` in which nothing is assigned."""
    n, k = params.times.shape
    roots = ops.take(params.num_parents == 0, params.order) & params.task_mask
    return {
        "key": key,
        "device": jnp.full(n, -1, jnp.int32),
        "start": jnp.zeros(n, jnp.float32),
        "finish": jnp.zeros(n, jnp.float32),
        "pending": jnp.asarray(params.num_parents),
        "arrival": jnp.zeros((n, k), jnp.float32),
        "ready": bits.pack_bits(roots),
        "free": jnp.zeros(k, jnp.float32),
        "assigned": jnp.int32(0),
        "time": jnp.float32(0),
        "done": jnp.bool_(False),
        "scale": jnp.asarray(params.scale),
    }


def mean_completion(state: State, params: Params) -> Array:
    """So far. That of a failed episode is above any that could be reached."""
    return jnp.where(state.has_failed, state.time, params.jobs.mean_completion(state.ends))


def ready_tasks(state: State, params: Params) -> Array:
    """`[n]` which tasks may be assigned now."""
    return bits.contains(state.ready, params.position)


def observation(state: State, params: Params) -> Observation:
    """What an agent may see of a state."""
    return Observation(
        progress=state.progress(params),
        ready=ready_tasks(state, params),
        idle=state.idle & params.device_mask,
        can_wait=state.can_wait,
        device_class=params.device_class,
        time=state.time * params.scale,
        features=jnp.zeros(0, jnp.float32),
        speed=state.speed(params),
    )


def only(task: Array, params: Params, active: Array) -> Array:
    """The set that holds `task` alone; the empty one unless `active`."""
    return bits.only(ops.take(params.position, task), params.runnable.shape[1], active)


def assign(
    state: S,
    params: Params,
    task: Array,
    device: Array,
    start: Array,
    finish: Array,
    active: Array,
    release: Release[S],
) -> S:
    """Record an assignment and `send` its data on. Nothing changes unless `active`."""
    state = state.replace(
        device=ops.put(state.device, task, device, active),
        start=ops.put(state.start, task, start, active),
        finish=ops.put(state.finish, task, finish, active),
        ready=state.ready & ~only(task, params, active),
        assigned=state.assigned + active,
    )
    return send(state, params, task, device, finish, active, release)


def make_ready(params: Params) -> Release[S]:
    """A `release` under which a child is ready as soon as all its data is sent."""

    def release(state: S, children: ops.Children, freed: Array) -> S:
        places, ready = children.read(params.position), state.ready
        if children.spans_all_tasks:  # building the set anew then takes one kernel fewer
            freed = (state.pending == 0) & (state.device < 0) & params.task_mask
            ready = jnp.zeros_like(ready)
        added = jnp.where(freed, bits.bit_of(places), 0)
        return state.replace(ready=ops.add_at(ready, bits.word_of(places), added))

    return release


def send(
    state: S,
    params: Params,
    task: Array,
    device: Array,
    leaves: Array,
    active: Array,
    release: Release[S],
) -> S:
    """Send a task's data from `device` to its children, at the moment `leaves`."""
    sent, slowness = leaves + ops.take(params.latency, device), ops.take(params.slowness, device)

    def receive(state: S, children: ops.Children) -> S:
        state = state.replace(
            pending=children.add(state.pending, -1),
            arrival=children.max(state.arrival, sent + children.data[:, None] * slowness),
        )
        return release(state, children, children.real & (children.read(state.pending) == 0))

    return ops.for_children(params, task, active, receive, state)
