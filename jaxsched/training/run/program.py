"""The compiled updates, for any number of trials of one shape. A run alone is a pack of one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxsched.agent.adapter import Variables, as_network
from jaxsched.agent.architecture import Architecture
from jaxsched.agent.direction import Oriented
from jaxsched.agent.features.columns import ADDED, of_every_problem
from jaxsched.agent.policy import Policy
from jaxsched.agent.released import BRANCH_COLUMNS
from jaxsched.compiling import Compilation, Program
from jaxsched.env.ops import log_at
from jaxsched.problem import InputError, InputWarning
from jaxsched.problem.noise import Noise
from jaxsched.settings import user_code
from jaxsched.training.algorithms.imitation import Imitation
from jaxsched.training.algorithms.mixture import Mixture
from jaxsched.training.algorithms.ppo import Trainer
from jaxsched.training.algorithms.protocol import Algorithm, TrainState
from jaxsched.training.run.config import Config, init_path
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.mesh import ACROSS, Hardware, Sharding
from jaxsched.training.run.task import Task
from jaxsched.workloads.noisy import Noisy

TRIALS = "trials"  # the axis of a mesh along which its submeshes lie
T = TypeVar("T")
Outcome = tuple[TrainState, dict[str, np.ndarray]]


def stacked(trees: Sequence[T], size: int) -> T:
    """Trees of arrays as one, with a first axis of `size`. Empty places repeat the last tree."""
    padded = [*trees, *[trees[-1]] * (size - len(trees))]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *padded)


def unstacked(tree: T, count: int) -> list[T]:
    """The first `count` trees along the first axis of `tree`'s arrays."""
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(count)]


def shapes_at(tree: T, place: NamedSharding, *batch: int) -> T:
    """The shapes of `tree`'s arrays, with the axes `batch` in front, laid out as `place` says."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(
            (*batch, *leaf.shape),
            leaf.dtype,
            sharding=place,
            weak_type=getattr(leaf, "weak_type", False) and not batch,
        ),
        tree,
    )


def zeros(shapes: T) -> T:
    """A tree of NumPy zeros with these shapes and types."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


class Packed:
    """`function(own, shared)` compiled for a pack, with `width` trials on each row of `devices`.

    `own` differs by trial and `shared` does not. `identity` is as in `Program`.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        devices: np.ndarray,
        width: int,
        identity: object = None,
    ) -> None:
        def alone(own: object, shared: object) -> object:
            """`vmap` over one trial, without the batched kernels, which are slower."""
            result = function(jax.tree.map(lambda leaf: leaf[0], own), shared)
            return jax.tree.map(lambda leaf: leaf[None], result)

        mesh = Mesh(devices, (TRIALS, ACROSS), axis_types=(AxisType.Auto,) * 2)
        specs = PartitionSpec(TRIALS), PartitionSpec()
        spread = jax.vmap(function, in_axes=(0, None)) if width > 1 else alone
        if devices.size > 1:
            spread = jax.shard_map(
                spread, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False
            )
        self._size = len(devices) * width
        self._function = Program(spread, 1, identity and (identity, devices.shape), devices.flat)
        self._places = [NamedSharding(mesh, spec) for spec in specs]

    def __call__(self, each: Sequence[object], shared: object) -> list[Any]:
        """More trials than one pack holds take turns."""
        results = []
        for first in range(0, len(each), self._size):
            pack = each[first : first + self._size]
            outputs = jax.device_get(self._function(*self._arguments(pack, shared)))
            results += unstacked(outputs, len(pack))
        return results

    def prepare(self, own: object, shared: object) -> Compilation:
        """For trials like `own`. Only shapes are read, so the devices need not be here."""
        own, shared = jax.eval_shape(lambda *trees: trees, own, shared)
        pack = shapes_at(own, self._places[0], self._size)
        return self._function.prepare(pack, shapes_at(shared, self._places[1]))

    def _arguments(self, each: Sequence[object], shared: object) -> list[Any]:
        # It is always filled, so that a pack with fewer trials compiles nothing new.
        trees = stacked(each, self._size), shared
        return [
            jax.device_put(tree, place)
            if place.is_fully_addressable
            else jax.make_array_from_process_local_data(place, jax.tree.map(np.asarray, tree))
            for tree, place in zip(trees, self._places, strict=True)
        ]


def _as_played(config: Config, source: Any, noise: Noise | None = None) -> Any:
    """`noise` is the config's own, as arguments of the compiled program."""
    if config.policy.direction == "auto":
        return Oriented(source)
    return (
        Noisy(source, noise or jax.tree.map(np.float32, config.noise)) if config.noise else source
    )


def _plain_columns(shape: Architecture) -> list[str]:
    return of_every_problem(shape.columns(False)) if shape.has_shortlist else []


