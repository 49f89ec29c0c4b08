"""Numbering, the history and the decision to plan, with no cluster."""

import os
import subprocess
import sys
from dataclasses import replace
from math import inf
from operator import add, sub

import numpy as np
import pytest

from jaxsched import InputError, Schedule, check
from jaxsched.dask import forget
from jaxsched.integrations.dask.history import MOST_GRAPHS, MOST_RUNS, History, Record
from jaxsched.integrations.dask.pausing import Pause
from jaxsched.integrations.dask.planning import (
    Cluster,
    Decision,
    as_problem,
    decide,
    forecast,
    peak_bytes,
    replayed_seconds,
)

dask = pytest.importorskip("dask")
from jaxsched.integrations.dask.graph import Graph, read_graph  # noqa: E402
from jaxsched.integrations.dask.job import Job  # noqa: E402

# Two short tasks and a long one, then their sum. On two workers that takes 2 s at best, or else 3.
GRAPH = Graph(list("abcd"), [[], [], [], [0, 1, 2]], [3], [], "shape", "arguments")
CLUSTER = Cluster(["w0", "w1"], [1, 1], [inf, inf], [], [], inf)


def record(seconds=(1, 1, 2, 0), runs=((False, 3.0),), **changes):
    fields = {
        "shape": "shape",
        "arguments": "arguments",
        "nbytes": [10, 20, 40, 1],
        "bandwidth": 1e9,
    }
    return Record(seconds=list(seconds), runs=list(runs), delay=0.002, **fields | changes)


@pytest.fixture(autouse=True)
def nothing_is_remembered():
    forget()


def numbered(collection):
    return read_graph(dict(collection.dask), [collection.key])


def test_a_graph_that_is_built_again_gets_the_same_numbers():
    def build(first=0):
        leaves = [dask.delayed(abs)(i) for i in range(first, first + 9)]
        return dask.delayed(sub)(dask.delayed(sum)(leaves[1:]), leaves[0])

    one, two, other = build(), build(), numbered(build(first=1))
    for collection in (one, two):
        graph = numbered(collection)
        assert [collection.dask[key].args for key in graph.keys[:8]] == [(i,) for i in range(1, 9)]
        assert graph.parents == [[]] * 8 + [list(range(8)), [], [8, 9]]
    assert not set(numbered(one).keys) & set(graph.keys)
    assert (numbered(one).shape, numbered(one).arguments) == (graph.shape, graph.arguments)
    assert other.shape == graph.shape and other.arguments != graph.arguments
    assert numbered(dask.delayed(add)(one, 1)).shape != graph.shape


@pytest.mark.slow
def test_the_numbers_are_the_same_in_another_process():
    script = """if True:
        import dask, dask.array as da
        from jaxsched.integrations.dask.graph import read_graph
        def show(expression, keys):
            graph = read_graph(expression.__dask_graph__(), keys)
            print(len(graph.keys), graph.shape, graph.arguments)
            return [None] * len(keys)
        x, y = (da.random.default_rng(seed).normal(size=(4, 4), chunks=2) for seed in (0, 1))
        dask.compute(((x + y.T) @ (x - y)).std(axis=0), scheduler=show)
        dask.compute(dask.delayed(dict)(a=[dask.delayed(abs)(i) for i in range(9)]), scheduler=show)
    """
    seeds = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", script], env=e) for e in seeds}) == 1


def job_of(collection):
    jobs = []
    dask.compute(collection, scheduler=lambda *given: jobs.append(Job(*given)) or [None])
    return jobs[0]


def test_a_collection_is_recognised_without_expanding_it():
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

    def array(chunks=2):
        return da.random.random(8, chunks=chunks).map_overlap(abs, depth=1, boundary=0)

    def frame(parts=2):
        return dd.from_dict({"a": np.random.default_rng().random(8)}, parts).a + 1

    for build in (array, frame):
        one, again = job_of(build().sum()), job_of(build().sum())
        others = job_of(build(4).sum()), job_of(build().max())
        assert one.outline == again.outline and one.outline not in [job.outline for job in others]
        assert one.is_collection and one.cheapest_form is one.graph and one.inputs != again.inputs
    one, again, other = (job_of(dask.delayed(abs)(number)) for number in (1, 1, 2))
    assert one.outline == again.outline != other.outline and not one.is_collection


