"""Estimate an operation's time on a device class from three figures."""

import math
from collections.abc import Callable, Mapping, Sequence

from jaxsched.formats.graphs.parsed import AssumedLinks, Operation
from jaxsched.problem import InputError

DEVICE_LINKS = AssumedLinks(16e9, "16 GB/s (PCIe 3.0 x16)")

# FLOP/s, bytes/s and seconds a launch: round figures for a server socket and recent accelerators.
DEFAULT_ROOFLINES = {
    "cpu": {"flops": 5e11, "memory_bandwidth": 5e10, "overhead": 1e-6},
    "gpu": {"flops": 2e13, "memory_bandwidth": 1e12, "overhead": 5e-6},
    "tpu": {"flops": 1e14, "memory_bandwidth": 8e11, "overhead": 1e-5},
}


def einsum_flops(equation: str, operands: Sequence[Sequence[int]]) -> int:
    """The FLOPs of an equation such as `ij,jk->ik`, on operands of these shapes."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, operands, strict=True):
        batch = "9876543210"[10 - (len(shape) - len(term) + 3) :]
        for letter, size in zip(term.replace("...", batch), shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))  # a size of 1 is broadcast
    return len(terms) * math.prod(sizes.values())


class Roofline:
    """A class's own figures, with the defaults for any it lacks."""

    def __init__(self, name: str, traits: Mapping[str, float]) -> None:
        figures = {"overhead": 0.0, **DEFAULT_ROOFLINES.get(name.lower(), {}), **traits}
        if not {"flops", "memory_bandwidth"} <= figures.keys():
            raise InputError(
                f"device class {name!r} has no roofline: give its flops and memory_bandwidth "
                f"in a platform file, or use {', '.join(DEFAULT_ROOFLINES)}"
            )
        self.name, self.overhead = name, figures["overhead"]
        self.flops, self.memory_bandwidth = figures["flops"], figures["memory_bandwidth"]

    def seconds(self, operation: Operation) -> float:
        """The launch overhead, plus the longer of computing and of moving the bytes."""
        busy = max(operation.flops / self.flops, operation.bytes_moved / self.memory_bandwidth)
        return self.overhead + busy

    def __str__(self) -> str:
        rates = f"{self.flops / 1e12:g} TFLOP/s, {self.memory_bandwidth / 1e9:g} GB/s"
        return f"{self.name} {rates}, {self.overhead * 1e6:g} us a launch"


class Estimator:
    """Times operations, and keeps what the user must be told about those times."""

    def __init__(self, traits: Mapping[str, Mapping[str, float]]) -> None:
        self._traits = traits
        self._rooflines: dict[str, Roofline] = {}
        self._guessed: set[str] = set()

    def seconds(
        self, operation: Operation, name: str, measured: Callable[[str], float | None]
    ) -> float:
        """An operation's time on the class `name`.

        `measured` gives a kind's time, if it has one.
        """
        if (time := measured(operation.kind)) is not None:
            return time
        if operation.guessed:
            self._guessed.add(operation.kind)
        if operation.branches:  # each step is a launch, and has its own bottleneck
            return operation.rounds * max(
                sum(self.seconds(step, name, measured) for step in steps)
                for steps in operation.branches
            )
        if name not in self._rooflines:
            self._rooflines[name] = Roofline(name, self._traits.get(name.lower(), {}))
        return self._rooflines[name].seconds(operation)

    def notes(self, has_table: bool) -> list[str]:
        """What the user must know of the times so far. `has_table` if some were measured."""
        notes = []
        if self._rooflines:
            figures = "; ".join(map(str, self._rooflines.values()))
            which = "times not in the table" if has_table else "times"
            notes.append(f"{which} are roofline estimates in seconds: {figures}")
        if self._guessed:
            notes.append(
                f"the cost of {', '.join(sorted(self._guessed))} is not known, and may be far "
                "higher than estimated: give measured times (--times)"
            )
        return notes
