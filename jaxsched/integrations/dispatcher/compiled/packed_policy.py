"""A user's policy on its way to a child process."""

import pickle
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxsched.agent.policy_file import PolicyFile
from jaxsched.problem import InputError

if TYPE_CHECKING:
    from jaxsched.agent.policy import Policy


class PackedPolicy(NamedTuple):
    """A pickle that we made ourselves, of a `Policy` or of a `PolicyFile`.

    Attributes:
        sizes: as in `Policy`.
    """

    content: bytes
    sizes: tuple[int, int] | None

    @classmethod
    def of(cls, policy: "Policy") -> "PackedPolicy":
        """With the user's network and features, even those of a script or a notebook."""
        import cloudpickle

        try:
            return cls(cloudpickle.dumps(policy), policy.sizes)
        except Exception as error:  # a user's object may raise anything
            raise InputError(
                f"the policy cannot be sent to the process that compiles it ({error}); "
                "with wait=True it is compiled in this one"
            ) from None

    @classmethod
    def read(cls, path: Any) -> "PackedPolicy | None":
        """Without JAX, the file of a sound Dispatch policy that names no code of a user's.

        For anything else it is `None`, and `load_policy` has to judge that.
        """
        if not isinstance(path, str | PathLike):
            return None
        file = PolicyFile.read(path)
        shape = file.architecture
        is_ours = shape.is_built_in and not (shape.own_features or file.wrappers)
        is_finite = all(np.isfinite(a).all() for a in (file.weights | file.statistics).values())
        if shape.mode == "dispatch" and is_ours and is_finite:
            return cls(pickle.dumps(file), file.sizes)
        return None

    def unpack(self) -> "Policy":
        """This imports JAX."""
        from jaxsched.agent.policy import Policy

        found = pickle.loads(self.content)
        return Policy.of_file(found) if isinstance(found, PolicyFile) else found
