from .graphs.jaxpr import from_jax
from .graphs.loading import FORMATS, load
from .graphs.python_objects import from_arrays, from_networkx
from .graphs.pytorch.module import from_torch
from .graphs.saving import dumps, save

__all__ = [
    "FORMATS",
    "dumps",
    "from_arrays",
    "from_jax",
    "from_networkx",
    "from_torch",
    "load",
    "save",
]
