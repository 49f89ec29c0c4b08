"""A branch that, under `vmap`, runs only for the members of the batch that take it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops import batch_max

T = TypeVar("T")


def replace_where(flag: Array, make: Callable[[], T], current: T, period: int) -> T:
    """`make()` if `flag` is set, and otherwise `current`.

    Under `vmap`, `lax.cond` would run `make` for the whole batch and copy all of `current`. This
    gathers the flagged members in chunks, runs `make` on those and writes the results in place.
    A member is expected to be flagged about once in `period` calls, which sizes the chunks.
    """
    # A batching rule sees only arguments, so what `make` closes over must become arguments.
    traced = jax.make_jaxpr(make)()
    leaves, structure = jax.tree.flatten(current)

    def fresh(inputs: list[Any]) -> list[Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs)

    @jax.custom_batching.custom_vmap
    def branch(flag: Array, inputs: list[Any], old: list[Array]) -> list[Array]:
        return lax.cond(flag, lambda: fresh(inputs), lambda: old)

    @branch.def_vmap
    def in_chunks(
        size: int, batched: list[Any], flag: Array, inputs: list[Any], old: list[Array]
    ) -> tuple[list[Array], list[bool]]:
        _, inputs_batched, old_batched = batched
        width = -(-size // period)
        flag = jnp.broadcast_to(flag, size)
        # Spare places hold `size`, which reads clip and writes drop.
        queue, count = jnp.full(size + width, size, jnp.int32), jnp.cumsum(flag, dtype=jnp.int32)
        places = jnp.where(flag, count - 1, len(queue))
        queue = queue.at[places].set(jnp.arange(size, dtype=jnp.int32), mode="drop")

        def fresh_for(member: Array) -> list[Array]:
            pairs = zip(inputs, inputs_batched, strict=True)
            return fresh([a.at[member].get(mode="clip") if own else a for a, own in pairs])

        def replace_chunk(chunk: Array, rows: list[Array]) -> list[Array]:
            members = lax.dynamic_slice_in_dim(queue, chunk * width, width)
            pairs = zip(rows, jax.vmap(fresh_for)(members), strict=True)
            return [a.at[members].set(new, mode="drop") for a, new in pairs]

        rows = [
            a if own else lax.broadcast(a, (size,)) for a, own in zip(old, old_batched, strict=True)
        ]
        chunks = (batch_max(count[-1]) + width - 1) // width
        return lax.fori_loop(0, chunks, replace_chunk, rows), [True] * len(rows)

    return jax.tree.unflatten(structure, branch(flag, list(traced.consts), leaves))
