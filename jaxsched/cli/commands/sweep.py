"""`jaxsched sweep`: many trainings in, a leaderboard out."""

from dataclasses import dataclass
from typing import Annotated, Any

from tyro.conf import Positional, arg

from jaxsched.cli.backend import MOST_CPU_DEVICES, prepare_backend
from jaxsched.cli.options.annotations import Unset
from jaxsched.cli.options.training import FAILED, TERMINATED, TrainingOptions
from jaxsched.cli.output.messages import report_error, say
from jaxsched.formats.files import located
from jaxsched.problem import InputError
from jaxsched.solvers.budget import usable_cores
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.pacing import termination
from jaxsched.training.sweep.folder import SweepFolder
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.sweep_file import (
    SECTION,
    assign_in_sweep,
    read_sweep,
    settings_of,
    to_sweep,
)


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions):
    """Run many trainings at once, and rank them."""

    config: Annotated[Unset[Positional[str | None]], arg(metavar="[CONFIG]")] = None
    """A training config with a section `sweep`. On --resume, the folder's own if left out."""
    dry_run: bool = False
    """Print the trials, the compilations and the memory, and stop."""
    ray: Annotated[Unset[str | None], arg(metavar="ADDRESS")] = None
    """Work on Ray: `local` starts one; `auto` or HOST:PORT joins one."""
    workers: Unset[int | None] = None
    """How many workers Ray has. By default, one for each GPU, TPU host or else core."""


def run(options: Options) -> int:
    folder = SweepFolder(options.out)
    sweep, files = _resolve(options, folder.stored_sweep() if options.resume else None)
    folder.require_usable(sweep, files, options.resume, options.overwrite)
    prepare_backend(min(usable_cores(), MOST_CPU_DEVICES))
    from jaxsched.cli.output.sweep_progress import SweepProgress
    from jaxsched.cli.output.sweep_text import leaderboard_lines, plan_lines, verdict
    from jaxsched.training.run.hosts import TrainingError
    from jaxsched.training.sweep.run import plan_sweep, run_sweep

    how: dict[str, Any] = {"problems": files.training, "validation": files.validation}
    for name in ("resume", "overwrite", "trust_code", "ray", "workers"):
        how[name] = getattr(options, name)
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


def _resolve(options: Options, stored: Sweep | None) -> tuple[Sweep, GraphFiles]:
    given, before = {}, settings_of(stored) if stored else None
    if options.config:
        given = read_sweep(options.config)
        with located(options.config):
            to_sweep(given)
        before = before and before | {SECTION: {}}  # the file's section replaces the stored one
    elif not stored:
        raise InputError(
            f"give a CONFIG: there is no sweep to --resume in {options.out}"
            if options.resume
            else "give a CONFIG, or --resume"
        )
    return options.resolve(given, before, assign_in_sweep, to_sweep)
