"""From a window's table to the engine's `Params` and `LiveState`.

No other part of the `Dispatcher` sets their fields.
"""

from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.env.bits import pack_bits
from jaxsched.env.engine import live
from jaxsched.env.engine.live import LiveState
from jaxsched.env.engine.sharing import Sharing
from jaxsched.env.jobs import Jobs
from jaxsched.env.noise import speeds
from jaxsched.env.ops import take
from jaxsched.env.params import Params
from jaxsched.env.resources import Reservations, Resources, rows
from jaxsched.env.state import ready_tasks
from jaxsched.integrations.dispatcher.compiled.table import Bucket, table_type

Table = SimpleNamespace
PROGRESS = "device", "pending", "arrival", "given", "start", "finish"


def read_table(words: Array, bucket: Bucket) -> Table:
    """The fields of a record of `table_type`, from its bytes as int32."""

    def read(kind: Any, offset: int) -> Array:
        own = words[offset // 4 : (offset + kind.itemsize) // 4]
        return lax.bitcast_convert_type(own, kind.base).reshape(kind.shape)

    places: Any = table_type(bucket).fields
    return Table(**{name: read(*place) for name, place in places.items()})


def params_of(table: Table, bucket: Bucket) -> Params:
    """The window's jobs as one problem."""
    resources = _filled(Resources, table, reserved=jnp.maximum(table.reserved, 0))
    no_release = jnp.zeros_like(table.rank)
    jobs = Jobs(no_release, table.job, table.job_arrival, table.lower_bound, jnp.float32(0))
    return _filled(
        Params,
        table,
        runnable=pack_bits(take(table.times < jnp.inf, table.order).T),
        resources=resources if bucket.resources else None,
        jobs=jobs if bucket.arrivals else None,
    )


def first_state(table: Table, bucket: Bucket) -> LiveState:
    """A new window's state: which devices are up, how quick they seem, and what they run."""
    params = params_of(table, bucket)

    def observe(belief: Array, ratio: Array) -> tuple[Array, None]:
        learnt = jax.vmap(speeds.observe)(belief, ratio, table.cv)
        return jnp.where((ratio < jnp.inf)[:, None], learnt, belief), None

    def assign(nth: Array, state: LiveState) -> LiveState:
        task = take(table.in_progress, nth)
        return live.assign(state, params, task, take(table.device, task), jnp.bool_(True))

    state = live.initial(jax.random.key(0), params, table.cv, True, queue=bucket.queue)
    state = state.replace(
        key=None,
        time=table.time,
        belief=lax.scan(observe, state.belief, table.ratios.T)[0],
        status=jnp.where(table.is_up, live.UP, live.LOST).astype(jnp.int32),
    )
    if bucket.results:
        state = told(state, params, jnp.zeros(params.times.shape, bool))
    state = lax.fori_loop(0, table.num_in_progress, assign, _with_reservations(state, table))
    return live.settle(with_rows(state, table, params), params, state.slots)


def with_rows(state: LiveState, table: Table, params: Params) -> LiveState:
    """With the progress of the rows that were written, before `settle`. Other rows stay."""

    def merged(name: str) -> Array:
        return jnp.where(table.is_written, getattr(table, name).T, getattr(state, name).T).T

    progress = {name: merged(name) for name in PROGRESS}
    assigned = (progress["device"] >= 0).sum(dtype=jnp.int32)
    state = _with_reservations(state, table).replace(**progress, time=table.time, assigned=assigned)
    return live.release(state, params)


def with_queue_lengths(state: LiveState, lengths: Array) -> LiveState:
    """As many queued tasks have their turn now as leave each queue with one of `[k]` lengths."""
    assert state.queues
    places = state.queues.tasks.shape[1]
    begun = jnp.arange(places) < places - lengths[:, None]
    return live.take_turns(state, begun, jnp.full(begun.shape, state.time))


class _Told(Sharing):
    """The engine knows nothing of a run's results. The caller says where those leave room.

    Attributes:
        legal: `[n, k]` where a task can be assigned now.
        illegal: `[n, k]` where a ready one cannot. If its needs fit, it has no place there.
    """

    legal: Array
    illegal: Array
    has_queues: bool = struct.field(pytree_node=False)

    def margins(
        self, params: Params, tasks: Array | None, may_queue: bool = False
    ) -> tuple[Array, Array]:
        spare, allowed = super().margins(params, tasks, may_queue)
        legal, illegal = rows(self.legal, tasks), rows(self.illegal, tasks)
        allowed &= ~(illegal & (self.used <= spare).all(axis=-1))
        if may_queue != self.has_queues:  # a task that can queue may yet have no room to start
            return spare, allowed
        spare = jnp.where(legal[..., None], jnp.maximum(spare, self.used), spare)
        return spare, allowed | legal


def told(state: LiveState, params: Params, legal: Array) -> LiveState:
    """A state in which, after `settle`, exactly the `[n, k]` `legal` pairs can be assigned."""
    illegal = ready_tasks(state, params)[:, None] & ~legal
    news = {"legal": legal, "illegal": illegal, "has_queues": state.queues is not None}
    return state.replace(sharing=_filled(_Told, state.sharing, **news))


def _with_reservations(state: LiveState, table: Table) -> LiveState:
    if not (state.sharing and state.sharing.reservations):
        return state
    return state.replace(sharing=state.sharing.replace(reservations=_filled(Reservations, table)))


def _filled(kind: Any, source: Any, **others: Any) -> Any:
    """A dataclass that has the attributes of `source` in the fields of the same names."""
    names = {field.name for field in fields(kind)} & vars(source).keys()
    return kind(**{name: getattr(source, name) for name in names} | others)
