import math

import networkx as nx
import numpy as np
import pytest

from jaxsched import InputError, from_arrays, from_networkx

EXPECTED = {"1": {"cpu": 2, "gpu": 2}, "(0, 1)": {"cpu": 9, "gpu": 1}}, {("1", "(0, 1)"): 3}


@pytest.fixture
def graph():
    graph = nx.DiGraph(name="mine")
    graph.add_node(1, time=np.float32(2), hours=7)
    graph.add_node((0, 1), time={"cpu": 9, "gpu": 1}, hours=8)
    graph.add_edge(1, (0, 1), weight=3, volume=30)
    return graph


def test_networkx(graph, graph_of):
    assert graph_of(from_networkx(graph)) == EXPECTED
    chosen = from_networkx(graph, time="hours", data="volume", devices=2)
    assert (chosen.name, chosen.times.tolist(), chosen.data[0]) == ("mine", [[7, 7], [8, 8]], 30)


@pytest.mark.parametrize("key", ["edges", "links"])
def test_node_link_json(graph, graph_of, load, key):
    graph.nodes[1]["time"] = 2
    assert graph_of(load(nx.node_link_data(graph, edges=key))) == EXPECTED


def test_bad_networkx_graphs(graph, refusal):
    with pytest.raises(InputError, match="undirected"):
        from_networkx(graph.to_undirected())
    with pytest.raises(InputError, match="no edge has the attribute 'bytes'"):
        from_networkx(graph, data="bytes")
    assert "must be directed" in refusal(nx.node_link_data(nx.path_graph(2), edges="edges"))


@pytest.mark.parametrize(
    ("times", "edges", "options"),
    [
        ({"cpu": [2, 9], "gpu": [2, 1]}, [(0, 1, 3)], {}),
        ([[2, 2], [9, 1]], np.array([[0, 1]]), {"data": [3], "devices": "cpu:3,gpu:1"}),
        ({"cpu": [2, 9], "gpu": [2, 1]}, zip([0], [1], strict=True), {"data": 3}),
    ],
)
def test_arrays(graph_of, times, edges, options):
    assert graph_of(from_arrays(times, edges, ids=[1, (0, 1)], **options)) == EXPECTED


def test_a_table_without_devices_has_a_device_a_column():
    times = [[1, math.inf, 3], [4, 5, 6]]
    assert from_arrays(times).times.tolist() == times
    assert from_arrays([1, 2], devices=2).times.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("times", "edges", "options", "message"),
    [
        ([1, math.nan], [], {}, r"times\[1\]: task '1': the time is nan"),
        ([[1], [1, 2]], [], {}, "not a regular array"),
        ([[1, 2]], [], {"devices": 3}, "2 columns for 3 devices"),
        ([1, 2], [], {"ids": "a"}, "1 ids for 2 tasks"),
        ([1, 2], [(0, 2)], {}, r"edges\[0\] names task 2"),
        ([1, 2], [(-1, 0)], {}, r"an end of edges\[0\] is -1"),
        ([1, 2], [0, 1], {}, r"edges has shape \(2,\)"),
        ([1, 2], [(0, 1)], {"data": [1, 2]}, "for 1 edges"),
    ],
)
def test_bad_arrays(times, edges, options, message):
    with pytest.raises(InputError, match=message):
        from_arrays(times, edges, **options)
