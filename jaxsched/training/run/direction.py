"""Training and validation problems as a policy with the direction `auto` sees them."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.agent.direction import suits_backwards
from jaxsched.env.assemble import mirrored
from jaxsched.env.params import Params


def oriented(params: Params) -> Params:
    """The problem or, if that suits it, its mirror image."""
    if not params.is_plain:
        return params
    return jax.tree.map(partial(jnp.where, suits_backwards(params)), mirrored(params), params)


class Oriented(struct.PyTreeNode):
    """A source of problems, each `oriented`."""

    source: Any

    def __call__(self, key: Array) -> Params:
        return oriented(self.source(key))
