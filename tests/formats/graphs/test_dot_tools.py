"""DOT in the layouts of build and workflow tools."""

import pytest

from jaxsched.formats import dumps

CMAKE_TARGETS = r"""
    "node0" [ label = "core\n(app::core)", shape = octagon ];
    "node1" [ label = "m", shape = septagon ];
    "node0" -> "node1"  // core -> m
    "node2" [ label = "app", shape = egg ];
    "node2" -> "node0" [ style = dotted ] // app -> core
}"""
CMAKE = """digraph "app" {
subgraph clusterLegend { label = "Legend"; edge [ style = invis ];
  legendNode0 [ label = "Executable", shape = egg ];
  legendNode0 -> legendNode1 [ style = solid ];
}"""
NINJA = """digraph ninja {
node [fontsize=10, shape=box, height=0.25]
"0x1" [label="all"]
"0x2" -> "0x1" [label=" phony"]
"0x2" [label="app"]
"0x3" [label="link", shape=ellipse]
"0x3" -> "0x2"
"0x4" -> "0x3" [arrowhead=none]
"0x5" -> "0x3" [arrowhead=none style=dotted]
"0x4" [label="main.o"]
"0x6" -> "0x4" [label=" cc"]
"0x6" [label="main.c"]
"0x5" [label="headers"]
"0x7" -> "0x5" [label=" phony"]
"0x7" [label="main.h"]
"0x8" [label="generate", shape=ellipse]
"0x8" -> "0x6"
"0x8" -> "0x7"
}"""
BAZEL = r"""digraph mygraph {
  node [shape=box];
  "//app:app" -> "//lib:a\n//lib:b"
  "//app:app" -> "//app:main.cc"
  "//lib:a\n//lib:b" -> "@zlib//:z"
}"""
TERRAFORM = """digraph G {
  rankdir = "RL";
  node [shape = rect, fontname = "sans-serif"];
  "net.main" [label="net.main"];
  subgraph "cluster_module.web" { label = "module.web"; "module.web.vm.a" [label="vm.a"]; }
  "module.web.vm.a" -> "net.main";
}"""
OLD_TERRAFORM = r"""digraph { compound = "true" newrank = "true" subgraph "root" {
  "[root] net.main (expand)" [label = "net.main", shape = "box"]
  "[root] vm.a (expand)" [label = "vm.a", shape = "box"]
  "[root] provider[\"x\"]" [label = "provider[\"x\"]", shape = "diamond"]
  "[root] net.main (expand)" -> "[root] provider[\"x\"]"
  "[root] vm.a (expand)" -> "[root] local.subnet (expand)" -> "[root] net.main (expand)"
  "[root] root" -> "[root] provider[\"x\"] (close)" -> "[root] vm.a (expand)"
}}"""
DASK = """digraph { graph [rankdir=BT] node [fontname=helvetica]
  11 [label=inc shape=circle]; 11 -> -12; -12 [label="" shape=box]
  21 [label=inc shape=circle]; 21 -> 22; 22 [label=0 shape=box]
  22 -> 23; 23 [label="" shape=box]
  31 [label=add shape=circle]; -12 -> 31; 23 -> 31
}"""
SNAKEMAKE = r"""digraph snakemake_dag { node[shape=box, style=rounded];
  0[label = "all", style="rounded"];
  1[label = "align\nsample: A", style="rounded,dashed"];
  1 -> 0
}"""
NEXTFLOW = """digraph "dag" {
v0 [shape=point,label="",fixedsize=true,width=0.1,xlabel="Channel.fromPath"];
v1 [label="TRIM"];
v0 -> v1 [label="reads"];
v2 [shape=circle,label="",fixedsize=true,width=0.1,xlabel="collect"];
v1 -> v2;
v3 [label="REPORT"];
v2 -> v3;
v4 [shape=point];
v3 -> v4;
}"""
LIBRARIES = "//lib:a", "//lib:b"
GRAPHS = [
    ("CMake", CMAKE + CMAKE_TARGETS, {("core", "app")}),
    ("CMake", 'digraph "app" { node [fontsize = "12"];' + CMAKE_TARGETS, {("core", "app")}),
    ("Ninja", NINJA, {("main.c", "main.o"), ("main.o", "app"), ("main.c", "app")}),
    ("Bazel", BAZEL, {e for n in LIBRARIES for e in (("@zlib//:z", n), (n, "//app:app"))}),
    ("Terraform", TERRAFORM, {("net.main", "module.web.vm.a")}),
    ("Terraform", OLD_TERRAFORM, {("net.main", "vm.a")}),
    ("Dask", DASK, {("inc #1", "add"), ("inc #2", "add")}),
    ("Snakemake", SNAKEMAKE, {("align sample: A", "all")}),
    ("Nextflow", NEXTFLOW, {("TRIM", "REPORT")}),
]
each_tool = pytest.mark.parametrize(("tool", "text", "edges"), GRAPHS, ids=[g[0] for g in GRAPHS])


@each_tool
def test_tasks_have_their_names_and_follow_what_they_need(load, graph_of, tool, text, edges):
    problem = load(text, warns="gave every task time 1")
    tasks = {task for edge in edges for task in edge}
    assert graph_of(problem) == (dict.fromkeys(tasks, 1), dict.fromkeys(edges, 0))
    assert problem.notes[0].startswith(f"read as a graph from {tool}: ")


@each_tool
def test_a_saved_copy_is_not_taken_for_the_tools_own(load, graph_of, tool, text, edges):
    saved = dumps(load(text, warns="time 1"), "dot")
    assert graph_of(load(saved))[1].keys() == edges


def test_reverse_does_not_turn_a_tools_edges_twice(load, graph_of):
    problem = load(TERRAFORM, reverse=True, warns="time 1")
    assert graph_of(problem)[1].keys() == {("net.main", "module.web.vm.a")}


def test_times_and_sizes_may_be_added_to_a_tools_drawing(load, graph_of):
    text = DASK.replace("shape=circle", "shape=circle time=3").replace("label=0", "size=40")
    times = {"inc #1": 3, "inc #2": 3, "add": 3}
    assert graph_of(load(text)) == (times, {("inc #1", "add"): 0, ("inc #2", "add"): 40})


def test_snakemakes_finished_jobs_are_named(load):
    assert "up to date: 'align sample: A'" in load(SNAKEMAKE, warns="time 1").notes[1]


def test_a_bazel_graph_that_hides_targets_is_refused(refusal):
    assert "--nograph:factored" in refusal(BAZEL.replace("//lib:b", "...and 7 more items"))
