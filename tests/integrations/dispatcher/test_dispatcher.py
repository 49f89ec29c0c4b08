"""The `Dispatcher`, under a plain runtime whose own record goes to the checker."""

import gc
import heapq
import json
import math
import random
import tracemalloc

import numpy as np
import pytest

import jaxsched
from jaxsched import Dispatcher, InputError, Noise, Platform, Problem
from jaxsched.integrations.dispatcher.compiled.programs import ProgramsInChildren
from jaxsched.integrations.dispatcher.compiled.window import Window
from jaxsched.problem import Attempt, Outage, Trace
from jaxsched.problem.streams import joined
from tests import reference
from tests.reference import make_problem, random_problem
from tests.resource_problems import independent, resource_problem, with_odd_numbers

slow = pytest.mark.slow
OUTAGES = [Outage(0, 3.5, 20.5), Outage(1, 9.25, 60.0)]


@pytest.fixture(autouse=True)
def no_children(monkeypatch):
    """Nothing is compiled unless a test waits for it, so the heuristic answers."""
    monkeypatch.setattr(ProgramsInChildren, "_start", lambda *_: None)


def drive(dispatcher, seed, outages=(), spread=(0.5, 2), between=lambda dispatcher: dispatcher):
    """A plain runtime, with transfers on assignment. Its trace is for the checker."""
    problem, rng = dispatcher.problem, random.Random(seed)
    twin, index = reference.Simulator(problem), {task: i for i, task in enumerate(problem.ids)}
    events = [(o.start, "lost", o.device) for o in outages]
    events = sorted(events + [(o.end, "restored", o.device) for o in outages])
    attempts, running, now, started = [], {}, 0.0, dispatcher.start(0.0)
    queues = [{} for _ in range(problem.num_devices)]  # when each task joined
    while not dispatcher.done:
        dispatcher = between(dispatcher)
        for answer in started:
            task, j = index[answer.task], answer.device
            assert task not in running
            if answer.is_queued:
                queues[j][task] = now
                continue
            assert task == next(iter(queues[j]), task), "it has overtaken the queue"
            queued = queues[j].pop(task, math.inf)
            delays = (twin.delay(data, twin.device[p], j) for p, data in twin.parents[task])
            start = max(now, min(now, queued) + max(delays, default=0))
            work, twin.device[task] = twin.times[task][j] * rng.uniform(*spread), j
            running[task] = Attempt(task, j, now, start, start + work, work, queued=queued)
            heapq.heappush(events, (start + work, "finished", task))
        assert dispatcher.queued == [(problem.ids[i], j) for j, q in enumerate(queues) for i in q]
        if dispatcher.next_release < (events[0][0] if events else math.inf):
            started = dispatcher.start(now := dispatcher.next_release)
            continue
        (now, kind, which), started = heapq.heappop(events), []
        if kind != "finished":
            for task in [i for i, run in running.items() if kind == "lost" and run.device == which]:
                attempts.append(running.pop(task)._replace(finish=now, aborted=True))
            queues[which].clear()
            started = getattr(dispatcher, kind)(which, now)
        elif which in running and running[which].finish == now:
            attempts.append(running.pop(which))
            started = dispatcher.finished(problem.ids[which], now)
    trace, own = Trace(problem, attempts, outages, transfers="on_assignment"), dispatcher.trace()
    assert jaxsched.check_trace(trace) == jaxsched.check_trace(own) == []
    told, true = (sorted((*a[:3], a.queued) for a in each) for each in (own.attempts, attempts))
    assert told == true
    return trace


def chains(*names, time=1, devices=2, **fields):
    """Each letter of a name is a task that follows the letter before it."""
    ids = "".join(names)
    edges = [ids.index(letter) for name in names for letter in name[:-1]]
    graph = edges, [i + 1 for i in edges], [0] * len(edges)
    return Problem(ids, [[time]] * len(ids), *graph, Platform.of(devices), **fields)


