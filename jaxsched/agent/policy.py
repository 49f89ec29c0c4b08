"""A trained actor, and the checks on one that is saved or loaded."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsched.agent import released
from jaxsched.agent.adapter import Module, Network, Variables, as_network
from jaxsched.agent.architecture import Architecture
from jaxsched.agent.features.columns import ADDED
from jaxsched.agent.policy_file import PolicyFile
from jaxsched.env.core import Env, Environment
from jaxsched.env.params import Params
from jaxsched.env.wrappers.named import wrapped, wrapper_list
from jaxsched.formats.files import located
from jaxsched.problem import InputError, InputWarning, Platform, Problem
from jaxsched.settings import user_code
from jaxsched.settings.user_code import Code

ENCODER_SEES_ALL = (
    "a network with `encode` reads the whole graph at the start, so in Dispatch it would see jobs "
    "before they arrive; use the mode 'plan', or a network without `encode`"
)


def build(
    architecture: Architecture, env: Env, wrappers: Sequence[Code] = ()
) -> tuple[Environment, Module, Module]:
    """The environment as this architecture sees it, its actor and its critic, for `Trainer`.

    `wrappers` go around `env`, innermost first, and under the shortlist or the graph observation.
    """
    seen = architecture.observed(wrapped(replace(env, mode=architecture.mode), wrappers))
    return seen, architecture.make_actor(seen), architecture.make_critic()


def build_actor(
    architecture: Architecture, env: Env, wrappers: Sequence[Code] = ()
) -> tuple[Environment, Network]:
    """`build` without the critic, whose code is then not imported."""
    seen, actor, _ = build(replace(architecture, critic=None, critic_options={}), env, wrappers)
    return seen, as_network(actor)


@dataclass(frozen=True, eq=False)
class Policy:
    """An actor, with what is needed to rebuild it.

    Attributes:
        weights: the actor's Flax parameters.
        sizes: for a network such as `mlp`, the padded tasks and devices that it is tied to.
        statistics: its other variables, such as `batch_stats`.
        wrappers: those that it was trained under, innermost first. It is played under them too.
        append_only: whether it was trained with `max_gaps=0`, and so is played with that.
    """

    architecture: Architecture
    weights: dict[str, Any]
    sizes: tuple[int, int] | None = None
    statistics: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Code, ...] = ()
    append_only: bool = False

    def __post_init__(self) -> None:
        """The architecture gets the names of exactly those columns that the weights read."""
        object.__setattr__(self, "wrappers", wrapper_list(self.wrappers))
        shape, branches = self.architecture, None
        if not shape.has_shortlist:
            return
        if shape.branches is not None:
            branches = tuple(name for name in released.BRANCH_COLUMNS if name in self.weights)
        reads_sharing = branches or "sharing" in self.weights.get("scorer", {})
        is_own = not shape.is_built_in
        added = (is_own or name in self.weights for name in ADDED)
        columns = shape.columns(is_own or bool(reads_sharing), *added)
        shape = replace(shape, features=columns, branches=branches or None)
        object.__setattr__(self, "architecture", shape)

    @property
    def variables(self) -> Variables:
        """The weights and the statistics, as Flax's `apply` takes them."""
        return {"params": self.weights, **self.statistics}

    def require_no_wrappers(self, player: str) -> None:
        """Refuse to be used by a `player` that cannot apply this policy's wrappers."""
        if self.wrappers:
            raise InputError(
                f"this policy was trained under the wrappers {_listed(self.wrappers)}, which "
                f"{player} cannot apply; use `evaluate`, or `schedule` with the method 'policy'"
            )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a policy file. A policy that could not be loaded and used is refused."""
        _require_sound(self)
        self.write(path)

    def write(self, path: str | PathLike[str]) -> None:
        """`save` without the check, for weights that come from the network itself."""
        weights, statistics = (flatten_dict(x, sep="/") for x in (self.weights, self.statistics))
        rules = self.wrappers, self.append_only
        PolicyFile(self.architecture, weights, self.sizes, statistics, *rules).write(path)

    @classmethod
    def of_file(cls, file: PolicyFile) -> "Policy":
        """As it is stored, with none of the checks of `load_policy`."""
        weights, statistics = (unflatten_dict(x, sep="/") for x in (file.weights, file.statistics))
        rules = file.wrappers, file.append_only
        return cls(file.architecture, weights, file.sizes, statistics, *rules)


def load_policy(
    path: str | PathLike[str],
    network: Code = None,
    trust_code: bool = False,
    *,
    wrappers: Sequence[Code] | None = None,
    features: Sequence[Code] = (),
) -> Policy:
    """Read a policy file, or the one in a run folder. It may be at `gs://...`.

    The file names any code of yours that the policy needs, but does not import it. Give that code
    again, as objects or as `module:Name`.

    Args:
        network: your own network.
        trust_code: import what the file names and you do not give.
        wrappers: those to play it under, innermost first. Others than it was trained under
            give a warning.
        features: your own feature functions, in any order. They are matched by their names.
    """
    policy = read_policy(path)
    with located(path):
        shape = _with_network(policy.architecture, network, trust_code)
        policy = replace(policy, architecture=_with_features(shape, features, trust_code))
        if wrappers is None:
            _require_trusted("wrappers", policy.wrappers, trust_code)
        else:
            policy = with_wrappers(policy, wrappers)
        # Tracing takes a second, and `save` has checked a built-in network's shapes.
        _require_sound(policy, shapes=not shape.is_built_in)
    return policy


def with_wrappers(policy: Policy, wrappers: Sequence[Code]) -> Policy:
    """`policy`, to be played under `wrappers`. It warns if it was trained under others."""
    played = replace(policy, wrappers=wrapper_list(wrappers))
    own, given = (list(map(user_code.short_name, each.wrappers)) for each in (policy, played))
    if own and own != given:
        message = (
            f"a policy that was trained under the wrappers {_listed(own)} "
            f"is played under {_listed(given) or 'none'}"
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    return played


def read_policy(path: str | PathLike[str]) -> Policy:
    """A policy as its file has it. Do not play it: it may name code that nobody has agreed to."""
    return Policy.of_file(PolicyFile.read(path))


def _listed(codes: Sequence[Code]) -> str:
    return ", ".join(map(user_code.describe, codes))


def _require_trusted(kind: str, stored: Sequence[str], trust_code: bool) -> None:
    """Refuse code that only the file names. `kind` is the flag and the argument that give it."""
    can_import = all(map(user_code.is_named, stored))
    if stored and not (trust_code and can_import):
        trusting = ", or let it import that with --trust-code" * can_import
        raise InputError(
            f"it needs the {kind} {_listed(stored)}, and a stored file imports no code by itself; "
            f"name the {kind} with --{kind}{trusting}. In Python, these are "
            f"load_policy's `{kind}` and `trust_code`"
        )


def _with_features(shape: Architecture, features: Sequence[Code], trust_code: bool) -> Architecture:
    if not shape.own_features:
        return shape
    by_name = {user_code.short_name(code): code for code in features}
    given = {own: by_name.get(user_code.short_name(own)) for own in shape.own_features}
    _require_trusted("features", [own for own in given if not given[own]], trust_code)
    return replace(shape, features=tuple(given.get(name) or name for name in shape.features))


def _with_network(shape: Architecture, network: Code, trust_code: bool) -> Architecture:
    if shape.is_built_in:
        if network is not None:
            raise InputError(f"its network is the built-in {shape.network!r}, so give none")
        return shape
    if network is None:
        _require_trusted("network", [shape.network], trust_code)
        return shape
    is_made = not (isinstance(network, str | type) or inspect.isfunction(network))
    stored = shape.network
    shape = replace(shape, network=network, options={} if is_made else shape.options)
    if stored.startswith("<") and "(" in stored:  # an instance, whose settings are not `options`
        given = user_code.describe(as_network(shape.network, shape.options).module)
        if given.partition(" #")[0] != stored.partition(" #")[0]:
            raise InputError(f"its network is {stored}, not {given}: pass an equal instance")
    return shape


def _require_sound(policy: Policy, shapes: bool = True) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy.variables)):
        raise InputError("some weights are not finite numbers")
    if not shapes:
        return
    if policy.architecture.network == "mlp" and not policy.sizes:
        raise InputError("an mlp policy needs `sizes`: the padded tasks and devices of its Env")
    tasks, devices = policy.sizes or (3, 2)
    traced = partial(_expected_shapes, policy.architecture, policy.wrappers, tasks, devices)
    found = {k: np.shape(v) for k, v in flatten_dict(policy.variables, sep="/").items()}
    if not (expected := traced()) or found == expected:
        return
    # A user's network may have more weights for the further tables of `Options`, or for the
    # `extras` of the problems that it was trained on. We cannot tell what those extras were.
    queue = int(policy.architecture.mode == "dispatch")
    others = traced(arrivals=True), traced(results=1), traced(queue=queue)
    if found in others or expected != traced(extras=True):
        return
    name = min(name for name in found | expected if found.get(name) != expected.get(name))
    raise InputError(
        f"the weights do not fit the network: {name} has the shape {found.get(name)}, "
        f"and the network's has {expected.get(name)}"
    )


@cache
def _expected_shapes(
    architecture: Architecture,
    wrappers: tuple[Code, ...],
    tasks: int,
    devices: int,
    arrivals: bool = False,
    results: int = 0,
    extras: bool = False,
    queue: int = 0,
) -> dict[str, tuple[int, ...]]:
    """The shape of each variable, by its path. Empty if the network fails on a made-up problem."""
    env = Env(tasks, devices, tasks, arrivals=arrivals, max_resources=results, max_results=results)
    seen, network = build_actor(architecture, replace(env, queue=queue), wrappers)

    def init(key: jax.Array, params: Params) -> Variables:
        step = seen.reset(key, params)[1]
        variables = network.init(key, network.graph(params), step.observation, step.action_mask)
        given = step.observation, step.action_mask, network.initial_carry(variables)
        logits = network.actor(variables, params)(*given).logits
        assert jnp.shape(logits) == (seen.num_actions,)
        return variables

    params = env.pack(Problem(["only"], [[1]], [], [], [], Platform.of(1)))
    params = params.replace(extras=jnp.zeros((tasks, 7)) if extras else None)
    try:
        variables = jax.eval_shape(init, jax.random.key(0), params)
    except Exception:  # a user's network may raise anything
        return {}
    return {name: leaf.shape for name, leaf in flatten_dict(variables, sep="/").items()}


def tied_sizes(
    architecture: Architecture, env: Env, wrappers: tuple[Code, ...] = ()
) -> tuple[int, int] | None:
    """The padded tasks and devices of `env`; or `None` if the network's weights fit any sizes."""
    sizes = env.max_tasks, env.max_devices
    if architecture.is_built_in:
        return sizes if architecture.network == "mlp" else None
    larger = _expected_shapes(architecture, wrappers, sizes[0] + 1, sizes[1] + 1)
    return None if _expected_shapes(architecture, wrappers, *sizes) == larger else sizes
