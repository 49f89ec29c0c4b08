"""Play one episode, whole or some steps at a time. `vmap` it for many."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.agent.distributions import distribution, most_likely
from jaxsched.env.core import Environment
from jaxsched.env.ops import log_at, loop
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
        step: the latest.
        total: the sum of its rewards.
        uniforms: `[max_steps, ...]` to sample its actions with; `None` for the most likely ones.
        decisions: if they are kept.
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
    keep: bool = False,
    reset_key: Array | None = None,
    summary: Any = None,
) -> Episode:
    """`keep` records its decisions, with room for a `summary`. `reset_key` fixes its noise."""
    own_key, action_key = jax.random.split(key)
    state, step = env.reset(own_key if reset_key is None else reset_key, params)
    mode, zero = env.unwrapped.mode, jnp.float32(0)
    action = distribution(mode, jnp.zeros(env.num_actions), step.action_mask).mode()
    # One draw for the whole episode is far cheaper than a key for each step.
    uniforms = None if greedy else jax.random.uniform(action_key, (env.max_steps, *action.shape))
    row = Decisions(step.observation, step.action_mask, action, zero, zero, step.done, summary)
    rows = jax.tree.map(lambda leaf: jnp.zeros((env.max_steps, *leaf.shape), leaf.dtype), row)
    return Episode(state, step, zero, uniforms, rows if keep else None)


def proceed(
    env: Environment,
    actor: Actor,
    episode: Episode,
    params: Params,
    taken: Array | int = 0,
    steps: int | None = None,
) -> Episode:
    """Take `steps` more after the `taken` ones; by default, all."""
    mode, uniforms = env.unwrapped.mode, episode.uniforms

    def advance(nth: Array, so_far: Episode) -> Episode:
        seen, time = (so_far.step.observation, so_far.step.action_mask), taken + nth
        logits, summary = given if isinstance(given := actor(*seen), tuple) else (given, None)
        choice = distribution(mode, logits, seen[1])
        action = most_likely(choice, seen[0]) if uniforms is None else choice.sample(uniforms[time])
        state, step = env.step(so_far.state, action, params)
        rows = so_far.decisions
        if rows is not None:
            log_prob, real = choice.log_prob(action), ~so_far.step.done
            row = Decisions(*seen, action, log_prob, step.reward, real, summary)
            rows = jax.tree.map(lambda rows, row: log_at(rows, time, row), rows, row)
        return Episode(state, step, so_far.total + step.reward, None, rows)

    first, most = episode._replace(uniforms=None), steps or env.max_steps
    last = loop(lambda _, so_far: ~so_far.step.done, advance, first, most, params.is_small)
    return last._replace(uniforms=uniforms)
