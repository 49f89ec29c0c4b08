"""What one JAX primitive costs, in FLOPs and bytes."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jaxsched.formats.graphs.parsed import Operation, ParsedGraph

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

# Primitives that run their first jaxpr once, on their own arguments.
CALLS = frozenset(
    {"jit", "pjit", "call", "closed_call", "eval_jaxpr", "checkpoint", "remat", "remat2"}
    | {"custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "custom_partitioning"}
    | {"composite", "compute_on", "xla_metadata_call", "fused_call"}
)
VIEWS = frozenset({"reshape", "squeeze", "expand_dims", "stop_gradient", "pvary"})
_SELECTIONS = frozenset({"gather", "slice", "dynamic_slice", "get"})
# FLOPs for a square matrix, as a multiple of its side cubed.
_FACTORISATIONS = {"cholesky": 1 / 3, "lu": 2 / 3, "eigh": 9, "svd": 21, "eig": 25, "schur": 25}
_FACTORISATIONS |= dict.fromkeys(("qr", "geqrf", "geqp3", "householder_product"), 4 / 3)
_FACTORISATIONS |= {"tridiagonal": 4 / 3, "hessenberg": 10 / 3}
_RANDOM = frozenset({"random_bits", "random_split", "random_fold_in", "threefry2x32"})
_THREEFRY_STEPS = 117  # 20 rounds of 5, and 17 to add the key
_ELEMENTWISE = """
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e bitcast_convert_type cbrt ceil clamp clz complex conj convert_element_type
    copy cos cosh cospi digamma div eq eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma
    fmuladd ge gt imag integer_pow is_finite le le_to lgamma log log1p log2 log2p1 logistic lt lt_to
    max min mul mulhi multiple_of ne neg nextafter not one_minus_square or population_count pow
    random_clone random_unwrap random_wrap real reciprocal reduce_precision rem round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square stage sub
    tan tanh tanpi xor
"""
_ONE_STEP_AN_ELEMENT = """
    argmax argmin axis_index broadcast_in_dim broadcast_to concatenate cumlogsumexp cummax cummin
    cumprod cumsum debug_print device_put dynamic_update_slice empty freeze iota layout_constraint
    lu_pivots_to_permutation name new_ref num_programs optimization_barrier pad platform_index
    program_id random_seed reduce reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    reduce_xor reshard rev scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub
    sharding_constraint split stack tile transpose tridiagonal_solve unstack
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_SIMPLE = ELEMENTWISE.union(_ONE_STEP_AN_ELEMENT.split())


def operation(equation: "JaxprEqn", parsed: ParsedGraph) -> Operation:
    """The FLOPs and bytes moved of one equation of a jaxpr. What is odd is told to `parsed`."""
    kind, written = equation.primitive.name, size(equation.outvars)
    if kind in VIEWS:
        return Operation(kind, 0.0, 0.0)
    if kind in _SELECTIONS:  # they read only what they return
        return Operation(kind, 0.0, 2 * written)
    if kind in ("swap", "addupdate"):  # they touch only a part of their ref
        part = equation.invars[1]
        adds = kind == "addupdate"
        return Operation(kind, adds * float(_elements(part)), (2 + adds) * size([part]))
    moved = written + size(equation.invars)
    if kind == "pallas_call":
        return _kernel(equation, moved, parsed)
    # Before the bodies: a scatter's or a reduction's is only its rule for one element.
    if (flops := _flops(equation)) is not None:
        return Operation(kind, flops, moved)
    if bodies(equation):
        return _nested(equation, parsed)
    return Operation(kind, _largest(equation), moved, guessed=True)


def bodies(equation: "JaxprEqn") -> list["Jaxpr"]:
    """The jaxprs that an equation runs, such as the body of a scan or the branches of a cond."""
    from jax.extend.core import jaxprs_in_params

    return list(jaxprs_in_params(equation.params))


def live_equations(jaxpr: "Jaxpr") -> list["JaxprEqn"]:
    """A jaxpr's equations, without those whose results nothing uses: a compiler drops them."""
    needed, live = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            live.append(equation)
    return live[::-1]


def size(variables: Iterable["Var | Literal"]) -> float:
    """The bytes that these variables of a jaxpr take together."""
    dtypes = ((var, getattr(var.aval, "dtype", None)) for var in variables)  # a token has none
    return float(sum(_elements(var) * getattr(dtype, "itemsize", 0) for var, dtype in dtypes))


def _steps(body: "Jaxpr", parsed: ParsedGraph) -> list[Operation]:
    """Less what is computed from constants alone, as in the graph itself."""
    varying, steps = set(map(id, (*body.invars, *body.constvars))), []
    for equation in live_equations(body):
        is_index = equation.primitive.name in ("axis_index", "program_id")
        if equation.effects or is_index or not varying.isdisjoint(map(id, equation.invars)):
            varying.update(map(id, equation.outvars))
            steps.append(operation(equation, parsed))
    return steps


