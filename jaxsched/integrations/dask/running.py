"""Run a Dask graph: measure it, and follow a plan where that should be faster."""

import time
import uuid
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsched.integrations.dask.history import History, Record
from jaxsched.integrations.dask.pausing import Pause, has_grown, pause_of
from jaxsched.integrations.dask.planning import (
    Cluster,
    Decision,
    decide,
    no_idle_time,
    replayed_seconds,
    too_short,
)
from jaxsched.problem import InputError, InputWarning, Schedule
from jaxsched.problem.resources import MEMORY

if TYPE_CHECKING:
    from distributed import Client

    from jaxsched.formats.files import FilePath
    from jaxsched.integrations.dask.graph import Graph
    from jaxsched.integrations.dask.job import Job

PLACING = "workers", "restrictions", "resources", "priority", "executor", "actors"
SHUFFLE = "a peer-to-peer shuffle places its own tasks"
# A task may be late by the gain that was predicted, and at least by this share and these seconds.
PATIENCE_SHARE, PATIENCE_SECONDS = 0.1, 0.25
# A task that is shorter than this many of Dask's delays costs less out of turn than held back.
SHORT_TASK_DELAYS = 3
USUAL_DELAY = 0.005  # seconds, for a graph in which no task shows it


@dataclass(frozen=True)
class Run:
    """What one call did.

    Attributes:
        schedule: the plan that Dask was given, or `None` if it was left alone.
        reason: why.
        seconds: the whole call.
        scheduling_seconds: the part of it before the graph was sent, compiling included.
        handed_back: why Dask took over in the middle of the plan, if it did.
    """

    schedule: Schedule | None
    reason: str
    seconds: float
    scheduling_seconds: float
    handed_back: str = ""

    @property
    def planned(self) -> bool:
        """Whether Dask was given a schedule, and not left alone."""
        return self.schedule is not None

    def __str__(self) -> str:
        taken = f"{self.seconds:.3g} s, of which {self.scheduling_seconds:.3g} s scheduling"
        ending = f"; Dask took over when {self.handed_back}" if self.handed_back else ""
        return f"{'planned' if self.planned else 'left to Dask'} ({taken}): {self.reason}{ending}"


_last_run: Run | None = None


def compute(
    *collections: Any,
    client: "Client | None" = None,
    history: "FilePath | None" = None,
    seconds: float | None = None,
    **options: Any,
) -> Any:
    """The result of a Dask collection, or a tuple of those of several. The first run measures.

    Args:
        collections: as for `dask.compute`, so lists and dicts of them work too.
        client: by default, the current one.
        history: a JSON file in which measurements and plans outlast the process.
        seconds: the time for the search, once for each plan. 0 means none. By default the search
            runs only where it could gain a minute.
        options: for `dask.compute`, such as `optimize_graph` and `retries`.
    """
    client = _checked(client, seconds)
    if "scheduler" in options:
        raise InputError("jaxsched is the scheduler here: pass the cluster as client=")
    import dask

    scheduler = partial(get, client=client, history=history, seconds=seconds)
    results = dask.compute(*collections, scheduler=scheduler, **options)
    return results[0] if len(collections) == 1 else results


def get(
    graph: Any,
    keys: Any,
    *,
    client: "Client | None" = None,
    history: "FilePath | None" = None,
    seconds: float | None = None,
    **options: Any,
) -> Any:
    """`compute` as a Dask scheduler, for `scheduler=jaxsched.dask.get`."""
    global _last_run
    began, client = time.perf_counter(), _checked(client, seconds)
    from jaxsched.integrations.dask.job import Job

    job = Job(graph, keys)
    # A cluster object knows its workers without asking the scheduler.
    workers = len(getattr(client.cluster, "scheduler_info", {}).get("workers", ()))
    pause = pause_of(client.id, workers, str(history), seconds, job.outline)
    if not pause.covers(job.inputs):
        records = History(history)
        result, _last_run = _run_measured(client, job, pause, records, seconds, options, began)
        return result
    spent = time.perf_counter() - began
    result = client.get(job.cheapest_form, keys, **options)
    _last_run = Run(None, pause.reason, time.perf_counter() - began, spent)
    pause.after_paused_run(_last_run.seconds)
    return result


def _run_measured(
    client: "Client",
    job: "Job",
    pause: Pause,
    records: History,
    search: float | None,
    options: dict[str, Any],
    began: float,
) -> tuple[Any, Run]:
    """Look at every task, follow a plan if one should help, and learn from the run."""
    import dask

    from jaxsched.integrations.dask.graph import digest
    from jaxsched.integrations.dask.plugin import survey

    graph = job.numbered
    cluster = Cluster(**client.run_on_scheduler(survey, [graph.keys[i] for i in graph.futures]))
    given = dask.get_annotations() | job.expanded.annotations | options
    shape = digest(graph.shape, list(cluster.threads))
    if obstacle := _obstacle(graph, cluster, given):
        record, decision = None, Decision(obstacle, measure=False)
    else:
        record = records.find(shape, graph.arguments, len(graph.keys))
        decision = decide(graph, cluster, record, search)
    if decision.warning:
        warnings.warn(decision.warning, InputWarning, stacklevel=3)
    plugin = _follow(client, graph, decision, record) if decision.measure else None
    spent = time.perf_counter() - began
    try:
        result = client.get(job.graph if obstacle else job.expanded.sendable, job.keys, **options)
    finally:
        measured = _collect(client, plugin) if plugin else {}
    ran = time.perf_counter() - began - spent
    try:
        if new := _record(shape, graph, cluster, decision, measured):
            record = records.add(new)
        elif record and not plugin and has_grown(max((s for _, s in record.runs), default=0), ran):
            records.drop(record)  # its tasks may no longer be short
            record = None
    except InputError as error:  # the result is worth more than the measurement
        warnings.warn(f"{error}; this run is not in it", InputWarning, stacklevel=3)
    if decision.schedule:
        pause.after_planned_run()
    elif record or obstacle == SHUFFLE:  # any other obstacle may be gone by the next call
        verdict = _verdict(job, cluster, record, decision) if record else obstacle
        pause.after_unplanned_run(ran, len(graph.keys), job.inputs, verdict)
    whole, handed_back = time.perf_counter() - began, measured.get("handed_back", "")
    return result, Run(decision.schedule, decision.reason, whole, spent, handed_back)


