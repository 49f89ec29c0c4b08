"""A `Program` in a process of its own, which compiles it and then does nothing but answer.

A thread would not do: importing and tracing hold Python's lock for long stretches, and a
compilation cannot be stopped when the caller wants to exit. Requests and replies are pickles on the
child's standard input and output.
"""

import atexit
import gc
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from typing import Any, BinaryIO

# `multiprocessing` would run the caller's script again in the child.
_COMMAND = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as c; c.serve(sys.argv[1])"
# One small decision gains nothing from threads, and the accelerators are the caller's.
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1", "OPENBLAS_NUM_THREADS": "1"}
SECONDS_BETWEEN_LOOKS = 0.1  # at whether the parent is still there


class ChildError(Exception):
    """The child has failed, or is gone."""


class _Process:
    """The child, and a thread that waits for it to be ready and then to end."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.parent, self.lock = os.getpid(), threading.Lock()
        self.has_settled, self.is_ready, self.fault = threading.Event(), False, ""
        command = [sys.executable, "-P", "-c", _COMMAND, str(self.parent), *map(str, sys.path)]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = os.environ | _ENVIRONMENT
        # In a session of its own, it does not get the Ctrl-C that is meant for the caller.
        self.popen: Any = subprocess.Popen(
            command, env=environment, start_new_session=True, **pipes
        )
        self.thread = threading.Thread(target=self._attend, args=[arguments], daemon=True)
        _processes.add(self)
        self.thread.start()

    def ask(self, request: tuple[Any, ...]) -> Any:
        with self.lock:
            try:
                _send(self.popen.stdin, request)
                reply = pickle.load(self.popen.stdout)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                reply = ChildError("its process has ended")
            except BaseException:  # after a Ctrl-C, the next request would get this one's reply
                self.end("a call was interrupted")
                raise
        if isinstance(reply, ChildError):
            self.end(str(reply))
            raise reply
        return reply

    def end(self, fault: str = "its process was ended") -> None:
        self.fault = self.fault or fault
        if self.parent == os.getpid():
            self.popen.kill()

    def _attend(self, arguments: tuple[Any, ...]) -> None:
        with suppress(ChildError):
            self.ask(arguments)
            self.is_ready = True
        self.has_settled.set()
        self.popen.wait()
        self.fault = self.fault or "its process has ended"
        with self.lock, suppress(OSError), self.popen:  # which closes the pipes
            _processes.discard(self)


_processes: set[_Process] = set()


class ChildProgram:
    """The caller's side. Constructing it waits for nothing, and dropping it ends the child.

    The arguments are those of `Program`, but the policy is a `PackedPolicy`.
    """

    def __init__(self, *arguments: Any) -> None:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise ChildError("this program has no Python interpreter to start")
        try:
            self._process = _Process(arguments)
        except OSError as error:
            raise ChildError(f"its process cannot be started: {error}") from None
        weakref.finalize(self, self._process.end)

    @property
    def is_ready(self) -> bool:
        """Whether it has compiled."""
        return self._process.is_ready

    @property
    def fault(self) -> str:
        """Why it will not answer any more; or nothing."""
        if self._process.parent != os.getpid():
            return "its process belongs to the one that this was forked from"
        return self._process.fault

    def wait(self) -> None:
        """Return once it is ready or has a fault."""
        if not self.fault:
            self._process.has_settled.wait()

    def answer(self, *request: Any) -> list[int]:
        """As in `Program`, or a `ChildError`."""
        if fault := self.fault:
            raise ChildError(fault)
        return self._process.ask(request)


@atexit.register
def _end_all() -> None:
    for process in (processes := list(_processes)):
        process.end()
    for process in processes:
        process.thread.join()


def serve(parent: str) -> None:
    """The child's whole life. It skips Python's clean-up, which XLA's threads would delay."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's network prints must not get among the replies
    if os.name == "posix":  # elsewhere, it finds its input closed once it has compiled
        threading.Thread(target=_end_with, args=[int(parent)], daemon=True).start()
    try:
        program = _compiled(*pickle.load(requests))
        gc.freeze()  # a collection that went through all of JAX would hold up an answer
        _send(replies, None)
        while True:
            _send(replies, program.answer(*pickle.load(requests)))
    except Exception as error:  # a user's network may raise anything
        _send(replies, ChildError(f"{type(error).__name__}: {error}"))
    finally:
        os._exit(0)


def _compiled(method: str, policy: Any, *others: Any) -> Any:
    import jax

    from jaxsched import compilation_cache
    from jaxsched.integrations.dispatcher.compiled.program import Program

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # a hop to a thread takes 0.1 ms
    compilation_cache.turn_on()
    return Program(method, policy and policy.unpack(), *others)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its child, and that reads no input while it compiles."""
    while os.getppid() == parent:
        time.sleep(SECONDS_BETWEEN_LOOKS)
    os._exit(0)


def _send(pipe: BinaryIO, message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
