"""The online rules where results fill the devices. `Trial.play` checks each trace."""

import math

import jax
import numpy as np
import pytest

from jaxsched import Env, Noise, Platform, Problem, Result, Schedule, check
from jaxsched.solvers import heft
from jaxsched.solvers.online.replan import Replan
from jaxsched.solvers.online.replay import Replay
from jaxsched.solvers.online.simulation import Trial
from tests.result_problems import result_problems

pytestmark = pytest.mark.slow
# One size, so that each rule compiles once.
ENV = Env(12, 4, 64, max_resources=3, max_results=24, max_reads=100)
PROBLEMS = [problem for _, problem in result_problems(15, keeps=False, releases=False)]
ROUGH = Noise(cv=0.5, failures=1.0, permanent=0.0, repair_time=0.3)


def makespan(rule, problem, noise):
    trial = Trial(problem, None, True, noise, 10.0, jax.random.key(0), 1, "on_finish", 1, 0)
    return trial.play(rule, ENV, check=True)[0][0, 0]


def test_a_replayed_plan_takes_its_planned_time_and_ends_under_noise():
    for problem in PROBLEMS:
        rule = Replay.of(plan := heft(problem), ENV)
        assert makespan(rule, problem, Noise()) == pytest.approx(plan.makespan, rel=1e-5)
        assert makespan(rule, problem, ROUGH) < math.inf


def test_a_plan_that_passes_results_on_in_no_time_is_not_taken_for_a_safe_order():
    # Two chains on the second device wait for data from the first. It has room for one result.
    platform = Platform.of({"a": 1, "b": 1}, capacity={"memory": 3})
    results = [Result("x", 1, [2], {"memory": 2}), Result("y", 3, [4], {"memory": 2})]
    times = [[1, math.inf]] + [[math.inf, 0]] * 4
    edges = [0, 1, 0, 3], [1, 2, 3, 4], [2, 0, 4, 0]
    problem = Problem("sabcd", times, *edges, platform, results=results)
    start, finish = np.array([[0, 5, 5, 5, 5], [1, 5, 5, 5, 5]], float)
    assert check(plan := Schedule(problem, np.array([0, 1, 1, 1, 1]), start, finish)) == []
    assert makespan(Replay.of(plan, ENV), problem, Noise()) == pytest.approx(5)


def test_replan_waits_for_no_device_that_results_rule_out():
    ratios = [makespan(Replan(), problem, Noise()) / heft(problem).makespan for problem in PROBLEMS]
    assert np.mean(ratios) < 1.03
