import warnings

import numpy as np
import pytest
from scipy.sparse.linalg import gmres

from jaxsched import InputError, InputWarning
from jaxsched.runtime.iterative import (
    Anderson,
    FixedPoint,
    Method,
    Workers,
    coupling_density,
    iterate,
)
from jaxsched.runtime.iterative.anderson import History

ASYNC = {"asynchronous": True}
MODES = {
    "sync": {},
    "sync-own": {"select": "own"},
    "sync-damped": {"damping": 0.7},
    "sync-anderson": {"anderson": Anderson()},
    "sync-periodic": {"anderson": Anderson(window=3, every=3), "damping": 0.7},
    "async": ASYNC,
    "random": ASYNC | {"select": "random"},
    "residual": ASYNC | {"select": "residual", "damping": 0.7},
    "own": ASYNC | {"select": "own"},
    "late": ASYNC | {"keep_late": True},
    "bounded": ASYNC | {"staleness": 2, "select": "residual"},
    "bounded-own": ASYNC | {"staleness": 0, "select": "own"},
    "anderson": ASYNC | {"anderson": Anderson()},
    "bounded-anderson": ASYNC | {"anderson": Anderson(every=3), "staleness": 1},
    "unguarded": ASYNC | {"anderson": Anderson(safeguard=False)},
}


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_reaches_the_fixed_point_whatever_the_workers_do(mode, simulate, linear):
    for seed in range(6):
        random = np.random.default_rng(seed)
        equation, solution = linear(0.6, blocks=[1, 2, 7][seed % 3], seed=seed)
        seconds = random.uniform(1, 2, 4) * random.choice([1, 1, 1, 6], 4)
        deaths = {int(w): int(random.integers(12)) for w in random.choice(4, seed % 4, False)}
        result, log = simulate(equation, seconds, deaths, **MODES[mode])
        assert result.converged
        assert result.x == pytest.approx(solution, rel=1e-8)
        workers = [worker for worker, _ in log]
        assert all(workers.count(worker) == deaths[worker] + 1 for worker in result.dead)


@pytest.mark.parametrize("mode", ["sync", "async", "bounded-own", "anderson"])
def test_threads_survive_a_delay_and_a_death(mode, linear):
    equation, solution = linear(0.5)
    result = iterate(equation, Method(**MODES[mode]), Workers(3, delays={2: 1e-3}, deaths={0: 0}))
    assert result.converged
    assert result.x == pytest.approx(solution, rel=1e-8)
    assert result.dead == (0,) or mode != "sync"  # without a barrier, it may end before the news


def test_a_worker_that_never_answers_does_not_hold_up_the_answer(linear):
    equation, solution = linear()
    result = iterate(equation, Method(asynchronous=True), Workers(delays={1: 1e6}))
    assert result.x == pytest.approx(solution, rel=1e-8)


@pytest.mark.slow
def test_ray_actors_survive_a_death_and_pass_on_an_error(linear):
    pytest.importorskip("ray")
    from jaxsched.local_ray import ray_session

    equation, solution = linear(0.5)
    with ray_session("local", cpus=1):
        workers = Workers(2, ray="local", deaths={0: 0})
        result = iterate(equation, Method(anderson=Anderson()), workers)
        with pytest.raises(ZeroDivisionError):
            iterate(FixedPoint(lambda x, b: 1 / 0, [0], 1), workers=Workers(1, ray="local"))
    assert result.x == pytest.approx(solution, rel=1e-8)
    assert result.dead == (0,)


def test_synchronous_sweeps_are_the_serial_iteration(simulate, linear):
    equation, _ = linear()
    x = equation.start
    for _ in range(4):
        x = equation.update(x, slice(None))
    result, _ = simulate(equation, max_sweeps=5)
    assert (result.status, result.updates, result.dropped) == ("out of sweeps", 30, 0)
    assert result.x == pytest.approx(x, rel=1e-14)
    image, first = (equation.update(y, slice(None)) for y in (x, equation.start))
    assert result.residual == pytest.approx(np.linalg.norm(image - x) / np.linalg.norm(first))


