"""Adding a constant to all releases changes no ratio, test, gain, gap, share or verdict."""

import json
import re
from itertools import zip_longest

import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, Noise, Platform, Problem, check, device_curve, explain
from jaxsched.report.analysis import device_use
from jaxsched.report.contention import Contention
from jaxsched.report.perfetto import perfetto_trace
from jaxsched.report.plots.gantt import gantt_chart
from jaxsched.report.plots.trace_chart import trace_chart
from jaxsched.report.text.explanation_text import estimate_lines, why_lines
from jaxsched.report.text.summary import summary
from tests.resource_problems import independent, resource_problem

EPOCH = 1.8e9
pytestmark = pytest.mark.filterwarnings("ignore:a plan knows each job")


def shifted(problem, shift=EPOCH):
    """A release of 0 on a task that needs another means that it has none, so that stays."""
    stated = (problem.release > 0) | (problem.depth == 0)
    return problem.replace(release=problem.release + shift * stated)


def pairs(seeds):
    """Problems with resources, keeps, jobs and times in tenths, each with a shifted twin."""
    for seed in seeds:
        problem = resource_problem(seed, tasks=(3, 12))
        try:
            jaxsched.schedule(problem, "heft")
        except InputError:
            continue
        yield problem, problem.replace(release=problem.release + (EPOCH, 1000.3, 7)[seed % 3])


def verdicts(text):
    """The shares, the ratios and the claims in some text."""
    words = r"optimal|ties with it|no longer|times as long|longer|shorter|contended"
    return re.findall(rf"[\d.]+%|{words}", text)


def assert_same_shares(ours, theirs):
    """A share that lies halfway between two printed values may be printed as either."""
    for a, b in zip_longest(verdicts(ours), verdicts(theirs), fillvalue="nothing"):
        last_digit, are_shares = 0.1 if "." in a else 1, a[-1] == b[-1] == "%"
        is_near = are_shares and abs(float(a[:-1]) - float(b[:-1])) < 1.01 * last_digit
        assert a == b or is_near, f"{ours}\n{theirs}"


def test_four_tasks_by_hand():
    def on(count):
        return independent([600] * 4, None, count, release=EPOCH)

    schedule = jaxsched.schedule(on(1), "heft")
    assert (schedule.makespan, schedule.elapsed(), schedule.start.min()) == (
        EPOCH + 2400,
        2400,
        EPOCH,
    )
    assert device_use(schedule).tolist() == [1] and schedule.lower_bound == schedule.makespan
    why = explain(schedule, "heft")
    assert why.estimates[1][2:] == ("one more cpu", EPOCH + 1200, 0.5)
    assert why.split == {"running": 600, "device": 1800} and why.chain[0].start == EPOCH
    verdict = device_curve(on, range(1, 5), deadline=1200, method="heft").verdict()
    assert verdict.endswith("1200: 2 devices; no schedule on fewer can")


def test_summaries_and_bounds():
    claims = set()
    for both in pairs(range(60)):
        plans = [jaxsched.schedule(each, "fifo") for each in both]
        hefts = [jaxsched.schedule(each, "heft").makespan for each in both]
        texts = [
            summary("", plan, heft, 0, Contention.of(plan)) + Contention.of(plan).sentence()
            for plan, heft in zip(plans, hefts, strict=True)
        ]
        # A job's completion is left out: shifting gives a release to tasks that had none.
        assert_same_shares(*(re.sub(r", mean completion .*", "", text) for text in texts))
        gaps = [plan.makespan - plan.lower_bound for plan in plans]
        assert gaps[1] == pytest.approx(gaps[0], abs=1e-4) and not check(plans[1])
        assert jaxsched.lower_bound(both[1]) <= min(plans[1].makespan, hefts[1])
        claims |= {*verdicts(texts[0])}
    assert claims >= {"optimal", "ties with it", "longer", "shorter", "contended"}


def test_the_bound_on_the_mean_completion():
    for problem, _ in pairs(range(60)):
        if (problem.jobs.arrival < problem.origin).any() or problem.job:
            continue
        early, late = (
            jaxsched.schedule(each, "sjf", objective="mean-completion")
            for each in (problem, shifted(problem))
        )
        assert late.cost_bound == pytest.approx(early.cost_bound, abs=1e-4)
        assert (late.cost_bound == late.cost()) == (early.cost_bound == early.cost())


