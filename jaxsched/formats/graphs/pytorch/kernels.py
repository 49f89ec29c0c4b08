"""PyTorch's operators as tasks. Views are none, and a write in place waits for earlier reads."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from jaxsched.formats.graphs.dataflow import Dataflow, Tensor
from jaxsched.formats.graphs.parsed import Operation, ParsedGraph
from jaxsched.formats.graphs.roofline import DEVICE_LINKS
from jaxsched.problem import InputError

_ELEMENTWISE = """
    _to_copy abs acos add addcdiv addcmul asin atan atan2 bitwise_and bitwise_not bitwise_or
    bitwise_xor ceil celu clamp clamp_max clamp_min clip clone cos cosh div dropout elu elu_backward
    eq erf erfc exp exp2 expm1 floor fmod ge gelu gelu_backward gt hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh hardtanh_backward le leaky_relu leaky_relu_backward lerp
    log log10 log1p log2 logical_and logical_not logical_or logit lt masked_fill maximum minimum
    mish mish_backward mul nan_to_num native_dropout native_dropout_backward ne neg pow reciprocal
    relu relu6 remainder round rsqrt rsub selu sigmoid sigmoid_backward sign silu silu_backward sin
    sinh softplus softplus_backward sqrt square sub tan tanh tanh_backward threshold
    threshold_backward to type_as where
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_UPDATES = re.compile(
    "copy|index_(put|copy|add|fill)|scatter(_add|_reduce)?|(slice|select)_scatter"
)
_SELECTIONS = frozenset({"embedding", "gather", "index", "index_select"})
# The operators of ATen that take more than a few steps for each element.
_COSTLY = re.compile(
    "linalg|fft|conv|mm$|matmul|linear$|dot$|attention|transformer|rnn|lstm|gru|dist|solve|svd"
    "|cholesky|inverse|sort|topk|ctc"
)


class Value(NamedTuple):
    """A tensor as PyTorch has it: a way to look at a storage.

    Attributes:
        offset: where it begins in the storage, as text, since that may be symbolic.
        stored: the bytes of the whole storage.
    """

    storage: Hashable
    offset: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    stored: int

    @property
    def layout(self) -> list[tuple[int, int]]:
        """The length and the stride of each axis that has several elements."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]

    @property
    def size(self) -> float:
        """Its own bytes. An expanded tensor has no more than its storage."""
        return float(min(math.prod(self.shape) * self.itemsize, self.stored))


class Kernels:
    """Takes a model's calls of operators in the program's order, and makes a graph of them."""

    def __init__(self, name: str = "") -> None:
        self.parsed = ParsedGraph(name, DEVICE_LINKS)
        self._flow = Dataflow(self.parsed)
        self._kinds: Counter[str] = Counter()
        self._contents: dict[Hashable, Tensor] = {}
        self._readers: dict[Hashable, list[str]] = defaultdict(list)

    def give(self, name: str, value: Value) -> Tensor:
        """Name a weight or an input, unless its storage is known. Return what that holds now."""
        return self._contents.setdefault(value.storage, Tensor(name, float(value.stored)))

    def add(
        self,
        scope: str,
        operator: str,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        flops: float | None,
        place: str,
    ) -> None:
        """Add a call of an operator such as `aten.mm` as a task.

        Args:
            scope: as in `layers/0`.
            outputs: what it writes. One whose storage is known is written in place.
            flops: None if no formula is known.
        """
        library, _, kind = operator.partition(".")
        task = f"{scope}/{kind}_{self._kinds[kind]}".lstrip("/")
        self._kinds[kind] += 1
        reads, makes, after = {value: self._view(value) for value in inputs}, [], []
        replaceable = inputs if kind in ELEMENTWISE else inputs[: bool(_UPDATES.fullmatch(kind))]
        for i, value in enumerate(outputs):
            which, sides = f"[{i}]" * (len(outputs) > 1), ",".join(map(str, value.shape))
            tensor = Tensor(f"{task}{which} {value.dtype}[{sides}]", float(value.stored), task)
            tensor.view_of = self._contents.get(value.storage)
            if library == "aten":
                alike = (old for old in replaceable if old.layout == value.layout)
                tensor.may_replace = [reads[old] for old in alike]
            after += self._readers.pop(value.storage, [])
            self._contents[value.storage] = tensor
            makes.append(tensor)
        for value in reads:
            self._readers[value.storage].append(task)
        cost = _operation(library, kind, list(reads), outputs, flops)
        self._flow.add(task, cost, reads.values(), makes, place, after=after)

    def finish(self, outputs: Sequence[Value]) -> ParsedGraph:
        """The graph of a model that returns `outputs`."""
        if not self.parsed.times:
            raise InputError("the model computes nothing")
        self._flow.finish([self._view(value) for value in outputs])
        return self.parsed

    def _view(self, value: Value) -> Tensor:
        whole = self.give(f"constant_{len(self._contents)}", value)
        return Tensor(whole.name, min(value.size, whole.size), whole.producer, view_of=whole)


def _operation(
    library: str, kind: str, inputs: Sequence[Value], outputs: Sequence[Value], flops: float | None
) -> Operation:
    written = sum(value.size for value in outputs)
    if kind in _SELECTIONS:  # they read only what they return
        return Operation(kind, 0.0, 2 * written)
    guessed = flops is None and (library != "aten" or bool(_COSTLY.search(kind)))
    if flops is None:
        flops = max(math.prod(value.shape) for value in (*inputs, *outputs))
    return Operation(kind, float(flops), written + sum(value.size for value in inputs), guessed)
