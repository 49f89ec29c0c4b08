"""Run a pipeline's plan with `torch.distributed.pipelining`."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import accumulate, pairwise, starmap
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
        module: a `ModuleDict` of its layers, by their indices in the model. Its `parameters()` are
            for the optimiser, and its `state_dict()` is a part of that of `Sequential(*layers)`.
        schedule: PyTorch's schedule object; `None` if the plan gives this rank no stage.
        is_first: whether it has the first stage, and `is_last`: the last.
    """

    module: Any
    schedule: Any = None
    is_first: bool = False
    is_last: bool = False
    _batches: "_BatchCheck | None" = None

    def step(self, *inputs: Any, target: Any = None) -> Any:
        """Run a whole batch forward and backward, and add to the gradients. Every rank calls it.

        Only the first stage's rank reads `inputs`, and only the last one's `target`. That rank
        gets the mean of the microbatches' losses, whose gradients these are. Others get `None`.

        Raises:
            InputError: on every rank with a stage, before any work, if the microbatches do not
                divide the batch, or if its shapes are not those of the first batch.
        """
        if self._batches is None:
            return None
        read = {"inputs": inputs} if self.is_first else {}
        self._batches.require_fit(read | ({"target": (target,)} if self.is_last else {}))
        losses: list[Any] = []
        inputs, target = inputs if self.is_first else (), target if self.is_last else None
        self.schedule.step(*inputs, target=target, losses=losses, return_outputs=False)
        return sum(loss.detach() for loss in losses) if losses else None


@dataclass
class _BatchCheck:
    """PyTorch sizes its buffers once, by the first microbatch, and gloo aborts on another size."""

    microbatches: int
    device: Any
    group: Any
    first_shapes: dict[str, list[list[int]]] = field(default_factory=dict)

    def require_fit(self, batch: dict[str, tuple[Any, ...]]) -> None:
        """Raise on all ranks or on none, so that no rank waits for one that has given up."""
        torch = import_torch()
        shapes = {
            name: [list(x.shape) if torch.is_tensor(x) else [] for x in values]
            for name, values in batch.items()
        }
        fault = next(filter(None, starmap(self._fault, shapes.items())), None)
        faults = torch.tensor(int(fault is not None), device=self.device)
        torch.distributed.all_reduce(faults, group=self.group)
        if faults:
            raise InputError(fault or "the first or the last stage's rank has refused this batch")
        self.first_shapes = shapes

    def _fault(self, name: str, shapes: list[list[int]]) -> str | None:
        if not (shapes and all(shapes)):
            return f"this rank's {name} must be given, as tensors with a row for each sample"
        if shapes != (first := self.first_shapes.get(name, shapes)):
            return (
                f"the shape of the {name} is {str(shapes)[1:-1]}, but was {str(first)[1:-1]} in "
                "the first batch; pad the batches, or give the DataLoader drop_last=True"
            )
        for rows, *_ in shapes:
            if not rows or rows % self.microbatches:
                parts = f"the plan's {self.microbatches} equal microbatches"
                return f"{counted(rows, 'row')} of the {name} cannot be split into {parts}"
        return None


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
        return PipelineRank(torch.nn.ModuleDict())
    if (size := distributed.get_world_size(group)) != len(used):
        raise InputError(f"the plan has stages for {counted(len(used), 'rank')}, not {size}")
    own = {s: parts[s] for s, (_, j) in enumerate(stages) if j == used[rank]}
    module = torch.nn.ModuleDict({str(i): modules[i] for part in own.values() for i in part})
    module.to(device := torch.device(device))
    make = import_module("torch.distributed.pipelining").PipelineStage
    made = [
        make(_stage_module([modules[i] for i in part]), s, len(stages), device, group=group)
        for s, part in own.items()
    ]
    microbatches = sum(map(len, order)) // (3 * len(stages))
    schedule = _load_table(made, order, microbatches, loss_fn)
    batches = _BatchCheck(microbatches, device, group)
    return PipelineRank(module, schedule, 0 in own, len(stages) - 1 in own, batches)


def _load_table(
    stages: list[Any], order: Sequence[Sequence[object]], microbatches: int, loss_fn: Any
) -> Any:
    """The one use of PyTorch's private parts: 2.13 has no public way to run a given order."""
    runtime = import_module("torch.distributed.pipelining.schedules")._PipelineScheduleRuntime

    def share_of_loss(output: Any, target: Any) -> Any:
        return loss_fn(output, target) / microbatches

    # PyTorch's own scaling would also divide the gradients that earlier batches have left.
    schedule = runtime(stages, microbatches, loss_fn=share_of_loss, scale_grads=False)
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "plan.csv")).write_text(order_to_csv(order))
        schedule._load_csv(str(table))
    return schedule


def _cut(layers: list[Any], stages: Sequence[Stage]) -> list[range]:
    """The indices of each stage's layers."""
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
    return [range(first, end) for first, end in pairwise(cuts)]


def _stage_module(layers: list[Any]) -> Any:
    torch: Any = import_torch()

    def received(x: Any) -> Any:
        # Any layer may work in place, which autograd forbids on a leaf such as a stage's input.
        x = x.clone()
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

    return _with_statistics_restored_once(StageModule(*layers))


def _with_statistics_restored_once(stage: Any) -> Any:
    """PyTorch's first call only finds shapes, on uninitialised memory, which may hold NaN."""
    norms = [each for each in stage.modules() if getattr(each, "track_running_stats", False)]
    saved: list[tuple[Any, Any]] = []

    def save(*_: Any) -> None:
        saved.extend((buffer, buffer.clone()) for norm in norms for buffer in norm.buffers())

    def restore(*_: Any) -> None:
        for buffer, before in saved:
            buffer.data.copy_(before)  # through `data`, since autograd has saved the buffer
        for hook in hooks:
            hook.remove()

    hooks = stage.register_forward_pre_hook(save), stage.register_forward_hook(restore)
    return stage
