"""Random programs against running their tasks one by one on plain arrays."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched.runtime import Buffer, Program, Runtime, execute
from jaxsched.runtime.executor import out_of_order
from jaxsched.runtime.graph import boxes

PRIME = 10_007
SHAPES = (), (12,), (6, 7), (4, 3, 5)


def random_index(rng, shape):
    def one(length):
        low, high = sorted(rng.integers(length + 1, size=2))
        return [slice(None), int(rng.integers(length)), slice(low, high), slice(low, high + 2)][
            rng.integers(4)
        ]

    return (*map(one, shape), ...)


def mix(salt, shapes, updates, *arrays):
    """Every output depends on every input element, and on where that stands."""
    digest = salt
    for array in arrays:
        digest = (31 * digest + int(array.ravel() @ np.arange(1, array.size + 1))) % PRIME
    for array in arrays[len(arrays) - updates :]:
        array[...] = (3 * array + digest) % PRIME
    made = [
        (digest + i + np.arange(int(np.prod(s))).reshape(s)) % PRIME for i, s in enumerate(shapes)
    ]
    return made[0] if len(made) == 1 else made


def random_tasks(rng, target, tasks, devices=1, shapes=SHAPES):
    """Submits to `target`, and yields the buffers with what they must hold after each task."""
    arrays = [np.array(rng.integers(PRIME, size=shape)) for shape in shapes]
    buffers = list(map(Buffer, arrays))
    for salt in range(tasks):
        changed = rng.permutation(len(shapes))[: rng.integers(1, 3)]
        updated, written = np.split(changed, [rng.integers(len(changed) + 1)])
        read = [i for i in rng.integers(len(shapes), size=rng.integers(4)) if i not in updated]
        reads, updates, writes = (
            [(i, random_index(rng, shapes[i])) for i in chosen]
            for chosen in (read, updated, written)
        )
        kernel = partial(mix, salt, [arrays[i][at].shape for i, at in writes], len(updates))
        target.submit(
            "mix",
            kernel,
            reads=[buffers[i][at] for i, at in reads],
            updates=[buffers[i][at] for i, at in updates],
            writes=[buffers[i][at] for i, at in writes],
            home=rng.integers(devices),
        )
        result = kernel(*(arrays[i][at] for i, at in reads + updates))
        for (i, at), value in zip(writes, [result] if len(writes) == 1 else result, strict=True):
            arrays[i][at] = value
        yield buffers, arrays


def random_program(rng, tasks=60, **options):
    program = Program()
    *_, (buffers, arrays) = random_tasks(rng, program, tasks, **options)
    return program, buffers, arrays


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that small programs fill the queue, use the memory lanes, and have their cells joined."""
    monkeypatch.setattr(out_of_order, "QUEUE_LENGTH", 40)
    monkeypatch.setattr(out_of_order, "LIGHT_BYTES", 8)
    monkeypatch.setattr(boxes, "FEW_CELLS", 2)


@pytest.mark.parametrize(
    "mode", [{}, {"lookahead": 0}, {"lookahead": 3}, {"simple": True}], ids=str
)
def test_any_placement_gives_the_sequential_result(mode):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        program, buffers, arrays = random_program(rng)
        placement = rng.integers(1 + seed % 5, size=len(program.tasks))
        np.testing.assert_equal(execute(program, placement, buffers, **mode).outputs, arrays)


def test_any_order_that_the_task_graph_allows_gives_the_sequential_result():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        program, buffers, arrays = random_program(rng)
        start = rng.random(len(program.tasks))
        plan = jaxsched.Schedule(program.problem(3), rng.integers(3, size=len(start)), start, start)
        np.testing.assert_equal(execute(program, plan, buffers).outputs, arrays)


@pytest.mark.parametrize("inline", [False, True])
def test_any_order_that_the_instruction_graph_allows_gives_the_sequential_result(lowered, inline):
    """Threads seldom find a missing dependency. Running the newest ready instruction does."""
    for seed in range(25):
        rng = np.random.default_rng(seed)
        program, buffers, arrays = random_program(rng, 40, devices=3)
        lowering, waiting = lowered(program, lookahead=seed % 3, inline=inline)
        results = [lowering.download(buffer[...])[0] for buffer in buffers]
        lowering.release_all()
        while waiting:
            ready = (i for i in reversed(waiting) if all(d.done or d is i for d in i.dependencies))
            waiting.remove(instruction := next(ready))
            for step in (*instruction.inline, instruction):
                step.action()
            instruction.done = True
        np.testing.assert_equal([result.array for result in results], arrays)


def test_a_stream_can_be_read_at_any_moment():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        with Runtime(3, lookahead=seed) as runtime:
            for buffers, arrays in random_tasks(rng, runtime, 80, devices=3):
                if rng.random() < 0.1:
                    i = rng.integers(len(buffers))
                    at = random_index(rng, SHAPES[i])
                    np.testing.assert_equal(runtime.read(buffers[i][at]), arrays[i][at])


def test_jax_devices_give_the_sequential_result():
    program, buffers, arrays = random_program(
        np.random.default_rng(0), 30, devices=2, shapes=[(), (5,)]
    )
    run = execute(program, None, buffers, devices=jax.devices()[:1] * 2, lookahead=0)
    np.testing.assert_equal(run.outputs, arrays)


@pytest.mark.parametrize(("method", "queue"), [("dmdas", 0), ("heft", 2)])
def test_a_dispatcher_gives_the_sequential_result(method, queue):
    program, buffers, arrays = random_program(np.random.default_rng(0), 40)
    dispatcher = jaxsched.Dispatcher(program.problem(3), method=method, queue=queue)
    run = execute(program, dispatcher, buffers)
    np.testing.assert_equal(run.outputs, arrays)
    assert dispatcher.done
