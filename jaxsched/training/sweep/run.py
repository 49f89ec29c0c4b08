"""A whole sweep: plan, train, rank, test the best again, and write the results."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from jaxsched.formats import storage
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputWarning, Problem
from jaxsched.training.run.config import Config
from jaxsched.training.run.config_file import to_yaml
from jaxsched.training.run.folder import GraphFiles, RunFolder
from jaxsched.training.run.hosts import TrainingError
from jaxsched.training.run.memory import explaining
from jaxsched.training.sweep import leaderboard
from jaxsched.training.sweep.folder import SweepFolder
from jaxsched.training.sweep.jobs import Jobs, OnEnd, OnRow
from jaxsched.training.sweep.leaderboard import Estimate, Standing
from jaxsched.training.sweep.plan import Plan, make_plan
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.trial import Trial
from jaxsched.training.sweep.workers import Workers, started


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
    validation: Sequence[Problem] = (),
    resume: bool = False,
    overwrite: bool = False,
    trust_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    on_plan: Callable[[Plan], object] | None = None,
    on_row: OnRow | None = None,
    on_end: OnEnd | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> SweepResult:
    """Run a sweep into a folder, as `jaxsched sweep` does.

    `problems`, `validation` and `overwrite` are as in `run_training`. `trust_code` lets a resumed
    sweep import code that only its folder names. `ray` is `local`, `auto` or `HOST:PORT`.
    `on_row(trial, row)` gets each row of metrics once, when it is saved, and `on_end(trial)` each
    trial when it has finished, diverged or been dropped. Both are called in this thread.
    If `should_stop` returns true, the sweep saves and returns within seconds.
    """
    folder, files = SweepFolder(out), GraphFiles.of(sweep.config, problems, validation)
    _check(sweep, folder, files, resume, overwrite)
    with started(sweep, files, should_stop, ray, workers) as pool, folder.locked() as held:
        folder.require_usable(sweep, files, resume, overwrite)
        plan = _plan(sweep, folder.list_trials(sweep, files, resume, trust_code), pool)
        if overwrite:
            with explaining(sweep.config):
                for group in plan.groups:
                    pool.ask("try_out", group.shape, group.width, group.trials[0].config)
            folder.clear()
        folder.write(sweep, files, plan.trials)
        jobs = Jobs(plan, on_row, on_end)
        if on_plan:
            on_plan(plan)
        try:
            with explaining(sweep.config):
                pool.work_off(jobs, held)
            result = SweepResult(leaderboard.rank(plan.trials), plan.trials)
            if any(trial.status == "running" for trial in plan.trials):
                return result
            held()
            return _conclude(result, plan, folder, pool, has_files=any(files))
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
    validation: Sequence[Problem] = (),
    resume: bool = False,
    overwrite: bool = False,
    trust_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
) -> Plan:
    """What `run_sweep` would do. It trains nothing and writes nothing."""
    folder, files = SweepFolder(out), GraphFiles.of(sweep.config, problems, validation)
    _check(sweep, folder, files, resume, overwrite)
    with started(sweep, files, lambda: False, ray, workers) as pool:
        plan = _plan(sweep, folder.list_trials(sweep, files, resume, trust_code), pool)
    Jobs(plan, None, None)  # marks the trials that have ended
    return plan


def _check(
    sweep: Sweep, folder: SweepFolder, files: GraphFiles, resume: bool, overwrite: bool
) -> None:
    folder.require_usable(sweep, files, resume, overwrite)
    configs = [sweep.config_for(setting) for setting in sweep.settings()]
    if not sweep.config.noise and any(config.noise for config in configs):
        message = "trials that train under noise are ranked without it, unless the config sets it"
        warnings.warn(message, InputWarning, stacklevel=3)


def _plan(sweep: Sweep, trials: list[Trial], pool: Workers) -> Plan:
    return make_plan(sweep, trials, partial(pool.ask, "capacity"), pool.count)


def _conclude(
    result: SweepResult, plan: Plan, folder: SweepFolder, pool: Workers, has_files: bool
) -> SweepResult:
    config, standings = plan.sweep.config, result.leaderboard
    finished = [standing for standing in standings if standing.status == "finished"]
    has_fresh = config.noise or not (has_files or config.fixed_graphs)
    finalists = finished[: plan.sweep.finalists] if has_fresh else []
    graphs, tested = _test({trial for one in finalists for trial in one.sound}, plan, pool)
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


def _test(trials: set[Trial], plan: Plan, pool: Workers) -> tuple[int, dict[str, float]]:
    graphs = 0
    ratios: dict[str, float] = {}
    for group in plan.groups:
        if own := {trial.name: trial.folder for trial in group.trials if trial in trials}:
            graphs, means = pool.ask("test", group.shape, group.width, list(own.values()))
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
    with storage.local_output(folder.curves) as file:
        save_sweep_curves(entries, file)
