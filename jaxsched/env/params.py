"""A problem as a pytree of padded arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxsched.env.bits import pack_bits
from jaxsched.env.ops import has_dense_edges
from jaxsched.problem import InputError, Platform, Problem, lower_bound
from jaxsched.problem.priority import priority_order, upward_ranks

# Simulated times within this share of each other are equal: a few float32 roundings.
TIE = 2e-6
# In units of `scale`. Anything longer is as good as never, and sums of it still fit float32.
LONGEST = 1e24


class Params(struct.PyTreeNode):
    """One problem, padded to `n` tasks, `k` devices and `e` edges. Times are in units of `scale`.

    After editing its times, edges or links, call `jaxsched.refresh`: the rest follows from them.

    Attributes:
        times: `[n, k]` mean times; `inf` where a task cannot run, and on padding.
        source: `[e]` each edge's producer. Edges are sorted by their producer's `position`.
        target: `[e]` each edge's consumer.
        data: `[e]` each edge's data, as the time it takes on a link of `slowness` 1.
        latency: `[k, k]` added to each transfer.
        slowness: `[k, k]` relative inverse bandwidth: 0 on the diagonal, at most 1.
        device_class: `[k]` class indices; -1 on padding.
        first_edge: `[n]` where each task's outgoing edges begin.
        num_children: `[n]`.
        num_parents: `[n]`.
        rank: `[n]` HEFT's upward rank.
        order: `[n]` tasks by falling rank, parents first and padding last.
        position: `[n]` each task's place in `order`.
        runnable: `[k, n / 32]` the tasks that each device can run, as bits by `position`.
        num_tasks: the number of real tasks; likewise `num_devices` and `num_edges`.
        lower_bound: a makespan that no schedule can beat.
        scale: the problem's units in one unit of simulated time: the mean best time of a task.
        noise: `None`, or the `Noise` that `with_noise` set, with a `cv` for each device.
        horizon: with noise, HEFT's makespan.
        extras: any pytree of your own, for your reward or network. The simulator ignores it.
    """

    times: Array
    source: Array
    target: Array
    data: Array
    latency: Array
    slowness: Array
    device_class: Array
    first_edge: Array
    num_children: Array
    num_parents: Array
    rank: Array
    order: Array
    position: Array
    runnable: Array
    num_tasks: Array
    num_devices: Array
    num_edges: Array
    lower_bound: Array
    scale: Array
    noise: Any = None
    horizon: Any = None
    extras: Any = None

    @property
    def eligible(self) -> Array:
        """`[n, k]` whether each task can run on each device."""
        return self.times < np.inf

    @property
    def task_mask(self) -> Array:
        """`[n]` which tasks are real."""
        return jnp.arange(self.rank.shape[-1]) < self.num_tasks[..., None]

    @property
    def device_mask(self) -> Array:
        """`[k]` which devices are real."""
        return self.device_class >= 0

    @property
    def edge_mask(self) -> Array:
        """`[e]` which edges are real."""
        return jnp.arange(self.source.shape[-1]) < self.num_edges[..., None]

    def leaving(self, task: Array) -> Array:
        """`[e]` the edges from `task` to its children."""
        return self.edge_mask & (self.source == task)

    @property
    def is_small(self) -> bool:
        """Whether the padded size lets an accelerator use dense operations."""
        return has_dense_edges(self.rank.shape[-1], self.source.shape[-1])


def pack_on_host(problem: Problem, tasks: int, devices: int, edges: int) -> Params:
    """`Params` of NumPy arrays. Nothing is compiled."""
    n, k, e = problem.num_tasks, problem.num_devices, problem.num_edges
    for what, size, room in (("tasks", n, tasks), ("devices", k, devices), ("edges", e, edges)):
        if size > room:
            raise InputError(f"{problem} has {size} {what}, but the environment holds {room}")
    platform, scale = problem.platform, _scale(problem)
    if not 1 / LONGEST < scale < LONGEST:
        raise InputError(f"times of about {scale:.0e} do not fit float32: choose another unit")
    ranks = upward_ranks(problem)
    order = np.concatenate([priority_order(ranks, problem.depth), np.arange(n, tasks)])
    position = np.argsort(order)
    by_source = np.lexsort((problem.target, position[problem.source]))
    num_children = np.bincount(problem.source, minlength=tasks)
    slowest = (1 / platform.bandwidth).max()

    def padded(values: Any, *shape: int, fill: float = 0) -> np.ndarray:
        values = np.asarray(values)
        if values.dtype.kind == "f":
            values = np.where(values < np.inf, np.minimum(values, LONGEST) + 0.0, np.inf)  # no -0.0
        out = np.full(shape, fill, np.float32 if values.dtype.kind == "f" else np.int32)
        out[tuple(map(slice, values.shape))] = values
        return out

    times = padded(problem.times / scale, tasks, devices, fill=np.inf)
    fields: dict[str, Any] = {
        "times": times,
        "source": padded(problem.source[by_source], edges),
        "target": padded(problem.target[by_source], edges),
        "data": padded(problem.data[by_source] * slowest / scale, edges),
        "latency": padded(platform.latency / scale, devices, devices),
        "slowness": padded(1 / platform.bandwidth / (slowest or 1), devices, devices),
        "device_class": padded(platform.class_index, devices, fill=-1),
        "first_edge": padded(np.cumsum(num_children[order])[position] - num_children, tasks),
        "num_children": padded(num_children, tasks),
        "num_parents": padded(np.bincount(problem.target, minlength=n), tasks),
        "rank": padded(ranks / scale, tasks),
        "order": padded(order, tasks),
        "position": padded(position, tasks),
        "runnable": pack_bits(np.isfinite(times[order].T)),
        "num_tasks": padded(n),
        "num_devices": padded(k),
        "num_edges": padded(e),
        "lower_bound": padded(lower_bound(problem) / scale),
        "scale": padded(scale),
    }
    return Params(**fields)


def _scale(problem: Problem) -> float:
    """The mean best time; where that is 0, the longest time, so that it follows the unit."""
    times = problem.class_times
    return float(times.min(axis=1).mean() or times[np.isfinite(times)].max() or 1.0)


def stack(params: Sequence[Params]) -> Params:
    """Problems of one padded size as a batch, for `vmap`."""
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *params)


def unpack(params: Params, name: str = "") -> Problem:
    """The problem that `params` holds, to six digits. Tasks are named t0, t1, ..."""
    host = jax.device_get(params)
    n, k, e = int(host.num_tasks), int(host.num_devices), int(host.num_edges)

    def in_units(values: np.ndarray) -> np.ndarray:
        exact = values.astype(np.float64) * float(host.scale)
        return np.char.mod("%.6g", exact).astype(np.float64)

    classes = host.device_class[:k].tolist()
    first_of_class = [classes.index(c) for c in dict.fromkeys(classes)]
    names = [f"c{c}_{classes[:j].count(c)}" for j, c in enumerate(classes)]
    with np.errstate(divide="ignore"):
        bandwidth = 1 / host.slowness[:k, :k].astype(np.float64)
    platform = Platform(
        names, [f"c{c}" for c in classes], bandwidth, in_units(host.latency[:k, :k])
    )
    ids, times = [f"t{i}" for i in range(n)], in_units(host.times[:n, first_of_class])
    edges = np.lexsort((host.target[:e], host.source[:e]))
    return Problem(
        ids,
        times,
        host.source[edges],
        host.target[edges],
        in_units(host.data[edges]),
        platform,
        name,
    )