def test_a_task_with_a_key_that_is_no_text_may_read_an_array():
    array = pytest.importorskip("dask.array").ones(8, chunks=2)
    for key in (("total", 0), 7):
        job = job_of(dask.delayed(np.sum)(array, dask_key_name=key))
        assert job.is_collection and key in job.numbered.keys


def test_a_pause_ends_with_time_or_with_a_slow_run_and_skips_no_long_job():
    def paused_runs(usual, later):
        pause, count = Pause(), 0
        pause.after_unplanned_run(usual, 10, "monday", "nothing to win")
        while pause.covers("monday"):
            pause.after_paused_run(later)
            count += 1
        return count

    assert [paused_runs(*times) for times in ((1, 1), (1, 3), (60, 60))] == [20, 1, 0]
    pause, held = Pause(), []
    for planned in (False, False, True, False, False, False):
        pause.after_planned_run() if planned else pause.after_unplanned_run(1, 10, "monday", "")
        held.append(pause.covers("monday"))
    assert held == [False] * 5 + [True]


def test_a_pause_covers_new_inputs_once_two_sets_have_gained_nothing():
    pause, held = Pause(), []
    for day, verdict in (("monday", "busy"), ("tuesday", ""), ("tuesday", "busy")):
        pause.after_unplanned_run(1, 10, day, verdict)
        held.append(pause.covers("sunday"))
    assert held == [False, False, True]


def test_a_table_is_reduced_where_it_was_read_and_before_the_next_is_read():
    graph = replace(GRAPH, keys=list("aAbBcCs"), parents=[[], [0], [], [2], [], [4], [1, 3, 5]])
    seconds, nbytes = [1, 0.2, 1, 0.2, 2.3, 0.2, 0], [1e8, 1] * 3 + [1]
    found = decide(graph, CLUSTER, record(seconds, [(False, 3.7)], nbytes=nbytes), None).schedule
    assert found.start == pytest.approx([0, 1, 1.2, 2.2, 0, 2.3, 2.5], abs=0.01)
    assert (found.device[:6:2] == found.device[1::2]).all() and not check(found)


def test_dasks_run_is_replayed_without_the_waits_that_no_schedule_explains():
    def replayed(workers, ended):
        return replayed_seconds(GRAPH, CLUSTER, record(), [f"w{i}" for i in workers], ended)

    assert replayed([0, 1, 0, 0], [6, 6, 8, 8.1]) == pytest.approx(3, abs=0.02)
    assert replayed([0, 0, 1, 0], [6, 7, 7, 7.1]) == pytest.approx(2, abs=0.02)


def test_each_copy_of_a_result_costs_both_workers_time():
    fork = replace(GRAPH, parents=[[], [0], [0], [0]])
    problem, start = as_problem(fork, CLUSTER, record(nbytes=[3e9, 0, 0, 0])), np.arange(4.0)
    for workers, seconds in (([0, 0, 0, 0], 4), ([0, 0, 0, 1], 7), ([0, 1, 1, 1], 7)):
        assert forecast(Schedule(problem, np.array(workers), start, start + 1)) == seconds


def test_a_gain_is_planned_and_the_plan_is_used_again():
    found = decide(GRAPH, CLUSTER, record(), None)
    assert found.schedule.makespan == pytest.approx(2, abs=0.02)
    assert found.schedule.placement() == {"a": "w1", "b": "w1", "c": "w0", "d": "w1"}
    mirrored = replace(found.plan, worker=[0, 0, 1, 0])
    assert decide(GRAPH, CLUSTER, record(plan=mirrored), None).plan is mirrored
    # Other times, other workers or a wrong order call for a new one.
    assert decide(GRAPH, CLUSTER, record((2, 1, 1, 0), plan=mirrored), None).plan != mirrored
    for wrong in ({"worker": [0, 0, 7, 7]}, {"start": [9, 9, 9, 0], "finish": [9, 9, 9, 0]}):
        plan = replace(mirrored, **wrong)
        assert decide(GRAPH, CLUSTER, record(plan=plan), None).plan == found.plan


