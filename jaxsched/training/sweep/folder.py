"""A sweep's folder: its config, its list of trials, and a run folder for each. No JAX is needed."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from jaxsched.formats import storage
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError
from jaxsched.settings.user_code import without_folder
from jaxsched.training.run import lock
from jaxsched.training.run.config import Config
from jaxsched.training.run.config_file import (
    Settings,
    map_values,
    require_trusted,
    storable,
    to_yaml,
)
from jaxsched.training.run.folder import SWEEP_CONFIG, Folder, GraphFiles, RunFolder
from jaxsched.training.sweep.spec import Sweep
from jaxsched.training.sweep.sweep_file import load_sweep, settings_of
from jaxsched.training.sweep.trial import Trial, by_setting

FORMAT = "jaxsched-sweep/1"
FILES_AT_ONCE = 16  # an object store answers slowly, but many at a time


class SweepFolder(Folder):
    kind, header = "sweep", f"# {FORMAT}: the resolved config of this sweep\n"

    def __init__(self, location: FilePath) -> None:
        super().__init__(location, SWEEP_CONFIG)
        names = (
            "trials",
            "settings.json",
            "leaderboard.csv",
            "trials.csv",
            "curves.png",
            "best.yaml",
        )
        self.outputs = [self.path / name for name in names]
        self.trials, self.index, self.leaderboard, self.trial_table, self.curves, self.best = (
            self.outputs
        )

    def stored_sweep(self) -> Sweep | None:
        return load_sweep(self.config) if self._holds_one() else None

    def stored_config(self) -> Config | None:
        return sweep.config if (sweep := self.stored_sweep()) else None

    def require_usable(
        self, sweep: Sweep, files: GraphFiles, resume: bool, overwrite: bool
    ) -> None:
        stored, updates = (
            self._resumed(sweep.config, files, resume, overwrite),
            sweep.config.updates,
        )
        if stored and updates < stored.updates:
            has = f"this sweep has updates = {stored.updates}, not {updates}"
            raise InputError(f"{self.path}: {has}. On --resume they may only rise")

    @contextmanager
    def locked(self) -> Iterator[Callable[[], None]]:
        """With all its trials, none of which `train` may be extending."""
        with lock.locked(self.path) as require_held:
            with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
                list(
                    pool.map(
                        lock.require_free, map(self.trials.joinpath, storage.names(self.trials))
                    )
                )
            yield require_held

    def list_trials(
        self, sweep: Sweep, files: GraphFiles, resume: bool, trust_code: bool = False
    ) -> list[Trial]:
        """Those that `sweep` has and, on `resume`, those that are here, with their progress."""
        copied = self.with_copies(sweep.config, files)
        paths: Any = {
            key: [storage.absolute(name, self.path) for name in getattr(copied, key)]
            for key in ("graphs", "validation")
        }
        sweep = replace(sweep, config=replace(copied, **paths))
        stored = self._read_index() if resume else []
        given = list(sweep.settings())
        # The index has only descriptions of a setting's Python objects.
        own = {json.dumps(map_values(storable(one), without_folder)): one for one in given}
        if len(own) < len({sweep.config_for(one) for one in given}):
            raise InputError("two objects on an axis cannot be told apart; write module:Name")
        names = (json.dumps(map_values(entry["setting"], without_folder)) for entry in stored)
        entries = [
            (own.get(n, e["setting"]), e["seeds"]) for n, e in zip(names, stored, strict=True)
        ]
        if not trust_code:
            require_trusted(entries, storable(settings_of(sweep)), self.index)
        entries += [(setting, sweep.seed_list) for setting in given]
        known: dict[Any, tuple[Settings, dict[int, None]]] = {}
        for setting, seeds in entries:  # two ways to write one config are one setting
            known.setdefault(sweep.config_for(setting), (setting, {}))[1].update(
                dict.fromkeys(seeds)
            )
        home, trials = storage.as_path(storage.absolute(self.trials)), []
        for number, (config, (setting, seeds)) in enumerate(known.items()):
            for seed in seeds:
                name = f"{number:03}-seed{seed}"
                trials.append(
                    Trial(name, number, setting, replace(config, seed=seed), str(home / name))
                )
        begun = set(storage.names(self.trials) if resume else ())
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(_read_progress, (trial for trial in trials if trial.name in begun)))
        return trials

    def write(self, sweep: Sweep, files: GraphFiles, trials: Sequence[Trial]) -> None:
        """With copies of the graphs, so that the sweep can go on when their files are gone."""
        copied = self.with_copies(sweep.config, files)
        self._write(to_yaml(settings_of(replace(sweep, config=copied))), copied, files)
        settings = [
            {"setting": seeds[0].setting, "seeds": [trial.config.seed for trial in seeds]}
            for seeds in by_setting(trials).values()
        ]
        storage.write(self.index, json.dumps({"format": FORMAT, "settings": storable(settings)}))

    def _read_index(self) -> list[dict[str, Any]]:
        content = storage.read(self.index)
        if content is None and not storage.names(self.trials):
            return []
        try:
            return [
                {"setting": dict(entry["setting"]), "seeds": list(map(int, entry["seeds"]))}
                for entry in json.loads(content or "")["settings"]
            ]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.index}: it is missing or damaged, and it alone says which trial is which"
            ) from None


def _read_progress(trial: Trial) -> None:
    """Rows past the newest checkpoint belong to work that will be done again."""
    from jaxsched.training.run.log import read_rows  # which loads TensorBoard's writer

    folder = RunFolder(trial.folder)
    rows = read_rows(folder)
    if storage.exists(folder.diverged):
        trial.status, trial.metrics = "diverged", rows
        trial.update = int(rows[-1]["update"]) if rows else 0
    elif (saved := folder.saved_update()) is not None:
        trial.update = min(saved, trial.config.updates)  # `train` may have taken it further
        trial.metrics = [row for row in rows if row["update"] <= trial.update]
