"""Dispatch under noise, against a plain simulator, the checker and known distributions."""

import functools
import math
import random
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsched
from jaxsched import Env, InputError, Noise, Shortlist, with_noise
from jaxsched.env.noise import speeds
from jaxsched.env.noise.draws import draw, work
from tests import golden, reference
from tests.reference import make_problem, random_problem

N, K, E = 24, 4, 120
ENV = Env(N, K, E, transfers="either")
RESET, STEP = jax.jit(ENV.reset), jax.jit(ENV.step)
ROUGH = Noise(cv=0.5, stragglers=1.5, failures=3.0, permanent=0.3, repair_time=0.3)


def noisy(problem, noise, env=ENV):
    return with_noise(env.pack(problem), noise, jaxsched.schedule(problem, "heft").makespan)


def encode(action):
    return 0 if action is None else 1 + action[0] * K + action[1]


def random_episode(params, seed, on_assignment=None):
    """The last state, each step's result, and the actions between those."""
    rng, (state, seen) = random.Random(seed), RESET(jax.random.key(seed), params)
    if on_assignment is not None:
        state = state.replace(on_assignment=jnp.bool_(on_assignment))
    steps, actions = [jax.device_get(seen)], []
    while not steps[-1].done:
        actions.append(int(rng.choice(np.flatnonzero(steps[-1].action_mask))))
        state, seen = STEP(state, actions[-1], params)
        steps.append(jax.device_get(seen))
    assert len(actions) <= ENV.max_steps
    return state, steps, actions


def follow(twin, steps, actions):
    for seen, action in zip(steps, actions, strict=False):
        legal = twin.legal()
        assert np.flatnonzero(seen.action_mask).tolist() == list(map(encode, legal))
        assert seen.observation.time == pytest.approx(twin.now, rel=1e-4)
        twin.step(next(choice for choice in legal if encode(choice) == action))
    assert not twin.legal()


@pytest.mark.parametrize("seed", range(15))
def test_noise_of_size_zero_changes_nothing(seed, form):
    problem = random_problem(seed, tasks=(1, N))
    _, steps, actions = random_episode(noisy(problem, Noise()), seed, on_assignment=False)
    follow(twin := reference.Dispatch(problem), steps, actions)
    assert steps[-1].reward == pytest.approx(-twin.makespan(), rel=1e-5)
    assert all((seen.observation.speed[: problem.num_devices] == 1).all() for seen in steps)


def test_an_episode_that_cannot_be_completed_says_so_and_scores_below_the_rest(form):
    problem = make_problem([[3, math.inf], [2, 2], [math.inf, 4]], [(0, 1, 5), (1, 2, 5)])
    params = noisy(problem, Noise(cv=1.0, stragglers=1.0, failures=1.0, permanent=0.5))
    ends = [random_episode(params, seed)[1][-1] for seed in range(80)]
    failed = [end.reward for end in ends if end.info["failed"]]
    assert 5 < len(failed) < 75 and np.isfinite(failed).all()
    assert max(failed) < min(end.reward for end in ends if not end.info["failed"])


def test_transfers_on_assignment_need_no_noise():
    problem = make_problem([[1, 9], [4, 9], [9, 2]], [(0, 2, 3), (0, 1, 0), (1, 2, 0)])
    makespans = {}
    for transfers in ("on_finish", "on_assignment"):
        env = Env.fitting([problem], transfers=transfers)
        params, step = env.pack(problem), jax.jit(env.step)
        state, _ = jax.jit(env.reset)(jax.random.key(0), params)
        for action in (1, 3, 6):
            state, seen = step(state, action, params)
        makespans[transfers] = float(seen.info["makespan"])
    assert makespans == pytest.approx({"on_finish": 1 + 4 + 2, "on_assignment": 1 + 4 + 3 + 2})


@functools.cache
def shortlist():
    env = Shortlist(ENV, tasks=4, devices=2)
    return jax.jit(env.reset), jax.jit(env.step)


