"""A JAX function's task graph: its primitives become tasks, and its arrays the data on edges."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxsched.formats.files import FilePath, located
from jaxsched.formats.graphs.build import build, overrides
from jaxsched.formats.graphs.dataflow import Dataflow, Tensor
from jaxsched.formats.graphs.jaxpr_costs import CALLS, bodies, live_equations, operation, size
from jaxsched.formats.graphs.jaxpr_tensors import fuses, made_by, temporaries
from jaxsched.formats.graphs.measured import MeasuredTimes, read_measured
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.roofline import DEVICE_LINKS
from jaxsched.formats.platforms.capacity import Capacity
from jaxsched.formats.platforms.hardware import Devices
from jaxsched.problem import InputError, Problem

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Var


_CHANGES = "WriteEffect", "AccumEffect"  # the effects by which an equation changes a ref


@dataclass
class _Ref:
    """A mutable array: what was last written to it, and the tasks that have read that."""

    content: Tensor | None = None
    is_given: bool = False
    readers: list[str] = field(default_factory=list)


class _Constant(NamedTuple):
    """A value that is computed from no argument, and the captured arrays that it comes from."""

    weights: tuple[Tensor, ...]


@dataclass
class _Trace:
    """The tasks so far, how many there are of each kind, and the arrays that were captured."""

    flow: Dataflow
    kinds: Counter[str] = field(default_factory=Counter)
    captured: dict[int, Tensor] = field(default_factory=dict)

    def capture(self, var: "Var", array: object) -> _Ref | _Constant:
        weight = Tensor(f"constant_{len(self.captured)}", size([var]))
        weight = self.captured.setdefault(id(array), weight)
        return _Ref(weight, is_given=True) if _is_ref(var) else _Constant((weight,))


_Value = Tensor | _Ref | _Constant | None  # None stands for a literal


def from_jax(
    fn: Callable[..., object],
    *example_args: object,
    devices: Devices | None = None,
    bandwidth: ArrayLike | None = None,
    latency: ArrayLike | None = None,
    platform: FilePath | None = None,
    times: MeasuredTimes | None = None,
    capacity: Capacity | None = None,
    weights: Sequence[int] | None = None,
) -> Problem:
    """Trace `fn(*example_args)`, without running it. The options are those of `load`.

    The arguments may be pytrees of arrays or of `jax.ShapeDtypeStruct`. Nested calls are opened
    up; a scan, a loop, a conditional or a `shard_map` is one task. Ids are as in `dot_general_0`,
    after any `jax.named_scope`s: `encoder/layer0/dot_general_0`. The arrays that tasks make are
    the problem's results, with names such as `encoder/layer0/dot_general_0 float32[8,512]`.

    Args:
        weights: the positions of the arguments that tasks keep in memory; by default all.
            They also keep the arrays that `fn` has captured. Any other argument takes room
            only while a task reads it.
    """
    import jax

    parsed = ParsedGraph(getattr(fn, "__name__", ""), DEVICE_LINKS)
    closed, flow = jax.make_jaxpr(fn)(*example_args), Dataflow(parsed)
    if closed.jaxpr.is_high:  # the work of hijax primitives shows only once they are expanded
        closed = jax.jit(fn).trace(*example_args).lojax.jaxpr
    with located(parsed.name):
        arguments = _arguments(closed.jaxpr.invars, example_args, weights)
        flow.finish(_tensors(_add_tasks(_Trace(flow), closed.jaxpr, closed.consts, arguments)))
        if not parsed.times:
            raise InputError("the function computes nothing from its arguments")
        options = overrides(devices, bandwidth, latency, platform, capacity)
        return build(parsed, options, read_measured(times), origin=parsed.name)


def _arguments(variables: list["Var"], args: tuple, weights: Sequence[int] | None) -> list[_Value]:
    """One array that is passed twice, as a tied weight is, is kept once."""
    from jax.tree_util import keystr, tree_leaves_with_path

    kept = range(len(args)) if weights is None else np.ravel(weights).tolist()
    if strays := [position for position in kept if position not in range(len(args))]:
        raise InputError(f"weights names argument {strays[0]!r}; they are 0 to {len(args) - 1}")
    leaves = tree_leaves_with_path(args)
    if len(leaves) != len(variables):  # a hijax type has expanded into several arrays
        if weights is not None:
            raise InputError("weights cannot choose among arguments of hijax types")
        return [_given(var, Tensor(f"array_{i}", size([var]))) for i, var in enumerate(variables)]
    known: dict[int, Tensor] = {}
    values = []
    for var, (path, leaf) in zip(variables, leaves, strict=True):
        tensor = Tensor(f"args{keystr(path)}", size([var]), kept=False)
        if hasattr(leaf, "nbytes"):  # one `ShapeDtypeStruct` may stand for many arrays
            tensor = known.setdefault(id(leaf), tensor)
        tensor.kept |= path[0].idx in kept
        values.append(_given(var, tensor))
    return values


def _add_tasks(
    trace: _Trace,
    jaxpr: "Jaxpr",
    captured: Sequence[object],
    arguments: Sequence[_Value],
    around: tuple[Any, ...] = (),
) -> list[_Value]:
    """Add the tasks of a jaxpr, and return its results. `around` is its caller's name stack."""
    values: dict[int, _Value] = {
        id(var): trace.capture(var, array)
        for var, array in zip(jaxpr.constvars, captured or jaxpr.constvars, strict=True)
    }
    values.update(zip(map(id, jaxpr.invars), arguments, strict=True))
    for equation in live_equations(jaxpr):
        kind, inputs = equation.primitive.name, [values.get(id(var)) for var in equation.invars]
        arrays = [value.content if isinstance(value, _Ref) else value for value in inputs]
        names = (*around, *equation.source_info.name_stack.stack)
        results: Sequence[_Value]
        if kind in CALLS:
            called = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
            consts = getattr(called, "consts", ())
            results = _add_tasks(trace, bodies(equation)[0], consts, inputs, names)
        elif kind in ("new_ref", "empty_ref"):
            results = [_Ref(next(iter(_tensors(arrays)), None))]
        elif kind == "freeze":
            results = arrays
        elif _tensors(arrays):
            task = "/".join([*_scopes(names), f"{kind}_{trace.kinds[kind]}"])
            trace.kinds[kind] += 1
            results = _add_task(trace.flow, task, equation, inputs, arrays)
        else:
            results = [_Constant(_weights(arrays))] * len(equation.outvars)
        values.update(zip(map(id, equation.outvars), results, strict=True))
    return [values.get(id(var)) for var in jaxpr.outvars]


