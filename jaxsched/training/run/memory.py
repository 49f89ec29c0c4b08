"""The memory that a run takes, and which settings to lower when there is too little."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from math import ceil, inf, prod
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxsched.agent.architecture import Architecture
from jaxsched.agent.networks import Critic
from jaxsched.compiling import Compilation
from jaxsched.problem import InputError
from jaxsched.training.algorithms.minibatches import CACHED_NUMBERS, SAME_GRAPH
from jaxsched.training.run.config import Config
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.mesh import Hardware, Sharding
from jaxsched.training.run.program import Updater
from jaxsched.training.run.targets import CHIP_BYTES
from jaxsched.training.run.task import Task

FLOAT = 4
# An estimate may be this many times too high. Nearer the limit, the compiler's own figure decides.
MOST_OVERESTIMATE = 2
_SHARED_SETTINGS = (
    *("fixed_graphs", "policy.width", "policy.depth", "policy.tasks", "policy.devices"),
    *("env.max_gaps", "env.max_failures", "env.queue"),
)
_SETTINGS = {
    "an update": (
        *("recipe.graphs", "recipe.episodes", "recipe.epochs", "recipe.minibatch", "chunk"),
        *_SHARED_SETTINGS,
    ),
    "validation": ("validation_graphs", *_SHARED_SETTINGS),
}
# A GPU's autotuner drops each kernel that it has no memory to try, and says only that none is left.
_NO_KERNEL_LEFT = "no valid config found|all configs failed during profiling"
_EXHAUSTION = re.compile(f"resource_exhausted|of memory|{_NO_KERNEL_LEFT}", re.IGNORECASE)
_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-[a-z]+|send|recv)(?:-start)?\("
)


class TooLargeError(InputError):
    """A run does not fit in the memory that is here."""


class Footprint(NamedTuple):
    """What the compiler says of a program: its bytes on one device, and how devices communicate."""

    size: float
    collectives: tuple[str, ...] = ()

    @classmethod
    def of(cls, compilation: Compilation) -> "Footprint":
        """Wait for `compilation`, and read it. The size is `inf` if the compiler had no room."""
        try:
            compiled = compilation.result()
        except jax.errors.JaxRuntimeError as error:
            if _is_exhaustion(error):  # an accelerator's compiler refuses what cannot fit
                return cls(inf)
            raise
        if not (sizes := compiled.memory_analysis()):
            return cls(1)  # a backend that does not say is assumed to have room
        parts = "temp", "argument", "output", "generated_code"
        size = sum(getattr(sizes, f"{part}_size_in_bytes") for part in parts)
        kinds = sorted(set(_COLLECTIVE.findall(compiled.as_text() or "")))
        return cls(size - sizes.alias_size_in_bytes, tuple(kinds))


class Needs(NamedTuple):
    """Bytes on one device, estimated from the largest arrays and meant to err on the high side."""

    update: int
    validation: int


def estimate(task: Task, devices: int, on_cpu: bool = False) -> Needs:
    """The bytes that `task` needs on each of `devices`, with nothing compiled or drawn.

    A user's own network counts as a built-in one.
    """
    config, (training, held_out) = task.config, task.files
    recipe, shape, key = config.recipe, config.policy, jax.random.key(0)
    env = task.build(task.env, training=True)[0]
    params = jax.eval_shape(lambda source: source(key), task.source if training else task.generator)
    state, step = jax.eval_shape(env.reset, key, params)
    graph, seen = _bytes(params), _bytes((step.observation, step.action_mask))
    episode, hidden = _bytes(state) + seen, FLOAT * shape.width * shape.depth
    actor, critic = hidden + 3 * FLOAT * env.num_actions, hidden
    weights = 2 * shape.width * (hidden + seen + FLOAT * env.num_actions)
    if shape.has_shortlist:
        actor, critic = hidden * env.num_actions, FLOAT * 2 * Critic.width
        weights = 2 * shape.width * hidden + Critic.width * critic
        seen += 3 * FLOAT * shape.width * shape.summary
        rows = (2 * task.env.max_edges + 3 * task.env.max_tasks) * shape.layers
        actor += FLOAT * shape.width * rows // SAME_GRAPH
        weights *= 1 + shape.rivals + len(shape.branches or ())
    elif shape.observes == "graph":
        actor, weights = hidden * env.num_actions, 2 * shape.width * hidden

    graphs = recipe.graphs // devices
    episodes = graphs * recipe.episodes
    decisions = episodes * env.max_steps
    playing = (8 * graphs + config.fixed_graphs) * graph + episodes * (3 * episode + actor)
    recorded = decisions * (2 * seen + critic + FLOAT * (8 + 2 * recipe.epochs))
    at_once = min(recipe.minibatch, decisions)
    if on_cpu and shape.is_built_in:  # which learns `in_parts`
        at_once = min(at_once, SAME_GRAPH + FLOAT * CACHED_NUMBERS // _bytes(step.observation))
    learning = at_once * 3 * (seen + actor + critic) + 18 * weights
    logged = 16 * FLOAT * config.chunk

    validated = len(held_out or training) or config.fixed_graphs or config.validation_graphs
    if config.noise or config.jitter:
        validated = max(validated, config.validation_graphs)
    validation = validated * (2 * graph + 4 * episode + actor)
    others = sum(estimate(part, devices, on_cpu).update for part in task.parts)
    return Needs(playing + recorded + learning + logged + others, validation)


def require_room(config: Config, files: GraphFiles, hardware: Hardware | None = None) -> None:
    """Refuse a run that cannot fit, before anything is drawn or compiled."""
    if not (any(files) or config.mixture) and not any(_raised(config, part) for part in _SETTINGS):
        return  # it is no larger than the default run
    hardware = hardware or Hardware()
    sharding = Sharding(config.graphs_to_share, config.shards, hardware.devices)
    needs = estimate(Task(config, files), sharding.devices, hardware.devices[0].platform == "cpu")
    room = room_on(hardware)
    parts = {
        "an update": needs.update * _sharers(sharding.mesh.devices),
        "validation": needs.validation,
    }
    for part, needed in parts.items():
        if needed > MOST_OVERESTIMATE * room:
            raise _too_large(config, part, needed, room)


def require_room_for(footprints: Mapping[str, Footprint], updater: Updater) -> None:
    """Refuse a compiled program that cannot fit: on a CPU, the system would kill it unannounced."""
    for part, footprint in footprints.items():
        needed = footprint.size * (_sharers(updater.devices) if part == "an update" else 1)
        if needed == inf or needed > room_on(updater.hardware):
            raise _too_large(updater.config, part, needed, room_on(updater.hardware))


def room_on(hardware: Hardware) -> float:
    """The bytes of one device. A CPU's devices all share that many."""
    chip = hardware.target and CHIP_BYTES.get(hardware.target.chip)
    return chip or device_bytes(hardware.local[0])


