"""Whether a Plan policy makes its pass from the start of a graph, or from its end."""

import jax.numpy as jnp
from jax import Array

from jaxsched.env.analysis import edge_delays
from jaxsched.env.ops import max_at
from jaxsched.env.params import Params

MARGIN = 0.05  # of all work and transfers; under it, generated graphs do as well forwards


def suits_backwards(params: Params) -> Array:
    """Whether a plain problem's dear transfers gather more than they scatter.

    A forward pass places the inputs of a join before it knows that they belong together. In the
    mirror image the join comes first, as a fork.
    """
    delays = edge_delays(params)
    sent, received = (
        max_at(jnp.zeros_like(params.rank), ends, delays).sum()
        for ends in (params.source, params.target)
    )
    work = params.num_tasks  # the unit of time is the mean of the tasks' least times
    return sent - received > MARGIN * (sent + received + work)