def on_four_devices(seed):
    """Of one size, with every kind of limit, so that a rule is compiled once."""
    rng, n = np.random.default_rng(seed), 24
    graph = random_problem(seed, (n, n), (1, 1))
    capacity = {"cores": [4, 6, 3.3, math.inf], "memory": [14, 20, 9, 12]}
    return Problem(
        graph.ids,
        rng.uniform(1, 9, (n, 2)),
        *(graph.source, graph.target, rng.uniform(0, 3, graph.num_edges)),
        Platform.of({"a": 2, "b": 2}, capacity=capacity),
        needs={"cores": rng.choice([1, 1.1, 3], n), "memory": rng.integers(0, 4, n)},
        keeps={"memory": rng.choice([0, 0, 2], n)},
        shared=[jaxsched.Shared("weights", {"memory": 3}, rng.choice(n, 4))],
        release=rng.choice([0, 0, 4.5, 11], n),
    )


def finish_all(dispatcher, started, now):
    """Each task takes 1. The tasks, with their devices, in the order of their starts."""
    for task, _ in started:
        started += dispatcher.finished(task, now := now + 1)
    return started


@pytest.mark.parametrize("method", ["policy", "sjf", "heft"])
def test_the_heuristic_and_a_plan_honour_every_limit(method):
    aborted = 0
    for seed in range(16):
        problem = resource_problem(seed, (5, 16), (2, 4)).replace(job=None)
        dispatcher = Dispatcher(with_odd_numbers(problem, seed), method=method)
        aborted += drive(dispatcher, seed, OUTAGES).columns.aborted.sum()
    assert aborted


@slow
@pytest.mark.parametrize("method", ["policy", "dmdas", "stealing"])
def test_a_compiled_rule_makes_a_valid_run_that_is_the_simulators(method):
    for seed in range(3):
        problem = with_odd_numbers(random_problem(seed, (20, 40), (3, 4), shortest=1), seed)
        dispatcher = Dispatcher(problem, method=method, wait=True)
        drive(dispatcher, seed, OUTAGES)
        assert list(dispatcher.started_by) == [method]
    if method == "policy":
        noise, options = Noise(), {"draws": 1, "transfers": "on_assignment", "queue": 0}
        simulated = jaxsched.evaluate(problem, [method], noise, **options).makespans[method]
        trace = drive(Dispatcher(problem, cv=0, wait=True), 0, spread=(1, 1))
        assert trace.makespan == pytest.approx(simulated.item(), rel=1e-5)


@slow
@pytest.mark.parametrize("method", ["policy", "fair-share"])
def test_a_compiled_rule_honours_every_limit_with_no_help(method):
    for seed in range(6):
        options = {"method": method, "objective": "mean-completion", "wait": True}
        drive(dispatcher := Dispatcher(on_four_devices(seed), **options), seed, OUTAGES)
        assert list(dispatcher.started_by) == [method]


@pytest.mark.parametrize("wait", [False, pytest.param(True, marks=slow)])
def test_no_job_is_seen_before_its_release(wait):
    early = on_four_devices(0).replace(release=0)
    early = early.replace(keeps={"memory": np.eye(24)[0]}, shared=())
    runs = []
    for seed, factor in ((1, 1), (2, 300)):
        late = on_four_devices(seed).replace(release=15, keeps=None, shared=())
        stream = joined([early, late.replace(class_times=late.class_times * factor)])
        trace = drive(Dispatcher(stream, objective="mean-completion", wait=wait), 0)
        runs.append(sorted(run for run in trace.attempts if run.assigned < 15))
    assert runs[0] == runs[1] and 4 < len(runs[0]) < 24


@pytest.mark.parametrize("method", ["heft", "fifo"])
def test_releases_that_are_epoch_stamps_count_once(tmp_path, method):
    def released(*release):
        return jaxsched.from_arrays([1, 1], ids=["a", "b"], release=release, devices=4)

    epoch = 1.7e9
    dispatcher = Dispatcher(released(epoch, epoch + 5), method=method)
    dispatcher.save(tmp_path / "state.json")
    assert [task for task, _ in dispatcher.start(epoch)] == ["a"]
    dispatcher.finished("a", epoch + 1)
    dispatcher.save(tmp_path / "state.json")
    dispatcher = Dispatcher.load(tmp_path / "state.json")
    assert dispatcher.next_release == epoch + 5
    dispatcher.add(released(epoch + 6, epoch + 7), epoch + 2, prefix="stamps/")
    dispatcher.add(released(6, 7), epoch + 2, prefix="delays/")
    while not dispatcher.done:
        now = dispatcher.time + 1
        for task, _ in dispatcher.running:
            dispatcher.finished(task, now)
        dispatcher.start(now)
    assert [each.assigned - epoch for each in dispatcher.attempts()] == [0, 5, 6, 7, 8, 9]
    assert jaxsched.check_trace(dispatcher.trace()) == []
    dispatcher = Dispatcher(released(epoch, epoch + 5), method=method)
    assert dispatcher.start() and dispatcher.next_release == math.inf  # by the wall clock
    # A clock that began at 0, such as one of nanoseconds, has no stamps.
    dispatcher = Dispatcher(released(0, 0), method=method)
    dispatcher.start(0)
    dispatcher.add(released(2e9, 2e9), 3e9, prefix="later/")
    assert dispatcher.next_release == 5e9


