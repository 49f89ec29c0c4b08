"""The columns, and the tables behind them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsched import Architecture, Env, InputError, Shortlist
from jaxsched.agent.features import columns, options
from jaxsched.agent.features.decision import Decision
from jaxsched.agent.features.tables import Tables
from jaxsched.env.ops import use_ops
from tests.reference import make_problem, random_problem

# Each task's best time is 1, so that the simulator's unit is the problem's.
JOIN = make_problem([[1, 3], [1, 1], [4, 1], [1, 2]], [(0, 2, 2), (1, 2, 1), (2, 3, 0.5)])
# Task 0 forks into the chains 1-2-3 and 4-5, which meet at 6. All times are 1.
EDGES = [(0, 1, 9), (1, 2, 8), (2, 3, 6), (3, 6, 7), (0, 4, 0.5), (4, 5, 5), (5, 6, 4)]
DIAMOND = make_problem([[1, 1]] * 7, EDGES)


@pytest.mark.parametrize("form", ["indexed", "dense"])
def test_chains_worked_by_hand(form):
    params, times = Env(8, 2, 9).pack(DIAMOND), jnp.arange(8.0)[:, None] * jnp.array([2, 1])

    def made():
        tables = Tables(params, {"likely_times": times, "earliest": (jnp.zeros(8),) * 2})
        return tables.chains, tables.key_parents

    with use_ops(form):
        chains, (parent, delay) = jax.device_get(jax.jit(made)())
    assert chains["first"].tolist() == [0, 1, 1, 1, 4, 4, 6, 7]
    assert chains["last"].tolist() == [0, 3, 3, 3, 5, 5, 6, 7]
    assert chains["rest"][:6, 0].tolist() == [0, 10, 6, 0, 10, 0]
    assert chains["least_rest"][:6].tolist() == [0, 5, 3, 0, 5, 0]
    assert chains["least_delay"][[1, 2, 4]].tolist() == [6, 6, 5] and chains["least_delay"][3] > 1e9
    assert parent[6].tolist() == [3, 5, 6] and delay[6].tolist() == [7, 4, 0]


@pytest.mark.parametrize("form", ["indexed", "dense"])
def test_the_outlook_worked_by_hand(form):
    params = Env(5, 3, 4).pack(JOIN)
    with use_ops(form):  # at equal prices
        found = Tables(params, {"prices": jnp.ones(3)})
        tail, pull, key_slack = found.likely_tail, found.pull, found.key_slack
    # Task 3 counts as 1 and 2.5, and moving to it costs 0.5. Task 2 counts as 5.5 and 1.
    after_2 = [0.7 * 1 + 0.3 * 1.5, 1.5]
    np.testing.assert_allclose(tail[2, :2], after_2, 1e-6)
    np.testing.assert_allclose(tail[0, :2], [4.5, 0.7 * 2.5 + 0.3 * 4.5], 1e-6)
    # Task 2 has two parents, which share what it loses away from device 1.
    np.testing.assert_allclose(pull[:4, :2], [[1, 0], [0.5, 0], [0, 0.5], [0, 0]], 1e-6)
    # At mean times, task 0's data comes at 4 and task 1's at 2.
    np.testing.assert_allclose(key_slack[:4], [0, 2, 0, 0], atol=1e-6)


def test_a_branch_sees_what_it_will_cost_to_meet_the_other_again():
    env = Shortlist(Env(7, 2, 7, mode="plan"), 2, 2, indices=True, features="extended")
    params, advance = env.unwrapped.pack(DIAMOND), jax.jit(env.step)
    state, step = jax.jit(env.reset)(jax.random.key(0), params)

    def row(task, device):
        seen = step.observation
        return int(np.argmax((seen.task == task) & (seen.device == device) & step.action_mask))

    def value(name, device):
        logged = step.observation.pairs[row(4, device), env.columns.index(name)]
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


def first_options(features, mode="plan"):
    problem = random_problem(3, tasks=(20, 20), devices=(2, 2))
    env = Shortlist(Env.fitting([problem], mode=mode), 4, 2, features=features)
    return env, env.unwrapped.pack(problem)


def test_a_policy_gets_the_columns_that_it_names_in_their_order():
    def pairs(features):
        env, params = first_options(features)
        return np.asarray(jax.jit(env.reset)(jax.random.key(0), params)[1].observation.pairs)

    some, basic = pairs(["children", "time"]), pairs("basic")
    assert some.any(axis=0).all()
    np.testing.assert_allclose(some, basic[:, [columns.BASIC.index("children"), 0]], atol=1e-6)


def test_no_other_column_or_table_is_traced(monkeypatch):
    for name in ("regret", "join_slack"):
        monkeypatch.setitem(options._FUNCTIONS, name, None)
    env, params = first_options(["children", "key_slack"])
    state = jax.eval_shape(env.reset, jax.random.key(0), params)[0]
    assert set(state.tables) == {*columns.TABLES, "key_slack"}


@pytest.mark.parametrize("mode", ["plan", "dispatch"])
def test_each_column_names_the_tables_that_it_reads(mode):
    """One that it left out would be made again in every step."""
    env, params = first_options("extended", mode)

    def read(state, params):
        now, found = Decision(state.inner, params, state.tables, state.demand, (4, 2), False), {}
        for name in env.columns:
            now.tables, now.memo = Tables(params, dict(state.tables)), {}
            for table in set(state.tables) - set(columns.tables_for([name], mode)):
                setattr(now.tables, table, None)
            before = set(vars(now.tables))
            found[name] = options._FUNCTIONS[name](now)
            assert set(vars(now.tables)) == before
        return found

    state = jax.eval_shape(env.begin, jax.random.key(0), params)[0]
    for shape in jax.eval_shape(read, state, params).values():
        assert np.broadcast_shapes(shape.shape, (2, 4)) == (2, 4)


@pytest.mark.parametrize(
    ("mode", "features", "message"),
    [
        ("plan", ["basic", "backlg"], "no feature 'backlg': did you mean 'backlog'"),
        ("dispatch", ["join_slack"], "the mode 'dispatch' has no feature 'join_slack'"),
        ("plan", [], "must name a column"),
    ],
)
def test_features_that_do_not_exist_are_refused(mode, features, message):
    with pytest.raises(InputError, match=message):
        Architecture(mode, features=features)
