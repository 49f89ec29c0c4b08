"""A rule compiled for one padded size, and following a run with it."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxsched.agent.policy import Policy
from jaxsched.env.dynamics.pairs import pair
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.engine import live
from jaxsched.env.noise import speeds
from jaxsched.env.ops import on_platform, take, take_along
from jaxsched.env.packing import Sizes
from jaxsched.env.params import Params
from jaxsched.env.state import ready_tasks
from jaxsched.integrations.dispatcher.arrays import Known, pack
from jaxsched.integrations.dispatcher.run import Run, Start, Task
from jaxsched.integrations.dispatcher.submission import Submission, example
from jaxsched.integrations.dispatcher.window import Window
from jaxsched.problem import Platform
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.online.choice import RULES, shipped_policy
from jaxsched.solvers.online.learned import Learned
from jaxsched.solvers.online.rule import Rule

STARTS_A_CALL = 32
# In mean task times. Up to here, float32 tells moments apart to 1e-4 of a task.
LONGEST_CLOCK = 1024


def rule_for(method: str, policy: Policy | None, objective: Objective) -> Rule:
    """The online rule of a method's name. For `policy`, `None` means the shipped one."""
    if method in RULES:
        return RULES[method]()
    policy = policy or shipped_policy()
    return Learned(policy.variables, policy.architecture, objective)


class Program:
    """Constructing it traces. `compile` does the rest, and lets other threads run.

    It knows nothing of results. If it `is_told`, the host says before each start what is legal.
    """

    def __init__(
        self, rule: Rule, sizes: tuple[Any, ...], platform: Platform, cv: NDArray, is_told: bool
    ) -> None:
        self.sizes, self.cv, empty = Sizes(*sizes), cv, Run(platform, 0)
        self.is_told, legal = is_told, np.zeros(sizes[:2], bool) if is_told else None
        empty.add(Submission(example(platform), 0, "", 0.0, None))
        params, known, _ = pack(empty, Window(empty), self.sizes, cv)
        with jax.default_device(_host()), on_platform(_host().platform):
            self.rule = jax.device_put(rule, _host())
            resume = _resume.trace(self.rule, params, known)
            react = _react.trace(self.rule, *resume.out_info, np.zeros(2, np.float32), legal)
            self._lowered = resume.lower(), react.lower()

    def compile(self) -> "Program":
        """Compile what was traced, and return this program."""
        self.resume, self.react = (each.compile() for each in self._lowered)
        del self._lowered
        return self

    def follow(self, run: Run, window: Window) -> "Follower":
        """A copy of the window's tasks as they stand, which then follows the run's events."""
        return Follower(self, run, window)


class Follower:
    """A program's copy of a window. It stays true while tasks only start and finish."""

    def __init__(self, program: Program, run: Run, window: Window) -> None:
        params, known, self._scale = pack(run, window, program.sizes, program.cv)
        self._program, self._window, self._began = program, window, run.now
        self._room = run.room
        self._slots = {part.work: part.slots for part in window.parts}
        self._params, self._carry = program.resume(program.rule, params, known)

    def is_precise_at(self, now: float) -> bool:
        """Whether the copy's float32 clock still tells moments apart at this time."""
        return now - self._began < LONGEST_CLOCK * self._scale

    def starts(self, now: float, finished: Task | None) -> Iterator[Start]:
        """The tasks to start now, after one has `finished` or none has."""
        program, window = self._program, self._window
        # With jobs, the clock begins at 1, after the arrivals that `pack` numbers below it.
        clock = (now - self._began) / self._scale + float(program.sizes.arrivals)
        slot = self._slots[finished[0]][finished[1]] if finished else -1
        while True:
            news = np.array([slot, clock], np.float32), self._legal() if program.is_told else None
            self._carry, actions = program.react(program.rule, self._params, self._carry, *news)
            for action in np.asarray(actions).tolist():
                if not action:
                    return
                slot, device = divmod(action - 1, program.sizes.devices)
                nth = bisect_right(window.ends, slot)
                work, tasks, *_ = window.parts[nth]
                place = slot - (window.ends[nth - 1] if nth else 0)
                yield work, place if isinstance(tasks, slice) else int(tasks[place]), device
            slot = -1

    def _legal(self) -> NDArray[np.bool_]:
        """`[n, k]` where each of the window's tasks can start now."""
        legal, room = np.zeros(self._program.sizes[:2], bool), self._room
        for work, slots in self._slots.items() if room.vacant.any() else ():
            if work.ready:
                tasks = np.array(sorted(work.ready))
                legal[slots[tasks], : len(room.up)] = room.startable(work, tasks)
        return legal


