"""The actions that Plan and Dispatch share: 0 waits, and `1 + i * k + j` gives task `i` to `j`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import chex
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env import bits, ops
from jaxsched.env.hashing import seed_of
from jaxsched.env.params import Params
from jaxsched.env.state import State, observation, ready_tasks
from jaxsched.env.step import Observation


def pair(action: Array, tasks: int, devices: int) -> tuple[Array, Array]:
    """The task and the device of an action other than 0."""
    nth = jnp.clip(action - 1, 0, tasks * devices - 1)
    return lax.div(nth, jnp.int32(devices)), lax.rem(nth, jnp.int32(devices))


@dataclass(frozen=True)
class PairActions(ABC):
    """The `Dynamics` of an action space over this many padded tasks and devices, less its `act`."""

    tasks: int
    devices: int

    @abstractmethod
    def act(self, state: Any, params: Params, task: Array, device: Array, wait: Array) -> State:
        """Take a legal action. Once the episode is over, that is to wait."""

    @property
    def num_actions(self) -> int:
        return 1 + self.tasks * self.devices

    def step(self, state: State, action: Array, params: Params) -> tuple[State, Array]:
        chex.assert_shape(action, ())
        wanted = jnp.where(state.done, 0, jnp.asarray(action, jnp.int32))

        def by_mask() -> Array:
            first = self._first_pair(state, params, preferred=wanted)
            return jnp.where(first < 0, wanted, jnp.where(state.can_wait, 0, first))

        def by_lookup() -> Array:
            illegal = ~self._is_legal(state, wanted, params)
            return ops.when(illegal, by_mask, wanted, small=False)

        action = ops.dense_or_indexed(by_mask, by_lookup, small=params.is_small)
        task, device = pair(action, self.tasks, self.devices)
        return self.act(state, params, task, device, action == 0), action != wanted

    def mask(self, state: State, params: Params) -> Array:
        return jnp.append(state.can_wait, self._legal_pairs(state, params))

    def observe(self, state: State, params: Params) -> Observation:
        return observation(state, params)

    def sample_action(self, key: Array, state: State, params: Params) -> Array:
        legal = state.startable(params) if params.resources else state.ready & params.runnable
        counts = state.count_startable(params) * params.device_mask
        total = counts.sum(dtype=jnp.int32)
        nth = lax.rem(seed_of(key), (total + state.can_wait).astype(jnp.uint32)).astype(jnp.int32)
        device, within = bits.locate(counts, nth)
        device = jnp.minimum(device, self.devices - 1)
        task = ops.take(params.order, bits.nth_member(ops.take(legal, device), within))
        return jnp.where(nth < total, 1 + task * self.devices + device, 0)

    def _legal_pairs(self, state: State, params: Params) -> Array:
        return ready_tasks(state, params)[:, None] & state.admits(params)

    def _is_legal(self, state: State, action: Array, params: Params) -> Array:
        task, device = pair(action, self.tasks, self.devices)
        fits = (
            bits.contains(state.ready, ops.take(params.position, task))
            & ops.take(state.idle, device)
            & (ops.take(params.times, task, device) < jnp.inf)
        )
        if params.resources:
            fits &= ops.take(state.admits(params, task), device)
        in_range = (action > 0) & (action < self.num_actions)
        return jnp.where(action == 0, state.can_wait, in_range & fits)

    def _first_pair(self, state: State, params: Params, preferred: Array) -> Array:
        """The least legal action but 0; or -1, if `preferred` is among those."""
        actions = jnp.arange(1, self.num_actions, dtype=jnp.int32).reshape(self.tasks, -1)
        ranks = jnp.where(actions == preferred, -1, actions)
        return jnp.where(self._legal_pairs(state, params), ranks, self.num_actions).min()
