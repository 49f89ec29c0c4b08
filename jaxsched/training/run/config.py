"""Everything that decides a run. Reading it needs no JAX."""

from dataclasses import dataclass, field, replace
from math import gcd
from os import PathLike, fspath
from typing import Any

from jaxsched.agent.architecture import Architecture
from jaxsched.agent.features.columns import ADDED, SHARING, STREAMS
from jaxsched.problem import InputError
from jaxsched.problem.jobs import OBJECTIVES, Objective
from jaxsched.problem.noise import Noise, Transfers
from jaxsched.settings.checks import check_types, require_at_least
from jaxsched.settings.user_code import Code, require_code
from jaxsched.solvers import SHIPPED_POLICY
from jaxsched.solvers.online import SHIPPED_DISPATCH_POLICIES
from jaxsched.training.algorithms.recipe import SCHEDULES, Hyperparameters, Recipe
from jaxsched.workloads.spec import FAMILIES, Stream, Workload

SHIPPED = "shipped"
ALGORITHMS = "ppo", "imitation"
MOST_JITTER = 2  # beyond it, float32 loses the shortest tasks beside the longest
# The settings, beside `workloads`, that say where a run's problems come from.
_SOURCES = (
    *("fixed_graphs", "graphs", "validation", "validation_share", "generator", "stream", "jitter"),
    "mixture",
)
DEFAULT_WORKLOADS = (
    Workload(
        "layered",
        tasks=(50, 100),
        devices=(3, 8),
        classes=(2, 4),
        heterogeneity=(0.5, 0.9),
        communication=(0.4, 2.5),
        depth=(0.4, 1.4),
    ),
    Workload(
        FAMILIES,
        tasks=(20, 100),
        devices=(2, 8),
        classes=(1, 4),
        heterogeneity=(0.0, 0.9),
        slowdown=(1.0, 4.0),
        communication=(0.05, 10.0),
    ),
)


@dataclass(frozen=True)
class EnvOptions:
    """The options of `Env` that a run may set, and the wrappers around it.

    Attributes:
        max_gaps: how many idle gaps Plan remembers on each device in training. Validation and the
            trained policy remember 32, unless this is 0: then they too only append.
        wrappers: your own, innermost first. Each is called with the environment, and goes under
            the shortlist. They hold wherever the policy is played.
    """

    dense_reward: bool = False
    normalize_reward: bool = True
    max_gaps: int = 8
    transfers: Transfers = "on_finish"
    max_failures: int = 4
    wrappers: tuple[Code, ...] = ()
    queue: int = 0

    def __post_init__(self) -> None:
        check_types(self)
        require_at_least(self, max_gaps=0, max_failures=0, queue=0)
        for wrapper in self.wrappers:
            require_code("wrapper", wrapper or "")


@dataclass(frozen=True)
class Part:
    """More problems in each update, which are padded and played apart from the others.

    Attributes:
        graphs: how many an update draws from `workloads`.
        objective: this, `noise` and `env` are as in `Config`, and are the part's own.
    """

    workloads: tuple[Workload, ...]
    graphs: int = 2
    objective: Objective = "makespan"
    noise: Noise | None = None
    env: EnvOptions = field(default_factory=EnvOptions)

    def __post_init__(self) -> None:
        check_types(self)
        require_at_least(self, graphs=1)
        if not self.workloads:
            raise InputError("workloads must list at least one workload")