def _host() -> Any:
    """One small decision is quicker on the CPU than a trip to an accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@jax.jit
@standard_promotion
def _resume(rule: Rule, params: Params, known: Known) -> tuple[Params, tuple[Any, Any]]:
    def observe(belief: Array, ratio: Array) -> tuple[Array, None]:
        learnt = jax.vmap(speeds.observe)(belief, ratio, known.fields["cv"])
        return jnp.where((ratio < jnp.inf)[:, None], learnt, belief), None

    state = live.initial(jax.random.key(0), params, 0.0, on_assignment=True)
    belief = lax.scan(observe, state.belief, known.ratios.T)[0]
    state = state.replace(**known.fields, belief=belief, key=None)
    if sharing := state.sharing:
        holding = take_along(params.resources.held(params.times), jnp.maximum(state.device, 0))
        sharing = sharing.replace(holding=holding, reservations=known.reservations)
        used = sharing.use_at(params, state.device, (state.slots >= 0) * 1.0)(jnp.float32(0))
        state = live.settle(state.replace(sharing=sharing.replace(used=used)), params, state.slots)
    return params, (rule.resume(state, params), state)


@partial(jax.jit, donate_argnums=2)
@standard_promotion
def _react(
    rule: Rule, params: Params, carry: tuple[Any, Any], event: Array, legal: Array | None
) -> tuple[tuple[Any, Any], Array]:
    """A task finishes, unless it is -1. Then the actions until the rule waits, and zeros.

    With `[n, k]` `legal` starts there is only one action, since any start may change those.
    """
    task, state = event[0].astype(jnp.int32), carry[1].replace(time=event[1])
    ended, slots = jnp.maximum(task, 0), state.slots
    slot = state.slot_of(ended, jnp.maximum(take(state.device, ended), 0))
    state = live.settle(live.finish(state, params, slot, task >= 0), params, slots)
    state, most = (state, STARTS_A_CALL) if legal is None else (_told(state, params, legal), 1)

    def decide(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        memory, state, actions, nth, _ = loop
        memory, action = rule.decide(memory, state, params)
        state = live.assign(state, params, *pair(action, *params.times.shape), action > 0)
        state = live.settle(state, params, state.slots)
        goes_on = (action > 0) & (nth + 1 < most) & state.startable(params).any()
        return memory, state, actions.at[nth].set(action), nth + 1, goes_on

    none = jnp.zeros(most, jnp.int32)
    first = carry[0], state, none, jnp.int32(0), state.startable(params).any()
    memory, state, actions, *_ = lax.while_loop(lambda loop: loop[-1], decide, first)
    return (memory, state), actions


def _told(state: live.LiveState, params: Params, legal: Array) -> live.LiveState:
    """A ready task whose needs fit but that is not `legal` is taken to have no place there."""
    assert state.sharing is not None
    shortage, ready = state.sharing.shortage, ready_tasks(state, params)[:, None]
    shortage = jnp.where(legal, 0, jnp.where(ready & (shortage == 0), jnp.inf, shortage))
    vacant = (state.sharing.running < 0) | legal.any(axis=0)
    return state.replace(sharing=state.sharing.replace(shortage=shortage, vacant=vacant))
