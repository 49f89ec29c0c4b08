"""A static plan, carried out in its order."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.env import bits
from jaxsched.env.core import Env
from jaxsched.env.engine.live import LOST, LiveState
from jaxsched.env.ops import max_at, take
from jaxsched.env.ops.times import first_least
from jaxsched.env.params import Params
from jaxsched.host.room import has_room
from jaxsched.problem import Schedule
from jaxsched.solvers.online.rule import Rule, first_of, give


class Replay(Rule):
    """Each device runs its planned tasks in turn, and waits for a repair.

    A task whose device is lost for good goes to the one that should finish it first.

    Attributes:
        tasks: `[n]` in the order of their planned starts.
        devices: `[n]` the device of each of those; -1 on padding.
        is_safe: false if results would overfill a device with the tasks run one at a time like
            that. In a plan, tasks of no time can pass on results that never take room.
    """

    tasks: Array
    devices: Array
    is_safe: Array

    @classmethod
    def of(cls, plan: Schedule, env: Env) -> "Replay":
        """The rule that carries out a schedule, at the padded size of `env`."""
        order = np.lexsort((plan.problem.depth, plan.finish, plan.start))
        padding = 0, env.max_tasks - len(order)
        padded = np.pad(order, padding), np.pad(plan.device[order], padding, constant_values=-1)
        tasks, devices = (jnp.asarray(column.astype(np.int32)) for column in padded)
        is_safe = not plan.problem.result_table or has_room(plan.problem, plan.device, order)
        return cls(tasks, devices, jnp.bool_(is_safe))

    def prepare(self, params: Params) -> Params:
        """Room is held for each task on its planned device, and the plan is the safe order."""
        if params.resources is None or not self.is_safe:
            return params
        planned = max_at(jnp.zeros_like(self.devices), self.tasks, self.devices)
        resources = params.resources.replace(reserved=planned)
        if params.results:
            order = jnp.where(self.devices >= 0, self.tasks, jnp.arange(len(planned)))
            results = params.results.replace(order=order, position=jnp.argsort(order))
            resources = resources.replace(results=results)
        return params.replace(resources=resources)

    def begin(self, params: Params) -> Any:
        """The tasks planned for each device, as bits by rank."""
        slots = jnp.where(self.devices >= 0, take(params.position, self.tasks), len(self.tasks))
        planned = max_at(jnp.full_like(self.devices, -1), slots, self.devices)
        return bits.pack_bits(planned == jnp.arange(params.times.shape[1])[:, None])

    def choose(self, memory: Any, state: LiveState, params: Params) -> tuple[Any, Array]:
        left = jnp.where(take(state.device, self.tasks) < 0, self.devices, -1)
        turns = jnp.arange(len(left), dtype=jnp.int32)
        turn = jnp.where(left == jnp.arange(len(memory))[:, None], turns, len(left)).min(axis=1)
        heads = take(self.tasks, turn)
        due = (
            state.admits(params, heads).diagonal()
            & (turn < len(left))
            & bits.contains(state.ready, take(params.position, heads))
        )
        planned = give(params, take(heads, due.argmax()), due.argmax(), due.any())

        alive = bits.for_any(params.runnable, state.status != LOST)
        orphans = bits.for_any(memory, state.status == LOST) & state.ready & alive
        task, found = first_of(orphans, params)
        device = first_least(state.earliest_finishes(params, task))
        adopted = give(params, task, device, found & take(state.admits(params, task), device))
        return memory, jnp.where(adopted > 0, adopted, planned)
