"""The policy's part of the search: passes that each see the last schedule, and turn round."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsched.agent.features.last_pass import revising
from jaxsched.env.assemble import mirrored
from jaxsched.env.ops import on_platform
from jaxsched.problem import Schedule, retime
from jaxsched.solvers.batches import batch_size, on_accelerator
from jaxsched.solvers.budget import Budget, usable_cores
from jaxsched.solvers.decode import Decoder

TEMPERATURES = 0.3, 1.0
CPU_SAMPLES = 4
ALLOWANCE = 0.01  # a pass is kept unless it is longer than the chain's best by this share

_mirrored, _revising = (jax.jit(on_platform()(function)) for function in (mirrored, revising))


class Pass(NamedTuple):
    """A padded schedule, in the time of its `side`: 0 runs forwards, and 1 backwards."""

    side: int
    device: Any
    start: Any
    finish: Any

    @property
    def makespan(self) -> float:
        return float(self.finish.max())


def revise(
    decoder: Decoder, start: Schedule, budget: Budget, seed: int, seconds: float
) -> Schedule:
    """The best of `start` and what `seconds` of revising it give, in one chain on each core."""
    params, problem = decoder.params, start.problem
    sides = params, budget.compiled(_mirrored, params)(params)
    scale, padding = float(params.scale), (0, len(params.rank) - problem.num_tasks)
    times = (np.pad(t / scale, padding).astype(np.float32) for t in (start.start, start.finish))
    first = Pass(0, np.pad(start.device, padding).astype(np.int32), *times)
    turn_round = budget.compiled(_revising, sides[1], first.device, first.finish)
    size = batch_size(params.times.size, 0) if on_accelerator() else CPU_SAMPLES
    temperatures = np.geomspace(*TEMPERATURES, size, dtype=np.float32)
    play = decoder.program(turn_round(sides[1], first.device, first.finish), temperatures)
    deadline, good_enough = budget.elapsed + seconds, start.cost_bound / scale * (1 + 1e-6)

    def advance(current: Pass, nth: int) -> Pass:
        given = turn_round(sides[1 - current.side], current.device, current.finish)
        placed = play(given, seed, nth, deadline)
        return Pass(1 - current.side, *placed) if placed else current

    count = 1 if on_accelerator() else usable_cores()
    best, chains, done, round_seconds = first, [first] * count, 0, 0.0
    with ThreadPoolExecutor(count) as threads, budget.catching_interrupt():
        while (began := budget.elapsed) + round_seconds < deadline and best.makespan > good_enough:
            found = list(threads.map(advance, chains, range(done, done + count)))
            best = min(best, *found, key=lambda one: one.makespan)
            limit = best.makespan * (1 + ALLOWANCE)
            chains = [one if one.makespan <= limit else best for one in found]
            done, round_seconds = done + count, budget.elapsed - began
            budget.report(best.makespan * scale)
    device, begin, end = (rows[: problem.num_tasks] for rows in best[1:])
    found = retime(problem, device, *((-end, -begin) if best.side else (begin, end)))
    return found if found.cost() < start.cost() else start
