"""`jaxsched sweep`: many trainings in, a leaderboard out."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from jaxsched import formats
from jaxsched.cli.backend import MOST_CPU_DEVICES, prepare_backend
from jaxsched.cli.commands.train import FAILED, TERMINATED, fitted_defaults
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.reading import Reading, ReadOptions
from jaxsched.cli.output.messages import report_error, say
from jaxsched.formats.files import located
from jaxsched.problem import InputError, Problem
from jaxsched.solvers.budget import usable_cores
from jaxsched.training.config import Config
from jaxsched.training.config_file import Settings, merged, to_settings
from jaxsched.training.folder import load_graphs
from jaxsched.training.pacing import termination
from jaxsched.training.sweep.folder import SweepFolder
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.sweep_file import assign_in_sweep, read_sweep, section_of, to_sweep


@dataclass(frozen=True, kw_only=True)
class Options:
    """Run many trainings at once, and rank them."""

    config: Annotated[Unset[Positional[str | None]], arg(metavar="[CONFIG]")] = None
    """A training config with a section `sweep`. On --resume, the folder's own if left out."""
    out: Annotated[str, arg(metavar="DIR")]
    """The sweep's folder: on a disk, or such as gs://bucket/sweep."""
    graphs: Annotated[tuple[str, ...], arg(metavar="FILE...", help_behavior_hint="")] = ()
    """Train on these graph files, in place of random graphs."""
    updates: Unset[int | None] = None
    """How many updates each trial has in all."""
    set: Annotated[UseAppendAction[tuple[str, ...]], arg(metavar="KEY=VALUE")] = ()
    """Change one setting, as in sweep.seeds=5 or sweep.axes.ppo.clip=[0.1,0.2]."""
    resume: bool = False
    """Go on with the sweep in the folder, and add the trials that it lacks."""
    dry_run: bool = False
    """Print the trials, the compilations and the memory, and stop."""
    ray: Annotated[Unset[str | None], arg(metavar="ADDRESS")] = None
    """Work on Ray: `local` starts one; `auto` or HOST:PORT joins one."""
    workers: Unset[int | None] = None
    """How many workers Ray has. By default, one for each GPU, TPU host or else core."""
    reading: Reading = field(default_factory=ReadOptions)


def run(options: Options) -> int:
    folder = SweepFolder(options.out)
    sweep, problems = _resolve(options, folder.stored_sweep() if options.resume else None)
    folder.require_usable(sweep, problems, options.resume)
    prepare_backend(min(usable_cores(), MOST_CPU_DEVICES))
    from jaxsched.cli.output.sweep_progress import SweepProgress
    from jaxsched.cli.output.sweep_text import leaderboard_lines, plan_lines, verdict
    from jaxsched.training.hosts import TrainingError
    from jaxsched.training.sweep.run import plan_sweep, run_sweep

    how: dict[str, Any] = {"problems": problems, "resume": options.resume}
    how |= {"ray": options.ray, "workers": options.workers}
    try:
        if options.dry_run:
            print(*plan_lines(plan_sweep(sweep, options.out, **how)), sep="\n")
            return 0
        with termination() as asked, SweepProgress() as progress:
            how |= {"on_plan": progress.plan, "on_row": progress.row, "on_end": progress.end}
            result = run_sweep(sweep, options.out, should_stop=asked.is_set, **how)
    except TrainingError as error:
        report_error(error)
        return FAILED
    except KeyboardInterrupt:
        say("interrupted; --resume goes on from each trial's last checkpoint")
        raise
    if any(trial.status == "running" for trial in result.trials):
        say("stopped and saved; --resume goes on from here")
        return TERMINATED
    print(*leaderboard_lines(result.leaderboard), sep="\n")
    if result.best is None:
        say("error: every trial diverged; try lower learning rates")
        return FAILED
    print("", *verdict(result, folder), sep="\n")
    return 0


def _resolve(options: Options, stored: Sweep | None) -> tuple[Sweep, list[Problem]]:
    """Defaults (or the stored sweep), then the config file, then the flags."""
    if options.config:
        given, section = read_sweep(options.config)
        with located(options.config):
            to_sweep(given, section)
    elif stored:
        given, section = {}, section_of(stored)
    else:
        raise InputError(
            f"give a CONFIG: there is no sweep to --resume in {options.out}"
            if options.resume
            else "give a CONFIG, or --resume"
        )
    flags = {"updates": options.updates, "graphs": list(options.graphs) or None}

    def over(defaults: Settings) -> Sweep:
        changed = {key: value for key, value in flags.items() if value is not None}
        settings, own = merged(merged(defaults, given), changed), dict(section)
        for assignment in options.set:
            assign_in_sweep(settings, own, assignment)
        return to_sweep(settings, own)

    sweep = over(to_settings(stored.config if stored else Config()))
    if options.reading != ReadOptions() and not sweep.config.graphs:
        raise InputError("--devices and the like say how to read --graphs, and there are none")
    own_copies = stored is not None and sweep.config.graphs == stored.config.graphs
    problems = load_graphs(sweep.config, formats.load if own_copies else options.reading.load)
    for note in dict.fromkeys(note for problem in problems for note in problem.notes):
        say(f"note: {note}")
    return sweep if stored else over(fitted_defaults(sweep.config, problems)), problems
