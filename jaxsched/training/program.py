"""The compiled parts of a run: its start, a chunk of updates, and validation."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsched.agent.episode import play
from jaxsched.agent.policy import Policy, build
from jaxsched.env.dynamics.affinity import heft
from jaxsched.env.ops import on_platform, platform
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.problem import Problem
from jaxsched.problem.noise import Noise
from jaxsched.solvers.decode import MAX_GAPS
from jaxsched.training.config import Config
from jaxsched.training.mesh import Layout
from jaxsched.training.recipe import Hyperparameters
from jaxsched.training.trainer import Metrics, Source, Trainer, TrainState
from jaxsched.workloads.generator import Generator, Pool
from jaxsched.workloads.noisy import Noisy

VALIDATION_SEED = 0x5EED
CPU_OPTIONS: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # its older emitters compile a third sooner, and run as fast
    CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


def _jit(function: Callable[..., Any], level: int, **options: Any) -> Any:
    """On a CPU, level 1 runs as fast as the default and compiles sooner; 0 suits a single use."""
    if platform() == "cpu" and not jax.config.values["jax_disable_most_optimizations"]:
        options["compiler_options"] = CPU_OPTIONS | {"xla_backend_optimization_level": level}
    return jax.jit(on_platform()(function), **options)


def validation_row(makespans: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    ratios = np.divide(makespans, baseline, out=np.ones_like(baseline), where=baseline > 0)
    return {
        "validation_ratio": float(ratios.mean()),
        "validation_makespan": float(makespans.mean()),
    }


class Program:
    def __init__(self, config: Config, problems: Sequence[Problem] = ()) -> None:
        self.config, self.layout = config, Layout(config.recipe.graphs, config.shards)
        self.source: Generator | Pool = (
            Pool.of(problems) if problems else Generator(*config.workloads)
        )
        self._draw = _jit(self._random_graphs, 0, static_argnums=1)
        if config.fixed_graphs and not problems:
            self.source = Pool(self._draw(np.uint32(VALIDATION_SEED), config.fixed_graphs))
        parts = build(config.policy, self.source.env(**asdict(config.env)))
        self.trainer = Trainer(*parts, config.recipe, max(config.updates, 1), self.layout.axis_name)
        self.chunk = _jit(self.layout.spread(self._chunk), 1, donate_argnums=0)
        self._init = _jit(self.trainer.init, 0)
        self._makespans = _jit(jax.vmap(self._makespan, in_axes=(None, 0, 0)), 1)
        self._disturbed = _jit(self._disturb, 0)
        self._heft = _jit(jax.vmap(lambda params: heft(params).time * params.scale), 0)

    def start(self) -> TrainState:
        """The state before the first update, on the host."""
        return jax.device_get(self._init(jax.random.key(self.config.seed), self._inputs[0]))

    @cached_property
    def state_shapes(self) -> TrainState:
        """What a checkpoint is read into. It compiles nothing."""
        return self._init.eval_shape(jax.random.key(0), self._inputs[0])

    def arguments(self, state: TrainState, updates: int) -> tuple[Any, ...]:
        """What `chunk` takes."""
        return self.layout.replicate(state), *self._constants, np.int32(updates)

    def updates(self, state: TrainState, count: int) -> tuple[TrainState, dict[str, np.ndarray]]:
        """Do at most `config.chunk` updates. Each metric has an entry for each."""
        state, metrics = jax.device_get(self.chunk(*self.arguments(state, count)))
        return state, {name: values[:count] for name, values in metrics.items()}

    def validate(self, actor_weights: Any) -> dict[str, float]:
        """The greedy policy on the validation graphs."""
        graphs, baseline = self._validation
        makespans = np.asarray(self._makespans(actor_weights, graphs, np.arange(len(baseline))))
        return validation_row(makespans, baseline)

    def draw_validation(self, seed: int = VALIDATION_SEED) -> tuple[Params, np.ndarray]:
        """Graphs, and HEFT's makespans on them. Another seed compiles nothing new."""
        source = self.source
        graphs = (
            source.problems
            if isinstance(source, Pool)
            else self._draw(np.uint32(seed), self.config.validation_graphs)
        )
        if self.config.noise:
            graphs = self._disturbed(graphs, self.config.noise, np.uint32(seed + 1))
        return graphs, np.asarray(self._heft(graphs))

    def policy(self, actor_weights: Any) -> Policy:
        env, architecture = self.trainer.env.unwrapped, self.config.policy
        sizes = (env.max_tasks, env.max_devices) if architecture.network == "mlp" else None
        return Policy(architecture, actor_weights, sizes)

    @cached_property
    def _inputs(self) -> tuple[Any, Any]:
        hyper, noise = jax.tree.map(np.float32, (self.config.ppo, self.config.noise))
        source = Noisy(self.source, noise) if noise else self.source
        return source, hyper

    @cached_property
    def _constants(self) -> tuple[Any, Any]:
        return self.layout.replicate(self._inputs)

    @cached_property
    def _validation(self) -> tuple[Params, np.ndarray]:
        return self.draw_validation()

    def _disturb(self, graphs: Params, noise: Noise, seed: Array) -> Params:
        """Few graphs are repeated, so that validation sees many draws."""
        count = len(graphs.scale)
        nth = jnp.arange(-(-self.config.validation_graphs // count) * count) % count
        keys = jax.random.split(jax.random.key(seed), len(nth))
        repeated = jax.tree.map(lambda leaf: leaf[nth], graphs)
        return jax.vmap(Noisy(self.source, noise).disturb)(keys, repeated)

    def _random_graphs(self, seed: Array, count: int) -> Params:
        return jax.vmap(self.source)(jax.random.split(jax.random.key(seed), count))

    def _makespan(self, actor_weights: Any, params: Params, draw: Array) -> Array:
        actor: Any = partial(self.trainer.actor.apply, {"params": actor_weights})
        # With the gaps that `jaxsched schedule` has, so that it repeats these makespans.
        env = build(self.config.policy, replace(self.trainer.env.unwrapped, max_gaps=MAX_GAPS))[0]
        final = play(env, actor, jax.random.key(draw), params, greedy=True)
        return core_state(final).time * params.scale

    def _chunk(
        self, state: TrainState, source: Source, hyper: Hyperparameters, updates: Array
    ) -> tuple[TrainState, Metrics]:
        """`updates` is an array, so that a short last chunk compiles nothing new."""
        update = jax.jit(self.trainer.update)  # traced once, for its shapes and for the loop

        def one(done: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = update(carry[0], source, hyper)
            return state, jax.tree.map(lambda rows, row: rows.at[done].set(row), carry[1], metrics)

        row = update.eval_shape(state, source, hyper)[1]
        rows = jax.tree.map(lambda leaf: jnp.zeros(self.config.chunk, leaf.dtype), row)
        return lax.fori_loop(0, updates, one, (state, rows))
