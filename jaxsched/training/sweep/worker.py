"""A process's devices at work on a sweep. It keeps compiled programs, and nothing of any trial."""

import os
import socket
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache
from itertools import count
from math import inf
from typing import Any

import numpy as np

from jaxsched.agent.policy import load_policy
from jaxsched.formats import storage
from jaxsched.problem import InputError, InputWarning
from jaxsched.training.run import memory
from jaxsched.training.run.config import Config
from jaxsched.training.run.folder import GraphFiles, RunFolder, score
from jaxsched.training.run.hosts import Hosts
from jaxsched.training.run.loop import Loop
from jaxsched.training.run.mesh import Hardware, in_words
from jaxsched.training.run.pacing import Timer
from jaxsched.training.run.program import Updater
from jaxsched.training.run.progress import Run
from jaxsched.training.run.task import Task
from jaxsched.training.run.validation import Validator
from jaxsched.training.sweep.evolution import Evolution
from jaxsched.training.sweep.folder import FILES_AT_ONCE
from jaxsched.training.sweep.jobs import Job, Order, Report
from jaxsched.training.sweep.packing import most_at_once
from jaxsched.training.sweep.plan import Capacity
from jaxsched.training.sweep.population import Population, opened_in_step
from jaxsched.training.sweep.spec import Sweep

PROGRAMS_KEPT = 16
# On a CPU, more at once gain little on small trials, and lose once they outgrow the cache.
CPU_MOST, CPU_BYTES = 4, 128e6
CPU_SHARE, ACCELERATOR_SHARE = 0.5, 0.8  # of a device's memory, for one pack
UNKNOWN_BYTES = 8e9


