"""Run a pipeline's plan with `torch.distributed.pipelining`."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from jaxsched.formats.files import FilePath
from jaxsched.formats.pipeline import order_to_csv, read_plan
from jaxsched.integrations.pytorch import as_tuple, import_torch
from jaxsched.problem.errors import InputError, counted
from jaxsched.problem.pipeline import PipelinePlan, Stage


@dataclass(frozen=True)
class PipelineRank:
    """One process's part of a pipeline.

    Attributes:
        module: a `ModuleList` of its stages, whose `parameters()` are for the optimiser.
        schedule: PyTorch's schedule object; `None` if the plan gives this rank no stage.
        is_first: whether it has the first stage, and `is_last`: the last.
    """

    module: Any
    schedule: Any
    is_first: bool
    is_last: bool

    def step(self, *inputs: Any, target: Any = None) -> Any:
        """Run a whole batch forward and backward. Every rank calls it, after zeroing its gradients.

        Only the first stage's rank reads `inputs`, and only the last one's `target`. That rank
        gets the mean of the microbatches' losses, whose gradients these are. Others get `None`.
        """
        losses: list[Any] = []
        if self.schedule:
            inputs, target = inputs if self.is_first else (), target if self.is_last else None
            self.schedule.step(*inputs, target=target, losses=losses, return_outputs=False)
        return sum(loss.detach() for loss in losses) / len(losses) if losses else None


def torch_pipeline(
    layers: Iterable[Any],
    plan: PipelinePlan | FilePath,
    loss_fn: Callable[[Any, Any], Any],
    *,
    device: Any = "cpu",
    group: Any = None,
) -> PipelineRank:
    """This process's stages of a model, with the plan loaded. Every rank calls it.

    Args:
        layers: all the model's layers, as in the spec. This rank's are moved to `device`.
        plan: a plan or its `.json` file, the same on every rank.
        loss_fn: from a microbatch's output and target to its loss.
        group: a process group with a rank for each device that has a stage. By default, process
            `j` is device `j`.
    """
    torch, modules = import_torch(), list(layers)
    stages, order = (plan.stages, plan.order) if isinstance(plan, PipelinePlan) else read_plan(plan)
    distributed = torch.distributed
    if not distributed.is_initialized():
        raise InputError("call torch.distributed.init_process_group first, in each process")
    parts, used = _cut(modules, stages), [j for j, row in enumerate(order) if row]
    if group is None and len(used) < len(order) == distributed.get_world_size():
        group = distributed.new_group(used)  # PyTorch refuses a rank with no stage
    if (rank := distributed.get_rank(group)) < 0:
        return PipelineRank(torch.nn.ModuleList(), None, False, False)
    if (size := distributed.get_world_size(group)) != len(used):
        raise InputError(f"the plan has stages for {counted(len(used), 'rank')}, not {size}")
    own = {s: _stage_module(parts[s]) for s, (_, j) in enumerate(stages) if j == used[rank]}
    module = torch.nn.ModuleList(own.values()).to(device)
    make = import_module("torch.distributed.pipelining").PipelineStage
    made = [
        make(each, s, len(stages), torch.device(device), group=group) for s, each in own.items()
    ]
    schedule = _load_table(made, order, loss_fn)
    return PipelineRank(module, schedule, 0 in own, len(stages) - 1 in own)


def _load_table(stages: list[Any], order: Sequence[Sequence[object]], loss_fn: Any) -> Any:
    """The one use of PyTorch's private parts: 2.13 has no public way to run a given order."""
    runtime = import_module("torch.distributed.pipelining.schedules")._PipelineScheduleRuntime
    microbatches = sum(map(len, order)) // (3 * stages[0].num_stages)
    schedule = runtime(stages, microbatches, loss_fn=loss_fn)
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "plan.csv")).write_text(order_to_csv(order))
        schedule._load_csv(str(table))
    return schedule


def _cut(layers: list[Any], stages: Sequence[Stage]) -> list[list[Any]]:
    """Each stage's layers."""
    cuts = list(accumulate((stage.layers for stage in stages), initial=0))
    if cuts[-1] != len(layers):
        raise InputError(f"the plan is for {counted(cuts[-1], 'layer')}, not {len(layers)}")
    owners = [stage.device for stage in stages for _ in range(stage.layers)]
    first_user: dict[Any, int] = {}
    for nth, layer in enumerate(layers):
        for name, weight in layer.named_parameters():
            if owners[other := first_user.setdefault(weight, nth)] != owners[nth]:
                raise InputError(
                    f"layers {other} and {nth} share the weight {name!r}, but are on different "
                    "ranks, each of which would get a part of its gradient; give each a copy"
                )
    return [layers[first:end] for first, end in pairwise(cuts)]


def _stage_module(layers: list[Any]) -> Any:
    torch: Any = import_torch()

    def received(x: Any) -> Any:
        # A stage's input is one of autograd's leaves, which must not be changed in place.
        x = x.clone() if getattr(layers[0], "inplace", False) else x.view_as(x)
        if x.requires_grad:
            x.register_hook(
                lambda gradient: gradient if gradient is None else gradient.contiguous()
            )
        return x

    class StageModule(torch.nn.Sequential):
        """Layers that may be cut anywhere. Only contiguous tensors and gradients can be sent."""

        def forward(self, *values: Any) -> Any:
            values = tuple(map(received, values))
            for layer in self:
                values = as_tuple(layer(*values))
            # These are copies, because PyTorch's I fails on an output that is a view.
            values = tuple(y.clone(memory_format=torch.contiguous_format) for y in values)
            return values[0] if len(values) == 1 else values

    return StageModule(*layers)
