"""Write a schedule or a trace as data or as a picture, by the extension of the path."""

import os
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

from jaxsched.formats.files import write_atomically
from jaxsched.formats.pipeline import order_to_csv, plan_to_json
from jaxsched.formats.schedules.schedule_csv import schedule_to_csv
from jaxsched.formats.schedules.schedule_json import schedule_to_json
from jaxsched.formats.schedules.trace_json import trace_to_json
from jaxsched.problem import InputError, InputWarning, Schedule, Trace
from jaxsched.problem.pipeline import PipelinePlan
from jaxsched.report.perfetto import perfetto_trace
from jaxsched.report.usage import peak_fields

# The first that fits wins, so ".trace.json" precedes ".json".
EXTENSIONS = {
    ".trace.json": "trace",
    ".trace": "trace",
    ".perfetto": "trace",
    ".json": "json",
    ".csv": "csv",
    ".svg": "svg",
    ".png": "png",
}


def save_schedule(schedule: Schedule, path: str | PathLike[str]) -> None:
    """Write `.json`, `.csv`, a Gantt chart (`.svg`, `.png`) or a Perfetto trace (`.trace.json`)."""
    path = Path(path)
    require_writable(path)
    write_atomically(path, encode(schedule, path))


def save_trace(trace: Trace, path: str | PathLike[str]) -> None:
    """Write `.json`, which `load_trace` reads, or a Gantt chart (`.svg`, `.png`)."""
    path = Path(path)
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("json", "svg", "png"):
        raise InputError(f"{path}: a trace's file name must end in .json, .svg or .png")
    require_writable(path)
    if kind == "json":
        write_atomically(path, f"{trace_to_json(trace)}\n")
    else:
        from jaxsched.report.plots.trace_chart import trace_chart  # matplotlib is slow to import

        write_atomically(path, trace_chart(trace, kind))


def save_pipeline_plan(plan: PipelinePlan, path: str | PathLike[str]) -> None:
    """Write PyTorch's table (`.csv`), `.json`, a chart (`.svg`, `.png`) or a `.trace.json`."""
    require_writable(path := Path(path))
    match EXTENSIONS[extension_of(path)]:
        case "json":
            write_atomically(path, f"{plan_to_json(plan)}\n")
        case "csv":
            write_atomically(path, order_to_csv(plan.order))
            if not all(plan.order):
                used = ", ".join(str(j) for j, row in enumerate(plan.order) if row)
                message = f"{path}: not all devices have a stage, so the rows are those of: {used}"
                warnings.warn(message, InputWarning, stacklevel=2)
        case "trace":
            save_schedule(plan.schedule, path)
        case picture:
            from jaxsched.report.plots.pipeline_chart import pipeline_chart  # a slow import

            write_atomically(path, pipeline_chart(plan, picture))


def picture_kind(path: str | PathLike[str]) -> str:
    """`png`, `svg` or `pdf`, by the extension of a curve's path. Any other is refused."""
    if (kind := Path(path).suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: the name must end in .png, .svg or .pdf")
    return kind


def extension_of(path: Path) -> str:
    """The key of `EXTENSIONS` that a path ends in. Raises `InputError` if there is none."""
    for extension in EXTENSIONS:
        if path.name.lower().endswith(extension):
            return extension
    raise InputError(f"{path}: the name must end in one of {', '.join(EXTENSIONS)}")


def require_writable(path: Path) -> None:
    """Raise `InputError` if writing to a path is sure to fail, before any time is spent."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file in it, such as {path / 'a.svg'}")
    extension_of(path)
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"{path}: no permission to write in the folder {path.parent}")


def json_line(schedule: Schedule, file: str | None, seconds: float | None, **more: Any) -> str:
    """A schedule as `--json` prints it, with its peaks and any `more` fields."""
    return schedule_to_json(schedule, file, seconds, **more, **peak_fields(schedule))


def encode(
    schedule: Schedule,
    path: Path,
    file: str | None = None,
    seconds: float | None = None,
    **more: Any,
) -> bytes:
    """What `path` should hold. `file`, `seconds` and `more` are fields of the JSON form."""
    match EXTENSIONS[extension_of(path)]:
        case "json":
            return f"{json_line(schedule, file, seconds, **more)}\n".encode()
        case "csv":
            return schedule_to_csv(schedule)
        case "trace":
            return perfetto_trace(schedule).encode()
        case picture:
            from jaxsched.report.plots.gantt import gantt_chart  # matplotlib is slow to import

            return gantt_chart(schedule, picture)
