"""A training loop of your own: advantage actor-critic in plain JAX, with masks and AutoReset."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxsched.wrappers import AutoReset


class ActorCritic(nn.Module):
    @nn.compact
    def __call__(self, observation: Array, mask: Array) -> tuple[Array, Array]:
        def mlp(inputs: Array) -> Array:
            hidden = nn.relu(nn.Dense(32)(inputs))
            return nn.Dense(1, kernel_init=nn.initializers.zeros)(hidden)[..., 0]

        # A Shortlist of Plan shows a row for each action, then 16 numbers about the episode.
        logits = mlp(observation[..., :-16].reshape(*mask.shape, -1))
        return jnp.where(mask, logits, jnp.finfo(jnp.float32).min), mlp(observation[..., -16:])


def train(env: Any, generator: Any, seed: int = 0, batch: int = 64) -> Iterator[Callable]:
    """Yields the greedy policy after each update."""
    env, network, optimizer = AutoReset(env), ActorCritic(), optax.adam(5e-3)
    forward: Any = network.apply

    def act(weights: Any, carry: Any, key: Array) -> tuple[Any, Any]:
        state, step = carry
        action = jax.random.categorical(
            key, forward(weights, step.observation, step.action_mask)[0]
        )
        state, after = jax.vmap(env.step, (0, 0, None))(state, action, generator)
        return (state, after), (step.observation, step.action_mask, action, after)

    def loss(weights: Any, observation: Array, mask: Array, action: Array, after: Any) -> Array:
        logits, value = forward(weights, observation, mask)
        next_value = forward(weights, after.observation, after.action_mask)[1] * ~after.done
        errors = lax.stop_gradient(after.reward + next_value - value)
        advantage = lax.scan(  # GAE, with gamma 1 and lambda 0.8
            lambda later, now: (now[0] + 0.8 * later * ~now[1],) * 2,
            jnp.zeros(batch), (errors, after.done), reverse=True,
        )[1]  # fmt: skip
        surprise = optax.softmax_cross_entropy_with_integer_labels(logits, action)
        fit = (value - lax.stop_gradient(value + advantage)) ** 2
        return (surprise * nn.standardize(advantage, axis=None) + fit).mean()

    @jax.jit
    def update(weights: Any, moments: Any, carry: Any, key: Array) -> tuple[Any, ...]:
        keys = jax.random.split(key, 17)
        carry, seen = lax.scan(partial(act, weights), carry, keys[1:])
        change, moments = optimizer.update(jax.grad(loss)(weights, *seen), moments)
        return optax.apply_updates(weights, change), moments, carry, keys[0]

    keys = jax.random.split(jax.random.key(seed), batch + 2)
    carry = jax.jit(jax.vmap(env.reset, (0, None)))(keys[2:], generator)
    weights = jax.jit(network.init)(keys[1], carry[1].observation, carry[1].action_mask)
    moments, key = optimizer.init(weights), keys[0]
    greedy = jax.jit(lambda *seen: forward(*seen)[0].argmax(-1))
    while True:
        weights, moments, carry, key = update(weights, moments, carry, key)
        yield partial(greedy, jax.block_until_ready(weights))


if __name__ == "__main__":
    from benchmark_task import show_learning

    show_learning(train, updates=400)
