"""What the operators in a `.pt2` file cost, and which are views, told from their names alone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxsched.formats.graphs.pytorch.kernels import Value
from jaxsched.formats.graphs.roofline import einsum_flops

_VIEWS = """
    _unsafe_view alias as_strided broadcast_to chunk detach diagonal expand expand_as imag mT
    moveaxis movedim narrow numpy_T permute real select slice split split_with_sizes squeeze
    swapaxes swapdims t tensor_split transpose unbind unflatten unfold unsqueeze view view_as
    view_as_complex view_as_real
"""
VIEWS = frozenset(_VIEWS.split())
_VIEWS_IF_POSSIBLE = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as"})
# The input whose last axis a product sums over.
_PRODUCTS = dict.fromkeys(
    ("linear", "matmul", "mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm"), 0
)
_PRODUCTS |= dict.fromkeys(("addmm", "addmv", "baddbmm"), 1)


def is_view(kind: str, options: Mapping[str, Any], first: Value, output: Value) -> bool:
    """Whether an operator of ATen returns its `first` input's storage, and writes nothing."""
    if kind in _VIEWS_IF_POSSIBLE:  # a copy would be dense
        return _is_dense(first) or not _is_dense(output)
    if kind in ("to", "type_as"):
        return first.dtype == output.dtype and not options.get("copy")
    if "dropout" in kind and "train" in options:
        return not (options["train"] and options["p"])
    return kind.removesuffix("_") in VIEWS


def flops(
    kind: str, options: Mapping[str, Any], inputs: Sequence[Value], output: Value
) -> float | None:
    """Two for each multiply-add. None for an operator that has no formula."""
    shapes, results = [value.shape for value in inputs], math.prod(output.shape)
    if kind in _PRODUCTS:
        return 2 * results * math.prod(shapes[_PRODUCTS[kind]][-1:])
    if kind.startswith("conv_transpose") or (kind == "convolution" and options["transposed"]):
        return 2 * math.prod(shapes[0]) * math.prod(shapes[1][1:])
    if kind in ("conv1d", "conv2d", "conv3d", "convolution"):
        return 2 * results * math.prod(shapes[1][1:])
    if "scaled_dot_product" in kind and "backward" not in kind:
        return 2 * (math.prod(shapes[0]) + results) * shapes[1][-2]
    if kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):  # each token meets each matrix once
        matrices = (shape for shape in shapes[1:] if len(shape) == 2)
        return 2 * math.prod(shapes[0][:-1]) * sum(map(math.prod, matrices))
    return einsum_flops(options["equation"], shapes) if kind == "einsum" else None


def _is_dense(value: Value) -> bool:
    """Whether its elements lie one after another, with the last axis running fastest."""
    strides, sides = value.strides, enumerate(value.shape)
    return all(side == 1 or strides[i] == math.prod(value.shape[i + 1 :]) for i, side in sides)
