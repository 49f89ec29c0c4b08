"""Which trials share a compiled program, and how many of them run at once. No JAX is needed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, NamedTuple

from jaxsched.problem.noise import Noise
from jaxsched.training.algorithms.recipe import Hyperparameters
from jaxsched.training.run.config import Config
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.trial import Trial

# A compilation takes about as long as this many decisions of training on one CPU core.
COMPILATION_DECISIONS = 1_000_000


class Demand(NamedTuple):
    """`trials` of one shape, which `workers` share. Those that have all ended are not measured."""

    shape: Config
    trials: int
    workers: int
    measure: bool = True
    starts: bool = True  # whether any of them has yet to begin


@dataclass(frozen=True)
class Capacity:
    """What one worker can do for one group.

    Attributes:
        hardware: its devices, in words.
        lanes: its devices, or its teams of devices if an update has several shards.
        most: the trials that one lane may run at once.
        decisions: the most in one update of one trial.
        footprints: by program, the compiler's bytes on a device and its collectives.
        device_bytes: what a device has.
    """

    hardware: str
    lanes: int
    most: int
    decisions: int
    footprints: Mapping[str, Any] = field(default_factory=dict)
    device_bytes: float = inf


def even_width(count: int, lanes: int, most: int) -> int:
    """The fewest rounds that hold them all, with the least padding."""
    rounds = -(-count // (lanes * most))
    return -(-count // (lanes * rounds))


@dataclass(eq=False)
class Group:
    """Trials that differ only in numbers. A *pack* of them runs at once, `width` on each lane."""

    shape: Config
    trials: list[Trial]
    capacity: Capacity
    workers: int

    def __post_init__(self) -> None:
        self.width = self._even_width(_largest_batch(self.trials))

    @property
    def pack(self) -> int:
        return self.width * self.capacity.lanes

    @property
    def pack_bytes(self) -> float:
        """On one device, by the compiler; 0 if it was not asked."""
        return max((one.size for one in self.capacity.footprints.values()), default=0)

    def narrow(self) -> None:
        """Fewer packs cost nothing, but narrower ones cost a compilation, which must pay."""
        if live := [trial for trial in self.trials if trial.status == "running"]:
            width = self._even_width(len(live))
            left = max(trial.config.updates - trial.update for trial in live)
            saved = (self.width - width) * left * self.capacity.decisions
            if 2 * width <= self.width and saved >= COMPILATION_DECISIONS:
                self.width = width

    def _even_width(self, count: int) -> int:
        return even_width(count, self.capacity.lanes * self.workers, self.capacity.most)


@dataclass(frozen=True)
class Plan:
    """Each of the `groups` is one compilation."""

    sweep: Sweep
    trials: list[Trial]
    groups: list[Group]
    workers: int

    @property
    def rungs(self) -> list[int]:
        return self.sweep.rungs(max(trial.config.updates for trial in self.trials))


def shape_of(config: Config) -> Config:
    """The config with all its numbers set alike: what is left decides the compiled program."""
    noise = config.noise and Noise()
    if config.noise and isinstance(config.noise.cv, tuple):
        noise = Noise(cv=(0.0,) * len(config.noise.cv))
    needs_length = config.recipe.schedule in ("linear", "cosine") or config.algorithm != "ppo"
    updates = config.updates if needs_length else 1
    return replace(config, seed=0, updates=updates, ppo=Hyperparameters(), noise=noise)


def make_plan(
    sweep: Sweep,
    trials: list[Trial],
    capacities: Callable[[list[Demand]], Sequence[Capacity]],
    workers: int,
) -> Plan:
    shapes: dict[Config, list[Trial]] = {}
    for trial in trials:
        shapes.setdefault(shape_of(trial.config), []).append(trial)
    # Where there are as many groups as workers, cutting one up would only add compilations.
    each = 1 if sweep.pbt else -(-workers // len(shapes))
    demands = [
        Demand(
            shape,
            _largest_batch(own),
            each,
            any(map(_has_work, own)),
            not all(t.update for t in own),
        )
        for shape, own in shapes.items()
    ]
    found = zip(shapes.items(), capacities(demands), strict=True)
    groups = [Group(shape, own, capacity, each) for (shape, own), capacity in found]
    return Plan(sweep, trials, groups, workers)


def _has_work(trial: Trial) -> bool:
    return trial.status == "running" and not trial.has_reached(trial.config.updates)


def _largest_batch(trials: Sequence[Trial]) -> int:
    return max(Counter(trial.batch for trial in trials).values())