def test_a_straggler_costs_less_the_more_staleness_is_allowed(simulate, linear):
    equation, _ = linear()
    modes = [{}, ASYNC | {"staleness": 1}, ASYNC | {"staleness": 4}, ASYNC]
    times = [simulate(equation, (1, 1, 1, 100), **mode)[0].seconds for mode in modes]
    assert (np.diff(times) < 0).all()
    assert times[-1] < 1.1 * simulate(equation, (1, 1, 1), **ASYNC)[0].seconds


@pytest.mark.parametrize("select", ["turn", "random", "residual", "own"])
def test_no_block_runs_further_ahead_than_the_bound(select, simulate, linear):
    equation, _ = linear(0.99)
    _, log = simulate(equation, (1, 1, 30), staleness=3, select=select, max_sweeps=30, **ASYNC)
    blocks = np.array([block for _, block in log])[8:120]  # between the true residuals
    counts = np.cumsum(blocks[:, None] == np.arange(6), axis=0)
    assert np.ptp(counts, axis=1).max() in (3, 4)  # an update under way is counted here


def test_late_results_set_the_iteration_back_if_they_are_kept(simulate, linear):
    equation, _ = linear()
    dropped, kept = (simulate(equation, (1, 1, 40), keep_late=k, **ASYNC)[0] for k in (False, True))
    assert dropped.dropped > kept.dropped
    assert kept.updates > 2 * dropped.updates


def test_largest_residual_works_where_the_error_is(simulate):
    rates = np.array([0.1] * 11 + [0.95])
    equation = FixedPoint(lambda x, b: rates[b] * x[b] + 1, np.zeros(12), 12, reads=lambda b: b)
    runs = {s: simulate(equation, (1,), select=s, **ASYNC)[0] for s in ("residual", "random")}
    assert runs["residual"].x == pytest.approx(1 / (1 - rates))
    assert runs["residual"].updates < runs["random"].updates / 4


def test_blocks_that_stand_still_on_stale_data_are_not_taken_for_converged(simulate):
    # Each entry copies the one before. Most updates change nothing, long before the end.
    equation = FixedPoint(lambda x, b: np.r_[1, x[:-1]][b], np.zeros(30), 30)
    result, _ = simulate(equation, select="random", **ASYNC)
    assert result.converged
    assert (result.x == 1).all()


@pytest.mark.parametrize("mode", ["sync", "async", "own"])
def test_divergence_is_reported(mode, simulate, linear):
    assert simulate(linear(1.5)[0], **MODES[mode])[0].status == "diverged"


@pytest.mark.parametrize("mode", MODES)
def test_an_update_is_never_given_an_iterate_that_is_not_finite(mode, simulate):
    def update(x, block):
        assert np.isfinite(x).all()
        return np.where(x[block] > 3.5, np.nan, x[block] + 1)

    assert simulate(FixedPoint(update, np.zeros(4), 4), **MODES[mode])[0].status == "diverged"


def test_losing_every_worker_keeps_the_progress(simulate, linear):
    result, _ = simulate(linear()[0], deaths={0: 9, 1: 9, 2: 20})
    assert (result.status, result.dead, result.updates) == ("out of workers", (0, 1, 2), 38)
    assert result.residual < 0.5


