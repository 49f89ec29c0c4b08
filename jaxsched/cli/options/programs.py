"""The runtime's programs as commands name them: by flags, or as in `gmres:s-step=4,size=256`."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import arg

from jaxsched.cli.options.annotations import Unset
from jaxsched.formats.graphs.build import DEFAULT_CPUS, overrides
from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import suggestion
from jaxsched.runtime.programs import PROGRAMS, example


@dataclass(frozen=True)
class ProgramOptions:
    """The size and the form of a program."""

    size: Unset[int | None] = None
    """The side of a matrix or a grid, or the number of rows, bodies, patches or features."""
    tiles: Unset[int | None] = None
    """Into how many parts a side is split; for pipeline, the number of stages."""
    steps: Unset[int | None] = None
    """The number of time steps, iterations, restarts, layers or training steps."""
    half: bool = False
    """cannon: float16 inputs, and float32 sums."""
    s_step: Unset[int | None] = None
    """gmres: make this many basis vectors between two reductions."""
    micro_batches: Unset[int | None] = None
    """pipeline: the number of micro-batches. By default 8."""
    split_backward: bool = False
    """pipeline: the weights' gradient is a task apart from the input's (zero bubble)."""
    pinned: bool = False
    """Keep each task at its usual home, block-cyclic for cholesky and lu: methods only order."""

    def given(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in asdict(self).items()
            if value is not None and value is not False
        }


ProgramFlags = Annotated[ProgramOptions, arg(name="")]


def program_name(text: str) -> str:
    return text.partition(":")[0].strip().lower().replace("_", "-")


def names_program(text: str) -> bool:
    return program_name(text) in PROGRAMS


def parse_settings(text: str) -> dict[str, Any]:
    """What follows the colon, by the names of the flags."""
    defaults = {each.name: each.default for each in fields(ProgramOptions)}
    settings: dict[str, Any] = {}
    for part in filter(str.strip, text.partition(":")[2].split(",")):
        flag, equals, value = (word.strip() for word in part.lower().partition("="))
        if (name := flag.replace("-", "_")) not in defaults:
            known = [name.replace("_", "-") for name in defaults]
            raise InputError(f"{text}: unknown setting {flag!r}; {suggestion(flag, known)}")
        if defaults[name] is False:
            if equals and value not in ("true", "false"):
                raise InputError(f"{text}: {flag} takes no value, or true or false")
            settings[name] = value != "false"
        elif value.isdecimal():
            settings[name] = int(value)
        else:
            raise InputError(f"{text}: {flag} needs a whole number, as in {flag}=4")
    return settings


def load_program(
    text: str,
    flags: dict[str, Any],
    *,
    devices: str | None,
    bandwidth: str | None,
    latency: str | None,
    platform: Path | None,
    times: Any,
    unit_times: bool,
    capacity: str | None = None,
) -> Problem:
    """A program's graph, with nothing run. `unit_times` counts flops alone, from 1 upwards."""
    if unit_times and times:
        raise InputError("give --unit-times or --times, not both")
    hardware = overrides(devices, bandwidth, latency, platform)
    stated = next((each.devices for each in reversed(hardware) if each.devices), DEFAULT_CPUS)
    settings = parse_settings(text) | flags
    pinned = settings.pop("pinned", False)
    count = stated if isinstance(stated, int) else len(stated)
    chosen = example(program_name(text), count, **settings)
    if unit_times:
        least = min(task.flops for task in chosen.program.tasks if task.flops)
        times = {task.name: task.flops / least for task in chosen.program.tasks}
        bandwidth = "inf" if bandwidth is None else bandwidth
    return chosen.program.problem(
        devices,
        bandwidth=bandwidth,
        latency=latency,
        platform=platform,
        times=times,
        pinned=pinned or chosen.pinned,
        capacity=capacity,
    )
