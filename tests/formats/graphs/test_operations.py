"""ONNX models. The expected FLOPs and bytes are worked out in the tests."""

import random
import sys
from itertools import pairwise

import pytest

import jaxsched

LAYER = """
layer (float[batch, length, 8] x) => (float[batch, ?] y) {
  size = Constant <value = int64[2] {8, 16}> ()
  weights = ConstantOfShape (size)
  [project] h = MatMul (x, weights)
  [square] s = Mul (h, h)
  [flatten] y = Flatten (s)
}"""
COMPUTED_SHAPE = """
mask (float[n] x) => (float[?] y) {
  zero = Constant <value = int64 {0}> ()
  two = Constant <value = int64 {2}> ()
  count = Size (x)
  end = Mul (count, two)
  even = Range (zero, end, two)
  [pick] picked = Gather (x, even)
  [negate] y = Neg (picked)
}"""


@pytest.fixture
def model():
    parser = pytest.importorskip("onnx.parser")
    header = '<ir_version: 9, opset_import: ["" : 17, "mine" : 1, "com.microsoft" : 1]>'
    return lambda graph: parser.parse_model(header + graph).SerializeToString()


@pytest.mark.parametrize("length", [3, 50])
def test_an_onnx_model_at_each_request_length(load, graph_of, model, counting, length):
    problem = load(model(LAYER), dims={"batch": 2, "length": length}, platform=counting)
    rows = 2 * length
    assert graph_of(problem) == (
        {
            "project": {"flops": 2 * rows * 8 * 16, "bytes": 4 * (rows * 8 + 8 * 16 + rows * 16)},
            "square": {"flops": rows * 16, "bytes": 4 * 2 * rows * 16},
            "flatten": {"flops": 0, "bytes": 0},
        },
        {("project", "square"): 4 * rows * 16, ("square", "flatten"): 4 * rows * 16},
    )


@pytest.mark.parametrize(
    ("a", "b", "node", "flops"),
    [
        ("1,4,9,9", "6,2,3,3", "Conv <group = 2> (a, b)", 2 * (6 * 7 * 7) * (2 * 3 * 3)),
        ("1,4,5,5", "4,2,3,3", "ConvTranspose (a, b)", 2 * (4 * 5 * 5) * (2 * 3 * 3)),
        ("5,3", "5,7", "Gemm <transA = 1> (a, b)", 2 * 3 * 5 * 7),
        ("2,3,5", "2,5,7", 'Einsum <equation = "...ij,...jk->...ik"> (a, b)', 2 * 2 * 3 * 5 * 7),
        ("1,1,4,4", "1", "MaxPool <kernel_shape = [2, 2]> (a)", 3 * 3 * 4),
    ],
)
def test_onnx_flops(load, model, counting, a, b, node, flops):
    graph = f"g (float[{a}] a, float[{b}] b) => (float[] y) {{ y = {node} }}"
    assert load(model(graph), platform=counting).times[0, 0] == flops


def test_onnx_shapes_that_are_computed_from_other_shapes(load, graph_of, model):
    assert graph_of(load(model(COMPUTED_SHAPE), dims={"n": 6}))[1] == {("pick", "negate"): 6 * 4}


def test_computed_shapes_in_an_old_operator_set(load):
    """As PyTorch exports them. Unsqueeze took its axes as an attribute until version 13."""
    parser = pytest.importorskip("onnx.parser")
    graph = """<ir_version: 6, opset_import: ["" : 11]> g (float[n, 6] x) => (float[] y) {
      count = Size (x)
      size = Unsqueeze <axes = [0]> (count)
      flat = Reshape (x, size)
      h = LayerNormalization (flat, flat)
      y = Relu (h)
    }"""
    problem = load(parser.parse_model(graph).SerializeToString(), dims={"n": 5})
    assert problem.data.tolist() == [4 * 30] * 2


def test_a_custom_operator_and_a_subgraph(load, graph_of, model):
    graph = """g (float[5] x, bool c) => (float[5] y) {
      [own] h = mine.Magic (x)
      [choose] y = If (c) <then_branch = t () => (float[5] p) { p = Neg (h) },
                           else_branch = e () => (float[5] q) { q = Abs (h) }>
    }"""
    problem = load(model(graph), warns=["tensor 'h' cannot be inferred", "If runs a subgraph"])
    assert graph_of(problem)[1] == {("own", "choose"): 20}


