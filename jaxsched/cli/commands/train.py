"""`jaxsched train`: a config in, a run folder out."""

import logging
import signal
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Annotated

from tyro.conf import Positional, arg

from jaxsched.cli.backend import MOST_CPU_DEVICES, prepare_backend
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.cluster import Cluster, ClusterOptions, joined, shared_inputs
from jaxsched.cli.options.training import FAILED, TERMINATED, TrainingOptions
from jaxsched.cli.output.messages import report_error, say
from jaxsched.cli.output.progress import shown_score, training_progress
from jaxsched.formats.files import located
from jaxsched.solvers.budget import usable_cores
from jaxsched.training.run.config import Config
from jaxsched.training.run.config_file import assign, read_settings, to_config, to_settings
from jaxsched.training.run.folder import GraphFiles, RunFolder, score
from jaxsched.training.run.pacing import termination


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions):
    """Train a scheduling policy with PPO."""

    config: Annotated[Unset[Positional[str | None]], arg(metavar="[CONFIG]")] = None
    """A YAML config. Without one, the default recipe."""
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
    files: GraphFiles,
    should_stop: Callable[[], bool],
) -> int:
    from jaxsched.training.run.mesh import Sharding
    from jaxsched.training.run.single import hosts, run_training

    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax's notes on its own workings
    sharding, first = Sharding(config.recipe.graphs, config.shards), hosts.is_first()
    if first:
        say(f"training into {folder.path} on {sharding}; the first updates come after compiling")
    try:
        with training_progress(config.updates) if first else nullcontext() as show:
            result = run_training(
                config,
                options.out,
                problems=files.training,
                validation=files.validation,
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
    best = min(result.metrics, key=score)
    if first:
        print(
            f"{folder.policy}: {shown_score(best, 4, long=True)} on the "
            f"validation graphs, from update {best['update']} of {result.updates}"
        )
    return 0


def _inputs(options: Options, folder: RunFolder) -> tuple[Config, GraphFiles]:
    stored = folder.stored_config() if options.resume else None
    given = read_settings(options.config) if options.config else {}
    if options.config:
        with located(options.config):
            to_config(given)
    config, files = options.resolve(given, to_settings(stored), assign, to_config)
    folder.require_usable(config, files, options.resume, options.overwrite)
    return config, files
