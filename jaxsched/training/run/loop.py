"""The one training loop, for a run alone and for a pack of a sweep's trials."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import isfinite
from typing import Any

from jaxsched.env.ops import current_form, use_ops
from jaxsched.problem import InputError
from jaxsched.training.run import memory
from jaxsched.training.run.log import Row
from jaxsched.training.run.memory import Footprint
from jaxsched.training.run.program import Updater, zeros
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
        blank, form = zeros(self.updater.state_shapes.variables()), current_form()

        def prepare() -> None:
            with use_ops(form):
                self.validator.validate([blank], self.graphs(), self._lanes, self.width)

        self._preparing.append(pool.submit(prepare))

    def validate(
        self, actors: Sequence[Any], graphs: Graphs | None = None, draw: int = 0
    ) -> list[Row]:
        wait(self._preparing)  # whatever failed there fails again here
        graphs = graphs or self.graphs()
        return self.validator.validate(actors, graphs, self._lanes, self.width, draw)

    @cached_property
    def footprints(self) -> dict[str, Footprint]:
        """Of `an update` and of `validation`. They are compiled for this, and stay so."""
        update = self.updater.prepare(self.width).start()
        actor = self.updater.state_shapes.variables()
        validation = self.validator.prepare(actor, self.graphs(), self._lanes, self.width)
        validation.start()
        return {"an update": Footprint.of(update), "validation": Footprint.of(validation)}

    @property
    def _lanes(self) -> tuple[Any, ...]:
        return tuple(self.updater.hardware.local[: len(self.updater.devices)])

    @contextmanager
    def compiling(self, runs: Sequence[Run]) -> Iterator[None]:
        """The updates compile during the block."""
        if not self.updater.is_new(self.width) or not any(run.updates_to_row for run in runs):
            yield
            return
        update = self.updater.prepare(self.width).start()
        yield
        memory.require_room_for({"an update": Footprint.of(update)}, self.updater)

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
        before: Callable[[int], None] = lambda count: None,
    ) -> None:
        """Strides of updates until all runs are done, or `between()` or `should_stop()` is true.

        `agree(work)` has the hosts that write do `work`, which gives the length of their next
        stride: 0 to stop, or `None` if their runs are done. It gives all hosts one length.
        `before(length)` is called ahead of each stride.
        """

        def next_stride() -> int | None:
            due = [run for run in runs if run.owes_row]
            actors = [run.progress.state.variables() for run in due]
            for run, row in zip(due, self.validate(actors) if due else [], strict=True):
                run.add_row(row)
            left = [run.updates_to_row for run in runs if run.updates_to_row]
            return 0 if between() else min(self._stride, *left) if left else None

        with self.compiling(runs):
            count = agree(next_stride)
        while count and not should_stop():
            before(count)
            going, began = [run for run in runs if run.updates_to_row], time.monotonic()
            outcomes = self.updater.advance(self.width, _inputs(going), count)
            seconds = max(time.monotonic() - began, 1e-6)
            self._stride = max(1, int(STRIDE_SECONDS * count / seconds))
            for run, outcome in zip(going, outcomes, strict=True):
                run.take(*outcome, seconds)
            count = agree(next_stride)


def _inputs(runs: Sequence[Run]) -> list[Any]:
    return [(run.progress.state, run.config) for run in runs]
