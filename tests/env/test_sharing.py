"""Resources, releases and the mean completion, against a plain Python simulator."""

import functools
import random

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, InputError, check, to_schedule
from jaxsched.wrappers import TaskOnly
from tests import sharing_reference
from tests.resource_problems import independent, resource_problem

N, K = 14, 4
KEY = jax.random.key(0)
ENV = functools.partial(Env, N, K, 64, max_resources=3, max_keeps=4, arrivals=True)
TWINS = {"dispatch": sharing_reference.Dispatch, "plan": sharing_reference.Plan}


@functools.cache
def compiled(mode):
    env = ENV(mode, dense_reward=True, objective="mean-completion")
    return env, jax.jit(env.reset), jax.jit(env.step), jax.jit(env.sample_action)


@functools.partial(jax.jit, static_argnums=0)
def random_episode(env, key, params):
    def act(state, key):
        state, step = env.step(state, env.sample_action(key, state, params), params)
        return state, (step.reward, step.info["illegal"])

    state, steps = jax.lax.scan(
        act, env.reset(key, params)[0], jax.random.split(key, env.max_steps)
    )
    return state, steps[0].sum(), steps[1].any()


def encode(action):
    return 0 if action is None else 1 + action[0] * K + action[1]


@pytest.mark.parametrize("mode", TWINS)
def test_every_step_equals_the_plain_simulator(mode, form):
    env, reset, step, sample = compiled(mode)
    for seed in range(120):
        problem, rng = resource_problem(seed, tasks=(1, N)), random.Random(seed)
        params, twin, n = env.pack(problem), TWINS[mode](problem), problem.num_tasks
        (state, seen), rewards = reset(KEY, params), []
        while legal := twin.legal():
            mask = np.asarray(seen.action_mask)
            assert np.flatnonzero(mask).tolist() == [encode(action) for action in legal], seed
            assert mask[int(sample(jax.random.key(len(rewards)), state, params))] and not seen.done
            twin.step(action := rng.choice(legal))
            state, seen = step(state, encode(action), params)
            rewards.append(float(seen.reward))
            assert not seen.info["illegal"]
        assert seen.done and len(rewards) <= env.max_steps
        starts, ends = np.array([twin.spans[i][1:] for i in range(n)], float).T
        assert np.asarray(state.start)[:n] * float(params.scale) == pytest.approx(starts, abs=1e-4)
        completion = problem.jobs.completions(ends).mean()
        assert -sum(rewards) == pytest.approx(completion, abs=1e-4), seed
        assert seen.info["mean_completion"] == pytest.approx(completion, abs=1e-4)
        assert seen.info["makespan"] == pytest.approx(ends.max(), abs=1e-4)
        schedule = to_schedule(problem, state)
        assert check(schedule) == [] and (schedule.finish <= ends + 1e-9).all(), seed


@pytest.mark.parametrize("mode", TWINS)
def test_a_pair_without_room_is_flagged_and_replaced(mode, form):
    env, reset, step, _ = compiled(mode)
    problem = independent([1, 1], {"memory": 4}, 2, keeps={"memory": 3})
    state, _ = reset(KEY, params := env.pack(problem))
    taken = int(params.resources.reserved[1])
    state, seen = step(state, encode((0, taken)), params)
    assert seen.info["illegal"] and state.device[0] == 1 - taken


def test_a_full_profile_stays_feasible():
    rng = np.random.default_rng(0)
    cores, times = rng.integers(1, 9, 60), rng.uniform(1, 9, 60)
    problem = independent(
        times, {"cores": 16}, needs={"cores": cores}, release=rng.uniform(0, 50, 60)
    )
    env = Env.fitting([problem], mode="plan", max_gaps=1)
    state, _, _ = random_episode(env, KEY, params := env.pack(problem))
    begins = state.timeline.occupancy.begins
    assert begins.shape == (1, 32) and np.isfinite(begins).sum() == 30
    start = np.asarray(state.start, float) * float(params.scale)
    assert check(jaxsched.Schedule(problem, np.zeros(60, int), start, start + times), 1e-5) == []


