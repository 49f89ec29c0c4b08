"""Report each event, and start what it answers."""

from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxsched.integrations.dispatcher import history, saving
from jaxsched.integrations.dispatcher.clock import Origin
from jaxsched.integrations.dispatcher.method import Method
from jaxsched.integrations.dispatcher.run import Run
from jaxsched.integrations.dispatcher.submission import (
    CANCELLED,
    FINISHED,
    RUNNING,
    Submission,
    Task,
)
from jaxsched.problem import InputError, Platform, Problem, Trace
from jaxsched.problem.errors import suggestion
from jaxsched.problem.noise import checked_queue
from jaxsched.problem.streams import same_hardware

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy


class Assignment(NamedTuple):
    """Start this task, by its id, on this device, by its index."""

    task: str
    device: int

    @property
    def is_queued(self) -> bool:
        """Whether it is not to start yet. That is only so for a `Dispatcher` with a `queue`."""
        return isinstance(self, Queued)


class Queued(Assignment):
    """Fetch this task's inputs to this device. A later answer says when to start it."""

    __slots__ = ()


class Dispatcher:
    """Decides what starts where while graphs really run. Call it from one thread at a time.

    Each call reports one event, and returns the tasks to start now, perhaps none. A task's data
    is taken to leave when the task is assigned. `time` is any clock in the problem's units;
    left out, it is the wall clock in seconds. A device is its index or its name. A call that
    raises `InputError` changes nothing. Releases that are epoch stamps are taken as they are.

    Args:
        problem: the first one, whose releases count from the first call; or only the platform.
        policy: a Dispatch policy, its file or its run folder; by default the shipped one.
        method: `policy`, an online rule such as `dmdas`, or a method whose plan is replayed.
        cv: how much task times are thought to vary; or a number for each device class.
        objective: `makespan` or `mean-completion`.
        wait: compile the method in this process, and wait for that. Otherwise a child process
            compiles and runs it, and a heuristic answers until it is ready.
        history: how many tasks of problems that are over it remembers for `trace`.
        queue: how many tasks a busy device may be given ahead of their turn, so that their inputs
            travel while it works. Such a task is in an answer twice: first with `is_queued`, and
            then like any other when it is to start.
    """

    def __init__(
        self,
        problem: Problem | Platform,
        policy: "Policy | str | PathLike[str] | None" = None,
        method: str = "policy",
        cv: float | tuple[float, ...] = 0.3,
        *,
        objective: str = "makespan",
        wait: bool = False,
        history: int = 10_000,
        queue: int = 0,
    ) -> None:
        if not isinstance(problem, Problem | Platform):
            raise InputError(
                "a Dispatcher takes a problem or a platform; `jaxsched.load` reads one"
            )
        if not isinstance(history, Integral) or history < 0:
            raise InputError(f"history is {history!r}; it must be a whole number, 0 or more")
        self.problem: Problem | None = problem if isinstance(problem, Problem) else None
        platform = problem.platform if isinstance(problem, Problem) else problem
        self._run: Run = Run(platform, int(history), checked_queue(queue))
        self._method: Method = Method(self._run, method, policy, cv, objective, wait)
        self._origin: Origin | None = None
        if self.problem:
            self._run.add(self._submission(self.problem, "", 0.0))
        self._method.prepare(self._run)

    @property
    def done(self) -> bool:
        """Whether every task so far has finished or been cancelled."""
        return not self._run.live

    @property
    def running(self) -> list[Assignment]:
        """All that was to be started, and has not ended."""
        return [Assignment(work.ids[task], at) for (work, task), at in self._run.running.items()]

    @property
    def queued(self) -> list[Queued]:
        """The tasks that wait for their turn, device by device and in the order of their turns."""
        return [Queued(work.ids[task], at) for (work, task), at in self._run.queued.items()]

    @property
    def unwanted(self) -> list[str]:
        """The tasks that were cancelled while they ran. Stop them, and report that they failed."""
        return [work.ids[task] for work, task in self._run.running if task in work.unwanted]

    @property
    def stranded(self) -> list[str]:
        """The unfinished tasks that only lost devices can run or have room for."""
        return self._run.stranded()

    @property
    def added(self) -> int:
        """How many problems it has been given, the first one included."""
        return self._run.added

    @property
    def time(self) -> float:
        """That of the latest report. The wall clock counts from the first."""
        return self._zero + self._run.now

    @property
    def next_release(self) -> float:
        """When to call `start`, if nothing else happens first; or `inf`."""
        return self._zero + self._run.next_release

    @property
    def started_by(self) -> dict[str, int]:
        """How many tasks the method has started in this process, and how many the `heuristic`."""
        return dict(+self._method.counts)

    def start(self, time: float | None = None) -> list[Assignment]:
        """What to start first. Ask again at any time: an overrun may have changed the answer."""
        self._advance(time)
        return self._answer()

    def add(
        self, problem: Problem, time: float | None = None, prefix: str = ""
    ) -> list[Assignment]:
        """More jobs, whose releases count from now. `prefix` goes before their ids and names."""
        if not isinstance(problem, Problem) or not isinstance(prefix, str):
            raise InputError("add takes a problem, and text as its prefix")
        if not same_hardware(problem.platform, self._run.platform):
            raise InputError(
                f"{problem} differs from the Dispatcher's {self._run.platform} "
                "in its devices, links or capacities"
            )
        origin, moment = self._moment(time)
        work = self._submission(problem, prefix, moment)
        work.count_from(origin.stamp(time))
        self._move(origin, moment, time)
        self._run.add(work)
        return self._answer()

    def finished(
        self, task: str, time: float | None = None, device: int | str | None = None
    ) -> list[Assignment]:
        """With `device`, a late report from a device that has lost the task is ignored."""
        if not (place := self._reported(task, device)):
            return []
        if place not in self._run.running:
            raise InputError(f"task {task!r} is queued, and no answer has started it yet")
        self._advance(time)
        self._run.end(*place, "finished")
        return self._answer(place)

    def failed(
        self,
        task: str,
        time: float | None = None,
        device: int | str | None = None,
        *,
        avoid: bool = False,
        retry: bool = True,
    ) -> list[Assignment]:
        """The task has ended with no result, or cannot stay in its queue. It is handed out again.

        Args:
            avoid: keep it from this device, as long as another one could run it.
            retry: if false, cancel it instead, with all that follows it.
        """
        if not (place := self._reported(task, device)):
            return []
        self._advance(time)
        work, index = place
        if avoid:
            self._run.avoid(work, index, int(work.device[index]))
        if place not in self._run.running:
            self._run.withdraw(work, index)
        if not retry:
            self._run.cancel(work, [index])
        if place in self._run.running:
            self._run.end(work, index, "failed")
        return self._answer()

    def cancel(
        self, task: str | None = None, time: float | None = None, *, job: str | None = None
    ) -> list[Assignment]:
        """A task or a job, with all that follows. One that runs holds its room until it ends."""
        if (task is None) == (job is None):
            raise InputError("cancel takes either a task or a job")
        chosen = self._job(job) if task is None else {(at := self._place(task))[0]: [at[1]]}
        self._advance(time)
        for work, tasks in chosen.items():
            self._run.cancel(work, tasks)
        return self._answer()

    def lost(self, device: int | str, time: float | None = None) -> list[Assignment]:
        """The device is gone until `restored`. Its tasks and its queue are handed out again."""
        index = self._device(device)
        self._advance(time)
        self._run.lose(index)
        return self._answer()

    def restored(self, device: int | str, time: float | None = None) -> list[Assignment]:
        """A device that was `lost` is back, and takes tasks again."""
        index = self._device(device)
        self._advance(time)
        self._run.restore(index)
        return self._answer()

    def attempts(self) -> list[history.Record]:
        """Every attempt that it remembers and that has ended, and every cancellation."""
        return history.records([*self._run.past, *self._run.live.values()], self._zero)

    def trace(self, drain: bool = False) -> Trace | None:
        """Of the finished tasks that it remembers, if any. Times count from the first call.

        With `drain`, only of the problems that are over, which it then forgets.
        """
        run = self._run
        trace = history.to_trace([*run.past, *(() if drain else run.live.values())], run.outages)
        if drain:
            run.forget(0)
        return trace

    def wait(self) -> None:
        """Return once all that has been asked for so far is compiled."""
        self._method.join()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the file whole or not at all. It holds no policy, and no code."""
        origin = self._origin and self._origin.saved()
        saving.write(path, self._run, self._method.settings | {"origin": origin})

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        policy: "Policy | str | PathLike[str] | None" = None,
        *,
        wait: bool = False,
    ) -> "Dispatcher":
        """Go on from where `save` was called. A policy that was given must be given again."""
        self = cls.__new__(cls)
        with saving.reading(path) as (run, settings):
            if settings["own_policy"] and policy is None:
                raise InputError("it was saved with a policy of your own: give that again")
            method, cv, objective = (settings[name] for name in ("method", "cv", "objective"))
            origin = settings["origin"]
            self._run, self._origin = run, origin and Origin.restored(origin)
            self._method = Method(run, method, policy, cv, objective, wait)
        known = *run.past, *run.live.values()
        self.problem = next((work.problem for work in known if not work.number), None)
        self._method.prepare(run)
        return self

    @property
    def _zero(self) -> float:
        return self._origin.caller if self._origin else 0.0

    def _submission(self, problem: Problem, prefix: str, moment: float) -> Submission:
        work = Submission(problem, self._run.added, prefix, moment, self._method.accept(problem))
        self._run.require_addable(work)
        return work

    def _answer(self, finished: Task | None = None) -> list[Assignment]:
        return [
            (Assignment if (work, task) in self._run.running else Queued)(work.ids[task], device)
            for work, task, device in self._method.answer(self._run, finished)
        ]

    def _place(self, task: str) -> Task:
        if not isinstance(task, str) or task not in self._run.places:
            raise InputError(f"the Dispatcher has no task {task!r}")
        return self._run.places[task]

    def _job(self, job: str | None) -> dict[Submission, list[int]]:
        found = {
            work: np.flatnonzero(work.job == nth).tolist()
            for work in (*self._run.past, *self._run.live.values())
            for nth, name in enumerate(work.problem.jobs.names)
            if work.prefix + name == job
        }
        if not found:
            raise InputError(f"the Dispatcher has no job {job!r}")
        return found

    def _reported(self, task: str, device: int | str | None) -> Task | None:
        """The running or queued task that a report is about; `None` for a late report."""
        work, index = place = self._place(task)
        at = int(work.device[index]) if work.status[index] == RUNNING else None
        reporter = at if device is None else self._device(device)
        if at is not None and reporter == at:
            return place
        if any((*each[:2], each.outcome) == (index, reporter, "lost") for each in work.endings):
            return None
        # A lost device's queue leaves no attempts behind, so only its outage tells of that.
        outages = self._run.outages if self._run.room.places else ()
        if any(each.device == reporter and each.start >= work.added for each in outages):
            return None
        if at is None or reporter is None:
            reasons = {FINISHED: "has finished already", CANCELLED: "was cancelled"}
            raise InputError(f"task {task!r} {reasons.get(work.status[index], 'is not running')}")
        names = self._run.platform.names
        state = "running" if place in self._run.running else "queued"
        raise InputError(f"task {task!r} is {state} on {names[at]!r}, not {names[reporter]!r}")

    def _device(self, device: int | str) -> int:
        names = self._run.platform.names
        if device in names:
            return names.index(device)
        if isinstance(device, Integral) and 0 <= int(device) < len(names):
            return int(device)
        raise InputError(f"unknown device {device!r}: {suggestion(str(device), names)}")

    def _advance(self, time: float | None) -> None:
        self._move(*self._moment(time), time)

    def _move(self, origin: Origin, moment: float, time: float | None) -> None:
        if self._origin is None:
            self._run.begin(origin.stamp(time))
        self._origin = origin
        self._run.advance(moment)

    def _moment(self, time: float | None) -> tuple[Origin, float]:
        """Reports may come a little out of order, so the clock never goes back."""
        origin = self._origin or Origin.at(time)
        return origin, max(origin.since(time, self._run.next_release), self._run.now)
