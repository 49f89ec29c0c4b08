"""Read task graphs from files and from Python objects, and write them."""

from jaxsched.formats.graphs.jaxpr import from_jax
from jaxsched.formats.graphs.loading import FORMATS, load
from jaxsched.formats.graphs.python_objects import from_arrays, from_networkx
from jaxsched.formats.graphs.pytorch.module import from_torch
from jaxsched.formats.graphs.saving import dumps, save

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
