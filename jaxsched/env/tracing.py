"""The trace of a finished noisy episode."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.env.dynamics.events import noisy
from jaxsched.env.dynamics.live import LiveState
from jaxsched.env.dynamics.sharing import SharingState
from jaxsched.env.noise import draws
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.problem import InputError, Problem
from jaxsched.problem.trace import Attempt, Outage, Slowdown, Trace


def to_trace(problem: Problem, state: Any, params: Params) -> Trace:
    """What happened in one finished Dispatch episode on `problem`, in the problem's units."""
    core = core_state(state)
    if not isinstance(core, LiveState):
        raise InputError("an episode without noise has no trace: `to_schedule` gives its schedule")
    if core.device.ndim != 1 or not core.done or int(params.num_tasks) != problem.num_tasks:
        raise InputError(f"this is not one finished episode of {problem}")
    params = noisy(params)
    run, (work, aborted, began, lost_work) = jax.device_get((core, _attempts(core, params)))
    drawn, struck = run.future, np.flatnonzero(run.future.struck)
    scale, factor = float(params.scale), float(params.noise.straggler_factor)

    def attempt(task: Any, device: Any, times: tuple[Any, ...], aborted: bool) -> Attempt:
        assigned, start, finish, work = (float(time) * scale for time in times)
        return Attempt(int(task), int(device), assigned, start, finish, work, aborted)

    attempts = [
        attempt(i, run.device[i], (run.given[i], run.start[i], run.finish[i], work[i]), False)
        for i in np.flatnonzero(run.device >= 0)
    ]
    outages = []
    for nth in struck:
        device, down, up = drawn.fail_device[nth], drawn.fail_at[nth], drawn.repair_at[nth]
        outages.append(Outage(int(device), float(down) * scale, float(up) * scale))
        for task in np.flatnonzero(aborted[nth]):
            times = *began[nth, task], down, lost_work[nth, task]
            attempts.append(attempt(task, device, times, True))
    slowdowns = [
        Slowdown(device, float(moment) * scale, factor)
        for device, moment in enumerate(drawn.slowed_at[: problem.num_devices])
        if moment <= run.time
    ]
    attempts.sort(key=lambda attempt: attempt.assigned)
    transfers = "on_assignment" if run.on_assignment else "on_finish"
    return Trace(problem, attempts, outages, slowdowns, transfers, complete=not run.failed)


@jax.jit
def _attempts(state: LiveState, params: Params) -> tuple[Array, ...]:
    """The work of each task's last attempt, and `[f, n]` the attempts that each failure ended.

    Of those: which they are, when each was assigned and was to start, and its work.
    """
    drawn, tasks = state.future, jnp.arange(len(state.device))
    aborted, began = drawn.aborted, drawn.aborted_times
    if not isinstance(state, SharingState):
        aborted = aborted[:, None] == tasks
        began = jnp.broadcast_to(began[:, None], (*aborted.shape, 2))
    work = jnp.vectorize(partial(draws.work, drawn, params))
    lost = work(tasks, drawn.fail_device[:, None], aborted.cumsum(axis=0) - aborted)
    return work(tasks, jnp.maximum(state.device, 0), aborted.sum(axis=0)), aborted, began, lost