class Updater:
    """Starts and advances trials that share the shape of `config`.

    A submesh is the set of devices that share one trial's updates. A run alone has one, over all
    hosts. With `many_trials`, this host's devices are cut into as many as they fill.

    Attributes:
        devices: `[submeshes, devices of each]`.
    """

    def __init__(
        self,
        config: Config,
        files: GraphFiles,
        many_trials: bool = False,
        hardware: Hardware | None = None,
    ) -> None:
        self.config, self.task, self.hardware = config, Task(config, files), hardware or Hardware()
        local = self.hardware.local
        usable = local if many_trials else self.hardware.devices
        self.sharding = Sharding(config.graphs_to_share, config.shards, usable)
        each = self.sharding.devices
        own = local[: len(local) // each * each] if many_trials else self.sharding.mesh.devices
        self.devices = np.array(own).reshape(-1, each)
        self.env, *networks = self.task.build(self.task.env, training=True)
        built_in = {"ppo": Trainer, "imitation": Imitation}.get(str(config.algorithm))
        kind: Any = built_in or user_code.resolve(config.algorithm)
        settings = config.recipe, max(config.updates, 1), self.sharding.axis_name
        self.algorithm: Algorithm = kind(self.env, *map(as_network, networks), *settings)
        self._init = self.task.program(self._first_state, 0, "init")
        self._packed: dict[int, Packed] = {}

    def start(self, seed: int) -> TrainState:
        """The state before the first update, on the host."""
        return self.with_init(jax.device_get(self._init(np.uint32(seed), self.task.source)))

    @cached_property
    def state_shapes(self) -> TrainState:
        """What a checkpoint is read into. It compiles nothing."""
        return self._init.prepare(np.uint32(0), self.task.source).output_shapes

    def with_init(self, state: TrainState) -> TrainState:
        """With the actor that `config.init` names, if it names one."""
        if not (path := init_path(self.config)):
            return state
        own = self.config.policy
        given = self.task.load(path)
        if own.branches and not self.config.recipe.trained:
            message = "its branches for resources and jobs fit its scorer as that is now"
            warnings.warn(f"{path}: {message}; recipe.trained can spare that", InputWarning, 1)
        if own.is_built_in:  # the run may add weights for resources, jobs, results and queues
            fresh = flatten_dict(state.weights["actor"])
            parts = {"sharing", *ADDED, *BRANCH_COLUMNS}
            added = {path: weight for path, weight in fresh.items() if parts & {*path}}
            # A run whose columns leave out a whole group has no use for that group's layer.
            unread = ADDED.keys() - state.weights["actor"].keys()
            kept = flatten_dict({k: part for k, part in given.weights.items() if k not in unread})
            given = replace(given, weights=unflatten_dict(added | kept))
        shapes = (jax.tree.map(np.shape, tree) for tree in (given.variables, state.variables()))
        # Weights of the right shape are still of no use on other columns.
        reads = [(one.mode, _plain_columns(one)) for one in (given.architecture, own)]
        if reads[0] != reads[1] or next(shapes) != next(shapes):
            raise InputError(
                f"{self.config.init}: this policy does not fit the run. It is {given.architecture} "
                f"for sizes {given.sizes or 'any'}; the run has {own} "
                f"for {self.task.sizes or 'any'}"
            )
        statistics = state.statistics | ({"actor": given.statistics} if given.statistics else {})
        return state.replace(
            weights=state.weights | {"actor": given.weights}, statistics=statistics
        )

    def advance(
        self, width: int, trials: Sequence[tuple[TrainState, Config]], count: int
    ) -> list[Outcome]:
        """Do `count` updates, at most `config.chunk`, of each trial from its state and config.

        A submesh takes `width` trials at once. For each trial this returns its new state, and its
        metrics with the shape `[count]`.
        """
        results = self._of_width(width)(*self._arguments(trials, count))
        return [(state, {k: v[:count] for k, v in metrics.items()}) for state, metrics in results]

    def prepare(self, width: int) -> Compilation:
        """The program of `advance` for this `width`, not yet compiled."""
        return self._prepared(self._of_width(width))

    def trace(self) -> None:
        """Meet the mistakes in a user's code now, with nothing compiled."""
        self._prepared(self._new_pack(1)).output_shapes  # noqa: B018

    def is_new(self, width: int) -> bool:
        """Whether packs of `width` trials a submesh have yet to be compiled."""
        return width not in self._packed

    def policy(self, variables: Variables) -> Policy:
        """The actor with these variables."""
        return self.task.policy(variables)

    def _first_state(self, seed: Array, source: Any) -> TrainState:
        return self.algorithm.init(jax.random.key(seed), _as_played(self.config, source))

    def _mixture(self, source: Any, noise: Noise | None) -> Any:
        """The source of an update's problems: the task's own, and those of its parts."""
        main, parts = _as_played(self.config, source, noise), self.task.parts
        sources = tuple(_as_played(part.config, part.source) for part in parts)
        envs = tuple(part.build(part.env, training=True)[0] for part in parts)
        graphs = tuple(part.config.recipe.graphs for part in parts)
        return Mixture(main, sources, envs, graphs) if parts else main

    def _of_width(self, width: int) -> Packed:
        if self.is_new(width):
            self._packed[width] = self._new_pack(width)
        return self._packed[width]

    def _new_pack(self, width: int) -> Packed:
        identity = self.task.identity("updates", self.config.updates, self.sharding.shards)
        return Packed(self.sharding.on_device(self._chunk), self.devices, width, identity)

    def _prepared(self, packed: Packed) -> Compilation:
        [own], shared = self._arguments([(self.state_shapes, self.config)], 0)
        return packed.prepare(own, shared)

    def _arguments(self, trials: Sequence[tuple[TrainState, Config]], count: int) -> Any:
        each = [(state, jax.tree.map(np.float32, (own.ppo, own.noise))) for state, own in trials]
        return each, (self.task.source, np.int32(count))

    def _chunk(self, own: Any, shared: Any) -> Outcome:
        """`count` is an array, so that a short last chunk compiles nothing new."""
        (state, (hyper, noise)), (source, count) = own, shared
        update = jax.jit(self.algorithm.update)  # traced once, for its shapes and for the loop
        source = self._mixture(source, noise)

        def one(done: Array, carry: Outcome) -> Outcome:
            state, metrics = update(carry[0], source, hyper)
            return state, jax.tree.map(lambda rows, row: log_at(rows, done, row), carry[1], metrics)

        row = update.eval_shape(state, source, hyper)[1]
        rows = jax.tree.map(lambda leaf: jnp.zeros(self.config.chunk, leaf.dtype), row)
        return lax.fori_loop(0, count, one, (state, rows))
