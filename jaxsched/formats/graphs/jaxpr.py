"""A JAX function's task graph: its primitives become tasks, and its arrays the data on edges."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from jaxsched.formats.files import FilePath, located
from jaxsched.formats.graphs.build import build, overrides
from jaxsched.formats.graphs.jaxpr_costs import CALLS, bodies, live_equations, operation, size
from jaxsched.formats.graphs.measured import MeasuredTimes, read_measured
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.roofline import DEVICE_LINKS
from jaxsched.formats.platforms.hardware import Devices
from jaxsched.problem import InputError, Problem


class _Array(NamedTuple):
    """A value that depends on the arguments. An argument itself has no producer."""

    producer: str | None
    output: int
    size: float


@dataclass
class _Ref:
    """A mutable array: what was last written to it, and the tasks that have read that."""

    content: _Array | None = None
    readers: list[str] = field(default_factory=list)


_Value = _Array | _Ref | None  # None stands for a constant


def from_jax(
    fn: Callable[..., Any],
    *example_args: Any,
    devices: Devices | None = None,
    bandwidth: ArrayLike | None = None,
    latency: ArrayLike | None = None,
    platform: FilePath | None = None,
    times: MeasuredTimes | None = None,
) -> Problem:
    """Trace `fn(*example_args)`, without running it. The options are those of `load`.

    The arguments may be pytrees of arrays or of `jax.ShapeDtypeStruct`. Nested calls are opened
    up; a scan, a loop, a conditional or a `shard_map` is one task. Ids are as in `dot_general_0`.
    """
    import jax

    parsed = ParsedGraph(getattr(fn, "__name__", ""), DEVICE_LINKS)
    jaxpr = jax.make_jaxpr(fn)(*example_args).jaxpr
    if jaxpr.is_high:  # it has hijax primitives, whose work shows only once they are expanded
        jaxpr = jax.jit(fn).trace(*example_args).lojax.jaxpr.jaxpr
    with located(parsed.name):
        _add_tasks(parsed, jaxpr, list(map(_given, jaxpr.invars)), Counter())
        if not parsed.times:
            raise InputError("the function computes nothing from its arguments")
        options = overrides(devices, bandwidth, latency, platform)
        return build(parsed, options, read_measured(times), origin=parsed.name)


def _add_tasks(
    parsed: ParsedGraph, jaxpr: Any, arguments: Sequence[_Value], counts: Counter[str]
) -> list[_Value]:
    """Add the tasks of a jaxpr, and return its results."""
    values: dict[int, _Value] = {id(var): _given(var) for var in jaxpr.constvars if _is_ref(var)}
    values.update(zip(map(id, jaxpr.invars), arguments, strict=True))
    for equation in live_equations(jaxpr):
        kind, inputs = equation.primitive.name, [values.get(id(var)) for var in equation.invars]
        arrays = [value.content if isinstance(value, _Ref) else value for value in inputs]
        results: Sequence[_Value]
        if kind in CALLS:
            results = _add_tasks(parsed, bodies(equation)[0], inputs, counts)
        elif kind in ("new_ref", "empty_ref"):
            results = [_Ref(arrays[0] if arrays else None)]
        elif kind == "freeze":
            results = arrays
        elif any(arrays):
            task = f"{kind}_{counts[kind]}"
            counts[kind] += 1
            distinct = dict.fromkeys(filter(None, arrays))
            tensors = [(array.producer, array.size) for array in distinct if array.producer]
            tensors += [(reader, 0.0) for reader in _use_refs(task, equation, inputs)]
            parsed.add_operation(task, operation(equation, parsed), tensors, "the trace")
            results = [_Array(task, i, size([var])) for i, var in enumerate(equation.outvars)]
        else:
            continue
        values.update(zip(map(id, equation.outvars), results, strict=True))
    return [values.get(id(var)) for var in jaxpr.outvars]


def _use_refs(task: str, equation: Any, inputs: Sequence[_Value]) -> list[str]:
    """Record what the task does to its refs, and return the readers that a write must wait for."""
    changes = [e for e in equation.effects if type(e).__name__ in ("WriteEffect", "AccumEffect")]
    written, readers = {id(effect.input) for effect in changes}, []
    for place, (var, ref) in enumerate(zip(equation.invars, inputs, strict=True)):
        if isinstance(ref, _Ref) and id(var) in written:
            readers += ref.readers
            ref.content, ref.readers = _Array(task, -1 - place, size([var])), []
        elif isinstance(ref, _Ref):
            ref.readers.append(task)
    return [reader for reader in readers if reader != task]


def _given(var: Any) -> _Value:
    argument = _Array(None, 0, 0.0)
    return _Ref(argument) if _is_ref(var) else argument


def _is_ref(var: Any) -> bool:
    from jax.ref import AbstractRef

    return isinstance(var.aval, AbstractRef)
