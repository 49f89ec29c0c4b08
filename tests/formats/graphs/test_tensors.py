"""The memory of JAX and ONNX graphs, against results worked out here and against XLA's peak."""

from pathlib import Path

import jax
import jax.numpy as jnp
import memory_against_xla as models
import pytest
from jax import lax
from memory_against_xla import array, peak, training_step, xla_peak

import jaxsched
from jaxsched import InputError, from_jax

SQUARE, BYTES = array(8, 8), 256


def readers(problem):
    """Each result's readers, by the first word of its name. An output's end in `!`."""
    return {
        result.name.split()[0] + "!" * (not result.readers): [
            problem.ids[i] for i in result.readers
        ]
        for result in problem.results
    }


def test_a_training_step_with_a_tensor_of_537_mb_is_refused_on_gpus_of_400_mb():
    apply, *arguments = models.transformer(batch=8, length=1024, width=1024, depth=1)
    scores = r"result 'layer0/attention/dot_general_3 float32\[8,16,1024,.*1024\]' is 536.8\d* MB"
    with pytest.raises(InputError, match=f"{scores}.* has 400 MB"):
        from_jax(training_step(apply), *arguments, devices="gpu:4", capacity="memory=400MB")


def test_a_tensor_of_40_gb_is_refused_on_a_gpu_of_1_gb():
    options = {"devices": "gpu:1", "capacity": "memory=1GB"}
    with pytest.raises(InputError, match=r"'mul_0 float32\[100000,100000\]' is 40 GB.* has 1 GB"):
        from_jax(lambda x: jnp.outer(x, x).sum(), array(100_000), **options)
    with pytest.raises(InputError, match="'dot_general_0' fits on no device: it takes 40"):
        from_jax(lambda x: x @ jnp.ones((100_000, 100_000)), array(100_000), **options)


def test_no_step_on_a_large_output_goes_to_a_small_device():
    platform = jaxsched.Platform.of({"cpu": 1, "gpu": 1}, capacity={"memory": [100e9, 1e9]})
    problem = from_jax(lambda x: jnp.tanh(jnp.outer(x, x)), array(100_000), devices=platform)
    assert (problem.times[-2:, 1] == jnp.inf).all()


def test_views_and_elementwise_steps_share_one_result():
    problem = from_jax(lambda x: jnp.tanh((x @ x).T + 1).reshape(-1).sum(), SQUARE)
    steps = ["transpose_0", "add_0", "tanh_0", "reshape_0", "reduce_sum_0"]
    assert readers(problem) == {"dot_general_0": steps, "reduce_sum_0!": []}
    assert problem.results[0].size == {"memory": BYTES}


def ordered(h):
    return (h * h.max()).sum()


def unordered(h):
    top = h.max()  # earlier in the program, but nothing makes it run first
    return jnp.tanh(h).sum() + top


def carried_and_read(h):
    return lax.scan(lambda c, _: (c @ h, None), h, length=3)[0].sum()


def through_a_ref(h):
    ref = jax.new_ref(h)
    ref[0] = jnp.zeros(8)
    return jax.ref.freeze(ref).sum()


