"""PyTorch's pipelines: measuring layers for a spec, and running a plan."""

from importlib import import_module
from typing import Any

from jaxsched.problem import InputError


def import_torch() -> Any:
    """The module `torch`, which is an extra."""
    try:
        return import_module("torch")
    except ImportError:
        raise InputError("this needs PyTorch: pip install 'jaxsched[torch]'") from None


def as_tuple(values: Any) -> tuple[Any, ...]:
    """What a layer returned, as the next layer's arguments."""
    return tuple(values) if isinstance(values, tuple | list) else (values,)
