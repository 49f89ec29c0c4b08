"""The predicted and the measured Gantt chart, in a terminal."""

from string import ascii_lowercase

import numpy as np

from jaxsched.report.text.formatting import printable
from jaxsched.runtime.comparison import Comparison
from jaxsched.runtime.graph.tasks import kind_of

COLUMNS, MOST_ROWS, IDLE = 68, 16, "."


def text_chart(comparison: Comparison) -> str:
    """A row a device. Each column shows the kind of kernel that fills most of it."""
    problem = comparison.predicted.problem
    letters: dict[str, str] = {}
    for kind in dict.fromkeys(map(kind_of, problem.ids)):
        unused = (c for c in kind + ascii_lowercase if c.isalpha() and c not in letters.values())
        letters[kind] = next(unused, "#")
    end = max(comparison.predicted.makespan, comparison.run.seconds)
    edges, symbols = np.linspace(0, end, COLUMNS + 1), [IDLE, *letters.values()]
    names, lines = problem.platform.names[:MOST_ROWS], []
    for label, events in comparison.timelines.items():
        filled = np.zeros((problem.num_devices, len(symbols), COLUMNS))
        for event in events:
            if event.kind == "kernel":
                symbol = symbols.index(letters[kind_of(event.name)])
                filled[event.device, symbol] += np.diff(edges.clip(event.start, event.finish))
        busy = filled.sum(axis=1) >= end / COLUMNS / 2
        lines.append(label)
        for name, row in zip(names, np.where(busy, filled.argmax(axis=1), 0), strict=False):
            lines.append(f"  {name:6} {''.join(symbols[index] for index in row)}")
        if hidden := problem.num_devices - len(names):
            lines.append(f"  and {hidden} more")
    legend = "  ".join(f"{letter} {printable(kind)}" for kind, letter in letters.items())
    return "\n".join([*lines, f"{'':9}{legend}  {IDLE} idle"])
