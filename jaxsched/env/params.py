"""A problem as a pytree of padded arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxsched.env.ops import has_dense_edges
from jaxsched.env.results import Results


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
        horizon: with noise, HEFT's makespan from the first arrival.
        extras: any pytree of your own, for your reward or network. The simulator ignores it.
        resources: `None` if each device runs one task at a time, and nothing can run short.
        jobs: the `Jobs`, if the environment has `arrivals`; otherwise `None`.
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
    resources: Any = None
    jobs: Any = None

    @property
    def is_plain(self) -> bool:
        """Whether it has neither resources nor jobs."""
        return self.resources is None and self.jobs is None

    @property
    def results(self) -> Results | None:
        """What tasks make and others read, if the environment has room for that."""
        return self.resources and self.resources.results

    @property
    def origin(self) -> Array | float:
        """The first arrival, before which no task can start."""
        return self.jobs.origin if self.jobs else 0.0

    @property
    def release(self) -> Array:
        """`[n]` the time before which each task cannot start."""
        return jnp.asarray(self.jobs.release) if self.jobs else jnp.zeros_like(self.rank)

    @property
    def shares(self) -> Array:
        """`[n, k]` the greatest share of a device's capacities that each task holds."""
        if self.resources is None:
            return jnp.ones_like(self.times)
        return self.resources.shares(self.resources.held(self.times)).max(axis=-1)

    @property
    def work(self) -> Array:
        """`[n, k]` each time, by its `shares`."""
        if self.resources is None:
            return self.times
        return jnp.where(self.eligible, self.times * self.shares, jnp.inf)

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


def stack(params: Sequence[Params]) -> Params:
    """Problems of one padded size as a batch, for `vmap`."""
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *params)
