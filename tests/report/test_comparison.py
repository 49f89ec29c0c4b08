"""Statistics against SciPy's."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from jaxsched.report.comparison import Comparison
from jaxsched.report.plots.comparison_chart import comparison_chart


def sample(seed, *shape):
    return np.random.default_rng(seed).lognormal(3, 0.2, shape)


def test_one_problem_gives_the_textbook_figures():
    a, b = sample(0, 1, 1, 50), sample(1, 1, 1, 50)
    b[..., :5] = a[..., :5]
    figures = Comparison(["p"], np.array([20.0]), {"a": a, "b": b}).summary()["methods"]["a"]
    a, b, duel = a.ravel(), b.ravel(), figures["against"]["b"]
    assert figures["mean_makespan"] == pytest.approx(a.mean())
    assert figures["ratio_to_heft"] == pytest.approx(a.mean() / 20)
    assert figures["p95_makespan"] == pytest.approx(np.quantile(a, 0.95))
    assert figures["confidence_interval"] == pytest.approx(
        stats.t.interval(0.95, 49, a.mean(), stats.sem(a))
    )
    assert (duel["wins"], duel["losses"], duel["ties"]) == ((a < b).sum(), (a > b).sum(), 5)
    assert (duel["test"], duel["p_value"]) == (
        "paired",
        pytest.approx(stats.ttest_rel(a, b).pvalue),
    )


def test_training_seeds_are_compared_by_welchs_test():
    a, b = sample(0, 3, 2, 10), sample(1, 5, 2, 10) * 1.05
    summary = Comparison(["p", "q"], np.ones(2), {"a": a, "b": b}).summary()
    duel = summary["methods"]["a"]["against"]["b"]
    expected = stats.ttest_ind(a.mean(axis=(1, 2)), b.mean(axis=(1, 2)), equal_var=False)
    assert (duel["test"], duel["p_value"]) == ("welch", pytest.approx(expected.pvalue))


def test_pooled_seeds_do_not_hide_the_error_of_their_shared_draws():
    rng, false_alarms, misses = np.random.default_rng(0), 0, 0
    for _ in range(100):
        pool = rng.normal(10, 1, (1, 1, 50)) + rng.normal(0, 0.01, (5, 1, 1))
        makespans = {"pool": pool, "other": rng.normal(10, 1, (1, 1, 50))}
        figures = Comparison(["p"], np.ones(1), makespans).summary()["methods"]["pool"]
        low, high = figures["confidence_interval"]
        false_alarms += figures["against"]["other"]["p_value"] < 0.05
        misses += not low < 10 < high
    assert max(false_alarms, misses) <= 10


def test_incomplete_draws_lose_and_are_left_out_for_all():
    a, b = np.array([[[1.0, np.inf, 3.0]]]), np.array([[[2.0, 100.0, 2.0]]])
    comparison = Comparison(["p"], np.ones(1), {"a": a, "b": b})
    methods = comparison.summary()["methods"]
    assert [methods[name]["mean_makespan"] for name in "ab"] == [2, 2]
    assert (methods["a"]["incomplete"], methods["a"]["against"]["b"]["losses"]) == (1, 2)
    assert "leave out 1 draw" in str(comparison)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.inf, 0.0, 2.0])
def test_figures_that_are_not_defined_stay_valid_json(value):
    makespans = dict.fromkeys(("<a>$x$", "b"), np.full((1, 1, 1), value))
    comparison = Comparison(["p"], np.array([min(value, 1)]), makespans)
    assert json.loads(json.dumps(comparison.summary(), allow_nan=False))["draws"] == 1
    assert "<a>$x$" in str(comparison)
    assert "<a>$x$" in ElementTree.fromstring(comparison_chart(comparison, "svg", "t")).itertext()


def test_the_chart_and_the_table_show_the_same_95th_percentile(monkeypatch):
    """Each problem's own is 0.95 above its least draw. Pooled, it would be 3.9."""
    draws = np.linspace(0, 1, 101) + np.array([[[1.0], [3.0]]])
    comparison = Comparison(["p", "q"], np.ones(2), {"a": draws})
    monkeypatch.setattr("jaxsched.report.plots.canvas.render", lambda draw, *_: draw())
    whisker = comparison_chart(comparison, "svg", "t").axes[0].lines[0].get_xdata()
    assert list(whisker) == pytest.approx([2.05, 2.95])
    assert comparison.summary()["methods"]["a"]["p95_makespan"] == pytest.approx(2.95)
