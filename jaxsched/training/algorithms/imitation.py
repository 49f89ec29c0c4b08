"""Self-labelling (Corsini et al., 2024): imitate the best of the episodes on each graph."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.training.algorithms.ppo import Samples, Trainer
from jaxsched.training.algorithms.protocol import Metrics, TrainState
from jaxsched.training.algorithms.recipe import Hyperparameters
from jaxsched.training.algorithms.rollouts import Rollout


class Imitation(Trainer):
    """`Trainer`, with the loss `-log p(a) - c2 * H` on the decisions of each graph's best episode.

    It has no use for the critic.
    """

    def _assess(
        self, state: TrainState, rollout: Rollout, hyper: Hyperparameters
    ) -> tuple[Samples, Metrics]:
        best = jnp.where(rollout.last.truncated, -jnp.inf, rollout.total).argmax(axis=1)

        def of_best(leaf: Array) -> Array:
            return jax.vmap(lambda own, nth: own[nth][None])(leaf, best)

        labels = jax.tree.map(of_best, rollout.decisions)
        metrics = {"decisions": self._sum(rollout.decisions.real.sum(dtype=jnp.int32))}
        return Samples(labels, *[labels.reward] * 3), metrics

    def _objective(
        self, terms: dict[str, Array], log_prob: Array, bonus: Array
    ) -> dict[str, Array]:
        return terms | {
            "loss": -log_prob - bonus,
            "policy_loss": -log_prob,
            "value_loss": 0 * bonus,
        }
