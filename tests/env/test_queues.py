"""Queues, on cases timed by hand. `test_engine.py` holds them to a plain simulator."""

from dataclasses import replace
from math import inf

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, InputError
from jaxsched.agent.features.columns import PREFETCH
from jaxsched.report.plots.trace_chart import trace_chart
from tests.reference import make_problem

KEY = jax.random.key(0)
# Task 0 on device 0 feeds tasks 2 and 3, whose data takes 3 and 1. Device 1 first runs task 1.
PROBLEM = make_problem([[1, inf], [inf, 5], [inf, 1], [inf, 2]], [(0, 2, 3), (0, 3, 1)])
ENV = Env.fitting([PROBLEM], transfers="on_assignment", queue=2)
PARAMS = ENV.pack(PROBLEM)
STEP = jax.jit(ENV.step)


def after(*pairs):
    state, step = jax.jit(ENV.reset)(KEY, PARAMS)
    for task, device in pairs:
        state, step = STEP(state, 1 + task * 2 + device, PARAMS)
        assert not step.info["illegal"]
    return state, step


def test_queued_tasks_run_in_turn_and_their_data_travels_meanwhile(tmp_path):
    state, step = after((0, 0), (1, 1), (3, 1), (2, 1))
    assert step.done and -step.reward == pytest.approx(5 + 2 + 1)
    trace = jaxsched.to_trace(PROBLEM, state, PARAMS)
    runs = trace.columns
    found = np.column_stack([runs.task, runs.queued, runs.assigned, runs.start, runs.finish])
    wanted = [[0, inf, 0, 0, 1], [1, inf, 0, 0, 5], [3, 1, 5, 5, 7], [2, 1, 7, 7, 8]]
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
    jaxsched.save_trace(trace, tmp_path / "run.json")
    assert jaxsched.load_trace(tmp_path / "run.json", PROBLEM).attempts == trace.attempts

    def faults(queued):
        attempts = [*trace.attempts[:3], trace.attempts[3]._replace(queued=queued)]
        return " ".join(jaxsched.check_trace(replace(trace, attempts=attempts)))

    assert faults(1) == faults(4) == ""
    assert "before its input from" in faults(4.5) and "before its input from" in faults(inf)
    assert "is queued at 0.5, but its predecessor" in faults(0.5)
    assert "has its turn before 't2', which was queued ahead" in faults(0.5)
    assert b"queue of the row below" in trace_chart(trace, "svg")
    assert "after its turn" in faults(7.5)


def test_a_scheduler_sees_the_queue_and_when_it_should_end():
    state, step = after((0, 0), (1, 1), (3, 1))
    assert state.queues.tasks.tolist() == [[-1, -1], [-1, 3]]
    assert step.observation.idle.all() and step.observation.time == pytest.approx(1)
    np.testing.assert_allclose(step.observation.progress, [1, 0.2, 0, 0.001, 0, 0.8], rtol=1e-5)
    assert state.earliest_starts(PARAMS, 2)[1] * PARAMS.scale == pytest.approx(7)


def test_a_policys_columns_on_queues_are_as_worked_by_hand():
    seen = jaxsched.Shortlist(ENV, 1, 1, True, ["time", "prefetch"])

    @jax.jit
    def options(inner):
        state, step = seen.begin(KEY, PARAMS)
        return seen.offer(state.replace(inner=inner), step, PARAMS)[1].observation

    [row] = np.asarray(options(after((0, 0), (1, 1), (3, 1))[0]).prefetch)
    found = dict(zip(PREFETCH, np.sign(row) * np.expm1(abs(row)), strict=True))
    assert found["tasks_ahead"] == pytest.approx(2)
    # Assigned at 5, when task 1 ends, task 2 would have its data at 8 and not start at 7.
    times = {"time_until_free": 6, "transfer_time": 3, "delay_by_waiting": 1}
    for name, wanted in times.items():
        assert found[name] * PARAMS.scale == pytest.approx(wanted, rel=1e-4), name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue": -1}, "queue is -1"),
        ({"queue": 1.5}, "whole number"),
        ({"queue": True}, "whole number"),
        ({"queue": 101}, "0 to 100"),
        ({"queue": 1, "mode": "plan"}, "needs the mode 'dispatch'"),
    ],
)
def test_a_bad_queue_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Env(4, 2, 4, **options)
