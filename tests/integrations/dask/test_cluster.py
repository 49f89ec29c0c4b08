"""On a real cluster, whose workers are threads of this process that talk over loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from operator import add

import numpy as np
import pytest

import jaxsched
from jaxsched.dask import compute, forget, last_run
from jaxsched.integrations.dask.history import History

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@contextmanager
def cluster_of(workers, threads=1, processes=False, memory=0):
    # Without processes Dask would pick a protocol that asks for this machine's outside address.
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    loopback["scheduler_kwargs"] = {"dashboard": False}
    sizes = {"n_workers": workers, "threads_per_worker": threads, "memory_limit": memory}
    with (
        dask.config.set({"distributed.scheduler.validate": True}),
        distributed.LocalCluster(processes=processes, **sizes, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with cluster_of(2) as client:
        yield client


@pytest.fixture(autouse=True)
def nothing_is_remembered():
    forget()


@pytest.fixture
def always_plan(monkeypatch):
    """Dask seems to have taken an hour, so that no test depends on a clock."""
    seconds = jaxsched.integrations.dask.history.Record.mean_seconds
    slow = lambda self, planned: seconds(self, planned) if planned else 3600.0  # noqa: E731
    monkeypatch.setattr("jaxsched.integrations.dask.history.Record.mean_seconds", slow)
    monkeypatch.setattr("jaxsched.integrations.dask.history.AGREEMENT", 2.0)
    monkeypatch.setattr("jaxsched.integrations.dask.planning.SHORTEST_MEAN_TASK", 0)
    monkeypatch.setattr("jaxsched.integrations.dask.running.SHORT_TASK_DELAYS", 0)


def diamonds(count=8, trouble=None):
    """Each task's result lists where and when it and all before it started."""

    def step(name, seconds, *inputs):
        here = {name: (distributed.get_worker().address, time.monotonic())}
        time.sleep(seconds)
        if trouble:
            trouble(name)
        return here | {task: place for known in inputs for task, place in known.items()}

    def task(name, seconds, *inputs):
        key = f"{name}-{os.urandom(4).hex()}1"
        return dask.delayed(step)(name, seconds, *inputs, dask_key_name=key)

    roots = [task(f"root{i}", 0.01 * (1 + i % 3)) for i in range(count)]
    joins = [task(f"join{i}", 0.01 * (1 + i % 2), roots[i - 1], roots[i]) for i in range(count)]
    return task("end", 0, *joins)


def planned_orders():
    plan, orders = last_run().schedule, {}
    for i in np.argsort(plan.start, kind="stable"):
        worker = plan.problem.platform.names[plan.device[i]]
        orders.setdefault(worker, []).append(plan.problem.ids[i].partition("-")[0])
    return orders


def real_orders(result):
    orders = {}
    for name, (worker, _) in sorted(result.items(), key=lambda entry: entry[1][1]):
        orders.setdefault(worker, []).append(name)
    return orders


def placed(orders):
    return {worker: set(names) for worker, names in orders.items()}


def leftovers(client):
    return [name for name in client.cluster.scheduler.plugins if name.startswith("jaxsched")]


def test_the_first_run_measures_and_dask_obeys_the_second(client, always_plan, tmp_path):
    compute(diamonds(), client=client, history=tmp_path / "times.json")
    assert not last_run().planned and "not been measured" in str(last_run())
    (record,) = json.loads((tmp_path / "times.json").read_text())["graphs"]
    assert sum(record["seconds"]) >= 0.27 and min(record["nbytes"]) > 0
    for _ in range(2):
        forget()  # the file is enough
        result = compute(diamonds(), client=client, history=tmp_path / "times.json", seconds=0)
        assert real_orders(result) == planned_orders() and len(planned_orders()) == 2
    assert not last_run().handed_back and not leftovers(client)


def test_short_tasks_keep_their_workers_but_need_not_wait(client, always_plan, monkeypatch):
    monkeypatch.setattr("jaxsched.integrations.dask.running.SHORT_TASK_DELAYS", 1e9)
    for _ in range(2):
        result = compute(diamonds(), client=client)
    assert placed(real_orders(result)) == placed(planned_orders())
    held = {
        event.key
        for event in client.cluster.scheduler.transition_log
        if event.finish == "no-worker"
    }
    assert not held & set(last_run().schedule.problem.ids)


class Block:
    """Dask takes it for 100 GB. So limits can be far above what this process really uses."""

    def __sizeof__(self):
        return 10**11