@dataclass(frozen=True)
class Config:
    """A training run.

    Attributes:
        seed: of the weights, the training graphs and the actions.
        updates: how many to do.
        chunk: updates between two validations and log rows.
        validation_graphs: how many are drawn from `workloads`, the same for every seed.
        fixed_graphs: if above 0, draw this many problems once; train and validate on those alone.
        graphs: problem files to train on, in place of `workloads`.
        init: a policy to start from, or `shipped`. Its shape replaces a default `policy`.
        shards: the parts of each update, which devices share out; 0 makes one for each device.
        checkpoint_seconds: the time between two checkpoints.
        checkpoints_kept: how many of the newest stay.
        noise: what goes wrong while a graph runs, in training and in validation.
        validation: problem files to validate on. Without them, `graphs` serve for both.
        validation_share: of `graphs`, to hold out for validation.
        generator: your own `key -> params`, in place of `workloads`.
        reward: your own `(before, after, step, params) -> reward`.
        objective: `makespan`, `mean-completion`, or your own `(final state, params) -> cost`.
        algorithm: `ppo`, `imitation`, or your own `Algorithm`.
        stream: train and validate on streams of the jobs in `graphs` and `validation`.
        jitter: above 0, the times and data of `graphs` are scaled at random for each use, by
            lognormal factors with this sigma.
        mixture: further kinds of problem that each update learns from, such as much larger
            graphs, or streams for the mean completion time.
        training_shortlist: the tasks and devices of the shortlist in training. By default it is
            the policy's own, which for `gnn` is cut to 8 tasks.
    """

    seed: int = 0
    updates: int = 200
    chunk: int = 25
    validation_graphs: int = 256
    fixed_graphs: int = 0
    graphs: tuple[str, ...] = ()
    init: str | None = None
    shards: int = 0
    checkpoint_seconds: float = 30.0
    checkpoints_kept: int = 2
    policy: Architecture = field(default_factory=Architecture)
    recipe: Recipe = field(default_factory=Recipe)
    ppo: Hyperparameters = field(default_factory=Hyperparameters)
    noise: Noise | None = None
    env: EnvOptions = field(default_factory=EnvOptions)
    workloads: tuple[Workload, ...] = DEFAULT_WORKLOADS
    validation: tuple[str, ...] = ()
    validation_share: float = 0.0
    generator: Code = None
    reward: Code = None
    objective: Code = None
    algorithm: Code = "ppo"
    stream: Stream | None = None
    jitter: float = 0.0
    mixture: tuple[Part, ...] = ()
    training_shortlist: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name in ("graphs", "validation"):
            if isinstance(paths := getattr(self, name), list | tuple):
                paths = [fspath(path) if isinstance(path, PathLike) else path for path in paths]
                object.__setattr__(self, name, paths)
        if isinstance(self.init, PathLike):
            object.__setattr__(self, "init", fspath(self.init))
        check_types(self)
        require_at_least(
            self, seed=0, updates=0, chunk=1, validation_graphs=1, fixed_graphs=0, shards=0
        )
        require_at_least(self, checkpoint_seconds=0, checkpoints_kept=2)
        self.ppo.validate()
        object.__setattr__(self, "ppo", self.ppo.for_mode(self.policy.mode))
        if self.noise:
            check_types(self.noise)
            self.noise.validate()
        for name in ("generator", "reward"):
            require_code(name, getattr(self, name))
        require_code("objective", self.objective, OBJECTIVES)
        if self.stream and not self.graphs:
            raise InputError(
                "stream draws its jobs from graphs; a workload has its own jobs and load"
            )
        if not 0 <= self.jitter <= MOST_JITTER:
            raise InputError(f"jitter is {self.jitter}; it must be from 0 to {MOST_JITTER}")
        require_code("algorithm", self.algorithm or "", ALGORITHMS)
        if self.reward and self.objective:
            raise InputError("give a reward or an objective, not both")
        if self.generator and self.workloads != DEFAULT_WORKLOADS:
            raise InputError("give a generator or workloads, not both")
        if not 0 <= self.validation_share < 1:
            raise InputError(
                f"validation_share is {self.validation_share}; it must be 0 to under 1"
            )
        if self.policy.direction == "auto" and self.needs_forwards:
            raise InputError(
                "your reward, objective, wrappers, features or max_gaps of 0 would apply to some "
                "schedules backwards in time: set policy.direction to 'forwards'"
            )
        rates = {(one.actor_rate, one.critic_rate) for one in (self.ppo, Hyperparameters())}
        if hasattr(self.recipe.optimizer, "update") and len(rates) > 1:
            raise InputError("this optimiser has its own rates; give a function of learning_rate")
        is_online = self.noise or self.env.transfers != "on_finish" or self.env.queue
        if is_online and self.policy.mode != "dispatch":
            raise InputError("noise, env.transfers and env.queue need policy.mode 'dispatch'")
        if self.algorithm == "imitation" and self.recipe.episodes < 2:
            raise InputError("imitation needs 2 or more episodes on each graph")
        if not self.workloads:
            raise InputError("workloads must list at least one workload")
        if self.shards and self.graphs_to_share % self.shards:
            also = ", and the graphs of each part of the mixture" * bool(self.mixture)
            raise InputError(
                f"shards ({self.shards}) must divide recipe.graphs ({self.recipe.graphs}){also}"
            )
        if (self.mixture or self.training_shortlist) and not self.policy.is_shortlist_scorer:
            raise InputError(
                "mixture and training_shortlist are for the networks 'gnn' and 'graph'"
            )
        if self.training_shortlist and min(self.training_shortlist) < 1:
            raise InputError("training_shortlist needs at least one task and one device")
        is_own = self.is_scored_by_return or any(part.env.wrappers for part in self.mixture)
        if self.mixture and (is_own or self.algorithm not in ALGORITHMS):
            raise InputError(
                "mixture goes with no reward, objective, wrappers or algorithm of your own"
            )
        if self.mixture and self.policy.branches is not None:
            raise InputError("mixture needs one network for all parts, and this one has branches")

    @property
    def graphs_to_share(self) -> int:
        """The most shards into which every part of an update can be cut evenly."""
        return gcd(self.recipe.graphs, *(part.graphs for part in self.mixture))

    def of_part(self, part: Part) -> "Config":
        """The run that would train on one part of the mixture alone."""
        own: dict[str, Any] = {name: getattr(Config, name) for name in _SOURCES} | vars(part)
        own |= {"graphs": (), "recipe": replace(self.recipe, graphs=part.graphs)}
        return replace(self, **own)

    @property
    def own_objective(self) -> Code:
        """`objective` if it is a user's function, and `None` if it is a built-in one."""
        return None if self.objective in OBJECTIVES else self.objective

    @property
    def is_scored_by_return(self) -> bool:
        """Whether a user's code may decide the reward, so that the return picks the best policy."""
        return bool(self.reward or self.own_objective or self.env.wrappers)

    @property
    def needs_forwards(self) -> bool:
        """Whether the run has a rule or a feature that may not hold with time running backwards."""
        return bool(self.is_scored_by_return or self.policy.own_features or not self.env.max_gaps)

    @property
    def has_own_code(self) -> bool:
        """Whether any part is a user's code, which may change, so that no program is stored."""
        policy = self.policy
        parts = self.generator, self.is_scored_by_return, policy.critic, policy.own_features
        plain = (
            self.recipe.optimizer in ("adam", "sgd", "soap") and self.recipe.schedule in SCHEDULES
        )
        return any(parts) or not (plain and policy.is_built_in and self.algorithm in ALGORITHMS)


