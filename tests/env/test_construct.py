"""`make_params` and the graph observation, against what the host makes of the same problem."""

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, Graph, InputError, make_params
from tests.reference import make_problem, random_problem, scaled

ENV = Env(24, 5, 120)
HEFT = jax.jit(lambda params: jaxsched.heft(params).time * params.scale)


def from_arrays(problem):
    """Padded, and with the tasks numbered backwards, so that edges point at earlier ones."""
    n, k, e = problem.num_tasks, problem.num_devices, problem.num_edges
    source, target = (np.pad(n - 1 - a, (0, 120 - e)) for a in (problem.source, problem.target))
    links = problem.platform.bandwidth, problem.platform.latency
    bandwidth, latency = (np.pad(a, (0, 5 - k)) for a in links)
    return make_params(
        np.pad(problem.times[::-1], [(0, 24 - n), (0, 5 - k)], constant_values=np.inf),
        *(source, target, np.pad(problem.data, (0, 120 - e))),
        edge_mask=np.arange(120) < e,
        device_class=np.pad(problem.platform.class_index, (0, 5 - k), constant_values=-1),
        bandwidth=bandwidth,
        latency=latency,
    )


@pytest.mark.parametrize("seed", range(12))
def test_ranks_order_and_bound_follow_from_the_arrays(seed):
    problem = random_problem(seed, tasks=(1, 24))
    made, packed, n = from_arrays(problem), ENV.pack(problem), problem.num_tasks
    np.testing.assert_allclose(
        made.rank[:n][::-1] * made.scale, packed.rank[:n] * packed.scale, 1e-5
    )
    real = np.asarray(made.edge_mask)
    assert (made.position[made.source] < made.position[made.target])[real].all()
    assert made.lower_bound * made.scale <= jaxsched.schedule(problem, "heft").makespan * 1.0001
    again = jaxsched.schedule(jaxsched.unpack(made), "heft").makespan
    assert HEFT(made) == pytest.approx(again, rel=1e-4)


def test_refresh_follows_an_edit():
    problem = random_problem(3, tasks=(20, 20), shortest=1)
    params = ENV.pack(problem)
    edited = jaxsched.refresh(params.replace(times=params.times.at[0].mul(50)))
    wanted = ENV.pack(jaxsched.unpack(params.replace(times=params.times.at[0].mul(50))))
    np.testing.assert_allclose(edited.rank * edited.scale, wanted.rank * wanted.scale, 1e-4)
    assert HEFT(edited) == pytest.approx(float(HEFT(wanted)), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": [0, 1], "target": [1, 0]}, "cycle"),
        ({"target": [1, 3]}, "two real tasks"),
        ({"times": [[1], [np.nan], [1]]}, "times must be 0 or more"),
        ({"times": [[1], [np.inf], [1]]}, "each task needs a device"),
        ({"data": -1}, "must be finite and 0 or more"),
        ({"data": [1, 2, 3]}, r"data must be one number or have the shape \[2\]"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(InputError, match=message):
        make_params(**{"times": [[1], [1], [1]], "source": [0, 1], "target": [1, 2]} | change)


def test_compiled_code_cannot_raise_so_it_gives_nan():
    scale = jax.jit(lambda target: make_params([[1], [1], [1]], [0, 1], target).scale)
    assert scale(np.array([1, 2])) == 1 and np.isnan(scale(np.array([1, 0])))


def test_the_graph_observation_by_hand_and_in_any_unit():
    problem = make_problem([[1, 3], [3, np.inf]], [(0, 1, 4)])  # the mean best time is 2
    observe = jax.jit(jaxsched.graph_observation)
    graph, tiny = (jax.device_get(observe(ENV.pack(p))) for p in (problem, scaled(problem, 1e-6)))
    node = dict(zip(Graph.NODES, np.expm1(graph.nodes[0]), strict=True))
    wanted = {"mean_time": 1, "best_time": 0.5, "rank": 4.5, "children": 1, "parents": 0}
    assert {name: node[name] for name in wanted} == pytest.approx(wanted)
    np.testing.assert_allclose(np.expm1(graph.edges[0]), [2, 1], 1e-6)
    np.testing.assert_allclose(np.expm1(graph.pairs[:2, :2, 0]), [[0.5, 1.5], [1.5, 0]], 1e-6)
    assert (graph.senders[0], graph.receivers[0], graph.pair_mask.sum()) == (0, 1, 3)
    padding = (
        graph.nodes[2:],
        graph.edges[1:],
        graph.devices[2:],
        graph.pairs[2:],
        graph.senders[1:],
    )
    assert not any(part.any() for part in padding)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5), graph, tiny)


def test_refresh_keeps_results_and_refuses_an_edit_that_their_order_does_not_allow():
    results = [jaxsched.Result(f"x{task}", task, [task + 1], {"memory": 2}) for task in (0, 1)]
    chain = jaxsched.Problem(
        list("abc"), [[1]] * 3, [0, 1], [1, 2], [0, 0], jaxsched.Platform.of(2), results=results
    )
    platform = chain.platform.replace(capacity={"memory": np.array([4.0, 3.0])})
    chain = chain.replace(platform=platform)
    params = jaxsched.Env.fitting([chain]).pack(chain)
    slower = jaxsched.refresh(params.replace(times=2 * params.times))
    assert len(jaxsched.unpack(slower).results) == 2
    elsewhere = params.times.at[0, params.resources.reserved[0]].set(np.inf)
    turned = {"source": params.target, "target": params.source}
    for edit in ({"times": elsewhere}, turned, {"num_edges": params.num_edges - 1}):
        with pytest.raises(InputError, match="breaks the results' safe order"):
            jaxsched.refresh(params.replace(**edit))
