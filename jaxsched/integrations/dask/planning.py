"""Whether to plan a Dask graph, and the plan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.timing import retime
from jaxsched.integrations.dask.history import Record, StoredPlan
from jaxsched.problem import InputError, Platform, Problem, Result, Schedule, check
from jaxsched.problem.errors import LIMITS
from jaxsched.problem.resources import CORES, MEMORY, Shared
from jaxsched.solvers import schedule
from jaxsched.solvers.heuristics.placement import list_schedule

if TYPE_CHECKING:
    from jaxsched.integrations.dask.graph import Graph

SHORTEST_MEAN_TASK = 0.01  # seconds. Below it, the scheduler's speed decides.
LEAST_GAIN = 0.02  # a share of Dask's time. A stored plan is also kept until it loses this much.
MEMORY_SHARE = 0.5  # Dask's workers spill from 0.6 of their limit
# The search may compile for seconds, so it runs unasked only where a minute is left to win.
SEARCHED_ROOM, SEARCHED_SHARE, LONGEST_SEARCH = 60.0, 0.05, 30.0
STORED = "stored"


@dataclass(frozen=True)
class Cluster:
    """The running workers, and for each of the graph's futures its holders and its size."""

    addresses: list[str]
    threads: list[int]
    memory: list[float]
    holders: list[list[str]]
    nbytes: list[int]
    longest_wait: float


class Decision(NamedTuple):
    """`schedule` is to be followed, if there is one. `plan` is to be kept in any case."""

    reason: str
    schedule: Schedule | None = None
    plan: StoredPlan | None = None
    measure: bool = True  # it burdens the scheduler, which short tasks keep busy enough
    warning: str = ""


def decide(
    graph: "Graph", cluster: Cluster, record: Record | None, search: float | None
) -> Decision:
    """Plan the graph if its `record` promises a gain over Dask's own schedule, and say why.

    `search` is the seconds for the search, as for `compute`.
    """
    if record is None or not (record.general or record.arguments == graph.arguments):
        return Decision("this graph has not been measured on these workers")
    tasks, work = len(graph.keys) - len(graph.futures), sum(record.seconds)
    if work < SHORTEST_MEAN_TASK * tasks:
        reason = f"the tasks are too short to plan: {1e3 * work / tasks:.2g} ms on average"
        return Decision(reason, measure=False)
    if not record.steady:
        return Decision("the tasks' times changed between the last two runs")
    dasks, ours = record.mean_seconds(planned=False), record.mean_seconds(planned=True)
    if dasks is None:
        return Decision("Dask's own time is due to be measured again")
    if ours is not None and ours >= dasks:
        return Decision(f"the plan took {ours:.3g} s, and Dask {dasks:.3g} s")
    if (work + tasks * record.delay / 2) / sum(cluster.threads) >= (1 - LEAST_GAIN) * dasks:
        return Decision("Dask keeps every thread busy")
    sizes = {
        "tasks": len(graph.keys),
        "edges": sum(map(len, graph.parents)),
        "devices": len(cluster.threads),
    }
    if over := [what for what, count in sizes.items() if count > LIMITS[what]]:
        return Decision(f"there are over {LIMITS[over[0]]:,} {over[0]}")
    return _by_forecast(graph, cluster, record, search, dasks)


def _by_forecast(
    graph: "Graph", cluster: Cluster, record: Record, search: float | None, dasks: float
) -> Decision:
    """Make a plan, and hold its makespan against `dasks`, the seconds of Dask's own runs."""
    room, plan = MEMORY_SHARE * np.array(cluster.memory), record.plan

    def fits(found: Schedule) -> bool:
        is_bound = MEMORY in found.problem.platform.capacity
        return is_bound or bool((peak_bytes(found, record.nbytes, graph) <= room).all())

    # Planning with results is slower, so it is done only where a plan without them overflows.
    if not fits(found := _quick_plan(as_problem(graph, cluster, record), plan, search)):
        try:
            bound = within_memory(found.problem, graph, record.nbytes, room)
            found = _quick_plan(bound, plan, search)
        except InputError as error:
            reason = "no plan was found that fits into half of each worker's memory"
            outcome = "Dask schedules this job by itself, and may spill to disk"
            return Decision(reason, warning=f"{reason}, so {outcome}. With that half, {error}")
    if found.method != STORED:
        found, plan = _searched(found, search, fits)
    forecast = f"the plan would take {found.makespan:.3g} s, and Dask took {dasks:.3g} s"
    if found.makespan >= (1 - LEAST_GAIN) * dasks:
        return Decision(forecast, plan=plan)
    if 2 * dasks > cluster.longest_wait:
        return Decision("no-workers-timeout could fail tasks that wait for their turn", plan=plan)
    return Decision(forecast, found, plan)


