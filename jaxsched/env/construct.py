"""`Params` from a user's own arrays, inside compiled code or outside it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxsched.env import ops
from jaxsched.env.assemble import assemble, with_jobs
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.limits import MOST_UNITS
from jaxsched.env.params import Params
from jaxsched.env.resources import Resources
from jaxsched.problem import InputError

_FAULTS = (
    "times must be 0 or more, and inf where a task cannot run",
    "each task needs a device that can run it; rows of padding are all inf, and come last",
    "device_class must be 0 or more, with -1 only for the padding at its end",
    "each edge must join two real tasks",
    "data and latency must be finite and 0 or more, and bandwidth above 0",
    "the edges have a cycle",
    f"needs must be 0 or more, and capacities from 0 to {MOST_UNITS:,}",
    "releases must be finite and 0 or more, and jobs numbered from 0 to under the number of tasks",
    "this edit breaks the results' safe order: edit the Problem, and pack it again",
)


@standard_promotion
def make_params(
    times: ArrayLike,
    source: ArrayLike,
    target: ArrayLike,
    data: ArrayLike = 0.0,
    *,
    edge_mask: ArrayLike = True,
    device_class: ArrayLike | None = None,
    bandwidth: ArrayLike = 1.0,
    latency: ArrayLike = 0.0,
    extras: Any = None,
    needs: ArrayLike | None = None,
    capacity: ArrayLike | None = None,
    release: ArrayLike | None = None,
    job: ArrayLike | None = None,
) -> Params:
    """A problem with its ranks, its order and a lower bound, for `jit` and `vmap`.

    Bad arrays raise an error. Compiled code cannot, so there `scale` and `lower_bound` are NaN,
    and so is every reward.

    Args:
        times: `[n, k]`, `inf` where a task cannot run. Rows of padding are all `inf`, and last.
        source: `[e]` producers, in any order. Of repeated edges, the one with most data counts.
        target: `[e]` consumers.
        data: `[e]` or one number; likewise `edge_mask`, which is false on padding.
        device_class: `[k]`, then -1 on padding. By default each device is a class.
        bandwidth: `[k, k]` or one number; likewise `latency`.
        extras: any pytree of your own, kept as `params.extras`.
        needs: `[n, r]` whole numbers, with `[k, r]` of `capacity`. The first resource is cores.
        release: `[n]` or one number, with `[n]` each task's `job`.
    """
    times, resources = jnp.asarray(times, jnp.float32), None
    if (needs is None) != (capacity is None) or (release is not None and job is None):
        raise InputError("needs and capacity come together, and release needs job")
    if needs is not None and times.ndim == 2:
        resources = _resources(times, jnp.asarray(needs), jnp.asarray(capacity))
        has_room = (resources.needs[:, None] <= resources.capacity).all(-1) | (times == 0)
        fits = has_room & (times < jnp.inf)
        is_too_large = (times < jnp.inf).any(axis=1) & ~fits.any(axis=1)
        if not isinstance(is_too_large, jax.core.Tracer) and is_too_large.any():
            task = int(is_too_large.argmax())
            wanted, there = resources.needs[task].tolist(), resources.capacity.tolist()
            raise InputError(
                f"task {task} fits on no device: it needs {wanted}, and they have {there}"
            )
        times = jnp.where(
            fits | jnp.isnan(times), times, jnp.where(is_too_large[:, None], jnp.nan, jnp.inf)
        )
    source, target = (jnp.asarray(ends, jnp.int32) for ends in (source, target))
    if times.ndim != 2 or not times.size or source.ndim != 1 or source.shape != target.shape:
        shapes = f"{times.shape}, {source.shape} and {target.shape}"
        raise InputError(f"times, source and target must be [n, k], [e] and [e], not {shapes}")
    k = times.shape[1]

    def shaped(name: str, values: Any, dtype: Any, *shape: int) -> Array:
        if jnp.shape(jnp.asarray(values)) not in ((), shape):
            raise InputError(f"{name} must be one number or have the shape {list(shape)}")
        return jnp.broadcast_to(jnp.asarray(values, dtype), shape)

    data = shaped("data", data, jnp.float32, len(source))
    real = shaped("edge_mask", edge_mask, bool, len(source))
    edges = [jnp.pad(a, (0, int(not len(a)))) for a in (source, target, data, real)]
    classes = jnp.arange(k) if device_class is None else device_class
    params, faults = _derive(
        times,
        *edges,
        shaped("device_class", classes, jnp.int32, k),
        shaped("bandwidth", bandwidth, jnp.float32, k, k),
        shaped("latency", latency, jnp.float32, k, k),
        resources,
        None
        if job is None
        else shaped("release", 0 if release is None else release, jnp.float32, len(times)),
        None if job is None else shaped("job", job, jnp.int32, len(times)),
    )
    return _checked(params, faults).replace(extras=extras)


def _checked(params: Params, faults: Array) -> Params:
    if not isinstance(faults, jax.core.Tracer) and faults.any():
        raise InputError(_FAULTS[int(faults.argmax())])
    return params


def _resources(times: Array, needs: Array, capacity: Array) -> Resources:
    (n, k), r = times.shape, needs.shape[-1:]
    if not r or (needs.shape, capacity.shape) != ((n, *r), (k, *r)) or not r[0]:
        raise InputError(
            f"needs and capacity must be [n, r] and [k, r], not {needs.shape} and {capacity.shape}"
        )
    if not jnp.issubdtype(jnp.result_type(needs, capacity), jnp.integer):
        raise InputError("needs and capacity must be whole numbers: choose a small enough unit")
    needs, capacity, zeros = (
        needs.astype(jnp.int32),
        capacity.astype(jnp.int32),
        jnp.zeros((n, *r), jnp.int32),
    )
    return Resources(
        needs,
        0 * capacity,
        capacity,
        zeros[:1],
        zeros[:, :0],
        zeros[:, 0],
        capacity[:, 0].astype(jnp.float32),
    )


@standard_promotion
def refresh(params: Params) -> Params:
    """After editing its times, edges or links: `params` with all that follows from those anew.

    Results stay, with their safe order. An edit that this order does not allow is an error.
    """
    arrays = params.times, params.source, params.target, params.data, params.edge_mask
    jobs = (params.jobs.release, params.jobs.index) if params.jobs else (None, None)
    links = 1 / params.slowness, params.latency
    fresh = _checked(*_derive(*arrays, params.device_class, *links, params.resources, *jobs))
    fresh = fresh.replace(extras=params.extras)
    horizon = None if params.horizon is None else params.horizon / fresh.scale
    return fresh.replace(scale=fresh.scale * params.scale, noise=params.noise, horizon=horizon)


def _breaks_safe_order(
    resources: Any, times: Array, source: Array, target: Array, real: Array, depth: Array
) -> Array | bool:
    """Whether a child comes first, a task cannot run on its device, or a reader is no deeper."""
    if not (results := resources and resources.results):
        return False
    runs, producer = times < jnp.inf, ops.take(results.producer, results.result)
    is_read = (results.task != producer) & (results.task < len(times))
    return (
        (real & (ops.take(results.position, source) > ops.take(results.position, target))).any()
        | (runs.any(axis=1) & ~ops.take_along(runs, resources.reserved)).any()
        | (is_read & (ops.take(depth, results.task) <= ops.take(depth, producer))).any()
    )


@jax.jit
def _derive(
    times: Array,
    source: Array,
    target: Array,
    data: Array,
    real: Array,
    device_class: Array,
    bandwidth: Array,
    latency: Array,
    resources: Any,
    release: Any,
    job: Any,
) -> tuple[Params, Array]:
    (n, k), devices = times.shape, device_class >= 0
    times = jnp.where(devices, times + 0.0, jnp.inf)
    tasks, links = (
        (times < jnp.inf).any(axis=1),
        devices[:, None] & devices & ~jnp.eye(k, dtype=bool),
    )
    joined = real & (jnp.minimum(source, target) >= 0) & (jnp.maximum(source, target) < tasks.sum())
    source, target, data = (jnp.where(joined, a, 0) for a in (source, target, data))
    slowness, latency = jnp.where(links, 1 / bandwidth, 0), jnp.where(links, latency, 0)

    def deepen(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        depth = ops.max_at(carry[0], target, jnp.where(joined, ops.take(carry[0], source) + 1, 0))
        return depth, (depth != carry[0]).any()

    first = jnp.zeros(n, jnp.int32), jnp.bool_(True)
    depth, cyclic = ops.loop(lambda _, c: c[1], deepen, first, n, n <= ops.DENSE_TASKS)
    amounts = jnp.concatenate([data, slowness.ravel(), latency.ravel()])
    faults = jnp.stack(
        [
            ~(times >= 0).all(),
            ~tasks[0] | (tasks[1:] > tasks[:-1]).any(),
            ~devices[0] | (devices[1:] > devices[:-1]).any(),
            (real != joined).any(),
            ~((amounts >= 0) & (amounts < jnp.inf)).all(),
            cyclic,
            resources is not None
            and (resources.needs < 0).any()
            | ((resources.capacity < 0) | (resources.capacity > MOST_UNITS)).any(),
            job is not None
            and (tasks & ~((release >= 0) & (release < jnp.inf) & (job >= 0) & (job < n))).any(),
            _breaks_safe_order(resources, times, source, target, joined, depth),
        ]
    )
    slowest, most_first = slowness.max(), jnp.argsort(-data)
    source, target, data, joined = (ops.take(a, most_first) for a in (source, target, data, joined))
    params = assemble(
        times,
        *(source, target, data * slowest, joined),
        device_class=device_class,
        links=(latency, slowness / jnp.where(slowest > 0, slowest, 1)),
        topological=jnp.argsort(jnp.where(tasks, depth, 2 * n), stable=True).astype(jnp.int32),
        resources=resources,
    )
    if job is not None:
        params = with_jobs(params, release / params.scale, job)
    spoilt = jnp.where(faults.any(), jnp.nan, jnp.float32(1))
    return params.replace(
        scale=params.scale * spoilt, lower_bound=params.lower_bound * spoilt
    ), faults
