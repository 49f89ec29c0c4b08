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

import jax
import numpy as np

from jaxsched.agent.policy import load_policy
from jaxsched.formats import storage
from jaxsched.problem import InputError, InputWarning
from jaxsched.problem.errors import counted
from jaxsched.training.run import memory
from jaxsched.training.run.config import Config
from jaxsched.training.run.folder import GraphFiles, RunFolder, score
from jaxsched.training.run.loop import Loop
from jaxsched.training.run.pacing import Timer
from jaxsched.training.run.program import Updater
from jaxsched.training.run.progress import Run
from jaxsched.training.run.task import Task
from jaxsched.training.run.validation import Validator
from jaxsched.training.sweep.folder import FILES_AT_ONCE
from jaxsched.training.sweep.jobs import Job, Order, Report
from jaxsched.training.sweep.plan import Capacity
from jaxsched.training.sweep.spec import Sweep

PROGRAMS_KEPT = 16
# On a CPU, more at once gain little on small trials, and lose once they outgrow the cache.
CPU_MOST, CPU_BYTES = 4, 128e6
UNKNOWN_BYTES = 8e9


class Worker:
    def __init__(self, sweep: Sweep, files: GraphFiles, should_stop: Callable[[], bool]) -> None:
        self._sweep, self._files, self._should_stop = sweep, files, should_stop
        keep = lru_cache(PROGRAMS_KEPT)
        self._updater = keep(lambda shape: Updater(shape, files, teams=True))
        # Each architecture plays the graphs of the sweep's own config, for its reward.
        self._validator = keep(
            lambda own: Validator(Task(replace(sweep.config, policy=own), files))
        )
        self._loop = keep(self._new_loop)

    def capacity(self, shape: Config) -> Capacity:
        """How many trials of this shape a device should run at once, told without compiling."""
        memory.require_room(shape, self._files)
        updater, sweep, device = self._updater(shape), self._sweep, jax.local_devices()[0]
        updater.with_init(updater.state_shapes)  # one that does not fit is refused now
        if shape.has_own_code:
            updater.trace()
        update = memory.estimate(updater.task, updater.sharding.devices).update
        validation = memory.estimate(self._validator(shape.policy).task, 1).validation
        needed, part = max((update, "an update"), (validation, "validation"))
        whole = UNKNOWN_BYTES if (known := memory.device_bytes(device)) == inf else known
        whole /= jax.local_device_count() if device.platform == "cpu" else 1
        if needed > (room := sweep.memory_gb * 1e9 or whole / 2):
            raise InputError(
                f"one trial takes about {needed / 1e9:.3g} GB, and a device has {room / 1e9:.3g} "
                f"GB for trials; {memory.advice(shape, part)}, or raise sweep.memory_gb"
            )
        usual = max(1, min(CPU_MOST, CPU_BYTES // needed)) if device.platform == "cpu" else inf
        most = int(min(room // needed, sweep.per_device or usual))
        hardware = counted(updater.devices.size, f"{device.platform.upper()} device")
        decisions = shape.recipe.graphs * shape.recipe.episodes * updater.env.max_steps
        return Capacity(hardware, len(updater.devices), most, needed, decisions)

    def try_out(self, shape: Config, width: int, config: Config) -> None:
        run = Run(config, self._updater(shape))
        run.set_state(self._updater(shape).start(config.seed))
        self._loop(shape, width).try_out(run)

    def train(self, job: Job) -> list[Report]:
        """Until the orders are done, a checkpoint is due, or the sweep is to stop."""
        loop, name = self._loop(job.shape, job.width), f"{socket.gethostname()}:{os.getpid()}"
        runs = [Run(order.config, loop.updater, order.until) for order in job.orders]
        start, strides = cache(loop.updater.start), count()
        timer = Timer(self._sweep.config.checkpoint_seconds)

        def is_save_due() -> bool:
            if (done := next(strides)) <= 1:  # compiling is not counted
                timer.restart()
            return done > 0 and timer.due

        def save(run: Run, order: Order) -> Report:
            run.save()
            if run.divergence:
                storage.write(RunFolder(order.folder).diverged, run.divergence + "\n")
            return Report(order.name, run.progress.update, run.rows, bool(run.divergence), name)

        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(_open, runs, job.orders))
            for run in runs:
                if run.saved is None:
                    run.set_state(start(run.config.seed))
            loop.train(runs, self._should_stop, is_save_due)
            return list(pool.map(save, runs, job.orders))

    def test(self, shape: Config, width: int, folders: Sequence[str]) -> tuple[int, list[float]]:
        """How many fresh graphs were drawn, and each saved policy's mean score on them."""
        loop, shared = self._loop(shape, width), self._graph_source(shape)
        network = None if shape.policy.is_built_in else shape.policy.network
        actors = [load_policy(folder, network).variables for folder in folders]
        size, each = width * len(loop.updater.devices), len(shared.graphs[1])
        scores = np.zeros((-(-self._sweep.test_graphs // each), len(actors)))
        for draw, row in enumerate(scores, 1):
            graphs = shared.fresh_graphs(draw)
            for first in range(0, len(actors), size):
                results = loop.validate(actors[first : first + size], graphs, draw)
                row[first : first + size] = list(map(score, results))
        return len(scores) * each, scores.mean(axis=0).tolist()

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