def _add_task(
    flow: Dataflow,
    task: str,
    equation: "JaxprEqn",
    inputs: Sequence[_Value],
    arrays: Sequence[_Value],
) -> list[Tensor]:
    """Return the equation's outputs. `arrays` are its `inputs`, with each ref's content."""
    cost = operation(equation, flow.parsed)
    made = made_by(task, equation, [each if isinstance(each, Tensor) else None for each in inputs])
    written, readers = _use_refs(task, equation, inputs)
    workspace = temporaries(equation, [each == _Constant(()) for each in inputs])
    if cost.branches:
        workspace += max(map(_workspace, bodies(equation)))
    reads, makes = [*_tensors(arrays), *_weights(arrays)], [*made, *written]
    fused = fuses(equation)
    flow.add(task, cost, reads, makes, "the trace", after=readers, fuses=fused, workspace=workspace)
    return made


def _workspace(body: "Jaxpr") -> float:
    """The most bytes that the arrays inside a loop or a branch take at once."""
    flow = Dataflow(ParsedGraph())
    arguments = [_given(var, Tensor("an argument", size([var]))) for var in body.invars]
    return flow.workspace(_tensors(_add_tasks(_Trace(flow), body, (), arguments)))


def _tensors(values: Sequence[_Value]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _weights(values: Sequence[_Value]) -> tuple[Tensor, ...]:
    constants = (value for value in values if isinstance(value, _Constant))
    return tuple(dict.fromkeys(weight for value in constants for weight in value.weights))


def _scopes(names: Sequence[Any]) -> list[str]:
    """The user's scopes. Of the transformations, only that of a backward pass shows."""
    scopes, backward = [], False
    for entry in names:
        if type(entry).__name__ == "Transform":
            backward |= entry.name == "transpose"
        elif "->" not in entry.name and entry.name != "rematted_computation":  # JAX's own
            first, *inner = entry.name.split("/")
            scopes += [f"transpose({first})" if backward else first, *inner]
            backward = False
    return scopes


def _use_refs(
    task: str, equation: "JaxprEqn", inputs: Sequence[_Value]
) -> tuple[list[Tensor], list[str]]:
    """Record what the task does to its refs: what it writes, and the readers that it waits for."""
    changes: list[Any] = [e for e in equation.effects if type(e).__name__ in _CHANGES]
    changed, written, readers = {id(effect.input) for effect in changes}, [], []
    for place, (var, ref) in enumerate(zip(equation.invars, inputs, strict=True)):
        if isinstance(ref, _Ref) and id(var) in changed:
            content = Tensor(f"{task} ref {place}", size([var]), task)
            # A new ref begins as a copy of an array, which saves no room while others read that.
            content.view_of = ref.content if ref.is_given else None
            content.may_replace = _tensors([ref.content])
            written.append(content)
            readers += ref.readers
            ref.content, ref.readers = content, []
        elif isinstance(ref, _Ref):
            ref.readers.append(task)
    return written, [reader for reader in readers if reader != task]


def _given(var: "Var", tensor: Tensor) -> _Value:
    return _Ref(tensor, is_given=True) if _is_ref(var) else tensor


def _is_ref(var: "Var") -> bool:
    from jax.ref import AbstractRef

    return isinstance(var.aval, AbstractRef)