def test_workers_stay_within_half_of_their_memory_or_else_dask_is_left_alone(
    always_plan, monkeypatch
):
    def load(seconds):
        time.sleep(seconds)
        return Block()

    def read(seconds, *blocks):
        time.sleep(seconds)
        return len(blocks)

    def job(width):
        blocks = [dask.delayed(load)(0.01) for _ in range(12)]
        reads = [dask.delayed(read)(0.02, *blocks[i : i + width]) for i in range(13 - width)]
        return dask.delayed(sum)(reads)

    class Peak(distributed.SchedulerPlugin):
        def transition(self, *_, **__):
            held.extend(len([v for v in w.data.values() if isinstance(v, Block)]) for w in workers)

    monkeypatch.setattr("jaxsched.integrations.dask.running.PATIENCE_SECONDS", 60)
    monkeypatch.setattr("distributed.worker_memory.system.MEMORY_LIMIT", 10**13)
    quick_links = dask.config.set({"distributed.scheduler.bandwidth": 10**16})
    with quick_links, cluster_of(2, memory=7 * 10**11) as client:
        held, workers = [], client.cluster.workers.values()
        client.cluster.scheduler.add_plugin(Peak())
        for _ in range(3):
            held.clear()
            assert compute(job(2), client=client, seconds=0) == 22
        assert last_run().planned and not last_run().handed_back and max(held) in (2, 3)
        compute(job(4), client=client)
        with pytest.warns(jaxsched.InputWarning, match="may spill.*fits on no device") as caught:
            assert compute(job(4), client=client) == 36
        assert len(caught) == 1 and not last_run().planned


def test_threads_are_cores(always_plan):
    with cluster_of(2, threads=3) as client:
        for _ in range(2):
            result = compute(diamonds(), client=client)
    plan = last_run().schedule
    assert plan.problem.platform.capacity["cores"].tolist() == [3, 3]
    assert (plan.start == 0).sum() == 6
    assert placed(real_orders(result)) == placed(planned_orders())


def array():
    import dask.array as da

    x, y = (da.random.default_rng(seed).normal(size=(40, 40), chunks=10) for seed in (0, 1))
    return ((x + y.T) @ x).std(axis=0)


def bag():
    import dask.bag as db

    words = db.from_sequence(range(50), npartitions=5).map(lambda n: n % 7)
    return words.frequencies(sort=True)


def frame():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    table = dd.from_pandas(pd.DataFrame({"a": np.arange(60) % 4, "b": np.arange(60.0)}), 6)
    return table[table.b > 5].groupby("a").b.sum()


@pytest.mark.parametrize("build", [array, bag, frame])
def test_collections_give_dasks_result(client, always_plan, build):
    expected = build().compute(scheduler="sync")
    for planned in (False, True):
        result = compute(build(), client=client)
        assert (type(result), last_run().planned) == (type(expected), planned)
        np.testing.assert_allclose(result, expected)


def test_short_tasks_are_measured_again_only_once_they_have_grown(client, monkeypatch):
    monkeypatch.setattr("jaxsched.integrations.dask.planning.SHORTEST_MEAN_TASK", 1e9)
    monkeypatch.setattr("jaxsched.integrations.dask.pausing.PAUSE_SECONDS", -1e9)
    for growth, runs in ((1e9, [1]), (1e9, [1]), (-1e9, []), (1e9, [1])):
        monkeypatch.setattr("jaxsched.integrations.dask.pausing.GROWTH_SECONDS", growth)
        assert compute(dask.delayed(add)(1, 2), client=client) == 3
        assert [len(record.runs) for record in History._records] == runs


@pytest.mark.parametrize("build", [array, frame])
def test_a_job_with_nothing_to_win_goes_straight_to_dask(client, monkeypatch, tmp_path, build):
    monkeypatch.setattr("jaxsched.integrations.dask.planning.SHORTEST_MEAN_TASK", 0)
    monkeypatch.setattr("jaxsched.integrations.dask.planning.LEAST_GAIN", 1)
    monkeypatch.setattr("jaxsched.integrations.dask.pausing.PAUSE_SECONDS", 1e9)
    expected = compute(build(), client=client, history=tmp_path / "times.json")
    (tmp_path / "times.json").unlink()
    with monkeypatch.context() as patched:
        patched.setattr("jaxsched.integrations.dask.job.Job.expanded", None)
        patched.setattr(client, "run_on_scheduler", None)
        result = compute(build(), client=client, history=tmp_path / "times.json")
    np.testing.assert_allclose(result, expected)
    assert "every thread busy" in last_run().reason and not (tmp_path / "times.json").exists()
    forget()
    compute(build(), client=client, history=tmp_path / "times.json")
    assert "not been measured" in last_run().reason


def test_the_first_call_imports_no_solver_and_no_checker_of_files(client):
    script = f"""if True:
        import sys, time, dask, distributed, jaxsched
        with distributed.Client({client.scheduler.address!r}):
            jaxsched.dask.compute(dask.delayed(time.sleep)(0.02))
        print(*{{"jax", "pydantic", "jaxsched.formats", "jaxsched.solvers"}} & set(sys.modules))
    """
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