def in_words(size: float) -> str:
    """A number of bytes as `12 MB` or `3.4 GB`."""
    return _gigabytes(size) if size >= 1e9 else f"{ceil(size / 1e6)} MB"


def _too_large(config: Config, part: str, needed: float, room: float) -> InputError:
    sizes = f"about {_gigabytes(needed)} of memory, and there is {_gigabytes(room)}"
    sizes = "more memory than a device has" if needed == inf else sizes
    return TooLargeError(f"{part} would take {sizes}; {advice(config, part)}")


def advice(config: Config, *parts: str) -> str:
    """Which settings to lower for the `parts` of a run: those furthest above their defaults."""
    raised = sorted({one for part in parts or _SETTINGS for one in _raised(config, part)})
    named = [f"{name} (now {value:,})" for _, name, value in reversed(raised[-3:])]
    usual = "validation_graphs" if parts == ("validation",) else "recipe.graphs"
    files = ", or train on smaller graphs" if config.graphs else ""
    return f"lower {' or '.join(named) or usual}{files}"


@contextmanager
def explaining(config: Config) -> Iterator[None]:
    """Turn running out of memory into advice. That can still happen, as on a shared device."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if _is_exhaustion(error):
            raise TooLargeError(f"the memory ran out; {advice(config)}") from error
        raise


def device_bytes(device: jax.Device) -> float:
    """All of the host's memory, for a CPU; `inf` if it is not known."""
    if device.platform != "cpu":
        return float((device.memory_stats() or {}).get("bytes_limit", inf))
    total = inf
    with suppress(AttributeError, ValueError, OSError):
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(ValueError, OSError):  # a container's limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def _is_exhaustion(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_EXHAUSTION.search(str(error)))


def _raised(config: Config, part: str) -> list[tuple[float, str, int]]:
    """The settings above their defaults: how many times, the name and the value."""
    usual_network = "gnn" if config.policy.network == "gnn" else "graph"  # for its shortlist
    default = Config(policy=Architecture(network=usual_network))
    values = {name: tuple(map(attrgetter(name), (config, default))) for name in _SETTINGS[part]}
    values["fixed_graphs"] = config.fixed_graphs, default.validation_graphs
    for name in ("tasks", "devices", "sequence", "layers", "heads"):
        values[f"workloads.{name}"] = tuple(
            max(workload.range_of(name)[1] for workload in one.workloads)
            for one in (config, default)
        )
    raised = {name: both for name, both in values.items() if both[0] > both[1]}
    return [(now / max(usual, 1), name, now) for name, (now, usual) in raised.items()]


def _sharers(devices: np.ndarray) -> int:
    """How many of the run's devices draw on one memory."""
    own = [device for device in devices.flat if device.process_index == jax.process_index()]
    return len(own) if own and own[0].platform == "cpu" else 1


def _bytes(tree: object) -> int:
    return sum(prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e10 else f"{size / 1e9:.2g} GB"
