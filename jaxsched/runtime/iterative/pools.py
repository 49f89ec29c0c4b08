"""The workers: threads or Ray actors, behind one interface."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from queue import Empty, SimpleQueue
from threading import TIMEOUT_MAX, Event
from time import perf_counter
from typing import Any, Protocol

from jaxsched.local_ray import ray_session
from jaxsched.runtime.executor.worker import Worker, one_thread_a_kernel
from jaxsched.runtime.iterative.fixed_point import FixedPoint, Vector
from jaxsched.runtime.iterative.settings import Workers

# A worker, and its block's new values. None means that it died.
Reply = tuple[int, Vector | None]


class Pool(Protocol):
    count: int

    def send(self, worker: int, x: Vector, block: int) -> None:
        """Have an idle worker evaluate a block."""

    def receive(self, timeout: float | None = None) -> Reply | None:
        """The next reply, or None if there is none in time. An update's exception is raised."""

    def clock(self) -> float:
        """The time in seconds."""


@contextmanager
def open_pool(equation: FixedPoint, workers: Workers) -> Iterator[Pool]:
    if workers.ray is None:
        with one_thread_a_kernel(), closing(_Threads(equation, workers)) as threads:
            yield threads
    else:
        with (
            ray_session(workers.ray, cpus=1) as ray,
            closing(_Actors(ray, equation, workers)) as actors,
        ):
            actors.await_start()
            yield actors


class _Evaluator:
    """What one worker does, with its injected faults."""

    def __init__(self, equation: FixedPoint, workers: Workers, worker: int) -> None:
        self._equation, self._stopped = equation, Event()
        self._delay, self._life = workers.delays.get(worker, 0), workers.deaths.get(worker)
        self._in_own_process, self._done = workers.ray is not None, 0

    def run(self, x: Vector, block: int) -> Vector | None:
        if self._done == self._life:
            if self._in_own_process:
                os._exit(1)
            return None
        self._done += 1
        values = self._equation.evaluate(x, block)
        if self._delay:
            self._stopped.wait(min(self._delay, TIMEOUT_MAX))
        return values

    def stop(self) -> None:
        self._stopped.set()


class _Threads:
    clock = staticmethod(perf_counter)

    def __init__(self, equation: FixedPoint, workers: Workers) -> None:
        self.count = workers.count
        self._evaluators = [_Evaluator(equation, workers, i) for i in range(self.count)]
        self._threads = [Worker(f"worker{i}") for i in range(self.count)]
        self._replies: SimpleQueue[Reply | BaseException] = SimpleQueue()

    def send(self, worker: int, x: Vector, block: int) -> None:
        self._threads[worker].post(self._work, (worker, x, block))

    def receive(self, timeout: float | None = None) -> Reply | None:
        try:
            reply = self._replies.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def close(self) -> None:
        for evaluator, thread in zip(self._evaluators, self._threads, strict=True):
            evaluator.stop()
            thread.close(wait=False)  # a straggler must not hold up the answer

    def _work(self, worker: int, x: Vector, block: int) -> None:
        try:
            self._replies.put((worker, self._evaluators[worker].run(x, block)))
        except BaseException as error:
            self._replies.put(error)


class _Actors:
    clock = staticmethod(perf_counter)

    def __init__(self, ray: Any, equation: FixedPoint, workers: Workers) -> None:
        self.count, self._ray = workers.count, ray
        # Actors that reserved cores would wait for ever on a cluster that has too few.
        actor = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Evaluator)
        stored = ray.put(equation)
        self._actors = [actor.remote(stored, workers, i) for i in range(self.count)]
        self._pending: dict[Any, int] = {}

    def await_start(self) -> None:
        self._ray.get([actor.__ray_ready__.remote() for actor in self._actors])

    def send(self, worker: int, x: Vector, block: int) -> None:
        self._pending[self._actors[worker].run.remote(x, block)] = worker

    def receive(self, timeout: float | None = None) -> Reply | None:
        ready, _ = self._ray.wait(list(self._pending), timeout=timeout)
        if not ready:
            return None
        worker, errors = self._pending.pop(ready[0]), self._ray.exceptions
        try:
            return worker, self._ray.get(ready[0])
        except errors.RayTaskError as error:
            raise error.cause from error
        except errors.RayError:  # its process, its memory or its machine is gone
            return worker, None

    def close(self) -> None:
        for actor in self._actors:
            self._ray.kill(actor)
