"""The observation of a shortlist. Nothing in it depends on the padded sizes or the unit of time."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

# Importing these registers their columns.
from jaxsched.agent.features import basic, joins, outlook, sharing, waiting  # noqa: F401
from jaxsched.agent.features.columns import SETS, SHARING
from jaxsched.agent.features.context import context, estimates
from jaxsched.agent.features.decision import COLUMNS, TABLES, Decision
from jaxsched.env.params import Params
from jaxsched.problem import InputError
from jaxsched.problem.errors import suggestion


class Options(struct.PyTreeNode):
    """What a policy sees of a shortlist. Times are in mean task times, on a signed log scale.

    Attributes:
        pairs: `[tasks * devices, columns]` a row for each pair; 0 for an empty place.
        context: `[8]` the problem and the episode as a whole; `[14]` in Dispatch.
        estimates: `[8]` of the objective over its lower bound, for a critic.
        task: `[tasks * devices]` each pair's task, if the shortlist gives `indices`.
        device: likewise, its device.
        sharing: like `pairs`, the columns on resources and jobs; `None` for a plain problem.
        busy: `[tasks * devices]` in Dispatch, the pairs whose device is busy: choosing one waits.
    """

    pairs: Array
    context: Array
    estimates: Array
    task: Any = None
    device: Any = None
    sharing: Any = None
    busy: Any = None

    def scale_free(self) -> "Options":
        """With only the features, which a network can use as they are."""
        return self.replace(task=None, device=None, busy=None)


def tables_for(columns: Sequence[str], mode: str) -> set[str]:
    """The names of the tables that these columns read. It refuses one that the mode lacks."""
    for name in columns:
        if name not in COLUMNS:
            raise InputError(f"unknown feature {name!r}: {suggestion(name, [*SETS[mode], *COLUMNS])}")
        if COLUMNS[name].mode not in (None, mode):
            raise InputError(f"the feature {name!r} is for the mode {COLUMNS[name].mode!r}")
    if set(columns) <= set(SHARING):
        raise InputError("features must name a column that is not about resources or jobs")
    own = (table for name in columns for table in COLUMNS[name].tables)
    return {*TABLES, *own, *["suited"] * (mode == "dispatch")}


@partial(jax.jit, static_argnums=(4, 5, 6))  # so that `reset` and `step` share one trace
def describe(
    state: Any,
    params: Params,
    tables: dict[str, Any],
    demand: Array,
    columns: tuple[str, ...],
    shape: tuple[int, int],
    by_completion: bool,
) -> tuple[Options, Array]:
    """The options on a shortlist of `shape` tasks and devices, and which of its pairs exist.

    `demand` is `[k]` the sum of `Tables.demand` over the unassigned tasks.
    """
    now = Decision(state, params, tables, demand, shape, by_completion)

    def table(names: list[str]) -> Array:
        values = _stacked((COLUMNS[name].of(now) for name in names), now.exists.shape)
        return jnp.where(now.exists, _signed_log(values), 0).T.reshape(-1, len(names))

    shared = [name for name in columns if name in SHARING]
    options = Options(
        pairs=table([name for name in columns if name not in SHARING]),
        context=_signed_log(_stacked(context(now).values())),
        estimates=_stacked(estimates(now).values()),
        task=jnp.repeat(now.task, shape[1]),
        device=now.device.T.ravel(),
        sharing=table(shared) if shared and not params.is_plain else None,
        busy=None if now.is_plan else (now.busy & now.exists).T.ravel(),
    )
    return options, now.exists.T.ravel()


def _stacked(values: Iterable[Array], shape: tuple[int, ...] = ()) -> Array:
    return jnp.stack([jnp.broadcast_to(value, shape) for value in values], dtype=jnp.float32)


def _signed_log(values: Array) -> Array:
    return jnp.sign(values) * jnp.log(1 + jnp.minimum(jnp.abs(values), 1e3))
