"""What all three action spaces promise."""

from collections import Counter
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, InputError, use_ops
from jaxsched.env import bits
from tests.reference import heft_paper, random_problem, scaled

MODES = ["dispatch", "plan", "affinity"]
PROBLEMS = [random_problem(seed, tasks=(1, 20)) for seed in range(12)]


def episodes(env, problems=PROBLEMS):
    """Play the last legal action, which no padding changes, and go on past the end."""

    def episode(params):
        def one(carry, _):
            state, seen = carry
            last = jnp.where(seen.action_mask, jnp.arange(env.num_actions), 0).max()
            after = env.step(state, seen.action_mask if env.mode == "affinity" else last, params)
            chex.assert_trees_all_equal_shapes_and_dtypes(after, carry)
            return after, (after[0].replace(key=None), after[1])

        return jax.lax.scan(one, env.reset(jax.random.key(0), params), length=45)[1]

    return jax.device_get(
        jax.jit(jax.vmap(episode))(jaxsched.stack([env.pack(p) for p in problems]))
    )


@pytest.mark.parametrize("mode", MODES)
def test_padding_reward_options_and_the_dense_form_change_no_result(mode):
    tight = Env.fitting(PROBLEMS, mode=mode)
    states, steps = episodes(tight)
    with use_ops("dense"):
        roomy = Env(70, 6, 500, mode, dense_reward=True, normalize_reward=True)
        wide_states, wide = episodes(roomy)
    n = tight.max_tasks
    np.testing.assert_array_equal(wide_states.device[..., :n], states.device)
    np.testing.assert_array_equal(wide_states.start[..., :n], states.start)
    np.testing.assert_array_equal(wide.done, steps.done)
    np.testing.assert_allclose(
        wide.observation.progress[..., :n], steps.observation.progress[..., :n], atol=1e-6
    )
    bounds = np.array([jaxsched.lower_bound(problem) for problem in PROBLEMS])
    np.testing.assert_allclose(wide.reward.sum(axis=1) * bounds, steps.reward.sum(axis=1), 1e-5)

    assert steps.done[:, n * (2 if mode == "dispatch" else 1) - 1].all()
    assert not steps.info["illegal"].any() and not wide.info["illegal"].any()
    assert ((steps.reward != 0).sum(axis=1) == 1).all()
    jax.tree.map(lambda a: np.testing.assert_array_equal(a[:, -1], a[:, -3]), (states, wide_states))
    assert 0 <= steps.observation.progress.min() <= steps.observation.progress.max() <= 1


@pytest.mark.parametrize("mode", MODES)
def test_no_problem_or_step_compiles_anew(mode):
    env, traces = Env.fitting(PROBLEMS, mode=mode), Counter()

    @jax.jit
    def reset(key, params):
        traces["reset"] += 1
        return env.reset(key, params)

    @jax.jit
    def step(key, state, params):
        traces["step"] += 1
        return env.step(state, env.sample_action(key, state, params), params)

    with use_ops("auto"):
        for params in map(env.pack, PROBLEMS):
            state, seen = reset(jax.random.key(0), params)
            for key in jax.random.split(jax.random.key(1), env.max_steps):
                state, seen = step(key, state, params)
                assert not seen.info["illegal"]
            assert seen.done
    assert traces == {"reset": 1, "step": 1}


def test_sampled_actions_are_uniform_over_the_legal_ones(form):
    problem = random_problem(3, tasks=(70, 70), devices=(3, 3))
    env = Env.fitting([problem])
    params = env.pack(problem)

    @jax.jit
    def draws(key):
        state = env.reset(key, params)[0]
        state, seen = env.step(state, env.sample_action(key, state, params), params)
        keys = jax.random.split(key, 40_000)
        return seen.action_mask, jax.vmap(lambda key: env.sample_action(key, state, params))(keys)

    mask, actions = jax.device_get(draws(jax.random.key(0)))
    assert mask[0] and mask.sum() > 10
    shares = np.bincount(actions, minlength=len(mask)) / len(actions)
    np.testing.assert_allclose(shares, mask / mask.sum(), rtol=0.2)


@pytest.mark.parametrize("size", [20, 200, 6000])
def test_nth_member_equals_a_plain_search(size, form):
    flags = np.random.default_rng(0).random(size) < np.repeat([0.5, 0, 1, 0.1], size // 4)
    places = jax.jit(bits.nth_member)(bits.pack_bits(flags), jnp.arange(flags.sum()))
    assert places.tolist() == np.flatnonzero(flags).tolist()


def test_memory_grows_with_tasks_times_devices_plus_edges():
    env = Env(20_000, 4, 50_000, "plan")
    params = env.pack(heft_paper())
    for mode in MODES:
        shapes = jax.eval_shape(replace(env, mode=mode).reset, jax.random.key(0), params)
        assert max(leaf.size for leaf in jax.tree.leaves((params, shapes))) <= 20_000 * 4 + 1


def test_packing_hides_the_unit_of_time():
    env = Env.fitting(PROBLEMS)
    for problem in PROBLEMS:
        plain, tiny = (env.pack(p).replace(scale=None) for p in (problem, scaled(problem, 1e-6)))
        chex.assert_trees_all_close(plain, tiny, rtol=2e-7)


def test_unpacking_undoes_packing():
    env = Env.fitting(PROBLEMS)
    for problem in PROBLEMS:
        again = jaxsched.unpack(env.pack(problem))
        np.testing.assert_array_equal(again.times, problem.times)
        assert (
            jaxsched.schedule(again, "heft").makespan == jaxsched.schedule(problem, "heft").makespan
        )


def test_misuse_is_named():
    with pytest.raises(InputError, match="has 10 tasks, but the environment holds 9"):
        Env(9, 3, 15).pack(heft_paper())
    with pytest.raises(InputError, match="did you mean 'plan'"):
        Env(9, 3, 15, "plna")
    with pytest.raises(InputError, match="pack with this Env"):
        Env(11, 3, 15).reset(jax.random.key(0), Env(10, 3, 15).pack(heft_paper()))
