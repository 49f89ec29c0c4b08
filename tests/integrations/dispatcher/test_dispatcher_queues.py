"""The `Dispatcher` where a busy device takes tasks ahead of their turn."""

import math

import pytest

import jaxsched
from jaxsched import Dispatcher, InputError, Noise, Platform, Problem
from jaxsched.integrations.dispatcher.method import WITHOUT_QUEUES
from jaxsched.solvers.online.choice import RULES
from tests.integrations.dispatcher.test_dispatcher import OUTAGES, drive, no_children  # noqa: F401
from tests.reference import random_problem
from tests.resource_problems import independent, resource_problem, with_odd_numbers


def told(answer):
    return [f"{'fetch' if each.is_queued else 'start'} {each.task}" for each in answer]


def fan_out(method="heft", **options):
    """`a` runs on the first device, and sends 4 units of data to `b`, `c` and `d` on the second."""
    times = [[1, math.inf], [math.inf, 9], [math.inf, 8], [math.inf, 7]]
    problem = Problem("abcd", times, [0] * 3, [1, 2, 3], [4] * 3, Platform.of({"x": 1, "y": 1}))
    dispatcher = Dispatcher(problem, method=method, **options)
    assert told(dispatcher.start(0)) == ["start a"]
    return dispatcher


@pytest.mark.parametrize("method", ["heft", "policy"])
def test_a_task_is_fetched_ahead_and_started_in_its_turn(method):
    dispatcher = fan_out(method, queue=1)
    assert told(dispatcher.finished("a", 1)) == ["start b", "fetch c"]
    assert (dispatcher.running, dispatcher.queued) == ([("b", 1)], [("c", 1)])
    with pytest.raises(InputError, match="'c' is queued, and no answer has started it yet"):
        dispatcher.finished("c", 2)
    assert told(dispatcher.finished("b", 14)) == ["start c", "fetch d"]
    assert told(dispatcher.finished("c", 22)) == ["start d"] and not dispatcher.finished("d", 29)
    trace = dispatcher.trace()
    assert jaxsched.check_trace(trace) == [] and trace.makespan == 1 + 4 + 9 + 8 + 7
    assert [(each.queued, each.start) for each in trace.attempts[2:]] == [(1, 14), (14, 22)]


def test_a_queued_task_can_fail_be_cancelled_or_lose_its_device():
    dispatcher = fan_out(queue=2)
    assert told(dispatcher.finished("a", 1)) == ["start b", "fetch c", "fetch d"]
    assert told(dispatcher.failed("c", 2)) == ["fetch c"]
    assert dispatcher.queued == [("d", 1), ("c", 1)]
    assert dispatcher.cancel("d", 3) == dispatcher.unwanted == []
    assert dispatcher.lost(1, 4) == dispatcher.queued == [] and dispatcher.stranded == ["b", "c"]
    assert dispatcher.failed("c", 4, device=1) == []  # a late report that its fetch broke off
    assert told(dispatcher.restored(1, 5)) == ["start b", "fetch c"]
    ended = [(each.task, each.outcome) for each in dispatcher.attempts()]
    assert ended == [("a", "finished"), ("d", "cancelled"), ("b", "lost")]


def test_nothing_overtakes_a_queue_and_it_never_waits_for_room_that_is_kept():
    capacity = {"cores": 4, "memory": 10}
    wide = independent([2, 1], capacity, needs={"cores": [3, 3], "memory": [1, 8]})
    dispatcher = Dispatcher(wide, method="heft", queue=2)
    assert told(dispatcher.start(0)) == ["start t0", "fetch t1"]
    assert told(dispatcher.add(independent([1], capacity), 0, "small/")) == ["fetch small/t0"]
    # Beside the 6 that this keeps, the 8 of `t1` will not come free before the problem is over.
    model = independent([1], capacity, keeps={"memory": 6})
    assert told(dispatcher.add(model, 0, "model/")) == ["start small/t0", "fetch model/t0"]
    assert told(dispatcher.finished("t0", 1)) == ["start model/t0"]
    assert told(dispatcher.finished("model/t0", 2)) == ["start t1"]


@pytest.mark.parametrize("method", ["policy", "heft"])
def test_the_heuristic_and_a_plan_honour_every_limit_and_survive_loading(tmp_path, method):
    def reloaded(dispatcher):
        dispatcher.save(tmp_path / "run.json")
        return Dispatcher.load(tmp_path / "run.json")

    queued = 0
    for seed in range(12):
        problem = with_odd_numbers(resource_problem(seed, (8, 16), (2, 4)).replace(job=None), seed)
        trace = drive(Dispatcher(problem, method=method, queue=2), seed, OUTAGES)
        again = drive(Dispatcher(problem, method=method, queue=2), seed, OUTAGES, between=reloaded)
        assert again.attempts == trace.attempts
        queued += (trace.columns.queued < math.inf).sum()
    assert queued > 5


@pytest.mark.slow
def test_a_compiled_rule_queues_as_in_the_simulator():
    problem = with_odd_numbers(random_problem(2, (40, 40), (3, 3), shortest=1), 2)
    options = {"draws": 1, "transfers": "on_assignment", "queue": 2}
    simulated = jaxsched.evaluate(problem, ["replan"], Noise(), **options).makespans["replan"]
    dispatcher = Dispatcher(problem, None, "replan", cv=0, wait=True, queue=2)
    trace = drive(dispatcher, 0, spread=(1, 1))
    assert trace.makespan == pytest.approx(simulated.item(), rel=1e-5)
    assert (trace.columns.queued < math.inf).any() and list(dispatcher.started_by) == ["replan"]


def test_a_queue_that_cannot_be_is_refused():
    assert set(WITHOUT_QUEUES) == {name for name, rule in RULES.items() if not rule.uses_queues}
    with pytest.raises(InputError, match="the method sjf queues no tasks"):
        Dispatcher(Platform.of(2), method="sjf", queue=1)
    for queue in (-1, 101, 1.5, "2"):
        with pytest.raises(InputError, match="must be a whole number from 0 to 100"):
            Dispatcher(Platform.of(2), queue=queue)
