"""A user's code of every kind. Importing it leaves a mark, so that tests can tell."""

import os
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import jaxsched

os.environ["OWN_CODE_WAS_IMPORTED"] = "1"


class Pairs(nnx.Module):
    """Scores every (task, device) pair, whatever their numbers."""

    def __init__(self, rngs, width=8):
        self.embed = nnx.Linear(len(jaxsched.Graph.PAIRS), width, rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.5, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.score = nnx.Linear(width, 1, rngs=rngs, kernel_init=nnx.initializers.zeros)

    def encode(self, graph):
        hidden = self.norm(self.embed(graph.pairs), mask=graph.pair_mask[..., None])
        return self.score(self.drop(hidden)).ravel()

    def __call__(self, observation, mask, encoding):
        return jnp.broadcast_to(jnp.append(0.0, encoding), mask.shape)


def fork(key):
    """Task 3 feeds three others. Device 0 is quick, and three times as dear."""
    times = jax.random.uniform(key, (4, 1), minval=1, maxval=2) * jnp.array([1, 2])
    return jaxsched.make_params(times, [3, 3, 3], [0, 1, 2], extras={"price": jnp.array([6, 1])})


def bill(state, params):
    return ((state.finish - state.start) * params.extras["price"][state.device]).sum()


@dataclass(frozen=True)
class Reinforce:
    """An algorithm that shares only the rollout with PPO."""

    env: object
    actor: object
    critic: object
    recipe: object
    updates: int
    axis_name: object

    @property
    def trainer(self):
        return jaxsched.Trainer(*vars(self).values())

    def init(self, key, source):
        return self.trainer.init(key, source).replace(optimizers={})

    def update(self, state, source, hyper):
        rollout, _ = self.trainer.rollout(state, source)
        seen, lead = rollout.decisions, rollout.total - rollout.total.mean()

        def loss(weights):
            logits = self.actor.step({"params": weights}, None, seen.observation, seen.mask)
            logits = jnp.where(seen.mask, logits, -1e9)
            surprise = optax.softmax_cross_entropy_with_integer_labels(logits, seen.action)
            return ((surprise * seen.real).sum(axis=-1) * lead).mean()

        gradient = jax.grad(loss)(weights := state.weights["actor"])
        weights = jax.tree.map(lambda w, g: w - hyper.actor_rate * g, weights, gradient)
        state = state.replace(weights=state.weights | {"actor": weights}, update=state.update + 1)
        return state, {"return": rollout.total.mean()}
