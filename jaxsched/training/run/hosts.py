"""Several processes that train as one. The first does all reading, writing and deciding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jax.experimental import multihost_utils

from jaxsched.problem import InputError


class TrainingError(RuntimeError):
    """A run could not go on. Its folder holds the last good state."""


class DivergedError(TrainingError):
    """The loss or the weights stopped being finite."""


_PASSED_ON = DivergedError, TrainingError, InputError


def is_first() -> bool:
    return jax.process_index() == 0


@contextmanager
def same_programs() -> Iterator[None]:
    """Keep Python's call stack out of compiled programs, while there are several hosts.

    The first host's stack differs from the others'. JAX 0.12 then takes the programs for
    different ones, and their CPU collectives wait for each other for ever.
    """
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0 if jax.process_count() > 1 else before)
    try:
        yield
    finally:
        jax.config.update(option, before)


def on_any(condition: bool) -> bool:
    if jax.process_count() == 1:
        return condition
    return bool(multihost_utils.process_allgather(np.int32(condition)).any())


def from_first(work: Callable[[], Any]) -> Any:
    """Run `work` on the first host. Every host gets its result, or raises its error.

    The result is made of dicts, lists, text, numbers and NumPy arrays.
    """
    if jax.process_count() == 1:
        return work()
    if not is_first():
        answer = msgpack_restore(_broadcast(b""))
        if "error" in answer:
            kinds = {kind.__name__: kind for kind in _PASSED_ON}
            raise kinds[answer["kind"]](answer["error"])
        return answer["result"]
    try:
        result = work()
    except Exception as error:  # or the others would wait for ever
        kind = next((kind for kind in _PASSED_ON if isinstance(error, kind)), TrainingError)
        _broadcast(msgpack_serialize({"kind": kind.__name__, "error": str(error)}))
        raise
    _broadcast(msgpack_serialize({"result": result}))
    return result


@same_programs()
def _broadcast(content: bytes) -> bytes:
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    room = max(1024, 1 << size.bit_length())  # each size is a compilation
    words = np.frombuffer(content.ljust(room, b"\0"), np.uint32)
    return np.asarray(multihost_utils.broadcast_one_to_all(words)).tobytes()[:size]
