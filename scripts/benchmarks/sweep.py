"""64 small trials as one sweep and as `train` commands, and the memory of 1,024 trials.

Both sides start from an empty compilation cache, and the commands share theirs. Only `repeats`
commands are run after the first, and the rest count as their mean: `--repeats 63` runs them all.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.process import command

SMALL = """
updates: 100
validation_graphs: 32
workloads: [{tasks: 20}]
policy: {width: 16}
recipe: {graphs: 4, episodes: 4, minibatch: 128}
sweep:
  axes:
    ppo.actor_rate: {log_uniform: [1.0e-3, 3.0e-2]}
    ppo.entropy_weight: {log_uniform: [1.0e-3, 1.0e-1]}
  samples: 16
  seeds: 4
"""


def measure(repeats: int) -> dict[str, Any]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        return race(folder, repeats) | {"1024_trials_of_10_updates": thousand(folder)}


def race(folder: Path, repeats: int) -> dict[str, Any]:
    together = _sweep(folder, "64")
    trials = sorted((folder / "64/trials").iterdir())
    runs = [folder / "alone" / trial.name for trial in trials[: 1 + repeats]]
    first, *later = (
        command(folder / "train_cache", "train", trial / "config.yaml", "--out", run)["seconds"]
        for trial, run in zip(trials, runs, strict=False)
    )
    apart = first + fmean(later) * (len(trials) - 1)
    dry_run = [sys.executable, "-m", "jaxsched", "sweep", folder / "small.yaml", "--dry-run"]
    cached = os.environ | {"JAXSCHED_CACHE": str(folder / "sweep_cache")}
    dry_run += "--out", folder / "dry"
    plan = subprocess.check_output(dry_run, env=cached, text=True).splitlines()
    at_once, rate = int(plan[3].split()[2]), _rate(trials)
    return {
        "sweep": together
        | {
            "trials_at_once": at_once,
            "warm_decisions_per_second": {"a_trial": rate, "in_all": rate * at_once},
        },
        "commands": {
            "run": f"{len(runs)} of {len(trials)}",
            "first_seconds": first,
            "later_seconds": fmean(later),
            "seconds_scaled_to_all": apart,
            "warm_decisions_per_second": _rate(runs),
        },
        "times_sooner": apart / together["seconds"],
    }


def thousand(folder: Path) -> dict[str, float]:
    figures = _sweep(folder, "1024", "--set", "sweep.samples=256", "--updates", 10)
    return figures | {"policies": len(list(folder.glob("1024/trials/*/policy.safetensors")))}


def _sweep(folder: Path, name: str, *words: Any) -> dict[str, float]:
    (config := folder / "small.yaml").write_text(SMALL)
    return command(folder / "sweep_cache", "sweep", config, "--out", folder / name, *words)


def _rate(runs: list[Path]) -> float:
    """Of the compiled updates alone. A run's first chunk may include their compilation."""
    logs = ((run / "metrics.jsonl").read_text().splitlines()[2:] for run in runs)
    return median(json.loads(line)["decisions_per_second"] for lines in logs for line in lines)
