"""PPO as pure functions: draw graphs, play them, and learn, all inside one compiled program."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsched.agent import ppo
from jaxsched.agent.distributions import distribution
from jaxsched.agent.episode import Decisions, record
from jaxsched.env.core import Environment
from jaxsched.env.ops import loop
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.env.wrappers.layers import require_single_episodes
from jaxsched.training.recipe import Hyperparameters, Recipe

jax.tree_util.register_dataclass(Hyperparameters)

Source = Callable[[Array], Params]
Metrics = dict[str, Array]
TERMS = "loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction"


class TrainState(struct.PyTreeNode):
    """All that an update depends on.

    Attributes:
        weights: Flax parameters, under `actor` and `critic`.
        optimizers: their optimisers' states, under the same names, each over one flat vector.
        key: raw key data. Each update folds its number into it.
        update: how many updates are done.
    """

    weights: dict[str, Any]
    optimizers: dict[str, Any]
    key: Array
    update: Array


class Samples(NamedTuple):
    """`[graphs * episodes * steps, ...]` decisions, with what was learnt about each afterwards."""

    decisions: Decisions
    advantage: Array
    target: Array


@dataclass(frozen=True)
class Trainer:
    """PPO on whole episodes.

    Attributes:
        env: an `Env` or a wrapper of one, without auto-reset.
        actor: any Flax module from `(observation, action_mask)` to logits, with any leading axes.
        critic: likewise, to a value.
        updates: the length of `train`, and of the schedule.
        axis_name: inside `shard_map(..., check_vma=False)`, the axis that shares out the graphs.
    """

    env: Environment
    actor: nn.Module
    critic: nn.Module
    recipe: Recipe = field(default_factory=Recipe)
    updates: int = 1000
    axis_name: str | None = None

    def __post_init__(self) -> None:
        require_single_episodes(self.env, "Trainer")

    def init(self, key: Array, source: Source) -> TrainState:
        """Fresh networks. `source` is a jittable `key -> params`, such as a `Generator`."""
        actor_key, critic_key, key = jax.random.split(key, 3)
        shapes = jax.eval_shape(lambda: self.env.reset(key, source(key))[1])
        step = jax.tree.map(lambda leaf: jnp.ones(leaf.shape, leaf.dtype), shapes)
        weights = {
            "actor": self.actor.init(actor_key, step.observation, step.action_mask)["params"],
            "critic": self.critic.init(critic_key, step.observation, step.action_mask)["params"],
        }
        optimizers = {
            name: self._direction.init(ravel_pytree(weights[name])[0]) for name in weights
        }
        return TrainState(weights, optimizers, jax.random.bits(key, (2,), jnp.uint32), jnp.int32(0))

    def update(
        self, state: TrainState, source: Source, hyper: Hyperparameters
    ) -> tuple[TrainState, Metrics]:
        """Play `recipe.graphs * recipe.episodes` fresh episodes, and learn from them."""
        key = jax.random.fold_in(
            jax.random.wrap_key_data(state.key, impl="threefry2x32"), state.update
        )
        play_key, shuffle_key = jax.random.split(key)
        graph_keys = jax.random.split(play_key, self.recipe.graphs)
        if self.axis_name:
            shard = lax.axis_index(self.axis_name)
            graph_keys = graph_keys.reshape(lax.axis_size(self.axis_name), -1)[shard]
            shuffle_key = jax.random.fold_in(shuffle_key, shard)
        decisions, makespans, ratios = jax.vmap(partial(self._play, state.weights, source))(
            graph_keys
        )
        samples, metrics = self._assess(state.weights, decisions, hyper)
        state, losses = self._learn(state, samples, shuffle_key, hyper)
        every = jnp.ones(makespans.shape, bool)
        metrics |= {
            "makespan": self._mean(makespans, every),
            "train_ratio": self._mean(ratios, every),
        }
        return state.replace(update=state.update + 1), metrics | losses

    def train(
        self, key: Array, source: Source, hyper: Hyperparameters
    ) -> tuple[TrainState, Metrics]:
        """`init` and all the updates. Each metric is `[updates]`."""
        first = self.init(key, source)
        return lax.scan(
            lambda state, _: self.update(state, source, hyper), first, length=self.updates
        )

    @property
    def _direction(self) -> optax.GradientTransformation:
        return optax.scale_by_adam() if self.recipe.optimizer == "adam" else optax.identity()

    def _sum(self, values: Any) -> Any:
        return lax.psum(values, self.axis_name) if self.axis_name else values

    def _mean(self, values: Array, real: Array) -> Array:
        total, count = self._sum((jnp.where(real, values, 0).sum(), real.sum()))
        return total / count

    def _variance(self, values: Array, real: Array) -> Array:
        return self._mean((values - self._mean(values, real)) ** 2, real)

    def _play(self, weights: Any, source: Source, key: Array) -> tuple[Decisions, Array, Array]:
        keys = jax.random.split(key, 1 + self.recipe.episodes)
        params = source(keys[0])
        actor: Any = partial(self.actor.apply, {"params": weights["actor"]})
        # A graph's episodes share their noise, so that only their actions tell them apart.
        play = partial(
            record, self.env, actor, params=params, reset_key=jax.random.fold_in(keys[0], 2**20)
        )
        final, decisions = jax.vmap(play)(keys[1:])
        time = core_state(final).time
        return (
            decisions,
            time * params.scale,
            time / jnp.where(params.lower_bound > 0, params.lower_bound, 1),
        )

    def _assess(
        self, weights: Any, decisions: Decisions, hyper: Hyperparameters
    ) -> tuple[Samples, Metrics]:
        """Advantages and value targets for `[graphs, episodes, steps]` decisions."""
        real = decisions.real
        values: Any = self.critic.apply(
            {"params": weights["critic"]}, decisions.observation, decisions.mask
        )
        estimate = partial(
            ppo.generalized_advantages, gamma=hyper.gamma, gae_lambda=hyper.gae_lambda
        )
        advantage = jax.vmap(jax.vmap(estimate))(decisions.reward, values, real)
        target = advantage + values
        metrics = {
            "decisions": self._sum(real.sum(dtype=jnp.int32)),
            "explained_variance": 1
            - self._variance(advantage, real) / (self._variance(target, real) + 1e-12),
        }
        if self.recipe.baseline == "graph":
            advantage -= ppo.masked_mean(advantage, real, axis=1)[:, None]
            deviation = jnp.sqrt(ppo.masked_mean(advantage**2, real, axis=(1, 2)))
            # The floor keeps a graph whose episodes all tie from amplifying the critic's noise.
            floor = 0.3 * jnp.sqrt(self._mean(advantage**2, real))
            advantage /= (deviation + floor + 1e-12)[:, None, None]
        centred = advantage - self._mean(advantage, real)
        advantage = centred / (jnp.sqrt(self._mean(centred**2, real)) + 1e-7)
        samples = Samples(decisions, advantage, target)
        return jax.tree.map(lambda a: a.reshape(real.size, *a.shape[3:]), samples), metrics

    def _learn(
        self, state: TrainState, samples: Samples, key: Array, hyper: Hyperparameters
    ) -> tuple[TrainState, Metrics]:
        """Epochs of minibatches over the real decisions only, so that padding costs no gradient."""
        real = samples.decisions.real
        shards = lax.axis_size(self.axis_name) if self.axis_name else 1
        size, count = min(-(-self.recipe.minibatch // shards), len(real)), real.sum(dtype=jnp.int32)
        steps = -(-count // size)
        if self.axis_name:
            steps = lax.pmax(steps, self.axis_name)
        noise = jax.random.bits(key, (self.recipe.epochs, len(real)), jnp.uint32) >> 1
        orders = jnp.argsort(jnp.where(real, noise, jnp.uint32(1 << 31)), axis=1)
        decay, epochs = self._decay(state.update, hyper), self.recipe.epochs

        # Flat vectors make the optimisers a few kernels, not a few for each weight matrix.
        flat = {name: ravel_pytree(tree) for name, tree in state.weights.items()}

        def unravel(vectors: dict[str, Array]) -> dict[str, Any]:
            return {name: flat[name][1](vector) for name, vector in vectors.items()}

        def gradient_step(done: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
            vectors, optimizers, totals = carry
            # Dealing the decisions out in turn makes all minibatches of an epoch equally large.
            places = done % steps + steps * jnp.arange(size)
            batch = jax.tree.map(lambda a: a[orders[done // steps, places % count]], samples)
            loss = partial(self._loss, batch=batch, real=places < count, hyper=hyper, decay=decay)
            gradients, sums = self._sum(jax.grad(lambda v: loss(unravel(v)), has_aux=True)(vectors))
            gradients = jax.tree.map(lambda gradient: gradient / sums[-1], gradients)
            stepped = *self._apply(vectors, optimizers, gradients, hyper, decay), totals + sums
            # On a GPU, or beside a trial with more decisions, the loop goes on past the end.
            return jax.tree.map(partial(jnp.where, done < steps * epochs), stepped, carry)

        vectors = {name: vector for name, (vector, _) in flat.items()}
        first = vectors, state.optimizers, jnp.zeros(len(TERMS) + 1, jnp.float32)
        most = -(-len(real) // size) * epochs
        vectors, optimizers, totals = loop(
            lambda done, _: done < steps * epochs, gradient_step, first, most
        )
        means = dict(zip(TERMS, totals[:-1] / totals[-1], strict=True))
        return state.replace(weights=unravel(vectors), optimizers=optimizers), means

    def _loss(
        self, weights: Any, batch: Samples, real: Array, hyper: Hyperparameters, decay: Array
    ) -> tuple[Array, Array]:
        """The summed loss; and the sums of `TERMS`, then the count that makes them means."""
        seen = batch.decisions.observation, batch.decisions.mask
        logits: Any = self.actor.apply({"params": weights["actor"]}, *seen)
        value: Any = self.critic.apply({"params": weights["critic"]}, *seen)
        choice = distribution(self.env.unwrapped.mode, logits, batch.decisions.mask)
        terms = ppo.ppo_terms(
            log_prob=choice.log_prob(batch.decisions.action),
            old_log_prob=batch.decisions.log_prob,
            advantage=batch.advantage,
            value=value,
            target=batch.target,
            entropy=choice.entropy(),
            clip=hyper.clip,
            value_weight=hyper.value_weight,
            entropy_weight=hyper.entropy_weight * decay,
        )
        rows = jnp.stack([*(terms[name] for name in TERMS), real], dtype=jnp.float32)
        return jnp.where(real, terms["loss"], 0).sum(), jnp.where(real, rows, 0).sum(axis=1)

    def _apply(
        self, vectors: Any, optimizers: Any, gradients: Any, hyper: Hyperparameters, decay: Array
    ) -> tuple[Any, Any]:
        moved, stepped = {}, {}
        for name, rate in (("actor", hyper.actor_rate), ("critic", hyper.critic_rate)):
            norm, limit = jnp.linalg.norm(gradients[name]), hyper.max_gradient_norm
            cut = gradients[name] * jnp.where((limit > 0) & (norm > limit), limit / norm, 1)
            direction, stepped[name] = self._direction.update(cut, optimizers[name])
            moved[name] = vectors[name] - rate * decay * direction
        return moved, stepped

    def _decay(self, update: Array, hyper: Hyperparameters) -> Array:
        match self.recipe.schedule:
            case "constant":
                return jnp.float32(1)
            case "inverse_time":
                return 1 / (1 + update / hyper.half_life)
        left = jnp.maximum(1 - update / self.updates, 0)
        return left if self.recipe.schedule == "linear" else (1 - jnp.cos(jnp.pi * left)) / 2
