"""Which outputs of a JAX primitive are views, or can be written over an input, once compiled."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxsched.formats.graphs.dataflow import Tensor
from jaxsched.formats.graphs.jaxpr_costs import ELEMENTWISE, VIEWS, bodies, shape, size

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

_BROADCASTS = frozenset({"broadcast_in_dim", "broadcast_to"})
# Each output of these is the input in the same place. XLA folds a transpose into its readers.
_SAME_MEMORY = VIEWS | _BROADCASTS | {"transpose", "name", "optimization_barrier", "device_put"}
_SAME_MEMORY |= {"sharding_constraint", "layout_constraint", "reshard"}


def made_by(task: str, equation: "JaxprEqn", inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """The outputs of the equation that is `task`. `inputs` has None for a constant or a ref."""
    kind, targets, made = equation.primitive.name, _updated(equation), []
    for i, var in enumerate(equation.outvars):
        which = f"[{i}]" * (len(equation.outvars) > 1)
        dtype, sides = getattr(var.aval, "dtype", ""), ",".join(map(str, shape(var)))
        tensor = Tensor(f"{task}{which} {dtype}[{sides}]", size([var]), task)
        if kind in _SAME_MEMORY:
            tensor.view_of = inputs[i]
        elif kind in ELEMENTWISE:
            pairs = zip(inputs, equation.invars, strict=True)
            tensor.may_replace = [old for old, given in pairs if old and shape(given) == shape(var)]
        elif i in targets and (old := inputs[targets[i]]) and inputs.count(old) == 1:
            tensor.may_replace = [old]
        made.append(tensor)
    return made


def fuses(equation: "JaxprEqn") -> bool:
    """Whether XLA computes a broadcast or a constant as this reads it, without writing it out."""
    kind = equation.primitive.name
    return kind in ELEMENTWISE or kind in _BROADCASTS or kind.startswith(("reduce", "argm"))


def temporaries(equation: "JaxprEqn", is_computed: Sequence[bool]) -> float:
    """The bytes of the inputs that are computed from literals alone, and written out for this."""
    if fuses(equation):
        return 0.0
    targets = set(_updated(equation).values())  # they count as the outputs
    return size(var for i, var in enumerate(equation.invars) if is_computed[i] and i not in targets)


def _updated(equation: "JaxprEqn") -> dict[int, int]:
    """The place of each output that is an update of an input, and the place of that input."""
    kind, places = equation.primitive.name, list(range(len(equation.invars)))
    if kind == "dynamic_update_slice" or kind.startswith("scatter"):
        return {0: 0}
    if kind == "while":
        return dict(enumerate(places[len(places) - len(equation.outvars) :]))
    if kind == "scan":  # its carry comes last of the inputs, and first of the outputs, not stacked
        body = bodies(equation)[0]
        whole = [i for i in places if shape(equation.invars[i]) == shape(body.invars[i])]
        outputs = zip(equation.outvars, body.outvars, strict=True)
        carried = sum(shape(outer) == shape(inner) for outer, inner in outputs)
        return dict(enumerate(whole[len(whole) - carried :]))
    return {}
