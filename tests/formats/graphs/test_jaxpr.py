"""JAX functions, against costs worked out here and against XLA's own. Nothing is compiled."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jaxsched import InputError, InputWarning, from_jax, group


def array(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


SQUARE = array(64, 64)
PRODUCT = 2 * 64**3


@pytest.fixture
def flops(counting):
    return lambda fn, *arguments: from_jax(fn, *arguments, platform=counting).times[:, 0].sum()


def xla_flops(fn, *arguments):
    return jax.jit(fn).lower(*arguments).cost_analysis()["flops"]


def guesses(problem):
    return [note for note in problem.notes if "is not known" in note]


def test_a_jax_function(graph_of, counting):
    def layer(params, x):
        jnp.sin(x)  # unused
        bias = jnp.ones((4, 16)) * 2  # constant
        h = jax.checkpoint(jax.jit(jnp.matmul))(x, params["w"])
        return h * h + bias

    weights = {"w": jax.ShapeDtypeStruct((8, 16), jnp.float16)}
    times, edges = graph_of(
        from_jax(layer, weights, jnp.ones((4, 8), "float16"), platform=counting)
    )
    assert times["dot_general_0"] == {"flops": 2 * 4 * 8 * 16, "bytes": 2 * (32 + 128 + 64)}
    assert list(edges.values()) == [2 * 64, 2 * 64, 4 * 64]
    assert list(times) == ["dot_general_0", "mul_0", "convert_element_type_0", "add_0"]


def scanned(x):
    return jax.lax.scan(lambda c, _: (c @ c, None), x, length=10)[0]


def convolved(x):
    return jax.lax.conv(x[None, None], jnp.ones((5, 1, 3, 3)), (1, 1), "VALID")


def branching(x):
    return jax.lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: -x)


@pytest.mark.parametrize(
    ("fn", "flops"),
    [
        (scanned, 10 * 2 * 6**3),
        (convolved, 2 * (5 * 4 * 4) * 9),
        (branching, 2 * 6**3),
        (jnp.linalg.cholesky, 6**3 / 3),
        (jax.nn.relu, 36),
    ],
)
def test_jax_flops(counting, fn, flops):
    assert from_jax(fn, jnp.ones((6, 6)), platform=counting).times[:, 0].max() == flops


def test_jax_oddities():
    with pytest.warns(InputWarning, match="counted one round"):
        from_jax(lambda x: jax.lax.while_loop(lambda v: v < 9, lambda v: v * 2, x), 1.0)
    with pytest.warns(InputWarning, match="'cos' matches no operation"):
        assert from_jax(jnp.sin, 1.0, times={"sin": 3, "cos": 4}).times.tolist() == [[3, 3, 3]]
    with pytest.raises(InputError, match="computes nothing"):
        from_jax(lambda x: x, 1.0)


def layer(x, w):
    return jax.nn.relu(x @ w) * 2 + x


def looped(x, weights):
    return lax.scan(lambda x, w: (layer(x, w), None), x, weights)[0]


def unrolled(x, weights):
    for w in weights:
        x = layer(x, w)
    return x


def attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v)


def strided(image, kernel):
    return (lax.conv(image, kernel, (2, 2), "VALID") ** 2).sum()


def rematerialised(w, x):
    return jax.checkpoint(lambda w: layer(layer(x, w), w))(w).sum()


@jax.custom_vjp
def squared(x):
    return x @ x


squared.defvjp(lambda x: (x @ x, x), lambda x, g: (g @ x.T + x.T @ g,))


def through_refs(x):
    ref = jax.new_ref(jnp.zeros(x.shape))
    ref[...] = x @ x
    jax.jit(lambda ref: jax.ref.addupdate(ref, ..., ref[...] @ x))(ref)
    return jax.ref.freeze(ref) @ jnp.ones(x.shape)


@pytest.mark.parametrize(
    ("fn", "arguments"),
    [
        (attention, [array(2, 128, 4, 64)] * 3),
        (jax.grad(strided, (0, 1)), [array(2, 16, 64, 64), array(32, 16, 2, 2)]),
        (jax.grad(rematerialised), [SQUARE, SQUARE]),
        (jax.grad(lambda x: (squared(x) ** 2).sum()), [SQUARE]),
        (jax.vmap(jnp.matmul), [array(3, 64, 32), array(3, 32, 16)]),
        (lax.composite(jnp.matmul, name="my.product"), [SQUARE, SQUARE]),
        (jax.custom_batching.sequential_vmap(jnp.matmul), [SQUARE, SQUARE]),
        (through_refs, [SQUARE]),
    ],
)
def test_flops_agree_with_xla(flops, fn, arguments):
    assert flops(fn, *arguments) == pytest.approx(xla_flops(fn, *arguments), rel=0.06)
    assert guesses(from_jax(fn, *arguments)) == []


def test_a_call_of_a_traced_function_is_opened_up():
    traced = jax.jit(layer).trace(SQUARE, SQUARE)
    if not callable(traced):
        pytest.skip("this JAX cannot call one, so it makes no eval_jaxpr")
    assert (
        from_jax(lambda *a: traced(*a), SQUARE, SQUARE).ids == from_jax(layer, SQUARE, SQUARE).ids
    )


def test_bytes_agree_with_xla(counting):
    def chain(x, w):
        return jnp.tanh(x @ w) + x

    moved = jax.jit(chain).lower(SQUARE, SQUARE).cost_analysis()["bytes accessed"]
    assert from_jax(chain, SQUARE, SQUARE, platform=counting).times[:, 1].sum() == moved


@pytest.mark.parametrize("length", [1, 10])
def test_a_scan_takes_as_long_as_the_loop_unrolled(flops, length):
    """XLA counts a loop's body once, so it is asked about the unrolled one."""
    stacked, listed = [SQUARE, array(length, 64, 64)], [SQUARE, [SQUARE] * length]
    assert flops(looped, *stacked) == pytest.approx(xla_flops(unrolled, *listed), rel=0.01)

    def sliced(x, weights):
        return unrolled(x, [lax.index_in_dim(weights, i, keepdims=False) for i in range(length)])

    times = [from_jax(fn, *stacked).times.sum(axis=0) for fn in (looped, sliced)]
    assert (from_jax(unrolled, *listed).times.sum(axis=0) < times[0]).all()
    assert (times[0] < times[1]).all()


