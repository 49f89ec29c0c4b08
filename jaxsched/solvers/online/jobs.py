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
from jaxsched.env.subsets import Members, over_members
from jaxsched.solvers.online.rule import Rule, give


class ByScore(Rule):
    """Of the tasks that fit now, one of least score, then by rank. It goes where it ends first."""

    needs_jobs: ClassVar[bool] = True
    uses_queues: ClassVar[bool] = False

    def scores(self, memory: Any, state: LiveState, params: Params) -> Array:
        """`[n, 1]` or `[n, k]`, 0 or more. By default they never change, and `begin` gives them."""
        return memory

    def choose(self, memory: Any, state: Any, params: Params) -> tuple[Any, Array]:
        scores, startable = self.scores(memory, state, params), state.startable(params)

        def best(members: Members) -> Array:
            tasks = members.read(params.order)
            legal = members.real[:, None]
            if scores.shape[1] > 1:
                legal &= state.admits(params, tasks)
            own = jnp.where(legal, take(scores, tasks), jnp.inf)
            return take(tasks, (legal & at_most(own, own.min())).any(axis=1).argmax())

        anywhere, n = bits.for_any(startable, params.device_mask), len(params.order)
        if state.index:
            task = over_members(anywhere, n, best)
        else:
            task = best(Members(bits.unpack_bits(anywhere, n)))
        finish = jnp.where(
            state.admits(params, task), state.earliest_finishes(params, task), jnp.inf
        )
        device = first_least(jnp.where(at_most(finish, finish.min()), take(scores, task), jnp.inf))
        return memory, give(params, task, device, anywhere.any())


class Fifo(ByScore):
    """The job that arrived first."""

    reads_every_task: ClassVar[bool] = False

    def begin(self, params: Params) -> Any:
        return params.jobs.of_tasks(params.jobs.arrival)[:, None]


class ShortestJobFirst(ByScore):
    """The job with the least work in all: time, by dominant share, by the size of the device."""

    reads_every_task: ClassVar[bool] = False

    def begin(self, params: Params) -> Any:
        work = params.work * (params.resources.cores if params.resources else 1)
        work = jnp.where(params.task_mask, work.min(axis=1), 0)
        return params.jobs.of_tasks(params.jobs.total(work))[:, None]


class FairShare(ByScore):
    """The job that holds the least dominant share of the devices' resources."""

    def scores(self, memory: Any, state: LiveState, params: Params) -> Array:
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

    def scores(self, memory: Any, state: LiveState, params: Params) -> Array:
        if state.sharing is None:  # every task then fills an idle device
            return jnp.ones((len(state.device), 1), jnp.float32)
        held, room, _ = offer(params.resources, params.times, state.sharing.reservations, None)
        shares = params.resources.shares
        return 1 / (1e-9 + (shares(held) * shares(room - state.sharing.used)).sum(axis=-1))
