"""Layouts to start from: the known shapes, cut evenly, and one that fits if any does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxsched.host.packing import reserved_devices
from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import LIMITS, counted
from jaxsched.problem.pipeline import Pipeline
from jaxsched.problem.resources import MEMORY, amount_text
from jaxsched.solvers.pipeline.layout import Layout


@dataclass(frozen=True)
class Placements:
    """Which layouts of a pipeline the user allows, as `plan_pipeline` describes."""

    pipeline: Pipeline
    loop: bool = False
    stages_per_device: int | None = None

    def __post_init__(self) -> None:
        layers, devices = len(self.pipeline.layers), len(self.pipeline.devices)
        if self.stages_per_device is not None and self.stages_per_device < 1:
            raise InputError(f"stages per device is {self.stages_per_device}; it must be 1 or more")
        if self.loop and layers < devices:
            have = f"{counted(layers, 'layer')} for {devices} devices"
            raise InputError(f"a loop needs a layer for each device, and the spec has {have}")

    def allow(self, owners: Sequence[int]) -> bool:
        """Whether the layers may be on these devices."""
        devices = [j for i, j in enumerate(owners) if not i or j != owners[i - 1]]
        count, most = len(self.pipeline.devices), self.stages_per_device
        if self.loop and devices != [*range(count)] * (len(devices) // count):
            return False
        if most and max(map(devices.count, range(count))) > most:
            return False
        return 3 * len(devices) * self.pipeline.microbatches <= LIMITS["tasks"]

    def shapes(self, by_memory: bool = False) -> Iterator[Layout]:
        """One stage for each device, then V shapes and interleaved ones, with more and more."""
        devices, layers = self.pipeline.devices, len(self.pipeline.layers)
        given = [*range(len(devices))]
        out = given if self.loop else sorted(given, key=lambda j: -devices[j].speed)[:layers]
        back = out[::-1]
        paths = [given, out, out + back, back + out, out * 2]
        paths += [out * 3, out + back + out, (out + back) * 2, out * 4]
        for path in dict.fromkeys(tuple(path) for path in paths if len(path) <= layers):
            layout = even_cut(self.pipeline, path, by_memory)
            if self.allow(layout.owners):
                yield layout


def even_cut(pipeline: Pipeline, path: Sequence[int], by_memory: bool = False) -> Layout:
    """A stage on each device of `path`, such that the slowest, or the fullest, is least so."""
    layers, devices = pipeline.layers, pipeline.devices
    weights = [x.parameters + x.activations if by_memory else sum(x[:3]) for x in layers]
    before = np.cumsum([0, *weights])
    runs = before - before[:, None]  # [first, end]
    empty = np.tri(len(before), dtype=bool)
    # From the last stage backwards: the least heaviest stage for the layers from `first` on.
    heaviest, best_ends = np.append(np.full(len(layers), np.inf), 0), []
    for j in reversed(path):
        options = np.maximum(
            runs / (devices[j].memory if by_memory else devices[j].speed), heaviest
        )
        options[empty] = np.inf
        best_ends.append(options.argmin(axis=1))
        heaviest = options.min(axis=1)
    owners: list[int] = []
    for j, ends in zip(path, reversed(best_ends), strict=True):
        owners += [j] * (ends[len(owners)] - len(owners))
    return Layout(pipeline, owners)


def packed(pipeline: Pipeline) -> Layout:
    """A layout of any shape that fits one microbatch at a time: a bin packing of the layers.

    Raises:
        InputError: if there is none, or none is found.
    """
    sizes = [layer.parameters + layer.activations for layer in pipeline.layers]
    count, devices = len(sizes), len(pipeline.devices)
    # As a chain with slow links, so that the packing keeps neighbours together where it can.
    platform = pipeline.platform.replace(latency=count)
    chain = range(count - 1), range(1, count), np.zeros(count - 1), platform
    try:
        ids, times = [f"layers[{i}]" for i in range(count)], np.ones((count, devices))
        owners = reserved_devices(Problem(ids, times, *chain, keeps={MEMORY: sizes}))
    except InputError as error:
        held = "a layer keeps its parameters and one microbatch's activations, at the least"
        raise InputError(f"{error} ({held})") from None
    return Layout(pipeline, owners.tolist())


def not_found(nearest: Layout) -> InputError:
    """The error for a pipeline that fits, but in no allowed layout that was tried."""
    devices = nearest.pipeline.devices
    least = np.add(nearest.parameters, nearest.activations)
    j = int((least / [device.memory for device in devices]).argmax())
    return InputError(
        "the layers fit, but no cut of the allowed shape was found that does: in the nearest, "
        f"'device {j}' must hold {amount_text(MEMORY, least[j])} and has "
        f"{amount_text(MEMORY, devices[j].memory)}"
    )