def test_each_step_of_a_scan_is_a_launch_with_its_own_bottleneck():
    def rounds(x, unroll):
        if unroll:
            return unrolled(x, [x] * 7)
        return lax.scan(lambda h, _: (layer(h, x), None), x, length=7)[0]

    times = [from_jax(partial(rounds, unroll=flag), array(512, 512)).times for flag in (0, 1)]
    np.testing.assert_allclose(times[0][0], times[1].sum(axis=0))


def test_measured_times_apply_inside_a_scan():
    problem = from_jax(scanned, SQUARE, times={"dot_general": 3})
    assert problem.times.tolist() == [[30, 30, 30]]


def test_a_ragged_product_and_its_gradients(flops):
    def experts(tokens, weights, sizes):
        return lax.ragged_dot(tokens, weights, sizes).sum()

    arguments = array(256, 64), array(8, 64, 128), array(8, dtype="int32")
    dense = xla_flops(jnp.matmul, array(256, 64), array(64, 128))
    assert flops(experts, *arguments) == pytest.approx(dense, rel=0.01)
    assert flops(jax.grad(experts, (0, 1)), *arguments) == pytest.approx(2 * dense, rel=0.01)


def blocked_product(a, b, **options):
    def kernel(a, b, out):
        out[...] = a[...] @ b[...]

    rows = pallas.BlockSpec((16, 64), lambda i, j: (i, 0))
    columns = pallas.BlockSpec((64, 32), lambda i, j: (0, j))
    tile = pallas.BlockSpec((16, 32), lambda i, j: (i, j))
    return pallas.pallas_call(
        kernel, SQUARE, grid=(4, 2), in_specs=[rows, columns], out_specs=tile, **options
    )(a, b)


