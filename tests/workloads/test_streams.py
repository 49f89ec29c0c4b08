"""Drawn resources and streams, held against the problems that they unpack to."""

import itertools

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Generator, InputError, Streams, Workload, check, stream, to_schedule, unpack
from jaxsched.env.packing import Sizes
from jaxsched.problem import Shared
from jaxsched.problem.streams import copies, joined
from jaxsched.workloads.amounts import draw_resources, resource_names
from tests.resource_problems import independent, packs, resource_problem
from tests.workloads.episodes import played

KEYS = jax.random.split(jax.random.key(0), 60)


def drawn(source, names=("cores",)):
    batch = jax.device_get(jax.jit(jax.vmap(source))(KEYS))
    each = [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in range(len(KEYS))]
    return [(params, unpack(params, resources=names)) for params in each]


def core_seconds(problem):
    return problem.class_times[:, 0] @ problem.needs["cores"]


def pool():
    chain = independent([2, 3, 4], {"cores": 8}, needs={"cores": [2, 4, 6]}, release=[5, 7, 0])
    chain = chain.replace(source=[1, 0], target=[2, 1], data=[1, 2])
    return [chain, independent([9, 1], {"cores": 8}, needs={"cores": [8, 1]})]


@pytest.mark.parametrize("skew", [0, 3])
def test_skewed_needs_have_the_mean_of_that_power(skew):
    settings = {"capacity": 1000, "needs": 1, "keeps": 0, "resources": 1, "skew": skew}
    needs = draw_resources(jax.random.key(0), np.ones((4000, 1)), settings, 1, False).needs
    assert needs.mean() == pytest.approx(1000 / (2 + skew), rel=0.05)
    with pytest.raises(InputError, match="skew has no effect unless resources is above 0"):
        Workload(skew=1)


def test_a_generator_draws_what_its_workloads_say():
    sizes = {"tasks": (2, 5), "devices": 2, "classes": 1}
    amounts = {"resources": 1, "capacity": 10, "needs": 0.6, "keeps": 0.8}
    generator = Generator(Workload(jobs=(3, 4), load=0.5, **sizes, **amounts), Workload(**sizes))
    problems, moments = drawn(generator, resource_names(1, has_memory=True)), []
    for params, problem in problems:
        plan, scale = jaxsched.schedule(problem, "sjf"), params.scale * (1 - 1e-4)
        assert 0 < params.lower_bound * scale <= plan.makespan
        assert 0 < params.jobs.lower_bound * scale <= plan.mean_completion
        if not problem.has_releases:
            assert problem.resources is None and problem.num_tasks <= 5
            continue
        jobs = problem.jobs
        assert len(jobs) in (3, 4) and set(np.bincount(jobs.index)) <= {2, 3, 4, 5}
        assert (jobs.index[problem.source] == jobs.index[problem.target]).all()
        assert set(problem.needs["cores"]) <= {1, 2, 3, 4, 5, 6}
        assert packs(problem, params.resources.reserved[: problem.num_tasks].tolist())
        moments += list(jobs.arrival / (core_seconds(problem) / 20 / 0.5))
    assert 15 < sum(problem.has_releases for _, problem in problems) < 45
    assert 0.9 < max(moments) <= 1.001 and np.mean(moments) == pytest.approx(0.5, abs=0.1)


def test_streams_are_made_of_the_pools_jobs():
    seen = set()
    for _, problem in drawn(Streams.of(pool(), jobs=(2, 3), load=2)):
        assert len(problem.jobs) in (2, 3)
        assert problem.jobs.arrival.max() <= core_seconds(problem) / 8 / 2
        for job, arrival in enumerate(problem.jobs.arrival):
            own = problem.jobs.index == job
            columns = problem.class_times[:, 0], problem.needs["cores"], problem.release - arrival
            rows = np.round([column[own] for column in columns], 3).T
            seen.add((*map(tuple, rows), own[problem.source].sum()))
    assert seen == {((2, 2, 0), (3, 4, 2), (4, 6, 0), 2), ((9, 8, 0), 0), ((1, 1, 0), 0)}