def test_a_task_is_stranded_when_no_other_device_has_room_for_what_it_keeps():
    sizes = {"keeps": {"memory": [50e9, 50e9]}, "capacity": "memory=80GB"}
    dispatcher = Dispatcher(
        jaxsched.from_arrays([1, 1], [(0, 1)], ids=["a", "b"], devices=2, **sizes)
    )
    dispatcher.start(0)
    (second,) = dispatcher.finished("a", 1)
    assert dispatcher.lost(second.device, 2) == [] and dispatcher.stranded == ["b"]
    assert dispatcher.restored(second.device, 3) == [second]


def test_a_plan_is_followed_exactly():
    problem = with_odd_numbers(random_problem(3, (30, 30), (3, 3), shortest=1), 3)
    plan, runs = jaxsched.schedule(problem, "heft"), drive(Dispatcher(problem, None, "heft"), 0)
    done = sorted(runs.attempts, key=lambda run: (run.device, run.assigned))
    assert [run.task for run in done] == np.lexsort((plan.start, plan.device)).tolist()
    held_back = Dispatcher(independent([9, 5], None, release=[1, 0]), method="heft")
    assert held_back.start(0) == [] and held_back.start(1) == [("t0", 0)]


@slow
@pytest.mark.parametrize("method", ["sjf", "critical-path"])
def test_a_job_that_is_appended_is_answered_as_if_all_were_written_anew(monkeypatch, method):
    def played(problems):
        dispatcher = Dispatcher(problems[0].platform, None, method, cv=0, wait=True)
        ends, now = [], 0
        while not dispatcher.done or dispatcher.added < 16:
            if dispatcher.added < 16 and len(ends) < 3:
                job = problems[dispatcher.added % len(problems)]
                started = dispatcher.add(job, now, f"{dispatcher.added}/")
            elif dispatcher.next_release < min(ends, default=[math.inf])[0]:
                started = dispatcher.start(now := dispatcher.next_release)
            else:
                now, task = heapq.heappop(ends)
                started = dispatcher.finished(task, now)
            for task, device in started:
                nth, name = task.split("/")
                job = problems[int(nth) % len(problems)]
                heapq.heappush(ends, (now + job.times[job.ids.index(name), device], task))
        assert list(dispatcher.started_by) == [method]
        return dispatcher.attempts()

    problems = [on_four_devices(seed).replace(keeps=None, shared=()) for seed in range(5)]
    problems = [problem.replace(data=0 * problem.data) for problem in problems]
    windows, begin = [], Window.__init__
    monkeypatch.setattr(Window, "__init__", lambda *given: windows.append(begin(*given)))
    appended = played(problems)
    assert len(windows) < 4  # though 384 tasks have gone through 128 rows
    monkeypatch.setattr(Window, "append", lambda *_: False)
    assert played(problems) == appended and len(windows) > 16


@slow
def test_weeks_of_running_blunt_no_decision():
    # In float32, a clock of 3e6 s could not show that t0 took 6 ms in place of 1.
    chain = make_problem([[1e-3, 2e-3]] * 3, [(0, 1, 0), (1, 2, 0)])
    dispatcher = Dispatcher(chain.replace(release=0), method="dmdas", wait=True)
    dispatcher.start(0)
    assert dispatcher.cancel("t1", 0) == [] and dispatcher.finished("t0", 1e-3) == []
    assert dispatcher.add(chain, 3e6) == [("t0", 0)]
    assert dispatcher.finished("t0", 3e6 + 6e-3) == [("t1", 1)]


