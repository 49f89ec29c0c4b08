import random
import warnings

import networkx as nx
import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, InputWarning, Platform, Problem, Shared, group

IDS = "enc/l0/dot", "enc/l0/tanh", "enc/add", "enc/l1/dot", "head/dot", "sum"
EDGES = [(0, 1, 5), (0, 2, 7), (1, 2, 3), (2, 3, 2), (0, 3, 4), (3, 4, 1), (2, 4, 6), (4, 5, 1)]


def model(**more):
    platform = Platform.of({"cpu": 1, "gpu": 1}, capacity={"memory": 100, "cores": 8})
    times = [[1, 10], [2, 20], [4, np.inf], [8, 80], [16, 160], [32, 320]]
    return Problem(IDS, times, *zip(*EDGES, strict=True), platform, **more)


def edges_of(problem):
    ends = zip(problem.source, problem.target, problem.data, strict=True)
    return {(problem.ids[a], problem.ids[b]): data for a, b, data in ends}


def test_a_group_carries_everything_of_its_members():
    grouped = group(
        model(
            needs={"cores": [1, 4, 2, 1, 3, 1]},
            keeps={"memory": [10, 0, 0, 20, 5, 0]},
            shared=[Shared("table", {"memory": 9}, [0, 3, 4])],
            release=[2, 0, 0, 6, 0, 1],
            job=["a", None, "a", None, None, "b"],
        )
    )
    assert grouped.ids == ("enc", "head", "sum")
    assert grouped.class_times.tolist() == [[15, np.inf], [16, 160], [32, 320]]
    assert edges_of(grouped) == {("enc", "head"): 1 + 6, ("head", "sum"): 1}
    assert grouped.needs["cores"].tolist() == [4, 3, 1]
    assert grouped.keeps["memory"].tolist() == [30, 5, 0]
    assert grouped.shared == (Shared("table", {"memory": 9}, (0, 1)),)
    assert (grouped.release.tolist(), grouped.job) == ([6, 0, 1], ("a", None, "b"))


@pytest.mark.parametrize(
    ("by", "ids"),
    [
        (2, ("enc/l0", "enc/add", "enc/l1", "head", "sum")),
        (["enc", "/enc/l0/"], ("enc/l0", "enc", "head/dot", "sum")),
        ("enc", ("enc", "head/dot", "sum")),
        ({"head/dot": "end", "sum": "end"}, (*IDS[:4], "end")),
        (lambda task: "all", ("all",)),
    ],
)
def test_ways_to_name_groups(by, ids):
    assert group(model(), by).ids == ids


def test_a_result_goes_to_a_group_once():
    assert edges_of(group(model(), ["enc", "enc/l0"]))["enc/l0", "enc"] == max(7, 4) + 3


def test_a_group_that_is_entered_twice_is_split():
    ids = "/out/cast", "/norm/a", "/norm/b", "/mix/c", "/norm/d", "/out/e"
    problem = jaxsched.from_arrays(
        [1, 2, 4, 8, 16, 32], [(0, 5), (1, 2), (2, 3), (3, 4), (4, 5)], ids=ids
    )
    with pytest.warns(InputWarning, match="leaves the group '/norm' and enters it again;"):
        grouped = group(problem)
    times = dict(zip(grouped.ids, grouped.class_times[:, 0], strict=True))
    assert times == {"/out": 33, "/norm #1": 6, "/mix": 8, "/norm #2": 16}


def test_random_groups_keep_every_task_and_edge_and_split_only_on_cycles():
    for seed in range(60):
        rng, n = random.Random(seed), 14
        order = rng.sample(range(n), n)
        edges = [(order[a], order[b]) for b in range(n) for a in range(b) if rng.random() < 0.12]
        names = [rng.choice("abcdefgh") for _ in range(n)]
        ids = [f"{name}/{i}" for i, name in enumerate(names)]
        with warnings.catch_warnings(action="ignore"):  # a time's bits show a group's members
            grouped = group(jaxsched.from_arrays([2**i for i in range(n)], edges, ids=ids))
        times = dict(zip(grouped.ids, grouped.class_times[:, 0].astype(int), strict=True))
        owner = {i: part for part, time in times.items() for i in range(n) if time >> i & 1}
        assert [owner[i][0] for i in range(n)] == names and sum(times.values()) == 2**n - 1
        crossing = {(owner[a], owner[b]) for a, b in edges if owner[a] != owner[b]}
        assert set(edges_of(grouped)) == crossing
        merged = nx.DiGraph((names[a], names[b]) for a, b in edges)
        cyclic = {
            g for part in nx.strongly_connected_components(merged) if len(part) > 1 for g in part
        }
        assert {part[0] for part in times if "#" in part} <= cyclic


@pytest.mark.parametrize(
    ("by", "more", "message"),
    [
        (0, {}, "a depth of 1 or more"),
        (["haed"], {}, "no scope 'haed': did you mean 'head'"),
        ({"nothing": "a"}, {}, "no task 'nothing'"),
        ({"head/dot": "sum"}, {}, "'sum' is the name of a group, and of a task"),
        (1, {"job": list("aaabbb")}, "'enc' would be in both job 'a' and job 'b'"),
        (1, {"keeps": {"memory": 30}}, "once grouped, task 'enc' fits on no device"),
    ],
)
def test_a_grouping_that_cannot_be_is_refused(by, more, message):
    with pytest.raises(InputError, match=message):
        group(model(**more), by)


def test_the_placement_maps_names_to_devices():
    times = {"cpu": [1, 1, 9], "gpu": [9, 9, 1]}
    problem = jaxsched.from_arrays(times, [(0, 1)], ids=["a/x", "a/y", "b/z"])
    plan = jaxsched.schedule(group(problem), "heft")
    assert plan.placement() == {"a": "cpu0", "b": "gpu0"}
    assert plan.placement(["host", "card"]) == {"a": "host", "b": "card"}
    with pytest.raises(InputError, match="for 2 devices, not 1"):
        plan.placement(["host"])