def test_a_pallas_kernel_costs_its_whole_grid_or_what_it_states(counting):
    ours, plain = (from_jax(fn, SQUARE, SQUARE) for fn in (blocked_product, jnp.matmul))
    assert ours.times.tolist() == plain.times.tolist() and not guesses(ours)
    stated = pallas.CostEstimate(flops=500, transcendentals=7, bytes_accessed=90)
    fn = partial(blocked_product, cost_estimate=stated)
    assert from_jax(fn, SQUARE, SQUARE, platform=counting).times.tolist() == [[507, 90]]


def sharded(body, **specs):
    mesh = AbstractMesh((4, 2), ("rows", "other"), (AxisType.Auto,) * 2)
    return jax.shard_map(body, mesh=mesh, axis_names={"rows"}, **specs)


def test_a_shard_map_costs_all_its_shards(flops):
    rows, whole = PartitionSpec("rows"), PartitionSpec()
    product = sharded(jnp.matmul, in_specs=(rows, whole), out_specs=rows)
    assert flops(product, SQUARE, SQUARE) == xla_flops(jnp.matmul, SQUARE, SQUARE)
    summed = sharded(lambda x: lax.psum(x, "rows"), in_specs=rows, out_specs=whole)
    assert "the cost of psum" in guesses(from_jax(summed, SQUARE))[0]


def test_refs_carry_data_and_order(graph_of):
    def fn(x):
        ref = jax.new_ref(jnp.zeros(x.shape))
        ref[...] = jnp.sin(x)
        first = ref[...]
        ref[0] = x[0]
        return first, ref[...]

    edges = graph_of(from_jax(fn, SQUARE))[1]
    assert edges["swap_0", "get_0"] == edges["swap_1", "get_1"] == 4 * 64 * 64
    assert edges["get_0", "swap_1"] == 0  # a write waits for the read before it
    assert ("swap_0", "get_1") not in edges


def test_a_ref_from_outside_is_no_constant(flops):
    state = jax.new_ref(np.ones((64, 64), np.float32))
    assert flops(lambda x: (x, state[...] @ state[...]), SQUARE) == PRODUCT


def test_a_linear_solve_counts_no_more_than_it_runs(flops):
    assert flops(jnp.linalg.solve, SQUARE, SQUARE) == pytest.approx((2 / 3 + 2) * 64**3, rel=0.1)


def test_an_operation_of_unknown_cost_is_named_unless_it_is_measured():
    def fn(x):
        return lax.scan(lambda x, _: (jax.ffi.ffi_call("mine", SQUARE)(x), None), x, length=2)[0]

    assert "the cost of ffi_call is not known" in guesses(from_jax(fn, SQUARE))[0]
    assert guesses(from_jax(fn, SQUARE, times={"ffi_call": 1})) == []


@pytest.mark.parametrize(
    ("options", "noted"), [({}, True), ({"latency": 0}, False), ({"devices": "gpu:1"}, False)]
)
def test_an_assumed_latency_is_noted(options, noted):
    notes = from_jax(layer, SQUARE, SQUARE, **options).notes
    assert any(note.startswith("no latency was given: assumed 0") for note in notes) == noted


def scoped(weights, x):
    for i, matrix in enumerate(weights):
        with jax.named_scope(f"stack/layer{i}"):
            x = jax.jit(jax.named_scope("mix")(partial(jnp.einsum, "ij,jk->ik")))(x, matrix)
            x = jax.checkpoint(jnp.tanh)(x)
    return x.sum()


def test_ids_carry_the_users_scopes():
    times = {"dot_general_0": 5, "stack/layer1/mix/dot_general_1": 7}
    problem = from_jax(jax.vmap(scoped, (None, 0)), [SQUARE] * 2, array(3, 64, 64), times=times)
    assert problem.ids == (
        "stack/layer0/mix/dot_general_0",
        "stack/layer0/tanh_0",
        "stack/layer1/mix/dot_general_1",
        "stack/layer1/tanh_1",
        "reduce_sum_0",
    )
    assert problem.class_times[[0, 2], 0].tolist() == [5, 7]


def test_a_backward_pass_has_scopes_of_its_own():
    problem = from_jax(jax.grad(scoped), [SQUARE] * 2, SQUARE)
    scopes = set(group(problem, 2).ids)
    assert scopes == {
        f"{pass_}/layer{i}" for pass_ in ("stack", "transpose(stack)") for i in (0, 1)
    }
