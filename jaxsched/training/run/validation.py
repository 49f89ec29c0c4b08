"""Play greedy policies on the graphs that pick a run's best one, and rank a sweep's trials."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import gcd

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsched.agent import episode
from jaxsched.agent.adapter import Variables, as_network
from jaxsched.agent.direction import oriented
from jaxsched.compiling import Compilation
from jaxsched.env.core import Env
from jaxsched.env.dynamics.affinity import DEFAULT_MAX_GAPS, heft
from jaxsched.env.ops import dense_or_indexed
from jaxsched.env.params import Params
from jaxsched.env.wrappers.base import core_state
from jaxsched.env.wrappers.named import wrapped
from jaxsched.problem import InputError
from jaxsched.problem.noise import Noise
from jaxsched.solvers.batches import MAX_GAPS
from jaxsched.solvers.playing import play_heft
from jaxsched.training.run.log import Row
from jaxsched.training.run.program import Packed
from jaxsched.training.run.task import VALIDATION_SEED, Task
from jaxsched.workloads.generator import Pool
from jaxsched.workloads.noisy import Noisy

GRAPHS_AT_ONCE = 16
Graphs = tuple[Params, np.ndarray]  # a batch of problems, and HEFT's cost on each
Devices = tuple[jax.Device, ...]


class Validator:
    """Scores actors by their greedy episodes on a task's validation graphs, under its wrappers."""

    def __init__(self, task: Task) -> None:
        self.task, env = task, task.env
        if (held_out := task.held_out) and not task.sizes:
            fit = Env.fitting(held_out)
            env = replace(env, max_tasks=fit.max_tasks, max_devices=fit.max_devices)
        edges = max((problem.num_edges for problem in held_out), default=env.max_edges)
        # Training remembers few gaps only to be quick. Validation has as many as `schedule`, so
        # that it repeats these makespans. But 0 gaps are a rule, which holds in both.
        self._env = replace(env, max_edges=edges, max_gaps=env.max_gaps and MAX_GAPS)
        self._heft = task.program(jax.vmap(self._heft_cost), 0, "heft", env)
        self._disturbed = task.program(self._disturb, 0, "disturb")
        self._parts = [Validator(part) for part in task.parts]
        self._packed: dict[tuple[Devices, int], Packed] = {}

    def validate(
        self,
        actors: Sequence[Variables],
        graphs: Graphs,
        devices: Devices,
        width: int,
        draw: int = 0,
    ) -> list[Row]:
        """A row of mean scores for each actor, with `width` actors at once on each device.

        `draw` numbers the set of `graphs`, as in `fresh_graphs`. Each has its own noise.
        """
        (params, baseline), config, rows = graphs, self.task.config, []
        episodes = draw * len(baseline) + np.arange(len(baseline), dtype=np.int32)
        for makespans, costs, returns in self._of_width(devices, width)(actors, (params, episodes)):
            ratios = np.divide(costs, baseline, out=np.ones_like(baseline), where=baseline > 0)
            means = {"validation_ratio": ratios.mean(), "validation_makespan": makespans.mean()}
            if self._env.objective != "makespan":
                means["validation_mean_completion"] = costs.mean()
            if config.is_scored_by_return:
                means["validation_cost"] = -returns.mean()
            rows.append({name: float(mean) for name, mean in means.items()})
        return self._with_parts(rows, actors, devices, width, draw) if self._parts else rows

    def _with_parts(
        self, rows: list[Row], actors: Sequence[Variables], devices: Devices, width: int, draw: int
    ) -> list[Row]:
        """With a ratio for each part of a mixture, and their mean by the graphs in an update."""
        found = [rows]
        for part in self._parts:
            graphs = part.fresh_graphs(draw) if draw else part.graphs
            found.append(part.validate(actors, graphs, devices, width, draw))
        weights = [one.task.config.recipe.graphs for one in (self, *self._parts)]
        for row, own in zip(rows, zip(*found, strict=True), strict=True):
            ratios = [each["validation_ratio"] for each in own]
            row |= {f"validation_ratio_{nth}": ratio for nth, ratio in enumerate(ratios)}
            row["validation_ratio"] = float(np.average(ratios, weights=weights))
        return rows

    def prepare(
        self, actor: Variables, graphs: Graphs, devices: Devices, width: int
    ) -> Compilation:
        """The program of `validate`, ready to be compiled ahead of its first use."""
        episodes = np.arange(len(graphs[1]), dtype=np.int32)
        return self._of_width(devices, width).prepare(actor, (graphs[0], episodes))

    @cached_property
    def graphs(self) -> Graphs:
        """The validation graphs, which are the same for every seed."""
        return self.fresh_graphs(0)

    def fresh_graphs(self, draw: int) -> Graphs:
        """The set of graphs of this number: 0 is the validation graphs. All have one shape."""
        task, config, seed = self.task, self.task.config, np.uint32(VALIDATION_SEED + 2 * draw)
        if task.held_out:
            graphs = Pool.of(task.held_out, self._env).problems
        elif isinstance(task.source, Pool):
            graphs = task.source.problems
        else:
            # Streams differ from draw to draw by themselves, and may be of held-out graphs.
            varied = task.source if config.jitter and not config.stream else None
            graphs = task.draw(seed, config.validation_graphs, varied)
        if np.isnan(graphs.scale).any():
            raise InputError("the generator drew a bad problem; call it outside jit to see why")
        if config.noise:
            graphs = self._disturbed(graphs, jax.tree.map(np.float32, config.noise), seed + 1)
        return graphs, np.asarray(self._heft(graphs))

    def _of_width(self, devices: Devices, width: int) -> Packed:
        if (devices, width) not in self._packed:
            identity, mesh = self.task.identity("validate", self._env), np.array(devices)[:, None]
            self._packed[devices, width] = Packed(self._play_all, mesh, width, identity)
        return self._packed[devices, width]

    def _heft_cost(self, params: Params) -> Array:
        """HEFT's cost at mean times, in the problem's units, under the run's rules."""
        config, gaps = self.task.config, self._env.max_gaps and DEFAULT_MAX_GAPS
        if config.env.wrappers:
            env = replace(self._env, mode=config.policy.mode, transfers="on_finish", queue=0)
            quiet = params.replace(noise=None, horizon=None)
            state = play_heft(wrapped(env, config.env.wrappers), jax.random.key(0), quiet)
        else:
            state = heft(params, gaps)
        return self._env.cost(state, params) * params.scale

    def _disturb(self, graphs: Params, noise: Noise, seed: Array) -> Params:
        """Few graphs are repeated, so that validation sees many draws."""
        count = len(graphs.scale)
        nth = jnp.arange(-(-self.task.config.validation_graphs // count) * count) % count
        keys = jax.random.split(jax.random.key(seed), len(nth))
        repeated = jax.tree.map(lambda leaf: leaf[nth], graphs)
        return jax.vmap(Noisy(self.task.generator, noise).disturb)(keys, repeated)

    def _play_all(self, actor: Variables, shared: tuple[Params, Array]) -> tuple[Array, ...]:
        def one(pair: tuple[Params, Array]) -> tuple[Array, ...]:
            return self._play(actor, *pair)

        # A CPU plays a few graphs at a time, which stay in its cache.
        few = gcd(len(shared[1]), GRAPHS_AT_ONCE)
        return dense_or_indexed(jax.vmap(one), partial(lax.map, one, batch_size=few), shared)

    def _play(self, actor: Variables, params: Params, draw: Array) -> tuple[Array, ...]:
        env, network, _ = self.task.build(self._env)
        if self.task.config.policy.direction == "auto":
            params = oriented(params)[0]

        carry = as_network(network).initial_carry(actor)
        first = episode.begin(env, jax.random.key(draw), params, greedy=True, carry=carry)
        last = episode.proceed(env, as_network(network).actor(actor, params), first, params)
        cost = self._env.cost(core_state(last.state), params) * params.scale
        # An episode that a wrapper cut short has not paid its cost, and must not seem the best.
        total = jnp.where(last.step.truncated, -jnp.inf, last.total)
        return last.step.info["makespan"], cost, total
