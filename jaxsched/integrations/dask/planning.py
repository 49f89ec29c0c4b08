"""Whether to plan a Dask graph, and the plan. The solvers are imported only if one is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.timing import retime
from jaxsched.integrations.dask.history import Record, StoredPlan
from jaxsched.problem import InputError, Platform, Problem, Result, Schedule, check
from jaxsched.problem.errors import LIMITS
from jaxsched.problem.resources import CORES, MEMORY, Shared

if TYPE_CHECKING:
    from jaxsched.integrations.dask.graph import Graph

SHORTEST_MEAN_TASK = 0.01  # seconds. Below it, the scheduler's speed decides.
# A plan must promise to save this share of Dask's time, since a few runs cannot show a smaller one,
# and the seconds that it takes to expand a graph and to hand a plan to the scheduler.
LEAST_GAIN, LEAST_GAIN_SECONDS = 0.05, 0.05
SURE_GAIN = 0.1  # for a smaller one, Dask's own time is measured a second time first
STORED_SLACK = 0.02  # a stored plan is kept until new times make it longer by this share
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
    doubtful: bool = False  # more runs are needed to tell whether a plan would help


def decide(
    graph: "Graph", cluster: Cluster, record: Record | None, search: float | None
) -> Decision:
    """Plan the graph if its `record` promises a gain over Dask's own schedule, and say why.

    `search` is the seconds for the search, as for `compute`.
    """
    if record is None or not (record.general or record.arguments == graph.arguments):
        return Decision("this graph has not been measured on these workers", doubtful=True)
    if reason := too_short(graph, record):
        return Decision(reason, measure=False)
    if not record.steady:
        return Decision("the tasks' times changed between the last two runs", doubtful=True)
    dasks, ours = record.mean_seconds(planned=False), record.mean_seconds(planned=True)
    if dasks is None:
        return Decision("Dask's own time is due to be measured again", doubtful=True)
    if ours is not None and ours >= dasks:
        return Decision(f"the plan took {ours:.3g} s, and Dask {dasks:.3g} s")
    if reason := no_idle_time(graph, cluster, record):
        return Decision(reason)
    if reason := _over_limits(graph, cluster):
        return Decision(reason)
    return _by_forecast(graph, cluster, record, search, dasks)


def too_short(graph: "Graph", record: Record) -> str:
    """The reason not to plan, if the scheduler's own speed limits this graph; or else nothing."""
    mean = record.work / (len(graph.keys) - len(graph.futures))
    reason = f"the tasks are too short to plan: {1e3 * mean:.2g} ms on average"
    return reason if mean < SHORTEST_MEAN_TASK else ""


def no_idle_time(graph: "Graph", cluster: Cluster, record: Record) -> str:
    """The reason not to plan, if even a perfect balance would gain too little; or else nothing."""
    tasks, dasks = len(graph.keys) - len(graph.futures), record.mean_seconds(planned=False)
    balanced = (record.work + tasks * record.delay / 2) / sum(cluster.threads)
    return "" if dasks is None or _gains(balanced, dasks) else "Dask keeps every thread busy"


def forecast(found: Schedule) -> float:
    """The seconds that a schedule should take on a cluster.

    The model lets transfers overlap computation for free, but a Dask worker spends processor time
    on each, as sender and as receiver. Without that charge, plans for arrays scatter their chunks.
    """
    problem, k = found.problem, found.problem.num_devices
    sender, receiver = found.device[problem.source], found.device[problem.target]
    _, copies = np.unique(problem.source * k + receiver, return_index=True)
    seconds = (sender != receiver) * problem.data / problem.platform.bandwidth[sender, receiver]
    return found.makespan + 2 * float(seconds[copies].sum()) / k


def replayed_seconds(
    graph: "Graph", cluster: Cluster, record: Record, ran_on: Sequence[str], ended: Sequence[float]
) -> float:
    """The `forecast` for what Dask did in a run: each task on its worker, in the same order.

    A plan's forecast leaves out whatever the model does not know, and so would seem to beat a
    measured time even if it were Dask's own schedule. This is what it has to beat.
    """
    if too_short(graph, record) or _over_limits(graph, cluster):
        return inf
    number = {address: i for i, address in enumerate(cluster.addresses)}
    workers = [number.get(address, 0) for address in ran_on]
    for task, holders in zip(graph.futures, cluster.holders, strict=True):
        workers[task] = max(number.get(address, 0) for address in holders)
    started = np.maximum(np.subtract(ended, record.seconds), 0)
    return forecast(retime(as_problem(graph, cluster, record), workers, started, ended))


