"""`jaxsched train`: a config in, a run folder out."""

import logging
import signal
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Annotated

from tyro.conf import Positional, UseAppendAction, arg

from jaxsched import formats
from jaxsched.cli.backend import MOST_CPU_DEVICES, prepare_backend
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.cluster import Cluster, ClusterOptions, joined, shared_inputs
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.output.messages import report_error, say
from jaxsched.cli.output.progress import training_progress
from jaxsched.formats import storage
from jaxsched.formats.files import located
from jaxsched.problem import InputError, Problem
from jaxsched.solvers.budget import usable_cores
from jaxsched.training.config import Config
from jaxsched.training.config_file import (
    Settings,
    assign,
    merged,
    read_settings,
    to_config,
    to_settings,
)
from jaxsched.training.folder import RunFolder, load_graphs
from jaxsched.training.pacing import termination

FAILED, TERMINATED = 1, 143
TASKS_PER_UPDATE = 1600


@dataclass(frozen=True, kw_only=True)
class Options:
    """Train a scheduling policy with PPO."""

    config: Annotated[Unset[Positional[str | None]], arg(metavar="[CONFIG]")] = None
    """A YAML config. Without one, the default recipe."""
    out: Annotated[str, arg(metavar="DIR")]
    """The run folder: on a disk, or such as gs://bucket/run."""
    graphs: Annotated[tuple[str, ...], arg(metavar="FILE...", help_behavior_hint="")] = ()
    """Train on these graph files, in place of random graphs."""
    init: Annotated[Unset[str | None], arg(metavar="DIR")] = None
    """Start from this run folder's policy, or this policy file."""
    seed: Unset[int | None] = None
    """The seed of the weights, the graphs and the actions."""
    updates: Unset[int | None] = None
    """How many updates the run has in all."""
    set: Annotated[UseAppendAction[tuple[str, ...]], arg(metavar="KEY=VALUE")] = ()
    """Change one setting, as in ppo.clip=0.1 or workloads.tasks=[50,200]."""
    resume: bool = False
    """Go on with the run in the folder, or start one if there is none."""
    overwrite: bool = False
    """Replace the run in the folder."""
    reading: Reading = field(default_factory=ReadOptions)
    cluster: Cluster = field(default_factory=ClusterOptions)


def run(options: Options) -> int:
    folder, cpu_devices = RunFolder(options.out), min(usable_cores(), MOST_CPU_DEVICES)
    if options.cluster == ClusterOptions():
        inputs = _inputs(options, folder)  # before JAX, so that a mistake is told at once
        prepare_backend(cpu_devices)
        with termination() as asked:
            return _train(options, folder, *inputs, asked.is_set)
    prepare_backend(cpu_devices)
    # A host that left on Ctrl-C would strand the others, so that asks them all to stop too.
    with joined(options.cluster), termination(signal.SIGINT) as asked:
        inputs = shared_inputs(lambda: _inputs(options, folder))
        return _train(options, folder, *inputs, asked.is_set)


def _train(
    options: Options,
    folder: RunFolder,
    config: Config,
    problems: list[Problem],
    should_stop: Callable[[], bool],
) -> int:
    from jaxsched.training import hosts
    from jaxsched.training.mesh import Layout
    from jaxsched.training.run import run_training

    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax's notes on its own workings
    layout, first = Layout(config.recipe.graphs, config.shards), hosts.is_first()
    if first:
        say(f"training into {folder.path} on {layout}; the first updates come after compiling")
    try:
        with training_progress(config.updates) if first else nullcontext() as show:
            result = run_training(
                config,
                options.out,
                problems=problems,
                resume=options.resume,
                overwrite=options.overwrite,
                on_chunk=show,
                should_stop=should_stop,
            )
    except hosts.TrainingError as error:
        report_error(error)
        return FAILED
    except KeyboardInterrupt:
        say("interrupted; --resume goes on from the folder's last checkpoint")
        raise
    if not result.metrics:
        say(f"stopped before the first update; {folder.path} is as it was")
        return TERMINATED
    if result.updates < config.updates:
        say(f"stopped and saved at update {result.updates}; --resume goes on from there")
        return TERMINATED
    best = min(result.metrics, key=lambda row: row["validation_ratio"])
    if first:
        print(
            f"{folder.policy}: {best['validation_ratio']:.4f} of HEFT's makespan on the "
            f"validation graphs, from update {best['update']} of {result.updates}"
        )
    return 0


def _inputs(options: Options, folder: RunFolder) -> tuple[Config, list[Problem]]:
    config, problems = _resolve(options, folder.stored_config() if options.resume else None)
    folder.require_usable(config, problems, options.resume, options.overwrite)
    return config, problems


def _resolve(options: Options, stored: Config | None) -> tuple[Config, list[Problem]]:
    """Defaults (or the stored run), then the config file, then the flags."""
    given = read_settings(options.config) if options.config else {}
    if options.config:
        with located(options.config):
            to_config(given)
    flags = {
        "seed": options.seed,
        "updates": options.updates,
        "init": options.init and storage.absolute(options.init),
        "graphs": list(options.graphs) or None,
    }

    def over(defaults: Settings) -> Config:
        settings = merged(
            merged(defaults, given), {k: v for k, v in flags.items() if v is not None}
        )
        for assignment in options.set:
            assign(settings, assignment)
        return to_config(settings)

    config = over(to_settings(stored or Config()))
    if options.reading != ReadOptions() and not config.graphs:
        raise InputError(
            "--devices and the like say how to read --graphs; "
            "for random graphs, use --set workloads.devices=N"
        )
    own_copies = stored is not None and config.graphs == stored.graphs
    problems = load_graphs(config, formats.load if own_copies else options.reading.load)
    for note in dict.fromkeys(note for problem in problems for note in problem.notes):
        say(f"note: {note}")
    if stored:
        return config, problems
    return over(fitted_defaults(config, problems)), problems


def fitted_defaults(config: Config, problems: list[Problem]) -> Settings:
    """Defaults that follow from the run's inputs: the policy's shape, and the graphs' size."""
    defaults = to_settings(Config())
    if problems:
        pairs = TASKS_PER_UPDATE // (2 * max(problem.num_tasks for problem in problems))
        defaults["recipe"]["graphs"] = min(2 * max(pairs, 1), defaults["recipe"]["graphs"])
    if config.init:
        from jaxsched.agent.policy import load_policy

        defaults["policy"] = asdict(load_policy(config.init).architecture)
    return defaults
