"""Play one episode, whole or some steps at a time. `vmap` it for many."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.agent.distributions import distribution, most_likely
from jaxsched.agent.shortlist import Shortlist
from jaxsched.env.core import Environment
from jaxsched.env.ops import loop
from jaxsched.env.ops.log import Log
from jaxsched.env.params import Params
from jaxsched.env.step import Step

Actor = Callable[[Any, Array], Any]  # (observation, action mask) -> logits, or (logits, summary)


class Decisions(NamedTuple):
    """`[max_steps, ...]` what was seen and done. `real` is false past the episode's end."""

    observation: Any
    mask: Array
    action: Array
    log_prob: Array
    reward: Array
    real: Array
    summary: Any = None


class Episode(NamedTuple):
    """An episode so far.

    Attributes:
        step: the latest. On a plain `Shortlist` it has no observation and no mask.
        total: the sum of its rewards.
        uniforms: `[max_steps, ...]` to sample its actions with; `None` for the most likely ones.
        decisions: a `Log` of its `Decisions`, if they are kept.
    """

    state: Any
    step: Step
    total: Array
    uniforms: Array | None
    decisions: Any


def play(env: Environment, actor: Actor, key: Array, params: Params, greedy: bool = False) -> Any:
    """The final state."""
    return proceed(env, actor, begin(env, key, params, greedy), params).state


def begin(
    env: Environment,
    key: Array,
    params: Params,
    greedy: bool = False,
    reset_key: Array | None = None,
    recorded: Actor | None = None,
) -> Episode:
    """`reset_key` fixes its noise. Given the actor as `recorded`, it keeps its decisions."""
    (own_key, action_key), (reset, _, _) = jax.random.split(key), _phases(env)
    state, step = reset(own_key if reset_key is None else reset_key, params)
    mode, zero, mask = env.unwrapped.mode, jnp.float32(0), jnp.zeros(env.num_actions, bool)
    action = jax.eval_shape(distribution(mode, mask * zero, mask).mode)
    # One draw for the whole episode is far cheaper than a key for each step.
    uniforms = None if greedy else jax.random.uniform(action_key, (env.max_steps, *action.shape))
    if recorded is None:
        return Episode(state, step, zero, uniforms, None)
    seen = jax.eval_shape(env.reset, key, params)[1].observation
    summary = given[1] if isinstance(given := jax.eval_shape(recorded, seen, mask), tuple) else None
    row = Decisions(seen, mask, action, zero, zero, step.done, summary)
    return Episode(state, step, zero, uniforms, Log.of(row, env.max_steps))


def proceed(
    env: Environment,
    actor: Actor,
    episode: Episode,
    params: Params,
    taken: Array | int = 0,
    steps: int | None = None,
) -> Episode:
    """Take `steps` more after the `taken` ones; by default, all."""
    mode, uniforms, (_, show, act) = env.unwrapped.mode, episode.uniforms, _phases(env)

    def advance(nth: Array, so_far: Episode) -> Episode:
        state, shown = show(so_far.state, so_far.step, params)
        seen, time = (shown.observation, shown.action_mask), taken + nth
        logits, summary = given if isinstance(given := actor(*seen), tuple) else (given, None)
        choice = distribution(mode, logits, seen[1])
        action = most_likely(choice, seen[0]) if uniforms is None else choice.sample(uniforms[time])
        state, step = act(state, action, params)
        rows = so_far.decisions
        if rows is not None:
            log_prob, real = choice.log_prob(action), ~so_far.step.done
            rows = rows.write(time, Decisions(*seen, action, log_prob, step.reward, real, summary))
        return Episode(state, step, so_far.total + step.reward, None, rows)

    first, most = episode._replace(uniforms=None), steps or env.max_steps
    last = loop(lambda _, so_far: ~so_far.step.done, advance, first, most, params.is_small)
    return last._replace(uniforms=uniforms)


def _phases(env: Environment) -> tuple[Any, Any, Any]:
    """How to reset, to show the policy a state, and to act.

    A shortlist's features are most of the program. Worked out at the start of each step, they are
    compiled once, and not a second time for `reset`.
    """
    if isinstance(env, Shortlist) and env.env is env.unwrapped:
        return env.begin, env.offer, env.act
    return env.reset, lambda state, step, _: (state, step), env.step
