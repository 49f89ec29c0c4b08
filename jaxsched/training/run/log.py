"""A run's metrics, as JSON lines and TensorBoard events."""

import json
import struct
import time
from collections.abc import Iterable

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from jaxsched.formats import storage
from jaxsched.training.run.folder import RunFolder

Row = dict[str, float]


class MetricLog:
    """Opens at `update`: later rows belong to work that no checkpoint holds, and are dropped.

    It keeps no file open and runs no thread, so there may be thousands.
    """

    def __init__(self, folder: RunFolder, update: int) -> None:
        self.rows = [row for row in read_rows(folder) if row["update"] <= update]
        self._metrics, self._written = folder.metrics, len(self.rows)
        self._events = folder.events / f"events.out.tfevents.{int(time.time())}.jaxsched"
        self._began = time.time() - (self.rows[-1].get("seconds", 0) if self.rows else 0)
        storage.write(self._metrics, _lines(self.rows))
        storage.remove(folder.events)
        header = _record(Event(wall_time=self._began, file_version="brain.Event:2"))
        storage.write(self._events, header + self._records(self.rows))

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
            storage.append(self._events, self._records(new))

    def _records(self, rows: Iterable[Row]) -> bytes:
        def event(row: Row) -> Event:
            values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "update"]
            moment = self._began + row.get("seconds", 0)
            return Event(wall_time=moment, step=int(row["update"]), summary=Summary(value=values))

        return b"".join(_record(event(row)) for row in rows)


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


def _record(event: Event) -> bytes:
    """TFRecord: the length, then the data, each followed by its checksum."""
    data = event.SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
