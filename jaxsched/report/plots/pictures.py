"""The pictures that notebooks show."""

from jaxsched.problem import Problem, Schedule, Trace
from jaxsched.problem.pipeline import PipelinePlan
from jaxsched.report.device_curve import DeviceCurve
from jaxsched.report.plots.dag import graph_picture
from jaxsched.report.plots.device_chart import device_chart
from jaxsched.report.plots.gantt import gantt_chart
from jaxsched.report.plots.pipeline_chart import pipeline_chart
from jaxsched.report.plots.trace_chart import trace_chart


def svg(shown: object) -> str:
    """A `Problem`'s graph, or the chart of anything else that is `Pictured`, as SVG text."""
    if isinstance(shown, Schedule):
        return gantt_chart(shown, "svg").decode()
    if isinstance(shown, Trace):
        return trace_chart(shown, "svg").decode()
    if isinstance(shown, DeviceCurve):
        return device_chart(shown, "svg", "").decode()
    if isinstance(shown, PipelinePlan):
        return pipeline_chart(shown, "svg").decode()
    assert isinstance(shown, Problem)
    return graph_picture(shown, "svg").decode()
