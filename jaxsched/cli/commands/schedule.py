"""`jaxsched schedule`: graph files in, schedules out."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple

from tyro.conf import Positional, UseAppendAction, arg

from jaxsched import solvers
from jaxsched.cli import BAD_INPUT, INTERRUPTED, curves
from jaxsched.cli.commands.check import problem_for
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.destinations import plan_outputs
from jaxsched.cli.options.device_range import parse_range
from jaxsched.cli.options.network import NetworkOptions, OwnNetwork
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.options.solving import Method, PolicyPath, prepared
from jaxsched.cli.output.messages import report_error, say
from jaxsched.formats.files import located, write_atomically
from jaxsched.formats.schedules.loading import read_listing, schedule_of
from jaxsched.formats.syntax.quantities import duration
from jaxsched.host.contention import replayed
from jaxsched.problem import InputError, Problem, Schedule
from jaxsched.report.contention import Contention
from jaxsched.report.outputs import encode, json_line
from jaxsched.report.text.summary import summary
from jaxsched.solvers.solver import Solver

DEADLINE_MISSED = 1


@dataclass(frozen=True)
class Options:
    """Make a schedule for each graph file.

    With a range, as in --devices 2..32 or --devices cpu:4,gpu:1..8, it gives the makespan for each
    number of devices, and --out writes that curve.
    """

    files: Annotated[Positional[tuple[Path, ...]], arg(metavar="FILE...", help_behavior_hint="")]
    """Graph files, in any format that jaxsched reads."""
    method: Method = None
    objective: Annotated[str, arg(metavar="NAME")] = "makespan"
    """What to make small: makespan, or the mean-completion of the jobs."""
    contention: bool = False
    """Plan for transfers that share each device's up and down link."""
    deadline: Annotated[Unset[str | None], arg(metavar="TIME")] = None
    """Find the fewest devices that meet it: 2h, or a bare number. Exits 1 if none do."""
    policy: PolicyPath = None
    start: Annotated[Unset[Path | None], arg(name="from", metavar="SCHEDULE")] = None
    """A schedule, as JSON or CSV. The search starts from it too, and never returns a worse one."""
    seconds: Unset[float | None] = None
    """The time for each schedule, compiling apart. By default 2. Ctrl-C prints the best so far."""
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


class Result(NamedTuple):
    """One file's: what to print, what each of its outputs is to hold, and the exit status."""

    text: str
    contents: list[bytes]
    status: int


def run(options: Options) -> int:
    """Schedule each file in turn, and return the exit status.

    A bad file does not stop the others.
    """
    if not options.files:
        raise InputError("name at least one graph file, as in: jaxsched schedule graph.json")
    limits = options.seconds, options.iterations, options.seed
    solver = Solver(options.method, options.policy, *limits, options.objective, options.contention)
    other_inputs = [path for path in (options.reading.platform, options.reading.times) if path]
    outputs = plan_outputs(options.files, options.out, other_inputs)
    if options.deadline is not None:
        duration(options.deadline, "--deadline")  # to refuse a bad one once, for all files
    if as_curve := bool(parse_range(options.reading.devices)) or options.deadline is not None:
        curves.require_curve_outputs(outputs[0])
    if options.start and (as_curve or len(options.files) > 1):
        raise InputError("--from is a schedule of one graph file, on one set of devices")
    work = _curve if as_curve else _schedule
    solver = prepared(solver, options.own)
    failures = status = 0
    for file, paths in zip(options.files, outputs, strict=True):
        try:
            result = work(file, paths, solver, options)
            for path, content in zip(paths, result.contents, strict=True):
                write_atomically(path, content)
                say(f"wrote {path}")
        except InputError as error:
            report_error(error)
            failures += 1
            continue
        spaced = not options.json and len(options.files) > 1
        print(result.text, end="\n\n" if spaced else "\n", flush=True)
        if (status := max(status, result.status)) == INTERRUPTED:
            say(f"interrupted: that is the {'curve' if as_curve else 'best schedule'} so far")
            return INTERRUPTED
    if failures and len(options.files) > 1:
        verb = "was" if failures == 1 else "were"
        say(f"error: {failures} of {len(options.files)} files {verb} not scheduled")
    return BAD_INPUT if failures else status


def _schedule(file: Path, paths: list[Path], solver: Solver, options: Options) -> Result:
    problem, start = _problem_and_start(file, solver, options)
    began, reported = time.perf_counter(), list[float]()
    with located(file):
        schedule = solver(problem, on_best=lambda _, cost: reported.append(cost), start=start)
    seconds = time.perf_counter() - began - schedule.compile_seconds
    contention = Contention.of(schedule, asked=options.contention)
    more = contention.fields()
    contents = [encode(schedule, path, str(file), seconds, **more) for path in paths]
    if options.json:
        text = json_line(schedule, str(file), seconds, **more)
    else:
        text = summary(str(file), schedule, _heft(schedule, reported, solver), seconds, contention)
    return Result(text, contents, INTERRUPTED if schedule.interrupted else 0)


def _problem_and_start(
    file: Path, solver: Solver, options: Options
) -> tuple[Problem, Schedule | None]:
    """The schedule of --from is read as `check` reads it."""
    if not options.start:
        return options.reading.load(file), None
    listing = read_listing(options.start, file)
    problem = problem_for(listing, file, options.reading)
    start = schedule_of(listing, problem, options.start)
    with located(options.start):
        return problem, solvers.checked_start(start, problem, solvers.choose_method(solver.method))


def _heft(schedule: Schedule, reported: list[float], solver: Solver) -> float:
    """HEFT's value of the objective, on the links that the schedule was made for."""
    if schedule.method in ("search", "random-heft") and schedule.objective == "makespan":
        return reported[0]  # these begin with HEFT
    heft = schedule if schedule.method == "heft" else solvers.schedule(schedule.problem, "heft")
    return (replayed(heft)[0] if solver.contention else heft).cost(schedule.objective)


def _curve(file: Path, paths: list[Path], solver: Solver, options: Options) -> Result:
    curve = curves.curve_of(file, options.reading, solver, options.deadline)
    contents = [curves.encode_curve(curve, path, file) for path in paths]
    text = (curves.curve_json if options.json else curves.curve_text)(curve, file)
    missed = curve.deadline is not None and curve.fewest is None
    return Result(text, contents, INTERRUPTED if curve.interrupted else DEADLINE_MISSED * missed)
