"""A policy's file: safetensors, with the settings as JSON in its header. This needs no JAX."""

import json
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from jaxsched.agent import released
from jaxsched.agent.architecture import Architecture
from jaxsched.formats import storage
from jaxsched.problem import InputError
from jaxsched.settings import user_code
from jaxsched.settings.user_code import Code

FORMAT = "jaxsched-policy/4"
FILE_NAME = "policy.safetensors"
_STATISTICS = "statistics:"


class PolicyFile(NamedTuple):
    """The fields of a `Policy`. The weights and statistics are flat, with paths such as `a/b`."""

    architecture: Architecture
    weights: dict[str, Any]
    sizes: tuple[int, int] | None
    statistics: dict[str, Any]
    wrappers: tuple[Code, ...]
    append_only: bool

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "PolicyFile":
        """A file of any release, or the one in a run folder."""
        file = storage.as_path(path)
        if not storage.is_file(file) and storage.exists(file):
            file /= FILE_NAME
        if not storage.is_file(file):
            raise InputError(f"{file}: there is no such policy file; `jaxsched train` makes one")
        try:
            with storage.local_copy(file) as copy, safetensors.safe_open(copy, "numpy") as stored:
                about = json.loads((stored.metadata() or {})["jaxsched"])
                tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            if is_released := about["format"] in released.FORMATS:
                about["architecture"] = released.upgraded_architecture(about["architecture"])
            elif about["format"] != FORMAT:
                known = ", ".join(map(repr, [*released.FORMATS, FORMAT]))
                raise InputError(
                    f"its format is {about['format']!r}, and this release reads {known}"
                )
            shape = Architecture(**about["architecture"] | {"critic": None, "critic_options": {}})
            sizes = about["sizes"] and (about["sizes"][0], about["sizes"][1])
            rules = tuple(map(str, about.get("wrappers", ()))), bool(about.get("append_only"))
        except KeyError as error:
            raise InputError(f"{file}: not a jaxsched policy: it has no entry {error}") from None
        except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
            raise InputError(f"{file}: cannot be read as a policy: {error}") from None
        names = [name for name in tensors if name.startswith(_STATISTICS)]
        statistics = {name.removeprefix(_STATISTICS): tensors.pop(name) for name in names}
        if is_released and shape.network == "graph":  # its layers had no name in common
            tensors = {f"scorer/{name}": tensor for name, tensor in tensors.items()}
        return cls(shape, tensors, sizes, statistics, *rules)

    def write(self, path: str | PathLike[str]) -> None:
        """A user's code is stored by its name."""
        stored = {k: v for k, v in vars(self.architecture).items() if not k.startswith("critic")}
        stored["network"] = user_code.describe(self.architecture.network)
        if self.architecture.own_features:
            stored["features"] = list(map(user_code.describe, self.architecture.features))
        about: dict[str, object] = {"format": FORMAT, "architecture": stored, "sizes": self.sizes}
        about["wrappers"] = list(map(user_code.describe, self.wrappers))
        about["append_only"] = self.append_only
        tensors = self.weights | {_STATISTICS + k: v for k, v in self.statistics.items()}
        arrays = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
        storage.write(path, safetensors.numpy.save(arrays, {"jaxsched": json.dumps(about)}))
