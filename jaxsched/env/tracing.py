"""What a finished episode did, on the problem's clock: its schedule or, under noise, its trace."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsched.env.embedding import standard_promotion
from jaxsched.env.engine.clock import noisy
from jaxsched.env.engine.live import LiveState
from jaxsched.env.noise import draws
from jaxsched.env.ops import add_at
from jaxsched.env.packing import clock_origin
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.host.timing import retime
from jaxsched.problem import InputError, Problem, Schedule
from jaxsched.problem.trace import Attempt, Outage, Slowdown, Trace

ROUNDING = 1e-5  # the share of a moment that float32, ties and `unpack`'s six digits explain
_CHANGED_TIMES = (
    "it was played on other times. Pass a problem that has those, "
    "or read state.start and state.finish"
)


def to_schedule(problem: Problem, state: Any) -> Schedule:
    """The schedule of a finished episode on `problem`, timed again in float64.

    Each task starts when it did in the episode, apart from rounding. So waits stay, and so do
    delays that a wrapper added.

    Raises:
        InputError: if no schedule of `problem` has the episode's times, as when a wrapper changed
            how long a task takes.
    """
    core, n = core_state(state), problem.num_tasks
    if isinstance(core, LiveState) and core.is_noisy:
        raise InputError(
            "an episode under noise has no schedule, nor has one with transfers on assignment: "
            "`to_trace` gives its trace"
        )
    if core.device.ndim != 1 or int(core.assigned) != n:
        raise InputError(f"this is not one finished episode of {problem}")
    device, start, finish = (a[:n] for a in jax.device_get((core.device, core.start, core.finish)))
    order = start, finish
    if isinstance(core, LiveState) and core.sharing and core.sharing.results:
        # Brief tasks may tie in float32, and yet have room only in the order of their assignment.
        order = (np.argsort(np.lexsort((np.asarray(core.sharing.results.nth)[:n], start))),) * 2
    earliest = retime(problem, device, *order)
    origin, scale = clock_origin(problem), float(core.scale)
    start, finish = start.astype(np.float64) * scale, finish.astype(np.float64) * scale
    needed = problem.times[np.arange(n), device]
    for task in np.flatnonzero(abs(finish - start - needed) > ROUNDING * finish)[:1]:
        raise InputError(
            f"task {problem.ids[task]!r} took {finish[task] - start[task]:.6g} in this episode, "
            f"but takes {needed[task]:.6g} in {problem}: {_CHANGED_TIMES}"
        )
    # Each task may add a tie and a rounding to the error of those that follow it.
    lag = start - (earliest.start - origin)
    for task in np.flatnonzero(-lag > n * ROUNDING * finish.max())[:1]:
        raise InputError(
            f"task {problem.ids[task]!r} started at {origin + start[task]:.6g} in this episode, "
            f"but cannot before {earliest.start[task]:.6g} in {problem}: {_CHANGED_TIMES}"
        )
    waited = lag > (ROUNDING + n * np.finfo(np.float32).eps) * start
    if not waited.any():
        return earliest
    # Six digits are all that float32 knows, and they keep a start of 10 from becoming 10.0000001.
    resumed = origin + np.char.mod("%.6g", start).astype(np.float64)
    held_back = problem.replace(release=np.where(waited, resumed, problem.release))
    return replace(retime(held_back, device, *order), problem=problem)


@standard_promotion
def to_trace(problem: Problem, state: Any, params: Params) -> Trace:
    """What happened in one finished Dispatch episode on `problem`, in the problem's units."""
    core = core_state(state)
    if not isinstance(core, LiveState):
        raise InputError("an episode without noise has no trace: `to_schedule` gives its schedule")
    if core.device.ndim != 1 or not core.done or int(params.num_tasks) != problem.num_tasks:
        raise InputError(f"this is not one finished episode of {problem}")
    params = noisy(params)
    run, (work, lost_work) = jax.device_get((core, _attempts(core, params)))
    drawn, struck = run.future, np.flatnonzero(run.future.struck)
    scale, factor = float(params.scale), float(params.noise.straggler_factor)
    origin = clock_origin(problem)

    def moment(time: Any) -> float:
        return origin + float(time) * scale

    def attempt(task: Any, device: Any, times: tuple[Any, ...], aborted: bool) -> Attempt:
        given, turn, start, finish = map(moment, times[:4])
        work, queued = float(times[4]) * scale, given if given < turn else np.inf
        return Attempt(int(task), int(device), turn, start, finish, work, aborted, queued)

    columns = run.given, run.turn, run.start, run.finish, work
    attempts = [
        attempt(i, run.device[i], tuple(column[i] for column in columns), False)
        for i in np.flatnonzero(run.device >= 0)
    ]
    outages = []
    for nth in struck:
        device, down, up = drawn.fail_device[nth], drawn.fail_at[nth], drawn.repair_at[nth]
        outages.append(Outage(int(device), moment(down), moment(up)))
        for slot in np.flatnonzero(drawn.aborted[nth] >= 0):
            task = drawn.aborted[nth, slot]
            times = *drawn.aborted_times[nth, slot], down, lost_work[nth, task]
            attempts.append(attempt(task, device, times, True))
    slowdowns = [
        Slowdown(device, moment(onset), factor)
        for device, onset in enumerate(drawn.slowed_at[: problem.num_devices])
        if onset <= run.time
    ]
    attempts.sort(key=lambda attempt: attempt.assigned)
    transfers = "on_assignment" if run.on_assignment else "on_finish"
    return Trace(problem, attempts, outages, slowdowns, transfers, complete=not run.failed)


@jax.jit
def _attempts(state: LiveState, params: Params) -> tuple[Array, Array]:
    """The work of `[n]` each task's last attempt, and of `[f, n]` one that each failure ended."""
    drawn, tasks = state.future, jnp.arange(len(state.device))
    assert drawn is not None
    aborted = jax.vmap(lambda ended: add_at(0 * tasks, ended % (len(tasks) + 1), 1))(drawn.aborted)
    work = jnp.vectorize(partial(draws.work, drawn, params))
    lost = work(tasks, drawn.fail_device[:, None], aborted.cumsum(axis=0) - aborted)
    return work(tasks, jnp.maximum(state.device, 0), aborted.sum(axis=0)), lost
