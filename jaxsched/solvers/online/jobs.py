"""The rules of cluster schedulers: which job goes first, or which task packs best."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.ops import add_at, take
from jaxsched.env.params import Params
from jaxsched.env.resources import offer
from jaxsched.env.state import ready_tasks
from jaxsched.env.times import at_most, first_least
from jaxsched.env.view import view_of
from jaxsched.solvers.online.rule import Rule, first_of, give


class ByScore(Rule):
    """Of the tasks that fit now, one of least score, then by rank. It goes where it ends first."""

    needs_jobs: ClassVar[bool] = True

    def scores(self, state: SharingState, params: Params) -> Array:
        """`[n, 1]` or `[n, k]`, 0 or more."""
        raise NotImplementedError

    def choose(self, memory: Any, state: Any, params: Params) -> tuple[Any, Array]:
        legal = ready_tasks(state, params)[:, None] & state.admits(params)
        scores = jnp.where(legal, self.scores(state, params), jnp.inf)
        best = legal & at_most(scores, scores.min())
        task, found = first_of(bits.pack_bits(take(best.any(axis=1), params.order)), params)
        finish = view_of(state, params).finishes(state, params, task)
        finish = jnp.where(take(legal, task), finish, jnp.inf)
        device = first_least(jnp.where(at_most(finish, finish.min()), take(scores, task), jnp.inf))
        return memory, give(params, task, device, found)


class Fifo(ByScore):
    """The job that arrived first."""

    def scores(self, state: SharingState, params: Params) -> Array:
        return params.jobs.of_tasks(params.jobs.arrival)[:, None]


class ShortestJobFirst(ByScore):
    """The job with the least work in all: time, by dominant share, by the size of the device."""

    def scores(self, state: SharingState, params: Params) -> Array:
        work = params.work * params.limits.cores
        work = jnp.where(params.task_mask, work.min(axis=1), 0)
        return params.jobs.of_tasks(params.jobs.total(work))[:, None]


class FairShare(ByScore):
    """The job that holds the least dominant share of the devices' resources."""

    def scores(self, state: SharingState, params: Params) -> Array:
        index, n = jnp.where(state.in_progress, params.jobs.index, len(state.over)), len(state.over)
        totals = (params.limits.capacity * params.device_mask[:, None]).sum(axis=0, dtype=float)
        shares = [
            add_at(jnp.zeros(n, jnp.float32), index, held) / jnp.maximum(total, 1)
            for held, total in zip(state.holding.T, totals, strict=True)
        ]
        return params.jobs.of_tasks(jnp.stack(shares).max(axis=0))[:, None]


class Tetris(ByScore):
    """The pair whose needs are best aligned with the device's free room (Grandl et al., 2014)."""

    def scores(self, state: SharingState, params: Params) -> Array:
        held, room, _ = offer(params.limits, params.times, state.ledger, None)
        shares = params.limits.shares
        return 1 / (1e-9 + (shares(held) * shares(room - state.used)).sum(axis=-1))
