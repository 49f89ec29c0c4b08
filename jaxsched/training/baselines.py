"""Train and run the methods that a new one is compared with, on a benchmark or on a config."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxsched.agent.policy import Policy, tied_sizes
from jaxsched.formats import storage
from jaxsched.formats.files import FilePath
from jaxsched.problem import InputError, InputWarning
from jaxsched.problem.errors import counted, suggestion
from jaxsched.report.baseline_table import BaselineTable
from jaxsched.report.comparison import Comparison
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.entries import Method, Methods, labelled
from jaxsched.solvers.evaluation import evaluate
from jaxsched.solvers.online import usual_methods
from jaxsched.training.run.config import Config
from jaxsched.training.run.config_file import Settings, merged, to_config, to_settings
from jaxsched.training.run.folder import GraphFiles, RunFolder
from jaxsched.training.run.log import Row
from jaxsched.training.run.memory import TooLargeError
from jaxsched.training.run.single import DivergedError, run_training
from jaxsched.training.run.task import Task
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
# The settings of a config that say what the problem is, as against how it is learned.
PROBLEM_SETTINGS = "workloads", "generator", "objective", "noise"
Runs = list[tuple[RunFolder, Config]]


def baselines(
    benchmark: Benchmark | str | Config,
    out: FilePath,
    *,
    seeds: int = 3,
    recipes: Sequence[str] = tuple(RECIPES),
    updates: int | None = None,
    seconds: float | None = None,
    on_progress: Callable[[str], object] = lambda _: None,
    methods: Methods = (),
    graphs: int | None = None,
) -> BaselineTable:
    """The table that `jaxsched baselines` prints.

    Args:
        benchmark: one or its name; or a config, whose generator or workloads, objective, noise and
            wrappers all rows then share. Its own settings are then the `default` recipe.
        out: gets a run folder for each recipe and seed. A run that is there is resumed or reused.
        seeds: how many trainings of each recipe, and searches of each problem.
        recipes: those to train, of `reference` and `default`.
        updates: of each training; by default, the recipe's own number.
        seconds: of the search, on each problem; by default 2. A config has no search without it.
        on_progress: told, in a line, what is being done.
        methods: more rows, as for `evaluate`: your own functions, policies or finished schedules.
        graphs: how many test problems a config draws; by default 128.
    """
    given = make(benchmark) if isinstance(benchmark, str) else benchmark
    named = given if isinstance(given, Benchmark) else None
    if seeds < 1:
        raise InputError(f"seeds is {seeds}; it must be 1 or more")
    if given.noise and seconds is not None:
        name = named.name if named else "a config with noise"
        raise InputError(f"{name} has online rules, not the search, so give no seconds")
    if not recipes and updates is not None:
        raise InputError("updates are for the recipes, and there is none to train")
    has_search = not given.noise and (named or seconds is not None)
    seconds = Budget(seconds, None).seconds
    compare = _comparer(given, graphs)
    runs = {recipe: _runs(given, recipe, out, seeds, updates) for recipe in recipes}
    table = _empty_table(named, compare)

    def costs(label: str, method: Method, **options: Any) -> np.ndarray:
        on_progress(f"running {label}")
        return compare({label: method}, **options).costs[label].mean(axis=2)

    for label, method in labelled(methods).items():  # first, so that a mistake in one shows early
        table.costs[label] = costs(label, method)
    for name in _heuristics(named) if named else ["heft"]:
        table.costs[name] = costs(name, name)
    for recipe, own in runs.items():
        label = f"{recipe} recipe"
        policies, table.notes[label] = _trained(named, own, on_progress)
        table.costs[label] = costs(label, policies) if policies else None
    if isinstance(given, Benchmark) or given.policy.has_shortlist or not given.env.wrappers:
        table.costs["shipped policy"] = costs("shipped policy", "policy")
    if has_search:
        # Another seed would draw other problems from a config's generator.
        search_seeds = range(seeds if named else 1)
        search = partial(costs, "search", "search", seconds=seconds)
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # the note says it
            table.costs["search"] = np.vstack([search(seed=seed) for seed in search_seeds])
        table.notes["search"] = f"{seconds:g} s a problem"
    if named:
        _add_references(table, named)
    return table


def _comparer(given: Benchmark | Config, graphs: int | None) -> Callable[..., Comparison]:
    """`evaluate`, with all that the benchmark or the config fixes."""
    if isinstance(given, Benchmark):
        return partial(evaluate, given, graphs=graphs)
    if given.graphs or given.fixed_graphs or given.mixture or given.reward:
        raise InputError(
            "baselines draws fresh problems and scores them by an objective, "
            "so its config may have no graphs, fixed_graphs, mixture or reward"
        )
    if given.env.transfers == "either":
        raise InputError("baselines needs env.transfers 'on_finish' or 'on_assignment'")
    return partial(
        evaluate,
        Task(given, GraphFiles()).generator,
        noise=given.noise,
        graphs=graphs,
        objective=given.objective,
        wrappers=given.env.wrappers,
        features=given.policy.own_features,
        append_only=not given.env.max_gaps,
        transfers=given.env.transfers,
        max_failures=given.env.max_failures,
        queue=given.env.queue,
        mode="dispatch" if given.policy.mode == "dispatch" else "plan",
    )


def _empty_table(named: Benchmark | None, compare: Callable[..., Comparison]) -> BaselineTable:
    if named:
        heft, best = np.array([(each.heft, each.best_known) for each in named.references]).T
        return BaselineTable(named.name, named.objective, heft, best)
    found = compare(["heft"], draws=1)
    return BaselineTable("your config", found.objective, found.divisors, None)


def _add_references(table: BaselineTable, benchmark: Benchmark) -> None:
    best, bound = np.array([(each.best_known, each.lower_bound) for each in benchmark.references]).T
    table.costs.update({"best known": best[None], "lower bound": bound[None]})
    if benchmark.noise:
        table.notes.update(dict.fromkeys(("best known", "lower bound"), "without noise"))
    elif benchmark.online:
        table.notes["search"] += "; not online"
        table.notes["best known"] = "not online"


def _heuristics(benchmark: Benchmark) -> Sequence[str]:
    problems = benchmark.problems
    if benchmark.online:
        return [name for name in usual_methods(problems, benchmark.objective) if name != "policy"]
    return SHARING_HEURISTICS if any(each.resources for each in problems) else PLAIN_HEURISTICS


def _settings(given: Benchmark | Config, recipe: str) -> Settings:
    if isinstance(given, Benchmark):
        return merged(RECIPES[recipe], given.settings)
    settings = to_settings(given)
    if recipe == "default":
        return dict(settings)
    # The reference learner keeps its own rewards, but plays under the config's rules.
    rules = {k: v for k, v in settings["env"].items() if k not in REFERENCE["env"]}
    problem = {name: settings[name] for name in PROBLEM_SETTINGS}
    return merged(REFERENCE, problem | {"env": rules, "policy": {"mode": given.policy.mode}})


def _runs(
    given: Benchmark | Config, recipe: str, out: FilePath, seeds: int, updates: int | None
) -> Runs:
    """Each seed's folder and config. A folder that holds another run is refused before any work."""
    if recipe not in RECIPES:
        raise InputError(f"unknown recipe {recipe!r}: {suggestion(recipe, RECIPES)}")
    settings, runs = _settings(given, recipe), []
    settings |= {} if updates is None else {"updates": updates}
    for seed in range(seeds):
        folder = RunFolder(storage.as_path(out) / f"{recipe}-seed{seed}")
        config = to_config(settings | {"seed": seed})
        folder.require_usable(config, GraphFiles(), resume=True, overwrite=False)
        runs.append((folder, config))
    return runs


def _trained(
    benchmark: Benchmark | None, runs: Runs, on_progress: Callable[[str], object]
) -> tuple[list[Policy], str]:
    """Each run's policy, and a note on them; or none, and the cause."""
    first = runs[0][1]
    if benchmark and (sizes := tied_sizes(first.policy, benchmark.env())):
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

        def show(rows: list[Row], folder: RunFolder = folder) -> None:
            on_progress(f"training {folder.path}: update {rows[-1]['update']}/{first.updates}")

        try:
            run_training(config, folder.path, resume=True, on_chunk=show)
        except TooLargeError as error:
            return [], f"cannot apply here: {str(error).partition(';')[0]}"
        except DivergedError:
            note += f"; seed {config.seed} diverged, and its best policy until then counts"
    task = Task(first, GraphFiles())
    return [task.load(folder.policy) for folder, _ in runs], note
