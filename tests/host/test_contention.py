import itertools
import json
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jaxsched import InputError, Platform, Problem, check, contended
from jaxsched.host.contention import Replay, link_bound, turn_order
from jaxsched.host.timing import retime
from jaxsched.solvers.heuristics.heft import heft
from tests.heft_schedules import feasible_schedules
from tests.result_problems import result_problems

SYSTEM_PYTHON = "/usr/bin/python3"


def planned(times, edges, device, platform, **fields):
    """Each device runs its tasks in the order given."""
    ids, order = [f"t{i}" for i in range(len(times))], np.arange(len(times))
    columns = list(zip(*edges, strict=True))
    problem = Problem(ids, [[time] for time in times], *columns, platform, **fields)
    return retime(problem, device, order, order)


def test_a_diamond_by_hand():
    """`a` sends to two at 50 MB/s each until 3, and the rest to `c` until 5."""
    edges = (0, 1, 100e6), (0, 2, 300e6), (1, 3, 100e6), (2, 3, 100e6)
    schedule = planned([1, 1, 2, 1], edges, [0, 1, 2, 0], Platform.of(3, 100e6))
    assert schedule.makespan == 8
    assert contended(schedule).start.tolist() == [0, 3, 5, 8]


def test_many_transfers_into_one_device_take_what_one_link_needs():
    edges = [(i, 96, 12.5e9) for i in range(96)]
    schedule = planned([0] * 97, edges, range(97), Platform.of(97, 1.25e9))
    assert (schedule.makespan, link_bound(schedule)) == (10, 960)
    assert contended(schedule).makespan == pytest.approx(960)


def test_a_transfer_takes_what_the_others_cannot_use():
    """Three share the link into device 3, which leaves 2/3 of device 0's link to the fourth."""
    edges = (0, 3, 10), (1, 3, 10), (2, 3, 10), (0, 4, 10)
    schedule = planned([0] * 5, edges, range(5), Platform.of(5))
    assert contended(schedule).start[3:] == pytest.approx([30, 15])


def test_latency_uses_no_link_and_nor_does_an_infinite_pair():
    bandwidth = [[0, 1, np.inf], [1, 0, 1], [1, 1, 0]]
    platform = Platform.of(3, bandwidth, latency=5)
    schedule = planned([1, 1, 1, 1], [(0, 1, 2), (0, 2, 4), (0, 3, 9)], [0, 1, 1, 2], platform)
    assert contended(schedule).start.tolist() == [0, 10, 12, 6]


@pytest.mark.parametrize(("cores", "starts"), [(1, [4, 5, 6]), (2, [4, 4, 5]), (3, [4, 4, 3])])
def test_a_late_task_holds_its_room_and_no_more(cores, starts):
    """Two inputs are due at 2 and come at 4. The third task needs only its release, at 3."""
    platform = Platform.of(2, capacity={"cores": cores})
    edges = (0, 1, 2), (0, 2, 2)
    schedule = planned([0, 1, 1, 1], edges, [0, 1, 1, 1], platform, release=[0, 0, 0, 3])
    assert contended(schedule).start[1:].tolist() == starts


def test_an_infeasible_schedule_is_refused():
    schedule = planned([1, 1], [(0, 1, 1)], [0, 1], Platform.of(2))
    with pytest.raises(InputError, match="infeasible: task 't1' starts at 0"):
        contended(replace(schedule, start=np.zeros(2), finish=np.ones(2)))


def test_replays_are_feasible_and_only_data_changes_them():
    slower = 0
    for schedule in feasible_schedules(range(80), tasks=(2, 16)):
        replay = contended(schedule)
        assert check(replay) == []
        assert (replay.start >= schedule.start - 1e-9).all()
        assert replay.makespan >= link_bound(schedule) - 1e-9
        if not schedule.problem.data.any():
            np.testing.assert_allclose(replay.start, schedule.start, atol=1e-9)
        slower += replay.makespan > schedule.makespan + 1e-9
    assert slower > 3


def random_schedule(seed):
    """Half have a bandwidth for each pair, and half a latency."""
    rng = random.Random(seed)
    n, k = rng.randint(10, 40), rng.randint(2, 8)
    pairs = rng.sample(list(itertools.combinations(range(n), 2)), rng.randint(n, 3 * n))
    edges = [(a, b, rng.randint(1, 400) * 10**6) for a, b in pairs]
    table = [[rng.choice([25e6, 100e6, 400e6]) for _ in range(k)] for _ in range(k)]
    platform = Platform.of(k, table if seed % 2 else 100e6, 0.05 * (seed % 4 > 1))
    times = [rng.uniform(0.1, 3) for _ in range(n)]
    return planned(times, edges, [rng.randrange(k) for _ in range(n)], platform)


def test_a_replay_that_is_cut_short_is_right_as_far_as_it_goes():
    schedule = random_schedule(0)
    part = Replay(schedule.problem).run(schedule.device, turn_order(schedule), most_work=100).start
    assert 0 < np.isfinite(part).sum() < len(part)
    assert (part == contended(schedule).start)[np.isfinite(part)].all()


def has_simgrid():
    command = SYSTEM_PYTHON, "-I", "-c", "import simgrid"
    return (
        Path(SYSTEM_PYTHON).exists() and not subprocess.run(command, capture_output=True).returncode
    )


@pytest.mark.slow
def test_simgrid_agrees_on_every_finish():
    if not has_simgrid():
        pytest.skip("the system's Python has no SimGrid (apt-get install python3-simgrid)")
    schedules, cases = [random_schedule(seed) for seed in range(50)], []
    for schedule in schedules:
        problem = schedule.problem
        edges = np.stack([problem.source, problem.target, problem.data], 1).astype(int)
        cases.append(
            {
                "bandwidth": problem.platform.bandwidth.tolist(),
                "latency": problem.platform.latency.max(),
                "time": problem.class_times[:, 0].tolist(),
                "edges": edges.tolist(),
                "device": schedule.device.tolist(),
                "order": list(range(problem.num_tasks)),
            }
        )
    command = SYSTEM_PYTHON, "-I", Path(__file__).with_name("simgrid_replay.py")
    done = subprocess.run(
        command, input=json.dumps(cases), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    for schedule, theirs in zip(schedules, json.loads(done.stdout), strict=True):
        np.testing.assert_allclose(contended(schedule).finish, theirs, rtol=1e-6)
    assert sum(contended(each).makespan > 1.1 * each.makespan for each in schedules) > 40


def test_a_replay_waits_for_room_for_results():
    for seed, problem in result_problems(40):
        assert check(contended(heft(problem))) == [], seed
