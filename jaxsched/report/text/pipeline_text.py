"""A pipeline's plan in a few lines, beside the known schedules."""

from itertools import accumulate
from math import inf

from jaxsched.problem.pipeline import Outcome, PipelinePlan
from jaxsched.problem.resources import MEMORY
from jaxsched.report.analysis import device_use
from jaxsched.report.text.formatting import aligned, counted, number, printable, short_amount


def pipeline_summary(title: str, plan: PipelinePlan) -> str:
    """The makespan, bubble and peak memory of the plan and its baselines, then each device."""
    pipeline, count = plan.pipeline, plan.pipeline.microbatches
    sizes = f"{counted(len(pipeline.layers), 'layer')}, {counted(len(pipeline.devices), 'device')}"
    rows = [
        ("", "makespan", "bubble", "peak memory", ""),
        _row("this plan", plan.outcome, counted(len(plan.stages), "stage")),
    ]
    for name, outcome in plan.baselines.items():
        longer = f"{outcome.makespan / plan.makespan - 1:z.1%} longer"
        label = "zero-bubble (ZB-H1)" if name == "ZB-H1" else name
        rows.append(_row(label, outcome, longer if outcome.fits else "does not fit"))
    lines = [*aligned(rows, "<>>><"), "", *aligned(_devices(plan), ">>>><")]
    heading = f"{printable(title)}: {sizes}, {count:,} microbatch{'es' * (count > 1)}"
    return "\n".join([heading, *(f"  {line}".rstrip() for line in lines)])


def _row(name: str, outcome: Outcome, remark: str) -> tuple[str, ...]:
    peak = short_amount(MEMORY, max(outcome.peaks))
    return name, number(outcome.makespan), f"{outcome.bubble:.1%}", peak, remark


def _devices(plan: PipelinePlan) -> list[tuple[str, ...]]:
    runs: list[list[str]] = [[] for _ in plan.order]
    ends = accumulate(stage.layers for stage in plan.stages)
    for (layers, j), end in zip(plan.stages, ends, strict=True):
        runs[j].append(f"{end - layers}-{end - 1}" if layers > 1 else f"{end - 1}")
    rows: list[tuple[str, ...]] = [("device", "busy", "peak memory", "of", "layers of its stages")]
    for j, busy in enumerate(device_use(plan.schedule)):
        memory = plan.outcome.peaks[j], plan.pipeline.devices[j].memory
        amounts = (short_amount(MEMORY, x) if x < inf else "no limit" for x in memory)
        rows.append((f"{j}", f"{busy:.0%}", *amounts, ", ".join(runs[j]) or "none"))
    return rows
