"""`jaxsched generate`: write a random problem or a program's graph, or convert a graph file."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from jaxsched import formats
from jaxsched.cli.backend import prepare_backend
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.programs import ProgramFlags, ProgramOptions, given_flags, names_program
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.output.messages import say
from jaxsched.formats.platforms.hardware import Hardware
from jaxsched.problem import InputError, Platform, Problem
from jaxsched.problem.errors import suggestion
from jaxsched.problem.streams import joined, stream
from jaxsched.report.text.formatting import sizes
from jaxsched.runtime.programs import PROGRAMS
from jaxsched.workloads.spec import ALL_FAMILIES, MODEL, STREAM, WHOLE_NUMBERS, Workload

Span = Annotated[Unset[str | None], arg(metavar="X|LOW..HIGH")]
WORKLOAD_HELP = (
    f"A graph file, or a folder of them to make a stream from; a random family: "
    f"{', '.join(ALL_FAMILIES)}; or a program: {', '.join(PROGRAMS)}. cholesky is the program if "
    "it has a program's flag, such as --tiles."
)


@dataclass(frozen=True)
class Options:
    """Write a random problem or a program's graph, or convert any readable graph file."""

    workload: Annotated[Positional[str], arg(metavar="WORKLOAD", help=WORKLOAD_HELP)]
    out: Unset[Path | None] = None
    """The file to write, .json or .dot. By default, standard output."""
    to: Unset[Literal["json", "dot"] | None] = None
    """What to write to standard output. By default, json."""
    seed: int = 0
    """The same seed gives the same problem."""
    tasks: Span = None
    """The number of tasks. By default 50."""
    classes: Span = None
    """The number of device classes. By default 4."""
    heterogeneity: Span = None
    """From 0 to 1: how far a task's time varies by class. By default 0.75."""
    slowdown: Span = None
    """The most that one class is slower on all tasks. By default 1."""
    communication: Span = None
    """The mean transfer time over the mean task time. By default 1."""
    depth: Span = None
    """A layered graph has depth * sqrt(tasks) layers. By default 0.7..1.4."""
    degree: Span = None
    """Edges a task in an erdos_renyi graph. By default 1..3."""
    sequence: Span = None
    """The tokens of a transformer's prompt, which decide its size. By default 2048."""
    chunk: Span = None
    """The tokens that go through a transformer together. By default 512."""
    layers: Span = None
    """A transformer's layers. By default 2."""
    heads: Span = None
    """A transformer's groups of heads, and slices of its MLP. By default 2."""
    hidden: Span = None
    """A transformer's hidden size. By default 1024."""
    jobs: Span = None
    """How many jobs arrive, each of --tasks tasks; or, of a file's jobs, how many to draw."""
    load: Span = None
    """The work that arrives, over what the devices can do meanwhile. By default 1."""
    resources: Span = None
    """How many each device has, cores first. With 0, the default, it runs one task at a time."""
    needs: Span = None
    """The greatest share of a device's resource that a task needs. By default 0.5."""
    skew: Span = None
    """Above 0, the default, most needs are small and a few are large."""
    keeps: Span = None
    """From 0 to 1: how full the devices' memory is with what tasks keep. By default 0."""
    memory: Span = None
    """From 1 up: tasks make results, and devices have this many times the memory that a frugal
    order needs. By default there are no results."""
    unit_times: bool = False
    """Time a program by flops alone: its least task takes 1, and transfers are free."""
    program: ProgramFlags = field(default_factory=ProgramOptions)
    reading: Reading = field(default_factory=ReadOptions)


