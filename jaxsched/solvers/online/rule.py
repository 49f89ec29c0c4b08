"""What every online rule has in common. All of them see the same `LiveState`, and no draws."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env import bits
from jaxsched.env.engine.live import LiveState
from jaxsched.env.ops import take
from jaxsched.env.ops.times import first_least
from jaxsched.env.params import Params
from jaxsched.problem import Problem
from jaxsched.problem.noise import Transfers


class Rule(struct.PyTreeNode):
    """A pytree, so that one compilation serves any weights or plan."""

    needs_jobs: ClassVar[bool] = False
    # A rule that starts a task whenever one fits is played without queues, which it would fill.
    uses_queues: ClassVar[bool] = True
    # With resources or jobs, that makes an episode's time quadratic in the tasks.
    reads_every_task: ClassVar[bool] = True

    # JAX 0.10 takes dataclasses of the same shape for equal, and `jit` would then mix rules up.
    kind: str = struct.field(pytree_node=False, default="", kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self).__name__)

    def wants_queues(self, problem: Problem, transfers: Transfers) -> bool:
        """Whether it would queue any of this problem's tasks."""
        return self.uses_queues

    def prepare(self, params: Params) -> Params:
        """The problem as the simulator must have it for this rule."""
        return params

    def begin(self, params: Params) -> Any:
        """What the rule remembers at the start of an episode."""
        return None

    def resume(self, state: LiveState, params: Params) -> Any:
        """What it remembers when it takes over a run that has begun."""
        return self.begin(params)

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        """The new memory, and a Dispatch action."""
        raise NotImplementedError

    def decide(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        """`choose`, kept from the draws, and from waiting when nothing will happen."""
        state = state.replace(future=None, key=None)
        memory, action = self.choose(memory, state, params)
        return memory, jnp.where((action > 0) | state.can_wait, action, most_urgent(state, params))


class CriticalPath(Rule):
    """The ready task with the longest path after it goes to the idle device that ends it first."""

    reads_every_task: ClassVar[bool] = False

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        return memory, most_urgent(state, params)


def give(params: Params, task: Array, device: Array, active: Array | bool = True) -> Array:
    """The action that assigns a pair; the one that waits unless `active`."""
    return jnp.where(active, 1 + task * params.times.shape[1] + device, 0).astype(jnp.int32)


def first_of(tasks: Array, params: Params) -> tuple[Array, Array]:
    """The task of highest rank in a set, and whether the set has any."""
    place = bits.nth_member(tasks, jnp.int32(0))
    return take(params.order, place), tasks.any()


def most_urgent(state: LiveState, params: Params) -> Array:
    """The action of `CriticalPath`; the one that waits if no task can start."""
    task, found = first_of(bits.for_any(state.startable(params), state.idle), params)
    finish = state.earliest_finishes(params, task)
    device = first_least(jnp.where(state.admits(params, task), finish, jnp.inf))
    return give(params, task, device, found)
