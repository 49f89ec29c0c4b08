"""Answers by a rule, at whichever padded sizes another thread has compiled so far."""

import sys
import threading
import warnings
import weakref
from importlib import import_module
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from jaxsched.integrations.dispatcher.run import Run, Start, Task
from jaxsched.integrations.dispatcher.window import Window
from jaxsched.problem import Platform
from jaxsched.problem.jobs import Objective
from jaxsched.solvers.online import JOB_RULES
from jaxsched.solvers.padding import padded_size

if TYPE_CHECKING:
    from jaxsched.integrations.dispatcher.program import Follower, Program

_one_at_a_time = threading.Lock()


class Bucket(NamedTuple):
    """As `Sizes`, which takes a while to import; and whether results take room."""

    tasks: int
    devices: int
    edges: int
    resources: int
    keeps: int
    arrivals: bool
    results: bool

    def holds(self, other: "Bucket") -> bool:
        return all(own >= wanted for own, wanted in zip(self, other, strict=True))


class CompiledRule:
    """With `wait`, it compiles in the caller's thread, and so always answers if it can."""

    def __init__(
        self, method: str, policy: Any, objective: Objective, cv: NDArray, wait: bool
    ) -> None:
        self._rule = method, policy, objective
        self._cv, self._wait = cv, wait
        self._programs: dict[Bucket, Program | None] = {}
        self._threads: list[threading.Thread] = []
        self._follower: Follower | None = None
        self._lacking: Bucket | None = None
        self._may_import = "flax" in sys.modules

    def prepare(self, run: Run, window: Window) -> Bucket:
        """Ask for the bucket of this window, and for a larger one if it may soon outgrow that."""
        need = self._need(run, window)
        self._request(self._bucket(need), run.platform)
        if not self._wait and (run.added > 1 or run.next_release < inf):
            twice = need._replace(tasks=2 * need.tasks, edges=2 * need.edges)
            self._request(self._bucket(twice), run.platform)
        return need

    def begin(self) -> None:
        """Import JAX, which takes too long for a first answer, and start compiling.

        Another thread must not import it: the caller's own imports would meet half-made modules.
        """
        self._may_import = True
        for thread in self._threads:
            if thread.ident is None:
                import_module("jaxsched.integrations.dispatcher.program")
                thread.start()

    def join(self) -> None:
        self.begin()
        while self._threads:
            self._threads.pop().join()

    def lose_track(self) -> None:
        """Others have decided, so the rule's copy of the run is out of date."""
        self._follower = None

    def answer(self, run: Run, finished: Task | None, started: list[Start]) -> bool:
        """Start what the rule says, and add it to `started`. False if others must go on."""
        if run.changed or (self._follower and not self._follower.is_precise_at(run.now)):
            self._follower, self._lacking, run.changed = None, None, False
        if self._follower is None:
            if not run.may_start:
                return True
            if self._lacking and not self._holding(self._lacking):
                return False
            self._lacking = self.prepare(run, window := Window(run))
            if not (program := self._holding(self._lacking)):
                return False
            self._follower, finished = program.follow(run, window), None
        for work, task, device in self._follower.starts(run.now, finished):
            if task not in work.ready or not run.room.startable(work, task)[device]:
                return False
            started.append(run.start(work, task, device))
        return True

    def _need(self, run: Run, window: Window) -> Bucket:
        (method, _, objective), room = self._rule, run.room
        keeps = max((kept.resources.keeps.shape[1] for kept in room.keepers.values()), default=0)
        results = bool(room.holders.results)
        resources = len(room.names) * bool(keeps or results or not room.alone.all())
        arrivals = method in JOB_RULES or (method == "policy" and objective != "makespan")
        return Bucket(window.tasks, len(room.up), window.edges, resources, keeps, arrivals, results)

    def _bucket(self, need: Bucket) -> Bucket:
        """Sizes are closer than those of `schedule`: each repacking goes over all the padding."""
        is_plain, policy = not (need.resources or need.arrivals), self._rule[1]
        tasks = padded_size(need.tasks, 128, 2)
        devices = padded_size(need.devices, 8 if is_plain else 4, 2)
        if policy and policy.sizes:
            tasks, devices = policy.sizes
        edges = padded_size(need.edges, *((4 * tasks, 8) if is_plain else (2 * tasks, 4)))
        keeps = need.keeps and padded_size(need.keeps, 1, 2)
        return need._replace(tasks=tasks, devices=devices, edges=edges, keeps=keeps)

    def _holding(self, need: Bucket) -> "Program | None":
        ready = [size for size, program in list(self._programs.items()) if program]
        least = min((size for size in ready if size.holds(need)), default=None)
        return self._programs[least] if least else None

    def _request(self, bucket: Bucket, platform: Platform) -> None:
        if bucket in self._programs:
            return
        self._programs[bucket] = None
        if self._wait:
            self._programs[bucket] = self._traced(bucket, platform).compile()
            return
        thread = threading.Thread(
            target=_compile, args=(weakref.ref(self), bucket, platform), name="jaxsched-compile"
        )
        self._threads.append(thread)
        if self._may_import:
            self.begin()

    def _traced(self, bucket: Bucket, platform: Platform) -> "Program":
        from jaxsched.integrations.dispatcher.program import Program, rule_for

        return Program(rule_for(*self._rule), bucket[:-1], platform, self._cv, bucket.results)


def _compile(owner: "weakref.ref[CompiledRule]", bucket: Bucket, platform: Platform) -> None:
    """Python waits for this thread at exit, so it gives up once nobody can use its work."""
    is_running = threading.main_thread().is_alive
    with _one_at_a_time:
        try:
            if is_running() and (rule := owner()):
                program = rule._traced(bucket, platform)
                if is_running():
                    rule._programs[bucket] = program.compile()
        except Exception as error:  # a user's network may raise anything
            if is_running():
                cause = f"the rule cannot be compiled for {bucket.tasks:,} tasks: {error!r}"
                warnings.warn(f"{cause}; a heuristic answers instead", RuntimeWarning, stacklevel=1)
