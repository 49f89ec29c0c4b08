import functools

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, Shortlist
from jaxsched.env.analysis import optimistic_costs
from tests import golden
from tests.reference import peft_paper, random_problem

PROBLEMS = [random_problem(seed, tasks=(1, 20)) for seed in range(8)]


def test_optimistic_costs_are_those_of_the_peft_paper(form):
    params = Env(12, 4, 20).pack(peft_paper())
    table = np.asarray(jax.jit(optimistic_costs)(params) * params.scale)
    np.testing.assert_allclose(
        table[[0, 1, 7, 9], :3], [[64, 68, 86], [42, 39, 42], [13, 16, 33], [0, 0, 0]], 1e-5
    )


@functools.cache
def episodes(mode, form):
    """The dense form also gets more padding, so that one pair of programs tests both."""
    inner = Env(70, 7, 300, mode) if form == "dense" else Env.fitting(PROBLEMS, mode=mode)
    env = Shortlist(inner)

    def episode(params):
        def one(state, action):
            state, seen = env.step(state, action, params)
            return state, (seen.observation, seen.action_mask, seen.reward, seen.done)

        actions = jax.random.randint(jax.random.key(0), (40,), 0, env.num_actions)
        return jax.lax.scan(one, env.reset(jax.random.key(0), params)[0], actions)[1]

    with jaxsched.use_ops(form):
        batch = jaxsched.stack([inner.pack(problem) for problem in PROBLEMS])
        return jax.device_get(jax.jit(jax.vmap(episode))(batch))


@pytest.mark.parametrize("mode", ["plan", "dispatch"])
def test_padding_and_the_dense_form_change_no_feature(mode):
    (tight, *rest), (wide, *wide_rest) = episodes(mode, "indexed"), episodes(mode, "dense")
    assert rest[-1][:, -1].all()
    for a, b in zip(rest, wide_rest, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)
    for field in golden.FIELDS:
        assert np.isfinite(getattr(tight, field)).all()
        np.testing.assert_allclose(getattr(tight, field), getattr(wide, field), atol=1e-4)


@pytest.mark.parametrize("mode", ["plan", "dispatch"])
def test_features_are_those_that_saved_policies_learnt(mode, form):
    golden.assert_same_features(episodes(mode, form)[0], mode)
