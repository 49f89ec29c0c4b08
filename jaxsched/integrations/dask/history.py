"""What earlier runs measured, kept for the process and in a file.

Importing pydantic or `jaxsched.formats` takes a tenth of a short job's time, so each is imported
only when there is a file to check or to write.
"""

import json
from dataclasses import dataclass, replace
from threading import Lock
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from jaxsched.problem import InputError

if TYPE_CHECKING:
    from jaxsched.formats.files import FilePath

MOST_GRAPHS, MOST_RUNS = 100, 20
AGREEMENT = 0.25  # two runs agree if their tasks' times differ by less than this share in all
LARGEST = 1e30


class _Stored:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}


def _require_amounts(**lists: list) -> None:
    for name, amounts in lists.items():
        if amounts and not 0 <= min(amounts) <= max(amounts) <= LARGEST:
            raise ValueError(f"{name} must be from 0 to {LARGEST:g}")


@dataclass(frozen=True)
class StoredPlan(_Stored):
    """Each task's worker, start and finish, and the seconds that were spent in searching."""

    worker: list[int]
    start: list[float]
    finish: list[float]
    searched: float = 0.0

    def __post_init__(self) -> None:
        _require_amounts(worker=self.worker, start=self.start, finish=self.finish)


@dataclass(frozen=True)
class Record(_Stored):
    """One graph on one set of workers.

    Attributes:
        shape: a digest of the functions, the edges and the workers' threads.
        arguments: a digest of the tasks' arguments.
        delay: the seconds that Dask's messages add between a task and one that waits for it.
        runs: whether each of the latest runs was planned, and its seconds. Dask's own count
            without the waits that no schedule explains, such as for a worker's first imports.
        steady: false if the latest run disagreed with the one before it, and no plan won it.
        general: whether runs with other arguments agreed, so that these times hold for any.
        own_work: `work` after the latest run of Dask's own, or 0 if that is not known.
    """

    shape: str
    arguments: str
    seconds: list[float]
    nbytes: list[float]
    bandwidth: float
    delay: float
    runs: list[tuple[bool, float]]
    steady: bool = True
    general: bool = False
    plan: StoredPlan | None = None
    own_work: float = 0.0

    def __post_init__(self) -> None:
        planned = (self.plan.worker, self.plan.start, self.plan.finish) if self.plan else ()
        if any(len(each) != len(self.seconds) for each in (self.nbytes, *planned)):
            raise ValueError("its lists must have one entry for each task")
        if self.bandwidth < 1:
            raise ValueError("bandwidth must be 1 or more")
        _require_amounts(seconds=self.seconds, nbytes=self.nbytes, delay=[self.delay])
        _require_amounts(runs=[seconds for _, seconds in self.runs], own_work=[self.own_work])

    @property
    def work(self) -> float:
        """The seconds of all tasks together."""
        return sum(self.seconds)

    def mean_seconds(self, planned: bool) -> float | None:
        """Of the latest runs under our plan, or of those under Dask's own.

        Tasks speed up as caches fill. Dask's runs are scaled to match, or a plan would get the
        credit for it.
        """
        spans = [seconds for was_planned, seconds in self.runs if was_planned == planned]
        scale = self.work / self.own_work if not planned and self.work < self.own_work else 1
        return scale * sum(spans) / len(spans) if spans else None

    def followed_by(self, new: "Record") -> "Record":
        """What is known after one more run of this shape."""
        before, now = np.array(self.seconds), np.array(new.seconds)
        same_arguments = self.arguments == new.arguments
        runs = [*self.runs, *new.runs][-MOST_RUNS:]
        own = [run for run in new.runs if not run[0]]
        if abs(now - before).sum() > AGREEMENT * max(now.sum(), before.sum()):
            if same_arguments and not own:
                # A plan keeps more cores busy, which may slow each task down. That is no matter
                # while it wins. Otherwise a run under Dask's own schedule will tell the cause.
                dasks = replace(self, seconds=new.seconds).mean_seconds(planned=False) or 0
                return replace(self, steady=new.runs[-1][1] < dasks, runs=runs)
            return replace(new, steady=not same_arguments, plan=None, runs=own)
        seconds = np.round((before + now) / 2, 6).tolist()
        return replace(
            new,
            seconds=seconds,
            delay=(self.delay + new.delay) / 2,
            runs=runs,
            general=self.general or not same_arguments,
            plan=new.plan or self.plan,
            own_work=sum(seconds) if own else self.own_work,
        )


