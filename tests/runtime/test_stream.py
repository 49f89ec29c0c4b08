import gc
import threading

import numpy as np
import pytest

from jaxsched import InputError
from jaxsched.runtime import (
    Buffer,
    Program,
    Runtime,
    TaskError,
    execute,
    neighbourhood,
    one_to_one,
    stream,
)
from jaxsched.runtime.executor import out_of_order
from jaxsched.runtime.executor.instructions import Instruction
from jaxsched.runtime.executor.memory import Pool

LONG = 120  # seconds after which a test that would hang fails


def awaiting(event):
    def kernel(*arrays):
        assert event.wait(LONG)

    return kernel


def test_a_later_task_overtakes_one_that_waits_for_its_input():
    overtaken, a = threading.Event(), Buffer(np.zeros(1))
    with Runtime(2) as runtime:
        runtime.submit("slow", awaiting(overtaken), updates=a, home=0)
        runtime.submit("waits", lambda a: None, reads=a, home=1)
        runtime.submit("free", overtaken.set, home=1)
    assert runtime.counts["kernel"] == 3


def test_a_copy_overlaps_kernels_on_both_of_its_devices():
    copied, a = threading.Event(), Buffer.empty(10_000)
    with Runtime(2, listener=lambda event: event.kind == "copy" and copied.set()) as runtime:
        runtime.submit("make", lambda: np.ones(10_000), writes=a, home=0)
        runtime.wait()
        runtime.submit("busy", awaiting(copied), home=1)
        runtime.submit("busy", awaiting(copied), home=0)
        runtime.submit("use", lambda a: None, reads=a, home=1)
    assert runtime.counts["copied_bytes"] == 80_000


def test_reading_waits_only_for_the_tasks_that_it_needs():
    done, a = threading.Event(), Buffer.empty(())
    with Runtime(2) as runtime:
        runtime.submit("slow", awaiting(done), home=0)
        runtime.submit("quick", lambda: 7, writes=a, home=1)
        assert runtime.read(a) == 7
        done.set()


def test_history_and_dropped_buffers_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(out_of_order, "QUEUE_LENGTH", 64)
    a, b, constant = (Buffer(np.zeros(6)) for _ in range(3))
    with Runtime(2, lookahead=0) as runtime:
        for _ in range(1500):
            reads = [neighbourhood(a), constant]
            runtime.parallel_for("step", lambda *_: None, 6, 2, reads=reads, updates=one_to_one(b))
            runtime.submit("scratch", lambda: 1, writes=Buffer.empty(()))
            a, b = b, a
        runtime.wait()
        gc.collect()
        alive = sum(type(each) is Instruction for each in gc.get_objects())
        counts = runtime.counts
    assert counts["kernel"] == 4500
    assert alive < 1000
    assert counts["allocate"] - counts["free"] < 100


def test_the_pool_reuses_a_block_and_drops_those_of_other_sizes():
    pool = Pool()
    pool.give_back(block := pool.take(2**21 + 8))
    assert pool.take(2**21 + 8) is block
    pool.give_back(block)
    assert len(pool.take(16)) == 16
    assert pool.take(2**21 + 8) is not block


def divide(*arrays):
    return 1 // 0


@pytest.mark.parametrize("simple", [False, True])
def test_a_failure_reaches_a_caller_who_is_waiting_for_room(monkeypatch, simple):
    monkeypatch.setattr(out_of_order, "QUEUE_LENGTH", 8)
    monkeypatch.setattr(stream, "BATCH", 4)
    a, later = Buffer(np.zeros(1)), []
    failure = pytest.raises(TaskError, match="task 'bad one' failed: ZeroDivisionError")
    with failure as caught, Runtime(2, simple=simple) as runtime:
        runtime.submit("bad one", divide, updates=a)
        while True:
            runtime.submit("later", later.append, updates=a)
    assert (caught.value.task, type(caught.value.__cause__)) == ("bad one", ZeroDivisionError)
    assert not later


def test_a_failure_does_not_wait_for_a_kernel_that_is_stuck():
    began, released, ended = (threading.Event() for _ in range(3))
    program = Program()
    program.submit("stuck", lambda: (began.set(), released.wait(LONG), ended.set()), home=0)
    program.submit("bad", lambda: (began.wait(LONG), divide()), home=1)
    with pytest.raises(TaskError, match="'bad'"):
        execute(program)
    assert not ended.is_set()
    released.set()


class InTurn:
    """A dispatcher that runs one task at a time."""

    def __init__(self, problem):
        self.problem, self._tasks = problem, iter(problem.ids)

    def start(self, time):
        return self.finished(None, time)

    def finished(self, task, time):
        return [(task, 0)] if (task := next(self._tasks, None)) else []


def test_a_failure_reaches_the_caller_under_a_dispatcher():
    program = Program()
    program.submit("good", lambda: None)
    program.submit("bad", divide)
    with pytest.raises(TaskError, match="'bad'"):
        execute(program, InTurn(program.problem(1)))


WRONG_KERNELS = {
    "returned nothing": lambda a: None,
    r"shape \(2,\)": lambda a: a[:2],
    "float64.*holds int64": lambda a: a / 2,
    "read-only": lambda a: a.fill(0),
    "SystemExit": lambda a: exit(),
}


@pytest.mark.parametrize("message", WRONG_KERNELS)
def test_a_wrong_kernel_is_named(message):
    a = Buffer([1, 2, 3])
    with pytest.raises(TaskError, match=f"task 'k' .*{message}"), Runtime(1) as runtime:
        runtime.submit("k", WRONG_KERNELS[message], reads=a, writes=a)


def test_unwritten_data_cannot_be_read():
    with pytest.raises(InputError, match=r"reads a\[1:2\], which"), Runtime(1) as runtime:
        runtime.submit("half", lambda: 1, writes=(a := Buffer.empty(2, name="a"))[0])
        runtime.read(a)


def test_closing_ends_the_threads():
    before = set(threading.enumerate())
    with Runtime(3) as runtime:
        assert len(set(threading.enumerate()) - before) == 7
    assert set(threading.enumerate()) <= before
    with pytest.raises(InputError, match="closed"):
        runtime.submit("late", print)