def test_dimensions_unset_or_unknown(load, refusal, model):
    problem = load(model(LAYER), dims={"batch": 2}, warns="dimensions length; took 1")
    assert problem.data[0] == 2 * 16 * 4
    assert "did you mean 'length'?" in refusal(model(LAYER), dims={"lenght": 2})


def test_a_damaged_model_or_a_class_without_figures(refusal, model):
    assert "cut off" in refusal(model(LAYER)[:90])
    assert "is not UTF-8" in refusal(model(LAYER).replace(b"square", b"squar\xff"))
    assert "class 'dsp' has no roofline" in refusal(model(LAYER), devices="dsp:1")


@pytest.mark.filterwarnings("ignore::jaxsched.InputWarning")
def test_a_model_with_a_changed_byte_loads_or_is_refused(model, tmp_path):
    block = function("Block", "h = MatMul (a, b) c = Relu (h)")
    models = [model(text) for text in (LAYER, STALE % "com.microsoft.FastGelu", CALLER + block)]
    rng, path, refused = random.Random(0), tmp_path / "model.onnx", 0
    for _ in range(600):
        content = bytearray(rng.choice(models))
        content[rng.randrange(len(content))] = rng.randrange(rng.choice([20, 256]))
        path.write_bytes(content)
        try:
            jaxsched.load(path, format="onnx")
        except jaxsched.InputError:
            refused += 1
    assert 0 < refused < 600


