"""The one place that decides a policy's network: its settings, what it sees, and its modules.

Reading the settings needs no JAX, so the methods that make modules import them when called.
"""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from jaxsched.agent.features.columns import ADDED, NOT_PLAIN, expand
from jaxsched.agent.released import Branch
from jaxsched.problem import InputError
from jaxsched.settings.checks import Arguments, check_types, require_at_least
from jaxsched.settings.user_code import Code, is_own, require_code

if TYPE_CHECKING:
    from jaxsched.agent.adapter import Module, Network
    from jaxsched.env.core import Env, Environment

# The built-in networks, and what each one observes.
BUILT_IN = {"gnn": "shortlist", "graph": "shortlist", "raw": "graph", "mlp": "vector"}
# What a setting is when it is left open. `gnn` and `graph` are one network, and differ only here.
PLAIN = {"features": "basic", "tasks": 8, "devices": 4, "rivals": False, "summary": False}
DEFAULT = {"features": "lean", "tasks": 16, "devices": 2, "rivals": True, "summary": True}
OPEN: Any = None
TRAINED_TASKS = 8  # what `gnn` learns on a shortlist of this many carries over to a longer one


@dataclass(frozen=True)
class Architecture:
    """The shape of a policy.

    Attributes:
        mode: the action space.
        network: `gnn` scores the pairs of a shortlist, and works on any problem. `graph` is the
            same network with the plainest settings. `raw` scores every pair of any problem, from
            the graph observation. `mlp` reads the state vector of one padded size. Or your own
            Flax module: `module:Name`, its class, or an instance.
        width: of each hidden layer of a built-in network.
        depth: the number of those.
        tasks: how many ready tasks the shortlist has; by default 16 for `gnn`, and otherwise 8.
        devices: how many devices it has for each; by default 2 for `gnn`, and otherwise 4.
        dtype: of the built-in networks' hidden layers; `bfloat16_factors` rounds only the factors
            of their products. Weights, sums and outputs are always float32.
        actions: what your own network chooses from: the `shortlist`, or `all` that the mode has.
        options: the arguments of its class.
        critic: your own critic, given like `network`, with `critic_options`.
        layers: the rounds of messages in a graph encoder; 0 for no encoder.
        features: the columns that describe a pair: names of columns, or of the sets `lean`,
            `basic`, `extended`, `prefetch`, `sharing`, `streams` and `results`. By default `lean`
            for `gnn`, and otherwise `basic`. Your own `(state, params) -> [n] or [n, k]`, or its
            `module:name`, is a column too.
        direction: with `auto`, Plan goes from the end of a graph to its start if its joins
            cost more than its forks. By default it goes `forwards`.
        rivals: whether each pair gets messages from the other pairs of its device and its task.
        summary: whether the critic reads a summary of the actor's last layer.
        branches: `None`, but in a policy or run that was stored with them: see `released.py`.
        observation: what your own network sees with `actions` `all`. By default that is the
            `vector`, an `Observation`. The `graph` is a `PartialSchedule`.
    """

    mode: Literal["plan", "dispatch", "affinity"] = "plan"
    network: Code = "gnn"
    width: int = 32
    depth: int = 2
    tasks: int = OPEN
    devices: int = OPEN
    dtype: Literal["float32", "bfloat16", "bfloat16_factors"] = "float32"
    actions: Literal["shortlist", "all"] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    critic: Code = None
    critic_options: dict[str, Any] = field(default_factory=dict)
    layers: int = OPEN
    features: str | tuple[Code, ...] = OPEN
    direction: Literal["forwards", "auto"] | None = None
    rivals: bool = OPEN
    summary: bool = OPEN
    branches: tuple[Branch, ...] | None = None
    observation: Literal["vector", "graph"] | None = None

    def __post_init__(self) -> None:
        is_default = isinstance(self.network, str) and self.network == "gnn"
        for name, value in ((DEFAULT if is_default else PLAIN) | {"layers": 0}).items():
            if getattr(self, name) is OPEN:
                object.__setattr__(self, name, value)
        check_types(self)
        require_at_least(self, width=1, depth=1, tasks=1, devices=1, layers=0)
        require_code("network", "" if self.network is None else self.network, BUILT_IN)
        require_code("critic", self.critic)
        if not self.is_shortlist_scorer:
            for name in ("rivals", "summary", "branches"):
                if getattr(self, name):
                    raise InputError(f"{name} is for the networks 'gnn' and 'graph'")
            if self.layers and self.network != "raw":
                raise InputError("layers is for the networks 'gnn' and 'graph', and for 'raw'")
        if self.observation not in (None, self.observes):
            raise InputError(
                f"the observation {self.observation!r} is for your own network with actions 'all'"
            )
        if self.direction == "auto" and self.mode != "plan":
            raise InputError("the direction 'auto' is for the mode 'plan'")
        if self.features != PLAIN["features"] and not self.has_shortlist:
            raise InputError("features are for a network on the shortlist")
        if self.mode == "affinity" and self.observes != "vector":
            raise InputError(
                "the mode 'affinity' needs the network 'mlp', or your own with actions 'all' "
                "and the observation 'vector'"
            )
        if self.has_shortlist:
            self.columns(sharing=False)  # which refuses an unknown name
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
        """Whether the actor is one of ours, so that using it imports no code of a user's."""
        return isinstance(self.network, str) and self.network in BUILT_IN

    @property
    def observes(self) -> str:
        """What it sees at each step: the `shortlist`, the state `vector` or the `graph`."""
        if self.is_built_in:
            return BUILT_IN[self.network]
        return (self.observation or "vector") if self.actions == "all" else "shortlist"

    @property
    def has_shortlist(self) -> bool:
        """Whether the actions are a shortlist's, and not all those of the mode."""
        return self.observes == "shortlist"

    @property
    def is_shortlist_scorer(self) -> bool:
        """Whether it is `gnn` or `graph`, whose weights fit a shortlist of any size."""
        return self.is_built_in and self.has_shortlist

    @property
    def own_features(self) -> tuple[Code, ...]:
        """The columns that are a user's functions."""
        return tuple(filter(is_own, self.columns(sharing=False))) if self.has_shortlist else ()

    def columns(
        self, sharing: bool, results: bool = False, queues: bool = False
    ) -> tuple[Code, ...]:
        """The names that `features` stands for, given which parts the environment has."""
        return expand(self.features, self.mode, sharing, results, queues)

    def for_all(self, *envs: "Env") -> "Architecture":
        """The same, with the columns that any of these environments brings, on any problem."""
        parts = ((not env.is_plain, env.max_results > 0, env.queue > 0) for env in envs)
        return replace(self, features=self.columns(*map(any, zip(*parts, strict=True))))

    def in_training(self, shortlist: tuple[int, int] | None = None) -> "Architecture":
        """The same, with the `(tasks, devices)` of the shortlist that it trains on.

        By default that is its own, which for `gnn` is cut to `TRAINED_TASKS`.
        """
        if shortlist:
            return replace(self, tasks=shortlist[0], devices=shortlist[1])
        is_cut = self.network == "gnn" and self.branches is None
        return replace(self, tasks=min(self.tasks, TRAINED_TASKS)) if is_cut else self

    def observed(self, env: "Environment") -> "Environment":
        """`env`, which is in this `mode`, with the observation and the actions of the networks."""
        from jaxsched.agent.partial_schedule import GraphObservation
        from jaxsched.agent.shortlist import Shortlist

        if self.has_shortlist:
            return Shortlist(env, self.tasks, self.devices, True, self.features)
        return GraphObservation(env) if self.observes == "graph" else env

    def make_actor(self, env: "Environment") -> "Module":
        """The actor for an `observed` environment: a Flax module, or a user's as a `Network`."""
        from jaxsched.agent import branches, networks, raw

        if not self.is_built_in:
            return _own_network(self.network, Arguments(self.options))
        sizes = self.width, self.depth, self.dtype
        if self.network == "mlp":
            return networks.Mlp(env.num_actions, *sizes)
        if self.network == "raw":
            return (raw.EncodingRawActor if self.layers else raw.RawActor)(*sizes, self.layers)
        settings = {
            name: getattr(self, name) for name in ("devices", "rivals", "summary", "layers")
        }
        if self.branches is None:
            columns = set(self.for_all(env.unwrapped).features)
            added = [
                (name, len(columns & {*own})) for name, own in ADDED.items() if columns & {*own}
            ]
            sharing = len(columns & {*NOT_PLAIN})
            kind = networks.EncodingActor if self.layers else networks.Actor
            return kind(*sizes, **settings, sharing=sharing, added=tuple(added))
        needed: Branch = "resources" if env.unwrapped.objective == "makespan" else "completion"
        branched = branches.BranchedEncodingActor if self.layers else branches.BranchedActor
        return branched(*sizes, **settings, needed=needed, held=self.branches)

    def make_critic(self) -> "Module":
        """The user's `critic` as a `Network`, or else the built-in one for what it observes."""
        from jaxsched.agent import networks, raw

        if self.critic is not None:
            return _own_network(self.critic, Arguments(self.critic_options))
        if self.observes == "vector":
            return networks.Mlp(None, self.width, self.depth, self.dtype)
        return (networks.Critic if self.has_shortlist else raw.RawCritic)(dtype=self.dtype)


@cache
def _own_network(code: Code, options: Arguments) -> "Network":
    """A user's module, which is made only once for the same options."""
    from jaxsched.agent.adapter import as_network

    return as_network(code, options)
