import chex
import jax
import networkx as nx
import numpy as np
import pytest

import jaxsched
from jaxsched import Generator, InputError, Pool, Workload
from jaxsched.workloads.spec import FAMILIES
from tests import golden
from tests.reference import random_problem

# Each family has a task count of its own, by which its graphs are told apart.
SIZES = {family: 30 + 2 * index for index, family in enumerate(FAMILIES)} | {"cholesky": 35}
MIXTURE = Generator(
    *(
        Workload(family, tasks, devices=(2, 5), classes=(1, 3), communication=2.0)
        for family, tasks in SIZES.items()
    ),
    Workload(FAMILIES, tasks=(1, 4), devices=(1, 2), weight=2),
)


def draw(form):
    with jaxsched.use_ops(form):
        return jax.device_get(jax.jit(jax.vmap(MIXTURE))(jax.random.split(jax.random.key(0), 200)))


@pytest.fixture(scope="module")
def batch():
    return draw("indexed")


@pytest.fixture(scope="module")
def drawn(batch):
    every = [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(200)]
    return [(params, jaxsched.unpack(params)) for params in every]


def graphs(drawn, family):
    found = [problem for _, problem in drawn if problem.num_tasks == SIZES[family]]
    assert len(found) > 8
    for problem in found:
        graph = nx.DiGraph(zip(problem.source.tolist(), problem.target.tolist(), strict=True))
        graph.add_nodes_from(range(problem.num_tasks))
        yield problem, graph


def test_the_dense_form_draws_the_same_problems(batch):
    chex.assert_trees_all_close(draw("dense"), batch, rtol=1e-5)


def test_a_key_draws_the_problem_that_it_always_drew(batch):
    stored = golden.stored("generator")
    assert set(SIZES.values()) <= set(stored["num_tasks"])
    for name, means in golden.draw_means(batch, len(stored["num_tasks"])).items():
        np.testing.assert_allclose(means, stored[name], rtol=1e-5, err_msg=name)


def test_drawn_params_equal_packed_ones(drawn):
    env = MIXTURE.env()
    for params, problem in drawn:
        packed = jax.device_get(env.pack(problem))
        assert (
            0
            < params.lower_bound
            <= jaxsched.schedule(problem, "heft").makespan / params.scale * 1.0001
        )
        assert jax.tree.structure(params) == jax.tree.structure(packed)
        for name in vars(packed).keys() - {
            "lower_bound",
            "noise",
            "horizon",
            "extras",
            "resources",
            "jobs",
        }:
            a, b = np.asarray(getattr(params, name)), getattr(packed, name)
            assert a.dtype == b.dtype
            if name != "data" or problem.num_devices > 1:  # one device has no link to time it on
                np.testing.assert_allclose(a, b, 2e-5 if a.dtype == np.float32 else 0, err_msg=name)


def test_ranges_and_weights_are_kept(drawn):
    problems = [problem for _, problem in drawn]
    assert {p.num_tasks for p in problems} == {1, 2, 3, 4, *SIZES.values()}
    assert 25 < sum(p.num_tasks <= 4 for p in problems) < 55
    layered = [problem for problem, _ in graphs(drawn, "layered")]
    assert {p.num_devices for p in layered} == {2, 3, 4, 5}
    assert {len(p.platform.class_names) for p in layered} == {1, 2, 3}
    assert np.mean([p.data.mean() / p.times.mean() for p in layered]) == pytest.approx(2, rel=0.1)


def test_layered_and_erdos_renyi(drawn):
    for problem, graph in graphs(drawn, "layered"):
        assert max(degree for _, degree in graph.in_degree) <= 3
        assert 1 <= problem.depth.max() < 1.4 * 30**0.5
    assert all(0.8 < p.num_edges / p.num_tasks <= 3 for p, _ in graphs(drawn, "erdos_renyi"))


def test_trees_point_both_ways(drawn):
    trees = [graph for _, graph in graphs(drawn, "tree")]
    assert {(nx.is_arborescence(t), nx.is_arborescence(t.reverse())) for t in trees} == {
        (True, False),
        (False, True),
    }


@pytest.mark.parametrize("family", ["series_parallel", "fork_join"])
def test_series_parallel_graphs_reduce_to_one_edge(drawn, family):
    for problem, graph in graphs(drawn, family):
        while inner := [v for v in graph if graph.in_degree(v) == graph.out_degree(v) == 1]:
            graph.add_edge(*graph.predecessors(inner[0]), *graph.successors(inner[0]))
            graph.remove_node(inner[0])
        assert set(graph) == {0, problem.num_tasks - 1} and len(graph.edges) == 1


def test_a_stencil_reads_its_neighbours(drawn):
    for problem, graph in graphs(drawn, "stencil"):
        width = int((problem.depth == 0).sum())
        assert sorted(graph.predecessors(width)) == [0, 1]
        assert sorted(graph.predecessors(width + 1)) == [0, 1, 2]


def test_cholesky_has_the_known_counts(drawn):
    """Five tiles: 5 POTRF, 10 each of TRSM, SYRK and GEMM, and a longest chain of 3 * 5 - 2."""
    for problem, _ in graphs(drawn, "cholesky"):
        assert sorted(np.unique(problem.times[:, 0], return_counts=True)[1]) == [5, 10, 10, 10]
        assert (problem.num_edges, problem.depth.max() + 1) == (60, 13)


def test_shops(drawn):
    for problem, graph in graphs(drawn, "job_shop"):
        runs, k = np.isfinite(problem.times), problem.num_devices
        assert (runs.sum(axis=1) == 1).all() and (runs[:k].sum(axis=0) == 1).all()
        assert nx.dag_longest_path_length(graph) == k - 1 and not problem.data.any()
    assert all(
        np.isfinite(p.times).sum() > p.num_tasks for p, _ in graphs(drawn, "flexible_job_shop")
    )


def test_a_pool_draws_each_of_its_problems():
    pool = Pool.of([random_problem(0, tasks=(n, n)) for n in (2, 5, 9)])
    sizes = jax.jit(jax.vmap(pool))(jax.random.split(jax.random.key(0), 30)).num_tasks
    assert set(sizes.tolist()) == {2, 5, 9}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"family": "layerd"}, "did you mean 'layered'"), ({"tasks": (9, 3)}, r"tasks is \(9, 3\)")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Workload(**settings)
