"""Each operation, in each form, against NumPy. Shapes are fixed, so that each compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxsched import Env, InputError, use_ops
from jaxsched.env import ops
from tests.reference import random_problem

BATCH = 64
LENGTHS = 5, 40  # each side of the longest axis that is written out


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def batched(function, *arguments):
    return jax.device_get(jax.jit(jax.vmap(function))(*arguments))


@pytest.mark.parametrize("length", LENGTHS)
def test_take_keeps_every_bit_and_reads_the_last_row_past_the_end(length, rng, form):
    times = np.float32(rng.lognormal(0, 9, (BATCH, length, 3)))
    times[rng.random(times.shape) < 0.2] = np.inf
    words = rng.integers(2**32, size=(BATCH, length), dtype=np.uint32)
    rows, columns = rng.integers(length + 3, size=(BATCH, 4)), rng.integers(3, size=(BATCH, length))

    def read(times, words, rows, columns):
        by_row = [ops.take(array, rows) for array in (times, words, words % 2 == 0)]
        return *by_row, ops.take(times, rows[0], columns[0]), ops.take_along(times, columns)

    found = batched(read, times, words, rows, columns)
    each, last = np.arange(BATCH), np.minimum(rows, length - 1)
    wanted = [array[each[:, None], last] for array in (times, words, words % 2 == 0)]
    wanted += [times[each, last[:, 0], columns[:, 0]]]
    wanted += [np.take_along_axis(times, columns[..., None], 2)[..., 0]]
    for a, b in zip(found, wanted, strict=True):
        assert_array_equal(a, b, strict=True)


def test_put_and_log_at_replace_one_row(rng, form):
    array, row = np.float32(rng.random((BATCH, 9, 2))), np.float32(rng.random((BATCH, 2)))
    index, active = rng.integers(9, size=BATCH), rng.random(BATCH) < 0.5

    def write(array, index, row, active):
        logged = ops.log_at(array, jnp.int32(4), row)
        return ops.put(array, index, row), ops.put(array, index, row, active), logged

    always, if_active, logged = batched(write, array, index, row, active)
    wanted = array.copy()
    wanted[np.arange(BATCH), index] = row
    assert_array_equal(always, wanted)
    assert_array_equal(if_active, np.where(active[:, None, None], wanted, array))
    array[:, 4] = row
    assert_array_equal(logged, array)


@pytest.mark.parametrize(("operation", "plain"), [(ops.add_at, np.add), (ops.max_at, np.maximum)])
def test_repeated_indices_combine_and_one_past_the_end_is_dropped(operation, plain, rng, form):
    array, values = rng.integers(-9, 9, (BATCH, 6)), rng.integers(-9, 9, (BATCH, 10))
    index, wanted = rng.integers(7, size=(BATCH, 10)), np.pad(array, [(0, 0), (0, 1)])
    plain.at(wanted, (np.arange(BATCH)[:, None], index), values)
    assert_array_equal(batched(operation, array, index, values), wanted[:, :6])


@pytest.mark.parametrize("length", [1, *LENGTHS])
def test_reductions(length, rng, form):
    values, names = rng.integers(-4, 5, (BATCH, 3, length)), ("add", "minimum", "bitwise_or")

    def reduced(values):
        totals = [ops.reduce(getattr(jnp, name), values) for name in names]
        across = ops.reduce(jnp.maximum, values.T, 0)
        return *totals, across, ops.argmin(values), ops.running_sum(values)

    wanted = [getattr(np, name).reduce(values, -1) for name in (*names, "maximum")]
    wanted += [values.argmin(-1), values.cumsum(-1)]
    for a, b in zip(batched(reduced, values), wanted, strict=True):
        assert_array_equal(a, b)


def test_loops_and_branches(rng, form):
    def run(value):
        def halve(_, value):
            return jnp.where(value > 9, value // 2, value)

        halved = ops.loop(lambda _, value: value > 9, halve, value, most=3)
        summed = ops.repeat(jnp.int32(4), lambda nth, total: total + nth, value, 7, small=True)
        flipped = ops.when(value > 150, lambda: -value, value, small=True)
        return halved, summed, ops.materialize(flipped), ops.batch_max(value)

    values = rng.integers(200, size=BATCH)
    halved, summed, flipped, most = batched(run, values)
    assert_array_equal(halved, values >> np.searchsorted([10, 20, 40], values, side="right"))
    assert_array_equal(summed, values + 6)
    assert_array_equal(flipped, np.where(values > 150, -values, values))
    assert_array_equal(most, values.max())


def test_each_child_is_visited_once_with_its_data(form):
    env = Env(14, 4, 70)

    @jax.jit
    def visits(params, active):
        def visit(seen, children):
            return children.add(seen[0], 1), children.set(seen[1], children.data)

        empty = jnp.zeros(14, jnp.int32), jnp.zeros(14, jnp.float32)
        return jax.vmap(lambda i: ops.for_children(params, i, active, visit, empty))(jnp.arange(14))

    for seed in range(30):
        host = jax.device_get(env.pack(random_problem(seed)))
        source, target, data = (a[: host.num_edges] for a in (host.source, host.target, host.data))
        wanted = np.zeros((2, 14, 14))
        wanted[0, source, target], wanted[1, source, target] = 1, data
        assert_array_equal(visits(host, True), wanted)
        assert not np.any(visits(host, False))


@pytest.mark.parametrize(
    ("form", "platform", "options", "is_dense"),
    [
        ("auto", "cpu", {}, False),
        ("auto", "gpu", {}, True),
        ("auto", "tpu", {}, True),
        ("auto", "tpu", {"small": False}, False),
        ("auto", "tpu", {"on": ops.GPUS}, False),
        ("indexed", "gpu", {}, False),
        ("dense", "cpu", {"small": False}, True),
    ],
)
def test_the_choice_of_form(form, platform, options, is_dense):
    with use_ops(form), ops.on_platform(platform):
        assert ops.dense_or_indexed(lambda: True, lambda: False, **options) is is_dense


def test_a_jitted_function_follows_a_change_of_form():
    which = jax.jit(lambda: ops.dense_or_indexed(lambda: 1, lambda: 0))
    for form, wanted in (("indexed", 0), ("dense", 1), ("indexed", 0)):
        with use_ops(form):
            assert which() == wanted


def test_the_platform_follows_the_default_device():
    for device, platform in (("tpu", "tpu"), (jax.devices("cpu")[0], "cpu")):
        with jax.default_device(device):
            assert ops.platform() == platform


def test_a_misspelt_form_is_named():
    with pytest.raises(InputError, match="did you mean 'dense'"):
        use_ops("dence")
