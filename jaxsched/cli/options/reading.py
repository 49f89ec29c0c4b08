"""The options that say how to read a graph file, shared by every command that reads one."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import UseAppendAction, arg

from jaxsched import formats
from jaxsched.cli.options.annotations import Unset
from jaxsched.formats.files import located
from jaxsched.formats.graphs.build import DEFAULT_CPUS, overrides
from jaxsched.formats.graphs.loading import unit_of_times
from jaxsched.formats.platforms.hardware import Hardware
from jaxsched.formats.platforms.platform_file import HARDWARE_KEYS
from jaxsched.formats.syntax.quantities import duration
from jaxsched.formats.syntax.units import SECONDS, TIME_UNITS, terms
from jaxsched.problem import InputError, Problem
from jaxsched.problem.grouping import group

FORMAT_HELP = f"The file's format, where its content does not tell: {', '.join(formats.FORMATS)}."
COLUMNS_HELP = (
    "Which columns of a table hold what, as in id=Step,time=Effort. "
    "The roles are id, time, time_CLASS, dependencies, successors, output, cores, memory, "
    "needs_NAME, keeps_NAME, release, job and ignore."
)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a graph file."""

    format: Annotated[Unset[str | None], arg(metavar="NAME", help=FORMAT_HELP)] = None
    devices: Annotated[Unset[str | None], arg(metavar="SPEC")] = None
    """The devices: a count such as 4, or counts by class such as cpu:4,gpu:2."""
    capacity: Annotated[Unset[str | None], arg(metavar="NAME=AMOUNT,...")] = None
    """What every device has, as in cores=32,memory=128GB,disk=2TB. Tasks share it if they fit."""
    bandwidth: Annotated[Unset[str | None], arg(metavar="RATE")] = None
    """Between two devices: 10Gb/s, 1.25GB/s, or a bare number of the file's data per time."""
    latency: Annotated[Unset[str | None], arg(metavar="TIME")] = None
    """Added to each transfer between two devices: 50us, or a bare number in the file's unit."""
    platform: Unset[Path | None] = None
    """A platform file: devices, class speeds, capacities and links."""
    dim: Annotated[UseAppendAction[tuple[str, ...]], arg(metavar="NAME=N")] = ()
    """The size of a symbolic dimension of an ONNX model."""
    times: Unset[Path | None] = None
    """A table of measured times for the operations of a model or a program."""
    columns: Annotated[Unset[str | None], arg(metavar="ROLE=HEADING,...", help=COLUMNS_HELP)] = None
    reverse: bool = False
    """The file's edges point at what a task needs."""
    graph_name: Annotated[Unset[str | None], arg(metavar="NAME")] = None
    """Which graph to read from one of ESTEE's sets, or from a .pt2 archive."""
    group: Annotated[Unset[str | None], arg(metavar="DEPTH|SCOPE,...")] = None
    """Make one task of each scope of ids such as encoder/layer0/add: at a depth, or those named."""

    def load(self, path: Path) -> Problem:
        """A graph file or, where there is none of that name, one of the runtime's programs."""
        for flag in ("bandwidth", "latency"):
            with located(f"--{flag}"):
                Hardware.of(None, **{flag: getattr(self, flag)})
        if not path.is_file():
            from jaxsched.cli.options.programs import names_program

            if names_program(str(path)):
                if self.columns or self.reverse:
                    raise InputError(f"{path} is a program; --columns and --reverse are for files")
                return self.load_program(str(path))
        options = asdict(self)
        del options["group"]  # the other fields are arguments of `load`
        dims = dict(map(_dimension, options.pop("dim")))
        return self._grouped(formats.load(path, dims=dims, **options), path)

    def load_program(self, text: str, unit_times: bool = False, **flags: Any) -> Problem:
        """The graph of a program such as `gmres:size=256`, on these devices. Nothing is run.

        `flags` are more of its settings. `unit_times` times tasks by flops alone, from 1 upwards.
        """
        from jaxsched.cli.options.programs import parse_settings, program_name
        from jaxsched.runtime.programs import example

        if self.format or self.dim or self.graph_name:
            raise InputError(f"{text} is a program; --graph-name, --format and --dim are for files")
        if unit_times and self.times:
            raise InputError("give --unit-times or --times, not both")
        hardware = overrides(self.devices, self.bandwidth, self.latency, self.platform)
        stated = next((each.devices for each in reversed(hardware) if each.devices), DEFAULT_CPUS)
        count = stated if isinstance(stated, int) else len(stated)
        chosen = example(program_name(text), count, **parse_settings(text) | flags)
        options = {name: getattr(self, name) for name in (*HARDWARE_KEYS, "platform", "times")}
        if unit_times:
            least = min(task.flops for task in chosen.program.tasks if task.flops)
            options["times"] = {task.name: task.flops / least for task in chosen.program.tasks}
            options["bandwidth"] = "inf" if self.bandwidth is None else self.bandwidth
        return self._grouped(chosen.program.problem(**options, pinned=chosen.pinned), text)

    def time_in_unit_of(self, path: Path, text: str, flag: str) -> float:
        """A time such as `2h`, in the unit of the graph's times. A bare number is in that."""
        seconds, parts = duration(text, flag), terms(text.strip(), TIME_UNITS)
        if not (parts[0][1] and path.is_file()):
            return seconds
        links = overrides(None, self.bandwidth, self.latency, self.platform)
        unit = unit_of_times(path, links, self.format, self.columns, self.graph_name)
        if unit.scale == SECONDS.scale:
            return seconds * SECONDS.size / unit.size
        if any(given != unit for _, given in parts):
            raise InputError(f"the times are in {unit.name}; write {flag} in {unit.name} too")
        return sum(float(digits) for digits, _ in parts)

    def _grouped(self, problem: Problem, origin: Path | str) -> Problem:
        if self.group is None:
            return problem
        is_depth = re.fullmatch(r"\s*[-+]?[0-9]{1,9}\s*", self.group)
        scopes = [scope.strip() for scope in self.group.split(",")]
        with located(f"{origin}: --group"):
            return group(problem, int(self.group) if is_depth else scopes)


# A field `reading: Reading = ReadOptions()` gives a command these options with no prefix.
Reading = Annotated[ReadOptions, arg(name="")]


def _dimension(setting: str) -> tuple[str, int]:
    name, _, size = setting.rpartition("=")
    if not name.strip() or not size.strip().isdecimal():
        raise InputError(f"--dim {setting}: give a name and a size of 0 or more, as in batch=8")
    return name.strip(), int(size)
