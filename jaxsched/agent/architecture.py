"""The shape of a policy. Reading one needs no JAX."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from jaxsched.problem import InputError
from jaxsched.settings.checks import check_types, require_at_least
from jaxsched.settings.user_code import Code, require_code

BUILT_IN = "graph", "mlp"


@dataclass(frozen=True)
class Architecture:
    """The shape of a policy.

    Attributes:
        mode: the action space.
        network: `graph` works on any problem, and `mlp` reads the state vector of one padded size.
            Or your own Flax module: `module:Name`, its class, or an instance.
        width: of each hidden layer of a built-in network.
        depth: the number of those.
        tasks: how many ready tasks the shortlist has.
        devices: how many devices it has for each.
        dtype: of the factors in the built-in networks' matrix products. Sums are always float32.
        actions: what your own network chooses from: the `shortlist`, or `all` that the mode has.
        options: the arguments of its class.
        critic: your own critic, given like `network`, with `critic_options`.
    """

    mode: Literal["plan", "dispatch", "affinity"] = "plan"
    network: Code = "graph"
    width: int = 32
    depth: int = 2
    tasks: int = 8
    devices: int = 4
    dtype: Literal["float32", "bfloat16"] = "float32"
    actions: Literal["shortlist", "all"] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    critic: Code = None
    critic_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_types(self)
        require_at_least(self, width=1, depth=1, tasks=1, devices=1)
        require_code("network", "" if self.network is None else self.network, BUILT_IN)
        require_code("critic", self.critic)
        if self.mode == "affinity" and self.has_shortlist:
            raise InputError(
                "the mode 'affinity' needs the network 'mlp', or your own with actions 'all'"
            )
        try:
            json.dumps([self.options, self.critic_options])
        except TypeError:
            raise InputError(
                "options must be numbers, text or lists; or pass an instance"
            ) from None
        if self.critic_options and self.critic is None:
            raise InputError("critic_options are for your own critic, and none is given")
        if self.is_built_in:
            own_actions = "shortlist" if self.network == "graph" else "all"
            if self.options or self.actions not in (None, own_actions):
                raise InputError(
                    f"options and actions are for your own network, not {self.network}"
                )
            return
        for name in ("width", "depth", "dtype"):
            if getattr(self, name) != getattr(Architecture, name):
                raise InputError(f"{name} is for the built-in networks; put yours under options")

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.network, str) and self.network in BUILT_IN

    @property
    def has_shortlist(self) -> bool:
        return self.network == "graph" if self.is_built_in else self.actions != "all"
