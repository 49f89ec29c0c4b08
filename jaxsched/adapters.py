"""An environment in the interface of another library, which is imported only when it is used.

Each function takes an `Env` or a wrapper of one, without `AutoReset`. `problems` is a `Problem`,
its `Params`, or a jittable `key -> params` that gives each episode a problem of its own.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from jaxsched.env.core import Environment
from jaxsched.env.wrappers.drawing import Problems
from jaxsched.problem import Problem

if TYPE_CHECKING:
    from jaxsched.env.adapters.gymnasium_env import GymnasiumEnv
    from jaxsched.env.adapters.gymnax_env import GymnaxEnv
    from jaxsched.env.adapters.jumanji_env import JumanjiEnv

__all__ = ["to_gymnasium", "to_gymnax", "to_jumanji"]


def to_gymnax(
    env: Environment, problems: Problem | Problems, *, step_values: Literal[5, 6] | None = None
) -> "GymnaxEnv":
    """A gymnax environment, which resets itself.

    `step` returns `step_values` values: 5 with `done`, or 6 with `terminated` and `truncated`.
    The default follows the installed gymnax.
    """
    return _adapter("gymnax").GymnaxEnv(env, problems, step_values)


def to_jumanji(env: Environment, problems: Problem | Problems) -> "JumanjiEnv":
    """A Jumanji environment, whose observation has an `action_mask`."""
    return _adapter("jumanji").JumanjiEnv(env, problems)


def to_gymnasium(env: Environment, problems: Problem | Problems) -> "GymnasiumEnv":
    """A Gymnasium environment, with `action_masks()`."""
    return _adapter("gymnasium").GymnasiumEnv(env, problems)


def _adapter(library: str) -> ModuleType:
    try:
        import_module(library)
    except ImportError as error:
        advice = f"pip install 'jaxsched[{library}]'"
        raise ImportError(f"to_{library} needs an extra: {advice} ({error})") from error
    return import_module(f"jaxsched.env.adapters.{library}_env")
