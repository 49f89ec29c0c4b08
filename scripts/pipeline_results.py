#!/usr/bin/env python
"""Time a plan and PyTorch's own 1F1B on gloo ranks over loopback, with layers that sleep."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
import tyro
from torch import distributed, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import jaxsched
from jaxsched.formats.pipeline import read_pipeline
from jaxsched.solvers.pipeline.cuts import even_cut

TOLERANCE = 0.1


@dataclass
class Options:
    """Exits 1 unless the plan is within 10% of its prediction, and faster than 1F1B."""

    ranks: int = 4
    microbatches: int = 8
    unit: float = 0.05
    """The seconds of a plain layer's forward step."""
    repeats: int = 3


class Pause(torch.autograd.Function):
    """The identity, whose gradient takes time."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, seconds: float) -> torch.Tensor:
        context.seconds = seconds
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        time.sleep(context.seconds)
        return gradient, None


class Sleeper(nn.Module):
    """A layer that takes the given seconds for F, I and W."""

    def __init__(self, *seconds: float) -> None:
        super().__init__()
        self.seconds, self.weight = seconds, nn.Parameter(torch.ones(8))

    def forward(self, value: torch.Tensor) -> torch.Tensor:
        time.sleep(self.seconds[0])
        return Pause.apply(value, self.seconds[1]) * Pause.apply(self.weight, self.seconds[2])


def model(options: Options) -> list[Sleeper]:
    """Four layers for each rank, of which every third is heavier, and a heavy head."""
    sizes = [options.unit * (1.5 if i % 3 == 2 else 1) for i in range(4 * options.ranks)]
    return [*(Sleeper(size, size, 0.65 * size) for size in sizes), Sleeper(*[3 * options.unit] * 3)]


def seconds_of(step: Callable[[], Any], repeats: int) -> float:
    """The median, after a first step in which the ranks tell each other their shapes."""
    times = []
    for _ in range(repeats + 1):
        distributed.barrier()
        began = time.perf_counter()
        step()
        distributed.barrier()
        times.append(time.perf_counter() - began)
    return median(times[1:])


def run_rank(rank: int, options: Options, folder: str, cut: list[int], results: Any) -> None:
    store = f"file://{folder}/store"
    distributed.init_process_group("gloo", store, rank=rank, world_size=options.ranks)
    layers, batch, loss = model(options), torch.ones(options.microbatches, 8), nn.MSELoss()
    ours = jaxsched.torch_pipeline(layers, Path(folder, "plan.json"), loss)
    own = nn.Sequential(*(layer for layer, j in zip(layers, cut, strict=True) if j == rank))
    stage = PipelineStage(own, rank, options.ranks, torch.device("cpu"))
    theirs, inputs = Schedule1F1B(stage, options.microbatches, loss), [batch] * stage.is_first
    steps = lambda: ours.step(batch, target=batch), lambda: theirs.step(*inputs, target=batch)
    measured = [seconds_of(step, options.repeats) for step in steps]
    if not rank:
        results.put(measured)
    distributed.destroy_process_group()


def main(options: Options) -> int:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    sizes = {"microbatches": options.microbatches, "devices": options.ranks, "transfer": "1 ms"}
    spec = jaxsched.profile_layers(model(options), torch.ones(1, 8), repeats=3, **sizes)
    memory = max(jaxsched.plan_pipeline(spec, seconds=0).baselines["1F1B"].peaks)
    spec["devices"] = [{"memory": memory}] * options.ranks
    plan = jaxsched.plan_pipeline(spec, iterations=2000)
    cut = even_cut(read_pipeline(spec), range(options.ranks)).owners
    results = torch.multiprocessing.get_context("fork").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        jaxsched.save_pipeline_plan(plan, Path(folder, "plan.json"))
        arguments = options, folder, cut, results
        torch.multiprocessing.start_processes(
            run_rank, arguments, options.ranks, start_method="fork"
        )
    ours, theirs = results.get()
    print("| Schedule | Predicted, s | Measured, s | Off by |\n|---|---|---|---|")
    for name, predicted, measured in (
        (f"The plan, with {len(plan.stages)} stages", plan.makespan, ours),
        ("PyTorch's `Schedule1F1B`", plan.baselines["1F1B"].makespan, theirs),
    ):
        print(f"| {name} | {predicted:.2f} | {measured:.2f} | {measured / predicted - 1:+.1%} |")
    return 0 if abs(ours / plan.makespan - 1) <= TOLERANCE and ours < theirs else 1


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options)))
