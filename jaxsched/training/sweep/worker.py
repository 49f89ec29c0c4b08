"""A process's devices at work on a sweep. It keeps compiled programs, and nothing of any trial."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, lru_cache

import numpy as np

from jaxsched.agent.architecture import Architecture
from jaxsched.agent.policy import load_policy
from jaxsched.problem import Problem
from jaxsched.training.config import Config
from jaxsched.training.memory import require_room
from jaxsched.training.pacing import Stride, Timer
from jaxsched.training.run import starting_from
from jaxsched.training.sweep import memory
from jaxsched.training.sweep.folder import FILES_AT_ONCE
from jaxsched.training.sweep.jobs import Job, Report
from jaxsched.training.sweep.plan import Capacity
from jaxsched.training.sweep.program import Graphs, GroupProgram, Judge
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.trial_run import TrialRun
from jaxsched.training.trainer import TrainState

PROGRAMS_KEPT = 16


class Worker:
    def __init__(
        self, sweep: Sweep, problems: Sequence[Problem], should_stop: Callable[[], bool]
    ) -> None:
        self._sweep, self._problems, self._should_stop = sweep, problems, should_stop
        self._program = lru_cache(PROGRAMS_KEPT)(lambda shape: GroupProgram(shape, problems))
        self._judge = lru_cache(PROGRAMS_KEPT)(self._new_judge)
        self._strides: dict[tuple[Config, int], Stride] = {}

    def capacity(self, shape: Config) -> Capacity:
        require_room(shape, self._problems)
        program = self._program(shape)
        if shape.init:  # one that does not fit is refused before anything is written
            starting_from(shape.init, program.state_shapes, program)
        return memory.capacity(self._sweep, program, self._judge(shape.policy))

    def train(self, job: Job) -> list[Report]:
        """Until the orders are done, a checkpoint is due, or the sweep is to stop."""
        program, name = self._program(job.shape), f"{socket.gethostname()}:{os.getpid()}"
        blank, fresh = program.state_shapes, cache(self._starter(program))
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            runs = list(pool.map(TrialRun, job.orders))
            for run in runs:
                run.begin(blank, fresh)
            compiled = None
            if program.is_new(job.width) and any(run.updates_to_row for run in runs):
                # It compiles during the first validation, on the cores that tracing leaves idle.
                compiled = pool.submit(program.lower(job.width, _inputs(runs)).compile)
            self._validate(job, runs)
            if compiled:
                compiled.result()
            self._advance(job, runs)
            return list(pool.map(lambda run: run.save(program, name), runs))

    def test(self, shape: Config, width: int, folders: Sequence[str]) -> tuple[int, list[float]]:
        """How many fresh graphs were drawn, and each saved policy's mean ratio on them."""
        judge, devices = self._judge(shape.policy), self._program(shape).devices
        actors, size = [load_policy(folder).weights for folder in folders], width * len(devices)
        each = len(self._validation_graphs[1])
        ratios = np.zeros((-(-self._sweep.test_graphs // each), len(actors)))
        for draw, row in enumerate(ratios, 1):
            graphs = self._graphs(draw)
            for first in range(0, len(actors), size):
                pack = actors[first : first + size]
                results = judge.validate_pack(pack, graphs, devices, width, draw)
                row[first : first + size] = [result["validation_ratio"] for result in results]
        return len(ratios) * each, ratios.mean(axis=0).tolist()

    def _advance(self, job: Job, runs: list[TrialRun]) -> None:
        stride = self._strides.setdefault((job.shape, job.width), Stride())
        timer = Timer(self._sweep.config.checkpoint_seconds)
        while (going := [run for run in runs if run.updates_to_row]) and not self._should_stop():
            count = min(stride.updates, *(run.updates_to_row for run in going))
            began = time.monotonic()
            results = self._program(job.shape).advance(job.width, _inputs(going), count)
            stride.took(count, seconds := time.monotonic() - began)
            for run, (state, metrics) in zip(going, results, strict=True):
                run.take(state, metrics, seconds)
            self._validate(job, going)
            if timer.due:
                break

    def _validate(self, job: Job, runs: list[TrialRun]) -> None:
        if due := [run for run in runs if run.owes_row]:
            actors = [run.progress.state.weights["actor"] for run in due]
            results = self._judge(job.shape.policy).validate_pack(
                actors, self._validation_graphs, self._program(job.shape).devices, job.width
            )
            for run, result in zip(due, results, strict=True):
                run.add_row(result)

    def _starter(self, program: GroupProgram) -> Callable[[int], TrainState]:
        if init := program.config.init:
            return lambda seed: starting_from(init, program.fresh(seed), program)
        return program.fresh

    def _new_judge(self, policy: Architecture) -> Judge:
        return Judge(replace(self._sweep.config, policy=policy, shards=1), self._problems)

    def _graphs(self, draw: int) -> Graphs:
        return self._judge(self._sweep.config.policy).graphs(draw)

    @cached_property
    def _validation_graphs(self) -> Graphs:
        return self._graphs(0)


def _inputs(runs: Sequence[TrialRun]) -> list[tuple[TrainState, Config]]:
    return [(run.progress.state, run.config) for run in runs]
