from dataclasses import replace
from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxsched
from jaxsched import Env, InputError, Pool
from jaxsched.env.wrappers.sparse import replace_where
from jaxsched.wrappers import (
    AutoReset,
    CustomFeatures,
    CustomReward,
    EpisodeStatistics,
    FlatObservation,
    Shortlist,
    TaskOnly,
    TimeLimit,
    core_state,
)

# A diamond on two devices. Task 1 runs only on device 0, and every transfer takes 1.
TIMES = [[2, 3], [4, np.inf], [3, 5], [2, 1]]
DIAMOND = jaxsched.from_arrays(TIMES, [(0, 1), (0, 2), (1, 3), (2, 3)], data=1)
PAIR = jaxsched.from_arrays([[7, 9], [8, 6]], [(0, 1)])
ENV = Env.fitting([DIAMOND])
PLAN = replace(ENV, mode="plan")
# Task 0 on device 0 from 0 to 2, 1 on 0 to 6, 2 on 1 from 3 to 8, and 3 on 1 to 9.
ACTIONS = [1, 3, 6, 8]


@cache
def player(env):
    @jax.jit
    def play(params, actions):
        state, first = env.reset(jax.random.key(0), params)

        def act(state, action):
            state, step = env.step(state, action, params)
            return state, (core_state(state), step)

        return first, *lax.scan(act, state, actions)[1]

    return play


def on_host(results):
    """Each slice or comparison of a JAX array would compile a program of its own."""
    first, states, steps = results
    return jax.device_get((first, states.replace(key=None), steps))


def play(env, actions, problem=DIAMOND):
    """The first step, then the simulator's states and the steps, stacked."""
    padded = np.pad(actions, (0, 8 - len(actions)))
    return on_host(player(env)(ENV.pack(problem), padded))


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_statistics_total_the_episode_and_then_stay():
    first, _, steps = play(EpisodeStatistics(replace(ENV, dense_reward=True)), ACTIONS)
    assert first.info["episode_length"] == 0
    assert steps.info["episode_length"].tolist() == [1, 2, 3, 4, 4, 4, 4, 4]
    close(steps.info["episode_return"], [-2, -2, -8, -9, -9, -9, -9, -9])
    close(steps.info["makespan"][3:], 9)
    close(steps.info["ratio_to_bound"][3:], 9 / jaxsched.lower_bound(DIAMOND))


def test_time_limit_truncates_and_then_absorbs():
    env = EpisodeStatistics(TimeLimit(replace(ENV, dense_reward=True), 3))
    _, states, steps = play(env, [*ACTIONS, 99])
    assert env.max_steps == 3
    assert steps.done.tolist() == steps.truncated.tolist() == [False] * 2 + [True] * 6
    close(steps.reward, [-2, 0, -6, 0, 0, 0, 0, 0])
    assert states.device[-1].tolist() == [0, 0, 1, -1]
    assert steps.info["episode_length"][-1] == 3
    assert not steps.info["illegal"].any()
    close(steps.observation.progress[-1], [1, 1, 1, 0, 0, 0])


def test_finishing_on_the_last_allowed_step_is_not_truncation():
    _, _, steps = play(TimeLimit(ENV, 4), ACTIONS)
    assert steps.done.tolist() == [False] * 3 + [True] * 5
    assert not steps.truncated.any()


def test_task_only_takes_the_idle_device_that_finishes_first():
    first, states, steps = play(TaskOnly(ENV), [1, 2, 3, 4])
    assert first.action_mask.tolist() == [False, True, False, False, False]
    assert steps.action_mask[1].tolist() == [True, False, False, True, False]
    assert states.device[-1].tolist() == [0, 0, 1, 1]
    close(steps.reward.sum(), -9)
    assert not steps.info["illegal"].any()


def test_task_only_masks_a_task_whose_devices_are_busy():
    _, states, steps = play(TaskOnly(ENV), [1, 3, 2, 4])
    # Task 2 takes device 0 until 5, and only then can task 1 be offered.
    close(steps.observation.time[1], 5)
    close(states.finish[-1] * ENV.pack(DIAMOND).scale, [2, 9, 5, 11])


@pytest.mark.parametrize("action", [0, 4, 5, -1, -4])
def test_task_only_replaces_an_illegal_action(action):
    problem = jaxsched.from_arrays([[3, 2], *TIMES[1:]], [(0, 1), (0, 2), (1, 3), (2, 3)])
    _, states, steps = play(TaskOnly(ENV), [action], problem)
    assert steps.info["illegal"][0]
    assert states.device[0].tolist() == [1, -1, -1, -1]