def run(options: Options) -> int:
    """Make the problem, and write it to `--out` or standard output. Returns the exit status."""
    if options.out and options.to:
        raise InputError("--to is for standard output; with --out, the extension decides")
    given = {f.name: text for f in fields(Workload) if (text := getattr(options, f.name, None))}
    family, path = options.workload.lower().replace("-", "_"), Path(options.workload)
    arrivals = (
        {}
        if family in ALL_FAMILIES
        else {name: given.pop(name) for name in STREAM if name in given}
    )
    flags = given_flags(options.program) | ({"unit_times": True} if options.unit_times else {})
    if names_program(options.workload) and (
        flags or not (family in ALL_FAMILIES or path.is_file())
    ):
        if given:
            raise InputError(f"--{next(iter(given))} is for random workloads, not for a program")
        problem = options.reading.load_program(options.workload, **flags)
    elif flags and (family in ALL_FAMILIES or path.exists()):
        flag = next(iter(flags)).replace("_", "-")
        raise InputError(f"--{flag} is for the programs: {', '.join(PROGRAMS)}")
    elif family in ALL_FAMILIES:
        problem = _random(family, given, options)
    elif not path.exists():
        advice = suggestion(family, dict.fromkeys([*ALL_FAMILIES, *PROGRAMS]))
        raise InputError(f"{path} is neither a file nor a workload: {advice}")
    elif given:
        raise InputError(f"--{next(iter(given))} is for random workloads, and {path} is a file")
    elif options.out and options.out.exists() and options.out.samefile(path):
        raise InputError(f"{path}: --out would replace the file that is being read")
    elif path.is_dir() and arrivals:
        files = sorted(file for file in path.iterdir() if file.is_file() and file.name[0] != ".")
        problem = joined([options.reading.load(file) for file in files])
    else:
        problem = options.reading.load(path)
    if arrivals:
        if ".." in "".join(arrivals.values()):
            raise InputError("for a stream of given graphs, --jobs and --load take one number each")
        settings: Any = {"load": 1.0} | {name: _span(name, text) for name, text in arrivals.items()}
        problem = stream(problem, seed=options.seed, **settings)
    for note in problem.notes:
        say(f"note: {note}")
    if options.out:
        formats.save(problem, options.out)
        say(f"wrote {options.out}: {sizes(problem, ', ')}")
    else:
        print(formats.dumps(problem, options.to or "json"), end="")
    return 0


def _random(family: str, given: dict[str, str], options: Options) -> Problem:
    reading = options.reading
    if replace(reading, devices=None, capacity=None, bandwidth=None, latency=None) != ReadOptions():
        raise InputError(
            "of the reading options, a workload takes --devices, --capacity, --bandwidth "
            "and --latency"
        )
    if not 0 <= options.seed < 2**31:
        raise InputError(f"--seed is {options.seed}; it must be from 0 to {2**31 - 1:,}")
    if family == "transformer" and "tasks" in given:
        raise InputError("a transformer's tasks follow from --sequence; leave out --tasks")
    if family != "transformer" and (strays := [name for name in given if name in MODEL]):
        raise InputError(f"--{strays[0]} is for the workload transformer, not {family}")
    settings: dict[str, Any] = {name: _span(name, text) for name, text in given.items()}
    if reading.capacity:
        if "=" in reading.capacity:
            raise InputError("here --capacity is the units of each of --resources, such as 32")
        settings["capacity"] = _span("capacity", reading.capacity)
    named = None
    if reading.devices and ":" in reading.devices:
        named = formats.from_arrays([1], [], devices=reading.devices).platform
        if family.endswith("job_shop") or "classes" in settings:
            raise InputError(f"--devices {reading.devices} sets the classes; here, give a count")
        settings |= {"devices": len(named.class_names), "classes": len(named.class_names)}
    elif reading.devices:
        settings["devices"] = _span("devices", reading.devices)
    workload = Workload(family, **settings)

    prepare_backend()
    import jax

    from jaxsched.env.packing import unpack
    from jaxsched.workloads.amounts import resource_names
    from jaxsched.workloads.generator import Generator
    from jaxsched.workloads.transformer import task_ids

    key = jax.random.key(options.seed)
    columns = max(workload.range_of("resources")[1], 1)
    has_memory = any(workload.range_of("keeps") + workload.range_of("memory"))
    name = f"{family}-{options.seed}"
    drawn = unpack(Generator(workload)(key), name, resource_names(columns, has_memory))
    ids = task_ids(workload, key) if family == "transformer" and "jobs" not in given else drawn.ids
    devices = named or drawn.platform
    # Each class of named devices has the capacity of the one device that was drawn for it.
    of_class = devices.class_index if named else slice(None)
    capacity = {resource: each[of_class] for resource, each in drawn.platform.capacity.items()}
    links = Hardware.of(None, reading.bandwidth, reading.latency).figures
    platform = Platform(devices.names, devices.classes, capacity=capacity).replace(**links)
    return drawn.replace(ids=ids, platform=platform)


def _span(name: str, text: str) -> Any:
    whole = name in WHOLE_NUMBERS
    try:
        ends = tuple(map(int if whole else float, text.split("..")))
    except ValueError:
        kind = "a whole number" if whole else "a number"
        raise InputError(f"--{name} {text}: give {kind}, or a range such as 2..8") from None
    return ends[0] if len(ends) == 1 else ends