def init_path(config: Config) -> str | None:
    """The file or folder of the policy that the run starts from; `None` for fresh weights."""
    if config.init != SHIPPED:
        return config.init
    if config.policy.mode != "dispatch":
        return str(SHIPPED_POLICY)
    # Once a run has its columns, they say which policy it began from, whatever a trial aims for.
    features = config.policy.features
    if isinstance(features, str):
        is_for_streams = config.objective == "mean-completion"
    else:
        is_for_streams = not {"streams", *STREAMS}.isdisjoint(features)
    return str(SHIPPED_DISPATCH_POLICIES["mean-completion" if is_for_streams else "makespan"])


def shape_of_init(config: Config) -> Architecture:
    """The architecture of the policy that the run starts from, as this run will use it.

    It gains each group of columns that it lacks, and the config's critic and direction.
    """
    from jaxsched.agent.policy import read_policy

    shape = read_policy(init_path(config) or "").architecture
    if shape.is_built_in and not config.policy.is_built_in:
        raise InputError(f"{config.init}: its network is {shape.network!r}, not your own")
    for name, columns in ({"sharing": SHARING} | ADDED).items():
        if shape.has_shortlist and not set(shape.features) & set(columns):
            shape = replace(shape, features=(*shape.features, name))
    if config.policy.direction or config.needs_forwards:
        shape = replace(shape, direction=config.policy.direction)
    return replace(shape, critic=config.policy.critic, critic_options=config.policy.critic_options)


def with_shape_of_init(config: Config) -> Config:
    """`config`, with `shape_of_init` in place of a `policy` that states no shape of its own."""
    own = config.policy
    if not config.init or own.network != "gnn":
        return config
    if replace(own, critic=None, critic_options={}) != Architecture(
        own.mode, direction=own.direction
    ):
        return config
    shape = shape_of_init(config)
    if not shape.is_built_in or shape.own_features:
        raise InputError(
            f"{config.init}: it has a network or features of your own, and a stored file imports "
            "no code by itself; state them in the config's `policy`"
        )
    return replace(config, policy=shape) if shape.mode == own.mode else config
