"""The few operations that differ between a CPU and an accelerator. The rules stand above them.

Each has two forms with equal results. The indexed one touches only the entries that it needs, by
gathers, scatters and loops that end when the data says so. The dense one goes over whole arrays
with masks, in loops of a fixed length. `choice.py` picks between them.
"""

from jaxsched.env.ops.agenda import Agenda
from jaxsched.env.ops.choice import (
    DENSE_TASKS,
    GPUS,
    TPUS,
    current_form,
    dense_or_indexed,
    on_platform,
    platform,
    use_ops,
)
from jaxsched.env.ops.control import batch_any, batch_max, loop, materialize, rarely, repeat, when
from jaxsched.env.ops.edges import Children, edge_row, for_children, has_dense_edges
from jaxsched.env.ops.ranges import greatest_within
from jaxsched.env.ops.reductions import argmin, reduce, running_sum
from jaxsched.env.ops.rows import (
    add_at,
    log_at,
    max_at,
    pick,
    put,
    put_without_scatter,
    take,
    take_along,
    take_by_column,
    take_once,
)

__all__ = [
    "DENSE_TASKS",
    "GPUS",
    "TPUS",
    "Agenda",
    "Children",
    "add_at",
    "argmin",
    "batch_any",
    "batch_max",
    "current_form",
    "dense_or_indexed",
    "edge_row",
    "for_children",
    "greatest_within",
    "has_dense_edges",
    "log_at",
    "loop",
    "materialize",
    "max_at",
    "on_platform",
    "pick",
    "platform",
    "put",
    "put_without_scatter",
    "rarely",
    "reduce",
    "repeat",
    "running_sum",
    "take",
    "take_along",
    "take_by_column",
    "take_once",
    "use_ops",
    "when",
]
