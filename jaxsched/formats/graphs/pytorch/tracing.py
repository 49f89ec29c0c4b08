"""Export a module, run that graph on tensors that have no data, and record each kernel.

An exported graph has no backward pass, and does not show what autograd saves for one. Running it
shows both, and which tensors share a storage.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode  # documented, but it has no other home
from torch.utils.flop_counter import FlopCounterMode

from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.pytorch.kernels import Kernels, Value
from jaxsched.problem import InputError


def trace(module: torch.nn.Module, inputs: tuple, backward: bool) -> ParsedGraph:
    """The kernels of `module(*inputs)`, and of its backward pass if asked."""
    if not isinstance(module, torch.nn.Module):
        raise InputError("this is no torch.nn.Module; wrap a function in one, or load a .pt2 file")
    recorder = _Recorder(Kernels(type(module).__name__))
    # PyTorch logs a traceback for an operator that fails, and then raises the same error.
    log = logging.getLogger("torch._subclasses.fake_tensor")
    log.addFilter(no_tracebacks := lambda record: not record.exc_info)
    try:
        # oneDNN's recurrent layers are single kernels whose FLOPs PyTorch does not count.
        with torch.inference_mode(False), torch.backends.mkldnn.flags(False, allow_tf32=None):
            outputs = _run(torch.export.export(module, inputs), recorder, backward)
    except InputError:
        raise
    except Exception as error:  # the module's own code runs here, and may raise anything
        cause = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
        raise InputError(f"PyTorch cannot trace it on these inputs: {cause}") from error
    finally:
        log.removeFilter(no_tracebacks)
    return recorder.kernels.finish(recorder.values(outputs))


def _run(program: torch.export.ExportedProgram, recorder: "_Recorder", backward: bool) -> list:
    """The program's outputs, and its gradients if asked."""
    arguments = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    if not (given := _tensors(arguments)):
        raise InputError("it has no tensors among its inputs and weights")
    for spec, argument in zip(program.graph_signature.input_specs, arguments, strict=True):
        for value in recorder.values(argument):
            recorder.kernels.give(spec.target or spec.arg.name, value)
    with given[0].fake_mode, recorder, torch.set_grad_enabled(backward):
        outputs = _tensors(_Interpreter(program.graph_module, recorder).run(*arguments))
        if not backward:
            return outputs
        ends = [tensor for tensor in outputs if tensor.requires_grad]
        if not ends:
            raise InputError("there is no backward pass, since no output requires a gradient")
        ends = [tensor for tensor in ends if not tensor.dim()][:1] or ends
        recorder.scope = ""
        seeds = [torch.ones_like(tensor) for tensor in ends]
        leaves = [tensor for tensor in given if tensor.requires_grad]
        return [*outputs, *torch.autograd.grad(ends, leaves, seeds, allow_unused=True)]


class _Recorder(TorchDispatchMode):
    """Sees each operator below autograd, and hands those that write something to `kernels`."""

    supports_higher_order_operators = True

    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self.kernels, self.scope = kernels, ""
        self._formulas = FlopCounterMode(display=False).flop_registry

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result, packet = func(*args, **kwargs), getattr(func, "overloadpacket", func)
        inputs, outputs = self.values((args, kwargs)), self.values(result)
        known = {value.storage for value in inputs}
        outputs = [value for value in outputs if value.storage not in known]
        if outputs := outputs + self.values(_changed(func, args, kwargs)):
            formula = self._formulas.get(packet)
            flops = formula(*args, **kwargs, out_val=result) if formula else None
            operator = f"{func.namespace}.{packet.__name__}"
            self.kernels.add(self.scope, operator, inputs, outputs, flops, "the trace")
        return result

    def values(self, nested: object) -> list[Value]:
        """The tensors anywhere in lists, tuples and dicts."""
        values = []
        for tensor in _tensors(nested):
            if not all(isinstance(side, int) for side in tensor.shape):
                place = f" in {self.scope!r}" if self.scope else ""
                raise InputError(f"the shape of a tensor{place} depends on the data")
            storage, dtype = tensor.untyped_storage(), str(tensor.dtype).removeprefix("torch.")
            layout = str(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
            values.append(Value(storage, *layout, dtype, tensor.itemsize, storage.nbytes()))
        return values


class _Interpreter(torch.fx.Interpreter):
    """Tells the recorder which module each node belongs to, and each step of its gradient."""

    def __init__(
        self, graph: torch.fx.GraphModule, recorder: _Recorder, hooked: set | None = None
    ) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self._recorder, self._hooked = recorder, set() if hooked is None else hooked

    def run_node(self, node: torch.fx.Node) -> Any:
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        first, *inner = (paths[-1] if paths else "").split(".")
        self._recorder.scope = "/".join([first, *inner])
        result = super().run_node(node)
        hook = self._entering("/".join([first and f"backward({first})", *inner]))
        steps = [tensor.grad_fn for tensor in _tensors(result)]
        while steps:
            if (step := steps.pop()) is not None and step not in self._hooked:
                self._hooked.add(step)
                step.register_prehook(hook)
                steps += [earlier for earlier, _ in step.next_functions]
        return result

    def call_function(self, target: Any, args: tuple, kwargs: dict) -> Any:
        if target is torch.ops.aten.scaled_dot_product_attention.default and args[0].dim() == 4:
            return _fused_attention(*args, **kwargs)
        if target is torch.ops.aten.dropout.default and 0 < args[1] < 1 and args[2]:
            return torch.native_dropout(*args)[0]  # as on a GPU: one kernel, and a mask of bytes
        if getattr(target, "__name__", "").startswith("wrap_with"):  # no_grad or autocast
            args = tuple(self._opened(argument) for argument in args)
        return super().call_function(target, args, kwargs)

    def _opened(self, argument: object) -> object:
        if isinstance(argument, torch.fx.GraphModule):
            return _Interpreter(argument, self._recorder, self._hooked).run
        return argument

    def _entering(self, scope: str) -> Callable[[Any], None]:
        return lambda _: setattr(self._recorder, "scope", scope)


def _fused_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **_: object,
) -> torch.Tensor:
    """Attention as a GPU runs it. Traced on other devices, it may write out all its scores."""
    if (groups := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype).expand(*query.shape[:-1], key.shape[-2])
    # Under autocast the projections have the lower precision, and a rotated query or key may not.
    query, key = query.to(value.dtype), key.to(value.dtype)
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, attn_mask, torch.is_grad_enabled(), dropout_p, is_causal)[0]


def _changed(func: Any, args: tuple, kwargs: dict) -> list:
    """The arguments whose elements an operator writes, which only its schema tells."""
    if not hasattr(func, "_schema") or torch.Tag.inplace_view in func.tags:
        return []
    formal = func._schema.arguments
    given = dict(zip((each.name for each in formal), args, strict=False)) | kwargs
    return [given.get(each.name) for each in formal if each.is_write]


def _tensors(nested: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
