"""Memory over time, peaks and waits for room, in schedules with results."""

import json
from dataclasses import replace

import numpy as np
import pytest

import jaxsched
from jaxsched.cli import main
from jaxsched.problem import InputError, Platform, Problem, Result, Schedule, check
from jaxsched.report.analysis import critical_path
from jaxsched.report.chain import chain, slack
from jaxsched.report.usage import use_in
from tests.held_results import memory_use, random_schedule, random_trace, with_memory
from tests.report.plots.test_pictures import texts
from tests.report.test_perfetto import events
from tests.report.text.test_summary import lines


@pytest.fixture
def stalled():
    """The GPU is idle from 1 to 5: `batch` has no room until the CPU has read `image`.

    gpu0: draw[0,1] fetch[5,7] train[7,10]     cpu0: store[1,5]
    """
    platform = Platform(["gpu0", "cpu0"], ["gpu", "cpu"], capacity={"memory": [10e9, np.inf]})
    times = [[1, np.inf], [np.inf, 4], [2, np.inf], [3, np.inf]]
    results = [
        Result("image", 0, [1], {"memory": 6e9}),
        Result("log", 0, [], {"memory": 1e9}),
        Result("batch", 2, [3], {"memory": 7e9}),
    ]
    ids, edges = ["draw", "store", "fetch", "train"], ([0, 0, 2], [1, 2, 3], [0, 0, 0])
    problem = Problem(
        ids, times, *edges, platform, needs={"memory": [0, 0, 0, 1e9]}, results=results
    )
    start, finish = np.array([0.0, 1, 5, 7]), np.array([1.0, 5, 7, 10])
    return Schedule(problem, np.array([0, 1, 0, 0]), start, finish, "hand")


def tight(seed, shortest):
    plan = random_schedule(seed, shortest)
    return replace(plan, problem=with_memory(plan.problem, memory_use(plan).max(axis=1)))


@pytest.mark.parametrize("draw", [random_schedule, random_trace])
def test_use_over_time_is_what_counting_gives_even_with_room_to_spare(draw):
    for seed in range(60):
        run = draw(seed)
        wanted, problem = memory_use(run), with_memory(run.problem, 1000)
        assert problem.result_table is None
        for j, use in use_in(replace(run, problem=problem))["memory"].items():
            steps = np.repeat(use.amounts, np.diff(use.moments).astype(int))
            assert ([*steps, use.left], use.peak) == (wanted[j].tolist(), wanted[j].max()), seed


def test_the_summary_the_chart_and_perfetto_show_results(stalled):
    shown = lines(stalled, heft=10)
    assert any(line.startswith("memory gpu0 10 GB 9 GB 0 78%") for line in shown)
    assert "peak memory: 9 GB of 10 GB on gpu0, holding batch (7 GB), log (1 GB)" in shown
    assert {"memory", "10 GB", "results"} <= {
        word for text in texts(stalled._repr_svg_()) for word in text.split("\n")
    }
    steps = [(e["ts"] / 1e6, e["args"]["in use"] / 1e9) for e in events(stalled, "C")]
    assert steps == [(0, 7), (1, 7), (5, 8), (7, 9), (10, 1)]
    (fetch,) = events(stalled, "X", cat="task", name="fetch")
    assert fetch["args"]["results"] == {"batch": {"memory": 7e9}}


def test_a_wait_for_room_leads_to_the_last_reader_on_another_device(stalled):
    spans = chain(stalled)
    assert [(span.id, span.cause, span.seconds) for span in spans] == [
        ("draw", "running", 1),
        ("fetch", "resource", 4),
        ("fetch", "running", 2),
        ("train", "running", 3),
    ]
    assert spans[1][-4:] == (("store",), "memory", ("memory",), ("image", "log"))
    assert critical_path(stalled).tolist() == [0, 1, 2, 3]
    assert slack(stalled).tolist() == [0, 0, 0, 0]
    roomy = replace(stalled, problem=with_memory(stalled.problem, [14e9, np.inf]))
    assert chain(roomy)[1].cause == "idle" and slack(roomy).tolist() == [2, 2, 0, 0]


def test_the_commands_give_peaks_and_waits(stalled, tmp_path, capsys):
    files = [str(tmp_path / name) for name in ("g.json", "s.json")]
    jaxsched.save(stalled.problem, files[0])
    jaxsched.save_schedule(stalled, files[1])
    peaks = {"memory": {"gpu0": 9e9}}
    assert json.loads((tmp_path / "s.json").read_text())["peaks"] == peaks

    def printed(command, *flags, status=0):
        assert main([command, *files, *flags]) == status
        return capsys.readouterr().out

    assert json.loads(printed("check", "--json"))["peaks"] == peaks
    assert "peak memory: 9 GB of 10 GB on gpu0" in printed("check")
    assert "the results 'batch', 'log'" in printed("check", "--capacity", "memory=8GB", status=1)
    wait = "waits for memory on gpu0, behind store; it holds image, log"
    assert wait in printed("explain", "--no-estimates")


def test_more_memory_is_estimated_to_end_the_wait(stalled):
    estimates = jaxsched.explain(stalled, "heft").estimates
    values = {(each.kind, each.subject): each.value for each in estimates}
    assert (values["unchanged", None], values["capacity", "memory"]) == (10, 6)


def test_all_tasks_may_be_late_by_their_slack_at_once():
    late = 0
    for seed in range(200):
        try:
            plan = tight(seed, shortest=0)
        except InputError:
            continue
        delay = slack(plan)
        moved = replace(plan, start=plan.start + delay, finish=plan.finish + delay)
        assert (check(moved), moved.makespan) == ([], plan.makespan), seed
        assert sum(span.seconds for span in chain(plan)) == plan.makespan
        late += np.count_nonzero(delay)
    assert late > 400


def test_a_task_that_cannot_start_sooner_is_never_called_idle():
    waits = 0
    for seed in range(40):
        plan = tight(seed, shortest=1)
        steps = np.eye(plan.problem.num_tasks)
        while True:
            sooner = (replace(plan, start=plan.start - s, finish=plan.finish - s) for s in steps)
            if not (better := next((each for each in sooner if not check(each)), None)):
                break
            plan = better
        assert "idle" not in {span.cause for span in chain(plan)}, seed
        waits += any(span.results for span in chain(plan))
    assert waits > 3


@pytest.mark.parametrize(
    ("capacity", "line"),
    [
        (1e6, "peak memory: 98.3 kB of 1 MB on gpu0, holding image (98.3 kB)"),
        (1e5, "peak memory: 98304 of 100,000 on gpu0, holding image (98304)"),
    ],
)
def test_small_amounts_have_a_unit_if_their_capacity_has(capacity, line):
    platform = Platform(["gpu0"], ["gpu"], capacity={"memory": [capacity]})
    results = [Result("image", 0, [], {"memory": 98304})]
    problem = Problem(["draw"], [[1]], [], [], [], platform, results=results)
    assert line in lines(Schedule(problem, np.array([0]), np.zeros(1), np.ones(1), "hand"), heft=1)
