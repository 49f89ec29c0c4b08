"""The shape of a policy. Reading one needs no JAX."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from jaxsched.problem import InputError
from jaxsched.settings.checks import check_types, require_at_least
from jaxsched.settings.user_code import Code, require_code

BUILT_IN = "gnn", "graph", "mlp"
UNSTATED = "default"  # as a network: `gnn`, unless earlier code or weights call for `graph`
Branch = Literal["resources", "completion", "last_pass"]


@dataclass(frozen=True)
class Architecture:
    """The shape of a policy.

    Attributes:
        mode: the action space.
        network: `gnn`, the default of a `Config`, works on any problem. So does `graph`, with the
            basic features and no encoder.
            `mlp` reads the state vector of one padded size. Or your own Flax module:
            `module:Name`, its class, or an instance.
        width: of each hidden layer of a built-in network.
        depth: the number of those.
        tasks: how many ready tasks the shortlist has; by default 12 for `gnn`, and otherwise 8.
        devices: how many devices it has for each; by default 3 for `gnn`, and otherwise 4.
        dtype: of the factors in the built-in networks' matrix products. Sums are always float32.
        actions: what your own network chooses from: the `shortlist`, or `all` that the mode has.
        options: the arguments of its class.
        critic: your own critic, given like `network`, with `critic_options`.
        layers: the rounds of messages in `gnn`'s encoder. By default 2 in Plan, and in Dispatch,
            where jobs may be still to come, no encoder.
        features: of your own network's shortlist: `basic`, or `extended` as `gnn` has them.
        branches: those that `gnn` holds. Training adds the one that it needs.
        direction: with `auto`, Plan goes from the end of a graph to its start if its joins
            cost more than its forks. By default it goes `forwards`.
    """

    mode: Literal["plan", "dispatch", "affinity"] = "plan"
    network: Code = "graph"
    width: int = 32
    depth: int = 2
    tasks: int = None  # type: ignore[assignment]
    devices: int = None  # type: ignore[assignment]
    dtype: Literal["float32", "bfloat16"] = "float32"
    actions: Literal["shortlist", "all"] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    critic: Code = None
    critic_options: dict[str, Any] = field(default_factory=dict)
    layers: int | None = None
    features: Literal["basic", "extended"] | None = None
    branches: tuple[Branch, ...] = ()
    direction: Literal["forwards", "auto"] | None = None

    def __post_init__(self) -> None:
        unstated = {name: None for name in ("tasks", "devices") if getattr(self, name) is None}
        if isinstance(self.network, str) and self.network == UNSTATED:
            unstated["network"] = UNSTATED  # type: ignore[assignment]
            object.__setattr__(self, "network", "gnn")
        object.__setattr__(self, "_unstated", unstated)
        is_gnn = isinstance(self.network, str) and self.network == "gnn"
        for name, size in zip(("tasks", "devices"), (12, 3) if is_gnn else (8, 4), strict=True):
            if name in unstated:
                object.__setattr__(self, name, size)
        check_types(self)
        if self.layers is not None:
            require_at_least(self, layers=0)
        if not is_gnn and (self.layers is not None or self.branches):
            raise InputError("layers and branches are for the network 'gnn'")
        if self.direction == "auto" and self.mode != "plan":
            raise InputError("the direction 'auto' is for the mode 'plan'")
        if self.features and (self.is_built_in or not self.has_shortlist):
            raise InputError("features are for your own network, on the shortlist")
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
            own_actions = "shortlist" if self.has_shortlist else "all"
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
        return self.network != "mlp" if self.is_built_in else self.actions != "all"

    @property
    def unstated(self) -> dict[str, Any]:
        """Those of the network and the shortlist's sizes that were left open, as they came."""
        return vars(self)["_unstated"]

    def as_first_released(self) -> "Architecture":
        """With the default network of the first releases, if nothing asks for today's."""
        if "network" not in self.unstated or self.layers is not None or self.branches:
            return self
        changes: dict[str, Any] = self.unstated | {"network": "graph"}
        return replace(self, **changes)

    @property
    def is_extended(self) -> bool:
        return self.network == "gnn" if self.is_built_in else self.features == "extended"

    @property
    def encoder_layers(self) -> int:
        default = 2 * (self.network == "gnn" and self.mode == "plan")
        return default if self.layers is None else self.layers
