"""A rule's programs for several padded sizes: which to compile next, and which one answers."""

import warnings
from collections import Counter, deque
from typing import Any
from weakref import WeakValueDictionary

from jaxsched.integrations.dispatcher.compiled.child import ChildError, ChildProgram
from jaxsched.integrations.dispatcher.compiled.table import Bucket
from jaxsched.problem.jobs import Objective

MOST_PROGRAMS = 4  # of one `Dispatcher`; each is a process with a JAX of its own
MOST_TRIES = 3  # of a program whose process keeps ending after it has compiled

# Dispatchers share their children, and the latest two stay for the next `Dispatcher`.
_children: WeakValueDictionary[tuple[Any, ...], ChildProgram] = WeakValueDictionary()
_latest: deque[ChildProgram] = deque(maxlen=2)


class ProgramsHere:
    """Compiled in the caller's process, when they are asked for. The rest is as in `Program`."""

    def __init__(self, method: str, policy: Any, objective: Objective) -> None:
        self._rule, self._programs = (method, policy, objective), dict[Bucket, Any]()

    def ask_for(self, need: Bucket, now: Bucket, soon: Bucket | None) -> None:
        """The run has this `need`, which the bucket `now` is for. It may `soon` need another."""
        from jaxsched.integrations.dispatcher.compiled.program import Program

        if now not in self._programs:
            self._programs[now] = Program(*self._rule, now)

    def look_again(self) -> None:
        """Take note of what has been compiled, or has failed, since the last look."""

    def wait(self) -> None:
        """Return once all that was asked for is compiled, or has failed."""

    def holding(self, need: Bucket) -> tuple[Bucket, Any] | None:
        """The least program that is ready and holds `need`, with its bucket."""
        ready = (each for each in self._programs.items() if self._is_ready(each[1]))
        return min((each for each in ready if each[0].holds(need)), default=None)

    def _is_ready(self, program: Any) -> bool:
        return True


class ProgramsInChildren(ProgramsHere):
    """Each in a child process. They are compiled one at a time, and no call waits for that."""

    def __init__(self, *rule: Any) -> None:
        super().__init__(*rule)
        self._wanted: list[Bucket] = []
        self._failures: Counter[Bucket] = Counter()

    def ask_for(self, need: Bucket, now: Bucket, soon: Bucket | None) -> None:
        self._wanted = [now, soon] if soon else [now]
        if not self.holding(need):  # what the run has outgrown must not hold up what it needs
            for bucket, child in list(self._programs.items()):
                if not (child.is_ready or bucket == now or bucket.holds(need)):
                    self._drop(bucket)
        if now in self._programs:  # the least recently needed come first
            self._programs[now] = self._programs.pop(now)
        self.look_again()

    def look_again(self) -> None:
        for bucket, child in list(self._programs.items()):
            if fault := child.fault:
                self._drop(bucket)
                self._note_failure(bucket, fault, may_retry=child.is_ready)
        if all(child.is_ready for child in self._programs.values()):
            for bucket in self._wanted:
                if bucket not in self._programs and self._failures[bucket] < MOST_TRIES:
                    self._start(bucket)
                    break

    def wait(self) -> None:
        self.look_again()
        while compiling := [child for child in self._programs.values() if not child.is_ready]:
            compiling[0].wait()
            self.look_again()

    def _is_ready(self, program: Any) -> bool:
        return program.is_ready

    def _start(self, bucket: Bucket) -> None:
        key = *self._rule, bucket
        if not (child := _children.get(key)) or child.fault:
            try:
                child = _children[key] = ChildProgram(*key)
            except ChildError as error:
                return self._note_failure(bucket, str(error), may_retry=False)
            _latest.append(child)
        if len(self._programs) == MOST_PROGRAMS:
            self._drop(next(each for each in self._programs if each not in self._wanted))
        self._programs[bucket] = child

    def _drop(self, bucket: Bucket) -> None:
        """Its process ends, unless another `Dispatcher` uses it."""
        if (child := self._programs.pop(bucket)) in _latest:
            _latest.remove(child)

    def _note_failure(self, bucket: Bucket, fault: str, may_retry: bool) -> None:
        self._failures[bucket] += 1 if may_retry else MOST_TRIES
        then = "instead. With wait=True, the method is compiled in this process"
        if self._failures[bucket] < MOST_TRIES:
            then = "while it is compiled again"
        cause = f"the method for up to {bucket.tasks:,} tasks has failed: {fault}"
        warnings.warn(f"{cause}; a heuristic answers {then}", RuntimeWarning, stacklevel=1)
