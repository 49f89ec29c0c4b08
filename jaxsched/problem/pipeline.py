"""Pipeline-parallel training: a model's layers, their stages, and a plan for the stages' steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from jaxsched.notebook import Pictured
from jaxsched.problem.graph import Problem
from jaxsched.problem.platform import Platform
from jaxsched.problem.resources import MEMORY
from jaxsched.problem.results import Result
from jaxsched.problem.schedule import Schedule

STEP_KINDS = {"F": "forward", "I": "input gradient", "W": "weight gradient"}


class Layer(NamedTuple):
    """What a layer, or a run of layers, costs for one microbatch.

    Attributes:
        forward: the time of the step F, on a device of speed 1.
        backward: that of I, the gradient of its input.
        weight: that of W, the gradient of its weights.
        activations: the memory that F takes.
        kept: the part of it that W frees. I frees the rest.
        parameters: the memory that it holds all the time.
    """

    forward: float
    backward: float
    weight: float
    activations: float
    kept: float
    parameters: float


class Device(NamedTuple):
    """A rank of a pipeline. The layers' times are divided by its `speed`."""

    speed: float
    memory: float


class Stage(NamedTuple):
    """A run of layers: how many they are, and the index of their device."""

    layers: int
    device: int


class Step(NamedTuple):
    """One of `STEP_KINDS`, for a stage and a microbatch. It prints as PyTorch writes it: `2F0`."""

    stage: int
    kind: str
    microbatch: int

    def __str__(self) -> str:
        return f"{self.stage}{self.kind}{self.microbatch}"


@dataclass(frozen=True)
class Pipeline:
    """A checked spec. `transfer` is the time of a hop from any device to another."""

    layers: tuple[Layer, ...]
    devices: tuple[Device, ...]
    microbatches: int
    transfer: float
    name: str = ""
    _totals: dict[tuple[int, int], Layer] = field(default_factory=dict, repr=False, compare=False)

    def total(self, first: int, end: int) -> Layer:
        """The sums over the layers from `first` up to, but without, `end`."""
        if (first, end) not in self._totals:
            self._totals[first, end] = Layer(*map(sum, zip(*self.layers[first:end], strict=True)))
        return self._totals[first, end]

    @property
    def platform(self) -> Platform:
        """The devices, each in a class of its own, so that a task can be tied to one."""
        names = [f"device {j}" for j in range(len(self.devices))]
        capacity = {MEMORY: [device.memory for device in self.devices]}
        return Platform(names, names, latency=self.transfer, capacity=capacity)

    def problem(self, stages: Sequence[Stage]) -> Problem:
        """The task graph of these stages. Its tasks go by kind, then stage, then microbatch."""
        count, cuts = self.microbatches, accumulate((stage.layers for stage in stages), initial=0)
        totals = [self.total(first, end) for first, end in pairwise(cuts)]
        task = np.arange(3 * len(stages) * count).reshape(3, len(stages), count)
        ids = [f"{s}{k}{m}" for k in STEP_KINDS for s in range(len(stages)) for m in range(count)]
        times, keeps = np.full((task.size, len(self.devices)), inf), np.zeros(task.size)
        results = []
        for s, (total, (_, j)) in enumerate(zip(totals, stages, strict=True)):
            times[task[:, s], j] = np.array(total[:3])[:, None] / self.devices[j].speed
            keeps[task[0, s, 0]] = total.parameters
            freed, kept = {MEMORY: total.activations - total.kept}, {MEMORY: total.kept}
            for f, i, w in task[:, s].T.tolist():
                results.append(Result(f"activations of {ids[f]}", f, [i], freed))
                results.append(Result(f"kept of {ids[f]}", f, [w], kept))
        forward, backward, weight = task
        edges = [
            (forward[:-1], forward[1:]),
            (forward, backward),
            (backward[1:], backward[:-1]),
            (backward, weight),
            (task[..., :-1], task[..., 1:]),  # PyTorch takes the microbatches in order
        ]
        source, target = (np.concatenate(ends, axis=None) for ends in zip(*edges, strict=True))
        graph = ids, times, source, target, np.zeros(len(source)), self.platform, self.name
        return Problem(*graph, keeps={MEMORY: keeps}, results=results)


class Outcome(NamedTuple):
    """How an order of steps fares.

    Attributes:
        bubble: the share of all devices' time in which they are idle.
        peaks: the most memory that each device holds, parameters included.
        fits: whether each device has that much.
    """

    makespan: float
    bubble: float
    peaks: tuple[float, ...]
    fits: bool


@dataclass(frozen=True, eq=False, repr=False)
class PipelinePlan(Pictured):
    """Where a model's layers go, and in which order each device takes its steps.

    Attributes:
        stages: in the order of the layers.
        order: each device's steps. A device with no stage has none.
        schedule: the same plan, as a checked schedule of `pipeline.problem(stages)`.
        outcome: its makespan, bubble and peak memory.
        baselines: those of `1F1B` and `ZB-H1`, with a stage for each device.
    """

    pipeline: Pipeline
    stages: tuple[Stage, ...]
    order: tuple[tuple[Step, ...], ...]
    schedule: Schedule
    outcome: Outcome
    baselines: Mapping[str, Outcome]

    @property
    def makespan(self) -> float:
        """The time of one training step, over all microbatches, in the spec's unit."""
        return self.outcome.makespan

    def __repr__(self) -> str:
        return f"PipelinePlan({len(self.stages)} stages, makespan {self.makespan:g})"