def test_task_only_in_plan_and_rank_order_is_heft():
    rng = np.random.default_rng(3)
    for _ in range(5):
        problem = jaxsched.from_arrays(rng.uniform(1, 9, (4, 2)), [(0, 2), (1, 2)], data=3)
        heft = jaxsched.schedule(problem, method="heft")
        _, states, steps = play(TaskOnly(PLAN), 1 + ENV.pack(problem).order, problem)
        assert states.device[-1].tolist() == heft.device.tolist()
        close(steps.info["makespan"][-1], heft.makespan)


def test_flat_observation_is_the_fields_between_0_and_1():
    first, _, steps = play(FlatObservation(ENV), ACTIONS)
    assert first.observation.dtype == jnp.float32
    progress, ready, idle, can_wait = [1, 0.001, 0, 0, 0.999, 0], [0, 0, 1, 0], [0, 1], [1]
    speed = [1, 1]
    close(steps.observation[1], progress + ready + idle + can_wait + speed)


def test_own_features_and_reward_see_the_simulator_through_other_wrappers():
    def features(state, step, params):
        return {"placed": state.device >= 0, "clock": step.observation.time, "bias": 1}

    def reward(before, after, step, params):
        return 10 * (after.assigned - before.assigned) + step.reward - 1

    env = EpisodeStatistics(TimeLimit(replace(ENV, dense_reward=True), 3))
    env = FlatObservation(CustomFeatures(CustomReward(env, reward), features))
    first, _, steps = play(env, ACTIONS)
    close(first.observation, [1, 0, 0, 0, 0, 0])
    close(steps.observation[2], [1, 8, 1, 1, 1, 0])
    close(steps.reward, [7, 9, 3, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("mode", ["dispatch", "plan"])
def test_every_action_of_a_shortlist_is_legal(mode):
    rng = np.random.default_rng(0)
    times = np.where(rng.random((9, 3)) < 0.3, np.inf, rng.uniform(1, 9, (9, 3)))
    times[np.arange(9), rng.integers(3, size=9)] = 5
    problem = jaxsched.from_arrays(times, [(0, 4), (1, 4), (1, 5), (4, 8), (2, 7)], data=2)
    core = Env(10, 4, 6, mode)
    # Shortlist overwrites the simulator's flag, so a reward carries it out.
    flagged = CustomReward(core, lambda before, after, step, params: step.info["illegal"])
    env, params = FlatObservation(Shortlist(flagged, tasks=3, devices=2)), core.pack(problem)
    actions = rng.integers(env.num_actions, size=(64, env.max_steps))
    first, states, steps = on_host(jax.vmap(partial(player(env), params))(actions))
    assert first.observation.shape == (64, 6 * 24 + 16 if mode == "plan" else 6 * 32 + 22)
    assert not np.take_along_axis(steps.action_mask[:, :-1], actions[:, 1:, None], 2).all()
    assert steps.done[:, -1].all()
    assert not steps.reward.any()
    assert not steps.info["illegal"].any()
    devices, *times = (
        np.asarray(a)[:, -1, :9] for a in (states.device, states.start, states.finish)
    )
    for device, start, finish in zip(
        devices, *np.float64(times) * float(params.scale), strict=True
    ):
        assert jaxsched.check(jaxsched.Schedule(problem, device, start, finish), 1e-5) == []


def test_auto_reset_starts_again_and_keeps_the_final_observation(form):
    first, _, steps = play(AutoReset(EpisodeStatistics(ENV)), ACTIONS * 2)
    assert steps.done.tolist() == [False, False, False, True] * 2
    close(steps.reward, [0, 0, 0, -9] * 2)
    assert steps.info["episode_length"].tolist() == [1, 2, 3, 4] * 2
    close(steps.observation.progress[3], 0)
    assert steps.action_mask[3].tolist() == first.action_mask.tolist()
    close(steps.info["final_observation"].progress[3], [1, 1, 1, 1, 0, 0])
    close(steps.info["final_observation"].progress[1], steps.observation.progress[1])
    chex.assert_trees_all_equal_structs(first, steps)


def test_auto_reset_draws_a_problem_for_each_episode_of_a_batch(form):
    env, pool = AutoReset(TimeLimit(TaskOnly(PLAN), 3)), Pool.of([DIAMOND, PAIR])

    @jax.jit
    @partial(jax.vmap, in_axes=(0, None))
    def run(seed, pool):
        def act(state, _):
            after, step = env.step(state, 0, pool)  # stands for the first ready task
            return after, (state.params.num_tasks, jax.random.key_data(core_state(state).key), step)

        return lax.scan(act, env.reset(jax.random.key(seed), pool)[0], length=30)[1]

    sizes, keys, steps = jax.device_get(run(np.arange(40), pool))
    ended, is_pair = steps.done, sizes == 2
    assert (steps.truncated[ended] == ~is_pair[ended]).all()
    close(steps.reward[ended], np.where(is_pair[ended], -13, 0))
    assert (sizes[:, 1:] == sizes[:, :-1])[~ended[:, :-1]].all()
    changed = (sizes[:, 1:] != sizes[:, :-1])[ended[:, :-1]]
    assert 0.4 < changed.mean() < 0.6
    assert 0.4 < is_pair[ended].mean() < 0.6
    assert len(np.unique(keys[ended], axis=0)) == ended.sum()
    close(steps.observation.progress[ended], 0)


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_reset_and_step_agree_on_types(make_key):
    env = CustomFeatures(TaskOnly(ENV), lambda state, step, params: (1.0, step.observation))
    env = AutoReset(EpisodeStatistics(TimeLimit(CustomReward(env, lambda *_: 1), 5)))
    pool = Pool.of([DIAMOND])
    first = jax.eval_shape(lambda: env.reset(make_key(0), pool))
    assert jax.eval_shape(env.step, first[0], 1, pool) == first


def test_auto_reset_lowers_for_accelerators():
    env, params = AutoReset(ENV), ENV.pack(DIAMOND)

    @jax.jit
    @jax.vmap
    def first_mask(seed):
        return env.step(env.reset(jax.random.key(seed), params)[0], 1, params)[1].action_mask

    with jaxsched.use_ops("auto"):
        exported = jax.export.export(first_mask, platforms=["tpu", "cuda"])(np.arange(16))
    assert exported.out_avals[0].shape == (16, 9)


@pytest.mark.parametrize("period", [1, 3, 100])
def test_replace_where_equals_where_under_nested_vmaps(period):
    @jax.jit
    @jax.vmap
    def outer(flags, scale):
        def inner(flag, value):
            return replace_where(flag, lambda: (value * scale, scale), (value, 0 * scale), period)

        return jax.vmap(inner)(flags, jnp.arange(7.0))

    flags = np.array([[0] * 7, [1] * 7, [1, 0, 0, 1, 1, 0, 1], [0, 0, 0, 0, 0, 0, 1]], bool)
    scale = np.float32([2, 3, 4, 5])
    values, scales = outer(flags, scale)
    close(values, np.arange(7) * np.where(flags, scale[:, None], 1))
    close(scales, flags * scale[:, None])


def test_replace_where_works_only_for_the_flagged():
    made = []

    def member(flag, value):
        def make():
            jax.debug.callback(lambda seen: made.append(int(seen)), value)
            return -value

        return replace_where(flag, make, value, period=50)

    values = jnp.arange(100)
    jax.jit(jax.vmap(member))(values % 30 == 7, values)
    jax.effects_barrier()
    assert sorted(made) == [7, 37, 67, 97]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: EpisodeStatistics(AutoReset(ENV)), "AutoReset goes outermost"),
        (lambda: TimeLimit(AutoReset(ENV), 3), "AutoReset goes outermost"),
        (lambda: AutoReset(AutoReset(ENV)), "AutoReset goes outermost"),
        (lambda: FlatObservation(DIAMOND), "needs an Env or a wrapper of one, not Problem"),
        (lambda: TimeLimit(ENV, 0), "whole number from 1 up, not 0"),
        (lambda: TimeLimit(ENV, 2.5), "whole number from 1 up, not 2.5"),
        (lambda: TaskOnly(replace(ENV, mode="affinity")), "Dispatch or Plan"),
        (lambda: TaskOnly(FlatObservation(Shortlist(ENV, 4, 2))), "Dispatch or Plan"),
        (lambda: Shortlist(TaskOnly(ENV)), "Dispatch or Plan"),
        (lambda: play(CustomReward(ENV, lambda a, b, *_: b.free), [1]), r"shape \(2,\)"),
        (lambda: play(CustomFeatures(ENV, lambda *_: None), [1]), "one or more arrays"),
        (lambda: AutoReset(ENV).reset(jax.random.key(0), DIAMOND), "Env.pack.*got Problem"),
        (lambda: Shortlist(AutoReset(ENV)), "AutoReset goes outermost"),
        (lambda: Shortlist(FlatObservation(ENV)), "put observation wrappers outside"),
    ],
)
def test_senseless_use_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_auto_reset_refuses_a_change_from_a_generator_to_a_fixed_problem():
    env = AutoReset(ENV)
    state, _ = jax.eval_shape(env.reset, jax.random.key(0), Pool.of([DIAMOND]))
    with pytest.raises(InputError, match="both a generator"):
        env.step(state, 1, ENV.pack(DIAMOND))
