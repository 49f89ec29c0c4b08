"""A rule compiled for one padded size, which follows any number of runs."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxsched.agent.policy import Policy
from jaxsched.compiling import jit
from jaxsched.env.dynamics.pairs import pair
from jaxsched.env.engine import live
from jaxsched.env.ops import take
from jaxsched.integrations.dispatcher.compiled import engine_state
from jaxsched.integrations.dispatcher.compiled.bundle import Bundle
from jaxsched.integrations.dispatcher.compiled.table import Bucket, table_type
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.online.choice import RULES, shipped_policy
from jaxsched.solvers.online.learned import Learned
from jaxsched.solvers.online.rule import Rule

STARTS_A_CALL = 32


class Program:
    """Constructing it compiles. For the method `policy`, `None` means the shipped one.

    It knows nothing of results. With those, the caller says before each start what is legal.
    """

    def __init__(
        self, method: str, policy: Policy | None, objective: Objective, bucket: Bucket
    ) -> None:
        self._followed: dict[int, tuple[Bundle, Bundle, Bundle]] = {}
        words = jax.ShapeDtypeStruct((table_type(bucket).itemsize // 4,), np.int32)
        legal = np.zeros(bucket[:2], bool) if bucket.results else None
        event = np.zeros(3 + bucket.devices * bool(bucket.queue), np.float32)
        bundle, begin, load, react = _jitted((host := _host()).platform)
        with jax.default_device(host):
            self._rule = bundle(jax.device_put(_rule(method, policy, objective, bucket), host))
            begin = begin.trace(bucket, words)
            load = load.trace(bucket, self._rule, words, begin.out_info)
            react = react.trace(self._rule, *load.out_info, event, legal)
            self._begin, self._load, self._react = (
                each.lower().compile() for each in (begin, load, react)
            )

    def answer(
        self,
        run: int,
        event: list[float],
        legal: NDArray | None,
        table: bytes | None = None,
        is_new: bool = False,
    ) -> list[int]:
        """The next Dispatch actions in a run, which end with 0 if no more are to come.

        Args:
            run: a number that tells it from the others.
            event: the row of a task that has just finished, or -1; the time; and with queues,
                how many tasks are left in each.
            legal: with results, `[n, k]` where each task can be assigned.
            table: its window's table, if rows have been written since the last call.
            is_new: whether that table is a new window's.
        """
        if table is not None:
            words = np.frombuffer(table, np.int32)
            if event[0] >= 0:  # that comes first, because a new task may have taken its row
                self._follow(run, [False, *event], legal)
            state = self._begin(words) if is_new else self._followed[run][2]
            self._followed[run], event = self._load(self._rule, words, state), [-1, *event[1:]]
        return self._follow(run, [True, *event], legal)

    def _follow(self, run: int, event: list[float], legal: NDArray | None) -> list[int]:
        params, *before = self._followed[run]
        news = np.array(event, np.float32), legal
        memory, state, actions = self._react(self._rule, params, *before, *news)
        self._followed[run] = params, memory, state
        return np.asarray(actions).tolist()


def _rule(method: str, policy: Policy | None, objective: Objective, bucket: Bucket) -> Rule:
    if method in RULES:
        return RULES[method]()
    policy = policy or shipped_policy(objective, bucket.results)
    return Learned(policy.variables, policy.architecture, objective)


def _host() -> Any:
    """One small decision is quicker on the CPU than a trip to an accelerator."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@cache
def _jitted(platform: str) -> tuple[Any, ...]:
    return (
        jit(Bundle.of, 0, platform),
        jit(_begin, 1, platform, static_argnums=0),
        jit(_load, 1, platform, static_argnums=0),
        jit(_react, 1, platform, donate_argnums=(2, 3)),
    )


def _begin(bucket: Bucket, words: Array) -> Bundle:
    return Bundle.of(engine_state.first_state(engine_state.read_table(words, bucket), bucket))


def _load(bucket: Bucket, rule: Bundle, words: Array, before: Bundle) -> tuple[Bundle, ...]:
    """The `Params`, the rule's memory and the state, with the rows that a table has written."""
    table = engine_state.read_table(words, bucket)
    params = engine_state.params_of(table, bucket)
    state = engine_state.with_rows(before.open(), table, params)
    return tuple(map(Bundle.of, (params, rule.open().resume(state, params), state)))


def _react(
    rules: Bundle, problem: Bundle, memory: Bundle, before: Bundle, event: Array, legal: Any
) -> tuple[Bundle, Bundle, Array]:
    """A task finishes, unless it is -1. Then the actions until the rule waits, and zeros.

    `event` says whether to decide at all, and then goes on as in `Program.answer`. With `legal`
    there is only one action, since any start may change what is legal.
    """
    rule, params, state = rules.open(), problem.open(), before.open().replace(time=event[2])
    task, slots, most = event[1].astype(jnp.int32), state.slots, STARTS_A_CALL
    ended = jnp.maximum(task, 0)
    slot = state.slot_of(ended, jnp.maximum(take(state.device, ended), 0))
    state = live.finish(state, params, slot, task >= 0)
    if state.queues:
        state = engine_state.with_queue_lengths(state, event[3:])
    if legal is not None:
        state, most = engine_state.told(state, params, legal), 1
    state = live.settle(state, params, slots)

    def decide(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        memory, state, actions, nth, _ = loop
        memory, action = rule.decide(memory, state, params)
        state = live.assign(state, params, *pair(action, *params.times.shape), action > 0)
        state = live.settle(state, params, state.slots)
        goes_on = (action > 0) & (nth + 1 < most) & state.startable(params).any()
        return memory, state, actions.at[nth].set(action), nth + 1, goes_on

    has_choice = (event[0] > 0) & state.startable(params).any()
    first = memory.open(), state, jnp.zeros(most, jnp.int32), jnp.int32(0), has_choice
    after, state, actions, *_ = lax.while_loop(lambda loop: loop[-1], decide, first)
    return Bundle.of(after), Bundle.of(state), actions