def noisy_observations():
    """`[episodes, steps, ...]` what a shortlist shows under rough noise."""
    (reset, step), episodes = shortlist(), []
    for seed in range(4):
        params = noisy(random_problem(seed, tasks=(N, N), devices=(3, K), shortest=1), ROUGH)
        state, seen = reset(jax.random.key(seed), params)
        episodes.append([])
        for nth in range(30):
            episodes[-1].append(seen.observation)
            state, seen = step(state, 5 * nth % 9, params)
    return golden.stacked([golden.stacked(episode) for episode in episodes])


@pytest.mark.slow
def test_features_under_noise_are_those_that_saved_policies_learnt(form):
    golden.assert_same_features(noisy_observations(), "noise")


@pytest.mark.parametrize("seed", range(6))
def test_episodes_that_differ_only_in_their_future_look_the_same(seed, form):
    problem = random_problem(seed, tasks=(N, N), devices=(K, K), shortest=1)
    params = noisy(problem, Noise(cv=0.4))
    doomed = noisy(problem, Noise(cv=0.4, stragglers=2.0, straggler_onset=1.0, failures=1.5))
    for (reset, step), core in (((RESET, STEP), lambda s: s), (shortlist(), lambda s: s.inner)):
        rng, compared = random.Random(seed), 0
        (one, seen), (other, seen_too) = (reset(jax.random.key(seed), p) for p in (params, doomed))
        drawn = core(other).future
        trouble = min(drawn.slowed_at.min(), drawn.fail_at.min())
        while max(core(one).time, core(other).time) < trouble:
            jax.tree.map(np.testing.assert_array_equal, seen, seen_too)
            action, compared = int(rng.choice(np.flatnonzero(seen.action_mask))), compared + 1
            (one, seen), (other, seen_too) = step(one, action, params), step(other, action, doomed)
        assert compared and trouble < math.inf


def test_a_running_tasks_drawn_duration_does_not_show(form):
    # Task 0 runs on while short tasks come and go on the other device.
    problem = make_problem([[50, 50]] + [[1, 1]] * 8, [(0, 8, 2), (1, 8, 2)])
    params = noisy(problem, Noise(cv=(0.3, 0.0)))
    for (reset, step), core in (((RESET, STEP), lambda s: s), (shortlist(), lambda s: s.inner)):
        seen, ends = [], []
        for seed in (1, 2):
            state = reset(jax.random.key(seed), params)[0]
            inner = STEP(
                core(state).replace(on_assignment=jnp.bool_(False)), encode((0, 0)), params
            )[0]
            for task in (1, 2, 3):
                inner = STEP(inner, encode((task, 1)), params)[0]
            ends.append(float(inner.future.wake.times[0]))
            if step is STEP:
                seen.append(step(inner, encode((4, 1)), params)[1])
            else:
                actions = jnp.full_like(state.actions, encode((4, 1)))
                seen.append(step(state.replace(inner=inner, actions=actions), 0, params)[1])
        assert abs(ends[0] - ends[1]) > 0.1
        jax.tree.map(np.testing.assert_array_equal, *seen)


@jax.jit
def draws(params):
    def one(key):
        drawn = draw(key, params, 30, 3, 0)
        works = jnp.vectorize(lambda task, device: work(drawn, params, task, device, 0))
        return drawn, works(jnp.arange(2)[:, None], jnp.arange(3)) * params.scale

    return jax.vmap(one)(jax.random.split(jax.random.key(0), 4000))


PAIR = make_problem([[2, 3, 4], [5, 5, 5]])  # HEFT takes 5


def test_task_times_are_lognormal_with_each_classes_variation():
    work = np.asarray(draws(noisy(PAIR, Noise(cv=(0.0, 0.3, 1.0))))[1])
    np.testing.assert_allclose(work[:, 0, 0], 2, rtol=1e-6)
    for device, mean, cv in ((1, 3, 0.3), (2, 4, 1.0)):
        law = stats.lognorm(math.sqrt(math.log(1 + cv**2)), scale=mean / math.sqrt(1 + cv**2))
        assert (law.mean(), law.std()) == pytest.approx((mean, mean * cv))
        assert stats.kstest(work[:, 0, device], law.cdf).pvalue > 0.001
    assert abs(np.corrcoef(work[:, :, 1].T)[0, 1]) < 0.05