@pytest.mark.parametrize(
    ("known", "cluster", "reason"),
    [
        (None, {}, "not been measured"),
        (record(arguments="others"), {}, "not been measured"),
        (record(steady=False), {}, "times changed"),
        (record(runs=[(True, 2)]), {}, "due to be measured again"),
        (record(runs=[(False, 3), (True, 3.5)]), {}, "the plan took 3.5 s, and Dask 3 s"),
        (record([0.001] * 4), {}, "too short to plan: 1 ms"),
        (record(runs=[(False, 2.02)]), {}, "every thread busy"),
        (record((1, 1, 3, 0)), {}, "the plan would take 3 s, and Dask took 3 s"),
        (record((1, 1, 2.9, 0)), {}, "the plan would take 2.9 s"),
        (record((1, 1, 2.8, 0)), {}, "one run cannot tell"),
        (record(nbytes=[6e8] * 4), {}, "the plan would take 3.2 s"),
        (record(runs=[(False, 3), (True, 2.6)], own_work=4.8), {}, "and Dask 2.5 s"),
        (record(), {"memory": [140, 140]}, "fits into half of each worker's memory"),
        (record(), {"longest_wait": 1}, "no-workers-timeout"),
    ],
)
def test_dask_is_left_alone(known, cluster, reason):
    found = decide(GRAPH, replace(CLUSTER, **cluster), known, None)
    assert found.schedule is None and reason in found.reason


def test_a_small_gain_is_planned_once_two_runs_have_shown_it():
    assert decide(GRAPH, CLUSTER, record((1, 1, 2.8, 0), [(False, 3)] * 2), None).schedule


def test_the_search_runs_when_it_is_asked_for_or_can_win_a_minute(monkeypatch):
    from jaxsched import solvers

    def searching(problem, method=None, seconds=None, start=None):
        budgets.extend([seconds] * (method is None))
        return schedule(problem, "heft")

    budgets, schedule = [], solvers.schedule
    monkeypatch.setattr(solvers, "schedule", searching)
    graph = Graph(list("abcde"), [[]] * 5, [], [], "shape", "arguments")
    for unit, seconds in ((1, None), (100, None), (100, 0), (1, 0.5)):  # HEFT takes 7, the best 6
        known = record([unit * t for t in (3, 3, 2, 2, 2)], [(False, 8 * unit)], nbytes=[0] * 5)
        plan = decide(graph, CLUSTER, known, seconds).plan
        decide(graph, CLUSTER, replace(known, plan=plan), seconds)
    assert budgets == pytest.approx([5, 0.5], rel=0.01)


def test_a_result_takes_memory_until_its_last_use():
    chain = replace(GRAPH, parents=[[], [0], [1], [2]])
    start = np.arange(4.0)
    found = Schedule(as_problem(chain, CLUSTER, record()), np.array([0, 0, 1, 0]), start, start + 1)
    # Worker 0 holds a and b, then b and the copy of c; worker 1 holds c and the copy of b.
    assert peak_bytes(found, [50, 20, 40, 1], chain).tolist() == [70, 60]


def test_the_plan_stays_within_half_of_the_memory_and_is_used_again():
    # Four long loads, each with two short readers. HEFT does all the loads first.
    graph = replace(GRAPH, keys=list("abcdstuvwxyz"), parents=[[]] * 4 + [[0], [1], [2], [3]] * 2)
    graph, nbytes = replace(graph, outputs=list(range(4, 12))), [100] * 4 + [1] * 8
    known = record([2] * 4 + [0.5] * 8, [(False, 9)], nbytes=nbytes)
    ample = decide(graph, replace(CLUSTER, memory=[1000, 1000]), known, None).schedule
    assert peak_bytes(ample, nbytes, graph).min() > 200 and not ample.problem.results
    found = decide(graph, tight := replace(CLUSTER, memory=[300, 300]), known, None)
    assert peak_bytes(found.schedule, nbytes, graph).max() <= 150 and not found.warning
    again = decide(graph, tight, replace(known, plan=found.plan), None)
    assert again.plan is found.plan and peak_bytes(again.schedule, nbytes, graph).max() <= 150


def test_a_reduction_loses_little_time_to_tight_memory():
    level = [dask.delayed(abs)(i) for i in range(64)]
    while len(level) > 1:
        level = [dask.delayed(add)(*level[i : i + 2]) for i in range(0, len(level), 2)]
    known = record([1] * 127, [(False, 100)], nbytes=[1] * 127)
    known = replace(known, general=True)
    found = decide(numbered(level[0]), replace(CLUSTER, memory=[16, 16]), known, 0).schedule
    assert found.problem.results and found.makespan < 1.1 * 127 / 2


