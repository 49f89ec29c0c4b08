"""What a policy with the set `streams` sees of the jobs that have arrived."""

import jax
import numpy as np
import pytest

from jaxsched import Env, Platform, Problem, Shortlist
from jaxsched.agent.features import columns
from jaxsched.agent.features.sharing import SHARE
from jaxsched.problem import InputError

# Each task's time and cores, of 8. Its job is its letter, and the job `z` comes later.
TASKS = {"a0": (2, 4), "a1": (2, 6), "b0": (4, 2), "b1": (1, 2), "b2": (3, 8), "c0": (1, 6)}
TASKS |= {"d0": (10, 4), "z0": (0.5, 1)}
ENV = Env(len(TASKS), 1, 3, max_resources=1, objective="mean-completion", max_failures=0)
SEEN = Shortlist(ENV, 3, 1, True, ("extended", "prefetch", "streams"))


def stream(**changed):
    times, cores = np.transpose(list((TASKS | changed).values()))
    return Problem(
        list(TASKS),
        times[:, None],
        *([0, 2, 3], [1, 4, 4], [0, 0, 0]),
        Platform.of(1, capacity={"cores": 8}),
        needs={"cores": cores},
        release=[1.5 * (name == "z0") for name in TASKS],
    )


@jax.jit
def after_starting_a0(params):
    state, step = SEEN.begin(jax.random.key(0), params)
    inner = ENV.step(state.inner, 1, params)[0]
    return SEEN.offer(state.replace(inner=inner), step, params)[1].observation


def test_a_task_with_slack_comes_last_and_the_columns_are_as_worked_by_hand():
    # The jobs a to d have work of 1.5, 4.25, 0.75 and 5 left, and paths of 4, 7, 1 and 10.
    options = jax.device_get(after_starting_a0(ENV.pack(stream())))
    assert [list(TASKS)[task] for task in options.task] == ["b0", "d0", "b1"]
    names = [name for name in SEEN.columns if name in columns.NOT_PLAIN]
    found = dict(zip(names, np.expm1(options.sharing.T), strict=True))
    wanted = {
        "slack_over_time": (1, [0, 0, 3]),
        "slack_in_queue_over_time": (1, [0, 1.5 / 10, 3]),
        "time_over_job_path": (SHARE, [4 / 7, 1, 1 / 7]),
        "job_work_over_path": (SHARE, [4.25 / 7, 5 / 10, 4.25 / 7]),
        "shorter_work_over_path": (SHARE, [2.25 / 7, 6.5 / 10, 2.25 / 7]),
        "demand_of_shorter_jobs": (SHARE, [2.25 / 4, 6.5 / 10, 1.5 / 4 + 0.75]),
        "demand_while_running": (SHARE, [0.25 + 3.25 / 4, 0.5 + 7.5 / 10, 0.25 + 1.25]),
        "share_blocked": (SHARE**2, [0.75] * 3),
        "room_over_share": (1, [1, 0, 1]),
    }
    assert tuple(wanted) == columns.STREAMS
    for name, (factor, values) in wanted.items():
        assert found[name] / factor == pytest.approx(values, abs=2e-3), name


def test_the_critic_is_told_when_the_jobs_would_end_by_their_paths_and_in_a_queue():
    # The half device that a0 holds for 2 is followed by the jobs c, a, b and d.
    path, queue = np.array([1, 4, 7, 10]), 1 + np.cumsum([0.75, 1.5, 4.25, 5])
    guesses = np.array([0, path.sum(), queue.sum(), np.maximum(path, queue).sum()])
    found = after_starting_a0(ENV.pack(stream())).estimates[:4]
    np.testing.assert_allclose(found, guesses / path.sum() - 1, atol=1e-4)


def test_nothing_shows_of_a_job_that_has_not_arrived():
    one, other = (after_starting_a0(ENV.pack(p)) for p in (stream(), stream(z0=(300, 8))))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), one, other)


def test_the_actor_sees_nothing_of_how_long_the_queue_behind_the_list_is():
    # Both streams have the same mean time, which is the unit of the columns.
    light, heavy = (
        after_starting_a0(ENV.pack(stream(d0=(10, cores), c0=(1, cores)))) for cores in (7, 8)
    )
    for name in ("pairs", "context"):
        np.testing.assert_allclose(getattr(light, name), getattr(heavy, name), atol=1e-5)


def test_the_set_replaces_the_columns_on_jobs_and_is_only_for_dispatch():
    named = columns.expand(["basic", "streams"], "dispatch", sharing=True)
    assert set(named) & set(columns.JOBS) == {"is_for_completion"}
    assert (
        columns.expand(["basic", "streams"], "dispatch", False) == columns.SETS["dispatch"]["basic"]
    )
    with pytest.raises(InputError, match="the mode 'plan' has no feature 'streams'"):
        columns.expand(["basic", "streams"], "plan", sharing=True)