def test_jobs_join_a_run_and_the_shortest_goes_first():
    dispatcher = Dispatcher(Platform.of(1), method="sjf")
    assert dispatcher.done and dispatcher.trace() is None
    assert dispatcher.add(chains("abc", devices=1), 100.1, "long/") == [("long/a", 0)]
    assert dispatcher.add(chains("a", devices=1, release=0.2), 100.5, "short/") == []
    assert dispatcher.next_release == pytest.approx(100.7)
    assert dispatcher.start(dispatcher.next_release) == [] and dispatcher.next_release == math.inf
    order = [task for task, _ in finish_all(dispatcher, [("long/a", 0)], 100.1)]
    assert order == ["long/a", "short/a", "long/b", "long/c"] and dispatcher.done
    trace = dispatcher.trace(drain=True)
    assert jaxsched.check_trace(trace) == [] and trace.makespan == pytest.approx(4)
    assert trace.problem.jobs.arrival == pytest.approx([0, 0.6])
    assert dispatcher.trace() is None and dispatcher.attempts() == []


def test_a_problem_waits_for_room_for_what_it_keeps():
    model = independent([1], {"cores": 4, "memory": 10}, keeps={"memory": 6})
    light = independent([1], {"cores": 4, "memory": 10}, needs={"memory": 4})
    dispatcher = Dispatcher(model)
    assert dispatcher.start(0) == [("t0", 0)] and dispatcher.add(model, 0, "b/") == []
    assert dispatcher.add(light, 0, "c/") == [("c/t0", 0)]
    assert dispatcher.finished("t0", 1) == [("b/t0", 0)]


@pytest.mark.parametrize(
    ("method", "wait"),
    [("policy", False), ("heft", False), pytest.param("critical-path", True, marks=slow)],
)
def test_a_retry_avoids_a_device_while_it_has_another(method, wait):
    dispatcher = Dispatcher(make_problem([[1, 9], [1, 9]], [(0, 1, 0)]), None, method, wait=wait)
    assert dispatcher.start(0) == dispatcher.failed("t0", 1) == [("t0", 0)]
    assert dispatcher.failed("t0", 2, avoid=True) == [("t0", 1)]
    assert dispatcher.lost(1, 3) == [("t0", 0)] and dispatcher.restored(1, 3.5) == []
    assert dispatcher.finished("t0", 4) == [("t1", 0)]
    assert jaxsched.check_trace(dispatcher.trace()) == []
    assert dispatcher.failed("t1", 5, retry=False) == [] and dispatcher.done
    outcomes = [record.outcome for record in dispatcher.attempts()]
    assert outcomes == ["failed", "failed", "lost", "finished", "failed", "cancelled"]


@pytest.mark.parametrize("wait", [False, pytest.param(True, marks=slow)])
def test_cancelling_takes_all_that_follows_and_waits_for_what_runs(wait):
    problem = chains("abcd", "xyz", "pq", "r", job=[*"AAAA", *"XXX", *"PP", "R"])
    problem = problem.replace(release=[0] * 9 + [50])
    dispatcher = Dispatcher(problem, method="critical-path", wait=wait)
    assert dispatcher.start(0) == [("a", 0), ("x", 1)]
    assert dispatcher.cancel("c", 0.5) == dispatcher.cancel(job="X", time=0.5) == []
    assert dispatcher.cancel(job="R", time=0.5) == [] and dispatcher.next_release == math.inf
    assert dispatcher.unwanted == ["x"] and dispatcher.failed("x", 0.6) == [("p", 1)]
    assert sorted(task for task, _ in finish_all(dispatcher, dispatcher.running, 0)) == [*"abpq"]
    assert dispatcher.done and jaxsched.check_trace(dispatcher.trace()) == []
    cancelled = {each.task for each in dispatcher.attempts() if each.outcome == "cancelled"}
    assert cancelled == set("cdxyzr")
    with pytest.raises(InputError, match="'d' was cancelled"):
        dispatcher.finished("d")