def _nested(equation: "JaxprEqn", parsed: ParsedGraph) -> Operation:
    kind, params, inner = equation.primitive.name, equation.params, bodies(equation)
    if kind == "cond":
        return Operation.of_steps(kind, [_steps(body, parsed) for body in inner])
    if kind == "custom_linear_solve":  # its other jaxprs serve differentiation only
        inner = [params["jaxprs"].solve.jaxpr]
    elif kind in CALLS or kind == "linear_call":
        inner = inner[:1]
    steps, rounds = [step for body in inner for step in _steps(body, parsed)], 1
    if kind == "scan":
        steps, rounds = steps + _rows(equation, inner[0]), params["length"]
    elif kind == "shard_map":  # its body is one shard's work
        axes = params.get("newly_manual_axes", params.get("manual_axes", ()))
        rounds = math.prod(params["mesh"].shape[axis] for axis in axes)
    elif kind == "while":
        parsed.odd("counted one round of each", "a while loop has no known number of rounds")
    known = {"scan", "shard_map", "custom_linear_solve", "linear_call", "run_state", "run_scoped"}
    return Operation.of_steps(kind, [steps], rounds, guessed=kind not in CALLS | known)


def _rows(scan: "JaxprEqn", body: "Jaxpr") -> list[Operation]:
    """Each round of a scan reads a row of what it scans, and writes one of what it stacks."""
    ends = ("slice", scan.invars, body.invars), ("dynamic_update_slice", scan.outvars, body.outvars)
    return [
        Operation(kind, 0.0, 2 * size([row]))
        for kind, wholes, rows in ends
        for whole, row in zip(wholes, rows, strict=True)
        if len(shape(whole)) > len(shape(row))
    ]


def _kernel(equation: "JaxprEqn", moved: float, parsed: ParsedGraph) -> Operation:
    """A Pallas kernel is one launch, whose values stay on the chip."""
    kind, params = equation.primitive.name, equation.params
    if stated := params["cost_estimate"]:
        flops = float(stated.flops + stated.transcendentals)
        return Operation(kind, flops, float(stated.bytes_accessed) or moved)
    grid = params["grid_mapping"].grid
    fixed = [side for side in grid if isinstance(side, int)]
    body = Operation.of_steps(kind, [_steps(params["jaxpr"], parsed)], math.prod(fixed))
    guessed = len(fixed) < len(grid) or any(step.guessed for step in body.walk())
    return Operation(kind, body.flops, moved, guessed)


def _flops(equation: "JaxprEqn") -> float | None:
    """Two for each multiply-add. None for a primitive that has no formula."""
    kind, params = equation.primitive.name, equation.params
    if kind in _SIMPLE:
        return _largest(equation)
    shapes = [shape(var) for var in (*equation.invars, *equation.outvars)] or [()]
    first, results = math.prod(shapes[0]), math.prod(shapes[-1])
    if kind == "dot_general":
        (contracted, _), _ = params["dimension_numbers"]
        return 2.0 * results * math.prod(shapes[0][axis] for axis in contracted)
    if kind == "ragged_dot_general":  # each element on the left meets one group on the right
        numbers = params["ragged_dot_dimension_numbers"]
        (_, contracted), (_, batch) = numbers.dot_dimension_numbers
        bound = {*contracted, *batch, *numbers.rhs_group_dimensions}
        return 2.0 * first * math.prod(n for axis, n in enumerate(shapes[1]) if axis not in bound)
    if kind == "conv_general_dilated":  # the holes of a dilated input cost nothing
        features = shapes[1][params["dimension_numbers"].rhs_spec[0]]
        window = math.prod(shapes[1]) / max(features, 1) / math.prod(params["lhs_dilation"])
        return 2.0 * results * window
    if kind in _FACTORISATIONS:
        return _FACTORISATIONS[kind] * first * min(shapes[0][-2:])
    if kind == "triangular_solve":
        return float(results * shapes[0][-1])
    if kind == "fft":
        return 5.0 * _largest(equation) * math.log2(max(math.prod(params["fft_lengths"]), 1))
    if kind == "sort":
        return first * math.log2(max(shapes[0][params["dimension"]], 1))
    if kind in ("top_k", "approx_top_k"):
        return first * math.log2(max(params["k"], 2))
    if kind.startswith("reduce_window") or kind == "select_and_gather_add":
        return float(results * math.prod(params["window_dimensions"]))
    if kind == "select_and_scatter_add":
        return float(first * math.prod(params["window_dimensions"]))
    if kind in _RANDOM:
        return float(_THREEFRY_STEPS * results)
    return None


def _largest(equation: "JaxprEqn") -> float:
    return float(max(map(_elements, (*equation.invars, *equation.outvars)), default=0))


def _elements(var: "Var | Literal") -> int:
    return math.prod(shape(var))


def shape(var: "Var | Literal") -> tuple[int, ...]:
    """The shape of a variable of a jaxpr."""
    return getattr(var.aval, "shape", ())  # a token has none
