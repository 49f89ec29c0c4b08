"""An online rule inside a real runtime: report each event, and start what it answers."""

import time as clock
from functools import partial
from math import inf, isfinite
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsched.agent.policy import Policy
from jaxsched.env.core import Env
from jaxsched.env.dynamics import live, sharing
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.ops import on_platform
from jaxsched.env.params import Params
from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import suggestion
from jaxsched.problem.jobs import objective_name
from jaxsched.problem.noise import Noise
from jaxsched.solvers.online.choice import online_rule
from jaxsched.solvers.online.rule import Rule

NOTHING, FINISHED, LOST, RESTORED = range(4)


class Assignment(NamedTuple):
    """Start this task, by its id, on this device, by its index."""

    task: str
    device: int


class Dispatcher:
    """Decides what starts where while a graph really runs. Call it from one thread at a time.

    Each call reports one event, and returns the tasks to start now, perhaps none. A task's data
    is taken to leave when the task is assigned. `time` is any clock in the problem's units;
    left out, it is the wall clock in seconds. A device is its index or its name. Compiling is done
    on construction.

    Args:
        policy: a Dispatch policy, its file or its run folder; by default the shipped one.
        method: `policy`, an online rule such as `dmdas`, or a method whose plan is replayed.
        cv: how much task times are thought to vary; or a number for each device class.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy | str | PathLike[str] | None = None,
        method: str = "policy",
        cv: float | tuple[float, ...] = 0.3,
        *,
        objective: str = "makespan",
    ) -> None:
        Noise(cv=cv).validate_for(problem)
        self.problem, self._places = problem, {task: i for i, task in enumerate(problem.ids)}
        self._running: dict[int, int] = {}  # the device of each task in progress
        self._down: set[int] = set()
        self._aborted: set[tuple[int, int]] = set()  # each task, with a device that lost it
        self._finished = np.zeros(problem.num_tasks, bool)
        self._left, self._time = problem.num_tasks, 0.0
        self._origin: tuple[float, float] | None = None  # of the wall clock and the caller's
        with jax.default_device(_host()), on_platform(_host().platform):
            rule, env = online_rule(problem, method, policy, objective_name(objective))
            params = rule.prepare(env.pack(problem))
            self._releases = np.asarray(params.release)[: problem.num_tasks]
            self._scale, self._fixed = float(params.scale), jax.device_put((rule, params))
            by_device = np.array(cv, np.float32, ndmin=1).take(params.device_class, mode="clip")
            self._carry = _begin(*self._fixed, by_device)
            event = np.zeros(4, np.float32)
            self._react = _react.lower(env, *self._fixed, self._carry, event).compile()

    @property
    def done(self) -> bool:
        """Whether every task has finished."""
        return not self._left

    @property
    def next_release(self) -> float:
        """When to call `start` again, or `inf`. Releases count from the first call."""
        releases = self.problem.release + (self._origin[1] if self._origin else 0)
        return float(releases[self.problem.release > self._time].min(initial=inf))

    @property
    def stranded(self) -> list[str]:
        """The unfinished tasks that only lost devices can run. The run cannot end without them."""
        up = [j for j in range(self.problem.num_devices) if j not in self._down]
        possible = np.isfinite(self.problem.times[:, up]).any(axis=1)
        return [self.problem.ids[i] for i in np.flatnonzero(~possible & ~self._finished)]

    def start(self, time: float | None = None) -> list[Assignment]:
        """What to start first. Ask again at any time: an overrun may have changed the answer."""
        return self._report(NOTHING, 0, self._moment(time))

    def finished(
        self, task: str, time: float | None = None, device: int | str | None = None
    ) -> list[Assignment]:
        """With `device`, a late report from a device that has lost the task is ignored."""
        if (index := self._places.get(task)) is None:
            raise InputError(f"{self.problem} has no task {task!r}")
        at = self._running.get(index)
        reporter = at if device is None else self._device(device)
        if reporter != at and (index, reporter) in self._aborted:
            return []
        if at is None:
            why = "has finished already" if self._finished[index] else "is not running"
            raise InputError(f"task {task!r} {why}")
        if reporter is not None and reporter != at:
            names = self.problem.platform.names
            raise InputError(f"task {task!r} is running on {names[at]!r}, not {names[reporter]!r}")
        moment = self._moment(time)
        self._finished[index], self._left = True, self._left - 1
        return self._report(FINISHED, self._running.pop(index), moment, index)

    def lost(self, device: int | str, time: float | None = None) -> list[Assignment]:
        """The device is gone until `restored`. Its task is handed out again."""
        index, moment = self._device(device), self._moment(time)
        self._down.add(index)
        self._aborted |= {(task, at) for task, at in self._running.items() if at == index}
        self._running = {task: at for task, at in self._running.items() if at != index}
        return self._report(LOST, index, moment)

    def restored(self, device: int | str, time: float | None = None) -> list[Assignment]:
        index, moment = self._device(device), self._moment(time)
        self._down.discard(index)
        return self._report(RESTORED, index, moment)

    def _device(self, device: int | str) -> int:
        names = self.problem.platform.names
        if device in names:
            return names.index(device)
        if isinstance(device, Integral) and 0 <= int(device) < len(names):
            return int(device)
        raise InputError(f"unknown device {device!r}: {suggestion(str(device), names)}")

    def _moment(self, time: float | None) -> float:
        """Reports may come a little out of order, so the clock never goes back."""
        if time is not None and not isfinite(time):
            raise InputError(f"time is {time}; it must be a finite number")
        now = clock.perf_counter()
        self._origin = self._origin or (now, time or 0.0)
        since = now - self._origin[0] if time is None else time - self._origin[1]
        self._time = max(self._time, since)
        return self._time

    def _report(self, kind: int, device: int, moment: float, task: int = 0) -> list[Assignment]:
        now = moment / self._scale
        if self.problem.has_releases:  # rounding must not hold a release back
            now = self._releases[self.problem.release <= moment].max(initial=now)
        event = np.array([kind, device, task, now], np.float32)
        self._carry, chosen = self._react(*self._fixed, self._carry, event)
        places = np.flatnonzero((chosen := np.asarray(chosen)) >= 0)
        pairs = places.tolist(), chosen[places].tolist()
        started = dict(zip(*(pairs[::-1] if self._fixed[1].is_plain else pairs), strict=True))
        self._running |= started
        return [Assignment(self.problem.ids[task], at) for task, at in started.items()]


def _host() -> Any:
    """One small decision is quicker on the CPU than a trip to an accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@jax.jit
