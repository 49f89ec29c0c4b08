"""Measure the times and the memory of PyTorch layers, for a pipeline's spec."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from jaxsched.formats.pipeline import FORMAT, read_pipeline
from jaxsched.formats.syntax.quantities import duration, in_bytes
from jaxsched.formats.syntax.values import key_of, whole
from jaxsched.integrations.pytorch import as_tuple, import_torch
from jaxsched.problem import InputError


def profile_layers(
    layers: Iterable[Any],
    inputs: Any,
    *,
    microbatches: int,
    devices: int | Sequence[Mapping[str, Any]],
    transfer: float | str = 0.0,
    loss: Callable[[Any], Any] | None = None,
    optimizer_states: int = 2,
    repeats: int = 5,
) -> dict[str, Any]:
    """A spec for `plan_pipeline` or `json.dump`, in seconds and bytes, measured where the model is.

    The layers' weights, gradients and buffers stay as they were.

    Args:
        layers: modules, each of which takes the tensor or the tuple that the one before returns.
        inputs: one microbatch for the first layer, as a tensor or a tuple.
        devices: their number, or their entries in the spec: `{"speed": 0.6, "memory": "40 GB"}`.
            The device that measures has speed 1.
        transfer: the seconds that a layer's output takes to another device.
        loss: from the last layer's output to the loss. It counts as a part of that layer.
        optimizer_states: the tensors that the optimiser has for each weight; Adam has 2.
        repeats: each time is the median of so many runs, after one to warm up.
    """
    torch, modules, values = import_torch(), list(layers), as_tuple(inputs)
    repeats, copies = whole(repeats, "repeats", 1), 2 + whole(optimizer_states, "optimizer_states")
    entries = []
    for nth, layer in enumerate(modules):
        if not isinstance(layer, torch.nn.Module):
            raise InputError(f"layer {nth} is a {type(layer).__name__}, not a torch.nn.Module")
        if not all(map(torch.is_tensor, values)):
            raise InputError(f"layer {nth} gets other things than tensors, which no rank can send")
        # No gradient is needed for the model's own input.
        values = tuple(x.detach().requires_grad_(nth > 0 and x.is_floating_point()) for x in values)
        then = partial(_loss_of, loss) if loss and nth == len(modules) - 1 else None
        buffers = [buffer.clone() for buffer in layer.buffers()]
        try:
            with torch.enable_grad():
                times = np.median([_times(layer, values, then) for _ in range(repeats + 1)][1:], 0)
                values, held = _activations(layer, values, then)
        finally:
            for buffer, before in zip(layer.buffers(), buffers, strict=False):
                buffer.detach().copy_(before)
        weights = sum(p.nbytes * (copies if p.requires_grad else 1) for p in layer.parameters())
        entries.append(
            {
                "name": type(layer).__name__,
                **dict(zip(("forward", "backward", "weight"), times.tolist(), strict=True)),
                "activations": held,
                "kept": held,  # PyTorch holds on to a stage's autograd graph until W
                "parameters": weights + sum(buffer.nbytes for buffer in buffers),
            }
        )
    listed = [{"speed": 1}] * devices if isinstance(devices, int) else devices
    spec = {
        "format": FORMAT,
        "microbatches": microbatches,
        "transfer": duration(transfer, "transfer"),
        "devices": [_with_bare_memory(each, j) for j, each in enumerate(listed)],
        "layers": entries,
    }
    read_pipeline(spec)  # to refuse a faulty argument here
    return spec


def _with_bare_memory(device: Mapping[str, Any], index: int) -> dict[str, Any]:
    """The layers' amounts are bare numbers of bytes, and a spec may not mix those with units."""
    return {
        key: in_bytes(value, f"devices[{index}].{key}") if key_of(key) == "memory" else value
        for key, value in device.items()
    }


def _loss_of(loss: Callable[[Any], Any], output: Any) -> Any:
    try:
        return loss(output)
    except TypeError as error:
        advice = "give it its target as in loss=lambda output: loss_fn(output, target)"
        raise InputError(f"loss gets only the last layer's output; {advice} ({error})") from error


def _times(layer: Any, inputs: tuple[Any, ...], then: Callable[[Any], Any] | None) -> list[float]:
    """Of F, I and W. The last is what a whole backward pass takes beyond I."""
    torch = import_torch()

    def now() -> float:
        if inputs[0].device.type != "cpu":
            torch.accelerator.synchronize(inputs[0].device)
        return time.perf_counter()

    def gradient_time(leaves: list[Any]) -> float:
        if not (leaves and outputs):
            return 0.0
        began = now()
        torch.autograd.grad(outputs, leaves, gradients, retain_graph=True, allow_unused=True)
        return now() - began

    arguments, began = [x.clone() for x in inputs], now()  # a layer may work in place
    made = then(layer(*arguments)) if then else layer(*arguments)
    forward = now() - began
    outputs = [y for y in as_tuple(made) if torch.is_tensor(y) and y.requires_grad]
    gradients = [torch.ones_like(y) for y in outputs]
    leaves = [x for x in inputs if x.requires_grad]
    weights = [p for p in layer.parameters() if p.requires_grad]
    backward = gradient_time(leaves)
    return [forward, backward, max(gradient_time(leaves + weights) - backward, 0) if weights else 0]


def _activations(
    layer: Any, inputs: tuple[Any, ...], then: Callable[[Any], Any] | None
) -> tuple[tuple[Any, ...], int]:
    """The layer's outputs, and the bytes that a microbatch holds in it until W.

    Those are its outputs, what autograd saves, and the gradients from which W goes on: those of
    the outputs of each module that has weights. Its inputs count as the layer's before.
    """
    torch, arguments = import_torch(), [x.clone() for x in inputs]
    saved: list[Any] = []
    gradients: list[int] = []

    def tensors(values: Any) -> list[Any]:
        return [each for each in as_tuple(values) if torch.is_tensor(each)]

    def storages(values: Iterable[Any]) -> dict[int, int]:
        return {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in values}

    def note_gradients(module: Any, _: Any, outputs: Any) -> None:
        if any(p.requires_grad for p in module.parameters(recurse=False)):
            gradients.extend(y.nbytes for y in tensors(outputs))

    with ExitStack() as hooks:
        for module in layer.modules():
            hooks.enter_context(module.register_forward_hook(note_gradients))
        hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None))
        outputs = layer(*arguments)
        if then:
            then(outputs)
    others = storages([*arguments, *layer.parameters(), *layer.buffers()])
    own = storages([*saved, *tensors(outputs)])
    return as_tuple(outputs), sum(own[key] for key in own.keys() - others) + sum(gradients)
