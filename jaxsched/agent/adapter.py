"""Any Flax module, Linen or NNX, as pure functions of its variables.

A module has `__call__(observation, mask)`. If it also has `encode(graph)`, that runs once an
episode, and its result is a third argument of `__call__`. The built-in networks come this way too.

An actor may have `with_summary`, which is called like it and gives `(logits, summary)`. A critic
that takes a `summary` argument then gets what the actor gave when it played.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from flax.core import unfreeze
from jax import Array

from jaxsched.agent.features.graph import Graph, graph_observation
from jaxsched.env.params import Params
from jaxsched.problem import InputError
from jaxsched.settings import user_code
from jaxsched.settings.user_code import takes

# Nested dicts of arrays: the weights under `params`, and statistics under any other name.
Variables = dict[str, Any]
_NOT_KEPT = "intermediates", "perturbations"


def statistics_of(variables: Variables) -> Variables:
    return {name: tree for name, tree in variables.items() if name != "params"}


@dataclass(frozen=True)
class Network:
    module: Any

    @property
    def has_encoder(self) -> bool:
        return hasattr(self.module, "encode")

    @property
    def gives_summary(self) -> bool:
        return hasattr(self.module, "with_summary")

    @property
    def takes_summary(self) -> bool:
        return takes(self.module.__call__, "summary")

    def graph(self, params: Params) -> Graph | None:
        return graph_observation(params) if self.has_encoder else None

    def init(self, key: Array, graph: Graph | None, *seen: Any) -> Variables:
        """Here and below, `seen` is the observation, the mask, and perhaps a summary."""
        raise NotImplementedError

    def run(
        self, variables: Variables, function: Callable[[Any, bool], Any], key: Array | None = None
    ) -> tuple[Any, Variables]:
        """`function(module, train)`, and the new statistics. A dropout `key` means training."""
        raise NotImplementedError

    def encode(self, variables: Variables, graph: Graph | None) -> Any:
        return self.run(variables, partial(_encode, graph=graph))[0]

    def step(self, variables: Variables, encoding: Any, *seen: Any) -> Array:
        """Logits or values, with no dropout and with the running statistics."""
        return self.run(variables, partial(_step, encoding=encoding, seen=seen))[0]

    def with_summary(self, variables: Variables, encoding: Any, *seen: Any) -> tuple[Array, Any]:
        step = partial(_step, encoding=encoding, seen=seen, method="with_summary")
        return self.run(variables, step)[0]

    def actor(self, variables: Variables, params: Params) -> Callable[[Any, Array], Array]:
        """`step` on one problem."""
        return partial(self.step, variables, self.encode(variables, self.graph(params)))

    def train(
        self, variables: Variables, key: Array, graph: Graph | None, *seen: Any
    ) -> tuple[Array, Variables]:
        """Both parts on a batch of one graph's decisions, and the new statistics."""
        return self.run(variables, partial(_whole, graph=graph, seen=seen), key)


class _Linen(Network):
    def init(self, key: Array, graph: Graph | None, *seen: Any) -> Variables:
        whole = partial(_whole, train=False, graph=graph, seen=seen)
        made = unfreeze(nn.init(whole, self.module)(key))
        return {name: tree for name, tree in made.items() if name not in _NOT_KEPT}

    def run(
        self, variables: Variables, function: Callable[[Any, bool], Any], key: Array | None = None
    ) -> tuple[Any, Variables]:
        train = key is not None
        mutable = [name for name in variables if train and name != "params"]
        apply = nn.apply(lambda module: function(module, train), self.module, mutable=mutable)
        result, statistics = apply(variables, rngs={"dropout": key} if train else None)
        return result, unfreeze(statistics)


@dataclass(frozen=True)
class _Nnx(Network):
    """`make(key)` gives a fresh module. `module` is one, for its structure."""

    make: Callable[[Array], Any]

    def init(self, key: Array, graph: Graph | None, *seen: Any) -> Variables:
        return _nnx_variables(self.make(key))

    def run(
        self, variables: Variables, function: Callable[[Any, bool], Any], key: Array | None = None
    ) -> tuple[Any, Variables]:
        from flax import nnx

        structure, state = nnx.split(self.module)
        given = {path: leaf for tree in variables.values() for path, leaf in tree.items()}
        leaves = []
        for nth, (path, variable) in enumerate(nnx.to_flat_state(state)):
            if isinstance(variable, nnx.RngKey):
                value = jax.random.fold_in(jax.random.key(0) if key is None else key, nth)
            elif isinstance(variable, nnx.RngCount):
                value = jax.numpy.uint32(0)
            else:
                value = given[_dotted(path)]
            leaves.append((path, jax.tree.map(lambda _, value=value: value, variable)))
        module = nnx.merge(structure, nnx.from_flat_state(leaves))
        module.eval() if key is None else module.train()
        result, after = function(module, key is not None), _nnx_variables(module)
        return result, {
            name: {k: after[name][k] for k in variables[name]}
            for name in variables
            if name != "params"
        }


def as_network(code: user_code.Code, options: Mapping[str, Any] | None = None) -> Network:
    """From a module, or from a class or function that makes one of `options`, or its name."""
    made, options = user_code.resolve(code), options or {}
    if isinstance(made, Network):
        return made
    if not isinstance(made, nn.Module) and not _is_nnx(made):
        if takes(getattr(made, "__init__", made) if isinstance(made, type) else made, "rngs"):
            from flax import nnx

            def make(key: Array) -> Any:
                return user_code.construct(code, dict(options or {}, rngs=nnx.Rngs(key)))

            return _Nnx(nnx.eval_shape(lambda: make(jax.random.key(0))), make)
        made, options = user_code.construct(code, options), {}
    if options:
        raise InputError(f"{user_code.describe(code)} is made already, and takes no options")
    if _is_nnx(made):
        return _Nnx(made, lambda _: made)
    if not isinstance(made, nn.Module):
        raise InputError(f"{user_code.describe(code)} gives no Flax module, but {made!r}")
    return _Linen(made)


def _is_nnx(module: Any) -> bool:
    # By name, because importing NNX takes a while and few need it.
    kinds = () if isinstance(module, type) else type(module).__mro__
    return any(kind.__module__.startswith("flax.nnx") for kind in kinds)


def _nnx_variables(module: Any) -> Variables:
    from flax import nnx

    found: Variables = {"params": {}}
    for path, variable in nnx.to_flat_state(nnx.state(module)):
        if not isinstance(variable, nnx.RngState | nnx.Intermediate):
            name = "params" if isinstance(variable, nnx.Param) else "batch_stats"
            (found.setdefault(name, {})[_dotted(path)],) = jax.tree.leaves(variable)
    return found


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _call(method: Any, train: bool, *arguments: Any, **optional: Any) -> Any:
    flags = optional | {
        "train": train,
        "training": train,
        "is_training": train,
        "deterministic": not train,
    }
    return method(*arguments, **{name: on for name, on in flags.items() if takes(method, name)})


def _encode(module: Any, train: bool, graph: Graph | None) -> Any:
    return _call(module.encode, train, graph) if hasattr(module, "encode") else None


def _step(
    module: Any, train: bool, encoding: Any, seen: tuple[Any, ...], method: str = "__call__"
) -> Any:
    arguments = *seen[:2], *[encoding] * hasattr(module, "encode")
    summary = {"summary": seen[2]} if len(seen) > 2 and seen[2] is not None else {}
    return _call(getattr(module, method), train, *arguments, **summary)


def _whole(module: Any, train: bool, graph: Graph | None, seen: tuple[Any, ...]) -> Array:
    return _step(module, train, _encode(module, train, graph), seen)
