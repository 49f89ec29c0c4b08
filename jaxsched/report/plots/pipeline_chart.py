"""The Gantt chart of a pipeline's plan, with a colour for each kind of step."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from jaxsched.problem.pipeline import STEP_KINDS, PipelinePlan
from jaxsched.report.plots.gantt_frame import Frame, render
from jaxsched.report.text.formatting import counted
from jaxsched.report.usage import Stays

KIND_COLOURS = "#8fb8de", "#9ccfa5", "#e6d38a"


def pipeline_chart(plan: PipelinePlan, kind: str) -> bytes:
    """A plan's Gantt chart, as the bytes of an "svg" or a "png"."""
    schedule = plan.schedule

    def draw() -> Figure:
        chart = _Chart(schedule.problem, Stays.of(schedule), schedule.start, schedule.makespan)
        chart.draw_rows()
        legend = chart.draw_bars(np.zeros(len(chart.stays.task), bool), "")
        facts = f"bubble {plan.outcome.bubble:.1%}, {counted(len(plan.stages), 'stage')}"
        return chart.finished("pipeline", f"{chart.length(plan.makespan)}, {facts}", legend)

    return render(schedule.problem, draw, kind)


class _Chart(Frame):
    def bar_colours(self) -> tuple[NDArray, list[Artist]]:
        kinds = self.stays.task * len(STEP_KINDS) // self.problem.num_tasks  # tasks go by kind
        named = zip(KIND_COLOURS, STEP_KINDS.items(), strict=True)
        legend: list[Artist] = [Patch(color=c, label=f"{k}: {name}") for c, (k, name) in named]
        return to_rgba_array(KIND_COLOURS)[kinds], legend
