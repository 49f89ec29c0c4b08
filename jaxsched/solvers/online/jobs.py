"""The rules of cluster schedulers: which job goes first, or which task packs best."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits
from jaxsched.env.engine.live import LiveState
from jaxsched.env.ops import add_at, take
from jaxsched.env.ops.times import at_most, first_least
from jaxsched.env.params import Params
from jaxsched.env.resources import Resources, offer
from jaxsched.env.state import ready_tasks
from jaxsched.solvers.online.rule import Rule, first_of, give


class ByScore(Rule):
    """Of the tasks that fit now, one of least score, then by rank. It goes where it ends first."""

    needs_jobs: ClassVar[bool] = True
    uses_queues: ClassVar[bool] = False

    def scores(self, state: LiveState, params: Params) -> Array:
        """`[n, 1]` or `[n, k]`, 0 or more."""
        raise NotImplementedError

    def choose(self, memory: Any, state: Any, params: Params) -> tuple[Any, Array]:
        legal = ready_tasks(state, params)[:, None] & state.admits(params)
        scores = jnp.where(legal, self.scores(state, params), jnp.inf)
        best = legal & at_most(scores, scores.min())
        task, found = first_of(bits.pack_bits(take(best.any(axis=1), params.order)), params)
        finish = state.earliest_finishes(params, task)
        finish = jnp.where(take(legal, task), finish, jnp.inf)
        device = first_least(jnp.where(at_most(finish, finish.min()), take(scores, task), jnp.inf))
        return memory, give(params, task, device, found)


class Fifo(ByScore):
    """The job that arrived first."""

    def scores(self, state: LiveState, params: Params) -> Array:
        return params.jobs.of_tasks(params.jobs.arrival)[:, None]


class ShortestJobFirst(ByScore):
    """The job with the least work in all: time, by dominant share, by the size of the device."""

    def scores(self, state: LiveState, params: Params) -> Array:
        work = params.work * (params.resources.cores if params.resources else 1)
        work = jnp.where(params.task_mask, work.min(axis=1), 0)
        return params.jobs.of_tasks(params.jobs.total(work))[:, None]


class FairShare(ByScore):
    """The job that holds the least dominant share of the devices' resources."""

    def scores(self, state: LiveState, params: Params) -> Array:
        n = len(state.device)
        index = jnp.where(state.in_progress, params.jobs.index, n)
        resources = params.resources or Resources.one_at_a_time(*params.times.shape)
        holding = state.sharing.holding if state.sharing else jnp.ones((n, 1), jnp.int32)
        totals = (resources.capacity * params.device_mask[:, None]).sum(axis=0, dtype=float)
        shares = [
            add_at(jnp.zeros(n, jnp.float32), index, held) / jnp.maximum(total, 1)
            for held, total in zip(holding.T, totals, strict=True)
        ]
        return params.jobs.of_tasks(jnp.stack(shares).max(axis=0))[:, None]


class Tetris(ByScore):
    """The pair whose needs are best aligned with the device's free room (Grandl et al., 2014)."""

    def scores(self, state: LiveState, params: Params) -> Array:
        if state.sharing is None:  # every task then fills an idle device
            return jnp.ones((len(state.device), 1), jnp.float32)
        held, room, _ = offer(params.resources, params.times, state.sharing.reservations, None)
        shares = params.resources.shares
        return 1 / (1e-9 + (shares(held) * shares(room - state.sharing.used)).sum(axis=-1))