def test_a_stream_on_the_host_has_the_load_asked_for():
    problem = stream(pool(), load=2, jobs=600, seed=1)
    span = core_seconds(problem) / 8 / 2
    assert len(problem.jobs) == 600 and 0.98 * span < problem.jobs.arrival.max() <= span
    assert problem.jobs.arrival.mean() == pytest.approx(span / 2, rel=0.08)
    assert problem.num_edges == 2 * (np.bincount(problem.jobs.index) == 3).sum()
    once = stream(pool(), load=2)
    assert once.ids == ("0/t0", "0/t1", "0/t2", "1/t0", "1/t1") and len(once.jobs) == 3


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Workload(load=2), "load has no effect unless jobs is above 1"),
        (lambda: Workload(needs=0.2), "unless resources is above 0"),
        (lambda: Generator(Workload()).env(objective="mean-completion"), "draws jobs"),
        (lambda: stream(pool(), load=0), "load is 0"),
        (lambda: stream([*pool(), independent([1], {"cores": 4})], 1), "one platform"),
        (lambda: stream(pool()[0].replace(job=["a", "a", "b"]), 1, 2), "'t1' -> 't2' joins two"),
        (
            lambda: Streams.of([independent([1, 1], {"memory": 3}, 2, keeps={"memory": 2})], 3, 1),
            "keeps",
        ),
    ],
)
def test_what_cannot_be_drawn_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_a_resource_counts_even_if_only_repeated_jobs_run_short_of_it():
    capacity = {"cores": 32, "memory": 64}
    table = Streams.of([independent([1], capacity, needs={"memory": 40})], 10, 1).pool.resources
    assert table.needs[0, 1] / table.capacity[0, 1] == 40 / 64
    with pytest.raises(
        InputError, match=r"any 10 .* with 2 of them, .cpu0. must hold 80 .* has 64"
    ):
        Streams.of([independent([1], {"memory": 64}, keeps={"memory": 40})], 10, 1)


def keeping_jobs(seed):
    """Three jobs on devices that have room for a few of them."""
    one = resource_problem(seed, tasks=(3, 7), devices=(2, 3), releases=False)
    capacity = {name: 2 * each for name, each in one.platform.capacity.items()}
    one = one.replace(platform=one.platform.replace(capacity=capacity), job=["a"] * one.num_tasks)
    others = ({name: np.roll(each, by) for name, each in one.keeps.items()} for by in (1, 2))
    return [one, *(one.replace(keeps=keeps) for keeps in others)]


def test_every_choice_of_jobs_fits_on_its_reserved_devices():
    accepted = refused = 0
    for seed in range(150):
        try:
            jobs = keeping_jobs(seed)
            kept = Streams.of(jobs, 3, 1).kept
        except InputError as error:
            refused += "must hold" in str(error)
            continue
        if kept:
            accepted, whole = accepted + 1, copies(joined(jobs), np.arange(3))
            reserved = kept.reserved.reshape(3, -1, 3)
            for chosen in itertools.product(range(3), repeat=3):
                devices = [reserved[job, :, place] for place, job in enumerate(chosen)]
                assert packs(copies(whole, np.array(chosen)), np.concatenate(devices).tolist())
    assert accepted > 30 and refused > 3


@pytest.mark.parametrize(("mode", "capacity"), [("plan", {}), ("dispatch", {"cores": 4})])
def test_streams_that_fill_the_devices_with_keeps_play_to_feasible_schedules(mode, capacity):
    def job(times, **fields):
        return independent(times, capacity | {"memory": 10}, 2, job=["a"] * len(times), **fields)

    shares = job([2, 3], needs={"memory": [1, 0]}, shared=[Shared("w", {"memory": 3}, [0, 1])])
    jobs = [shares, job([4, 1, 2], keeps={"memory": [3, 1, 0]})]
    with pytest.raises(InputError, match="must hold 11 of memory, and has 10"):
        Streams.of(jobs, 5, 1)
    streams = Streams.of(jobs, (2, 4), load=4)
    streams = streams.padded_to(Sizes(*np.add(streams.sizes, [1, 0, 1, 1, 1, 0, 2, 0, 0]).tolist()))
    seen = set()
    for params, state in played(streams.env(mode=mode), jax.jit(jax.vmap(streams))(KEYS)):
        drawn = unpack(params, resources=["cores", "memory", "padding"])
        chosen = np.bincount(drawn.jobs.index) - 2  # the jobs have two tasks and three
        problem = copies(joined(jobs), chosen).replace(release=drawn.release)
        assert packs(problem, params.resources.reserved[: problem.num_tasks].tolist())
        assert check(to_schedule(problem, state)) == []
        assert sum(drawn.keeps.get("memory", [])) == 4 * chosen.sum()
        assert [each.keeps["memory"] for each in drawn.shared] == [3] * (chosen == 0).sum()
        seen.add(tuple(chosen))
    assert {(0, 0, 0, 0), (1, 1, 1, 1)} & seen and len(seen) > 15