@pytest.mark.parametrize(
    ("method", "wait", "queue"),
    [
        *((method, False, queue) for method in ("policy", "heft") for queue in (0, 2)),
        pytest.param("policy", True, 0, marks=slow),
        pytest.param("critical-path", True, 2, marks=slow),
    ],
)
def test_any_mix_of_events_overfills_no_device_and_comes_to_an_end(tmp_path, method, wait, queue):
    rng, problems = random.Random(0), [on_four_devices(seed) for seed in range(5)]
    platform, options = problems[0].platform, {"objective": "mean-completion", "wait": wait}
    dispatcher, now, placed = Dispatcher(platform, None, method, **options, queue=queue), 0, {}
    while dispatcher.added < len(problems) or not dispatcher.done:
        running, chance, now = dispatcher.running, rng.random(), now + 1
        task = rng.choice(running + dispatcher.queued * (chance < 0.23)).task if running else None
        if chance < 0.1 and dispatcher.added < len(problems):
            started = dispatcher.add(problems[dispatcher.added], now, f"{dispatcher.added}/")
        elif not task:
            assert dispatcher.done or dispatcher.next_release < math.inf
            started = dispatcher.start(now)
        elif chance < 0.2:
            started = dispatcher.failed(task, now, avoid=chance < 0.17)
        elif chance < 0.23:
            started = dispatcher.cancel(task, now)
        elif chance < 0.27:
            started = dispatcher.lost(device := rng.randrange(4), now)
            started += dispatcher.restored(device, now)
        elif chance < 0.32:
            dispatcher.save(tmp_path / "run.json")
            dispatcher, started = Dispatcher.load(tmp_path / "run.json", wait=wait), []
        else:
            started = dispatcher.finished(task, now)
        assert not wait or "heuristic" not in dispatcher.started_by
        placed |= dict(started)
        records, busy = dispatcher.attempts(), dict(dispatcher.running)
        finished = {each.task for each in records if each.outcome == "finished"}
        closed = finished | {each.task for each in records if each.outcome == "cancelled"}
        cores, memory = np.zeros((2, 4))
        for nth, problem in enumerate(problems[: dispatcher.added]):
            ids = [f"{nth}/{task}" for task in problem.ids]
            if closed.issuperset(ids):
                continue
            there = {i: placed[id] for i, id in enumerate(ids) if id in busy or id in finished}
            memory[list({there[i] for i in problem.shared[0].tasks if i in there})] += 3
            for i, j in there.items():
                assert finished.issuperset(ids[p] for p in problem.source[problem.target == i])
                memory[j] += problem.keeps["memory"][i]
                memory[j] += problem.needs["memory"][i] * (ids[i] in busy)
                cores[j] += (problem.needs["cores"][i] if j < 3 else 1) * (ids[i] in busy)
        assert (memory <= platform.capacity["memory"]).all()
        assert (cores <= [4, 6, 3.3 + 1e-9, 1]).all()
    assert len(closed) == 5 * 24 > len(finished) > 40


def test_finished_jobs_leave_nothing_behind():
    job, dispatcher, sizes = chains("abcde"), Dispatcher(Platform.of(2), history=20), []
    tracemalloc.start()
    try:
        for nth in range(120):
            finish_all(dispatcher, dispatcher.add(job, 9 * nth, f"{nth}/"), 9 * nth)
            assert dispatcher.lost(1, 9 * nth + 6) == dispatcher.restored(1, 9 * nth + 7) == []
            if nth in (39, 119):
                gc.collect()  # only a full collection empties Python's lists of spare tuples
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 80 * 500  # a job that is remembered takes over 4,000 bytes
    trace = dispatcher.trace()
    assert trace.problem.ids[0] == "116/a" and len(trace.outages) == 4


@pytest.mark.parametrize("method", ["policy", "heft"])
def test_saving_and_loading_after_each_event_changes_nothing(tmp_path, method):
    def reloaded(dispatcher):
        dispatcher.save(tmp_path / "run.json")
        return Dispatcher.load(tmp_path / "run.json")

    problem = on_four_devices(1)
    straight = drive(Dispatcher(problem, method=method), 0, OUTAGES)
    again = drive(Dispatcher(problem, method=method), 0, OUTAGES, between=reloaded)
    assert again.attempts == straight.attempts


def test_what_waits_is_avoided_or_is_unwanted_survives_loading(tmp_path):
    model = independent([1, 1], {"cores": 1, "memory": 10}, 2, keeps={"memory": [6, 6]})
    dispatcher, path = (
        Dispatcher(chains("ab", "c").replace(platform=model.platform)),
        tmp_path / "d",
    )
    assert dispatcher.start() == [("a", 0), ("c", 1)]
    dispatcher.add(model, prefix="1/"), dispatcher.add(model, prefix="2/"), dispatcher.cancel("c")
    assert dispatcher.failed("a", avoid=True) == [("1/t0", 0)]
    dispatcher.save(path)
    loaded = Dispatcher.load(path)
    assert (loaded.running, loaded.unwanted, loaded.added) == (dispatcher.running, ["c"], 3)
    assert loaded.finished("1/t0") == [] and loaded.failed("c") == [("a", 1)]
    assert len(finish_all(loaded, loaded.running, 100)) == 5 and loaded.done