def test_the_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.delattr("jaxsched.formats.graphs.onnx.reader", raising=False)
    monkeypatch.delitem(sys.modules, "jaxsched.formats.graphs.onnx.reader", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "jaxsched[onnx]" in refusal(b"\x08\x09")


@pytest.mark.parametrize(
    "table",
    ["op,cpu,gpu\nMatMul,7,5\nproject,,2\n", "MatMul: {cpu: 7, gpu: 5}\nproject: {gpu: 2}\n"],
)
def test_measured_times_go_by_id_then_kind_then_roofline(load, model, tmp_path, table):
    (tmp_path / "times").write_text(table)
    problem = load(model(LAYER), dims={"batch": 1, "length": 1}, times=tmp_path / "times")
    assert problem.class_times[0].tolist() == [7, 2]
    assert problem.class_times[1] == pytest.approx([1e-6 + 128 / 5e10, 5e-6 + 128 / 1e12])


STALE = """
stale (float[32, 100] x) => (float[1, 100] y) <float[1, 100] a, float[1, 100] b> {
  [first] a = %s (x)
  [second] b = Relu (a)
  [third] y = Add (b, x)
}"""


@pytest.mark.parametrize("first", ["Relu", "com.microsoft.FastGelu", "mine.Magic"])
def test_shapes_stored_for_another_batch_size_are_ignored(load, model, first):
    guess = ["tensor 'a' cannot be inferred"] * (first == "mine.Magic")
    problem = load(model(STALE % first), warns=["stored with the shape [1, 100], but", *guess])
    assert problem.data.tolist() == [4 * 32 * 100] * 2


def test_the_shared_model_with_stale_shapes(load, shared):
    pytest.importorskip("onnx")
    content = (shared / "files/onnx-stale-shapes.onnx").read_bytes()
    problem = load(content, devices=1, warns="ignored the stored shapes")
    assert problem.data.tolist() == [32e6, 32e6]
    assert jaxsched.schedule(problem, "heft").makespan == pytest.approx(0.003843)


def test_a_stored_shape_fills_a_gap_where_none_is_wrong(load, model):
    graph = """g (float[n, 4] x) => (float[n, 9] y) <float[n, 9] h> {
      h = mine.Magic (x)
      y = Relu (h)
    }"""
    assert load(model(graph), dims={"n": 5}).data.tolist() == [4 * 5 * 9]


def test_a_batch_size_that_is_fixed_inside_the_model(load, refusal, model):
    graph = """g (float[32, 6] x) => (float[1, 6] y) <float[1, 6] h> {
      size = Constant <value = int64[2] {1, 6}> ()
      h = Reshape (x, size)
      y = Relu (h)
    }"""
    assert "Reshape cannot make [1, 6] from [32, 6]" in refusal(model(graph))
    graph = """g (float[32, 6] x, float[1, 2] token) => (float[1, 8] y) <float[1, 8] h> {
      h = Concat <axis = 1> (token, x)
      y = Relu (h)
    }"""
    problem = load(model(graph), warns=["Concat does not fit", "'h' cannot be inferred"])
    assert problem.data.tolist() == [4 * 32 * 6]


def function(name, body, opset=17):
    imports = f'opset_import: ["" : {opset}, "mine" : 1]'
    return f'<domain: "mine", {imports}> {name} (a, b) => (c) {{ {body} }}'


CALLER = "g (float[3, 8] x, float[8, 8] w) => (float[] y) { y = mine.Block (x, w) }"


@pytest.mark.parametrize("opset", [17, 14])
def test_local_functions_are_opened_up(load, model, counting, opset):
    block = function("Block", "h = mine.Dense (a, b) c = mine.Dense (h, b)", opset)
    dense = function("Dense", "h = MatMul (a, b) c = Relu (h)", opset)
    problem = load(model(CALLER + block + dense), platform=counting)
    assert problem.times[:, 0].tolist() == [2 * 3 * 8 * 8, 3 * 8] * 2
    assert problem.data.tolist() == [4 * 3 * 8] * 3


def test_local_functions_without_end(refusal, model):
    assert "'Block' calls itself" in refusal(
        model(CALLER + function("Block", "c = mine.Block (a, b)"))
    )
    names = ["Block", *(f"F{depth}" for depth in range(40))]
    doubling = "".join(
        function(name, f"h = mine.{inner} (a, b) c = mine.{inner} (h, b)")
        for name, inner in pairwise(names)
    )
    assert "over the limit of 200,000 tasks" in refusal(model(CALLER + doubling))


SCORES = 2 * 4 * 10  # batch, heads and queries; each head has 8 features


@pytest.mark.parametrize(
    ("shapes", "node", "flops", "elements"),
    [
        (
            ["2,10,16", "16,96"],
            "Attention <num_heads = 4> (a, b)",
            2 * 20 * 16 * 96 + 4 * SCORES * 10 * 8,
            20 * 32,
        ),
        (
            ["2,10,16", "16,80", "2,2,4,5,8"],
            'Attention <num_heads = 4, qkv_hidden_sizes = [32, 32, 16]> (a, b, "", "", c)',
            2 * 20 * 16 * 80 + 2 * SCORES * 15 * (8 + 4),
            20 * 16,
        ),
        (
            ["2,10,32", "2,7,32", "2,7,64"],
            "MultiHeadAttention <num_heads = 4> (a, b, c)",
            2 * SCORES * 7 * (8 + 16),
            20 * 64,
        ),
        (["2,10,4,3,8"], "MultiHeadAttention <num_heads = 4> (a)", 4 * SCORES * 10 * 8, 20 * 32),
        (
            ["2,10,64", "2,2,90,8"],
            'GroupQueryAttention <num_heads = 4, kv_num_heads = 2> (a, "", "", b, b)',
            4 * SCORES * 100 * 8,
            20 * 32,
        ),
        (["2,5,3", "5,7"], "FusedMatMul <transA = 1> (a, b)", 2 * 2 * 3 * 5 * 7, 2 * 3 * 7),
        (["2,32", "7,1,16", "7"], "MatMulNBits <K = 32, N = 7> (a, b, c)", 2 * 2 * 32 * 7, 2 * 7),
        (["1,2,5,5", "6,2,3,3"], 'FusedConv <activation = "Relu"> (a, b)', 2 * 54 * 18, 54),
        (["3,8", "3,4", "4,16,8"], 'MoE <k = 2> (a, b, c, "", c)', 2 * 3 * 2 * 2 * 128, 3 * 8),
        (["2,3,8", "8"], "SkipLayerNormalization (a, a, b)", 48, 48),
    ],
)
def test_onnx_runtimes_fused_operators(load, model, counting, shapes, node, flops, elements):
    inputs = ", ".join(f"float[{dims}] {name}" for dims, name in zip(shapes, "abc", strict=False))
    graph = f"g ({inputs}) => (float[] y) {{ h = com.microsoft.{node} y = Relu (h) }}"
    problem = load(model(graph), platform=counting)
    assert (problem.times[0, 0], problem.data.tolist()) == (flops, [4 * elements])
    assert not any("is not known" in note for note in problem.notes)


def test_operators_of_unknown_cost_are_named(load, model):
    graph = """g (float[4, 4] x) => (float y) <float[4, 4] a, float[4, 4] b> {
      a = com.microsoft.Inverse (x)
      b = mine.Relu (a)
      y = Det (b)
    }"""
    assert "the cost of Det, Inverse, Relu is not known" in load(model(graph)).notes[-1]