class Worker:
    """With several hosts, each has one of these, and they are all asked the same."""

    def __init__(
        self,
        sweep: Sweep,
        files: GraphFiles,
        should_stop: Callable[[], bool],
        hardware: Hardware | None = None,
    ) -> None:
        self._sweep, self._files, self._should_stop = sweep, files, should_stop
        self._hardware, self._hosts = hardware or Hardware(), Hosts.joined()
        keep = lru_cache(PROGRAMS_KEPT)
        self._updater = keep(lambda shape: Updater(shape, files, True, self._hardware))
        # Each architecture plays the graphs of the sweep's own config, for its reward.
        self._validator = keep(
            lambda own: Validator(Task(replace(sweep.config, policy=own), files))
        )
        self._loop = keep(self._new_loop)
        self._evolution = keep(lambda shape, size: Evolution(sweep, self._updater(shape), size))

    def should_stop(self) -> bool:
        return any(self._hosts.gather(bool(self._should_stop())))

    def capacity(
        self, shape: Config, trials: int, workers: int, measure: bool, starts: bool
    ) -> Capacity:
        """For `trials` that `workers` share. With `measure`, their programs are compiled."""
        hardware, hosts = self._hardware, len(self._hardware.hosts)
        if measure := measure and not self.should_stop():
            memory.require_room(shape, self._files, Hardware(hardware.local, hardware.target))
        updater, platform = self._updater(shape), hardware.local[0].platform
        if starts:
            updater.with_init(updater.state_shapes)  # one that does not fit is refused now
        lanes = min(self._hosts.gather(len(updater.devices))) * hosts
        whole = UNKNOWN_BYTES if (known := memory.room_on(hardware)) == inf else known
        whole /= len(hardware.local) if platform == "cpu" else 1
        most, footprints = 1, {}
        if measure:
            most = min(self._hosts.gather(self._most(shape, trials, lanes * workers, whole)))
            footprints = dict(self._loop(shape, most).footprints)
            if self._sweep.pbt:
                footprints["a step of PBT"] = self._evolution(shape, trials).footprint
        elif shape.has_own_code:
            updater.trace()
        devices = in_words(lanes * updater.sharding.devices, hosts, platform)
        decisions = shape.recipe.graphs * shape.recipe.episodes * updater.env.max_steps
        return Capacity(devices, lanes, most, decisions, footprints, whole)

    def try_out(self, shape: Config, width: int, config: Config) -> None:
        run = Run(config, self._updater(shape))
        run.set_state(self._updater(shape).start(config.seed))
        self._loop(shape, width).try_out(run)

    def train(self, job: Job) -> list[Report]:
        """Until the orders are done, a checkpoint is due, or the sweep is to stop."""
        loop, hosts = self._loop(job.shape, job.width), self._hosts
        orders, name = hosts.share(job.orders), f"{socket.gethostname()}:{os.getpid()}"
        start, strides = cache(loop.updater.start), count()
        timer = Timer(self._sweep.config.checkpoint_seconds)

        def open_all() -> list[Run]:
            runs = [Run(order.config, loop.updater, order.until) for order in orders]
            list(pool.map(_open, runs, orders))
            for run in runs:
                if run.saved is None:
                    run.set_state(start(run.config.seed))
            return runs

        def is_save_due() -> bool:
            if (done := next(strides)) <= 1:  # compiling is not counted
                timer.restart()
            return done > 0 and timer.due

        def shortest(next_stride: Callable[[], int | None]) -> int:
            return min((n for n in hosts.gather(next_stride()) if n is not None), default=0)

        def save(run: Run, order: Order) -> list[Any]:
            run.save()
            if run.divergence:
                storage.write(RunFolder(order.folder).diverged, run.divergence + "\n")
            return [order.name, run.progress.update, run.rows, bool(run.divergence), name]

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            hooks: list[Any] = []
            runs = opened_in_step(open_all, job.orders, hosts) if self._sweep.pbt else open_all()
            if self._sweep.pbt:
                evolution = self._evolution(job.shape, len(job.orders))
                hooks = [Population(self._sweep, evolution, job.orders, runs, hosts).before_stride]
            loop.train(runs, self.should_stop, is_save_due, shortest, *hooks)
            saved = hosts.gather(list(pool.map(save, runs, orders)))
        return [Report(*fields) for own in saved for fields in own]

    def test(self, shape: Config, width: int, folders: Sequence[str]) -> tuple[int, list[float]]:
        """How many fresh graphs were drawn, and each saved policy's mean score on them."""
        loop, shared = self._loop(shape, width), self._graph_source(shape)
        network = None if shape.policy.is_built_in else shape.policy.network
        actors = [load_policy(folder, network).variables for folder in folders]
        each = len(shared.graphs[1])
        scores = np.zeros((-(-self._sweep.test_graphs // each), len(actors)))
        for draw, row in enumerate(scores, 1):
            row[:] = list(map(score, loop.validate(actors, shared.fresh_graphs(draw), draw)))
        return len(scores) * each, scores.mean(axis=0).tolist()

    def _most(self, shape: Config, trials: int, lanes: int, whole: float) -> int:
        sweep, updater = self._sweep, self._updater(shape)
        is_cpu = self._hardware.local[0].platform == "cpu"
        room = sweep.memory_gb * 1e9 or whole * (CPU_SHARE if is_cpu else ACCELERATOR_SHARE)
        estimate = max(
            memory.estimate(updater.task, updater.sharding.devices).update,
            memory.estimate(self._validator(shape.policy).task, 1).validation,
        )
        usual = int(max(1, min(CPU_MOST, CPU_BYTES // estimate))) if is_cpu else trials
        limit, guess = sweep.per_device or usual, int(memory.MOST_OVERESTIMATE * room / estimate)
        return most_at_once(
            shape, lambda n: self._loop(shape, n).footprints, trials, lanes, room, limit, guess
        )

    def _graph_source(self, shape: Config) -> Validator:
        """All groups share drawn graphs. Files are the same anyway, and padded for each network."""
        return self._validator(shape.policy if any(self._files) else self._sweep.config.policy)

    def _new_loop(self, shape: Config, width: int) -> Loop:
        source = self._graph_source(shape)
        return Loop(
            self._updater(shape), self._validator(shape.policy), lambda: source.graphs, width
        )


def _open(run: Run, order: Order) -> None:
    """The sweep's lock covers its trials."""
    folder = RunFolder(order.folder)
    folder.write(order.config)
    try:
        run.open(folder, lambda: None, orbax=False)
    except storage.StorageError:
        raise
    except InputError:  # one trial's loss must not stop the others
        message = f"{folder.checkpoints}: none can be read; this trial starts again"
        warnings.warn(message, InputWarning, stacklevel=2)
        storage.remove(folder.checkpoints)
        run.open(folder, lambda: None, orbax=False)
