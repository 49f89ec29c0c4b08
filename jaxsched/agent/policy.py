"""A trained actor, and its file."""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsched.agent.architecture import Architecture
from jaxsched.agent.networks import GraphActor, GraphCritic, Mlp
from jaxsched.agent.shortlist import Shortlist
from jaxsched.env.core import Env, Environment
from jaxsched.formats import storage
from jaxsched.problem import InputError

FORMAT = "jaxsched-policy/1"
FILE_NAME = "policy.safetensors"


def build(architecture: Architecture, env: Env) -> tuple[Environment, nn.Module, nn.Module]:
    """The environment as this architecture sees it, its actor and its critic."""
    env, shape = replace(env, mode=architecture.mode), architecture
    if shape.network == "mlp":
        mlp = partial(Mlp, width=shape.width, depth=shape.depth, dtype=shape.dtype)
        return env, mlp(env.num_actions), mlp()
    actor = GraphActor(shape.width, shape.depth, shape.dtype)
    return Shortlist(env, shape.tasks, shape.devices), actor, GraphCritic(dtype=shape.dtype)


@dataclass(frozen=True, eq=False)
class Policy:
    """An actor, with what is needed to rebuild it.

    Attributes:
        weights: the actor's Flax parameters.
        sizes: for an `mlp`, the padded tasks and devices that its weights are tied to.
    """

    architecture: Architecture
    weights: dict[str, Any]
    sizes: tuple[int, int] | None = None

    def save(self, path: str | PathLike[str]) -> None:
        about = {"format": FORMAT, "architecture": asdict(self.architecture), "sizes": self.sizes}
        tensors = {name: np.array(a) for name, a in flatten_dict(self.weights, sep="/").items()}
        storage.write(path, safetensors.numpy.save(tensors, {"jaxsched": json.dumps(about)}))


def load_policy(path: str | PathLike[str]) -> Policy:
    """Read a policy file, or the one in a run folder. It may be at `gs://...`."""
    file = storage.as_path(path)
    if not storage.is_file(file) and storage.exists(file):
        file /= FILE_NAME
    if not storage.is_file(file):
        raise InputError(f"{file}: there is no such policy file; `jaxsched train` makes one")
    try:
        with storage.local_copy(file) as copy, safetensors.safe_open(copy, "numpy") as stored:
            about = json.loads((stored.metadata() or {})["jaxsched"])
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if about["format"] != FORMAT:
            raise InputError(
                f"its format is {about['format']!r}, and this release reads {FORMAT!r}"
            )
        sizes = about["sizes"] and (about["sizes"][0], about["sizes"][1])
        policy = Policy(
            Architecture(**about["architecture"]), unflatten_dict(tensors, sep="/"), sizes
        )
    except KeyError as error:
        raise InputError(f"{file}: not a jaxsched policy: it has no entry {error}") from None
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(f"{file}: cannot be read as a policy: {error}") from None
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy.weights)):
        raise InputError(f"{file}: some weights are not finite numbers")
    return policy
