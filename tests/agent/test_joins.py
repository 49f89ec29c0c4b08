"""Chains, and the lookahead along them to a join."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxsched.agent.features.chains import chains_of

from jaxsched import Env, Shortlist
from jaxsched.agent.features import columns
from jaxsched.env.ops import use_ops
from tests.reference import make_problem

# Task 0 forks into the chains 1-2-3 and 4-5, which meet at 6. All times are 1.
EDGES = [(0, 1, 9), (1, 2, 8), (2, 3, 6), (3, 6, 7), (0, 4, 0.5), (4, 5, 5), (5, 6, 4)]
DIAMOND = make_problem([[1, 1]] * 7, EDGES)


@pytest.mark.parametrize("form", ["indexed", "dense"])
def test_chains_worked_by_hand(form):
    params, times = Env(8, 2, 9).pack(DIAMOND), jnp.arange(8.0)[:, None] * jnp.array([2, 1])
    with use_ops(form):
        chains = jax.device_get(jax.jit(lambda: chains_of(params, times, jnp.zeros(8)))())
    assert chains.last.tolist() == [0, 3, 3, 3, 5, 5, 6, 7]
    assert chains.rest[:6, 0].tolist() == [0, 10, 6, 0, 10, 0]
    assert chains.least_rest[:6].tolist() == [0, 5, 3, 0, 5, 0]
    assert chains.least_delay[[1, 2, 4]].tolist() == [6, 6, 5] and chains.least_delay[3] > 1e9
    assert chains.parent[6].tolist() == [3, 5, 6] and chains.parent_delay[6].tolist() == [7, 4, 0]
    assert chains.parent_first[6, :2].tolist() == [1, 4]


def test_a_branch_sees_what_it_will_cost_to_meet_the_other_again():
    env = Shortlist(Env(7, 2, 7, mode="plan"), 2, 2, indices=True, extended=True)
    params, advance = env.unwrapped.pack(DIAMOND), jax.jit(env.step)
    state, step = jax.jit(env.reset)(jax.random.key(0), params)

    def row(task, device):
        seen = step.observation
        return int(np.argmax((seen.task == task) & (seen.device == device) & step.action_mask))

    def value(name, device):
        logged = step.observation.pairs[row(4, device), columns.EXTENDED_PAIRS.index(name)]
        return np.sign(logged) * np.expm1(abs(logged))

    for task in (0, 1):
        state, step = advance(state, row(task, 0), params)
    # On device 0, task 4 ends at 3 and holds up task 2, so the join can start at 5. On device 1 its
    # chain ends at 3.5, and its data takes 4 more to reach the other chain, which ends at 4.
    assert value("join_path_over_best", 0) == 0
    assert value("join_path_over_best", 1) == pytest.approx(2.5, 1e-5)
    assert [value("join_slack", device) for device in (0, 1)] == pytest.approx([1, -3.5], 1e-5)
    assert [value("join_is_here", device) for device in (0, 1)] == pytest.approx([1, 0], 1e-5)
    assert value("least_transfer", 1) == pytest.approx(4, 1e-5)
    assert value("awaited_parents", 1) == pytest.approx(1, 1e-5)