def test_several_collections_and_the_scheduler_argument(client):
    one = dask.delayed(add)(0, 1)
    assert compute(one, {"two": [one + 1], "plain": 3}, client=client) == (
        1,
        {"two": [2], "plain": 3},
    )
    assert compute(5, client=client) == 5
    assert (one + 2).compute(scheduler=jaxsched.dask.get, client=client) == 3
    assert jaxsched.dask.get({"a": 1, "b": (add, "a", 2)}, ["b"], client=client) == [3]


def test_persisted_chunks_stay_where_they_are(client, always_plan):
    import dask.array as da

    chunks = client.persist(da.ones(40, chunks=10))
    client.gather(client.futures_of(chunks))
    holders = {str(key): set(held) for key, held in client.who_has(chunks).items()}
    for _ in range(2):
        assert compute((chunks + 1).sum(), client=client) == 80
    plan = last_run().schedule
    names = np.array(plan.problem.platform.names)[plan.device]
    placed = dict(zip(plan.problem.ids, names, strict=True))
    assert len(holders) == 4 and all(placed[key] in held for key, held in holders.items())


def test_a_shuffle_and_the_users_own_placement_are_left_alone(client, always_plan):
    import dask.array as da

    last = max(client.nthreads())
    for _ in range(2):
        turned = da.ones((8, 8), chunks=(8, 2)).rechunk((2, 8), method="p2p")
        assert compute(turned.sum(), client=client) == 64 and "shuffle" in last_run().reason
        with dask.annotate(workers=last):
            pinned = diamonds(2)
        assert list(real_orders(compute(pinned, client=client))) == [last]
        assert "their own workers" in last_run().reason


def test_errors_and_retries_are_dasks(client, always_plan, tmp_path):
    def fail_once(name):
        if name == "join1" and (tmp_path / "fail").exists():
            (tmp_path / "fail").unlink()
            raise KeyError("the task's own")

    compute(diamonds(3, fail_once), client=client)
    (tmp_path / "fail").touch()
    with pytest.raises(KeyError, match="the task's own"):
        compute(diamonds(3, fail_once), client=client)
    assert not leftovers(client)
    (tmp_path / "fail").touch()
    with dask.annotate(retries=1):
        retried = diamonds(3, fail_once)
    assert len(compute(retried, client=client)) == 7 and last_run().planned


def test_dask_takes_over_from_a_late_task(client, always_plan, monkeypatch):
    compute(diamonds(), client=client)
    monkeypatch.setattr("jaxsched.integrations.dask.running._patience", lambda *_: 0.0)
    straggling = diamonds(trouble=lambda name: time.sleep(1.0 * (name == "root2")))
    assert len(compute(straggling, client=client)) == 17
    assert last_run().handed_back == "a task was late"


def test_a_killed_worker_does_not_hang_the_job(always_plan, tmp_path):
    def die_once(name):
        if name == "join2" and (tmp_path / "die").exists():
            (tmp_path / "die").unlink()
            os._exit(1)

    with cluster_of(2, processes=True) as client:
        compute(diamonds(trouble=die_once), client=client)
        (tmp_path / "die").touch()
        assert len(compute(diamonds(trouble=die_once), client=client)) == 17
    assert last_run().planned and last_run().handed_back == "a worker left"
    assert [len(record.runs) for record in History._records] == [1]


def test_the_scheduler_needs_no_jaxsched():
    from distributed.protocol.pickle import dumps

    from jaxsched.integrations.dask.plugin import Follower, collect, survey

    sent = [dumps(each) for each in (Follower("name", "client", ["a"], ["a"]), collect, survey)]
    script = f"import pickle, sys; sys.modules['jaxsched'] = None; [*map(pickle.loads, {sent})]"
    subprocess.run([sys.executable, "-"], input=script, text=True, check=True)


def test_bad_arguments_are_named_before_anything_runs(client, tmp_path):
    task = dask.delayed(os.mkdir)(tmp_path / "ran")
    (tmp_path / "other.json").write_text('{"tasks": []}')
    for options, message in [
        ({"client": None}, "no Dask client"),
        ({"client": client.cluster}, "not a LocalCluster"),
        ({"seconds": -1}, "seconds is -1"),
        ({"scheduler": "sync"}, "client="),
        ({"history": tmp_path / "other.json"}, "other.json: this is no history"),
        ({"history": tmp_path / "other.json/below"}, "cannot write it"),
        ({"history": tmp_path}, "folder"),
    ]:
        with pytest.raises(jaxsched.InputError, match=message):
            compute(task, **{"client": client} | options)
    assert not (tmp_path / "ran").exists()
    assert (tmp_path / "other.json").read_text() == '{"tasks": []}'
