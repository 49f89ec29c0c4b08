"""Jittable streams: jobs that arrive one after another, on one platform."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jaxsched.env import analysis
from jaxsched.env.assemble import assemble, with_jobs
from jaxsched.env.core import Env
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.limits import MOST_UNITS
from jaxsched.env.ops import take
from jaxsched.env.packing import Sizes, pack_on_host, padded
from jaxsched.env.params import Params
from jaxsched.env.resources import Resources
from jaxsched.problem import InputError, Problem
from jaxsched.problem.streams import copies, joined
from jaxsched.workloads.kept import Kept
from jaxsched.workloads.spec import IntRange, Range, Stream


def end_to_end(first: Array, count: Array, size: int) -> tuple[Array, Array, Array]:
    """Lay runs of an array end to end in `size` slots. Run `i` is `count[i]` from `first[i]` on.

    Returns for each slot its index in the array, its run, and whether any run reaches it.
    """
    ends, slots = jnp.cumsum(count), jnp.arange(size, dtype=jnp.int32)
    run = jnp.minimum((ends <= slots[:, None]).sum(axis=1, dtype=jnp.int32), len(count) - 1)
    return slots + take(first - ends + count, run), run, slots < ends[-1]


def released(
    key: Array, params: Params, job: Array, load: Array | float, offset: Array | float = 0
) -> Params:
    """`params` with each job released at a uniform moment, as in a Poisson process.

    `job` is `[n]` each task's job, and `offset` how long after its job a task is released. `load`
    is the work that arrives, over what the devices can do meanwhile.
    """
    moments = jax.random.uniform(key, job.shape) * analysis.work_bound(params) / load
    return with_jobs(params, take(moments, job) + offset, job)


class Streams(struct.PyTreeNode):
    """Draws streams from the jobs of given problems. It is a pytree, like a `Pool`.

    Attributes:
        pool: all the jobs as one problem, with each one's tasks side by side.
        edges: `[3, e]` its producers and consumers, counted within their job, and their places.
        tasks_of: `[j + 1]` where each job's tasks begin; likewise `edges_of`.
        kept: what the jobs keep and where room is reserved for it, if they keep anything.
    """

    pool: Params
    edges: Array
    tasks_of: Array
    edges_of: Array
    kept: Kept | None
    stream: Stream = struct.field(pytree_node=False)
    sizes: Sizes = struct.field(pytree_node=False)

    @classmethod
    def of(cls, problems: Sequence[Problem], jobs: IntRange, load: Range) -> "Streams":
        """Streams of the jobs of some problems, which must share one platform.

        `jobs` and `load` are as in `Workload`. Each job that is drawn keeps a copy of its own of
        what its tasks keep, and every stream has a schedule.

        Raises:
            InputError: if the problems have results that take room, or if no room is found for
                what the largest streams would keep.
        """
        for problem in problems:
            if problem.tabulate(every=True).results:
                raise InputError(
                    f"{problem} has results, which a drawn stream cannot hold: train on fixed "
                    "streams from `jaxsched generate --jobs`, or on a workload with jobs and memory"
                )
        stream, whole = Stream(jobs, load), joined(problems)
        whole, most = copies(whole, np.arange(len(whole.jobs))), stream.range_of("jobs")[1]
        pool, kept = _packed(whole, most)
        job = whole.jobs.index[pool.source[: whole.num_edges]]
        counts = [np.bincount(a, minlength=len(whole.jobs)) for a in (whole.jobs.index, job)]
        tasks_of, edges_of = (padded(np.append(0, np.cumsum(a)), len(a) + 1) for a in counts)
        places = np.argsort(job, kind="stable")
        ends = (np.asarray(a)[places] - tasks_of[job[places]] for a in (pool.source, pool.target))
        edges = padded(np.stack([*ends, places]), 3, len(places) + 1)
        tasks, links = (max(int(a.max()) * most, 1) for a in counts)
        keeps, items = (kept.items.shape[1], most * kept.sizes.shape[1]) if kept else (0, 0)
        sizes = Sizes(
            tasks, whole.num_devices, links, Sizes.held_by(pool).resources, keeps, True, items
        )
        return cls(pool, edges, tasks_of, edges_of, kept, stream, sizes)

    def padded_to(self, sizes: Sizes) -> "Streams":
        """For an environment that is at least as large, with as many devices."""
        if sizes.devices != self.sizes.devices:
            raise InputError("streams for training and for validation need the same devices")
        pool = self.pool
        if sizes.resources:
            own = pool.resources or Resources.one_at_a_time(*pool.times.shape)
            tables = {name: getattr(own, name) for name in ("needs", "least", "capacity")}
            wider = {name: padded(a, len(a), sizes.resources) for name, a in tables.items()}
            pool = pool.replace(resources=own.replace(**wider))
        return self.replace(pool=pool, sizes=sizes)

    def env(self, **options: Any) -> Env:
        """The environment that holds what this draws. `options` go to `Env`."""
        return Env.holding(self.sizes, **options)

    @standard_promotion
    def __call__(self, key: Array) -> Params:
        pool, keys = self.pool, jax.random.split(key, 4)
        (fewest, most), (low, high) = map(self.stream.range_of, ("jobs", "load"))
        chosen = jax.random.randint(keys[0], (most,), 0, len(self.tasks_of) - 1)
        wanted = jnp.arange(most) < jax.random.randint(keys[1], (), fewest, most + 1)
        tasks, edges = (wanted * take(jnp.diff(a), chosen) for a in (self.tasks_of, self.edges_of))
        task, job, real = end_to_end(take(self.tasks_of, chosen), tasks, self.sizes.tasks)
        edge, edge_job, joins = end_to_end(take(self.edges_of, chosen), edges, self.sizes.edges)
        source, target, place = take(self.edges.T, edge).T
        first = take(jnp.cumsum(tasks) - tasks, edge_job)
        resources = pool.resources and self._resources(chosen, wanted, task, job, real)
        params = assemble(
            jnp.where(real[:, None], take(pool.times, task), jnp.inf),
            *(joins * (first + source), joins * (first + target), take(pool.data, place), joins),
            device_class=pool.device_class,
            links=(pool.latency, pool.slowness),
            resources=resources,
        )
        offset = jnp.maximum(pool.jobs.release - pool.jobs.of_tasks(pool.jobs.arrival), 0)
        load = jax.random.uniform(keys[2], minval=low, maxval=high)
        params = released(keys[3], params, job, load, take(offset, task) / params.scale)
        return params.replace(scale=params.scale * pool.scale)

    def _resources(
        self, chosen: Array, wanted: Array, task: Array, job: Array, real: Array
    ) -> Resources:
        """Those of one stream, padded to `sizes`. The arguments are those of `Kept.drawn`."""
        own, room = self.pool.resources, self.sizes
        sizes = jnp.zeros((room.items + 1, room.resources), jnp.int32)
        keeps, reserved = jnp.full((room.tasks, room.keeps), room.items, jnp.int32), 0 * task
        if self.kept:
            drawn, items, reserved = self.kept.drawn(chosen, wanted, task, job, real)
            sizes = lax.dynamic_update_slice(sizes, drawn, (0, 0))
            keeps = lax.dynamic_update_slice(keeps, jnp.where(items < 0, room.items, items), (0, 0))
        return own.replace(needs=take(own.needs, task), sizes=sizes, keeps=keeps, reserved=reserved)


def _packed(jobs: Problem, most: int) -> tuple[Params, Kept | None]:
    """The jobs to draw from as `Params`, and apart from those, what up to `most` of them keep."""
    # A resource that is enough for each job once may run short when jobs are drawn again.
    table = jobs.tabulate(every=True)
    if not table.keeps.size:
        sizes = Sizes.of(jobs)._replace(edges=max(jobs.num_edges, 1), arrivals=True)
        return pack_on_host(jobs, sizes), None
    # Only the jobs of one stream must fit together, so the pool is packed without its keeps.
    sizes = Sizes(
        jobs.num_tasks, jobs.num_devices, max(jobs.num_edges, 1), len(table.names), 0, True
    )
    pool, units = (
        pack_on_host(jobs.replace(keeps={}, shared=[]), sizes),
        table.in_whole_units(MOST_UNITS),
    )
    tables = {
        name: getattr(units, name).astype(np.int32) for name in ("needs", "least", "capacity")
    }
    times = np.where(np.isfinite(jobs.times), pool.times, np.inf)
    pool = pool.replace(times=times, resources=pool.resources.replace(**tables))
    return pool, Kept.of(jobs, table, units.sizes, most)
