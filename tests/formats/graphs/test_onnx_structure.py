"""ONNX models with subgraphs, with nodes out of order, and with formulas for dimensions."""

import itertools

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
HEADER = '<ir_version: 9, opset_import: ["" : 17, "mine" : 1]>'


def parsed(text):
    return onnx.parser.parse_model(HEADER + text)


def model(text):
    return parsed(text).SerializeToString()


def test_the_weights_of_nested_subgraphs_count(load):
    looping = parsed("""g (float[4] x, int64 n, bool c) => (float[4] y)
      <float[4] outer = {1,2,3,4}> {
      [loop] y = Loop (n, c, x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] z) {
        on = Identity (go)
        bias = Constant <value = float[4] {1, 2, 3, 4}> ()
        h = Add (v, bias)
        z = If (go) <
          then_branch = t () => (float[4] p) <float[4] w = {1,2,3,4}, float[2] unused = {1,2}> {
            p = Sum (h, w, outer) },
          else_branch = e () => (float[4] q) <float[1] w = {1}> {
            size = Constant <value = int64[1] {4}> ()
            filled = ConstantOfShape (size)
            q = Sum (h, w, filled) }>
      }>
    }""")
    problem = load(looping.SerializeToString(), warns="Loop runs a subgraph")
    outer, bias, then_w, else_w, size, filled = 16, 16, 16, 4, 8, 16
    weights, inputs = outer + bias + then_w + else_w + size + filled, 16 + 8 + 1
    assert problem.keeps["memory"].tolist() == [weights + inputs]


def test_a_large_weight_in_a_scan_counts(load):
    scanning = parsed("""g (float[3, 50] x) => (float[3, 50] y) {
      y = Scan (x) <num_scan_inputs = 1, body = b (float[50] row) => (float[50] z) {
        z = MatMul (row, w) }>
    }""")
    body = scanning.graph.node[0].attribute[1].g
    body.initializer.append(onnx.numpy_helper.from_array(np.ones((50, 50), np.float32), "w"))
    problem = load(scanning.SerializeToString(), warns="Scan runs a subgraph")
    assert problem.keeps["memory"].tolist() == [4 * 50 * 50 + 4 * 3 * 50]  # and the input


NODES = [
    "[first] a = Relu (x)",
    "[second] b = Concat <axis = 0> (a, a)",
    """[third] c = If (flag) <then_branch = t () => (float[] p) { p = Neg (k) k = Abs (b) },
                             else_branch = e () => (float[] q) { q = Abs (b) }>""",
    "[fourth] y = Concat <axis = 0> (c, a)",
]


def test_nodes_read_alike_in_any_order(load, graph_of):
    edges = {("first", "second"): 20, ("second", "third"): 40, ("third", "fourth"): 40}
    for nodes in itertools.permutations(NODES):
        text = f"g (float[5] x, bool flag) => (float[] y) {{ {' '.join(nodes)} }}"
        problem = load(model(text), warns=f"node[{nodes.index(NODES[2])}]: If runs a subgraph")
        assert graph_of(problem)[1] == edges | {("first", "fourth"): 20}


def test_a_node_with_no_name_goes_by_its_place_in_the_file(load):
    text = "g (float[5] x) => (float[] y) { y = Neg (a) a = Relu (x) }"
    assert load(model(text)).ids == ("Relu_1", "Neg_0")


def test_a_cycle_is_named(refusal):
    text = "g (float[5] x) => (float[] y) { [after] y = Neg (a) [knot] a = Add (x, a) }"
    assert refusal(model(text)) == "the graph has a cycle through the node 'knot'"


def with_mask(size):
    return model(f"""g (float[length] x, float["{size}"] mask) => (float[] y) {{
      h = Neg (mask)
      y = Concat <axis = 0> (h, x)
    }}""")


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("past + length", 27),
        ("length+past-1", 26),
        ("2*past*length", 280),
        ("(past//3) + length**2", 55),
        ("floor(length/2 - 1/2) + ceiling(past/8)", 6),
        ("Max(1, Min(past, length)) + Mod(past, 6)", 9),
        ("past - 20", 0),
    ],
)
def test_a_dimension_may_be_a_formula_of_others(load, formula, size):
    assert load(with_mask(formula), dims={"past": 20, "length": 7}).data.tolist() == [4 * size]


def test_a_formula_may_be_given_a_size_or_lack_a_term(load, refusal):
    content = with_mask("past + length")
    assert load(content, dims={"past + length": 9, "length": 2}).data.tolist() == [4 * 9]
    assert load(content, dims={"length": 2}, warns="dimensions past; took").data.tolist() == [4 * 3]
    assert "at length=2" in refusal(with_mask("length - 3"), dims={"length": 2})
    assert "at length=2" in refusal(with_mask("length**9**9**9"), dims={"length": 2})


@pytest.mark.parametrize("name", ["mask-len", "mask size", "length.real", "exit(length)"])
def test_a_name_that_is_no_formula_stands_for_itself(load, name):
    problem = load(with_mask(name), dims={"length": 5}, warns=f"dimensions {name}; took 1")
    assert problem.data.tolist() == [4]


def test_a_stored_formula_gives_the_shape_after_a_custom_operator(load):
    text = """g (float[n] x) => (float[] y) <float["3*n"] h> { h = mine.Magic (x) y = Relu (h) }"""
    assert load(model(text), dims={"n": 5}).data.tolist() == [4 * 15]
