import io

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import jaxsched
from jaxsched.problem import Attempt, Outage, Slowdown, Trace
from jaxsched.report.plots.canvas import ACCENT
from jaxsched.report.plots.trace_chart import DOWN_COLOUR, SLOWED_COLOUR
from tests.report.plots.test_pictures import texts
from tests.traces import CPU0, hand_trace


def test_the_chart_names_what_it_shows():
    shown = texts(hand_trace()._repr_svg_())
    assert {*"abcde", "aborted", "waiting for data", "down", "slowed", "3x slower"} <= shown
    assert any(text.startswith("makespan 15  ·  2 aborted attempts") for text in shown)


def test_aborts_outages_and_slowdowns_are_to_scale(tmp_path):
    jaxsched.save_trace(hand_trace(), tmp_path / "run.png")
    pixels = imread(io.BytesIO((tmp_path / "run.png").read_bytes()))[..., :3]

    def columns(colour):
        """Those where it fills the height of a bar's margin; the legend is cut off."""
        matches = (np.abs(pixels[:-60] - to_rgb(colour)) < 0.005).all(axis=2)
        return np.flatnonzero(matches.sum(axis=0) > 10)

    slowed = columns(SLOWED_COLOUR)  # from 4 to the end
    unit = (slowed[-1] - slowed[0]) / (15.075 - 4)
    down, aborted = (4 + (columns(c) - slowed[0]) / unit for c in (DOWN_COLOUR, ACCENT))
    assert (down[0], len(down) / unit) == pytest.approx((5, 15.075 - 5 - 0.2), abs=0.05)
    assert (aborted[0], aborted[aborted < 6][-1]) == pytest.approx((3.5, 5), abs=0.05)


def test_a_run_that_never_began_is_drawn():
    trace = Trace(hand_trace().problem, [], [Outage(CPU0, 0)], complete=False)
    assert any(text.startswith("incomplete, 0 tasks done") for text in texts(trace._repr_svg_()))


def test_names_stay_text_and_events_after_the_end_are_left_out(odd_names):
    plan = odd_names
    attempts = list(
        map(Attempt, range(6), plan.device, plan.start, plan.start, plan.finish, [1] * 6)
    )
    shown = texts(Trace(plan.problem, attempts, [Outage(0, 9)], [Slowdown(1, 9, 2)])._repr_svg_())
    assert set(plan.problem.ids) <= shown and not {"aborted", "down", "slowed"} & shown
