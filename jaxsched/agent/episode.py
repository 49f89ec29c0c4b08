"""Play one whole episode. `vmap` it for many."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.agent.distributions import distribution
from jaxsched.env.core import Environment
from jaxsched.env.ops import log_at, loop
from jaxsched.env.params import Params
from jaxsched.env.step import Step

Actor = Callable[[Any, Array], Array]  # (observation, action mask) -> logits


class Decisions(NamedTuple):
    """`[max_steps, ...]` what was seen and done. `real` is false past the episode's end."""

    observation: Any
    mask: Array
    action: Array
    log_prob: Array
    reward: Array
    real: Array


def play(env: Environment, actor: Actor, key: Array, params: Params, greedy: bool = False) -> Any:
    """The final state."""
    return _run(env, actor, key, params, greedy, keep=False)[0]


def record(
    env: Environment, actor: Actor, key: Array, params: Params, reset_key: Array | None = None
) -> tuple[Any, Decisions]:
    """The final state of a sampled episode, and its decisions. `reset_key` fixes its noise."""
    return _run(env, actor, key, params, greedy=False, keep=True, reset_key=reset_key)


def _run(
    env: Environment,
    actor: Actor,
    key: Array,
    params: Params,
    greedy: bool,
    keep: bool,
    reset_key: Array | None = None,
) -> tuple[Any, Any]:
    own_key, action_key = jax.random.split(key)
    mode = env.unwrapped.mode
    # One draw for the whole episode is far cheaper than a key for each step.
    dice = jax.random.uniform(
        action_key, (env.max_steps, *[env.num_actions] * (mode == "affinity"))
    )

    def decide(time: Array, state: Any, step: Step) -> tuple[Any, Step, Decisions]:
        mask = step.action_mask
        choice = distribution(mode, actor(step.observation, mask), mask)
        action = choice.mode() if greedy else choice.sample(dice[time])
        state, after = env.step(state, action, params)
        seen = step.observation, mask
        return (
            state,
            after,
            Decisions(*seen, action, choice.log_prob(action), after.reward, ~step.done),
        )

    def advance(time: Array, carry: tuple[Any, Step, Any]) -> tuple[Any, Step, Any]:
        state, step, decision = decide(time, *carry[:2])
        log = carry[2] and jax.tree.map(
            lambda rows, row: log_at(rows, time, row), carry[2], decision
        )
        return state, step, log

    state, step = env.reset(own_key if reset_key is None else reset_key, params)
    log = None
    if keep:
        action = distribution(mode, jnp.zeros(env.num_actions), step.action_mask).mode()
        row = Decisions(
            step.observation, step.action_mask, action, step.reward, step.reward, step.done
        )
        log = jax.tree.map(lambda leaf: jnp.zeros((env.max_steps, *leaf.shape), leaf.dtype), row)
    state, _, log = loop(
        lambda _, carry: ~carry[1].done, advance, (state, step, log), env.max_steps, params.is_small
    )
    return state, log
