"""Random search, halving, Optuna and population-based training, on the same number of decisions.

Each repeat has its own seed and draws. The winners of all are tested on the same fresh graphs.
The results do not depend on the machine's load.
"""

import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from jaxsched import Architecture, Config, Recipe, Sweep, Workload, run_sweep
from jaxsched.cli.backend import prepare_backend
from jaxsched.report.statistics import confidence_interval, paired_p_value

AXES = {
    "ppo.actor_rate": {"log_uniform": [1e-4, 1e-1]},
    "ppo.critic_rate": {"log_uniform": [1e-4, 1e-1]},
    "ppo.entropy_weight": {"log_uniform": [1e-3, 3e-1]},
    "ppo.gae_lambda": {"uniform": [0.5, 1.0]},
}
# 3,200 updates each. Halving has 49 x 25 + 25 x 25 + 13 x 50 + 7 x 100.
METHODS: dict[str, dict[str, Any]] = {
    "random": {"samples": 16},
    "halving": {"samples": 49, "halving": 2},
    "optuna": {"samples": 16, "sampler": "optuna", "batch": 4},
    "pbt": {"samples": 16, "pbt": 25},
}


def measure(repeats: int) -> dict[str, Any]:
    prepare_backend()
    found: dict[str, list[tuple[float, int]]] = {method: [] for method in METHODS}
    for seed in range(repeats):
        for method, runs in found.items():
            runs.append(search(method, seed))
            print(method, seed, *runs[-1], file=sys.stderr, flush=True)
    ratios = {method: [ratio for ratio, _ in runs] for method, runs in found.items()}
    figures = {}
    for method, own in ratios.items():
        gains = [ours - theirs for ours, theirs in zip(own, ratios["random"], strict=True)]
        figures[method] = {
            "decisions": round(fmean(decisions for _, decisions in found[method])),
            "ratio_to_heft": "{:.4f} ({:.4f} to {:.4f})".format(
                fmean(own), *confidence_interval(own)
            ),
            "minus_random": "{:.4f} ({:.4f} to {:.4f})".format(
                fmean(gains), *confidence_interval(gains)
            ),
            "p": paired_p_value(gains),
        }
    return figures


def search(method: str, seed: int) -> tuple[float, int]:
    """The winner's ratio to HEFT on fresh graphs, and the decisions that all trials trained on."""
    config = Config(
        seed=seed,
        updates=200,
        validation_graphs=128,
        checkpoint_seconds=600,
        workloads=(Workload(tasks=20),),
        policy=Architecture(width=16),
        recipe=Recipe(graphs=4, episodes=4, minibatch=128),
    )
    sweep = Sweep(config, AXES, sample_seed=seed, seeds=1, test_graphs=2048, **METHODS[method])
    with TemporaryDirectory() as folder:
        result = run_sweep(sweep, Path(folder))
    decisions = sum(int(trial.metrics[-1]["decisions"]) for trial in result.trials)
    return result.leaderboard[0].test.mean, decisions
