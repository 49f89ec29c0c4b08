"""Results in Plan and Dispatch: legal actions reach the end, and equal the host's."""

import random

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, InputError, Noise, Result
from jaxsched.env.dynamics.affinity import heft
from jaxsched.env.packing import unpack
from jaxsched.host.live_results import LiveResults
from jaxsched.host.room import Room
from jaxsched.solvers.heuristics.placement import Placement
from tests.result_problems import result_problems

N, K = 12, 4
PARTS = {"max_resources": 3, "max_keeps": 4, "arrivals": True, "max_results": 24, "max_reads": 100}
PROBLEMS = result_problems(30, shortest=1)
ROUGH = Noise(cv=0.5, stragglers=1.5, failures=3.0, permanent=0.0, repair_time=0.3)


def play(env, params, seed, reset, step):
    """Each state of a random episode, with its legal pairs and the pair taken, if any."""
    (state, seen), rng = reset(jax.random.key(seed), params), random.Random(seed)
    for _ in range(env.max_steps):
        mask = np.asarray(seen.action_mask)
        action = rng.choice(np.flatnonzero(mask).tolist())
        yield state, mask[1:].reshape(N, K), divmod(action - 1, K) if action else None
        state, seen = step(state, action, params)
        if seen.done:
            break
    assert seen.done and not seen.info["failed"], seed
    yield state, None, None


def test_plan_admits_and_places_as_the_host_does(form):
    env = Env(N, K, 64, mode="plan", max_gaps=32, **PARTS)
    programs = jax.jit(env.reset), jax.jit(env.step)
    for seed, problem in PROBLEMS[: 8 if form == "dense" else None]:
        host, (n, k) = Placement(problem), problem.times.shape
        *steps, (last, _, _) = play(env, env.pack(problem), seed, *programs)
        for state, legal, (task, device) in steps:
            ready = np.flatnonzero(
                (np.asarray(state.pending) == 0) & (np.asarray(state.device) < 0)
            )
            ready = ready[ready < n]
            assert (legal[ready, :k] == host.timeline.admits(ready)).all(), seed
            host.place_on(task, device)
        assert last.start[:n] * last.scale == pytest.approx(host.start, rel=1e-4), seed
        assert jaxsched.check(jaxsched.to_schedule(problem, last)) == [], seed


@pytest.mark.parametrize(
    ("noise", "form"), [(False, "indexed"), (True, "indexed"), (True, "dense")], indirect=["form"]
)
def test_dispatch_admits_as_the_host_does(noise, form):
    env = Env(N, K, 64, transfers="either" if noise else "on_finish", max_failures=2, **PARTS)
    programs, aborted = (jax.jit(env.reset), jax.jit(env.step)), 0
    for seed, problem in PROBLEMS[: 8 if form == "dense" else None]:
        params, k = env.pack(problem), problem.num_devices
        params = jaxsched.with_noise(params, ROUGH, horizon=20.0) if noise else params
        room, claim = Room.of(problem, problem.resources)
        host, running = LiveResults(room, claim), {}
        *steps, (last, _, _) = play(env, params, seed, *programs)
        for state, legal, pair in jax.device_get([(s.replace(key=None), *r) for s, *r in steps]):
            for task in [task for task in running if state.slots[task] < 0]:
                room.finish(claim, task, running.pop(task))
                host.end(task, aborted=state.device[task] < 0)
            ready = np.flatnonzero(jaxsched.env.state.ready_tasks(state, params))
            assert (legal[ready, :k] == host.fits(ready) & (state.status[:k] == 0)).all(), seed
            if pair:
                room.start(claim, *pair)
                host.start(*pair)
                running[pair[0]] = pair[1]
        if noise:
            trace = jaxsched.to_trace(problem, last, params)
            aborted += trace.columns.aborted.sum()
            assert jaxsched.check_trace(trace) == [], seed
        else:
            assert jaxsched.check(jaxsched.to_schedule(problem, last)) == [], seed
    assert aborted > 3 or not noise


@pytest.mark.parametrize(
    ("noise", "form"), [(False, "indexed"), (True, "dense")], indirect=["form"]
)
def test_queues_lead_to_no_dead_end_and_overfill_nothing(noise, form):
    transfers = "either" if noise else "on_finish"
    env = Env(N, K, 64, transfers=transfers, max_failures=2, queue=2, **PARTS)
    programs, queued, aborted = (jax.jit(env.reset), jax.jit(env.step)), 0, 0
    for seed, problem in PROBLEMS:
        params = env.pack(problem)
        params = jaxsched.with_noise(params, ROUGH, horizon=20.0) if noise else params
        *steps, (last, _, _) = play(env, params, seed, *programs)
        queued += any((np.asarray(state.queues.tasks) >= 0).any() for state, *_ in steps)
        if noise:
            trace = jaxsched.to_trace(problem, last, params)
            aborted += trace.columns.aborted.sum()
            assert jaxsched.check_trace(trace) == [], seed
        else:
            assert jaxsched.check(jaxsched.to_schedule(problem, last)) == [], seed
    assert queued > 10 and (aborted > 3 or not noise)


@pytest.mark.parametrize("mode", ["plan", "dispatch"])
def test_odd_sizes_and_tasks_of_little_or_no_time_lead_to_no_dead_end(mode):
    env = Env(N, K, 64, mode=mode, **PARTS | ({"max_gaps": 32} if mode == "plan" else {}))
    programs = jax.jit(env.reset), jax.jit(env.step)
    for seed, problem in result_problems(40, releases=False):
        rng = np.random.default_rng(seed)
        # No unit divides these, so the simulator rounds them up, past what the devices have.
        odd = {name: 1 - 1e-8 * rng.random() for name in ("memory", "disk")}
        results = [
            Result(*each[:3], {name: size * odd[name] for name, size in each.size.items()})
            for each in problem.results
        ]
        times = problem.class_times * rng.choice([1, 1e-9], (problem.num_tasks, 1))
        problem = problem.replace(results=results, class_times=times)
        *_, (last, _, _) = play(env, env.pack(problem), seed, *programs)
        assert jaxsched.check(jaxsched.to_schedule(problem, last)) == [], seed


def test_compiled_heft_equals_the_hosts():
    env, run = Env(N, K, 64, mode="affinity", **PARTS), jax.jit(heft)
    for seed, problem in PROBLEMS:
        state = run(env.pack(problem))
        wanted = jaxsched.solvers.heft(problem).device
        assert (state.device[: problem.num_tasks] == wanted).all(), seed


def test_a_task_of_no_time_is_kept_from_a_device_that_its_result_would_overfill():
    platform = jaxsched.Platform.of(2, capacity={"memory": [np.inf, 1e9]})
    results = [Result("x", 0, [1], {"memory": 40e9})]
    problem = jaxsched.Problem("ab", [[0], [1]], [0], [1], [0], platform, results=results)
    assert Env.fitting([problem]).pack(problem).eligible.tolist() == [[True, False]] * 2


def test_packing_keeps_results_or_says_that_there_is_no_room():
    problem = next(p for _, p in result_problems(20) if len(p.result_table.reader) > 3)
    table, env = problem.result_table, Env.fitting([problem])
    again = unpack(env.pack(problem), resources=problem.resources.names).results
    assert [each.producer for each in again] == table.producer.tolist()
    assert [list(each.readers) for each in again] == table.readers
    with pytest.raises(InputError, match=r"has \d+ results, but the environment holds 0"):
        Env.fitting([problem], max_results=0).pack(problem)
