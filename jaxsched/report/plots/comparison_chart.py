"""A comparison of methods, as a box for each."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxsched.report.comparison import Comparison
from jaxsched.report.plots import canvas
from jaxsched.report.text.comparison_table import extent
from jaxsched.report.text.formatting import shortened

WIDTH, ROW, ABOVE, BELOW = 560, 26, 50, 62


def comparison_chart(comparison: Comparison, kind: str, title: str, rules: str = "") -> bytes:
    """Each method's costs over HEFT's, as the bytes of an "svg" or a "png".

    `rules` is added to the line under the title.
    """
    names = [title, *comparison.makespans, *comparison.exact]
    return canvas.render(lambda: _draw(comparison, title, rules), kind, names)


def _draw(comparison: Comparison, title: str, rules: str) -> Figure:
    summary = comparison.summary()
    labels = [shortened(name, 32) for name in summary["methods"]]
    left, height = 24 + max(canvas.text_width(label, 9) for label in labels), ROW * len(labels)
    figure = canvas.blank_figure(WIDTH, ABOVE + height + BELOW)
    axes = canvas.place_axes(figure, left, BELOW, WIDTH - left - 52, height)
    for row, (name, figures) in enumerate(summary["methods"].items()):
        if (mean := figures["ratio_to_heft"]) is None:
            continue
        if name in comparison.makespans:
            low, *box, high = comparison.relative_percentiles(name, (5, 25, 75, 95))
            axes.plot([low, high], [row, row], color=canvas.FAINT_INK, linewidth=1, zorder=1)
            axes.barh(row, box[1] - box[0], 0.55, box[0], color=canvas.class_colour(0), zorder=2)
            if None not in (interval := figures["ratio_confidence_interval"]):
                axes.plot(interval, [row, row], color=canvas.ACCENT, linewidth=2.5, zorder=3)
        axes.plot(mean, row, "o", color=canvas.ACCENT, markersize=4, zorder=4)
        axes.text(1.02, row, f"{mean:.3f}", va="center", transform=axes.get_yaxis_transform())
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(labels)), labels, color=canvas.INK)
    axes.set(
        ylim=(len(labels) - 0.5, -0.5),
        xlabel=f"{comparison.objective.replace('-', ' ')} over HEFT's plan at mean times",
    )
    axes.grid(axis="x")
    legend = [
        Line2D([], [], color=canvas.ACCENT, marker="o", markersize=4, label="mean, 95% interval"),
        Patch(color=canvas.class_colour(0), label="middle half"),
        Line2D([], [], color=canvas.FAINT_INK, linewidth=1, label="5th to 95th percentile"),
    ]
    canvas.add_heading(figure, title, extent(summary) + rules, legend)
    return figure