def _begin(rule: Rule, params: Params, cv: Array) -> tuple[Any, LiveState]:
    initial = live.initial if params.is_plain else sharing.initial
    state = initial(jax.random.key(0), params, cv, on_assignment=True)
    return rule.begin(params), state.replace(key=None)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
def _react(
    env: Env, rule: Rule, params: Params, carry: tuple[Any, LiveState], event: Array
) -> tuple[tuple[Any, LiveState], Array]:
    """Take in an event, and decide until the rule waits: a task a device, or a device a task."""
    kind, device, task = event[:3].astype(jnp.int32)
    state: Any = live.restore(carry[1].replace(time=event[3]), device, kind == RESTORED)
    if params.is_plain:
        state = live.finish(state, params, device, kind == FINISHED)
        state = live.estimate(
            live.fail(state, params, device, jnp.bool_(True), kind == LOST), params
        )
    else:
        ended = (kind == FINISHED) & (jnp.arange(len(state.over)) == task)
        state = sharing.finish(state, params, ended, state.time)
        state = sharing.settle(sharing.fail(state, device, jnp.bool_(True), kind == LOST), params)
    assign, settle = (
        (live.assign, live.estimate) if params.is_plain else (sharing.assign, sharing.settle)
    )

    def decide(loop: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        memory, action = rule.decide(*loop[:2], params)
        state = settle(assign(loop[1], params, *env.pair(action), action > 0), params)
        return memory, state, (action > 0) & live.has_choice(state, params)

    first = carry[0], state, live.has_choice(state, params)
    memory, after, _ = lax.while_loop(lambda loop: loop[2], decide, first)
    if params.is_plain:
        return (memory, after), jnp.where(state.running < 0, after.running, -1)
    return (memory, after), jnp.where(state.device < 0, after.device, -1)