def test_a_bad_file_is_named(tmp_path):
    dispatcher, path = Dispatcher(chains("ab")), tmp_path / "run.json"
    dispatcher.start(0), dispatcher.save(path)
    top = json.loads(text := path.read_text())
    for content, message in (
        (text[:-30], "damaged"),
        ("[]", "no saved Dispatcher"),
        (json.dumps(top | {"format": "jaxsched-dispatcher/9"}), "this release reads"),
        (text.replace('"running":[[0,', '"running":[[1,'), "'b' cannot have started"),
        (text.replace('"own_policy":false', '"own_policy":true'), "give that again"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=f"run.json: .*{message}"):
            Dispatcher.load(path)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert Dispatcher.load(path).running == [("a", 0)]


def test_the_dispatcher_names_mistakes_and_goes_on():
    dispatcher = Dispatcher(
        make_problem([[1, math.inf], [math.inf, 1]], [(0, 1, 0)]), method="heft"
    )
    assert dispatcher.start() == [("t0", 0)]
    for mistake, message in (
        (lambda: dispatcher.finished("t9"), "has no task 't9'"),
        (lambda: dispatcher.finished("t1"), "'t1' is not running"),
        (lambda: dispatcher.finished("t0", device=1), "is running on 'd0', not 'd1'"),
        (lambda: dispatcher.finished("t1", device=1), "'t1' is not running"),
        (lambda: dispatcher.finished("t0", math.nan), "time is nan"),
        (lambda: dispatcher.lost("d2"), "unknown device 'd2'"),
        (lambda: Dispatcher(dispatcher.problem, method="dmdaz"), "did you mean 'dmdas'"),
        (lambda: Dispatcher(dispatcher.problem, "run", "dmdas"), "takes no policy"),
        (lambda: Dispatcher(dispatcher.problem, cv=(0.1, 0.2, 0.3)), "cv has 3 numbers"),
        (lambda: Dispatcher(dispatcher.problem, objective="mean"), "unknown objective"),
        (lambda: Dispatcher("graph.json"), "takes a problem"),
        (lambda: dispatcher.add(dispatcher.problem, 99), "has a task 't0' too"),
        (lambda: dispatcher.add(make_problem([[1]]), prefix="b"), "differs from"),
        (lambda: dispatcher.failed("t1"), "'t1' is not running"),
        (lambda: dispatcher.cancel(), "either a task or a job"),
        (lambda: dispatcher.cancel(job="x"), "has no job 'x'"),
    ):
        with pytest.raises(InputError, match=message):
            mistake()
    assert dispatcher.added == 1 and dispatcher.time < 99
    assert dispatcher.lost("d1") == dispatcher.finished("t0") == []
    assert dispatcher.stranded == ["t1"] and not dispatcher.done
    assert dispatcher.restored(1) == [("t1", 1)]
    assert dispatcher.lost("d1") == dispatcher.finished("t1", device="d1") == []  # a late report
    assert dispatcher.restored(1) == [("t1", 1)] and not dispatcher.done
    with pytest.raises(InputError, match="is running on 'd1', not 'd0'"):
        dispatcher.finished("t1", device="d0")
    assert dispatcher.finished("t1", device="d1") == [] and dispatcher.done
    with pytest.raises(InputError, match="'t0' has finished already"):
        dispatcher.finished("t0", device="d0")


@pytest.mark.parametrize("origin", [0.0, 1.8e9])
@pytest.mark.parametrize("wait", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_dispatcher_shuns_a_straggler_on_any_clock(origin, wait):
    chain = make_problem([[1, 2]] * 3, [(0, 1, 0), (1, 2, 0)])
    dispatcher = Dispatcher(chain, method="dmdas", wait=wait)
    assert dispatcher.start(origin) == [("t0", 0)]
    assert dispatcher.finished("t0", origin + 6) == [("t1", 1)]
