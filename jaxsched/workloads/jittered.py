"""A source of problems that are like some given ones, but never the same twice."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.assemble import assemble, with_jobs
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.params import Params
from jaxsched.workloads.generator import Pool
from jaxsched.workloads.streams import Streams


class Jittered(struct.PyTreeNode):
    """Draws a problem from `pool`, and scales each task's times and each edge's data.

    Each factor is `exp(deviation * z)` for a normal `z` of its own. Needs, keeps, results, releases
    and jobs stay as they are, so what fitted on the devices still does.
    """

    pool: Pool | Streams
    deviation: float = struct.field(pytree_node=False)

    @standard_promotion
    def __call__(self, key: Array) -> Params:
        # A stream splits its key, and one of the parts would be the key of the factors.
        params = self.pool(key if isinstance(self.pool, Pool) else jax.random.fold_in(key, 3))
        tasks = len(params.times)
        normals = jax.random.normal(jax.random.fold_in(key, 2), (tasks + len(params.data),))
        of_tasks, of_edges = jnp.split(jnp.exp(self.deviation * normals).astype("float32"), [tasks])
        edges = params.source, params.target, params.data * of_edges, params.edge_mask
        times, links = params.times * of_tasks[:, None], (params.latency, params.slowness)
        varied = assemble(times, *edges, params.device_class, links, params.order, params.resources)
        if params.jobs:
            varied = with_jobs(varied, params.jobs.release / varied.scale, params.jobs.index)
        return varied.replace(scale=varied.scale * params.scale, extras=params.extras)
