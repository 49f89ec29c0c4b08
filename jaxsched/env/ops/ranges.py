"""The greatest value in many ranges of one array, at a cost that their lengths do not change."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops.rows import take


def greatest_within(values: Array, begin: Array, end: Array) -> Array:
    """`[..., k, r]` the greatest of `values[begin:end, j]`, or 0 if that range is empty.

    `values` is `[n, k, r]`, and 0 or more. `begin` and `end` are `[..., k]`. Any range is the
    union of two whose length is a power of two, and a table has the greatest of each of those.
    """
    (n, k), levels = values.shape[:2], [values]
    while (step := 2 ** (len(levels) - 1)) * 2 <= n:
        later = jnp.pad(levels[-1][step:], [(0, step), (0, 0), (0, 0)])
        levels.append(jnp.maximum(levels[-1], later))
    table = jnp.concatenate(levels).reshape(-1, values.shape[2])
    level = 31 - lax.clz(jnp.maximum(end - begin, 1))

    def starting_at(row: Array) -> Array:
        return take(table, (level * n + jnp.clip(row, 0, n - 1)) * k + jnp.arange(k))

    greatest = jnp.maximum(starting_at(begin), starting_at(end - (1 << level)))
    return jnp.where((begin < end)[..., None], greatest, 0)
