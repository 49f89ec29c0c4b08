"""`jaxsched evaluate`: compare methods on the same random draws."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, UseAppendAction, arg

from jaxsched import solvers
from jaxsched.cli.backend import prepare_backend
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.benchmark import DataFolder, named_benchmark
from jaxsched.cli.options.network import NetworkOptions, OwnNetwork, named_code
from jaxsched.cli.options.noise import NoiseOptions
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.output.messages import say
from jaxsched.formats.files import located, write_atomically
from jaxsched.problem import InputError, Trace
from jaxsched.problem.jobs import OBJECTIVES, objective_name
from jaxsched.problem.noise import usual_queue
from jaxsched.report.outputs import require_writable, save_trace
from jaxsched.settings import user_code
from jaxsched.solvers.heuristics.single_device import single_device
from jaxsched.solvers.online import RULE_NAMES, method_name, usual_methods

METHODS_HELP = (
    f"Names with commas between; the rest are compared with the first. Online rules: policy, "
    f"{', '.join(RULE_NAMES)}. Any other method of `schedule` has its plan replayed. policy:DIR "
    "is a trained policy, and policy:DIR+DIR or policy:'runs/*' several training seeds. "
    "schedules:'out/*.json' are finished ones, in the order of the graphs, and module:name is "
    "your own function (state, step, params) -> action. optimal "
    "is exact, for small graphs with --noise exponential. By default policy,heft,dmdas,replan, "
    "or the rules that suit resources or arrivals."
)
TITLES = {"makespan": "Makespans", "mean-completion": "Mean completions"}


@dataclass(frozen=True)
class Options:
    """Compare methods on the same graphs and the same random draws."""

    files: Annotated[
        Positional[tuple[Path, ...]], arg(metavar="FILE...", help_behavior_hint="")
    ] = ()
    """Graph files, in any format that jaxsched reads; or a benchmark's name."""
    data: DataFolder = None
    methods: Annotated[Unset[str | None], arg(metavar="A,B", help=METHODS_HELP)] = None
    generator: Annotated[Unset[str | None], arg(metavar="MODULE:NAME")] = None
    """Your own function key -> params, which draws the problems in place of files."""
    graphs: Unset[int | None] = None
    """How many it draws. By default 128."""
    objective: Annotated[Unset[str | None], arg(metavar="NAME")] = None
    """makespan (the default), mean-completion, or module:name of your (state, params) -> cost."""
    append_only: bool = False
    """Put no task into a gap, as with env.max_gaps 0."""
    mode: Unset[Literal["plan", "dispatch"] | None] = None
    """The action space of your functions, and of HEFT under wrappers. By default the policy's."""
    policy: Annotated[UseAppendAction[tuple[str, ...]], arg(metavar="DIR")] = ()
    """What the method `policy` means, in place of the shipped one. Give two for a duel."""
    draws: int = 200
    """Runs of each method on each graph, under noise."""
    seed: int = 0
    """Of the draws."""
    transfers: Unset[Literal["on_finish", "on_assignment"] | None] = None
    """When data leaves for another device. By default on_finish."""
    queue: Annotated[Unset[int | None], arg(metavar="N")] = None
    """How many tasks a busy device also takes, up to 100. By default 4 with on_assignment."""
    max_failures: Unset[int | None] = None
    """The most failures in one run. By default, so many that it seldom matters."""
    seconds: Unset[float | None] = None
    """The time for each plan of a method such as search. By default 2."""
    check: bool = False
    """Put the trace of every draw through the checker."""
    json: bool = False
    """Print one JSON object, in place of the table."""
    out: UseAppendAction[tuple[Path, ...]] = ()
    """Also write .json, or a plot (.svg, .png)."""
    trace: UseAppendAction[tuple[Path, ...]] = ()
    """Write each method's first draw on the first graph, as .json, .svg or .png. The method's
    name is added to the file's."""
    noise: Annotated[NoiseOptions, arg(name="")] = field(default_factory=NoiseOptions)
    own: OwnNetwork = field(default_factory=NetworkOptions)
    reading: Reading = field(default_factory=ReadOptions)