def test_the_compiled_heft_equals_the_hosts():
    env, heft = ENV("affinity"), jax.jit(jaxsched.heft)
    for seed in range(60):
        problem = resource_problem(seed, tasks=(1, N))
        found = to_schedule(problem, heft(env.pack(problem)))
        assert found.finish == pytest.approx(jaxsched.schedule(problem, "heft").finish), seed


def test_task_only_picks_a_device_with_room():
    problem = independent([5, 5, 1], {"cores": [4, 3]}, 2, needs={"cores": [3, 1, 2]})
    env = TaskOnly(Env.fitting([problem]))
    (state, _), step = (
        jax.jit(env.reset)(KEY, params := env.unwrapped.pack(problem)),
        jax.jit(env.step),
    )
    for action in (1, 3, 2):
        state, seen = step(state, action, params)
        assert not seen.info["illegal"]
    assert state.inner.device.tolist() == [0, 0, 1]


def test_an_environment_refuses_what_it_has_no_room_for():
    cores = independent([1, 1], {"cores": 2}, needs={"cores": [1, 2]})
    with pytest.raises(InputError, match="has 1 resources, but the environment holds 0"):
        Env(2, 1, 1).pack(cores)
    with pytest.raises(InputError, match="has releases"):
        Env(2, 1, 1).pack(independent([1, 1], {}, release=[0, 1]))
    with pytest.raises(InputError, match="have resources and lack jobs"):
        Env(2, 1, 1).reset(KEY, Env.fitting([cores]).pack(cores))


def test_params_from_arrays_and_refresh_keep_resources_and_jobs():
    amounts = {"needs": [[3], [2], [2]], "capacity": [[4], [2]]}
    params = jaxsched.make_params(
        np.full((3, 2), 2), [0], [1], **amounts, release=[5, 0, 1], job=[0, 0, 1]
    )
    problem = jaxsched.unpack(jaxsched.refresh(params), resources=["cores"])
    assert problem.times.tolist() == [[2, np.inf], [2, 2], [2, 2]]
    assert problem.release.tolist() == [5, 0, 1] and problem.jobs.arrival.tolist() == [5, 1]
    assert params.lower_bound * params.scale == 9 and params.jobs.lower_bound * params.scale == 3
    with pytest.raises(InputError, match="releases must be finite"):
        jaxsched.make_params(np.full((3, 2), 2), [0], [1], **amounts, release=-1, job=[0, 0, 1])


def test_round_amounts_fill_a_device_beside_an_odd_one():
    needs = {"memory": [32e9] * 6 + [1_234_567_891]}
    problem = independent([10] * 6 + [0], {"cores": 4, "memory": 96e9}, needs=needs)
    table = Env.fitting([problem]).pack(problem).resources
    assert 3 * table.needs[0, -1] == table.capacity[0, -1] > 2**23
    assert 0 < table.needs[6, -1] / table.capacity[0, -1] - 1_234_567_891 / 96e9 < 2**-23


def test_a_task_that_fits_nowhere_is_not_taken_for_padding():
    with pytest.raises(InputError, match=r"task 2 fits on no device: it needs \[9\].*\[\[4\]\]"):
        jaxsched.make_params(np.ones((3, 1)), [0], [1], needs=[[1], [1], [9]], capacity=[[4]])


@pytest.mark.parametrize(("max_gaps", "start"), [(0, 5), (1, 0)])
def test_without_gaps_no_task_starts_before_one_that_its_device_already_has(max_gaps, start):
    problem = independent([1, 1], {"cores": 2}, release=[5, 0])
    env = Env.fitting([problem], mode="plan", max_gaps=max_gaps)
    state, _ = env.reset(KEY, params := env.pack(problem))
    step = jax.jit(env.step)
    for action in (1, 2):
        state, _ = step(state, action, params)
    assert to_schedule(problem, state).start.tolist() == [5, start]
