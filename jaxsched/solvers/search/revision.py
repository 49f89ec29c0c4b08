"""The policy's part of the search: passes that each see the last schedule, and turn round."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsched.agent.features.last_pass import revising
from jaxsched.env.ops import on_platform
from jaxsched.problem import Schedule
from jaxsched.solvers.batches import batch_size, on_accelerator
from jaxsched.solvers.budget import Budget, usable_cores
from jaxsched.solvers.decode import Decoder

TEMPERATURES = 0.3, 1.0  # a CPU makes one pass at a time, at the first
PATIENCE = 16  # rounds without a gain, after which annealing does better
ALLOWANCE = 0.01  # a pass is kept unless it is longer than the chain's best by this share

_revising = jax.jit(on_platform()(revising))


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
    sides = params, decoder.mirrored
    scale, padding = float(params.scale), (0, len(params.rank) - problem.num_tasks)
    times = (np.pad(t / scale, padding).astype(np.float32) for t in (start.start, start.finish))
    first = Pass(0, np.pad(start.device, padding).astype(np.int32), *times)
    turn_round = budget.compiled(_revising, sides[1], first.device, first.finish)
    size = batch_size(params.times.size, 0) if on_accelerator() else 1
    temperatures = np.geomspace(*TEMPERATURES, size, dtype=np.float32)
    play = decoder.program(turn_round(sides[1], first.device, first.finish), temperatures)
    deadline = budget.elapsed + seconds

    def advance(current: Pass, nth: int) -> Pass:
        given = turn_round(sides[1 - current.side], current.device, current.finish)
        placed = play(given, seed, nth, deadline)
        return Pass(1 - current.side, *placed) if placed else current

    count = 1 if on_accelerator() else usable_cores()
    best, chains, done, gained, round_seconds = first, [first] * count, 0, 0, 0.0
    with ThreadPoolExecutor(count) as threads, budget.catching_interrupt():
        while (began := budget.elapsed) + round_seconds < deadline and done < gained + PATIENCE:
            found = list(threads.map(advance, chains, range(done * count, (done + 1) * count)))
            done, round_seconds = done + 1, budget.elapsed - began
            if (least := min(found, key=lambda one: one.makespan)).makespan < best.makespan:
                best, gained = least, done
                budget.report(best.makespan * scale)
            limit = best.makespan * (1 + ALLOWANCE)
            chains = [one if one.makespan <= limit else best for one in found]
    result = decoder.retimed(best[1:], backwards=best.side == 1)
    return result if result.cost() < start.cost() else start
