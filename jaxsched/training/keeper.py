"""The one writer of a run: it validates, logs, and saves on a timer."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import jax
import numpy as np

from jaxsched.formats import storage
from jaxsched.problem import InputError, InputWarning, Problem
from jaxsched.report.text.formatting import counted
from jaxsched.training.checkpoints import Checkpoints
from jaxsched.training.folder import RunFolder
from jaxsched.training.hosts import DivergedError, TrainingError
from jaxsched.training.log import MetricLog
from jaxsched.training.pacing import Timer
from jaxsched.training.program import Program
from jaxsched.training.progress import Progress
from jaxsched.training.trainer import TrainState


class Keeper:
    """Opens a locked folder at its newest checkpoint, or else at `first`."""

    def __init__(
        self,
        folder: RunFolder,
        program: Program,
        problems: Sequence[Problem],
        first: TrainState,
        require_lock: Callable[[], None],
        began: float,
    ) -> None:
        self._folder, self._program, self._require_lock = folder, program, require_lock
        self._config, shards = program.config, program.layout.shards
        folder.write(self._config, problems)
        self._checkpoints = Checkpoints(folder.checkpoints, self._config.checkpoints_kept)
        self.progress = Progress(first, first.weights["actor"], shards)
        self._saved: int | None = None
        if checkpoint := self._checkpoints.restore():
            self.progress, self._saved = self.progress.restored(checkpoint), checkpoint.update
            program.policy(self.progress.best).save(folder.policy)
        if self.progress.shards != shards:
            message = f"{counted(shards, 'shard')} of each update, not {self.progress.shards}"
            warnings.warn(f"{folder.path}: going on with {message}", InputWarning, stacklevel=2)
            self.progress = replace(self.progress, shards=shards)
        self._began, self._validated = began - self.progress.seconds, self.progress
        self._log = MetricLog(folder, self.progress.update if checkpoint else -1)
        self._timer, self.rows = Timer(self._config.checkpoint_seconds), self._log.rows

    def start(self) -> None:
        """Give a new run its first row and checkpoint, and a shortened one its last row."""
        if not self.rows or (self.progress.summed and not self.updates_to_row):
            with self._explaining():
                self._validate()
                self._save()

    @property
    def updates_to_row(self) -> int:
        done, chunk = self.progress.update, self._config.chunk
        return min(chunk - done % chunk, self._config.updates - done)

    def take(self, state: TrainState, metrics: dict[str, np.ndarray], seconds: float) -> None:
        """The outcome of some updates."""
        with self._explaining():
            self._require_finite(state, metrics)
            ends_chunk = int(state.update) - self.progress.update == self.updates_to_row
            progress = self.progress.advanced(state, metrics, seconds)
            if ends_chunk:
                self._validate(progress)
            else:
                self.progress = self._timed(progress)
            if self._timer.due:
                self._save()

    def finish(self) -> None:
        from jaxsched.report.plots.curves import save_learning_curve

        with self._explaining():
            if self._saved is None or self.progress.update > self._saved:
                self._save()
            with storage.local_output(self._folder.curve) as draft:
                save_learning_curve(self.rows, draft)

    def rescue(self) -> None:
        """Save what can be saved, while an error is on its way to the user."""
        with suppress(InputError, TrainingError):
            self._require_lock()
            if self.rows:
                self.finish()

    def _timed(self, progress: Progress) -> Progress:
        return replace(progress, seconds=time.monotonic() - self._began)

    def _validate(self, progress: Progress | None = None) -> None:
        progress = progress or self.progress
        validation = self._program.validate(progress.state.weights["actor"])
        progress, row = self._timed(progress).validated(validation)
        self._log.add(row)
        self.progress = self._validated = progress

    def _save(self) -> None:
        self._require_lock()
        self._log.flush()
        self.progress.save(self._checkpoints)
        self._saved = self.progress.update
        self._program.policy(self.progress.best).save(self._folder.policy)
        self._timer.restart()

    def _require_finite(self, state: TrainState, metrics: dict[str, np.ndarray]) -> None:
        if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics))):
            return
        # Weights can be ruined some updates before they overflow.
        last_finite, self.progress = self.progress.update, self._validated
        raise DivergedError(
            f"the loss stopped being finite between updates {last_finite} and {state.update}. "
            f"{self._folder.path} keeps the best policy until then; try lower learning rates, "
            "with --init from that policy"
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except storage.StorageError as error:
            if self._saved is None:
                raise
            raise SavingError(
                f"{error}. The checkpoint of update {self._saved} is safe, and only the updates "
                "since are lost; --resume goes on from it"
            ) from error


class SavingError(TrainingError):
    """The disk is full, or the object store does not answer."""
