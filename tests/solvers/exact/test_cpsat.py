import _thread
import math
import signal
import sys

import numpy as np
import pytest

from jaxsched import InputError, Platform, Problem, check
from jaxsched.solvers.exact import cpsat as module
from jaxsched.solvers.exact.cpsat import cpsat
from jaxsched.solvers.exact.symmetry import alike_devices
from jaxsched.solvers.heuristics.greedy_pairs import etf
from jaxsched.solvers.heuristics.heft import heft
from tests.problem.test_bounds import with_shared_classes
from tests.reference import heft_paper, optimum, peft_paper, random_problem, scaled

cp_model = pytest.importorskip("ortools.sat.python.cp_model")
cpsat_model = pytest.importorskip("jaxsched.solvers.exact.cpsat_model")


def with_odd_times(problem, seed):
    """Times with no common unit, a few of them far shorter than the solver's tick."""
    rng = np.random.default_rng(seed)
    shape = problem.class_times.shape
    factors = rng.uniform(0.5, 2, shape) * rng.choice([1, 1e-9], shape, p=[0.9, 0.1])
    edges = problem.source, problem.target, problem.data
    return Problem(problem.ids, problem.class_times * factors, *edges, problem.platform)


def problems(count, tasks, devices):
    for seed in range(count):
        problem = (with_shared_classes if seed % 3 else random_problem)(seed, tasks, devices)
        problem = with_odd_times(problem, seed) if seed % 2 else scaled(problem, 0.1)
        if etf(problem).makespan > 0:
            yield problem


def solve(model, **parameters):
    solver = cp_model.CpSolver()
    for name, value in {"num_workers": 1, **parameters}.items():
        setattr(solver.parameters, name, value)
    assert solver.solve(model.cp) == cp_model.OPTIMAL
    return solver


@pytest.mark.parametrize(("make", "best"), [(heft_paper, 73), (peft_paper, 113)])
def test_it_proves_the_papers_optima(make, best):
    schedule = cpsat(make(), math.inf)
    assert (schedule.method, check(schedule)) == ("cpsat", [])
    assert schedule.makespan == schedule.proven_bound == schedule.lower_bound == best


def test_the_model_finds_the_optimum_and_never_proves_more():
    for problem in problems(90, (3, 5), (1, 3)):
        model = cpsat_model.Model(etf(problem), math.inf)
        solver, best = solve(model), optimum(problem)
        schedule, proven = model.schedule(solver), solver.best_objective_bound * model.clock.tick
        slack = (1e-6 if model.clock.exact else 10) * model.clock.tick
        assert check(schedule) == []
        assert best - slack <= proven <= best * (1 + 1e-12)
        assert schedule.makespan == pytest.approx(best, abs=slack)


def test_the_hint_is_complete_and_feasible():
    for problem in problems(40, (10, 30), (1, 6)):
        known = etf(problem)
        model = cpsat_model.Model(known, math.inf)
        assert len(model.cp.proto.solution_hint.vars) == len(model.cp.proto.variables)
        solver = solve(model, fix_variables_to_their_hinted_value=True)
        assert model.schedule(solver).makespan <= known.makespan * (1 + 1e-4)


def test_only_devices_with_the_same_class_and_links_are_alike():
    racks = np.array([0, 0, 1, 1, 1])
    platform = Platform.of({"cpu": 4, "gpu": 1}, latency=1 + (racks[:, None] != racks))
    assert alike_devices(platform) == [[0, 1], [2, 3], [4]]
    assert alike_devices(Platform.of(2, bandwidth=[[1, 1], [2, 1]])) == [[0], [1]]


def test_with_no_time_it_gives_hefts_schedule():
    schedule = cpsat(heft_paper(), 0)
    assert (schedule.method, schedule.makespan, schedule.proven_bound) == ("cpsat", 80, 0)


def test_building_stops_at_the_deadline():
    with pytest.raises(TimeoutError):
        cpsat_model.Model(heft(heft_paper()), -math.inf)


def test_ctrl_c_returns_the_best_so_far(monkeypatch):
    class Interrupt(cp_model.CpSolverSolutionCallback):
        sent = False

        def on_solution_callback(self):
            if not self.sent:
                self.sent = True
                _thread.interrupt_main()

    plain = cp_model.CpSolver.solve
    monkeypatch.setattr(cp_model.CpSolver, "solve", lambda *args: plain(*args, Interrupt()))
    problem = with_odd_times(random_problem(1, (80, 80), (4, 4), shortest=1), 0)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        schedule = cpsat(problem, 60)
    finally:
        signal.signal(signal.SIGINT, before)
    assert check(schedule) == []
    assert 0 < schedule.proven_bound < 0.9999 * schedule.makespan
    assert schedule.makespan <= heft(problem).makespan


def test_it_names_the_extra_when_or_tools_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools", None)
    with pytest.raises(InputError, match=r"jaxsched\[exact\]"):
        cpsat(heft_paper(), 1)


def test_too_large_a_model_is_refused(monkeypatch):
    monkeypatch.setattr(module, "MOST_TERMS", 50)
    with pytest.raises(InputError, match="too large for 'cpsat': 10 tasks and 15 edges on 3"):
        cpsat(heft_paper(), 1)


@pytest.mark.parametrize("seconds", [-1, math.nan])
def test_bad_seconds_are_refused(seconds):
    with pytest.raises(InputError, match="seconds must be 0 or more"):
        cpsat(heft_paper(), seconds)
