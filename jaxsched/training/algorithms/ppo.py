"""PPO as pure functions: draw graphs, play them, and learn, all inside one compiled program."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.agent import episode, losses
from jaxsched.agent.adapter import Network, as_network
from jaxsched.agent.distributions import distribution
from jaxsched.agent.episode import Decisions
from jaxsched.env.core import Environment
from jaxsched.env.ops import loop
from jaxsched.env.wrappers.base import core_state
from jaxsched.env.wrappers.layers import require_single_episodes
from jaxsched.problem import InputError
from jaxsched.training.algorithms import optimizers
from jaxsched.training.algorithms.protocol import Metrics, Source, TrainState
from jaxsched.training.algorithms.recipe import Hyperparameters, Recipe

TERMS = "loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction"


class Rollout(NamedTuple):
    """An update's episodes. Arrays begin with `[graphs, episodes]`, and decisions go on `[steps]`.

    Attributes:
        graph: `[graphs]` for a network with an encoder; otherwise `None`.
        last: each episode's last `Step`.
        total: the sum of its rewards.
        ratio: its objective over the lower bound.
    """

    graph: Any
    decisions: Decisions
    last: Any
    total: Array
    ratio: Array


class Samples(NamedTuple):
    """Decisions, with what was learnt about each afterwards."""

    decisions: Decisions
    advantage: Array
    target: Array


@dataclass(frozen=True)
class Trainer:
    """PPO on whole episodes.

    Attributes:
        env: an `Env` or a wrapper of one, without auto-reset.
        actor: any Flax module from `(observation, action_mask)` to logits, with any leading axes.
            It may also `encode` the graph: see `agent/adapter.py`.
        critic: likewise, to a value.
        updates: the length of `train`, and of the schedule.
        axis_name: inside `shard_map(..., check_vma=False)`, the axis that shares out the graphs.
    """

    env: Environment
    actor: Any
    critic: Any
    recipe: Recipe = field(default_factory=Recipe)
    updates: int = 1000
    axis_name: str | None = None

    def __post_init__(self) -> None:
        require_single_episodes(self.env, "Trainer")

    @cached_property
    def networks(self) -> dict[str, Network]:
        return {"actor": as_network(self.actor), "critic": as_network(self.critic)}

    def init(self, key: Array, source: Source) -> TrainState:
        """Fresh networks. `source` is a jittable `key -> params`, such as a `Generator`."""
        *keys, key = jax.random.split(key, 3)
        shapes = jax.eval_shape(
            lambda: (self._graph(params := source(key)), self.env.reset(key, params)[1])
        )
        graph, step = jax.tree.map(lambda leaf: jnp.ones(leaf.shape, leaf.dtype), shapes)
        weights, seen = {}, (step.observation, step.action_mask)
        statistics: dict[str, Any] = {}
        for (name, network), own_key in zip(self.networks.items(), keys, strict=True):
            variables = network.init(own_key, graph if network.has_encoder else None, *seen)
            found = jax.eval_shape(partial(self._outputs, name), variables, graph, *seen)
            if (shape := getattr(found, "shape", None)) != seen[1].shape * (name == "actor"):
                wanted = (
                    f"{seen[1].shape[0]} logits, one an action" if name == "actor" else "a scalar"
                )
                raise InputError(f"the {name} must give {wanted}, but gives the shape {shape}")
            weights[name] = variables.pop("params", {})
            statistics |= {name: variables} if variables else {}
        states = {name: optimizers.Optimizer(self.recipe, weights[name]).init() for name in weights}
        key = jax.random.bits(key, (2,), jnp.uint32)
        return TrainState(weights, states, key, jnp.int32(0), statistics)

    def update(
        self, state: TrainState, source: Source, hyper: Hyperparameters
    ) -> tuple[TrainState, Metrics]:
        """Play `recipe.graphs * recipe.episodes` fresh episodes, and learn from them."""
        if not any(isinstance(value, Array) for value in jax.tree.leaves(hyper)):
            hyper.validate()
        rollout, key = self.rollout(state, source)
        samples, metrics = self._assess(state, rollout, hyper)
        state, terms = self._learn(state, rollout.graph, samples, key, hyper)
        finished = ~rollout.last.truncated
        metrics |= {
            "return": self._mean(rollout.total, jnp.ones_like(finished)),
            "makespan": self._mean(rollout.last.info["makespan"], finished),
            "train_ratio": self._mean(rollout.ratio, finished),
        }
        return state.replace(update=state.update + 1), metrics | terms

    def rollout(self, state: TrainState, source: Source) -> tuple[Rollout, Array]:
        """This shard's episodes of the next update, and a key for what follows."""
        key = jax.random.wrap_key_data(state.key, impl="threefry2x32")
        play_key, key = jax.random.split(jax.random.fold_in(key, state.update))
        graph_keys = jax.random.split(play_key, self.recipe.graphs)
        if self.axis_name:
            shard = lax.axis_index(self.axis_name)
            graph_keys = graph_keys.reshape(lax.axis_size(self.axis_name), -1)[shard]
            key = jax.random.fold_in(key, shard)
        return jax.vmap(partial(self._play, state.variables(), source))(graph_keys), key

    def train(
        self, key: Array, source: Source, hyper: Hyperparameters
    ) -> tuple[TrainState, Metrics]:
        """`init` and all the updates. Each metric is `[updates]`."""
        first = self.init(key, source)
        return lax.scan(
            lambda state, _: self.update(state, source, hyper), first, length=self.updates
        )

    def _graph(self, params: Any) -> Any:
        encoders = [network for network in self.networks.values() if network.has_encoder]
        return encoders[0].graph(params) if encoders else None

    def _outputs(self, name: str, variables: Any, graph: Any, *seen: Any) -> Array:
        network = self.networks[name]
        return network.step(variables, network.encode(variables, graph), *seen)

    def _sum(self, values: Any) -> Any:
        return lax.psum(values, self.axis_name) if self.axis_name else values

    def _mean(self, values: Array, real: Array) -> Array:
        total, count = self._sum((jnp.where(real, values, 0).sum(), real.sum()))
        return total / count

    def _variance(self, values: Array, real: Array) -> Array:
        return self._mean((values - self._mean(values, real)) ** 2, real)

    def _play(self, variables: Any, source: Source, key: Array) -> Rollout:
        keys, network = jax.random.split(key, 1 + self.recipe.episodes), self.networks["actor"]
        graph = self._graph(params := source(keys[0]))
        actor = partial(network.step, variables, network.encode(variables, graph))

        def play(key: Array) -> episode.Episode:
            # A graph's episodes share their noise, so that only their actions tell them apart.
            shared = jax.random.fold_in(keys[0], 2**20)
            first = episode.begin(self.env, key, params, keep=True, reset_key=shared)
            return episode.proceed(self.env, actor, first, params)

        ends = jax.vmap(play)(keys[1:])
        env = self.env.unwrapped
        costs, bound = (
            jax.vmap(env.cost, (0, None))(core_state(ends.state), params),
            env.lower_bound(params),
        )
        return Rollout(
            graph, ends.decisions, ends.step, ends.total, costs / jnp.where(bound == 0, 1, bound)
        )

    def _assess(
        self, state: TrainState, rollout: Rollout, hyper: Hyperparameters
    ) -> tuple[Samples, Metrics]:
        """Advantages and value targets."""
        decisions, last, real = rollout.decisions, rollout.last, rollout.decisions.real
        critic = jax.vmap(partial(self._outputs, "critic", state.variables("critic")))
        values = critic(rollout.graph, decisions.observation, decisions.mask)
        # An episode that was cut short has not earned its penalty yet, so the critic stands in.
        beyond = jnp.where(
            last.truncated, critic(rollout.graph, last.observation, last.action_mask), 0
        )
        estimate = jnp.vectorize(
            losses.generalized_advantages, signature="(t),(t),(t),(),(),()->(t)"
        )
        advantage = estimate(decisions.reward, values, real, hyper.gamma, hyper.gae_lambda, beyond)
        target = advantage + values
        metrics = {
            "decisions": self._sum(real.sum(dtype=jnp.int32)),
            "explained_variance": 1
            - self._variance(advantage, real) / (self._variance(target, real) + 1e-12),
        }
        if self.recipe.baseline == "graph":
            advantage -= losses.masked_mean(advantage, real, axis=1)[:, None]
            deviation = jnp.sqrt(losses.masked_mean(advantage**2, real, axis=(1, 2)))
            # The floor keeps a graph whose episodes all tie from amplifying the critic's noise.
            floor = 0.3 * jnp.sqrt(self._mean(advantage**2, real))
            advantage /= (deviation + floor + 1e-12)[:, None, None]
        centred = advantage - self._mean(advantage, real)
        advantage = centred / (jnp.sqrt(self._mean(centred**2, real)) + 1e-7)
        return Samples(decisions, advantage, target), metrics

    def _learn(
        self, state: TrainState, graph: Any, samples: Samples, key: Array, hyper: Hyperparameters
    ) -> tuple[TrainState, Metrics]:
        """Epochs of minibatches over the real decisions only, so that padding costs no gradient.

        With an encoder, a minibatch takes equally many places from each graph, encoded once.
        """
        groups, epochs = () if graph is None else samples.target.shape[:1], self.recipe.epochs
        each: Any = jax.vmap if groups else lambda function: function
        room = samples.target.size // prod(groups)
        samples = jax.tree.map(lambda a: a.reshape(*groups, room, *a.shape[3:]), samples)
        real, shards = (
            samples.decisions.real,
            lax.axis_size(self.axis_name) if self.axis_name else 1,
        )
        count = real.sum(axis=-1, dtype=jnp.int32)
        size = min(-(-self.recipe.minibatch // (shards * prod(groups))), room)
        steps = -(-count.max() // size)
        steps = lax.pmax(steps, self.axis_name) if self.axis_name else steps
        noise = jax.random.bits(key, (epochs, *real.shape), jnp.uint32) >> 1
        orders = jnp.argsort(jnp.where(real, noise, jnp.uint32(1 << 31)))
        decay = optimizers.decay(self.recipe, state.update, self.updates, hyper.half_life)
        own = {name: optimizers.Optimizer(self.recipe, w) for name, w in state.weights.items()}
        rates = {"actor": hyper.actor_rate * decay, "critic": hyper.critic_rate * decay}

        def with_weights(state: TrainState) -> TrainState:
            return state.replace(weights={k: own[k].unravel(v) for k, v in state.weights.items()})

        def gradient_step(done: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            flat, totals = carry
            # Dealing the decisions out in turn makes all minibatches of an epoch equally large.
            places = done % steps + steps * jnp.arange(size)
            keys = jax.random.split(jax.random.fold_in(key, done), groups)

            def loss(vectors: Any) -> Any:
                def of_group(
                    graph: Any, samples: Samples, order: Array, count: Array, key: Array
                ) -> Any:
                    batch = jax.tree.map(lambda a: a[order[places % count]], samples)
                    now = with_weights(flat.replace(weights=vectors))
                    return self._loss(now, key, graph, batch, places < count, hyper, decay)

                sums, statistics = each(of_group)(
                    graph, samples, orders[done // steps], count, keys
                )
                sums = sums.sum(axis=0) if groups else sums
                return sums[0], (sums, statistics)

            gradients, (sums, statistics) = jax.grad(loss, has_aux=True)(flat.weights)
            gradients, sums = self._sum((gradients, sums))
            statistics = jax.tree.map(partial(self._average, grouped=bool(groups)), statistics)
            vectors, states = {}, {}
            for name, optimizer in own.items():
                given = flat.weights[name], gradients[name] / sums[-1], flat.optimizers[name]
                vectors[name], states[name] = optimizer.step(
                    *given, rates[name], hyper.max_gradient_norm
                )
            stepped = flat.replace(weights=vectors, optimizers=states, statistics=statistics)
            # On a GPU, or beside a trial with more decisions, the loop goes on past the end.
            keep = partial(jnp.where, done < steps * epochs)
            return jax.tree.map(keep, (stepped, totals + sums), carry)

        flat = state.replace(weights={name: optimizer.vector for name, optimizer in own.items()})
        first, most = (flat, jnp.zeros(len(TERMS) + 1, jnp.float32)), -(-room // size) * epochs
        flat, totals = loop(lambda done, _: done < steps * epochs, gradient_step, first, most)
        return with_weights(flat), dict(zip(TERMS, totals[:-1] / totals[-1], strict=True))

    def _average(self, statistic: Array, grouped: bool) -> Array:
        mean = statistic.mean(axis=0) if grouped else statistic
        return (lax.pmean(mean, self.axis_name) if self.axis_name else mean).astype(statistic.dtype)

    def _loss(
        self,
        state: TrainState,
        key: Array,
        graph: Any,
        batch: Samples,
        real: Array,
        hyper: Hyperparameters,
        decay: Array,
    ) -> tuple[Array, dict[str, Any]]:
        """The sums of `TERMS`, then the count that makes them means; and the new statistics."""
        seen, outputs, statistics = (batch.decisions.observation, batch.decisions.mask), {}, {}
        for nth, (name, network) in enumerate(self.networks.items()):
            own_key = jax.random.fold_in(key, nth)
            outputs[name], statistics[name] = network.train(
                state.variables(name), own_key, graph, *seen
            )
        choice = distribution(self.env.unwrapped.mode, outputs["actor"], batch.decisions.mask)
        terms = losses.ppo_terms(
            log_prob=choice.log_prob(batch.decisions.action),
            old_log_prob=batch.decisions.log_prob,
            advantage=batch.advantage,
            value=outputs["critic"],
            target=batch.target,
            entropy=choice.entropy(),
            clip=hyper.clip,
            value_weight=hyper.value_weight,
            entropy_weight=hyper.entropy_weight * decay,
        )
        # Only the loss is differentiated. The others would carry zeros through the backward pass.
        rows = [terms["loss"], *lax.stop_gradient([terms[name] for name in TERMS[1:]]), real]
        sums = jnp.where(real, jnp.stack(rows, dtype=jnp.float32), 0).sum(axis=1)
        return sums, {name: statistics[name] for name in state.statistics}
