"""On a large graph the engine keeps an index, which must change no result."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched
from jaxsched import Env, Noise, Platform, Problem
from jaxsched.env import bits
from jaxsched.env.engine import live
from jaxsched.env.ops import Agenda
from jaxsched.env.subsets import UNLIMITED, RangeIndex, over_members
from jaxsched.solvers.online.jobs import ShortestJobFirst
from jaxsched.wrappers import CustomTimes
from tests import sharing_reference
from tests.resource_problems import resource_problem

N = 530  # past the limit for dense operations, and no multiple of a block
ROUGH = Noise(cv=0.5, stragglers=1.0, failures=4.0, permanent=0.0, repair_time=0.05)


def stream(keeps):
    """Jobs of ten tasks, with many ties, on a large, a small and a one-at-a-time device."""
    rng, tasks = np.random.default_rng(0), np.arange(N)
    target = tasks[tasks % 10 > 2]
    source = target - 1 - rng.integers(0, target % 10)
    capacity = {"cores": [100, 3, np.inf], "memory": [4000, 100, np.inf]}
    return Problem(
        [f"t{task}" for task in tasks],
        rng.integers(0, 40, (N, 1)),
        source,
        target,
        rng.integers(0, 3, len(target)),
        Platform.of(3, capacity=capacity),
        needs={"cores": rng.integers(1, 5, N), "memory": rng.integers(0, 80, N)},
        keeps={"memory": rng.integers(0, 3, N)} if keeps else {},
        release=tasks // 20 * 5 + rng.integers(0, 60, N) * (rng.random(N) < 0.2),
        job=[f"j{task // 10}" for task in tasks],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("queue", "keeps", "noise"), [(0, False, True), (0, True, True), (2, True, False)]
)
def test_each_step_equals_that_without_an_index(queue, keeps, noise, monkeypatch):
    problem = stream(keeps)
    env = Env.fitting([problem], queue=queue)
    params, rule = env.pack(problem), ShortestJobFirst()
    params = jaxsched.with_noise(params, ROUGH, horizon=150.0) if noise else params

    def episode(key, params):
        def step(state, key):
            after, seen = env.step(state, env.sample_action(key, state, params), params)
            advice = None if queue else rule.choose(rule.begin(params), after, params)[1]
            exact = seen.action_mask, seen.info["illegal"], after.running, advice
            return after, (exact, (after.time, after.free, after.sharing.drained, after.slowness))

        return jax.lax.scan(step, env.reset(key, params)[0], jax.random.split(key, 2 * N))

    last, (exact, close) = jax.jit(episode)(jax.random.key(1), params)
    monkeypatch.setattr(live, "indexed", lambda state, _: state)
    plain, wanted = jax.jit(lambda *both: episode(*both))(jax.random.key(1), params)
    assert last.index and not plain.index and last.done and not exact[1].any()
    jax.tree.map(np.testing.assert_array_equal, exact, wanted[0])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), close, wanted[1])
    if noise:
        trace = jaxsched.to_trace(problem, last, params)
        assert jaxsched.check_trace(trace) == [] and trace.columns.aborted.any()
    else:
        assert jaxsched.check(jaxsched.to_schedule(problem, last)) == []


@pytest.mark.slow
@pytest.mark.parametrize("queue", [0, 2])
def test_the_index_holds_the_legal_pairs_of_the_plain_simulator(queue):
    env = Env(N, 4, 64, max_resources=3, max_keeps=4, arrivals=True, queue=queue)
    reset, step = jax.jit(env.reset), jax.jit(env.step)

    @jax.jit
    def startable(state, params):
        pairs = bits.unpack_bits(state.startable(params), N).T[params.position]
        return pairs, state.count_startable(params)

    for seed in range(200):
        problem, rng = resource_problem(seed, tasks=(1, 14)), random.Random(seed)
        params, twin = env.pack(problem), sharing_reference.Dispatch(problem, queue)
        if not problem.resources or twin.stores - {*problem.resources.names}:
            continue  # only the twin limits a queue by a resource that can never run short
        state, _ = reset(jax.random.key(0), params)
        while legal := twin.legal():
            pairs, counts = jax.device_get(startable(state, params))
            assert list(map(tuple, np.argwhere(pairs))) == twin.pairs(), seed
            assert (counts == pairs.sum(axis=0)).all(), seed
            twin.step(action := rng.choice(legal))
            state, _ = step(state, 1 + action[0] * 4 + action[1] if action else 0, params)
        assert state.index and state.done


@pytest.mark.slow
def test_the_index_follows_a_wrappers_times():
    problem = stream(keeps=False)
    odd_take_no_time = (np.arange(N) % 2 == 0)[:, None]
    env = CustomTimes(Env.fitting([problem]), lambda _, params: params.times * odd_take_no_time)
    params = env.unwrapped.pack(problem)

    def step(carry, _):
        state, seen = env.step(carry[0], 1 + carry[1].action_mask[1:].argmax(), params)
        return (state, seen), (
            state.inner.count_startable(params).sum(),
            seen.action_mask[1:].sum(),
        )

    first = jax.jit(env.reset)(jax.random.key(0), params)
    np.testing.assert_array_equal(*jax.lax.scan(step, first, length=N // 2)[1])


def test_an_agenda_gives_its_entries_by_time_and_then_by_number():
    times = np.random.default_rng(0).integers(0, 300, 1100).astype(np.float32)

    def pop(agenda, _):
        return agenda.set(agenda.first, jnp.inf, jnp.bool_(True)), (agenda.first, agenda.soonest)

    @jax.jit
    def in_order(times):
        odd = jnp.arange(len(times)) % 2 == 1
        agenda = Agenda.of(jnp.where(odd, jnp.inf, times))
        agenda = agenda.add(jnp.arange(1, len(times), 2), times[1::2])
        return jax.lax.scan(pop, agenda, length=len(times))[1]

    entries, moments = in_order(times)
    assert (entries == times.argsort(kind="stable")).all() and (moments == np.sort(times)).all()


def test_a_range_index_finds_the_rows_within_limits():
    rng = np.random.default_rng(0)
    amounts = rng.integers(0, [5, 2**24], (99, 2), dtype=np.int32)
    limits = np.int32([*amounts, *(amounts - 1), [UNLIMITED] * 2])
    found = jax.jit(lambda: jax.lax.map(RangeIndex.of(jnp.asarray(amounts)).within, limits))()
    assert (found == bits.pack_bits((amounts <= limits[:, None]).all(axis=2))).all()


def test_a_summary_sees_each_member_once_however_many_there_are():
    size, rng = 1100, np.random.default_rng(0)
    values = rng.integers(1, 1000, size)

    def total(members):
        return (members.read(jnp.asarray(values)) * members.real).sum()

    run = jax.jit(lambda words: over_members(words, size, total))
    for count in (0, 32, 33, 128, 512, 513, size):
        chosen = rng.permutation(size) < count
        assert run(bits.pack_bits(chosen)) == values[chosen].sum(), count
