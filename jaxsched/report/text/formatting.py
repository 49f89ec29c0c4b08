"""Names and numbers as people read them."""

from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len

from jaxsched.problem import Problem
from jaxsched.problem.errors import counted as counted
from jaxsched.problem.resources import IN_BYTES
from jaxsched.problem.slack import stamp


def printable(text: str) -> str:
    """The text with its control characters spelt out: they steer a terminal, and break XML."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(name: str, length: int) -> str:
    """A printable name that keeps its end, which is where generated names differ."""
    name = printable(name)
    head = (length - 1) // 2
    return name if len(name) <= length else f"{name[:head]}…{name[head + 1 - length :]}"


def number(value: float) -> str:
    """A number to six significant digits, with an exponent only at the extremes."""
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.6g}"
    if abs(value) >= 1e5:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=6, fractional=False, trim="-")


def short_amount(resource: str, amount: float, capacity: float = 0.0) -> str:
    """Memory or disk in a unit that suits it, and any other amount as a number.

    A small number may be in the user's own unit, so it gets one only if its `capacity` does.
    """
    if resource in IN_BYTES and max(amount, capacity) >= 1e6:
        for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)):
            if amount >= size:
                return f"{amount / size:.4g} {unit}"
    return number(amount)


def sizes(problem: Problem, separator: str) -> str:
    """The counts, as in `10 tasks, 15 edges, 3 devices`, with `separator` between them."""
    counts = {"task": problem.num_tasks, "edge": problem.num_edges, "device": problem.num_devices}
    return separator.join(counted(count, noun) for noun, count in counts.items())


def note_lines(problem: Problem) -> list[str]:
    """A printable line for each of the notes that reading the problem left."""
    return [f"note: {printable(note)}" for note in problem.notes]


def measure_name(objective: str, origin: float) -> str:
    """What a table calls an objective. A makespan less its `origin` is the elapsed time."""
    return "elapsed" if origin and objective == "makespan" else objective.replace("-", " ")


def origin_lines(origin: float) -> list[str]:
    """What to say beside times that are not on the file's clock."""
    return [f"Times count from the first arrival, at {stamp(origin)}."] if origin else []


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Lines of columns. `sides` has `<` for each that is flush left, and `>` for the others."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if side == "<" else space + cell

    return ["  ".join(map(padded, row, widths, sides)).rstrip() for row in rows]
