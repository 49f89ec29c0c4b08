"""A benchmark by its name. Only its environment and its source need JAX."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, Problem
from jaxsched.problem.errors import suggestion
from jaxsched.problem.jobs import Objective
from jaxsched.problem.noise import Noise, Transfers
from jaxsched.workloads.benchmarks.references import Reference, read_problems, read_references
from jaxsched.workloads.spec import Workload

if TYPE_CHECKING:
    from jaxsched.env.core import Env
    from jaxsched.workloads.benchmarks.source import Source

FOLDER = Path(__file__).parent
ENV_RULES = "transfers", "max_failures", "queue"
# The options of `Env` that a learner may change.
LEARNER_OPTIONS = {
    "mode": "dispatch",
    "dense_reward": False,
    "normalize_reward": False,
    "max_gaps": 128,
}


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """An environment, a training source, test problems and their reference values.

    Attributes:
        workload: what the training source draws.
        transfers: as in `Env`; likewise `objective`, `max_failures` and `queue`.
        online: whether methods must decide while the graph runs, under Dispatch.
        credit: for a public set, who made it and where its files and values come from.
        reading: the options of `load` for its files.
        data: the folder that holds a public set's files.
    """

    name: str
    about: str
    workload: Workload
    objective: Objective
    transfers: Transfers
    max_failures: int
    queue: int
    online: bool
    noise: Noise | None
    credit: str
    reading: Mapping[str, Any]
    data: FilePath | None

    def __repr__(self) -> str:
        return f"Benchmark({self.name}: {self.about})"

    @property
    def is_public(self) -> bool:
        """Whether others made it, so that its files are not in the package."""
        return bool(self.credit)

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        """HEFT's cost, a lower bound and the best known cost of each test problem."""
        return read_references(FOLDER / "references" / f"{self.name}.csv")

    @cached_property
    def problems(self) -> tuple[Problem, ...]:
        """The problems to test on, in the order of `references`. Never train on them."""
        folder = self.data if self.is_public else FOLDER / "problems"
        if folder is None:
            raise InputError(
                f"{self.name} is a public set, whose files are not in the package: give their "
                f"folder with --data, or `data` in Python; `jaxsched benchmarks {self.name}` "
                "lists them"
            )
        return read_problems(self.references, Path(folder), self.reading)

    @cached_property
    def source(self) -> "Source":
        """Jittable `key -> params` to train on, for `env()`."""
        from jaxsched.workloads.benchmarks.source import Source

        return Source(self.workload, self.noise)

    def env(self, **options: Any) -> "Env":
        """The environment that holds what `source` draws. `options` go to `Env`."""
        fixed = {name: getattr(self, name) for name in ("objective", *ENV_RULES)}
        fixed |= {"mode": "dispatch"} if self.online else {}
        for name in fixed.keys() & options.keys():
            self.require(name, options[name], fixed[name])
        return self.source.env(**LEARNER_OPTIONS | options | fixed)

    @property
    def settings(self) -> dict[str, Any]:
        """What it fixes of a training, as in a config file: `Config(**benchmark.settings)`."""
        return {
            "graphs": [],
            "generator": None,
            "stream": None,
            "fixed_graphs": 0,
            "workloads": [asdict(self.workload)],
            # A config that names an objective can have no reward of its own.
            "objective": None if self.objective == "makespan" else self.objective,
            "noise": self.noise and asdict(self.noise),
            "env": {name: getattr(self, name) for name in ENV_RULES},
            "policy": {"mode": "dispatch"} if self.online else {},
        }

    def require(self, setting: str, given: object, fixed: object) -> None:
        """Raise `InputError` if the value `given` for a setting is not the one that is `fixed`."""
        if given != fixed:
            value = f" to {fixed}" if isinstance(fixed, str | int) else ""
            raise InputError(f"{self.name} fixes {setting}{value}; leave that setting out")


def benchmark_names() -> list[str]:
    """The names that `make` takes, such as `mixed50-v1`."""
    return list(_catalogue()["benchmarks"])


def looks_like_name(word: object) -> bool:
    """Whether a benchmark is meant, perhaps a misspelt one. A file of that name comes first."""
    text = str(word)
    is_shaped = re.fullmatch(r"[\w-]+[-_]v\d+", text) or f"{text}-v1" in benchmark_names()
    return bool(is_shaped) and not Path(text).is_file()


def make(name: str, data: FilePath | None = None) -> Benchmark:
    """The benchmark of that name. A public set finds its test problems under the folder `data`."""
    catalogue = _catalogue()
    if name not in catalogue["benchmarks"]:
        raise InputError(f"unknown benchmark {name!r}: {suggestion(name, benchmark_names())}")
    entry = catalogue["common"] | catalogue["benchmarks"][name]
    entry["workload"] = Workload(**catalogue["workloads"][entry["workload"]])
    entry["reading"] = dict(entry["reading"])
    if noise := entry["noise"]:
        entry["noise"] = Noise(**{key: float(value) for key, value in noise.items()})
    benchmark = Benchmark(name=name, data=data, **entry)
    if data is not None and not benchmark.is_public:
        raise InputError(f"{name} comes with the package; a data folder is for the public sets")
    return benchmark


@cache
def _catalogue() -> dict[str, Any]:
    return dict(yaml.safe_load((FOLDER / "catalogue.yaml").read_bytes()))
