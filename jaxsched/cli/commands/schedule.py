"""`jaxsched schedule`: graph files in, schedules out."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from jaxsched import solvers
from jaxsched.cli import BAD_INPUT, INTERRUPTED
from jaxsched.cli.backend import prepare_backend
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.destinations import plan_outputs
from jaxsched.cli.options.network import NetworkOptions, OwnNetwork
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.output.messages import report_error, say
from jaxsched.formats.files import located, write_atomically
from jaxsched.formats.schedules.schedule_json import schedule_to_json
from jaxsched.problem import InputError, Schedule
from jaxsched.report.outputs import encode
from jaxsched.report.text.summary import summary
from jaxsched.solvers.budget import Budget

Solver = Callable[..., Schedule]
METHOD_HELP = f"One of {', '.join(solvers.METHODS)}. By default search."


@dataclass(frozen=True)
class Options:
    """Make a schedule for each graph file."""

    files: Annotated[Positional[tuple[Path, ...]], arg(metavar="FILE...", help_behavior_hint="")]
    """Graph files, in any format that jaxsched reads."""
    method: Annotated[Unset[str | None], arg(metavar="NAME", help=METHOD_HELP)] = None
    policy: Annotated[Unset[str | None], arg(metavar="DIR")] = None
    """A run folder or a policy file, in place of the shipped policy; `none` for no policy."""
    seconds: Unset[float | None] = None
    """The time for each file, compiling apart. By default 2. Ctrl-C prints the best so far."""
    iterations: Unset[int | None] = None
    """A number of passes or samples. With this and no --seconds, a seed's result repeats."""
    seed: int = 0
    """For the methods that use chance."""
    json: bool = False
    """Print one line of JSON a file, in place of the summary."""
    out: UseAppendAction[tuple[Path, ...]] = ()
    """Also write .json, .csv, a Gantt chart (.svg, .png) or a Perfetto trace (.trace.json).
    {name} stands for the graph file's name; with several files it is added if absent."""
    own: OwnNetwork = field(default_factory=NetworkOptions)
    reading: Reading = field(default_factory=ReadOptions)


def run(options: Options) -> int:
    if not options.files:
        raise InputError("name at least one graph file, as in: jaxsched schedule graph.json")
    method = solvers.choose_method(options.method, options.policy)
    other_inputs = [path for path in (options.reading.platform, options.reading.times) if path]
    outputs = plan_outputs(options.files, options.out, other_inputs)
    solve = _solver(method, options)
    failures = 0
    for file, paths in zip(options.files, outputs, strict=True):
        try:
            schedule, result = _schedule_file(file, paths, solve, options)
        except InputError as error:
            report_error(error)
            failures += 1
            continue
        spaced = not options.json and len(options.files) > 1
        print(result, end="\n\n" if spaced else "\n", flush=True)
        if schedule.interrupted:
            say("interrupted: that is the best schedule so far")
            return INTERRUPTED
    if failures and len(options.files) > 1:
        verb = "was" if failures == 1 else "were"
        say(f"error: {failures} of {len(options.files)} files {verb} not scheduled")
    return BAD_INPUT if failures else 0


def _solver(method: str, options: Options) -> Solver:
    """The policy is loaded once for all files, and JAX only if the method needs it."""
    Budget(options.seconds, options.iterations)  # refuses bad values once, not for each file
    policy: Any = options.policy
    if method in solvers.COMPILED_METHODS:
        prepare_backend()
    if method in solvers.POLICY_METHODS:
        policy = options.own.load(policy)
    elif policy and policy != solvers.NO_POLICY:
        say(f"warning: the method {method} does not use --policy")
    return partial(
        solvers.schedule,
        method=method,
        policy=policy,
        seconds=options.seconds,
        iterations=options.iterations,
        seed=options.seed,
    )


def _schedule_file(
    file: Path, paths: list[Path], solve: Solver, options: Options
) -> tuple[Schedule, str]:
    """Write the file's outputs, and return its schedule with what to print for it."""
    problem = options.reading.load(file)
    began, reported = time.perf_counter(), list[float]()
    with located(file):
        schedule = solve(problem, on_best=lambda _, makespan: reported.append(makespan))
    seconds = time.perf_counter() - began - schedule.compile_seconds
    contents = [encode(schedule, path, str(file), seconds) for path in paths]
    for path, content in zip(paths, contents, strict=True):
        write_atomically(path, content)
        say(f"wrote {path}")
    if options.json:
        return schedule, schedule_to_json(schedule, str(file), seconds)
    if schedule.method not in ("search", "random-heft"):  # those report HEFT's first
        reported = [
            (schedule if schedule.method == "heft" else solvers.schedule(problem, "heft")).makespan
        ]
    return schedule, summary(str(file), schedule, reported[0], seconds)
