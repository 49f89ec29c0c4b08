"""Keep a job going on a VM that may be preempted, and delete the VM at the end."""

import subprocess
import time
from contextlib import suppress

from tpu_launcher.cloud import DEADLINE, Failure, Node, Tpu, moment, say
from tpu_launcher.job import ABSENT, BAD_INPUT, BUSY, DONE, RUNNING, STOPPED, Job

MOST_CRASHES = 3
# A VM that is ready is billed, and gcloud has tried each connection ten times itself.
MOST_IDLE_FAILURES = 3


class InUse(Failure):
    """The VM is doing other work, and must stay."""


class Supervisor:
    """`output` is the job's, once that has ended."""

    def __init__(self, tpu: Tpu, job: Job, deadline: int | None) -> None:
        self._tpu, self._job, self.deadline = tpu, job, deadline
        self._started, self._crashes, self._is_idle = False, 0, False
        self.output, self._has_created, self._unseen_starts = "", False, 0

    def run(self) -> None:
        options, failures = self._tpu.options, {True: 0, False: 0}
        while True:
            try:
                if self._step():
                    return
                failures = {True: 0, False: 0}
            except subprocess.CalledProcessError:  # no capacity, or a preemption under way
                failures[self._is_idle] += 1
                if failures[True] >= MOST_IDLE_FAILURES:
                    raise Failure(f"{self._tpu.name} is ready, but SSH to it fails") from None
                if failures[False] >= options.attempts:
                    raise Failure(f"gcloud failed {options.attempts} times in a row") from None
            time.sleep(options.poll)

    def clean_up(self) -> bool:
        """Whether nothing of this script's is left by mistake."""
        tpu = self._tpu
        for _ in range(tpu.options.attempts):
            try:
                node = tpu.find()
                if node and self._stays(node):
                    say(f"{tpu.name} stays, and is billed until {self.ending}")
                elif node:
                    tpu.delete()
                    say(f"deleted {tpu.name}")
                return True
            except subprocess.CalledProcessError:  # such as a request that is being provisioned
                time.sleep(tpu.options.poll)
            except Failure:
                break
        say(f"error: could not delete {tpu.name}; if it exists, it is billed until {self.ending}")
        return False

    @property
    def ending(self) -> str:
        return moment(self.deadline) if self.deadline else "you delete it"

    def _stays(self, node: Node) -> bool:
        return self._tpu.options.keep or not node.is_ours

    def _step(self) -> bool:
        """One move towards a finished job. True when it is finished."""
        self._is_idle = False
        node, name = self._tpu.find(), self._tpu.name
        if node and not node.is_dead:
            self._take_deadline(node)
        if self.deadline and time.time() >= self.deadline:
            raise Failure("--max-hours have passed; the same command goes on from the checkpoints")
        if node and node.state == "READY":
            self._is_idle = self._has_created and not self._started
            return self._tend(node)
        self._started, self._crashes, self._unseen_starts = False, 0, 0
        if not node:
            say(f"creating {name}, which is billed until the job ends or {self.ending}")
            self._has_created = True
            self._tpu.create(self.deadline)
        elif not node.is_dead:
            say(f"{name} is {node.state}; waiting")
        elif node.is_ours and node.state != "FAILED":
            say(f"{name} is {node.state}; deleting it, to create it again")
            self._tpu.delete()
        else:
            raise Failure(
                f"{name} is {node.state}" + ", and not this script's" * (not node.is_ours)
            )
        return False

    def _take_deadline(self, node: Node) -> None:
        """A VM's deadline is fixed when it is created."""
        own = int(node.labels[DEADLINE]) if DEADLINE in node.labels else None
        if self.deadline and not own:
            raise InUse(f"{self._tpu.name} was created without --max-hours, so it cannot keep them")
        if own != self.deadline:
            self.deadline = own
            say(f"{self._tpu.name} keeps the deadline that it was created with, {self.ending}")

    def _tend(self, node: Node) -> bool:
        statuses = self._job.statuses()
        if statuses == {DONE}:
            self.output = self._job.output()
            if self._stays(node):
                with suppress(subprocess.CalledProcessError):
                    self._job.forget()
            return True
        if BUSY in statuses:
            raise InUse(f"{self._tpu.name} is running another job, or one with other inputs")
        if RUNNING in statuses:
            self._started, self._unseen_starts = True, 0
            if statuses - {RUNNING, DONE}:  # the others would wait for the one that is gone
                self._job.stop()
            return False
        if self._started and statuses - {STOPPED, ABSENT}:
            self._started, self._crashes = False, self._crashes + 1
            most = MOST_CRASHES if self._job.kind in ("train", "sweep") else 1  # those resume
            if BAD_INPUT in statuses or self._crashes >= most:
                with suppress(subprocess.CalledProcessError):
                    self.output = self._job.output()
                raise Failure(f"the job ended with status {', '.join(sorted(statuses))}")
        if self._unseen_starts >= MOST_CRASHES:
            raise Failure(f"the job was started {MOST_CRASHES} times, and never found running")
        say("setting up and starting on all workers")
        self._job.start(bool(self.deadline))
        self._started, self._unseen_starts = True, self._unseen_starts + 1
        return False
