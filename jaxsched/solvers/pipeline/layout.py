"""A device for each layer: the stages that this makes, and a quick estimate of their makespan."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from jaxsched.problem.pipeline import Layer, Pipeline, Stage
from jaxsched.problem.resources import ROUNDING


class Streams(NamedTuple):
    """An entry for each stream: the steps of one kind and stage, one for each microbatch.

    With `n` stages, stage `s` has its F in stream `s`, its I in `n + s` and its W in `2n + s`.

    Attributes:
        growth: what a step adds to its device's memory; I and W free some.
        feeds: the streams that wait for its step of the same microbatch.
    """

    device: list[int]
    duration: list[float]
    growth: list[float]
    feeds: list[list[int]]


class Layout:
    """Neighbouring layers with the same entry in `owners` are a stage on that device.

    Attributes:
        totals: the sums over each stage's layers.
        load: each device's time for one microbatch, and `activations`: its memory for one.
        parameters: what each device holds all the time.
        excess: by which shares of their memory the devices are too small for one microbatch at a
            time, summed. All its forward steps precede its first gradient, so no order needs less.
        ends: an estimate of the earliest moment at which each device can be done.
    """

    def __init__(self, pipeline: Pipeline, owners: Sequence[int]) -> None:
        self.pipeline, self.owners = pipeline, owners
        self.stages: list[Stage] = []
        self.totals: list[Layer] = []
        count, transfer = len(pipeline.devices), pipeline.transfer
        self.load, self.activations, self.parameters = ([0.0] * count for _ in range(3))
        forwards, upstream = [0.0] * count, [0.0] * count
        first_input: dict[int, float] = {}
        first, way_out, way_back = 0, 0.0, 0.0
        for j, run in groupby(owners):
            size, speed = len(list(run)), pipeline.devices[j].speed
            total = pipeline.total(first, first := first + size)
            self.stages.append(Stage(size, j))
            self.totals.append(total)
            forward, backward, weight, activations, _, parameters = total
            self.load[j] += (forward + backward + weight) / speed
            self.activations[j] += activations
            self.parameters[j] += parameters
            forwards[j] += forward / speed
            first_input.setdefault(j, way_out)
            way_out += forward / speed + transfer
            upstream[j] = way_back = way_back + backward / speed + transfer
        self.excess, self.ends = 0.0, [0.0] * count
        for j, idle in first_input.items():
            memory, activations = pipeline.devices[j].memory, self.activations[j]
            self.excess += max((self.parameters[j] + activations) / memory - 1 - ROUNDING, 0)
            if activations and forwards[j]:
                # Until its first gradient comes, a device has only the forward steps that fit.
                first_gradient = way_out + way_back - upstream[j] - transfer
                fitting = (memory - self.parameters[j]) / activations
                idle = max(idle, first_gradient - fitting * forwards[j])
            self.ends[j] = idle + pipeline.microbatches * self.load[j]
        self.idle_devices = count - len(first_input)

    @cached_property
    def room(self) -> list[float]:
        """Each device's memory. Where one microbatch fills it, rounding is allowed for."""
        amounts = zip(self.pipeline.devices, self.parameters, self.activations, strict=True)
        return [max(device.memory, (p + a) * (1 + ROUNDING)) for device, p, a in amounts]

    @cached_property
    def streams(self) -> Streams:
        """The stages' steps, as the orders read them."""
        n, totals, devices = len(self.stages), self.totals, self.pipeline.devices
        device = [stage.device for stage in self.stages] * 3
        times = [total[kind] for kind in range(3) for total in totals]
        growth = [total.activations for total in totals]
        growth += [total.kept - total.activations for total in totals]
        growth += [-total.kept for total in totals]
        feeds = [[s + 1] for s in range(n - 1)] + [[2 * n - 1], [2 * n]]
        feeds += [[n + s - 1, 2 * n + s] for s in range(1, n)] + [[] for _ in totals]
        duration = [time / devices[j].speed for time, j in zip(times, device, strict=True)]
        return Streams(device, duration, growth, feeds)
