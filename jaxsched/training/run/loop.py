"""The one training loop, for a run alone and for a pack of a sweep's trials."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import jax
import numpy as np

from jaxsched.env.ops import current_form, use_ops
from jaxsched.problem import InputError
from jaxsched.training.run import memory
from jaxsched.training.run.log import Row
from jaxsched.training.run.program import Updater
from jaxsched.training.run.progress import Run
from jaxsched.training.run.validation import Graphs, Validator

STRIDE_SECONDS = 2.0  # of one compiled call


@dataclass
class Loop:
    """Packs of `width` runs on each team of devices, all validated on `graphs()`."""

    updater: Updater
    validator: Validator
    graphs: Callable[[], Graphs]
    width: int = 1
    _stride: int = field(default=1, init=False)
    _preparing: list[Future[None]] = field(default_factory=list, init=False)

    def prepare_validation(self, pool: ThreadPoolExecutor) -> None:
        """Compile it in `pool`, on the cores that tracing the updates leaves idle."""
        shapes, form = self.updater.state_shapes.variables(), current_form()
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

        def prepare() -> None:
            with use_ops(form):
                self.validator.validate(
                    [blank], self.graphs(), len(self.updater.devices), self.width
                )

        self._preparing.append(pool.submit(prepare))

    def validate(
        self, actors: Sequence[Any], graphs: Graphs | None = None, draw: int = 0
    ) -> list[Row]:
        wait(self._preparing)  # whatever failed there fails again here
        lanes = len(self.updater.devices)
        return self.validator.validate(actors, graphs or self.graphs(), lanes, self.width, draw)

    @contextmanager
    def compiling(self, runs: Sequence[Run]) -> Iterator[None]:
        """The updates compile during the block."""
        if not self.updater.is_new(self.width) or not any(run.updates_to_row for run in runs):
            yield
            return
        with ThreadPoolExecutor(1) as pool:
            compiled = pool.submit(self.updater.lower(self.width, _inputs(runs)).compile)
            yield
            memory.require_room_for(compiled.result(), self.updater)

    def try_out(self, run: Run, agree: Callable[..., Any] = lambda work: work()) -> None:
        """Validate and update once, and keep nothing: what fails here has replaced no file."""
        with self.compiling([run]):
            [row] = agree(lambda: self.validate([run.progress.state.variables()]))
        if not isfinite(cost := row.get("validation_cost", 0)):
            raise InputError(f"your objective or reward gives {cost} before any training")
        if run.updates_to_row:
            self.updater.advance(self.width, _inputs([run]), 1)

    def train(
        self,
        runs: Sequence[Run],
        should_stop: Callable[[], bool],
        between: Callable[[], bool | None],
        agree: Callable[..., Any] = lambda work: work(),
    ) -> None:
        """Strides of updates until all runs are done, or `between()` or `should_stop()` is true.

        `agree(work)` does `work` on the host that writes, and gives all hosts its result.
        """

        def next_stride() -> int:
            due = [run for run in runs if run.owes_row]
            actors = [run.progress.state.variables() for run in due]
            for run, row in zip(due, self.validate(actors) if due else [], strict=True):
                run.add_row(row)
            left = [run.updates_to_row for run in runs if run.updates_to_row]
            return 0 if between() or not left else min(self._stride, *left)

        with self.compiling(runs):
            count = agree(next_stride)
        while count and not should_stop():
            going, began = [run for run in runs if run.updates_to_row], time.monotonic()
            outcomes = self.updater.advance(self.width, _inputs(going), count)
            seconds = max(time.monotonic() - began, 1e-6)
            self._stride = max(1, int(STRIDE_SECONDS * count / seconds))
            for run, outcome in zip(going, outcomes, strict=True):
                run.take(*outcome, seconds)
            count = agree(next_stride)


def _inputs(runs: Sequence[Run]) -> list[Any]:
    return [(run.progress.state, run.config) for run in runs]