def as_problem(graph: "Graph", cluster: Cluster, record: Record) -> Problem:
    """A worker is a device, with its threads as cores. A future is a task that takes no time."""
    # Half of the delay is a task's messages to and from the scheduler, and half is fetching inputs.
    overhead = latency = record.delay / 2
    seconds, nbytes = np.array(record.seconds) + overhead, np.array(record.nbytes)
    seconds[graph.futures], nbytes[graph.futures] = 0, cluster.nbytes
    # To tie a future to its holders, each worker needs a class of its own.
    classes = cluster.addresses if graph.futures else ["worker"] * len(cluster.addresses)
    cores = {CORES: cluster.threads} if max(cluster.threads) > 1 else None
    platform = Platform(cluster.addresses, classes, record.bandwidth, latency, cores)
    times = np.repeat(seconds[:, None], len(platform.class_names), axis=1)
    for task, holders in zip(graph.futures, cluster.holders, strict=True):
        if (holds := np.isin(cluster.addresses, holders)).any():
            times[task, ~holds] = np.inf
        if holds.all():
            nbytes[task] = 0
    source = [parent for parents in graph.parents for parent in parents]
    target = np.repeat(np.arange(len(graph.keys)), list(map(len, graph.parents)))
    ids = [str(key) for key in graph.keys]
    if len(set(ids)) < len(ids):  # such as 1 and "1"
        ids = [repr(key) for key in graph.keys]
    return Problem(ids, times, source, target, nbytes[source], platform, "dask")


def peak_bytes(found: Schedule, nbytes: list[float], graph: "Graph") -> NDArray[np.float64]:
    """`[k]` the most that each worker holds. Dask frees a result's copies after its last use."""
    problem, k = found.problem, found.problem.num_devices
    freed = found.finish.copy()
    np.maximum.at(freed, problem.source, found.finish[problem.target])
    freed[graph.outputs + graph.futures] = np.inf
    made = np.arange(problem.num_tasks) * k + found.device
    task, device = np.divmod(np.union1d(made, problem.source * k + found.device[problem.target]), k)
    size = np.array(nbytes)[task]
    when = np.concatenate([found.start[task], freed[task]])
    change, where = np.concatenate([size, -size]), np.tile(device, 2)
    order = np.lexsort((change, when, where))
    peak = np.zeros(k)
    np.maximum.at(peak, where[order], change[order].cumsum())  # each worker's changes sum to 0
    return peak


def within_memory(problem: Problem, graph: "Graph", nbytes: list[float], room: NDArray) -> Problem:
    """With what each task returns as a result, on workers with `[k]` bytes of room."""
    readers: list[list[int]] = [[] for _ in graph.keys]
    for task, parents in enumerate(graph.parents):
        for parent in parents:
            readers[parent].append(task)
    results, shared, lasting = [], [], {*graph.outputs, *graph.futures}
    for task, (name, size) in enumerate(zip(problem.ids, nbytes, strict=True)):
        if task in lasting and readers[task]:  # Dask frees neither it nor its copies
            shared.append(Shared(name, {MEMORY: size}, [task, *readers[task]]))
        else:
            results.append(Result(name, task, readers[task], {MEMORY: size}))
    platform = problem.platform.replace(capacity=problem.platform.capacity | {MEMORY: room})
    return problem.replace(platform=platform, results=results, shared=shared)


def _quick_plan(problem: Problem, plan: StoredPlan | None, search: float | None) -> Schedule:
    """The stored plan, timed again, if it still holds. Otherwise a list schedule."""
    if plan and plan.searched >= (search or 0) and max(plan.worker) < problem.num_devices:
        runs = np.isfinite(problem.times[np.arange(problem.num_tasks), plan.worker]).all()
        found = retime(problem, plan.worker, plan.start, plan.finish, STORED) if runs else None
        if found and found.makespan <= (1 + LEAST_GAIN) * max(plan.finish) and not check(found):
            return found
    found = schedule(problem, "heft")
    if problem.result_table:
        # HEFT goes breadth first, and fills the workers. The tasks' numbers go depth first.
        frugal = list_schedule(problem, np.arange(problem.num_tasks), "depth-first")
        if frugal.makespan < found.makespan and not check(frugal):
            return frugal
    return found


def _searched(
    found: Schedule, search: float | None, fits: Callable[[Schedule], bool]
) -> tuple[Schedule, StoredPlan]:
    """That list schedule, or the search's if that is asked for or worth its time, and `fits`."""
    if search is None and found.makespan > SEARCHED_ROOM:
        room = found.makespan - found.lower_bound
        search = min(SEARCHED_SHARE * room, LONGEST_SEARCH) if room > SEARCHED_ROOM else 0
    if search:
        known = found if found.problem.results else None
        if (better := schedule(found.problem, seconds=search, start=known)).interrupted:
            raise KeyboardInterrupt
        found = better if fits(better) else found
    start, finish = found.start.tolist(), found.finish.tolist()
    return found, StoredPlan(
        worker=found.device.tolist(), start=start, finish=finish, searched=search or 0
    )
