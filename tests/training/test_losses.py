from math import log

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsched.agent.distributions import Bernoulli, Categorical
from jaxsched.training.algorithms.losses import generalized_advantages, ppo_terms


def test_the_loss_worked_by_hand():
    terms = ppo_terms(
        log_prob=jnp.log(jnp.array([0.3, 0.3, 0.1, 0.1, 0.22])),
        old_log_prob=jnp.log(jnp.full(5, 0.2)),
        advantage=jnp.array([2.0, -2, 2, -2, 1]),
        value=jnp.array([1.0, 0, 0, 0, 3]),
        target=jnp.array([3.0, 0, 0, 0, 2]),
        entropy=jnp.array([1.0, 0, 0, 0, 2]),
        clip=0.2,
        value_weight=0.5,
        entropy_weight=0.01,
    )
    # The ratios 1.5, 1.5, 0.5, 0.5 and 1.1 give the gains 2.4, -3, 1, -1.6 and 1.1.
    np.testing.assert_allclose(
        terms["loss"], [-2.4 + 1 - 0.01, 3, -1, 1.6, -1.1 + 0.25 - 0.02], 1e-5
    )
    assert terms["clip_fraction"].tolist() == [1, 1, 1, 1, 0]
    assert terms["kl"][0] == pytest.approx(0.5 - log(1.5), rel=1e-5)


def test_returns_and_advantages_worked_by_hand():
    rewards, values = jnp.array([0, 0, -10.0, 99]), jnp.array([-1.0, -2, -4, 99])
    real = jnp.array([True, True, True, False])
    monte_carlo = generalized_advantages(rewards, values, real, 0.99, 1.0) + values
    np.testing.assert_allclose(monte_carlo[:3], [-9.801, -9.9, -10], 1e-6)
    # The one-step errors are -1, -2 and -6.
    assert generalized_advantages(rewards, values, real, 1.0, 0.5).tolist() == [-3.5, -5, -6, 0]


def test_a_masked_categorical():
    mask = jnp.array([False, True, False, True, False])
    logits = jnp.array([50, log(1), 50, log(3), 50])
    choice = Categorical(logits, mask)
    assert choice.mode() == 3
    assert choice.log_prob(jnp.array(1)) == pytest.approx(log(0.25))
    assert choice.entropy() == pytest.approx(-0.25 * log(0.25) - 0.75 * log(0.75))
    assert jax.vmap(choice.sample)(jnp.array([0, 0.24, 0.26, 0.9999999])).tolist() == [1, 1, 3, 3]
    gradient = jax.grad(lambda x: Categorical(x, mask).entropy())(logits)
    np.testing.assert_allclose(gradient, np.array([0, 1, 0, -1, 0]) * 3 / 16 * log(3), atol=1e-6)


def test_bernoulli_terms_are_summed_over_usable_cores():
    choice = Bernoulli(jnp.array([log(3), 0, 9]), jnp.array([True, True, False]))
    assert choice.log_prob(jnp.array([False, True, False])) == pytest.approx(log(0.25 * 0.5))
    assert choice.entropy() == pytest.approx(log(2) - 0.25 * log(0.25) - 0.75 * log(0.75))
    assert choice.sample(jnp.array([0.7, 0.7, 0])).tolist() == [True, False, False]
