"""A run's metrics, as JSON lines and TensorBoard events."""

import json
from collections.abc import Iterable

from jaxsched.formats import storage
from jaxsched.training.run.folder import RunFolder
from jaxsched.training.run.loggers import LoggedRun, TensorBoard
from jaxsched.training.run.loggers import Row as Row


class MetricLog:
    """Opens at `update`: later rows belong to work that no checkpoint holds, and are dropped.

    It keeps no file open and runs no thread, so there may be thousands.
    """

    def __init__(self, folder: RunFolder, update: int) -> None:
        self.rows = [row for row in read_rows(folder) if row["update"] <= update]
        self._metrics, self._written = folder.metrics, len(self.rows)
        storage.write(self._metrics, _lines(self.rows))
        self._events = TensorBoard(LoggedRun(str(folder.path)))
        self._events.log(self.rows)

    def add(self, row: Row) -> None:
        """Written at once to a disk, and by `flush` to an object store."""
        self.rows.append(row)
        if not storage.is_remote(self._metrics):
            self.flush()

    def flush(self) -> None:
        """Call it before a checkpoint: a resume can drop rows, but cannot add one."""
        if new := self.rows[self._written :]:
            storage.append(self._metrics, _lines(new))
            self._written = len(self.rows)
            self._events.log(new)


def read_rows(folder: RunFolder) -> list[Row]:
    rows = []
    for line in (storage.read(folder.metrics) or b"").splitlines():
        try:
            row = json.loads(line)
        except ValueError:  # cut off by a kill or a full disk
            continue
        if isinstance(row, dict) and "update" in row:
            rows.append(row)
    return rows


def _lines(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
