"""A run folder: its config and its copies of the graphs. No JAX is needed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from jaxsched import formats
from jaxsched.formats import storage
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import counted
from jaxsched.training.checkpoints import Checkpoints
from jaxsched.training.config import Config
from jaxsched.training.config_file import differences, load_config, to_settings, to_yaml

HEADER = "# jaxsched-run/1: the resolved config of this run\n"
MAY_CHANGE = "updates", "shards", "checkpoint_seconds", "checkpoints_kept"


def load_graphs(config: Config, load: Callable[[Path], Problem] = formats.load) -> list[Problem]:
    def one(path: str) -> Problem:
        with storage.local_copy(path) as copy:
            return load(copy)

    return [one(path) for path in config.graphs]


class RunFolder:
    """On a disk or in an object store: use its paths through `formats.storage`."""

    def __init__(self, location: FilePath) -> None:
        self.path = path = storage.as_path(location)
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.policy = path / "policy.safetensors"
        self.curve = path / "learning_curve.png"
        self.events = path / "tensorboard"
        self.checkpoints = path / "checkpoints"
        self.graphs = path / "training_graphs"

    def stored_config(self) -> Config | None:
        """The config of the run that is here, if one is."""
        return load_config(self.config) if self._holds_run() else None

    def require_usable(
        self, config: Config, problems: Sequence[Problem], resume: bool, overwrite: bool
    ) -> None:
        """Refuse whatever would lose something that is here."""
        if resume and overwrite:
            raise InputError("choose one of --resume and --overwrite")
        if not self._holds_run():
            if taken := [path.name for path in self._contents() if storage.exists(path)]:
                raise InputError(
                    f"{self.path}: a run would replace {taken[0]}, which is not from a run"
                )
        elif resume:
            self._require_same_run(config, problems)
            self._require_progress_kept(config)
        elif overwrite and config.init and self._contains(config.init):
            raise InputError(f"{self.path}: --overwrite would delete the policy that --init names")
        elif not overwrite:
            raise InputError(
                f"{self.path}: it holds a run already; go on with --resume, replace it with "
                "--overwrite, or choose another folder"
            )

    def clear(self) -> None:
        """Remove the run's own files only. The config stays: it marks the folder as a run's."""
        for path in self._contents()[1:]:
            storage.remove(path)

    def write(self, config: Config, problems: Sequence[Problem]) -> None:
        """With copies of the graphs, so that the run can go on when their files are gone."""
        names = tuple(f"{self.graphs.name}/{index}.json" for index in range(len(problems)))
        storage.write(self.config, HEADER + to_yaml(replace(config, graphs=names)))
        for problem, name in zip(problems, names, strict=True):
            storage.write(self.path / name, formats.dumps(problem))

    def saved_update(self) -> int | None:
        """The update of the newest checkpoint."""
        return max(Checkpoints(self.checkpoints).updates(), default=None)

    def _contains(self, path: FilePath) -> bool:
        return f"{storage.absolute(path)}/".startswith(f"{storage.absolute(self.path)}/")

    def _require_progress_kept(self, config: Config) -> None:
        saved = self.saved_update()
        if saved is None and (storage.read(self.metrics) or b"").count(b"\n") > 1:
            raise InputError(
                f"{self.path}: its checkpoints are gone, so it cannot go on; "
                "start from its policy with --init and another folder"
            )
        if saved is not None and config.updates < saved:
            raise InputError(
                f"{self.path}: this run has done {counted(saved, 'update')}, "
                f"more than {config.updates}"
            )

    def _contents(self) -> list[PurePath]:
        outputs = self.checkpoints, self.metrics, self.policy, self.curve, self.events, self.graphs
        return [self.config, *outputs]

    def _holds_run(self) -> bool:
        return (storage.read(self.config) or b"").startswith(HEADER.strip().encode())

    def _require_same_run(self, config: Config, problems: Sequence[Problem]) -> None:
        stored = load_config(self.config)
        for key, old, new in differences(to_settings(stored), to_settings(config)):
            if key not in (*MAY_CHANGE, "graphs"):  # those are compared by content
                raise InputError(
                    f"{self.path}: this run has {key} = {old}, not {new}. Only "
                    f"{', '.join(MAY_CHANGE)} may change on --resume; to go on with other "
                    "settings, start a new run with --init"
                )
        copies = map(storage.read, stored.graphs)
        if len(problems) != len(stored.graphs) or any(
            copy and copy.split() != formats.dumps(problem).encode().split()
            for copy, problem in zip(copies, problems, strict=True)
        ):
            raise InputError(f"{self.path}: this run trains on other graphs than those given")