def test_the_delay_is_the_mean_of_those_of_tasks_that_were_not_overtaken(monkeypatch):
    pytest.importorskip("distributed")
    from jaxsched.integrations.dask import plugin, running

    follower = plugin.Follower("name", "client", GRAPH.keys, ["d"])
    follower.could_start["w0"].update(a=0.0, b=0.0, c=1.0, d=2.0)
    # Once a cluster in this process has unpickled the class, its methods have their own globals.
    names = follower._note_delay.__globals__
    for key, end in (("b", 1.01), ("a", 1.5), ("c", 2.01), ("d", 3.1)):
        monkeypatch.setitem(names, "monotonic", lambda end=end: end)
        follower._note_delay(key, "w0", 1.0)
    assert follower.delays == pytest.approx([0.01, 0.01, 0.1])
    measured = {"seconds": [1] * 4, "nbytes": [0] * 4, "bandwidth": 1, "workers_changed": False}
    measured |= {
        "delays": follower.delays,
        "span": 3.1,
        "ran_on": ["w0"] * 4,
        "ended": [1, 2, 3, 4],
    }
    found = running._record("shape", GRAPH, CLUSTER, Decision(""), measured)
    assert found.delay == pytest.approx(0.04)


def latest(arguments="arguments", path=None):
    return History(path).find("shape", arguments, 4)


def test_runs_that_agree_are_averaged_and_others_start_afresh():
    History().add(record())
    History().add(record((1.2, 1, 2, 0), [(True, 2.2)]))
    assert (latest().seconds, latest().runs) == ([1.1, 1, 2, 0], [(False, 3), (True, 2.2)])
    History().add(record((2, 2, 1, 0), [(False, 4)]))
    assert (latest().seconds, latest().runs, latest().steady) == ([2, 2, 1, 0], [(False, 4)], False)
    for _ in range(MOST_RUNS + 1):
        History().add(record((2, 2, 1, 0)))
    assert latest().steady and len(latest().runs) == MOST_RUNS


def test_a_plan_that_slows_its_tasks_is_not_tried_again():
    History().add(record())
    History().add(record((2, 2, 4, 0), [(True, 4)]))
    assert "times changed" in decide(GRAPH, CLUSTER, latest(), None).reason
    History().add(record())
    assert decide(GRAPH, CLUSTER, latest(), None).reason == "the plan took 4 s, and Dask 3 s"


def test_a_plan_that_slows_its_tasks_and_still_wins_is_kept():
    History().add(record(own_work=4))
    History().add(record((1.4, 1.4, 2.8, 0), [(True, 2.8)]))
    assert decide(GRAPH, CLUSTER, latest(), None).schedule
    # With tasks that are twice as quick, Dask would take 1.5 s. So this run is no win.
    History().add(record((0.5, 0.5, 1, 0), [(True, 1.6)]))
    assert "times changed" in decide(GRAPH, CLUSTER, latest(), None).reason


def test_times_hold_for_new_arguments_once_two_sets_of_them_agree():
    History().add(record(arguments="monday"))
    History().add(record((9, 1, 1, 0), arguments="tuesday"))
    assert not latest("new").general and latest("monday").seconds == [1, 1, 2, 0]
    History().add(record((9, 1, 1, 0), [(False, 11)], arguments="wednesday"))
    assert decide(GRAPH, CLUSTER, latest("new"), None).reason.startswith("the plan would take 9")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"delay":0.002', '"delay":NaN', "delay: .*finite"),
        ('"delay":0.002', '"delay":"long"', "delay: .*number"),
        ('"delay"', '"colour":1,"delay"', "colour"),
        ("[10,20,40,1]", "[10]", "one entry for each task"),
        ("1000000000.0", "0", "bandwidth must"),
        ("null", '{"worker":[-1],"start":[0],"finish":[0]}', "plan: worker must"),
        ("dask/2", "dask/9", "format"),
    ],
)
def test_a_file_that_has_changed_is_checked(tmp_path, old, new, cause):
    History(path := tmp_path / "times.json").add(record())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        History(path)


def test_the_file_is_shared_bounded_and_checked(tmp_path):
    path = tmp_path / "new/times.json"
    first, second = History(path), History(path)
    first.add(record())
    second.add(record(shape="another"))
    forget()
    assert latest() is None and latest(path=path) == record()
    path.write_text("\ufeff" + path.read_text().replace("[1,1,2,0]", "[1,-1,2,0]", 1))
    with pytest.raises(InputError, match=r"times.json: .*graphs.0: seconds must be from 0"):
        History(path)
    for i in range(MOST_GRAPHS + 1):
        History().add(record(shape=str(i)))
    assert not History().find("0", "arguments", 4) and History().find("1", "arguments", 4)
