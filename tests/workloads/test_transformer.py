import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched
from jaxsched import Generator, Workload
from jaxsched.workloads import transformer

ANY_MODEL = Workload(
    "transformer",
    devices=3,
    heterogeneity=0,
    communication=2,
    sequence=(1, 1200),
    chunk=(256, 512),
    layers=(1, 2),
    heads=(1, 3),
    hidden=(256, 2048),
)
# The others are told apart by their numbers of devices.
UNLIKE = Workload(
    "transformer", devices=5, classes=3, slowdown=4, sequence=(1024, 2048), chunk=512, weight=0.5
)
MIXTURE = Generator(ANY_MODEL, UNLIKE, Workload("tree", tasks=20, devices=2, weight=0.2))


def draw(form):
    ranges = jnp.array(transformer.model_ranges(ANY_MODEL))
    both = jax.jit(jax.vmap(lambda key: (MIXTURE(key), transformer.draw_model(key, ranges))))
    with jaxsched.use_ops(form):
        return jax.device_get(both(jax.random.split(jax.random.key(0), 80)))


@pytest.fixture(scope="module")
def batch():
    return draw("indexed")


@pytest.fixture(scope="module")
def drawn(batch):
    by_devices = {2: [], 3: [], 5: []}
    for i in range(80):
        params, model = jax.tree.map(lambda leaf, i=i: leaf[i], batch)
        by_devices[int(params.num_devices)].append((jaxsched.unpack(params), [*map(int, model)]))
    assert all(len(found) > 3 for found in by_devices.values())
    return by_devices


def forward_pass(sequence, chunk, layers, heads, hidden):
    """Microseconds by task and bytes by edge, from the shapes of the matrices in a forward pass."""
    times, sent, cache = [], {}, {}
    part = hidden / heads

    def task(flops, values, inputs):
        sent.update({(parent, len(times)): 2 * size for parent, size in inputs})
        times.append(max(flops / 100e12, 2 * values / 1e12) * 1e6)
        return len(times) - 1

    def norm(parents, size):
        count = len(parents) or 1
        return task((count + 4) * size, (count + 2) * size, [(p, size) for p in parents])

    for first in range(0, sequence, chunk):
        t = min(chunk, sequence - first)
        x, stream = t * hidden, []
        pairs = sum(position + 1 for position in range(first, first + t))
        for layer in range(layers):
            a = norm(stream, x)
            weights = hidden * 3 * part
            qkv = [
                task(2 * t * weights, weights + x + 3 * t * part, [(a, x)]) for _ in range(heads)
            ]
            stream = [a]
            for head, own in enumerate(qkv):
                earlier = cache.setdefault((layer, head), [])
                inputs = [*earlier, (own, 3 * t * part)]
                values = sum(size for _, size in inputs) + part * hidden + x
                stream.append(task(2 * 2 * pairs * part + 2 * x * part, values, inputs))
                earlier.append((own, 2 * t * part))
            b = norm(stream, x)
            weights = 2 * hidden * 4 * part
            stream = [b, *(task(2 * t * weights, weights + 2 * x, [(b, x)]) for _ in range(heads))]
        norm(stream, x)
    return times, sent


def test_graphs_equal_a_plain_forward_pass(drawn):
    for problem, model in drawn[3]:
        times, sent = forward_pass(*model)
        np.testing.assert_allclose(problem.times, np.tile(times, (3, 1)).T, rtol=2e-5)
        edges = zip(problem.source.tolist(), problem.target.tolist(), strict=True)
        wanted = {edge: 2 * size / 50e9 * 1e6 for edge, size in sent.items()}
        assert dict(zip(edges, problem.data, strict=True)) == pytest.approx(wanted, rel=2e-5)


def test_the_dense_form_draws_the_same_problems(batch):
    chex.assert_trees_all_close(draw("dense"), batch, rtol=1e-5)


def test_each_key_draws_its_own_length(drawn):
    assert len({model[0] for _, model in drawn[3]}) > 0.9 * len(drawn[3])
    assert {3 * 17, 4 * 17} <= {problem.num_tasks for problem, _ in drawn[5]}
    assert all((p.num_tasks, p.num_edges) == (20, 19) for p, _ in drawn[2])


def test_the_room_is_that_of_the_largest_graph():
    times, sent = forward_pass(1200, 256, 2, 3, 256)
    assert ANY_MODEL.largest_transformer == (len(times), len(sent))
    env = MIXTURE.env()
    assert env.max_tasks == len(times) and env.max_edges >= len(sent)


def test_classes_suit_operations_differently_but_alike_in_each_layer(drawn):
    for problem, _ in drawn[5]:
        np.testing.assert_allclose(problem.class_times[1:8], problem.class_times[9:16], rtol=2e-5)
    # Task 3 is attention and task 6 an MLP.
    best = [problem.class_times[[3, 6]].argmin(axis=1) for problem, _ in drawn[5]]
    assert 0.2 < np.mean([attention != mlp for attention, mlp in best]) < 0.9


def test_flops_match_the_published_count():
    """Kaplan et al. 2020, table 1: `24 * layers * d^2 + 2 * layers * context * d` a token."""
    model = transformer.Model(*np.array([1024, 256, 12, 4, 768], np.int32))
    tasks = int(model.tasks)
    flops, _ = jax.jit(lambda m: transformer.work(m, transformer.positions(m, tasks)))(model)
    per_token = 2 * 12 * 12 * 768**2 + 2 * 12 * 1024 * 768
    assert np.sum(flops) / 1024 == pytest.approx(per_token, rel=2e-3)
