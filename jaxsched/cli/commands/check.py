"""`jaxsched check`: verify anyone's schedule, or the trace of a noisy run."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.own_devices import curve_problem
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.output.messages import say
from jaxsched.formats.schedules.listing import Listing, implied_devices, verify
from jaxsched.formats.schedules.loading import read_listing
from jaxsched.formats.schedules.trace_json import TraceListing, verify_trace
from jaxsched.problem import (
    InputError,
    InputWarning,
    Problem,
    Schedule,
    Trace,
    check,
    checker,
    trace_checker,
)
from jaxsched.report.analysis import shows_mean_completion
from jaxsched.report.contention import Contention
from jaxsched.report.text.formatting import counted, note_lines, number, printable, sizes
from jaxsched.report.text.peaks import peak_lines
from jaxsched.report.usage import peak_fields, use_in

INFEASIBLE = 1
MOST_FAULTS_SHOWN = 50
ROUNDING_TOLERANCES = (1e-6, 1e-5, 1e-4, 1e-3)
NO_DEVICES = "no devices were given"  # how the readers' note on their default begins
AnyListing = Listing | TraceListing
Run = Schedule | Trace


@dataclass(frozen=True)
class Options:
    """Verify a schedule or a trace. Exits 0 if feasible, 1 if not, 2 if a file is unreadable."""

    file: Annotated[Positional[Path], arg(metavar="FILE")]
    """The graph file."""
    schedule: Annotated[Positional[Path], arg(metavar="SCHEDULE")]
    """JSON or CSV, with each task's id, device (name or index), start and optionally finish.
    Or the JSON trace of a noisy run."""
    tolerance: Unset[float | None] = None
    """How far a time may be off, as a share of the schedule's length, and never by over half of
    its task. By default 1e-9; 1e-5 for a trace."""
    contention: bool = False
    """Also replay the schedule with transfers that share each device's up and down link."""
    json: bool = False
    """Print the verdict and every fault as one line of JSON."""
    reading: Reading = field(default_factory=ReadOptions)


def run(options: Options) -> int:
    """Print the verdict on the schedule or the trace. Returns 0 if it is feasible, and 1 if not."""
    require_tolerance(options.tolerance)
    listing = read_listing(options.schedule, options.file)
    if options.contention and isinstance(listing, TraceListing):
        raise InputError(f"{options.schedule}: this is a trace; --contention replays a schedule")
    problem = problem_for(listing, options.file, options.reading)
    schedule, faults = _verify(listing, problem, options.tolerance)
    if options.json:
        print(_as_json(options, problem, schedule, faults))
    else:
        print(*_as_lines(options, problem, schedule, faults), sep="\n", flush=True)
    if faults and (hint := _hint(listing, problem, schedule, options)):
        say(f"hint: {hint}")
    return INFEASIBLE if faults else 0