def _verdict(job: "Job", cluster: Cluster, record: Record, decision: Decision) -> str:
    """Why further runs of this job are not worth measuring, if that is clear already."""
    if reason := too_short(job.numbered, record):
        return reason
    # Dask orders single tasks by their random keys, so one good run may have been luck.
    if not job.is_collection:
        return ""
    settled = record.steady and not decision.doubtful
    return decision.reason if settled else no_idle_time(job.numbered, cluster, record)


def last_run() -> Run | None:
    """What the latest call that returned in this process did."""
    return _last_run


def forget() -> None:
    """Drop the measurements and plans that this process keeps. Files stay as they are."""
    History.clear()
    pause_of.cache_clear()


def _checked(client: "Client | None", seconds: float | None) -> "Client":
    if not find_spec("dask") or not find_spec("distributed"):
        raise InputError("this needs Dask: pip install 'jaxsched[dask]'")
    from distributed import Client, get_client

    if seconds is not None and not (isinstance(seconds, Real) and 0 <= seconds < inf):
        raise InputError(f"seconds is {seconds!r}; it must be a finite number, 0 or more")
    try:
        client = get_client() if client is None else client
    except ValueError:
        raise InputError("there is no Dask client: start one, or pass client=") from None
    if not isinstance(client, Client):
        raise InputError(f"client must be a distributed.Client, not a {type(client).__name__}")
    if client.asynchronous or client.status == "closed":
        state = "closed" if client.status == "closed" else "asynchronous, and this call blocks"
        raise InputError(f"the Dask client is {state}")
    return client


def _obstacle(graph: "Graph", cluster: Cluster, options: Mapping[str, Any]) -> str:
    """Why this run can be neither planned nor measured, if so."""
    if placed := [name for name in PLACING if options.get(name)]:
        return f"the tasks have their own {placed[0]}"
    if not options.get("sync", True):
        return "the call does not wait for its results"
    if graph.has_shuffle:
        return SHUFFLE
    if not cluster.addresses:
        return "no worker is running yet"
    if not all(cluster.holders):
        return "some inputs are still being computed"
    return "" if len(graph.futures) < len(graph.keys) else "there is nothing to compute"


def _follow(client: "Client", graph: "Graph", decision: Decision, record: Record | None) -> str:
    """Tell the scheduler what is coming, and return the name of the plugin that awaits it."""
    from jaxsched.integrations.dask.plugin import Follower

    turns, patience, room, sizes = [], inf, {}, []
    if (found := decision.schedule) and record:
        workers, futures = found.problem.platform.names, set(graph.futures)
        order = np.argsort(found.start, kind="stable").tolist()
        if (limits := found.problem.platform.capacity.get(MEMORY)) is not None:
            room, sizes = dict(zip(workers, limits.tolist(), strict=True)), record.nbytes
        waits = (np.array(record.seconds) >= SHORT_TASK_DELAYS * record.delay) | bool(room)
        turns = [
            (i, workers[found.device[i]], float(found.finish[i]), bool(waits[i]))
            for i in order
            if i not in futures
        ]
        patience = _patience(found, record)
    name, outputs = f"jaxsched-{uuid.uuid4().hex}", [graph.keys[i] for i in graph.outputs]
    plugin = Follower(name, client.id, graph.keys, outputs, turns, patience, room, sizes)
    client.register_plugin(plugin)
    return name


def _patience(found: Schedule, record: Record) -> float:
    gain = (record.mean_seconds(planned=False) or 0) - found.makespan
    return max(gain, PATIENCE_SHARE * found.makespan, PATIENCE_SECONDS)


def _collect(client: "Client", name: str) -> dict[str, Any]:
    from jaxsched.integrations.dask.plugin import collect

    # A scheduler that is gone must not hide the result, or the job's own error.
    with suppress(OSError, KeyError):
        if client.status == "running":
            return dict(client.run_on_scheduler(collect, name))
    return {}


def _record(
    shape: str, graph: "Graph", cluster: Cluster, decision: Decision, measured: dict[str, Any]
) -> Record | None:
    """`None` unless every task ran, and on the same workers throughout."""
    if not measured or measured["workers_changed"]:
        return None
    seconds, nbytes = list(measured["seconds"]), list(measured["nbytes"])
    for task, size in zip(graph.futures, cluster.nbytes, strict=True):
        seconds[task], nbytes[task] = 0.0, size
    if None in seconds:
        return None
    record = Record(
        shape=shape,
        arguments=graph.arguments,
        seconds=[round(each, 6) for each in seconds],
        nbytes=nbytes,
        bandwidth=max(measured["bandwidth"], 1),
        # Not the median: on a busy machine a few long delays make up most of their sum.
        delay=max(float(np.mean(measured["delays"] or [USUAL_DELAY])), 0),
        runs=[(True, measured["span"])],
        plan=decision.plan,
    )
    if decision.schedule:
        return record
    replayed = replayed_seconds(graph, cluster, record, measured["ran_on"], measured["ended"])
    return replace(record, runs=[(False, min(measured["span"], replayed))], own_work=record.work)
