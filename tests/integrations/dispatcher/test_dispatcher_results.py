"""The `Dispatcher` where results fill the devices."""

import json
import math
import random

import numpy as np
import pytest

from jaxsched import Dispatcher, InputError, Platform, Problem, Result, check_trace, schedule
from tests.integrations.dispatcher.test_dispatcher import OUTAGES, drive, no_children  # noqa: F401
from tests.resource_problems import independent, need
from tests.result_problems import result_problems

PROBLEMS = [(seed, problem.replace(job=None)) for seed, problem in result_problems(30)]


def chain(sizes, devices=1, memory=10):
    """Each task passes a result of the given size to the next."""
    n, platform = len(sizes), Platform.of(devices, capacity={"cores": 4, "memory": memory})
    results = [Result(f"x{i}", i, [i + 1], {"memory": size}) for i, size in enumerate(sizes)]
    graph = range(n), range(1, n + 1), [0] * n
    ids = [f"t{i}" for i in range(n + 1)]
    return Problem(ids, [[1]] * (n + 1), *graph, platform, results=results)


def require_room(dispatcher, problems, placed):
    """Count what must really be on each device now, from the answers and the attempts alone."""
    records, busy = dispatcher.attempts(), dict(dispatcher.running)
    finished = {each.task for each in records if each.outcome == "finished"}
    closed = finished | {each.task for each in records if each.outcome == "cancelled"}
    for name, capacity in problems[0].platform.capacity.items():
        use = np.zeros(len(capacity))
        for nth, problem in enumerate(problems[: dispatcher.added]):
            ids = [f"{nth}/{task}" for task in problem.ids]
            there = {i: placed[id] for i, id in enumerate(ids) if id in busy or id in finished}
            if closed.issuperset(ids):
                continue
            for i, j in there.items():
                use[j] += need(problem, i, name) * (ids[i] in busy)
                use[j] += problem.keeps[name][i] if name in problem.keeps else 0
            for _, keeps, tasks in problem.shared:
                use[list({there[i] for i in tasks if i in there})] += keeps.get(name, 0)
            for _, producer, readers, size in problem.results:
                is_over = readers and closed.issuperset(ids[i] for i in (producer, *readers))
                if producer in there and not is_over:
                    holders = {there[producer], *(there[i] for i in readers if ids[i] in busy)}
                    use[list(holders)] += size.get(name, 0)
        assert (use <= capacity + 1e-9).all()


def mixed_run(problems, method, seed, path=None, wait=False, queue=0):
    """Random events until all is done. With a `path`, it is saved and loaded in between."""
    rng, platform = random.Random(seed), problems[0].platform
    dispatcher = Dispatcher(platform, None, method, wait=wait, queue=queue)
    now, placed, down = 0, {}, []
    while dispatcher.added < len(problems) or not dispatcher.done:
        running, chance, now = sorted(dispatcher.running), rng.random(), now + 20
        running += dispatcher.queued * (chance < 0.1 or 0.3 < chance < 0.35)
        task, started = rng.choice(running).task if running else None, []
        if dispatcher.added < len(problems) and (chance < 0.3 or dispatcher.done):
            started = dispatcher.add(problems[dispatcher.added], now, f"{dispatcher.added}/")
        elif not task and dispatcher.next_release < math.inf:
            started = dispatcher.start(now)
        elif not task or (down and chance > 0.95):
            assert down and (task or dispatcher.stranded), f"a dead end with seed {seed}"
            started = dispatcher.restored(down.pop(), now)
        elif chance < 0.1:
            started = dispatcher.failed(task, now, avoid=chance < 0.06)
        elif 0.3 < chance < 0.33:
            started = dispatcher.cancel(task, now)
        elif 0.33 < chance < 0.35:
            started = dispatcher.failed(task, now, retry=False)
        elif 0.35 < chance < 0.43:
            down.append(rng.randrange(len(platform)))
            started = dispatcher.lost(down[-1], now)
        else:
            started = dispatcher.finished(task, now)
        placed |= dict(started)
        require_room(dispatcher, problems, placed)
        assert not wait or "heuristic" not in dispatcher.started_by
        if path and now % 100 == 0:
            dispatcher.save(path)
            dispatcher = Dispatcher.load(path, wait=wait)
    return dispatcher


def crowd(problem, frees_all):
    """It three times, and once without results.

    A trace counts outputs and keeps to its end, so one that `frees_all` has neither.
    """
    if frees_all:
        results = [each for each in problem.results if each.readers]
        problem = problem.replace(results=results, keeps=None, shared=())
    return [problem, problem, problem.replace(results=()), problem]


def runnable(problems):
    """A task of no time needs room in a real run, which a few of the problems do not leave it."""
    try:
        return all(Dispatcher(problem, method="fifo") for problem in problems)
    except InputError:
        return False


@pytest.mark.parametrize("method", ["policy", "heft"])
def test_one_problem_ends_with_a_valid_trace(method):
    aborted = 0
    for seed, problem in PROBLEMS:
        if problem.num_devices > 1 and runnable([problem]):
            aborted += drive(
                Dispatcher(problem, method=method), seed, OUTAGES
            ).columns.aborted.sum()
    assert aborted > 10


