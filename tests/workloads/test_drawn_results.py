"""Drawn results, held against the checker and the host's search for a safe order."""

import jax
import numpy as np
import pytest

from jaxsched import Generator, InputError, Schedule, Streams, Workload, check, unpack
from jaxsched.host.packing import safe_order
from jaxsched.host.packing.turns import use_in_turn
from tests.result_problems import result_problems

SIZES = {"tasks": 20, "devices": (2, 3), "classes": 1}


def one_at_a_time(problem, order, device):
    """With each task long after the one before, so that its data has come."""
    start = np.argsort(order) * (problem.times.max() + problem.data.max())
    return Schedule(problem, device, start, start + problem.times[np.arange(len(order)), device])


@pytest.mark.slow
def test_the_drawn_order_fits_tightly_and_sizes_follow_the_graph():
    generator = Generator(
        Workload(("cholesky", "transformer", "tree"), sequence=512, memory=1, weight=3, **SIZES),
        Workload("tree", keeps=0.8, resources=1, memory=(1, 2), **SIZES),
        Workload("tree", **SIZES),
    )
    kinds = set()
    for seed in range(30):
        params = jax.device_get(generator(jax.random.key(seed)))
        problem = unpack(params, resources=["cores", "memory"])
        n, sizes = problem.num_tasks, np.array([each.size["memory"] for each in problem.results])
        kinds.add((problem.num_edges, bool(problem.keeps), len(sizes)))
        if not len(sizes):
            assert problem.resources is None
            continue
        for task, result in enumerate(problem.results):
            assert result.readers == tuple(problem.target[problem.source == task])
        drawn = params.results.order[:n], params.resources.reserved[:n]
        assert check(one_at_a_time(problem, *drawn)) == []
        assert check(one_at_a_time(problem, *safe_order(problem))) == []
        if not problem.keeps:
            peak = use_in_turn(problem, *drawn)[:, -1].max()
            assert peak > 0.8 * problem.platform.capacity["memory"][0]
        if n == 17:  # a norm's tensor, then queries, keys and values for each of two heads
            assert sizes[:4] / sizes[0] == pytest.approx([1, 1.5, 1.5, 1], rel=0.02)
        else:
            sent = sizes[problem.source]
            assert problem.data / problem.data.sum() == pytest.approx(sent / sent.sum(), rel=0.1)
            assert (len(set(sizes)) == 1) == (problem.num_edges == 30)  # Cholesky's tiles
    assert len(kinds) == 5


@pytest.mark.parametrize("memory", [0.5, (0, 2), -1])
def test_memory_in_which_no_order_fits_is_refused(memory):
    with pytest.raises(InputError, match=r"memory is .* within 1 to"):
        Workload(memory=memory)


def test_streams_refuse_results():
    with pytest.raises(InputError, match="has results, which a drawn stream cannot hold"):
        Streams.of([result_problems(5)[0][1]], jobs=2, load=1)