@pytest.mark.parametrize("contention", [False, True])
def test_explanations(contention):
    gains = []
    for both in pairs(range(12 if contention else 40)):
        early, late = (
            explain(jaxsched.schedule(each, "heft"), "heft", iterations=5, contention=contention)
            for each in both
        )
        assert late.split == pytest.approx(early.split, abs=1e-5), both[0]
        np.testing.assert_allclose(late.slack, early.slack, atol=1e-5)
        found = [{each.change: each.gain for each in why.estimates} for why in (early, late)]
        assert found[1] == pytest.approx(found[0], abs=1e-9), both[0]
        lines = ("\n".join([*why_lines(why), *estimate_lines(why)]) for why in (early, late))
        assert_same_shares(*lines)
        gains.append(early.estimates[1].gain)
    assert max(gains) > 0.2


def test_curves_and_deadlines():
    proofs = 0
    for both in pairs(range(30)):
        graphs = [
            each.replace(class_times=each.class_times.min(axis=1)[:, None], platform=Platform.of(1))
            for each in both
        ]
        on_two = jaxsched.schedule(graphs[0].replace(platform=Platform.of(2)), "heft")
        early, late = (
            device_curve(
                lambda count, graph=graph: graph.replace(platform=Platform.of(count)),
                range(1, 4),
                deadline=on_two.elapsed(),
                method="heft",
            )
            for graph in graphs
        )
        assert late.verdict() == early.verdict() and late.fewest.devices <= 2
        for ours, theirs in zip(late.points, early.points, strict=True):
            assert ours.elapsed == pytest.approx(theirs.elapsed, abs=1e-4)
        proofs += late.verdict().endswith("fewer can")
    assert proofs > 3


def test_cpsat_proves_as_much():
    pytest.importorskip("ortools")
    for both in pairs(range(9)):
        early, late = (jaxsched.schedule(each, "cpsat", seconds=20) for each in both)
        assert late.elapsed() == pytest.approx(early.elapsed(), abs=1e-5)
        assert late.lower_bound == late.makespan and early.lower_bound == early.makespan


@pytest.mark.parametrize(
    ("objective", "noise"),
    [
        ("makespan", None),
        ("mean-completion", None),
        pytest.param("makespan", Noise(cv=0.1), marks=pytest.mark.slow),
    ],
)
def test_comparisons(objective, noise):
    rng = np.random.default_rng(0)
    times = np.column_stack([rng.integers(100, 900, 12), rng.integers(10, 90, 12)])
    platform, ids = Platform.of({"cpu": 2, "gpu": 1}), list(map(str, range(12)))
    problem = Problem(ids, times, [], [], [], platform, release=np.arange(12) / 10)
    traces = []
    early, late = (
        jaxsched.evaluate(
            [problem, other],
            ["heft", "fifo"],
            noise,
            draws=8,
            objective=objective,
            on_result=lambda _, __, trace: traces.append(trace),
        )
        for other in (problem, shifted(problem))
    )
    ours, theirs = (each.summary()["methods"]["fifo"] for each in (late, early))
    assert theirs["against"]["heft"]["losses"] > 0
    for name in ("ratio", "wins", "losses", "ties", "p_value"):
        assert ours["against"]["heft"][name] == pytest.approx(
            theirs["against"]["heft"][name], abs=1e-6
        )
    for name in ("ratio_to_heft", "ratio_confidence_interval", "mean_completion"):
        assert ours[name] == pytest.approx(theirs[name])
    assert ours["mean_makespan"] == pytest.approx(theirs["mean_makespan"] + EPOCH / 2, abs=1e-3)
    assert str(late).startswith(str(early))
    if noise:
        charts = [trace_chart(traces[nth](), "svg").decode() for nth in (3, 7)]
        assert verdicts(charts[0]) == verdicts(charts[1]) != []


def test_a_method_that_needs_no_releases_takes_one_that_all_tasks_share():
    late = independent([1, 1], None, 2, release=EPOCH)
    methods = jaxsched.evaluate(late, ["optimal"], Noise(exponential=1)).summary()["methods"]
    assert methods["optimal"]["ratio_to_heft"] == pytest.approx(1.5)  # the later of two


def test_charts_and_perfetto_traces():
    problem = jaxsched.load("examples/graphs/cluster.json")
    plans = [jaxsched.schedule(each, "heft") for each in (problem, shifted(problem))]
    early, late = (re.findall(r">([^<>]+)</text>", gantt_chart(p, "svg").decode()) for p in plans)
    changed = [text for text in late if text not in early]
    assert changed == [
        "time since the first arrival, at 1800000000",
        next(text for text in early if "makespan" in text).replace("makespan", "elapsed"),
    ]
    moments = [
        [event.get("ts", 0) for event in json.loads(perfetto_trace(plan))["traceEvents"]]
        for plan in plans
    ]
    np.testing.assert_allclose(*moments, atol=2)
