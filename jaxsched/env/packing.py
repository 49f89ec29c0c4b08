"""From a `Problem` to padded arrays on the host, and back."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsched.env.bits import pack_bits
from jaxsched.env.jobs import Jobs
from jaxsched.env.limits import LONGEST, MOST_UNITS
from jaxsched.env.ops.times import TIE
from jaxsched.env.params import Params
from jaxsched.env.resources import Resources
from jaxsched.env.results import Results
from jaxsched.host.packing import reserved_devices, safe_order
from jaxsched.problem import InputError, InputWarning, Platform, Problem, Shared, lower_bound
from jaxsched.problem.priority import priority_order, rank_order, upward_ranks
from jaxsched.problem.resources import CORES, ROUNDING
from jaxsched.problem.results import Result, ResultTable
from jaxsched.problem.topology import group_edges

# In mean task times. Past this, the float32 clock rounds times by over 5% of such a task.
MOST_RELEASE = 2.5e4


class Sizes(NamedTuple):
    """What a problem takes, or an environment holds.

    Attributes:
        keeps: the most items that one task keeps.
        arrivals: whether there are releases.
        items: how many items are kept in all; 0 for `tasks * keeps`.
        reads: how many readers the results have in all.
    """

    tasks: int
    devices: int
    edges: int
    resources: int = 0
    keeps: int = 0
    arrivals: bool = False
    items: int = 0
    results: int = 0
    reads: int = 0

    @classmethod
    def held_by(cls, params: Params) -> "Sizes":
        """Of one problem's `params`, or of a batch's."""
        table = params.resources
        resources, keeps = (table.needs.shape[-1], table.keeps.shape[-1]) if table else (0, 0)
        tasks, devices = params.times.shape[-2:]
        edges, items = params.source.shape[-1], table.sizes.shape[-2] - 1 if table else 0
        sizes = cls(tasks, devices, edges, resources, keeps, params.jobs is not None, items)
        if params.results is None:
            return sizes
        results = params.results.producer.shape[-1] - 1
        return sizes._replace(results=results, reads=params.results.task.shape[-1] - results)

    @classmethod
    def of(cls, problem: Problem) -> "Sizes":
        """The least sizes that hold a problem."""
        table, made = problem.resources, problem.result_table
        resources, keeps = (len(table.names), table.keeps.shape[1]) if table else (0, 0)
        counts = problem.num_tasks, problem.num_devices, problem.num_edges
        items = len(table.sizes) - 1 if table else 0
        results = (len(made.producer), len(made.reader)) if made else (0, 0)
        return cls(*counts, resources, keeps, problem.has_releases, items, *results)


def pack_on_host(problem: Problem, sizes: Sizes) -> Params:
    """`Params` of NumPy arrays. Nothing is compiled."""
    _require_room(problem, sizes)
    if clock_origin(problem):
        problem = problem.from_origin
    tasks, scale = sizes.tasks, time_scale(problem.class_times)
    if not 1 / LONGEST < scale < LONGEST:
        raise InputError(f"times of about {scale:.0e} do not fit float32: choose another unit")
    graph = _times_with_room(problem), (problem.source, problem.target, problem.data)
    ranks, bound = upward_ranks(problem), lower_bound(problem)
    fields = pack_graph(problem.platform, *graph, ranks, problem.depth, scale, bound, sizes)
    if sizes.resources:
        fields["resources"] = _pack_resources(problem, sizes)
    if (span := problem.release.max() / scale) > MOST_RELEASE:
        message = (
            f"{problem} has a release {span:.0e} mean task times from its start, where the "
            f"simulator's float32 clock rounds times by {span * TIE:.0%} of such a task"
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    if sizes.arrivals:
        fields["jobs"] = Jobs(
            padded(problem.release / scale, tasks),
            padded(problem.jobs.index, tasks, fill=tasks),
            padded(problem.jobs.arrival / scale, tasks, fill=np.inf),
            padded(lower_bound(problem, "mean-completion") / scale),
            padded(problem.origin / scale),
        )
    return Params(**fields)


def _times_with_room(problem: Problem) -> np.ndarray:
    """`problem.times`, with `inf` also where a task of no time has no room for its results.

    Whole units clip a size to the largest capacity, so they would not show that it is too large.
    """
    if not (resources := problem.resources) or not resources.results:
        return problem.times
    too_large = resources.results.footprints[:, None] > resources.capacity * (1 + ROUNDING)
    return np.where((too_large & resources.stated).any(axis=2), np.inf, problem.times)


def clock_origin(problem: Problem) -> float:
    """The moment of the problem's clock that is 0 in the simulator.

    It is the first arrival where that is too late for float32, as a log's stamps are, and else 0.
    """
    is_late = problem.origin > MOST_RELEASE * time_scale(problem.class_times)
    return problem.origin if is_late else 0.0


def pack_graph(
    platform: Platform,
    times: np.ndarray,
    edge_list: tuple[np.ndarray, np.ndarray, np.ndarray],
    ranks: np.ndarray,
    depth: np.ndarray,
    scale: float,
    bound: float,
    sizes: Sizes,
) -> dict[str, Any]:
    """The fields of `Params` that a plain problem has."""
    (source, target, data), (tasks, devices, edges) = edge_list, sizes[:3]
    (n, k), e = times.shape, len(source)
    order = np.concatenate([priority_order(ranks, depth), np.arange(n, tasks)])
    position = np.argsort(order)
    by_source = np.lexsort((target, position[source]))
    num_children = np.bincount(source, minlength=tasks)
    slowest = (1 / platform.bandwidth).max()

    times = padded(times / scale, tasks, devices, fill=np.inf)
    return {
        "times": times,
        "source": padded(source[by_source], edges),
        "target": padded(target[by_source], edges),
        "data": padded(data[by_source] * slowest / scale, edges),
        "latency": padded(platform.latency / scale, devices, devices),
        "slowness": padded(1 / platform.bandwidth / (slowest or 1), devices, devices),
        "device_class": padded(platform.class_index, devices, fill=-1),
        "first_edge": padded(np.cumsum(num_children[order])[position] - num_children, tasks),
        "num_children": padded(num_children, tasks),
        "num_parents": padded(np.bincount(target, minlength=n), tasks),
        "rank": padded(ranks / scale, tasks),
        "order": padded(order, tasks),
        "position": padded(position, tasks),
        "runnable": pack_bits(np.isfinite(times[order].T)),
        "num_tasks": padded(n),
        "num_devices": padded(k),
        "num_edges": padded(e),
        "lower_bound": padded(bound / scale),
        "scale": padded(scale),
    }


def _require_room(problem: Problem, sizes: Sizes) -> None:
    own, words = Sizes.of(problem), {"keeps": "items that one task keeps"}
    if 0 < sizes.items < own.items:
        raise InputError(
            f"{problem} keeps {own.items} items, but the environment holds {sizes.items}"
        )
    for name in ("tasks", "devices", "edges", "resources", "keeps", "results", "reads"):
        if (size := getattr(own, name)) > (room := getattr(sizes, name)):
            what = words.get(name, name)
            raise InputError(f"{problem} has {size} {what}, but the environment holds {room}")
    if own.arrivals and not sizes.arrivals:
        raise InputError(f"{problem} has releases: make the environment with arrivals=True")


def padded(values: Any, *shape: int, fill: float = 0) -> Any:
    """`values` as float32 or int32, in the first corner of an array of `shape` that has `fill`."""
    values = np.asarray(values)
    if values.dtype.kind == "f":
        values = np.where(values < np.inf, np.minimum(values, LONGEST) + 0.0, np.inf)  # no -0.0
    out = np.full(shape, fill, np.float32 if values.dtype.kind == "f" else np.int32)
    out[tuple(map(slice, values.shape))] = values
    return out


def _pack_resources(problem: Problem, sizes: Sizes) -> Resources:
    table: Any = Resources.one_at_a_time(problem.num_tasks, problem.num_devices)
    reserved = table.reserved
    if problem.resources:
        table = problem.resources.in_whole_units(MOST_UNITS)
        reserved = reserved_devices(problem) if table.keeps.size or table.results else reserved
    items = sizes.items or sizes.tasks * sizes.keeps
    cores = problem.platform.capacity.get(CORES, np.ones(0))
    return Resources(
        padded(table.needs, sizes.tasks, sizes.resources),
        padded(table.least, sizes.devices, sizes.resources),
        padded(table.capacity, sizes.devices, sizes.resources),
        padded(table.sizes, items + 1, sizes.resources),
        padded(table.keeps, sizes.tasks, sizes.keeps, fill=items),
        padded(reserved, sizes.tasks),
        padded(np.where(np.isfinite(cores), cores, 1.0), sizes.devices, fill=1),
        _pack_results(problem, table.results, sizes) if sizes.results else None,
    )


def _pack_results(problem: Problem, table: ResultTable | None, sizes: Sizes) -> Results:
    n, order = sizes.tasks, safe_order(problem).order if table else rank_order(problem)
    table = table or ResultTable.of((), (), problem.num_tasks)
    return Results.of(
        padded(table.sizes.astype(np.int64), sizes.results, sizes.resources),
        padded(table.producer, sizes.results, fill=n),
        padded(table.read, sizes.reads),
        padded(table.reader, sizes.reads, fill=n),
        np.append(order, np.arange(len(order), n)),
        xp=np,
    )


def time_scale(times: np.ndarray) -> float:
    """The mean best time; where that is 0, the longest time, so that it follows the unit."""
    return float(times.min(axis=1).mean() or times[np.isfinite(times)].max() or 1.0)


def unpack(params: Params, name: str = "", resources: Sequence[str] = ()) -> Problem:
    """The problem that `params` holds, to six digits. Tasks are named t0, t1, ...

    Amounts are in the simulator's whole units, and `resources` names them: by default r1, r2, ...
    """
    host = jax.device_get(params)
    n, k, e = int(host.num_tasks), int(host.num_devices), int(host.num_edges)

    def in_units(values: np.ndarray) -> np.ndarray:
        exact = values.astype(np.float64) * float(host.scale)
        return np.char.mod("%.6g", exact).astype(np.float64)

    classes = host.device_class[:k].tolist()
    first_of_class = [classes.index(c) for c in dict.fromkeys(classes)]
    names = [f"c{c}_{classes[:j].count(c)}" for j, c in enumerate(classes)]
    with np.errstate(divide="ignore"):
        bandwidth = 1 / host.slowness[:k, :k].astype(np.float64)
    platform = Platform(
        names, [f"c{c}" for c in classes], bandwidth, in_units(host.latency[:k, :k])
    )
    ids, times = [f"t{i}" for i in range(n)], in_units(host.times[:n, first_of_class])
    edges = np.lexsort((host.target[:e], host.source[:e]))
    problem = Problem(
        ids,
        times,
        host.source[edges],
        host.target[edges],
        in_units(host.data[edges]),
        platform,
        name,
    )
    if host.jobs is not None:
        jobs = [f"j{job}" for job in host.jobs.index[:n]]
        problem = problem.replace(release=in_units(host.jobs.release[:n]), job=jobs)
    return _with_amounts(problem, host.resources, resources) if host.resources else problem


def _with_amounts(problem: Problem, table: Any, names: Sequence[str]) -> Problem:
    n, k = problem.num_tasks, problem.num_devices
    names = names or [f"r{r + 1}" for r in range(table.needs.shape[1])]
    limits = np.where(table.stated, table.capacity, np.inf)[:k]
    columns = {name: r for r, name in enumerate(names) if np.isfinite(limits[:, r]).any()}
    # A device that states no cores would run one task at a time.
    capacity = {CORES: np.where(table.least[:k].any(axis=1), np.inf, n)}
    capacity |= {name: limits[:, r] for name, r in columns.items()}
    items = table.keeps[:n]
    is_own = np.bincount(items.ravel(), minlength=len(table.sizes)) == 1
    own = (table.sizes * is_own[:, None])[items].sum(axis=1)
    shared = [
        Shared(
            f"s{item}",
            {name: table.sizes[item, r] for name, r in columns.items()},
            np.flatnonzero((items == item).any(axis=1)).tolist(),
        )
        for item in np.flatnonzero(~is_own & table.sizes.any(axis=1))
    ]
    return problem.replace(
        platform=problem.platform.replace(capacity=capacity),
        needs={name: table.needs[:n, r] for name, r in columns.items() if table.needs[:, r].any()},
        keeps={name: own[:, r] for name, r in columns.items() if own[:, r].any()},
        shared=shared,
        results=_unpacked_results(table.results, columns) if table.results else (),
    )


def _unpacked_results(table: Any, columns: dict[str, int]) -> list[Result]:
    touches, offsets = group_edges(table.result, len(table.sizes))
    results = []
    for nth in np.flatnonzero(table.sizes.any(axis=1)):
        producer, size = table.producer[nth], table.sizes[nth]
        readers = set(table.task[touches[offsets[nth] : offsets[nth + 1]]].tolist()) - {producer}
        amounts = {name: size[r] for name, r in columns.items() if size[r]}
        results.append(Result(f"x{nth}", producer, sorted(readers), amounts))
    return results