def require_tolerance(tolerance: float | None) -> None:
    """Raise `InputError` unless `--tolerance` is left out, or at least 0 and below 1."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise InputError(f"--tolerance is {tolerance:g}; it must be at least 0 and below 1")


def _verify(
    listing: AnyListing, problem: Problem, tolerance: float | None
) -> tuple[Run | None, list[str]]:
    if isinstance(listing, TraceListing):
        tolerance = trace_checker.TOLERANCE if tolerance is None else tolerance
        return verify_trace(listing, problem, tolerance)
    return verify(listing, problem, checker.TOLERANCE if tolerance is None else tolerance)


def _implied_devices(listing: AnyListing) -> str | None:
    return implied_devices(listing.devices or [entry.device for entry in listing.entries])


def problem_for(listing: AnyListing, file: Path, reading: ReadOptions) -> Problem:
    """Read the graph file that a schedule or a trace is to be matched with.

    The schedule's own device names are used only where neither the graph nor an option gives any.
    """
    if reading.devices and (own := curve_problem(file, reading, listing.devices)):
        return own
    problem, devices = reading.load(file), _implied_devices(listing)
    if devices is None or not any(note.startswith(NO_DEVICES) for note in problem.notes):
        return problem
    if devices.isdecimal() and len(problem.platform.class_names) > 1:
        return problem  # bare indices say nothing of classes
    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # said already
            fitted = replace(reading, devices=devices).load(file)
    except InputError:  # those devices cannot run this graph, which the faults will show
        return problem
    if len(fitted.platform.class_names) > len(problem.platform.class_names):
        say(f"warning: the schedule's device names imply {devices}; if not, give --devices")
    fitted.notes = (f"{NO_DEVICES}: took the schedule's, {devices}", *fitted.notes)
    return fitted


def _as_lines(
    options: Options, problem: Problem, schedule: Run | None, faults: list[str]
) -> Iterator[str]:
    name = printable(str(options.schedule))
    if faults or schedule is None:
        yield f"{name}: infeasible, {counted(len(faults), 'fault')}"
        yield from (f"  {printable(fault)}" for fault in faults[:MOST_FAULTS_SHOWN])
        if len(faults) > MOST_FAULTS_SHOWN:
            yield f"  and {len(faults) - MOST_FAULTS_SHOWN:,} more: --json lists them all"
    else:
        yield f"{name}: feasible, {_figures(schedule)} ({sizes(problem, ', ')})"
        yield from (f"  {line}" for line in peak_lines(use_in(schedule), problem.platform.names))
        if options.contention and isinstance(schedule, Schedule):
            yield f"  {Contention.of(schedule).sentence()}"
    yield from (f"  {line}" for line in note_lines(problem))


def _figures(run: Run) -> str:
    if isinstance(run, Schedule):
        jobs = (
            f", mean completion {number(run.mean_completion)}" if shows_mean_completion(run) else ""
        )
        makespan, bound = (_moment(each, run.problem) for each in (run.makespan, run.lower_bound))
        return f"makespan {makespan}, lower bound {bound}{jobs}"
    aborted = int(run.columns.aborted.sum())
    done = f"incomplete after {counted(len(run.attempts) - aborted, 'task')}"
    outcome = f"makespan {_moment(run.makespan, run.problem)}" if run.complete else done
    events = {
        "aborted attempt": aborted,
        "outage": len(run.outages),
        "slowdown": len(run.slowdowns),
    }
    return ", ".join([outcome, *(counted(n, noun) for noun, n in events.items() if n)])


def _moment(time: float, problem: Problem) -> str:
    since = f" ({number(time - problem.origin)} after the first arrival)"
    return number(time) + since * bool(problem.origin)


def _as_json(options: Options, problem: Problem, schedule: Run | None, faults: list[str]) -> str:
    feasible = None if faults else schedule
    verdict = {
        "file": str(options.file),
        "schedule": str(options.schedule),
        "feasible": not faults,
        **({"complete": schedule.complete} if isinstance(schedule, Trace) else {}),
        "makespan": feasible.makespan if feasible and feasible.makespan < inf else None,
        # A lucky run can beat any bound on mean times.
        "lower_bound": feasible.lower_bound if isinstance(feasible, Schedule) else None,
        **(_contended(feasible) if options.contention else {}),
        "mean_completion": feasible.mean_completion if isinstance(feasible, Schedule) else None,
        **(peak_fields(feasible) if feasible else {}),
        "faults": faults,
        "notes": problem.notes,
    }
    return json.dumps(verdict)


def _contended(run: Run | None) -> dict[str, float | None]:
    unknown = dict.fromkeys(("contended_makespan", "contended_mean_completion"))
    return Contention.of(run).fields() if isinstance(run, Schedule) else unknown


def _hint(
    listing: AnyListing, problem: Problem, schedule: Run | None, options: Options
) -> str | None:
    """An innocent reason for the faults, if one is likely."""
    if listing.devices and set(listing.devices) != set(problem.platform.names):
        devices = _implied_devices(listing)
        option = f"--devices {devices}" if devices else "--platform"
        return f"the schedule names other devices than these; to check it on those, add {option}"
    if schedule is None:
        return None
    if not _verify(listing, problem, ROUNDING_TOLERANCES[-1])[1]:
        least = next(t for t in ROUNDING_TOLERANCES if not _verify(listing, problem, t)[1])
        return f"the times may be rounded: it is feasible with --tolerance {least:g}"
    overlap = any(" overlap on " in fault for fault in _verify(listing, problem, None)[1])
    if overlap and problem.needs and not problem.platform.capacity:
        return "if tasks may share a device, give its cores, as in --capacity cores=32"
    if isinstance(schedule, Trace) or options.reading != ReadOptions():
        return None
    if schedule.method and check(schedule):
        return "if it was made with --bandwidth, --capacity, --platform or the like, repeat them"
    return None