def test_anderson_on_a_linear_map_is_gmres():
    """Walker and Ni (2011): with full memory, iterate k + 1 is the image of GMRES's iterate k."""
    random = np.random.default_rng(0)
    matrix, offset = random.normal(size=(20, 20)) / 6, random.random(20)
    history, x = History(Anderson(window=9, regularisation=0), damping=1), offset
    history.add(np.zeros(20), offset)
    for k in range(1, 7):
        history.add(x, matrix @ x + offset - x)
        x = history.extrapolate()
        best, _ = gmres(np.eye(20) - matrix, offset, restart=k, maxiter=1, rtol=0)
        assert x == pytest.approx(matrix @ best + offset, rel=1e-7)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_anderson_saves_updates_unless_the_ridge_mutes_it(asynchronous, simulate, linear):
    plain, fast, muted = (
        simulate(linear(0.9)[0], asynchronous=asynchronous, anderson=anderson)[0]
        for anderson in (None, Anderson(), Anderson(regularisation=1e9))
    )
    assert fast.updates < min(plain.updates, muted.updates) / 3


def test_anderson_fires_at_its_interval(simulate, linear):
    result, _ = simulate(linear(0.99)[0], anderson=Anderson(every=4, window=1), max_sweeps=14)
    assert result.accepted + result.rejected == 3


def test_the_safeguard_rejects_steps_that_would_diverge(simulate):
    # A secant step on the arctangent overshoots further each time.
    equation = FixedPoint(lambda x, b: x[b] - np.arctan(x[b]), [30.0], 1)
    guarded, unguarded = (
        simulate(equation, anderson=Anderson(window=1, safeguard=s), max_sweeps=100)[0]
        for s in (True, False)
    )
    assert guarded.converged
    assert guarded.rejected > 0
    assert not unguarded.converged


def test_coupling_density_by_probing_and_from_reads():
    def neighbours(block):
        return np.arange(block.start - 1, block.stop + 1) % 40

    def smooth(x, block):
        return np.minimum(np.roll(x, 1), np.roll(x, -1))[block] / 2

    probed, declared = (FixedPoint(smooth, np.zeros(40), 8, r) for r in (None, neighbours))
    assert coupling_density(declared) == pytest.approx(7 / 40)
    assert coupling_density(probed, samples=40) == pytest.approx(7 / 40)
    assert coupling_density(probed) == pytest.approx(7 / 40, abs=0.04)
    product = FixedPoint(lambda x, b: x[b] * x.prod(), np.zeros(6), 3)
    assert coupling_density(product) == 1


def test_only_weakly_coupled_asynchronous_acceleration_is_warned_of(linear):
    weak = FixedPoint(lambda x, b: x[b] / 2 + 1, np.zeros(8), 4)
    with pytest.warns(InputWarning, match="a block reads 25.0% of the iterate"):
        iterate(weak, Method(**MODES["anderson"]))
    with warnings.catch_warnings(action="error"):
        iterate(weak, Method(**MODES["sync-anderson"]))
        iterate(weak, Method(**MODES["async"]))
        iterate(linear()[0], Method(**MODES["anderson"]))


def test_an_update_cannot_change_the_iterate_and_its_error_reaches_the_caller():
    with pytest.raises(ValueError, match="read-only"):
        iterate(FixedPoint(lambda x, b: x.fill(0), np.ones(4), 2))


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("vector of finite", lambda: FixedPoint(max, [[1.0]], 1)),
        ("real numbers", lambda: FixedPoint(max, [1j], 1)),
        ("2 entries cannot be split into 3", lambda: FixedPoint(max, [1, 2], 3)),
        ("cover 3 entries", lambda: FixedPoint(max, [1, 2], [1, 2])),
        ("not 2 real numbers", lambda: iterate(FixedPoint(lambda x, b: x, np.ones(4), 2))),
        ("needs an asynchronous", lambda: Method(staleness=1)),
        ("did you mean 'random'", lambda: Method(select="randm")),
        ("must be Anderson", lambda: Method(anderson=True)),
        ("window is 0", lambda: Anderson(window=0)),
        ("no worker 4", lambda: Workers(deaths={4: 1})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(message, attempt):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_number_is_not_taken_for_workers():
    with pytest.raises(InputError, match=r"Workers\(\.\.\.\) in place of 2"):
        iterate(FixedPoint(lambda x, block: x[block] / 2, np.ones(4), blocks=2), Method(), 2)
