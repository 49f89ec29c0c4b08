"""The `jaxsched` command.

Each command is a module of `commands` with a dataclass `Options` and `run(options) -> int`.
It is imported only when asked for, and must not import JAX before `run`.
"""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from jaxsched import __version__

COMMANDS = {
    "train": "train a scheduling policy",
    "schedule": "make a schedule for each graph file",
    "pipeline": "cut a model into pipeline stages, and order their steps",
    "check": "verify anyone's schedule, or a trace",
    "explain": "say why a schedule takes that long, and what would help",
    "evaluate": "compare methods on the same random draws",
    "benchmarks": "list the named benchmarks",
    "baselines": "make a benchmark's table of baselines",
    "sweep": "run many trainings, and rank them",
    "generate": "write a problem file",
    "run": "execute a real program under a schedule",
}

BAD_INPUT = 2
# What a shell reports for a process that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name outside the terminal's encoding
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        # Python flushes again on its way out, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    if status == INTERRUPTED and arguments is None and sys.argv[1:2] in (["schedule"], ["explain"]):
        os._exit(status)  # Python would wait for a compilation that nobody needs any more
    return status


def _dispatch(words: list[str]) -> int:
    match words:
        case []:
            print(_usage(), file=sys.stderr)
            return BAD_INPUT
        case ["-h" | "--help", *_] | ["help"]:
            print(_usage())
        case ["-V" | "--version", *_]:
            print(f"jaxsched {__version__}")
        case ["help", name, *_]:
            return _run(name, ["--help"])
        case [name, *options]:
            return _run(name, options)
    return 0


def _run(name: str, words: list[str]) -> int:
    # These are imported here so that Ctrl-C is quiet while they load, and `--help` is instant.
    import tyro

    from jaxsched.cli.output.messages import report_error, warnings_as_lines
    from jaxsched.problem.errors import InputError, suggestion

    try:
        if name not in COMMANDS:
            raise InputError(f"unknown command {name!r}: {suggestion(name, COMMANDS)}")
        command = import_module(f"jaxsched.cli.commands.{name}")
        style = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
        try:
            options = tyro.cli(command.Options, args=words, prog=f"jaxsched {name}", config=style)
        except SystemExit as stop:  # tyro has printed the help, or what is wrong
            return BAD_INPUT if stop.code else 0
        with warnings_as_lines():
            return int(command.run(options))
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        report_error(error)
        return BAD_INPUT


def _usage() -> str:
    width = max(map(len, COMMANDS))
    commands = "\n".join(f"  {name:{width}}  {job}" for name, job in COMMANDS.items())
    return (
        "usage: jaxsched COMMAND [OPTIONS]\n\n"
        "Learn to schedule task graphs on CPUs, GPUs and TPUs.\n\n"
        f"commands:\n{commands}\n\n"
        "`jaxsched COMMAND --help` lists a command's options; `jaxsched --version` the version."
    )