@pytest.mark.parametrize("queue", [0, 2])
@pytest.mark.parametrize("method", ["policy", "heft"])
def test_any_mix_of_problems_and_events_overfills_no_device_and_comes_to_an_end(method, queue):
    runs = 0
    for seed, problem in PROBLEMS[method == "heft" :: 2]:
        if runnable(problems := crowd(problem, frees_all := seed % 3 > 0)):
            trace, runs = mixed_run(problems, method, seed, queue=queue).trace(), runs + 1
            assert not frees_all or check_trace(trace) == [], seed
    assert runs > 9


@pytest.mark.parametrize(("queue", "version"), [(0, 2), (2, 3)])
def test_saving_and_loading_changes_nothing(tmp_path, queue, version):
    path = tmp_path / "run.json"
    for seed, problem in result_problems(4, devices=(2, 3), shortest=1):
        problems = crowd(problem.replace(job=None), frees_all=False)[1:]
        straight = mixed_run(problems, "dmdas", seed, queue=queue).attempts()
        assert mixed_run(problems, "dmdas", seed, path, queue=queue).attempts() == straight
    assert json.loads(path.read_text())["format"] == f"jaxsched-dispatcher/{version}"


@pytest.mark.slow
@pytest.mark.parametrize("queue", [0, 2])
def test_a_compiled_rule_chooses_among_the_legal_starts_with_no_help(queue):
    problem = result_problems(1, tasks=(12, 12), devices=(3, 3), shortest=1, keeps=False)[0][1]
    for seed in range(3):
        problems = crowd(problem.replace(job=None), frees_all=True)
        trace = mixed_run(problems, "critical-path", seed, wait=True, queue=queue).trace()
        assert check_trace(trace) == [] and (trace.columns.queued < math.inf).any() == bool(queue)


def test_a_plan_is_followed_exactly():
    for seed, problem in result_problems(12, shortest=1, releases=False):
        plan, dispatcher = schedule(problem, "heft"), Dispatcher(problem, method="heft")
        attempts = sorted(drive(dispatcher, seed).attempts)
        assert [each.device for each in attempts] == plan.device.tolist(), seed
        assert list(dispatcher.started_by) == ["heft"]


def test_a_younger_problem_takes_only_what_the_older_ones_will_not_need():
    dispatcher = Dispatcher(chain([1, 6]))  # it will hold 7 of 10
    assert dispatcher.start(0) == [("t0", 0)]
    assert dispatcher.add(chain([4]), 0, "large/") == []
    assert dispatcher.add(chain([3]), 0, "small/") == [("small/t0", 0)]
    assert dispatcher.finished("t0", 1) == [("t1", 0)]


def test_results_that_keep_coming_do_not_starve_a_problem_without_any():
    hungry = independent([1], {"cores": 4, "memory": 10}, needs={"memory": 8})
    dispatcher = Dispatcher(chain([3]))
    assert dispatcher.start(0) == [("t0", 0)] and dispatcher.add(hungry, 0, "hungry/") == []
    assert dispatcher.add(chain([3]), 0, "next/") == []
    assert dispatcher.finished("t0", 1) == [("t1", 0)]
    assert dispatcher.finished("t1", 2) == [("hungry/t0", 0)]


def test_cancelling_the_readers_frees_a_result():
    dispatcher = Dispatcher(Platform.of(1, capacity={"cores": 4, "memory": 10}))
    first = chain([8, 0]).replace(release=[0, 50, 0], job=["a", "a", "a"])
    first = first.replace(source=[0], target=[1], data=[0], results=first.results[:1])
    assert len(dispatcher.add(first, 0)) == 2 and dispatcher.add(chain([8]), 0, "b/") == []
    assert dispatcher.finished("t0", 1) == [] and dispatcher.cancel("t1", 2) == [("b/t0", 0)]


@pytest.mark.parametrize("method", ["fifo", "heft"])
def test_a_new_safe_order_is_found_when_a_device_is_lost(method):
    # Two chains that each fill a device: the one that is left can take them only in turn.
    one = chain([6], devices=2)
    results = [*one.results, Result("y", 2, [3], {"memory": 6})]
    problem = Problem("abcd", [[1]] * 4, [0, 2], [1, 3], [0, 0], one.platform, results=results)
    dispatcher = Dispatcher(problem, method=method)
    assert dispatcher.start(0) == [("a", 0), ("c", 1)]
    assert dispatcher.lost(0, 0.5) == [] and dispatcher.stranded == []
    for now, (task, then) in enumerate(("cd", "da", "ab"), 1):
        assert dispatcher.finished(task, now) == [(then, 1)]
    assert dispatcher.finished("b", 4) == [] and check_trace(dispatcher.trace()) == []


def test_tasks_are_stranded_if_the_other_devices_have_no_room_for_their_results():
    problem = chain([6, 0, 6], devices=2)
    outputs = [each._replace(readers=[]) for each in problem.results]
    dispatcher = Dispatcher(problem.replace(results=outputs))
    ((_, device),) = dispatcher.start(0)
    dispatcher.lost(1 - device, 0)
    assert dispatcher.finished("t0", 1) == [("t1", device)]
    assert dispatcher.finished("t1", 2) == [] and "t2" in dispatcher.stranded
    assert dispatcher.restored(1 - device, 3) == [("t2", 1 - device)]


def test_a_problem_whose_results_cannot_fit_is_refused():
    problem = chain([6, 0, 6])
    dispatcher = Dispatcher(problem)
    with pytest.raises(InputError, match=r"no schedule exists .* the result 'x0'"):
        outputs = [each._replace(readers=[]) for each in problem.results]
        dispatcher.add(problem.replace(results=outputs), prefix="outputs/")
    assert dispatcher.added == 1
