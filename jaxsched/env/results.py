"""A problem's results as padded arrays, with the safe order in which they all fit."""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array


class Results(struct.PyTreeNode):
    """Up to `m` results of `n` tasks, in the whole units of the `r` resources.

    A touch is a task that makes or reads a result. There are up to `v`, sorted by their tasks.

    Attributes:
        sizes: `[m + 1, r]`. The last row is 0, for padding.
        producer: `[m + 1]`.
        num_readers: `[m + 1]`; 0 for an output.
        result: `[v]` each touch's result; `m` on padding.
        task: `[v]` each touch's task; `n` on padding.
        first_touch: `[n + 1]` where each task's touches begin.
        order: `[n]` the safe order, with padding last: run one at a time like this, on the
            `reserved` devices of the `Resources`, the tasks always have room.
        position: `[n]` each task's place in `order`.
    """

    sizes: Array
    producer: Array
    num_readers: Array
    result: Array
    task: Array
    first_touch: Array
    order: Array
    position: Array

    @classmethod
    def of(
        cls, sizes: Any, producer: Any, read: Any, reader: Any, order: Any, xp: ModuleType = jnp
    ) -> "Results":
        """From padded int32 arrays: of JAX or, with `xp=numpy`, on the host.

        Args:
            sizes: `[m, r]`.
            producer: `[m]`; `n` on padding.
            read: `[u]` the result of each read, with `[u]` its `reader`, which is `n` on padding.
                No task reads a result twice.
            order: `[n]` the safe order.
        """
        m, n = len(producer), len(order)
        task = xp.concatenate([producer, reader])
        result = xp.where(task < n, xp.concatenate([xp.arange(m), read]), m)
        by_task, reads = xp.argsort(task, stable=True), xp.sort(result[m:])
        fields = (
            xp.pad(xp.where(producer[:, None] < n, sizes, 0), [(0, 1), (0, 0)]),
            xp.pad(xp.where(producer < n, producer, 0), (0, 1)),
            xp.diff(xp.searchsorted(reads, xp.arange(m + 2))),
            result[by_task],
            task[by_task],
            xp.searchsorted(task[by_task], xp.arange(n + 1)),
            order,
            xp.argsort(order),
        )
        return cls(*(field.astype(xp.int32) for field in fields))
