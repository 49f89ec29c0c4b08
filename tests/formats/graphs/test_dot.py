import pytest

import jaxsched

EVERYTHING = r"""
# made by a preprocessor
/* a -> z; */ STRICT DiGraph "my graph" {
  rankdir=LR; graph [TargetSystem="Homogeneous-3", Modes="one; two, \
three ]"]
  node [Weight=1, shape=box]
  a:out:e -> b -> "c \"x\"" [Weight = "2.5"] [color=red]  // a chain
  subgraph cluster_0 {
    node [Weight=4]; edge [Weight=7]
    d -> e
  }
  b -> subgraph cluster_0 {}
  {a; b} -> {f "g" + "h"}
  f [label=<<b>x]</b>>; weight=1e1 /* ] */]
  a, b [Weight=.5]
}
"""


def test_the_whole_grammar(load, graph_of):
    problem = load(EVERYTHING)
    times, edges = graph_of(problem)
    assert (problem.name, problem.num_devices) == ("my graph", 3)
    assert times == {"a": 0.5, "b": 0.5, 'c "x"': 1, "d": 4, "e": 4, "f": 10, "gh": 1}
    free = [("b", "d"), ("b", "e"), ("a", "f"), ("a", "gh"), ("b", "f"), ("b", "gh")]
    assert edges == {("a", "b"): 2.5, ("b", 'c "x"'): 2.5, ("d", "e"): 7} | dict.fromkeys(free, 0)


def test_daggen(load, graph_of):
    text = """// made up
    digraph G {
      1 [size="30", alpha="0.1"]
      1 -> 2 [size ="8"]
      1 -> 2 [size ="8"]
      2 [size="50", alpha="0.0"]
    }"""
    problem = load(text, warns="line 5: edge '1' -> '2' is repeated")
    assert graph_of(problem) == ({"1": 30, "2": 50}, {("1", "2"): 8})
    assert "1 GB/s" in problem.notes[-1]


def test_times_by_class_and_layout_weights(load, graph_of):
    text = "digraph { a [time=5, time_gpu=1]; b [time=2]; a -> b [data=3, weight=9] }"
    times = {"a": {"cpu": 5, "gpu": 1}, "b": {"cpu": 2, "gpu": 2}}
    assert graph_of(load(text)) == (times, {("a", "b"): 3})


def test_a_drawing_without_times_gets_unit_times(load):
    problem = load("digraph{a->b->c}", warns="gave every task time 1")
    assert jaxsched.schedule(problem).makespan == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graph { a -- b }", "line 1: the graph is undirected"),
        ("digraph {\n a -- b }", "line 2: -- is an undirected edge"),
        ("digraph {\n a [Weight=1]\n x -> a }", "line 3: task 'x' is unknown or has no 'Weight'"),
        ("digraph {\n a [Weight=-1] }", "line 2: task 'a': the time is -1"),
        ("digraph {\n a [Weight=1,5] }", "line 2: '[Weight=1,5]' has a stray number"),
        ("digraph {\n a [Weight=] }", "line 2: expected key=value"),
        ("digraph {\n a [Weight=1", "line 2: this [ is never closed"),
        ("digraph {\n a -> b\n", "line 3: the file is cut off"),
        ("digraph { a -> }", "expected a name, found '}'"),
        ("digraph { a } digraph { b }", "expected nothing after the graph"),
        ("digraph " + "{" * 200, "subgraphs nest over 100 deep"),
    ],
)
def test_faults(refusal, text, message):
    assert message in refusal(text)


def test_a_legend_and_invisible_parts_are_no_tasks(load, graph_of):
    text = """digraph { a [time=1]; b [time=2]; c [time=3]; gap [style=invis]
      subgraph cluster_1 { label="Legend"; slow -> fast }
      a -> gap -> b; a -> c [style=invis]; c -> slow [style=invis] }"""
    problem = load(text)
    assert graph_of(problem) == ({"a": 1, "b": 2, "c": 3}, {("a", "b"): 0})
    assert "'gap', 'slow', 'fast'" in problem.notes[0] and "invisible edges" in problem.notes[1]


def test_a_subgraph_named_key_that_is_joined_to_the_rest_is_no_legend(load):
    assert load("digraph { subgraph key { a } a -> b }", warns="time 1").ids == ("a", "b")


def test_labels_are_names_only_in_a_drawing_with_serial_ids(load):
    text = 'digraph { n1 [label="load"]; n2 [label="load"]; n3 [label=<<b>a&amp;b</b>>] }'
    assert load(text, warns="time 1").ids == ("load #1", "load #2", "a&b")
    assert load('digraph { n1 [label="load", time=2] }').ids == ("n1",)
    assert load('digraph { a [label="load"] }', warns="time 1").ids == ("a",)


def test_what_is_not_used_is_named(load):
    text = "digraph { node [time=1, color=red]; a [due=4, cost=9]; a -> b [lag=2, label=30] }"
    assert load(text).notes[:3] == (
        "ignored the node attributes: 'cost', 'due'",
        "ignored the edge attributes: 'lag'",
        "ignored edge labels such as '30': write data=30",
    )


@pytest.mark.parametrize(
    ("name", "body", "sign"),
    [
        ("", 'a -> b [label="depends on"]', "an edge has the label 'depends on'"),
        ("", "a -> b [dir=back]", "drawn with dir=back"),
        ("", "rankdir=RL; a -> b", "from right to left"),
        ("dependencies", "a -> b", "is named 'dependencies'"),
        ("", "all -> b", "the task 'all' comes first"),
    ],
)
def test_a_graph_that_seems_reversed_says_so(load, name, body, sign):
    text = f"digraph {name} {{ node [time=1]; {body} }}"
    assert load(text, warns=sign).source.tolist() == [0]
    assert load(text, reverse=True).source.tolist() == [1]
