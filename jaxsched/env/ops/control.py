"""Loops and branches that stay cheap under `vmap`, and keep a GPU from waiting for its host.

A loop or a branch on a batched value makes JAX select between whole copies of the state. So each
of these tests one plain value for the whole batch. In the dense form that value is a constant: the
compiler then knows a loop's length and drops a branch, and the host has nothing to read back.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops.choice import GPUS, TPUS, dense_or_indexed

T = TypeVar("T")


@jax.custom_batching.custom_vmap
def batch_max(value: Array) -> Array:
    """The largest of a scalar over all enclosing `vmap`s; the scalar itself outside any."""
    return value


@batch_max.def_vmap
def _batch_max_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return batch_max(jnp.max(value)), False


def batch_any(flag: Array) -> Array:
    """Whether a flag is set anywhere in the enclosing `vmap`s."""
    return batch_max(flag)


def loop(
    going: Callable[[Array, T], Array],
    body: Callable[[Array, T], T],
    carry: T,
    most: int,
    small: bool = True,
    on: tuple[str, ...] = GPUS,
) -> T:
    """`body(nth, carry)` while `going(nth, carry)`, at most `most` times.

    The dense form always goes round `most` times, and a batch goes on for its slowest member. So
    `body` must change nothing once `going` is false. A TPU tests a loop's condition by itself, so
    by default only a GPU gets the dense form.
    """

    def condition(counted: tuple[Array, T]) -> Array:
        return (counted[0] < most) & _or_always(going(*counted), small, on)

    return lax.while_loop(condition, lambda c: (c[0] + 1, body(*c)), (jnp.int32(0), carry))[1]


def repeat(count: Array, body: Callable[[Array, T], T], carry: T, most: int, small: bool) -> T:
    """`fori_loop(0, count, ...)`, for a `count` up to `most` that the whole batch shares."""

    def dense() -> T:
        def guarded(nth: Array, carry: T) -> T:
            return jax.tree.map(partial(jnp.where, nth < count), body(nth, carry), carry)

        return lax.fori_loop(jnp.int32(0), jnp.int32(most), guarded, carry)

    return dense_or_indexed(
        dense, lambda: lax.fori_loop(0, count, body, carry), small=small, on=GPUS
    )


def when(flag: Array, rare: Callable[[], Array], usual: Array, small: bool) -> Array:
    """`where(flag, rare(), usual)`. The indexed form skips `rare` if no member needs it."""
    needed = _or_always(flag, small, GPUS + TPUS)
    return lax.cond(needed, lambda: jnp.where(flag, rare(), usual), lambda: usual)


def rarely(flag: Array, change: Callable[[T], T], carry: T) -> T:
    """`change(carry)`, which must change nothing unless `flag`, and is skipped if no member has it.

    A branch would copy the arrays of `carry`, so this is a loop that runs once or not at all.
    """

    def once(nth: Array, carry: T) -> T:
        # Without the barrier, the compiler moves work out of the loop, where it always runs.
        return change(lax.optimization_barrier((nth, carry))[1])

    return loop(lambda *_: flag, once, carry, 1, small=False)


def materialize(values: T) -> T:
    """`values`, which a GPU works out once and stores.

    Its compiler would rather work them out again in each kernel that needs them. Where they come
    from an array that the step also writes, it then has to copy that array first.
    """
    return dense_or_indexed(lax.optimization_barrier, lambda same: same, values, on=GPUS)


def _or_always(flag: Array, small: bool, on: tuple[str, ...]) -> Array:
    anywhere = batch_any(flag)
    return dense_or_indexed(lambda: jnp.bool_(True), lambda: anywhere, small=small, on=on)
