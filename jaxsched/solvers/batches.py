"""The sizes of a compiled call: how far a problem is padded, and how many episodes go in."""

import jax

from jaxsched.env import ops
from jaxsched.env.core import Env
from jaxsched.env.packing import Sizes
from jaxsched.problem import Problem
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.padding import padded_size

MAX_GAPS = 32
MOST = 2**14  # enough to keep every core of a large GPU busy
MEMORY_SHARE = 0.125
UNKNOWN_BYTES = 2**24  # for a device that does not say, which is a CPU asked to be dense
BYTES_A_PAIR = 128  # a generous count of the state and its temporaries, for each (task, device)


def on_accelerator() -> bool:
    """Whether work should be laid out for one: in wide batches, and tightly padded."""
    return ops.platform() != "cpu" or ops.current_form() == "dense"


def bucket(problem: Problem, objective: Objective = "makespan") -> Env:
    """One of a few padded sizes, so that many problems share one compilation."""
    # A GPU steps through the padding too, and so does a profile, so those get closer sizes.
    own, is_plain = Sizes.of(problem), problem.resources is None
    tasks = padded_size(own.tasks, *((128, 4) if is_plain and not on_accelerator() else (32, 2)))
    sizes = own._replace(
        tasks=tasks,
        devices=padded_size(own.devices, 8 if is_plain else 1, 2),
        edges=padded_size(own.edges, 4 * tasks, 8),
        items=own.items and padded_size(own.items, tasks, 2),
        results=own.results and padded_size(own.results, tasks, 2),
        reads=own.results and padded_size(own.reads, 2 * tasks, 2),
        resources=own.resources and padded_size(own.resources, 1, 2),
    )
    return Env.holding(sizes, max_gaps=MAX_GAPS, objective=objective)


def batch_size(pairs: int, cpu_pairs: int) -> int:
    """For episodes of this many (task, device) pairs. A CPU's batch should stay in its cache."""
    if not on_accelerator():
        return max(cpu_pairs // pairs, 1)
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", UNKNOWN_BYTES)
    fitting = max(int(memory * MEMORY_SHARE) // (pairs * BYTES_A_PAIR), 1)
    return min(1 << (fitting.bit_length() - 1), MOST)
