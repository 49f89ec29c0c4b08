"""Train and run, on a named benchmark, the methods that a new one is compared with."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxsched.agent.policy import load_policy, tied_sizes
from jaxsched.formats import storage
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, InputWarning
from jaxsched.problem.errors import counted, suggestion
from jaxsched.report.baseline_table import BaselineTable
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.evaluation import evaluate
from jaxsched.solvers.online import usual_methods
from jaxsched.training.run.config import Config
from jaxsched.training.run.config_file import Settings, merged, to_config
from jaxsched.training.run.folder import GraphFiles, RunFolder
from jaxsched.training.run.memory import TooLargeError
from jaxsched.training.run.single import DivergedError, run_training
from jaxsched.workloads.benchmarks.benchmark import Benchmark, make

# The learner of configs/reference.yaml, which is not in the package.
REFERENCE: Settings = {
    "updates": 400,
    "chunk": 20,
    "shards": 1,
    "algorithm": "ppo",
    "policy": {"mode": "dispatch", "network": "mlp", "width": 64, "depth": 2},
    "env": {"dense_reward": False, "normalize_reward": False},
    "recipe": {"graphs": 1, "episodes": 64, "epochs": 4, "minibatch": 512}
    | {"baseline": "critic", "optimizer": "adam", "schedule": "constant"},
    "ppo": {"actor_rate": 3e-4, "critic_rate": 1e-3, "max_gradient_norm": 0, "clip": 0.2}
    | {"value_weight": 1, "entropy_weight": 0.01, "gamma": 0.99, "gae_lambda": 1},
}
RECIPES = {"reference": REFERENCE, "default": {}}
PLAIN_HEURISTICS = "heft", "cpop", "peft", "etf", "min-min"
SHARING_HEURISTICS = "heft", "serial-lft", "parallel-lft", "tetris"
Runs = list[tuple[RunFolder, Config]]


def baselines(
    benchmark: Benchmark | str,
    out: FilePath,
    *,
    seeds: int = 3,
    recipes: Sequence[str] = tuple(RECIPES),
    updates: int | None = None,
    seconds: float | None = None,
    on_progress: Callable[[str], Any] = lambda _: None,
) -> BaselineTable:
    """The table that `jaxsched baselines` prints.

    Args:
        out: gets a run folder for each recipe and seed. A run that is there is resumed or reused.
        seeds: how many trainings of each recipe, and searches of each problem.
        recipes: those to train, of `reference` and `default`.
        updates: of each training; by default, the recipe's own number.
        seconds: of the search, on each problem; by default 2.
        on_progress: told, in a line, what is being done.
    """
    benchmark = make(benchmark) if isinstance(benchmark, str) else benchmark
    if seeds < 1:
        raise InputError(f"seeds is {seeds}; it must be 1 or more")
    if benchmark.noise and seconds is not None:
        raise InputError(f"{benchmark.name} has online rules, not the search, so give no seconds")
    if not recipes and updates is not None:
        raise InputError("updates are for the recipes, and there is none to train")
    seconds, heuristics = Budget(seconds, None).seconds, _heuristics(benchmark)
    runs = {recipe: _runs(benchmark, recipe, out, seeds, updates) for recipe in recipes}
    heft, best, bound = np.array(
        [(each.heft, each.best_known, each.lower_bound) for each in benchmark.references]
    ).T
    table = BaselineTable(benchmark.name, benchmark.objective, heft, best)

    def costs(label: str, method: Any, **options: Any) -> np.ndarray:
        on_progress(f"running {label}")
        return evaluate(benchmark, {label: method}, **options).costs[label].mean(axis=2)

    for name in heuristics:
        table.costs[name] = costs(name, name)
    for recipe, own in runs.items():
        label = f"{recipe} recipe"
        policies, table.notes[label] = _trained(benchmark, own, on_progress)
        table.costs[label] = costs(label, policies) if policies else None
    table.costs["shipped policy"] = costs("shipped policy", "policy")
    if not benchmark.noise:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # the note says it
            found = [costs("search", "search", seconds=seconds, seed=seed) for seed in range(seeds)]
        table.costs["search"], table.notes["search"] = np.vstack(found), f"{seconds:g} s a problem"
    table.costs.update({"best known": best[None], "lower bound": bound[None]})
    if benchmark.noise:
        table.notes.update(dict.fromkeys(("best known", "lower bound"), "without noise"))
    elif benchmark.online:
        table.notes["search"] += "; not online"
        table.notes["best known"] = "not online"
    return table


def _heuristics(benchmark: Benchmark) -> Sequence[str]:
    problems = benchmark.problems
    if benchmark.online:
        return [name for name in usual_methods(problems, benchmark.objective) if name != "policy"]
    return SHARING_HEURISTICS if any(each.resources for each in problems) else PLAIN_HEURISTICS


def _runs(
    benchmark: Benchmark, recipe: str, out: FilePath, seeds: int, updates: int | None
) -> Runs:
    """A folder that holds another run is refused here, before any work."""
    if recipe not in RECIPES:
        raise InputError(f"unknown recipe {recipe!r}: {suggestion(recipe, RECIPES)}")
    settings, runs = merged(RECIPES[recipe], benchmark.settings), []
    settings |= {} if updates is None else {"updates": updates}
    for seed in range(seeds):
        folder = RunFolder(storage.as_path(out) / f"{recipe}-seed{seed}")
        config = to_config(settings | {"seed": seed})
        folder.require_usable(config, GraphFiles(), resume=True, overwrite=False)
        runs.append((folder, config))
    return runs


def _trained(
    benchmark: Benchmark, runs: Runs, on_progress: Callable[[str], Any]
) -> tuple[list[Any], str]:
    """Each run's policy, and a note on them; or none, and the cause."""
    first = runs[0][1]
    if sizes := tied_sizes(first.policy, benchmark.env()):
        for problem in benchmark.problems:
            if problem.num_tasks > sizes[0] or problem.num_devices > sizes[1]:
                return [], (
                    f"cannot apply: its MLP is tied to {sizes[0]} tasks on {sizes[1]} devices, and "
                    f"{problem.name} has {problem.num_tasks} on {problem.num_devices}"
                )
    note = counted(first.updates, "update")
    for folder, config in runs:
        if folder.saved_update() == config.updates:
            on_progress(f"reusing {folder.path}")
            continue

        def show(rows: list[Any], folder: RunFolder = folder) -> None:
            on_progress(f"training {folder.path}: update {rows[-1]['update']}/{first.updates}")

        try:
            run_training(config, folder.path, resume=True, on_chunk=show)
        except TooLargeError as error:
            return [], f"cannot apply here: {str(error).partition(';')[0]}"
        except DivergedError:
            note += f"; seed {config.seed} diverged, and its best policy until then counts"
    return [load_policy(folder.policy) for folder, _ in runs], note
