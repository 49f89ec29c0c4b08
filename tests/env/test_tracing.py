"""`to_schedule` and `to_trace` give an episode's own times."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, InputError, check, check_trace, to_schedule, to_trace
from jaxsched.wrappers import Wrapper

CHAIN = jaxsched.from_arrays([2, 9, 1], [(0, 1), (1, 2)], devices=1)


@dataclass(frozen=True)
class Slower(Wrapper):
    def reset(self, key, params):
        return self.env.reset(key, jaxsched.refresh(params.replace(times=2 * params.times)))

    def step(self, state, action, params):
        return self.env.step(
            state, action, jaxsched.refresh(params.replace(times=2 * params.times))
        )


@dataclass(frozen=True)
class Shifted(Wrapper):
    """Each task's data comes `by` later."""

    by: float

    def step(self, state, action, params):
        moved = (state.arrival + self.by / params.scale).clip(0)
        return self.env.step(state.replace(arrival=moved), action, params)


@partial(jax.jit, static_argnums=0)
def reset(env, params):
    return env.reset(jax.random.key(0), params)


@partial(jax.jit, static_argnums=0)
def advance(env, state, action, params):
    return env.step(state, action, params)


def played(env, problem):
    params = env.unwrapped.pack(problem)
    state, step = reset(env, params)
    while not step.done:
        state, step = advance(env, state, np.flatnonzero(step.action_mask)[-1], params)
    return state, step, params


def test_an_episode_with_other_task_times_is_refused_unless_the_problem_has_them():
    state, *_ = played(Slower(Env.fitting([CHAIN], mode="plan")), CHAIN)
    with pytest.raises(InputError, match="'0' took 4 in this episode, but takes 2"):
        to_schedule(CHAIN, state)
    assert to_schedule(CHAIN.replace(class_times=2 * CHAIN.class_times), state).makespan == 24


def test_delays_that_a_wrapper_added_stay():
    state, step, _ = played(Shifted(Env.fitting([CHAIN], mode="plan"), 1.0), CHAIN)
    schedule = to_schedule(CHAIN, state)
    assert schedule.start == pytest.approx([1, 4, 14]) and check(schedule) == []
    assert schedule.makespan == pytest.approx(-step.reward) and schedule.problem is CHAIN


def test_an_episode_that_started_a_task_too_soon_is_refused():
    problem = jaxsched.from_arrays([2, 9], [(0, 1)], devices=1).replace(release=[0, 5])
    state, *_ = played(Shifted(Env.fitting([problem], mode="plan"), -1.0), problem)
    with pytest.raises(InputError, match="'1' started at 3 in this episode, but cannot before 5"):
        to_schedule(problem, state)


def test_releases_that_are_epoch_stamps_are_played_from_the_first_arrival():
    problem = CHAIN.replace(release=1.8e9 + np.array([0, 3, 0]))
    state, step, params = played(Env.fitting([problem]), problem)
    assert step.reward == pytest.approx(-13)
    assert to_schedule(problem, state).start - 1.8e9 == pytest.approx([0, 3, 12])
    trace = to_trace(problem, state, params)
    assert [each.start - 1.8e9 for each in trace.attempts] == pytest.approx([0, 3, 12], abs=1e-4)
    assert check_trace(trace) == []


@pytest.mark.parametrize("shift", [0, 100, 1.8e9])
@pytest.mark.parametrize("mode", ["plan", "dispatch"])
def test_shifting_all_releases_changes_no_normalised_reward(mode, shift):
    problem = jaxsched.from_arrays([2, 2], devices=2).replace(release=shift + np.array([0, 1]))
    env = Env.fitting([problem], mode=mode, normalize_reward=True, arrivals=True)
    state, step = reset(env, params := env.pack(problem))
    # Both tasks go to the first device and take 4, where 3 is possible.
    for action in (1, 3) if mode == "plan" else (1, 0, 3):
        state, step = advance(env, state, action, params)
    assert step.done and step.reward == pytest.approx(-4 / 3)
