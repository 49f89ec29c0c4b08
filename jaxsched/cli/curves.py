"""`jaxsched schedule` with a range of devices or a deadline."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

from jaxsched.cli.options.device_range import parse_range, range_for_deadline
from jaxsched.cli.options.own_devices import OwnDevices
from jaxsched.cli.options.reading import ReadOptions
from jaxsched.cli.output.messages import transient_status
from jaxsched.formats.files import located
from jaxsched.problem import InputError, InputWarning, Problem
from jaxsched.problem.errors import counted
from jaxsched.report.device_curve import DeviceCurve
from jaxsched.report.outputs import EXTENSIONS, extension_of, json_line
from jaxsched.report.text.formatting import note_lines, printable
from jaxsched.solvers.solver import Solver
from jaxsched.solvers.what_if.curve import doubling, spread, trace_curve


def require_curve_outputs(paths: list[Path]) -> None:
    """Raise `InputError` if one of the `--out` paths is of a kind that a curve cannot be."""
    for path in paths:
        if EXTENSIONS[extension_of(path)] == "trace":
            raise InputError(f"{path}: a curve is written as .json, .csv, .svg or .png")


def curve_of(file: Path, reading: ReadOptions, solver: Solver, deadline: str | None) -> DeviceCurve:
    """Schedule a graph file on each count of devices that `--devices` or `deadline` asks for.

    The file is read again for each count, on its own devices where those differ.
    """
    given, own = parse_range(reading.devices), OwnDevices.of(file, reading)
    # This first reading says what is wrong or odd in the file, once.
    first = own.load(given.at(given.high) if given else reading.devices)
    with located(file):
        span = given or range_for_deadline(first, reading.devices is not None)
        if reading.devices is None:  # of unlike devices, a graph may need more than it has tasks
            span = span._replace(high=max([span.high, *own.counts(span.device_class)]))
        limit = None if deadline is None else reading.time_in_unit_of(file, deadline, "--deadline")

    def problem_on(count: int) -> Problem:
        if given and count == given.high:
            return first
        try:
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                return own.load(span.at(count))
        except InputError as error:
            raise InputError(str(error).removeprefix(f"{file}: ")) from None

    counts = spread(span.low, span.high) if given else doubling(span.high)
    counts += [count for count in own.counts(span.device_class) if span.low <= count <= span.high]
    with located(file), transient_status() as status:
        curve = trace_curve(
            problem_on,
            counts,
            solver,
            limit,
            only_fewest=not given,
            on_start=lambda count: status(f"scheduling with --devices {span.at(count)}"),
        )
    return replace(curve, device_class=span.device_class, other_choices=not own.are_ranked)


def curve_json(curve: DeviceCurve, file: Path) -> str:
    """The curve as one line of JSON.

    It includes the schedule that meets the deadline, if one does, so that `check` can read it.
    """
    if curve.fewest and curve.fewest.schedule:
        return json_line(curve.fewest.schedule, str(file), None, **curve.as_dict())
    return json.dumps({"file": str(file), **curve.as_dict(), "notes": _problem(curve).notes})


def curve_text(curve: DeviceCurve, file: Path) -> str:
    """The curve of the graph in `file` as a heading and a table, for a terminal."""
    problem = _problem(curve)
    method = next(point.schedule.method for point in curve.points if point.schedule)
    sizes = f"{counted(problem.num_tasks, 'task')}, {counted(problem.num_edges, 'edge')}"
    lines = (f"  {line}".rstrip() for line in (*curve.lines(), *note_lines(problem)))
    return "\n".join([f"{printable(str(file))}: {sizes}, by {method}", *lines])


def encode_curve(curve: DeviceCurve, path: Path, file: Path) -> bytes:
    """The bytes to write to `path`: JSON, CSV or a chart, by its extension."""
    match EXTENSIONS[extension_of(path)]:
        case "json":
            return f"{curve_json(curve, file)}\n".encode()
        case "csv":
            return curve.as_csv().encode()
        case picture:
            from jaxsched.report.plots.device_chart import device_chart  # slow to import

            return device_chart(curve, picture, _problem(curve).name)


def _problem(curve: DeviceCurve) -> Problem:
    return next(point.schedule.problem for point in reversed(curve.points) if point.schedule)
