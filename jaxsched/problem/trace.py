"""What happened in one noisy run: real durations, aborted attempts, outages and slowdowns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.notebook import Pictured
from jaxsched.problem.errors import counted
from jaxsched.problem.graph import Problem

TRANSFERS = ("on_finish", "on_assignment")


class Attempt(NamedTuple):
    """One try at a task. It holds its device, or its needs there, from `assigned` to `finish`.

    Attributes:
        task: an index into the problem's tasks.
        device: an index into its devices.
        start: when the work began. For an attempt that was aborted while it waited for data,
            `inf`, or any time from `finish` on.
        work: the drawn duration, at the device's full speed.
        aborted: whether the device failed first, at `finish`.
        queued: when it joined the device's queue, if it did. Its turn came at `assigned`.
    """

    task: int
    device: int
    assigned: float
    start: float
    finish: float
    work: float
    aborted: bool = False
    queued: float = inf


class Columns(NamedTuple):
    """Attempts as one array for each field."""

    task: NDArray[np.int64]
    device: NDArray[np.int64]
    assigned: NDArray[np.float64]
    start: NDArray[np.float64]
    finish: NDArray[np.float64]
    work: NDArray[np.float64]
    aborted: NDArray[np.bool_]
    queued: NDArray[np.float64]

    @property
    def given(self) -> NDArray[np.float64]:
        """When each attempt's device was chosen, whether it then had to queue or not."""
        return np.minimum(self.queued, self.assigned)


class Outage(NamedTuple):
    """A device is down from `start` to `end`, which is `inf` if it is down for good."""

    device: int
    start: float
    end: float = inf


class Slowdown(NamedTuple):
    """From `start` until its next slowdown, a device needs `factor` times as long as at full speed.

    This holds for the task in progress too.
    """

    device: int
    start: float
    factor: float


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Pictured):
    """A run of a problem, in the problem's units. Each list may be in any order.

    Attributes:
        transfers: whether data leaves for another device when its producer finishes, "on_finish",
            or when its consumer is assigned or queued, "on_assignment".
        complete: false if failures left a task with no device that can run it and has room.
    """

    problem: Problem
    attempts: Sequence[Attempt]
    outages: Sequence[Outage] = ()
    slowdowns: Sequence[Slowdown] = ()
    transfers: str = "on_finish"
    complete: bool = True

    @cached_property
    def columns(self) -> Columns:
        """The attempts as arrays, in the order of `attempts`."""
        kinds = list(Attempt.__annotations__.items())
        table = np.array([tuple(attempt) for attempt in self.attempts], kinds)
        return Columns(*(table[name] for name in Attempt._fields))

    @property
    def end(self) -> float:
        """When the last attempt ended."""
        return float(self.columns.finish.max(initial=0.0))

    @property
    def makespan(self) -> float:
        """When the last task finished; `inf` if the run is incomplete."""
        return self.end if self.complete else inf

    def delayed(self, delay: float, problem: Problem) -> "Trace":
        """The same run, so much later, as one of `problem`."""

        def later(events: Sequence[Any], *names: str) -> list[Any]:
            return [
                e._replace(**{name: getattr(e, name) + delay for name in names}) for e in events
            ]

        attempts = later(self.attempts, "assigned", "start", "finish", "queued")
        events = later(self.outages, "start", "end"), later(self.slowdowns, "start")
        return Trace(problem, attempts, *events, self.transfers, self.complete)

    def __repr__(self) -> str:
        outcome = f"makespan {self.makespan:g}" if self.complete else "incomplete"
        return f"Trace({self.problem.name!r}, {counted(len(self.attempts), 'attempt')}, {outcome})"