@dataclass(frozen=True)
class _File(_Stored):
    format: Literal["jaxsched-dask/1", "jaxsched-dask/2"]  # the first has no `own_work`
    graphs: list[Record]


class History:
    """The process's records, and those of a file, which come first. The latest is last."""

    _records: ClassVar[list[Record]] = []
    # The content and the records of each file as this process last saw it, which need no check.
    _files: ClassVar[dict[str, tuple[bytes, list[Record]]]] = {}
    _lock = Lock()

    def __init__(self, path: "FilePath | None" = None) -> None:
        self._path = path
        self._stored = self._read()
        if path is not None and not self._stored:
            from jaxsched.formats import storage

            if not storage.is_file(path):
                if storage.exists(path):
                    raise InputError(f"{path}: this is a folder, and the history is a file")
                self._write()  # to learn that it cannot be written before the job runs

    @classmethod
    def clear(cls) -> None:
        """Forget the process's records. Files stay as they are."""
        cls._records.clear()
        cls._files.clear()

    def find(self, shape: str, arguments: str, tasks: int) -> Record | None:
        """The latest record of these arguments, or else of this shape."""
        records = reversed([*self._records, *self._stored])
        alike = [r for r in records if r.shape == shape and len(r.seconds) == tasks]
        return max(alike, key=lambda record: record.arguments == arguments, default=None)

    def add(self, new: Record) -> Record:
        """Merge a run's record with what is known of its graph, here and in the file."""
        with self._lock:
            self._stored = self._read()  # another process may have written since
            old = self.find(new.shape, new.arguments, len(new.seconds))
            record = old.followed_by(new) if old else new
            replaced = {new.arguments, old.arguments if old and record.general else ""}
            self._replace(new.shape, replaced, record)
        return record

    def drop(self, record: Record) -> None:
        """Forget a record, here and in the file, so that its graph is measured again."""
        with self._lock:
            self._stored = self._read()
            self._replace(record.shape, {record.arguments})

    def _replace(self, shape: str, arguments: set[str], *new: Record) -> None:
        for records in (self._records, self._stored):
            others = [r for r in records if r.shape != shape or r.arguments not in arguments]
            records[:] = [*others, *new][-MOST_GRAPHS:]
        self._write()

    def _read(self) -> list[Record]:
        if self._path is None:
            return []
        from jaxsched.formats import storage

        if not (content := storage.read(self._path)):
            return []
        known, records = self._files.get(str(self._path), (b"", []))
        if content != known:
            records = _parsed(content, self._path)
            self._files[str(self._path)] = content, records
        return list(records)

    def _write(self) -> None:
        if self._path is not None:
            from jaxsched.formats import storage

            file = _File("jaxsched-dask/2", list(self._stored))
            content = f"{json.dumps(file, default=vars, separators=(',', ':'))}\n".encode()
            storage.write(self._path, content)
            self._files[str(self._path)] = content, file.graphs


def _parsed(content: bytes, path: "FilePath") -> list[Record]:
    from pydantic import TypeAdapter, ValidationError

    from jaxsched.formats.files import decode

    try:
        return TypeAdapter(_File).validate_json(decode(content, path)).graphs
    except ValidationError as error:
        # A missing field says more about what the file is not than an unknown one does.
        fault = min(error.errors(), key=lambda fault: fault["type"].startswith("unexpected"))
        place, message = ".".join(map(str, fault["loc"])), fault["msg"]
        cause = ": ".join(filter(None, [place, message.removeprefix("Value error, ")]))
        raise InputError(f"{path}: this is no history of Dask runs ({cause})") from None
