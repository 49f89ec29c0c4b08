"""A schedule in a few lines, for a terminal."""

from math import ceil

import numpy as np
from rich.console import Console, Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from jaxsched.problem import Schedule
from jaxsched.problem.slack import stamp
from jaxsched.report.analysis import device_use, shows_mean_completion
from jaxsched.report.contention import Contention
from jaxsched.report.text.explanation_text import chain_lines
from jaxsched.report.text.formatting import (
    counted,
    note_lines,
    number,
    printable,
    short_amount,
    shortened,
    sizes,
)
from jaxsched.report.text.peaks import peak_lines
from jaxsched.report.usage import Use, fullest, use_in

MOST_DEVICE_ROWS = 32
WIDTH_IN_A_FILE = 120


def summary(
    title: str,
    schedule: Schedule,
    heft_cost: float,
    seconds: float,
    contention: Contention | None = None,
) -> str:
    """Lines for standard output, in colour if that is a terminal. Names are never markup.

    `heft_cost` is HEFT's value of the schedule's objective.
    """
    problem, console = schedule.problem, Console(force_jupyter=False)
    if not console.is_terminal:
        console.width = WIDTH_IN_A_FILE
    with console.capture() as body:
        console.print(
            Group(_figures(schedule, heft_cost, seconds, contention), "", _use(schedule), "")
        )
        if by_resource := use_in(schedule):
            console.print(Group(_resources(by_resource, problem.platform.names), ""))
    lines = [*body.get().splitlines(), *peak_lines(by_resource, problem.platform.names)]
    lines += [*chain_lines(schedule, contention), *note_lines(problem)]
    indented = (f"  {line}".rstrip() for line in lines)
    return "\n".join([f"{printable(title)}: {sizes(problem, ', ')}", *indented])


def _figures(
    schedule: Schedule, heft_cost: float, seconds: float, contention: Contention | None
) -> Table:
    """The objective comes first, with what it is measured against."""
    cost, bound = schedule.cost(), schedule.cost_bound
    origin = schedule.problem.origin_of(schedule.objective)
    how = f"by {printable(schedule.method)}, in {seconds:.2f} s"
    if schedule.compile_seconds >= 0.05:
        how += f", after {schedule.compile_seconds:.1f} s of compiling"
    rows = [
        (schedule.objective.replace("-", " "), number(cost), how),
        *(contention.rows() if contention else ()),
        ("HEFT", number(heft_cost - origin), _against_heft(schedule, heft_cost - origin)),
        ("lower bound", number(bound - origin), _against_bound(schedule, bound - origin)),
    ]
    if origin:
        remark = f"since the first arrival, at {stamp(origin)}; so are the figures below"
        rows.insert(1, ("elapsed", number(schedule.elapsed()), remark))
    if shows_mean_completion(schedule):
        jobs = counted(len(schedule.problem.jobs), "job")
        if schedule.objective == "makespan":
            rows.append(("mean completion", number(schedule.mean_completion), f"of {jobs}"))
        else:
            rows.append(("makespan", number(schedule.makespan), f"when the last of {jobs} ends"))
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column()
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _against_heft(schedule: Schedule, heft_elapsed: float) -> str:
    if schedule.method == "heft":
        return ""
    ratio = schedule.elapsed() / heft_elapsed if heft_elapsed else 1.0
    if abs(ratio - 1) < 1e-9 or abs(schedule.elapsed() - heft_elapsed) <= schedule.clock_error:
        return "this schedule ties with it"
    return f"this schedule is {abs(ratio - 1):.1%} {'shorter' if ratio < 1 else 'longer'}"


def _against_bound(schedule: Schedule, least_elapsed: float) -> str:
    if (elapsed := schedule.elapsed()) <= least_elapsed:
        return "this schedule is optimal"
    share = 1 - (least_elapsed + 2 * schedule.clock_error) / elapsed
    gap = ceil(1000 * max(share, 1e-9) - 1e-9) / 1000  # rounded down, it would be untrue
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
        table.add_row(Text(name), f"{count:,}", f"{share:.0%}", _bar(share))
    return table


def _resources(by_resource: dict[str, dict[int, Use]], names: tuple[str, ...]) -> Table:
    """A row for each resource and device. Of too many devices, the fullest is shown."""
    table = Table("resource", "device", box=None, pad_edge=False)
    for heading in ("capacity", "peak", "kept", "mean use"):
        table.add_column(heading, justify="right")
    few = sum(map(len, by_resource.values())) <= MOST_DEVICE_ROWS // 2
    for resource, uses in by_resource.items():
        for j in uses if few else [fullest(uses)]:
            use, name = uses[j], shortened(names[j], 32)
            if not few and len(uses) > 1:
                name += f" (the fullest of {len(uses)})"
            amounts = (
                short_amount(resource, a, use.capacity) for a in (use.capacity, use.peak, use.kept)
            )
            share, label = use.mean / (use.capacity or 1), Text(shortened(resource, 24))
            table.add_row(label, Text(name), *amounts, f"{share:.0%}", _bar(share))
    return table


def _bar(share: float) -> ProgressBar:
    return ProgressBar(1.0, share, width=24, complete_style="cyan", finished_style="cyan")