def _gains(ours: float, dasks: float) -> bool:
    return dasks - ours > max(LEAST_GAIN * dasks, LEAST_GAIN_SECONDS)


def _over_limits(graph: "Graph", cluster: Cluster) -> str:
    sizes = {
        "tasks": len(graph.keys),
        "edges": sum(map(len, graph.parents)),
        "devices": len(cluster.threads),
    }
    over = [what for what, count in sizes.items() if count > LIMITS[what]]
    return f"there are over {LIMITS[over[0]]:,} {over[0]}" if over else ""


def _by_forecast(
    graph: "Graph", cluster: Cluster, record: Record, search: float | None, dasks: float
) -> Decision:
    """Make a plan, and hold its forecast against `dasks`, the seconds of Dask's own runs."""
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
    ours = forecast(found)
    reason = f"the plan would take {ours:.3g} s, and Dask took {dasks:.3g} s"
    if not _gains(ours, dasks):
        return Decision(reason, plan=plan)
    if len(record.runs) == 1 and ours > (1 - SURE_GAIN) * dasks:
        return Decision(f"{reason}, which one run cannot tell apart", plan=plan, doubtful=True)
    if 2 * dasks > cluster.longest_wait:
        return Decision("no-workers-timeout could fail tasks that wait for their turn", plan=plan)
    return Decision(reason, found, plan)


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
    from jaxsched.solvers import schedule
    from jaxsched.solvers.heuristics.placement import list_schedule

    if plan and plan.searched >= (search or 0) and max(plan.worker) < problem.num_devices:
        runs = np.isfinite(problem.times[np.arange(problem.num_tasks), plan.worker]).all()
        found = retime(problem, plan.worker, plan.start, plan.finish, STORED) if runs else None
        if found and found.makespan <= (1 + STORED_SLACK) * max(plan.finish) and not check(found):
            return found
    found = schedule(problem, "heft")
    if problem.result_table:
        # HEFT goes breadth first, and fills the workers. The tasks' numbers go depth first.
        frugal = list_schedule(problem, np.arange(problem.num_tasks), "depth-first")
        if frugal.makespan < found.makespan and not check(frugal):
            return frugal
        return found
    return min(_with_whole_chains(problem) or found, found, key=forecast)


def _with_whole_chains(problem: Problem) -> Schedule | None:
    """HEFT's schedule if each chain of tasks runs in one piece, or `None` if there is no chain.

    HEFT alone reads every file before it reduces any, and then moves tables to even out the end.
    """
    from jaxsched.solvers import schedule

    n, source, target = problem.num_tasks, problem.source, problem.target
    linked = (np.bincount(source)[source] == 1) & (np.bincount(target)[target] == 1)
    if not linked.any():
        return None
    head, until = np.arange(n), problem.class_times.copy()  # the times up to each task's end
    for child, parent in sorted(zip(target[linked], source[linked], strict=True)):
        head[child] = head[parent]
        until[child] += until[parent]
    tails = np.setdiff1d(np.arange(n), source[linked])
    tails = tails[np.argsort(head[tails])]
    chain = np.searchsorted(head[tails], head)
    ids, edges = [problem.ids[i] for i in tails], (chain[source[~linked]], chain[target[~linked]])
    found = schedule(
        Problem(ids, until[tails], *edges, problem.data[~linked], problem.platform), "heft"
    )
    device = found.device[chain]
    own_class = np.arange(n), problem.platform.class_index[device]
    finish = found.start[chain] + until[own_class]
    return retime(problem, device, finish - problem.class_times[own_class], finish, found.method)


def _searched(
    found: Schedule, search: float | None, fits: Callable[[Schedule], bool]
) -> tuple[Schedule, StoredPlan]:
    """That list schedule, or the search's if that is asked for or worth its time, and `fits`."""
    from jaxsched.solvers import schedule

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
