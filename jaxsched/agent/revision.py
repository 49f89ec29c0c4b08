"""Passes that each see the best schedule of the one before, by turns backwards and forwards."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent.features.last_pass import revising
from jaxsched.env.assemble import mirrored
from jaxsched.env.params import Params

# (params with their last pass, key) -> the next schedule's devices and finishes, and anything else
Pass = Callable[[Params, Array], tuple[tuple[Array, Array], Any]]


def revise(play: Pass, params: Params, first: tuple[Array, Array], keys: Array) -> Any:
    """What `play` gives beside its schedules, with a row for each key. `first` runs forwards."""

    def one(carry: Any, key: Array) -> Any:
        (side, other), schedule = carry
        schedule, result = play(revising(side, *schedule), key)
        return ((other, side), schedule), result

    sides = jax.tree.map(jnp.asarray, (mirrored(params), params))
    return lax.scan(one, (sides, first), keys)[1]
