"""jaxsched's own PPO and graph network, in the same form as the other training examples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

import jaxsched
from jaxsched import build


def train(env: Any, generator: Any, seed: int = 0) -> Iterator[Callable]:
    """Yields the greedy policy after each update. `env` is a flattened `Shortlist` of Plan."""
    # `graph` reads just what a flattened `Shortlist` shows.
    shape = jaxsched.Architecture(network="graph", tasks=env.env.tasks, devices=env.env.devices)
    trainer = jaxsched.Trainer(*build(shape, env.unwrapped), updates=50)
    key = jax.random.key(seed)
    options = jax.eval_shape(lambda: env.env.reset(key, generator(key))[1].observation)
    _, unflatten = ravel_pytree(jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), options))

    @jax.jit
    def greedy(weights: Any, observation: Array, mask: Array) -> Array:
        logits: Any = trainer.actor.apply(weights, jax.vmap(unflatten)(observation), mask)
        return jnp.argmax(jnp.where(mask, logits, -jnp.inf), axis=-1)

    state, update = jax.jit(trainer.init)(key, generator), jax.jit(trainer.update)
    while True:
        state, _ = jax.block_until_ready(update(state, generator, jaxsched.Hyperparameters()))
        yield partial(greedy, {"params": state.weights["actor"]})


if __name__ == "__main__":
    from benchmark_task import show_learning

    show_learning(train, updates=50)
