"""Dispatch: give ready tasks to idle devices while the graph runs.

A task's finish is worked out when it is assigned, and each child is then parked behind the
device that runs its last parent. The next moment with a choice follows from that in closed form,
so a step has no loop over events. Under noise it does not, and `events.py` takes over.
With resources or jobs, `sharing_events.py` does.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.env import bits, ops
from jaxsched.env.dynamics import events, sharing_events
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.dynamics.pairs import PairActions
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.params import TIE, Params
from jaxsched.env.state import State, assign, initial_fields, observation
from jaxsched.env.step import Observation
from jaxsched.env.times import from_bits, to_bits
from jaxsched.problem.noise import Transfers

EPSILON = 1e-3


class DispatchState(State):
    """Adds what the devices are doing.

    Attributes:
        running: `[k]` each device's task; -1 when it is idle.
        last_parent: `[n]` the assigned parent that finishes last; -1 before there is one.
        parked: `[k, n / 32]` the tasks that become ready when each device finishes, as bits.
        unlocks: `[k, k / 32]` the devices that can run a task parked behind each, as bits.
    """

    running: Array
    last_parent: Array
    parked: Array
    unlocks: Array

    @property
    def idle(self) -> Array:
        return self.running < 0

    @property
    def can_wait(self) -> Array:
        return self.done | (ops.reduce(jnp.maximum, self.running) >= 0)


RunState = DispatchState | LiveState


@dataclass(frozen=True)
class Dispatch(PairActions):
    transfers: Transfers
    max_failures: int
    resources: bool
    arrivals: bool

    @property
    def max_steps(self) -> int:
        """A failure can add an assignment and two waits, and a release a wait.

        Where tasks share a device, each that a failure ends needs another assignment.
        """
        a_failure = 2 + (self.tasks if self.resources else 1)
        return (2 + self.arrivals) * self.tasks + a_failure * self.max_failures

    def reset(self, key: Array, params: Params) -> RunState:
        if not params.is_plain:
            return sharing_events.initial(key, params, self.transfers, self.max_failures)
        if params.noise is None and self.transfers == "on_finish":
            return initial(key, params)
        return events.initial(key, params, self.transfers, self.max_failures)

    def act(
        self, state: RunState, params: Params, task: Array, device: Array, wait: Array
    ) -> RunState:
        if isinstance(state, SharingState):
            return sharing_events.act(state, params, task, device, wait)
        if isinstance(state, LiveState):
            return events.act(state, params, task, device, wait)
        return act(state, params, task, device, wait)

    def observe(self, state: RunState, params: Params) -> Observation:
        return observation(state, params, progress(state, params))


def initial(key: Array, params: Params) -> DispatchState:
    n, k = params.times.shape
    return DispatchState(
        **initial_fields(key, params),
        running=jnp.full(k, -1, jnp.int32),
        last_parent=jnp.full(n, -1, jnp.int32),
        parked=jnp.zeros((k, bits.word_count(n)), jnp.uint32),
        unlocks=jnp.zeros((k, bits.word_count(k)), jnp.uint32),
    )


def act(
    state: DispatchState, params: Params, task: Array, device: Array, wait: Array
) -> DispatchState:
    """Take a legal action, and move on to the next moment at which a task can be assigned."""
    active = ~wait
    start = jnp.maximum(ops.take(state.arrival, task, device), state.time)
    start, finish = ops.materialize((start, start + ops.take(params.times, task, device)))
    chosen = active & (jnp.arange(len(state.free)) == device)
    state = state.replace(
        running=jnp.where(chosen, task, state.running), free=jnp.where(chosen, finish, state.free)
    )

    def park(state: DispatchState, children: ops.Children, freed: Array) -> DispatchState:
        other, k = children.read(state.last_parent), len(state.free)
        devices = jnp.arange(k, dtype=jnp.int32)
        # A parent that is no longer running finished before this one starts.
        later = (other[:, None] == state.running) & (state.free > finish)
        elsewhere = ops.reduce(jnp.minimum, jnp.where(later, devices, k))
        behind = jnp.where(freed, jnp.where(elsewhere < k, elsewhere, device), k)
        place = children.read(params.position)
        word = behind * state.parked.shape[1] + bits.word_of(place)
        parked = ops.add_at(state.parked.ravel(), word, bits.bit_of(place))
        usable = bits.pack_bits(children.read(params.times) < jnp.inf)[:, None]
        there = (behind[:, None] == devices)[..., None]
        return state.replace(
            last_parent=children.set(state.last_parent, jnp.where(elsewhere < k, other, task)),
            parked=parked.reshape(state.parked.shape),
            unlocks=state.unlocks | jnp.bitwise_or.reduce(jnp.where(there, usable, 0)),
        )

    return _advance(assign(state, params, task, device, start, finish, active, park), params, wait)


def _advance(state: DispatchState, params: Params, wait: Array) -> DispatchState:
    # Flags are words of all ones or all zeros, and times are their bits, which sort alike. The CPU
    # backend would turn each `where` into a branch that is mispredicted half the time.
    free, never = to_bits(state.free), to_bits(jnp.float32(jnp.inf))
    idle = state.running >> 31
    shared = ops.reduce(jnp.bitwise_or, state.ready & params.runnable).astype(jnp.int32)
    has_work = (shared | -shared) >> 31
    moves = wait | (ops.reduce(jnp.minimum, has_work & idle) == 0)
    # A choice arises when a device is free and has work: work that is ready, or parked work.
    columns = np.arange(len(free), dtype=np.uint32)
    words = jnp.repeat(state.unlocks, bits.WORD, axis=1)[:, : len(free)]
    locked = (words >> columns % bits.WORD & 1).astype(jnp.int32) - 1
    work_at = jnp.maximum(free[:, None], locked & never) & ~has_work
    choice_at = ops.reduce(jnp.minimum, ops.reduce(jnp.minimum, jnp.maximum(work_at, free)))
    first_event = ops.reduce(jnp.minimum, jnp.maximum(free, idle & never))
    # With no choice left, `until` is infinite and every running task finishes.
    until = to_bits(from_bits(jnp.maximum(choice_at, first_event)) * (1 + TIE))
    ends = ~idle & ~((jnp.where(moves, until, -1) - free) >> 31)
    running, freed = state.running | ends, ends.astype(jnp.uint32)[:, None]
    return state.replace(
        running=running,
        time=jnp.maximum(from_bits(ops.reduce(jnp.maximum, free & ends)), state.time),
        ready=state.ready | ops.reduce(jnp.bitwise_or, state.parked & freed, 0),
        parked=state.parked & ~freed,
        unlocks=state.unlocks & ~freed,
        done=(state.assigned == params.num_tasks) & (ops.reduce(jnp.maximum, running) < 0),
    )


def progress(state: RunState, params: Params) -> Array:
    """`[n + k]` the state vector: how far each task is, and how much each device has left."""

    def share(task: Array, expected: Array) -> Array:
        elapsed = state.time - ops.take(state.start, task)
        return jnp.clip(elapsed / jnp.where(expected > 0, expected, jnp.inf), EPSILON, 1 - EPSILON)

    n, busy, task = len(state.device), state.running >= 0, jnp.maximum(state.running, 0)
    nearest = share(task, ops.take_along(params.times.T, task))
    down = params.device_mask & ~state.idle
    if isinstance(state, SharingState):
        own = share(jnp.arange(n), ops.take_along(params.times, jnp.maximum(state.device, 0)))
        running = jnp.where(state.in_progress, own, 0)
    else:
        running = ops.max_at(jnp.zeros(n, jnp.float32), jnp.where(busy, task, n), nearest)
    tasks = jnp.where(running > 0, running, state.device >= 0)
    return jnp.concatenate([tasks, jnp.where(busy, 1 - nearest, down)])
