"""Several processes that work as one, and end together if one of them fails."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from jaxsched.problem import InputError


class TrainingError(RuntimeError):
    """A run could not go on. Its folder holds the last good state."""


class DivergedError(TrainingError):
    """The loss or the weights stopped being finite."""


_PASSED_ON = DivergedError, TrainingError, InputError
T = TypeVar("T")


def is_first() -> bool:
    return jax.process_index() == 0


@contextmanager
def same_programs() -> Iterator[None]:
    """While there are several hosts, have all of them compile the same programs.

    The first host's Python call stack differs from the others'. JAX 0.12 then takes the programs
    for different ones, and their CPU collectives wait for each other for ever.

    GPU hosts share out the autotuning of a program, and each waits for the others' results. A host
    that finds the program in its cache sends none, and only the first host writes to its cache.
    """
    wanted: dict[str, Any] = {}
    if jax.process_count() > 1:
        wanted["jax_traceback_in_locations_limit"] = 0
        if jax.default_backend() == "gpu":
            wanted["jax_enable_compilation_cache"] = False
    before = {name: jax.config.values[name] for name in wanted}
    _set_options(wanted)
    try:
        yield
    finally:
        _set_options(before)


def _set_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    if "jax_enable_compilation_cache" in options:
        compilation_cache.reset_cache()  # or JAX would go by what it read first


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
            raise _unpacked(answer)
        return answer["result"]
    try:
        result = work()
    except Exception as error:  # or the others would wait for ever
        _broadcast(msgpack_serialize(_packed(error)))
        raise
    _broadcast(msgpack_serialize({"result": result}))
    return result


class Hosts(NamedTuple):
    """Hosts that each have work of their own, as in a sweep. They make the same calls in turn."""

    own: int = 0
    size: int = 1

    @classmethod
    def joined(cls) -> "Hosts":
        return cls(jax.process_index(), jax.process_count())

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.own :: self.size]

    def gather(self, value: Any) -> list[Any]:
        """Each host's value, which must suit JSON."""
        if self.size == 1:
            return [value]
        answers = _gather({"value": value})
        for host, answer in enumerate(answers):
            if "error" in answer:
                raise _unpacked(answer, f"host {host}: ") from _Told()
        return [answer["value"] for answer in answers]

    def first(self, work: Callable[[], Any]) -> Any:
        """The result of `work`, which only the first host does."""
        return self.gather(None if self.own else work())[0]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error on any host is raised on the others, by their next `gather`."""
        if self.size == 1:
            yield
            return
        with same_programs():
            try:
                yield
            except Exception as error:
                if not isinstance(error.__cause__, _Told):
                    _gather(_packed(error))
                raise
            self.gather(None)


class _Told(Exception):
    """The cause of an error that all hosts have."""


def _packed(error: Exception) -> dict[str, str]:
    kind = next((kind for kind in _PASSED_ON if isinstance(error, kind)), TrainingError)
    return {"kind": kind.__name__, "error": str(error)}


def _unpacked(answer: dict[str, str], prefix: str = "") -> Exception:
    kinds = {kind.__name__: kind for kind in _PASSED_ON}
    return kinds[answer["kind"]](prefix + answer["error"])


def _gather(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = json.dumps(message).encode()
    sizes = multihost_utils.process_allgather(np.int32(len(content)))
    rows = multihost_utils.process_allgather(_words(content, int(sizes.max())))
    return [json.loads(row.tobytes()[:size]) for row, size in zip(rows, sizes, strict=True)]


@same_programs()
def _broadcast(content: bytes) -> bytes:
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    return np.asarray(multihost_utils.broadcast_one_to_all(_words(content, size))).tobytes()[:size]


def _words(content: bytes, size: int) -> np.ndarray:
    room = max(1024, 1 << size.bit_length())  # each size is a compilation
    return np.frombuffer(content.ljust(room, b"\0"), np.uint32)
