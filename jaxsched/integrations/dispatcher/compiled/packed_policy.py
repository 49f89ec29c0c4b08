"""A user's policy on its way to a child process."""

import json
import pickle
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import safetensors.numpy

from jaxsched.agent.architecture import BUILT_IN
from jaxsched.problem import InputError
from jaxsched.settings.user_code import is_own

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy

# As in `agent/policy.py`, which imports JAX.
FORMAT, FILE_NAME = "jaxsched-policy/4", "policy.safetensors"


class PackedPolicy(NamedTuple):
    """The content of a policy file, or else a pickle of a `Policy` that we made ourselves.

    Attributes:
        sizes: as in `Policy`.
    """

    content: bytes
    is_file: bool
    sizes: tuple[int, int] | None = None

    @classmethod
    def of(cls, policy: "Policy") -> "PackedPolicy":
        """With the user's network and features, even those of a script or a notebook."""
        import cloudpickle

        try:
            return cls(cloudpickle.dumps(policy), False, policy.sizes)
        except Exception as error:  # a user's object may raise anything
            raise InputError(
                f"the policy cannot be sent to the process that compiles it ({error}); "
                "with wait=True it is compiled in this one"
            ) from None

    @classmethod
    def read(cls, path: Any) -> "PackedPolicy | None":
        """Without JAX, a sound Dispatch policy on a disk, with no fixed sizes or code of a user's.

        For any other file it is `None`, and `load_policy` has to judge that.
        """
        with suppress(ValueError, LookupError, TypeError, OSError, safetensors.SafetensorError):
            file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
            content = file.read_bytes()
            with safetensors.safe_open(file, "numpy") as stored:
                about = json.loads(stored.metadata()["jaxsched"])
            shape = about["architecture"]
            kind = about["format"], shape["mode"], about["sizes"], about["wrappers"]
            is_ours = shape["network"] in BUILT_IN and not any(map(is_own, shape["features"]))
            is_finite = all(np.isfinite(a).all() for a in safetensors.numpy.load(content).values())
            if kind == (FORMAT, "dispatch", None, []) and is_ours and is_finite:
                return cls(content, True)
        return None

    def unpack(self) -> "Policy":
        """This imports JAX."""
        from jaxsched.agent.policy import load_policy

        if not self.is_file:
            return pickle.loads(self.content)
        with TemporaryDirectory(prefix="jaxsched") as folder:
            Path(folder, FILE_NAME).write_bytes(self.content)
            return load_policy(folder)
