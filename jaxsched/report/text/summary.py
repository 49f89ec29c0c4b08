"""A schedule in a few lines, for a terminal."""

from math import ceil

import numpy as np
from rich.console import Console, Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from jaxsched.problem import Schedule
from jaxsched.report.analysis import device_use
from jaxsched.report.contention import Contention
from jaxsched.report.text.explanation_text import chain_lines
from jaxsched.report.text.formatting import counted, note_lines, number, printable, shortened, sizes

MOST_DEVICE_ROWS = 32
WIDTH_IN_A_FILE = 120


def summary(
    title: str,
    schedule: Schedule,
    heft_makespan: float,
    seconds: float,
    contention: Contention | None = None,
) -> str:
    """Lines for standard output, in colour if that is a terminal. Names are never markup."""
    problem, console = schedule.problem, Console(force_jupyter=False)
    if not console.is_terminal:
        console.width = WIDTH_IN_A_FILE
    with console.capture() as body:
        console.print(
            Group(_figures(schedule, heft_makespan, seconds, contention), "", _use(schedule), "")
        )
    lines = [*body.get().splitlines(), *chain_lines(schedule, contention), *note_lines(problem)]
    indented = (f"  {line}".rstrip() for line in lines)
    return "\n".join([f"{printable(title)}: {sizes(problem, ', ')}", *indented])


def _figures(
    schedule: Schedule, heft_makespan: float, seconds: float, contention: Contention | None
) -> Table:
    makespan, bound = schedule.makespan, schedule.lower_bound
    how = f"by {printable(schedule.method)}, in {seconds:.2f} s"
    if schedule.compile_seconds >= 0.05:
        how += f", after {schedule.compile_seconds:.1f} s of compiling"
    rows = (
        ("makespan", number(makespan), how),
        *(contention.rows() if contention else ()),
        ("HEFT", number(heft_makespan), _against_heft(schedule, heft_makespan)),
        ("lower bound", number(bound), _against_bound(makespan, bound)),
    )
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column()
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _against_heft(schedule: Schedule, heft_makespan: float) -> str:
    if schedule.method == "heft":
        return ""
    ratio = schedule.makespan / heft_makespan if heft_makespan else 1.0
    if abs(ratio - 1) < 1e-9:
        return "this schedule ties with it"
    return f"this schedule is {abs(ratio - 1):.1%} {'shorter' if ratio < 1 else 'longer'}"


def _against_bound(makespan: float, bound: float) -> str:
    if makespan <= bound:
        return "this schedule is optimal"
    gap = ceil(1000 * (1 - bound / makespan) - 1e-9) / 1000  # rounded down, it would be untrue
    return f"no schedule is more than {gap:.1%} shorter"


def _use(schedule: Schedule) -> Table:
    """A row for each device, or for each class where there are too many."""
    platform, use = schedule.problem.platform, device_use(schedule)
    tasks = np.bincount(schedule.device, minlength=len(platform))
    names = [shortened(name, 32) for name in platform.names]
    if len(platform) > MOST_DEVICE_ROWS >= len(platform.class_names):
        counts = np.bincount(platform.class_index)
        use = np.bincount(platform.class_index, use) / counts
        tasks = np.bincount(platform.class_index[schedule.device], minlength=len(counts))
        classes = zip(platform.class_names, counts.tolist(), strict=True)
        names = [f"{shortened(name, 32)} ({counted(size, 'device')})" for name, size in classes]
    table = Table(box=None, pad_edge=False)
    table.add_column("device")
    table.add_column("tasks", justify="right")
    table.add_column("busy", justify="right")
    for name, count, share in zip(names, tasks, use, strict=True):
        bar = ProgressBar(1.0, share, width=24, complete_style="cyan", finished_style="cyan")
        table.add_row(Text(name), f"{count:,}", f"{share:.0%}", bar)
    return table
