"""Read and write rows by index. Indices are never negative.

A GPU fuses a gather into the work that follows it, so it reads densely only from short arrays.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops.choice import DENSE_TASKS, SHORT_AXIS, TPUS, dense_or_indexed
from jaxsched.env.ops.control import batch_any, materialize
from jaxsched.env.ops.reductions import reduce

MOST_COMPARISONS = 2**22


def take(array: Array, *indices: Any) -> Array:
    """`array[indices]`. An index past the end reads the last row."""
    indices = tuple(jnp.asarray(index, jnp.int32) for index in indices)
    return _take(array, indices)


def take_once(array: Array, index: Array) -> Array:
    """`take` of one row, from an array that the step then writes.

    A compiler would read the row again in each kernel that needs it, and so copy the array before
    the write. A CPU's compiler ignores `materialize`, but does store the result of a branch.
    """
    if len(array) <= DENSE_TASKS:
        return materialize(take(array, index))
    return lax.cond(batch_any(index < len(array)), lambda: take(array, index), lambda: array[-1])


def take_along(array: Array, columns: Array) -> Array:
    """`array[i, columns[i]]` for each row `i`."""
    return jax.vmap(take)(array, columns)


def take_by_column(array: Array, rows: Array) -> Array:
    """`array[rows[..., j], j]` for each column `j`."""
    return jax.vmap(take, (1, -1), -1)(array, rows)


@jax.jit
def pick(choices: Array, index: Array) -> Array:
    """For each entry of `index`, that entry of `choices[index]`. The two shapes broadcast."""

    def in_turn() -> Array:
        found = jnp.broadcast_to(choices[0], jnp.broadcast_shapes(choices.shape[1:], index.shape))
        for nth in range(1, len(choices)):
            found = jnp.where(index == nth, choices[nth], found)
        return found

    def by_mask() -> Array:
        chosen = jnp.arange(len(choices), dtype=jnp.int32).reshape(-1, *[1] * index.ndim) == index
        if choices.dtype == bool:
            return reduce(jnp.logical_or, chosen & choices, 0)
        # A CPU reduces integers several times as fast as floats.
        whole = jnp.where(chosen, lax.bitcast_convert_type(choices, jnp.int32), 0)
        return lax.bitcast_convert_type(reduce(jnp.bitwise_or, whole, 0), choices.dtype)

    return dense_or_indexed(in_turn, by_mask, small=len(choices) <= SHORT_AXIS)


def put(array: Array, index: Any, value: Any, active: Array | None = None) -> Array:
    """`array` with one row replaced. Nothing changes unless `active`; if so, the row must exist."""
    row = jnp.broadcast_to(jnp.asarray(value, array.dtype), array.shape[1:])
    return _put(array, jnp.asarray(index, jnp.int32), row, active)


def put_without_scatter(array: Array, index: Array, value: Array, active: Array) -> Array:
    """`put`, which outside `vmap` only writes a slice. Under `vmap` it is the slower of the two."""
    return put(array, index, jnp.where(active, value, take(array, index)))


def log_at(rows: Array, time: Array, row: Array, axis: int = 0) -> Array:
    """`put` at a `time` that the whole batch shares. Under `vmap`, `put` would be a scatter."""

    @jax.custom_batching.custom_vmap
    def write(rows: Array, time: Array, row: Array) -> Array:
        return lax.dynamic_update_index_in_dim(rows, row, time, axis, allow_negative_indices=False)

    @write.def_vmap
    def write_all(size: int, batched: list[bool], rows: Array, time: Array, row: Array) -> Any:
        assert not batched[1]
        rows = rows if batched[0] else lax.broadcast(rows, (size,))
        return log_at(
            rows, time, row if batched[2] else lax.broadcast(row, (size,)), axis + 1
        ), True

    return write(rows, time, row)


def add_at(array: Array, index: Array, values: Any) -> Array:
    """`array` with each of `values` added to its `index` row. One past the end is dropped."""
    return _combine_at(array, index, jnp.broadcast_to(values, index.shape + array.shape[1:]), "add")


def max_at(array: Array, index: Array, values: Any) -> Array:
    """Likewise, keeping the greatest."""
    return _combine_at(array, index, jnp.broadcast_to(values, index.shape + array.shape[1:]), "max")


def _is_small(array: Array, index: Array) -> bool:
    return len(array) <= DENSE_TASKS * index.size and len(array) * index.size <= MOST_COMPARISONS


def _one_hot(index: Array, array: Array) -> Array:
    """`[*index.shape, len(array), 1, ...]`, to broadcast against `array`."""
    chosen = index[..., None] == jnp.arange(len(array), dtype=jnp.int32)
    return chosen.reshape(*chosen.shape, *[1] * (array.ndim - 1))


# Each operation is jitted, so that both of its forms are traced and batched once for each shape.
@jax.jit
def _take(array: Array, indices: tuple[Array, ...]) -> Array:
    def dense(array: Array) -> Array:
        # Never a matrix product, which would round times to bfloat16.
        for index in indices:
            chosen = _one_hot(jnp.minimum(index, len(array) - 1), array)
            array = jnp.where(chosen, array, 0).sum(axis=index.ndim).astype(array.dtype)
        return array

    def indexed(array: Array) -> Array:
        if indices[0].ndim:
            return array.at[indices].get(mode="clip", wrap_negative_indices=False)
        rest = array.shape[len(indices) :]
        starts, sizes = [*indices, *[jnp.int32(0)] * len(rest)], (1,) * len(indices) + rest
        return lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False).reshape(rest)

    def selected(array: Array) -> Array:
        index = indices[0].reshape(*indices[0].shape, *[1] * (array.ndim - 1))
        found = jnp.broadcast_to(array[0], (*indices[0].shape, *array.shape[1:]))
        for nth in range(1, len(array)):
            found = jnp.where(index >= nth, array[nth], found)
        return found

    assert len(indices) == 1 or not any(index.ndim for index in indices)
    if len(indices) == 1 and len(array) <= SHORT_AXIS and (array.ndim == 1):
        return dense_or_indexed(selected, indexed, array)
    return dense_or_indexed(dense, indexed, array, small=_is_small(array, indices[0]), on=TPUS)


@jax.jit
def _put(array: Array, index: Array, row: Array, active: Array | None) -> Array:
    slot = index if active is None else jnp.where(active, index, len(array))

    def indexed(array: Array) -> Array:
        if active is None:
            return lax.dynamic_update_index_in_dim(
                array, row, slot, 0, allow_negative_indices=False
            )
        return array.at[slot].set(row, mode="drop", wrap_negative_indices=False)

    def dense(array: Array) -> Array:
        return jnp.where(_one_hot(slot, array), row, array)

    return dense_or_indexed(dense, indexed, array, small=_is_small(array, index))


@partial(jax.jit, static_argnames="how")
def _combine_at(array: Array, index: Array, values: Array, how: str) -> Array:
    values = values.astype(array.dtype)

    def dense(array: Array) -> Array:
        chosen = _one_hot(index, array)
        if how == "add":
            return array + jnp.where(chosen, values[:, None], 0).sum(axis=0, dtype=array.dtype)
        return jnp.where(chosen, jnp.maximum(values[:, None], array), array).max(axis=0)

    def indexed(array: Array) -> Array:
        return getattr(array.at[index], how)(values, mode="drop", wrap_negative_indices=False)

    small = array.size * len(index) <= MOST_COMPARISONS
    return dense_or_indexed(dense, indexed, array, small=small)