def test_exponential_times_stragglers_and_failures_follow_their_laws():
    noise = Noise(exponential=1.0, stragglers=1.25, failures=2.0, repair_time=1e-4, permanent=0.0)
    params = noisy(PAIR, noise)
    drawn, work = jax.device_get(draws(params))
    assert stats.kstest(work[:, 0, 1], stats.expon(scale=3).cdf).pvalue > 0.001
    slowed = np.isfinite(drawn.slowed_at)
    np.testing.assert_allclose(slowed.mean(axis=0), [1.25 / 3] * 3 + [0], atol=0.03)
    onsets = drawn.slowed_at[slowed] * float(params.scale)
    assert stats.kstest(onsets, stats.uniform(0, 2.5).cdf).pvalue > 0.001
    counts = np.isfinite(drawn.fail_at).sum(axis=1)
    assert (counts.mean(), counts.var()) == pytest.approx((2, 2), rel=0.08)


def test_padding_and_the_dense_form_change_no_draw():
    wide = draws(noisy(PAIR, ROUGH))
    with jaxsched.use_ops("dense"):
        tight = draws(noisy(PAIR, ROUGH, Env.fitting([PAIR])))
    np.testing.assert_array_equal(wide[1], tight[1])
    np.testing.assert_array_equal(wide[0].slowed_at[:, :3], tight[0].slowed_at)
    for field in map(itemgetter, ("fail_at", "fail_device", "repair_at")):
        np.testing.assert_array_equal(field(vars(wide[0])), field(vars(tight[0])))


def test_observed_speed_finds_a_straggler_and_ignores_ordinary_luck():
    estimate, observe, cv = jax.jit(speeds.estimate), jax.jit(speeds.observe), jnp.full(2, 0.3)
    belief, luck = np.array(speeds.prior(2)), [1.3, 0.7, 1.5, 0.9, 0.8]
    for ratio in luck:
        belief = np.stack([observe(belief[j], ratio * (1, 5)[j], 0.3) for j in range(2)])
    assert estimate(belief, jnp.zeros(2), cv)[0].tolist() == pytest.approx([1, 5], rel=0.15)

    slowness, end = estimate(speeds.prior(2), jnp.array([1.1, 4.0]), cv)
    law = stats.lognorm(math.sqrt(math.log(1.09)), scale=1 / math.sqrt(1.09))
    assert end[0] == pytest.approx(law.expect(lb=1.1, conditional=True), rel=0.02)
    assert estimate(speeds.prior(2), jnp.array([100.0, 1e4]), cv)[0].min() > 20
    assert slowness[0] < 1.05 and slowness[1] > 4 and end[1] > 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: noisy(PAIR, Noise(cv=-0.1)), "cv is -0.1"),
        (lambda: noisy(PAIR, Noise(permanent=2.0)), "permanent is 2.0"),
        (lambda: Env(2, 2, 2, transfers="on_assigment"), "did you mean 'on_assignment'"),
        (lambda: Env(2, 2, 2, "plan", transfers="on_assignment"), "need the mode 'dispatch'"),
        (lambda: Env(N, K, E, "plan").reset(None, noisy(PAIR, ROUGH)), "needs the mode"),
        (lambda: jaxsched.to_schedule(PAIR, random_episode(noisy(PAIR, ROUGH), 0)[0]), "to_trace"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_failures_count_from_the_first_arrival():
    env, noise = Env(2, 1, 1, arrivals=True), Noise(failures=1.0, permanent=1.0)
    reset, step = jax.jit(env.reset), jax.jit(env.step)

    def rewards(release):
        params = with_noise(env.pack(make_problem([[1], [1]]).replace(release=release)), noise)
        for seed in range(12):
            state, seen = reset(jax.random.key(seed), params)
            while not seen.done:
                state, seen = step(state, np.flatnonzero(seen.action_mask)[-1], params)
            yield bool(seen.info["failed"]), float(seen.reward)

    early, late = list(rewards(0)), list(rewards(100))
    assert [failed for failed, _ in early] == [failed for failed, _ in late]
    assert {reward for failed, reward in late if not failed} == {-102}
    assert max(reward for failed, reward in late if failed) < -102