def run(options: Options) -> int:
    """Print the comparison, write the files that were asked for, and give the exit status."""
    if options.files and options.generator:
        raise InputError("give graph files or --generator, not both")
    if not options.files and not options.generator:
        raise InputError("name at least one graph file, as in: jaxsched evaluate graph.json")
    generator = named_code("--generator", options.generator)
    if generator and options.reading != ReadOptions():
        raise InputError("--devices and the like say how to read files, and --generator has none")
    if benchmark := named_benchmark(options.files, options.data):
        benchmark.require("the noise", options.noise, NoiseOptions())
        benchmark.require("the devices, and how files are read", options.reading, ReadOptions())
        problems, objective = list(benchmark.problems), benchmark.objective
        files = [problem.name for problem in problems]
    else:
        problems = [options.reading.load(file) for file in options.files]
        files, objective = list(map(str, options.files)), "makespan"
    objective = user_code.beside(options.objective, ".") or objective
    objective = objective if user_code.is_named(objective) else objective_name(objective)
    aim = objective if objective in OBJECTIVES else "makespan"
    usual = usual_methods([each.from_origin for each in problems], aim, ("dmdas", "replan"))
    methods = _methods(options, ",".join(usual) if options.methods is None else options.methods)
    _require_outputs(options, methods, bool((benchmark and benchmark.noise) or options.noise))
    noises = []
    for file, problem in zip(files, problems, strict=True):
        with located(file):
            noises.append(options.noise.for_problem(problem))

    prepare_backend()
    from jaxsched.solvers.evaluation import evaluate, problems_of

    source, noise = benchmark or problems, noises if options.noise else None
    if generator:
        source = user_code.resolve(generator)
        if options.noise:
            drawn = problems_of(source, options.graphs, options.seed)[0]
            noise = list(map(options.noise.for_problem, drawn))

    traces: dict[str, Trace] = {}

    def on_result(label: str, index: int, first_trace: Callable[[], Trace] | None) -> None:
        if not generator:
            say(f"{files[index]}: {label} done")
        if options.trace and first_trace and index == 0:
            traces[label] = first_trace()

    comparison = evaluate(
        source,
        methods,
        noise,
        draws=options.draws,
        seed=options.seed,
        transfers=options.transfers,
        max_failures=options.max_failures,
        seconds=options.seconds,
        check=options.check,
        **options.own.arguments,
        on_result=on_result,
        objective=objective,
        graphs=options.graphs,
        append_only=options.append_only,
        mode=options.mode,
        queue=options.queue,
    )
    transfers = options.transfers or "on_finish"
    queue = usual_queue(transfers) if options.queue is None else options.queue
    summary = comparison.summary()
    about = ({"generator": generator} if generator else {"files": files}) | asdict(options.noise)
    about |= {"transfers": transfers, "queue": queue}
    about |= {name: getattr(options, name) for name in ("max_failures", "seed")}
    if benchmark:
        about = {"benchmark": benchmark.name, "files": files, "seed": options.seed}
    as_json = json.dumps(about | summary)
    print(as_json if options.json else comparison, flush=True)
    if queue and options.queue is None:
        say(f"note: each device has a queue of {queue}; --queue 0 gives none")
    elapsed = comparison.from_origins.summary()["methods"].values()
    is_plain = not (comparison.own_costs or comparison.wrappers)
    for index, (file, problem) in enumerate(zip(files, problems, strict=True) if is_plain else ()):
        means = [figures["by_problem"][index] or 0 for figures in elapsed]
        if (alone := single_device(problem.from_origin)) and 2 * (cost := alone.cost(aim)) < min(
            means
        ):
            say(f"note: {file} takes only {cost:g} on one device: try the method search")
    for path in options.out:
        if (kind := path.suffix.lower()[1:]) == "json":
            write_atomically(path, f"{as_json}\n")
        else:
            from jaxsched.report.plots.comparison_chart import comparison_chart

            title = TITLES.get(objective, comparison.objective)
            title += f" on {benchmark.name}" if benchmark else f" with {options.noise.describe()}"
            rules = ", transfers on assignment" * (transfers == "on_assignment")
            rules += f", queues of {queue}" * (queue > 0)
            write_atomically(path, comparison_chart(comparison, kind, title, rules))
        say(f"wrote {path}")
    if options.trace and not traces:
        say("note: --trace wrote nothing: under your own code, a run leaves no trace")
    for label, trace in traces.items():
        for path in options.trace:
            save_trace(trace, _named(path, label))
            say(f"wrote {_named(path, label)}")
    return 0


def _methods(options: Options, listed: str) -> dict[str, str]:
    """What each label means."""
    methods = []
    for word in filter(None, map(str.strip, listed.split(","))):
        name = word if ":" in word else method_name(word, "optimal")
        if name in solvers.POLICY_METHODS and options.policy:
            meant = [f"{name}:{path}" for path in options.policy]
            methods += [(name if len(meant) == 1 else each, each) for each in meant]
        else:
            methods.append((name, name))
    labels = [label for label, _ in methods]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"the method {twice[0]!r} is listed twice")
    if options.policy and not any(m.endswith(f":{options.policy[0]}") for _, m in methods):
        raise InputError("no method uses --policy: add `policy` to --methods")
    return dict(methods)


def _require_outputs(options: Options, methods: dict[str, str], is_noisy: bool) -> None:
    if options.trace and not (is_noisy or options.queue or options.transfers == "on_assignment"):
        raise InputError("--trace needs noise; without it, `jaxsched schedule --out` draws a plan")
    others = (path for path in (options.reading.platform, options.reading.times) if path)
    taken = {path.resolve() for path in (*options.files, *others)}
    for path in (*options.out, *options.trace):
        if path.suffix.lower() not in (".json", ".svg", ".png"):
            raise InputError(f"{path}: the name must end in .json, .svg or .png")
    for path in (*options.out, *(_named(p, label) for p in options.trace for label in methods)):
        require_writable(path)
        if path.resolve() in taken:
            raise InputError(f"{path}: this would overwrite an input file or another output")
        taken.add(path.resolve())


def _named(path: Path, label: str) -> Path:
    return path.with_stem(path.stem + "-" + re.sub(r"[^\w-]+", "-", label).strip("-"))
