"""Training progress on standard error: a bar on a terminal, and a line a chunk elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from jaxsched.cli.output.messages import say

Rows = list[dict[str, float]]


@contextmanager
def training_progress(updates: int) -> Iterator[Callable[[Rows], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda rows: say(f"update {rows[-1]['update']}/{updates}  {_status(rows)}")
        return
    columns = (
        BarColumn(20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(*columns, console=console) as bar:
        task = bar.add_task("compiling", total=updates)
        yield lambda rows: bar.update(task, completed=rows[-1]["update"], description=_status(rows))


def _status(rows: Rows) -> str:
    best, speed = min(row["validation_ratio"] for row in rows), rows[-1].get("decisions_per_second")
    ratios = f"{rows[-1]['validation_ratio']:.3f} of HEFT (best {best:.3f})"
    return f"{ratios}  {speed:,.0f} decisions/s" if speed else ratios
