"""A whole sweep: plan, train, rank, test the best again, and write the results."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from jaxsched.formats import storage
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputWarning, Problem
from jaxsched.training.config import Config
from jaxsched.training.config_file import to_yaml
from jaxsched.training.folder import RunFolder, load_graphs
from jaxsched.training.hosts import TrainingError
from jaxsched.training.lock import locked
from jaxsched.training.memory import explaining
from jaxsched.training.sweep import leaderboard
from jaxsched.training.sweep.crews import Crew, hired
from jaxsched.training.sweep.folder import SweepFolder
from jaxsched.training.sweep.jobs import Jobs, OnEnd, OnRow
from jaxsched.training.sweep.leaderboard import Estimate, Standing
from jaxsched.training.sweep.plan import Plan, make_plan
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.trial import Trial


@dataclass(frozen=True)
class SweepResult:
    """What a sweep found.

    Attributes:
        leaderboard: the settings, best first.
        trials: all of them, in the order of their folders.
        best: the winner's config; `None` if the sweep was stopped, or no setting finished.
        test_graphs: how many fresh graphs the finalists played.
    """

    leaderboard: list[Standing]
    trials: list[Trial]
    best: Config | None = None
    test_graphs: int = 0


def run_sweep(
    sweep: Sweep,
    out: FilePath,
    *,
    problems: Sequence[Problem] = (),
    resume: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    on_plan: Callable[[Plan], object] | None = None,
    on_row: OnRow | None = None,
    on_end: OnEnd | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> SweepResult:
    """Run a sweep into a folder, as `jaxsched sweep` does.

    `problems` stand in for `sweep.config.graphs`. `ray` is `local`, `auto` or `HOST:PORT`.
    `on_row(trial, row)` gets each row of metrics once, when it is saved, and `on_end(trial)` each
    trial when it has finished, diverged or been dropped. Both are called in this thread.
    If `should_stop` returns true, the sweep saves and returns within seconds.
    """
    folder, problems = SweepFolder(out), problems or load_graphs(sweep.config)
    _check(sweep, folder, problems, resume)
    with hired(sweep, problems, should_stop, ray, workers) as crew, locked(folder.path) as held:
        folder.require_usable(sweep, problems, resume)
        plan = _plan(sweep, folder, problems, crew)
        folder.write(sweep, problems, plan.trials)
        jobs = Jobs(plan, on_row, on_end)
        if on_plan:
            on_plan(plan)
        try:
            with explaining(sweep.config):
                crew.work_off(jobs, held)
            result = SweepResult(leaderboard.rank(plan.trials), plan.trials)
            if any(trial.status == "running" for trial in plan.trials):
                return result
            held()
            return _conclude(result, plan, folder, crew, has_files=bool(problems))
        except storage.StorageError as error:
            raise TrainingError(
                f"{error}. Only the updates since each trial's last checkpoint are lost; "
                "--resume goes on from there"
            ) from error


def plan_sweep(
    sweep: Sweep,
    out: FilePath,
    *,
    problems: Sequence[Problem] = (),
    resume: bool = False,
    ray: str | None = None,
    workers: int | None = None,
) -> Plan:
    """What `run_sweep` would do. It trains nothing and writes nothing."""
    folder, problems = SweepFolder(out), problems or load_graphs(sweep.config)
    _check(sweep, folder, problems, resume)
    with hired(sweep, problems, lambda: False, ray, workers) as crew:
        plan = _plan(sweep, folder, problems, crew)
    Jobs(plan, None, None)  # marks the trials that have ended
    return plan


def _check(sweep: Sweep, folder: SweepFolder, problems: Sequence[Problem], resume: bool) -> None:
    folder.require_usable(sweep, problems, resume)
    configs = [sweep.config_for(setting) for setting in sweep.settings()]
    if not sweep.config.noise and any(config.noise for config in configs):
        message = "trials that train under noise are ranked without it, unless the config sets it"
        warnings.warn(message, InputWarning, stacklevel=3)


def _plan(sweep: Sweep, folder: SweepFolder, problems: Sequence[Problem], crew: Crew) -> Plan:
    trials = folder.list_trials(sweep, problems)
    return make_plan(sweep, trials, partial(crew.ask, "capacity"), crew.count)


def _conclude(
    result: SweepResult, plan: Plan, folder: SweepFolder, crew: Crew, has_files: bool
) -> SweepResult:
    config, standings = plan.sweep.config, result.leaderboard
    finished = [standing for standing in standings if standing.status == "finished"]
    has_fresh = config.noise or not (has_files or config.fixed_graphs)
    finalists = finished[: plan.sweep.finalists] if has_fresh else []
    graphs, tested = _test({trial for one in finalists for trial in one.sound}, plan, crew)
    ratios = [[tested[trial.name] for trial in one.sound] for one in finalists]
    for place, own in enumerate(ratios):
        estimate = Estimate.of(own, ratios[0] if place else None)
        standings[place] = replace(standings[place], test=estimate)
    storage.write(folder.leaderboard, leaderboard.leaderboard_csv(standings))
    storage.write(folder.trial_table, leaderboard.trials_csv(standings, tested))
    _draw_curves(standings, folder)
    if not finished:
        return result
    winner = min(finished[0].sound, key=Trial.score)
    best = replace(
        winner.config, seed=config.seed, shards=winner.setting.get("shards", config.shards)
    )
    storage.write(folder.best, to_yaml(best))
    with storage.local_copy(RunFolder(winner.folder).policy) as policy:
        storage.write(folder.policy, policy.read_bytes())
    return replace(result, best=best, test_graphs=graphs)


def _test(trials: set[Trial], plan: Plan, crew: Crew) -> tuple[int, dict[str, float]]:
    graphs = 0
    ratios: dict[str, float] = {}
    for group in plan.groups:
        if own := {trial.name: trial.folder for trial in group.trials if trial in trials}:
            graphs, means = crew.ask("test", group.shape, group.width, list(own.values()))
            ratios.update(zip(own, means, strict=True))
    return graphs, ratios


def _draw_curves(standings: Sequence[Standing], folder: SweepFolder) -> None:
    from jaxsched.report.plots.sweep_curves import Entry, save_sweep_curves

    keys = leaderboard.axis_keys(standings)
    entries = [
        Entry(
            dict(zip(keys, leaderboard.cells(one.setting, keys), strict=True)),
            [trial.metrics for trial in one.sound],
            one.validation.mean,
            one.status == "finished",
        )
        for one in standings
    ]
    with storage.local_output(folder.curves) as draft:
        save_sweep_curves(entries, draft)
