from itertools import pairwise

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import jaxsched
from jaxsched.report.plots import canvas
from jaxsched.report.plots.curves import save_learning_curve
from jaxsched.report.plots.gantt import gantt_chart
from jaxsched.report.plots.sweep_curves import Entry, save_sweep_curves


def rows(updates):
    row = {"validation_ratio": 1.0, "decisions": 1, "seconds": 1}
    return [row | {"update": update} for update in (0, updates)]


def gantt(_):
    problem = jaxsched.from_arrays([8.5e11], [], devices={"a device class with a long name": 1})
    gantt_chart(jaxsched.schedule(problem, "heft"), "svg")


def curve(path):
    save_learning_curve(rows(80_000), path)


def sweep(path):
    values = [
        dict.fromkeys("abcdef", name) for name in ("inverse_time", "constant", "cosine", "linear")
    ]
    save_sweep_curves([Entry(one, [rows(10)], 1.0, True) for one in values], path)


@pytest.mark.parametrize("draw", [gantt, curve, sweep])
def test_no_two_tick_labels_touch(draw, tmp_path, monkeypatch):
    shown = []

    def measure(figure, *_, **__):
        FigureCanvasAgg(figure).draw()
        for axes in figure.axes:
            low, high = axes.get_xlim()
            labels = [t for t in axes.get_xticklabels() if low <= t.get_position()[0] <= high]
            shown.append([label.get_window_extent() for label in labels])

    monkeypatch.setattr(canvas.Figure, "savefig", measure)
    draw(tmp_path / "picture.png")
    assert max(map(len, shown)) >= 2
    assert all(a.x1 < b.x0 for boxes in shown for a, b in pairwise(boxes))
