"""How much work each part does."""

from pathlib import Path
from typing import NamedTuple

import jax

import jaxsched
from jaxsched import Architecture, Config, Recipe, Workload

CONFIGS = Path(__file__).resolve().parents[3] / "configs"
TRIAL = Config(
    workloads=(Workload(tasks=20),),
    policy=Architecture(width=16),
    recipe=Recipe(graphs=4, episodes=4, minibatch=128),
)


class Sizes(NamedTuple):
    tasks: int
    episodes: int
    trials: int
    passes: int
    training: Config


def sizes(small: bool) -> Sizes:
    if small:
        brief = Config(workloads=TRIAL.workloads, updates=40, chunk=10, validation_graphs=16)
        return Sizes(tasks=20, episodes=64, trials=4, passes=800, training=brief)
    training = jaxsched.load_config(CONFIGS / f"{jax.default_backend()}.yaml")
    return Sizes(tasks=50, episodes=2**16, trials=64, passes=2**19, training=training)
