"""Count what a compiled program will do, from the text of its optimised HLO."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# These only name or regroup memory, or are one half of a copy that runs beside the kernels.
NOT_KERNELS = re.compile(
    r"parameter|constant|bitcast|tuple|get-tuple-element|opt-barrier|after-all|partition-id"
    r"|(copy|slice|async)-(start|done)"
)
OPERATION = re.compile(r" = .*? ([a-z][a-z0-9-]*)\(")
CALLED = re.compile(r"(?:body|condition|to_apply|_computations?)=(\{.*?\}|%[\w.-]+)")
PASSES = re.compile(r"known_trip_count\W+n\W+(\d+)")


class Counts(NamedTuple):
    """Each loop's body counts once, and so does each side of a branch.

    Attributes:
        kernels: operations that the device runs one after another.
        host_reads: branches and loops of unknown length. At each, a GPU's host waits for a value.
        loops: each loop's passes, or 0 if unknown, and its kernels apart from inner loops.
    """

    kernels: int
    host_reads: int
    loops: list[tuple[int, int]]


def count(hlo: str) -> Counts:
    bodies = dict(_computations(hlo))
    loops: list[tuple[int, int]] = []
    branches = 0

    def kernels_in(name: str) -> int:
        nonlocal branches
        total = 0
        for line in bodies[name]:
            operation = OPERATION.search(line)[1]
            if operation not in ("while", "conditional", "call"):
                total += not NOT_KERNELS.fullmatch(operation)
                continue
            called = re.findall(r"%([\w.-]+)", " ".join(CALLED.findall(line)))
            inside = sum(map(kernels_in, called))
            if operation == "while":
                passes = PASSES.search(line)
                loops.append((int(passes[1]) if passes else 0, inside))
            else:
                branches += operation == "conditional"
                total += inside
        return total

    kernels = kernels_in("ENTRY") + sum(inside for _, inside in loops)
    return Counts(kernels, branches + sum(not passes for passes, _ in loops), loops)


def _computations(hlo: str) -> Iterator[tuple[str, list[str]]]:
    for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S):
        lines = [line for line in body.splitlines() if re.match(r"\s+(ROOT )?%\S+ = ", line)]
        yield "ENTRY" if entry else name, lines