@pytest.mark.parametrize(
    ("fn", "squares"),
    [
        (ordered, 1),
        (unordered, 2),
        (lambda h: (h + h.T).sum(), 2),
        (lambda h: (h @ h).sum(), 2),
        (lambda h: jax.jit(jnp.tanh)(h).sum(), 1),
        (lambda h: lax.dynamic_update_slice(h, jnp.ones((2, 2)), (1, 1)).sum(), 1),
        (lambda h: h.at[0].add(1).sum(), 1),
        (lambda h: lax.fori_loop(0, 3, lambda _, c: c * 2, h).sum(), 1),
        (lambda h: lax.scan(lambda c, row: (c + row, row), h, jnp.ones((3, 8)))[0].sum(), 1),
        (carried_and_read, 2),
        (through_a_ref, 1),
        (lambda h: jnp.broadcast_to(h, (5, 8, 8)).sum(), 1),
        (lambda h: jnp.cumsum(jnp.broadcast_to(h, (5, 8, 8)), 0).sum(), 11),
    ],
)
def test_a_tensor_is_written_over_only_if_no_order_still_reads_it(fn, squares):
    sizes = (result.size["memory"] for result in from_jax(lambda x: fn(x @ x), SQUARE).results)
    assert sum(size // BYTES for size in sizes) == squares


def test_arguments_and_outputs_are_not_written_over():
    problem = from_jax(lambda x: (h := jnp.tanh(x), jnp.sin(h).sum()), SQUARE)
    assert readers(problem) == {
        "tanh_0": ["sin_0"],
        "tanh_0!": [],
        "sin_0": ["reduce_sum_0"],
        "reduce_sum_0!": [],
    }


def test_a_view_of_a_weight_is_that_weight():
    problem = from_jax(lambda w, x: x @ w.T, SQUARE, array(2, 8), weights=[0])
    assert problem.shared == (("args[0]", {"memory": BYTES}, (0, 1)),)
    assert problem.needs["memory"].tolist() == [0, 64]
    assert readers(problem) == {"dot_general_0!": []}


def test_a_loop_or_a_branch_needs_the_peak_inside_it():
    def step(x):
        return jnp.tanh(x @ jnp.tile(x, (1, 10)))[:, :8]  # 20 squares at once

    def loop(x):
        return lax.scan(lambda c, _: (step(c), None), x, length=5)[0]

    def branch(x):
        return lax.cond(x[0, 0] > 0, jnp.sin, loop, x)

    for fn in loop, branch:
        assert from_jax(fn, SQUARE).needs["memory"].max() == 20 * BYTES


@pytest.mark.parametrize(
    ("model", "trains", "tolerance"),
    [
        (models.mlp(depth=3), False, 0.001),
        pytest.param(models.transformer(depth=2), True, 0.15, marks=pytest.mark.slow),
        pytest.param(models.transformer(scanned=True), True, 0.15, marks=pytest.mark.slow),
    ],
)
def test_the_peak_agrees_with_xla(model, trains, tolerance):
    apply, *arguments = model
    fn = training_step(apply) if trains else apply
    assert peak(from_jax(fn, *arguments)) == pytest.approx(xla_peak(fn, *arguments), rel=tolerance)


def test_a_training_step_is_scheduled_at_the_peak_of_the_programs_order():
    apply, *arguments = models.mlp(depth=2)
    least = peak(from_jax(training_step(apply), *arguments))
    tight = from_jax(training_step(apply), *arguments, devices="gpu:1", capacity={"memory": least})
    assert tight.result_table and jaxsched.check(jaxsched.schedule(tight, "heft")) == []


def test_an_onnx_models_results_have_their_tensors_names(load, refusal):
    parser = pytest.importorskip("onnx.parser")
    model = parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 17]>
    outer (float[n, 1] x, float[1, n] y) => (float[?, ?] pooled) {
      [product] scores = MatMul (x, y)
      [relu] positive = Relu (scores)
      [flatten] flat = Flatten (positive)
      [left] squashed = Tanh (flat)
      [right] top = ReduceMax (flat)
      [join] scaled = Mul (squashed, top)
      [pool] pooled = ReduceSum (scaled)
    }""").SerializeToString()
    problem = load(model, dims={"n": 8})
    assert readers(problem) == {
        "scores": ["relu", "flatten", "left", "right"],
        "squashed": ["join", "pool"],
        "top": ["join"],
        "pooled!": [],
    }
    assert peak(problem) == 2 * 32 + 2 * BYTES + 4
    message = refusal(model, dims={"n": 100_000}, capacity="memory=1GB")
    assert "the result 'scores' is 40 GB" in message


def test_the_onnx_benchmark_keeps_its_references():
    folder = Path(pytest.importorskip("onnx").__file__).parent / "backend/test/data/light"
    try:
        benchmark = jaxsched.make("onnx-v1", folder)
        problems = benchmark.problems
    except InputError as error:
        if "no such folder" not in str(error) and "checksum" not in str(error):
            raise
        pytest.skip("this release of onnx does not ship the benchmark's files")
    for problem, reference in zip(problems, benchmark.references, strict=True):
        assert problem.results and problem.resources is None
        assert jaxsched.schedule(problem, "heft").makespan == pytest.approx(
            reference.heft, rel=1e-9
        )
