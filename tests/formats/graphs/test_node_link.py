"""NetworkX's JSON layouts, as NetworkX itself writes them."""

from functools import partial

import pytest

nx = pytest.importorskip("networkx")

TIMES, EDGES = {"a": 2, "b": 5, "c": 1}, {("a", "b"): 7, ("a", "c"): 3}


@pytest.fixture
def graph():
    graph = nx.DiGraph(devices=3)
    graph.add_nodes_from((task, {"weight": time}) for task, time in TIMES.items())
    graph.add_weighted_edges_from((*ends, data) for ends, data in EDGES.items())
    return graph


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize(
    "write",
    [
        *(partial(nx.node_link_data, edges=key) for key in ("edges", "links", "arcs")),
        partial(nx.node_link_data, edges="edges", source="from", target="to", name="name"),
        nx.adjacency_data,
        nx.cytoscape_data,
    ],
)
def test_every_layout_gives_the_same_problem(load, graph_of, graph, kind, write):
    problem = load(write(kind(graph)))
    assert (graph_of(problem), problem.num_devices) == ((TIMES, EDGES), 3)
    assert not any("ignored" in note for note in problem.notes)


def test_a_tree(load, graph_of, graph):
    assert graph_of(load(nx.tree_data(graph, "a"))) == (TIMES, dict.fromkeys(EDGES, 0))


@pytest.mark.parametrize(("ids", "attributes"), [("xy", {}), ((1, 0), [])])
def test_old_files_give_an_edges_ends_by_position(load, ids, attributes):
    nodes = [{"id": task, "time": 1} for task in ids]
    problem = load({"graph": attributes, "nodes": nodes, "links": [{"source": 0, "target": 1}]})
    assert (problem.source.tolist(), problem.target.tolist()) == ([0], [1])


def test_ends_that_are_ids_are_not_positions(load):
    nodes = [{"id": task, "time": 1} for task in (1, 0)]
    assert load({"nodes": nodes, "links": [{"source": 0, "target": 1}]}).source.tolist() == [1]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"pairs": [["a", "b"]]}, "if 'pairs' holds the edges"),
        ({"edges": [{}], "links": [{}]}, "each of 'edges', 'links' may be the list of edges"),
        ({"adjacency": [[]]}, "adjacency has 1 lists for 2 nodes"),
        ({"directed": False}, "must be directed"),
    ],
)
def test_faults(refusal, more, message):
    assert message in refusal({"nodes": [{"id": "a", "time": 1}, {"id": "b", "time": 1}]} | more)
