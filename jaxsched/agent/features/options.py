"""The observation of a shortlist. Nothing in it depends on the padded sizes or the unit of time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxsched.agent.features import (
    basic,
    joins,
    outlook,
    prefetch,
    results,
    sharing,
    streams,
    waiting,
)
from jaxsched.agent.features import columns as sets
from jaxsched.agent.features.context import context, estimates
from jaxsched.agent.features.decision import Decision
from jaxsched.agent.features.tables import KnownTables
from jaxsched.env.params import Params
from jaxsched.env.state import State
from jaxsched.problem import InputError
from jaxsched.settings import user_code

_FUNCTIONS = vars(basic) | vars(outlook) | vars(joins) | vars(waiting) | vars(sharing)
_FUNCTIONS |= vars(results) | vars(prefetch) | vars(streams)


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
        results: like `pairs`, the columns on results; `None` unless the environment holds any.
        prefetch: like `pairs`, the columns on queues; `None` unless the environment has those.
    """

    pairs: Array
    context: Array
    estimates: Array
    task: Any = None
    device: Any = None
    sharing: Any = None
    busy: Array | None = None
    results: Any = None
    prefetch: Any = None

    def scale_free(self) -> "Options":
        """With only the features, which a network can use as they are."""
        return self.replace(task=None, device=None, busy=None)


@partial(jax.jit, static_argnums=(4, 5, 6))  # so that `reset` and `step` share one trace
def describe(
    state: State,
    params: Params,
    tables: KnownTables,
    demand: Array,
    columns: tuple[user_code.Code, ...],
    shape: tuple[int, int],
    by_completion: bool,
    forbidden: Array | None = None,
) -> tuple[Options, Array]:
    """The options on a shortlist of `shape` tasks and devices, and which of its pairs exist.

    `demand` is `[k]` the sum of `Tables.demand` over the unassigned tasks. `forbidden` is `[n, k]`
    the pairs that the simulator allows and a wrapper does not.
    """
    by_slack = "slack_over_time" in columns
    now = Decision(state, params, tables, demand, shape, by_completion, forbidden, by_slack)
    zero = sets.RESOURCES * (params.resources is None)
    zero += sets.HIDDEN_ON_STREAMS * by_slack if by_completion else sets.JOBS + sets.STREAMS

    def column(name: user_code.Code) -> ArrayLike:
        if user_code.is_own(name):
            return _own_column(name, state, params, now)
        return 0 if name in zero else _FUNCTIONS[name](now)

    def table(names: list[user_code.Code]) -> Array:
        values = _stacked(map(column, names), now.exists.shape)
        return jnp.where(now.exists, _signed_log(values), 0).T.reshape(-1, len(names))

    shared = [name for name in columns if name in sets.NOT_PLAIN]
    of_results = [name for name in columns if name in sets.RESULTS and params.results]
    of_queues = [name for name in columns if name in sets.PREFETCH and now.has_queues]
    options = Options(
        pairs=table(sets.of_every_problem(columns)),
        context=_signed_log(_stacked(0 if k in zero else v for k, v in context(now).items())),
        estimates=_stacked(estimates(now).values()),
        task=jnp.repeat(now.task, shape[1]),
        device=now.device.T.ravel(),
        sharing=table(shared) if shared and not params.is_plain else None,
        busy=None if now.is_plan else (now.busy & now.exists).T.ravel(),
        results=table(of_results) * now.has_results if of_results else None,
        prefetch=table(of_queues) if of_queues else None,
    )
    return options, now.exists.T.ravel()


def _own_column(code: user_code.Code, state: State, params: Params, now: Decision) -> Array:
    """`[d, t]` the listed pairs' entries in the `[n]` or `[n, k]` result of a user's function."""
    values = jnp.asarray(user_code.resolve(code)(state, params), jnp.float32)
    n, k = params.times.shape
    if values.shape not in ((n,), (n, k), (n, 1), (1, k), ()):
        raise InputError(
            f"the feature {user_code.describe(code)} must return a number for each task, of shape "
            f"{(n,)}, or for each task and device, of shape {n, k}; not {values.shape}"
        )
    by_pair = jnp.broadcast_to(values[:, None] if values.ndim == 1 else values, (n, k))
    # A task's time is `inf` where it cannot run, so a function of times may give NaN there.
    return now.at(jnp.where(now.usable, now.rows(by_pair), 0))


def _stacked(values: Iterable[ArrayLike], shape: tuple[int, ...] = ()) -> Array:
    return jnp.stack([jnp.broadcast_to(value, shape) for value in values], dtype=jnp.float32)


def _signed_log(values: Array) -> Array:
    return jnp.sign(values) * jnp.log(1 + jnp.minimum(jnp.abs(values), 1e3))
