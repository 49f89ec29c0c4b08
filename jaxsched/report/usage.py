"""How the tasks of a schedule or a trace use their devices over time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Problem, Result, Schedule, Trace, capacity_checker
from jaxsched.problem.capacity_checker import Held, held_results
from jaxsched.problem.resources import CORES


class Stays(NamedTuple):
    """When tasks hold their needs, with an entry for each task, or for each attempt of a trace.

    Attributes:
        assigned: from when it has what it reads and makes. For a task that takes no time, and so
            holds no needs, that may be before `begin`.
    """

    task: NDArray
    device: NDArray
    begin: NDArray
    end: NDArray
    assigned: NDArray
    aborted: NDArray

    @classmethod
    def of(cls, run: Schedule | Trace) -> "Stays":
        """Those of a schedule's tasks, or of a trace's attempts, which begin when assigned."""
        if isinstance(run, Schedule):
            tasks = np.arange(run.problem.num_tasks)
            return cls(tasks, run.device, run.start, run.finish, run.start, tasks < 0)
        each = run.columns
        begin = np.where(each.work > 0, each.assigned, each.finish)
        return cls(each.task, each.device, begin, each.finish, each.assigned, each.aborted)

    @property
    def rounding(self) -> NDArray:
        """For how long each may overlap another, with only rounding to blame."""
        return _rounding(self.begin, self.end, self.end.max(initial=0))


class Use(NamedTuple):
    """How much of one resource is in use on one device, over time.

    Attributes:
        moments: `[m + 1]` from 0 to the end of the run.
        amounts: `[m]` in use between them, with what is `kept` and the `results`.
        results: `[m]` what results take of that.
        left: what is in use after the end, which is what is kept and the outputs.
        held: when each result that takes the resource is on the device.
    """

    capacity: float
    kept: float
    moments: NDArray
    amounts: NDArray
    results: NDArray
    left: float
    held: list[Held]

    @property
    def peak(self) -> float:
        """The most that is in use at any moment, with what is kept."""
        return float(self.amounts.max(initial=self.left))

    @property
    def at_peak(self) -> list[Result]:
        """The results that are on the device when the peak is first reached."""
        middles = np.append((self.moments[:-1] + self.moments[1:]) / 2, self.moments[-1])
        moment = middles[np.append(self.amounts, self.left).argmax()]
        return [each.result for each in self.held if each.begin <= moment < each.end]

    @property
    def mean(self) -> float:
        """The amount in use, averaged over the length of the run."""
        length = self.moments[-1]
        return float(self.amounts @ (np.diff(self.moments) / length)) if length else self.kept


def resource_use(problem: Problem, stays: Stays) -> dict[str, dict[int, Use]]:
    """For each resource that matters, its use on each device that states it."""
    if not problem.platform.capacity:
        return {}
    lasts, length = stays.end > stays.begin, stays.end.max(initial=0)
    spans = stays.task, stays.device, stays.assigned, stays.end, stays.rounding
    held = held_results(problem, capacity_checker.Stays(*spans, lasts, ~stays.aborted))
    found: dict[str, dict[int, Use]] = {}
    for name in _resources_in_use(problem):
        capacity, kept = problem.platform.capacity[name], _kept(problem, name, stays)
        tasks = np.column_stack([stays.begin, stays.end, needs_of(problem, name)[stays.task]])
        found[name] = uses = {}
        for j in np.flatnonzero(np.isfinite(capacity)).tolist():
            there = tasks[lasts & (stays.device == j)]
            uses[j] = _use(float(capacity[j]), float(kept[j]), there, held[j], name, length)
    return found


def use_in(run: Schedule | Trace) -> dict[str, dict[int, Use]]:
    """`resource_use` in a schedule or a trace, on a clock that starts at the first arrival."""
    problem = run.problem
    if isinstance(run, Trace):
        return resource_use(problem, Stays.of(run.delayed(-problem.origin, problem.from_origin)))
    return resource_use(problem, Stays.of(run.from_origin))


def peak_fields(run: Schedule | Trace) -> dict[str, dict[str, dict[str, float]]]:
    """The key `peaks` of a run's JSON, by resource and device name. Empty if none is stated."""
    names = run.problem.platform.names
    peaks = {
        resource: {names[j]: use.peak for j, use in uses.items()}
        for resource, uses in use_in(run).items()
    }
    return {"peaks": peaks} if peaks else {}


def fullest(uses: dict[int, Use]) -> int:
    """The device whose peak is the greatest share of its capacity."""
    return max(uses, key=lambda j: uses[j].peak / (uses[j].capacity or 1))


def needs_of(problem: Problem, resource: str) -> NDArray[np.float64]:
    """`[n]` what each task needs of a resource.

    Where none states it, that is one core or else 0.
    """
    return problem.needs.get(resource, np.full(problem.num_tasks, float(resource == CORES)))


def shares_device(problem: Problem) -> NDArray[np.bool_]:
    """`[k]` whether each device may run several tasks at once."""
    return np.isfinite(problem.platform.capacity.get(CORES, np.full(problem.num_devices, np.inf)))


def steps(begin: NDArray, end: NDArray, amount: NDArray, length: float) -> tuple[NDArray, NDArray]:
    """The moments from 0 to `length` at which the amounts' sum changes, and its values."""
    moments, place = np.unique(np.concatenate([begin, end, [0, length]]), return_inverse=True)
    changes = np.bincount(place[:-2], np.concatenate([amount, -amount]), len(moments))
    return moments, np.maximum(np.cumsum(changes)[:-1], 0)


def busy_time(device: NDArray, start: NDArray, finish: NDArray, devices: int) -> NDArray:
    """`[k]` for how long each device runs at least one task."""
    busy = np.zeros(devices)
    for j in np.unique(device).tolist():
        there = np.flatnonzero(device == j)
        there = there[np.argsort(start[there], kind="stable")]
        reached = np.maximum.accumulate(finish[there])
        busy[j] = (reached - np.maximum(start[there], np.append(-np.inf, reached[:-1]))).sum()
    return busy


def tracks(problem: Problem, stays: Stays, widths: NDArray | None = None) -> NDArray[np.int64]:
    """Each stay's first track: a strip of its device's row that holds one task at a time.

    A stay takes `widths` tracks side by side, by default one.
    """
    first, begin = np.zeros(len(stays.task), np.int64), stays.begin + stays.rounding
    widths = np.ones_like(first) if widths is None else widths
    for j in np.flatnonzero(shares_device(problem)):
        there = np.flatnonzero((stays.device == j) & (stays.end > stays.begin))
        free_from, used = np.full(widths[there].sum(), -np.inf), 0
        for i in there[np.lexsort((-stays.end[there], stays.begin[there]))].tolist():
            width = int(widths[i])
            track = (free_from[: used + width] <= begin[i]).tobytes().find(b"\1" * width)
            free_from[track : track + width] = stays.end[i]
            first[i], used = track, max(used, track + width)
    return first


def _use(
    capacity: float, kept: float, tasks: NDArray, held: list[Held], resource: str, length: float
) -> Use:
    """`tasks` has a row for each stay that takes time: its begin, its end and its need."""
    held = [each for each in held if each.size(resource)]
    made = np.reshape([(each.begin, each.end, each.size(resource)) for each in held], (-1, 3))
    begin, end, amount = np.concatenate([tasks, made]).T
    left, end = kept + float(amount[end == np.inf].sum()), np.minimum(end, length)
    moments, amounts = steps(begin, end, amount, length)
    results = steps(begin, end, amount * (np.arange(len(amount)) >= len(tasks)), length)[1]
    lasts = np.diff(moments) >= _rounding(begin, end, length)[end > begin].min(initial=length)
    moments = np.concatenate([[0], moments[:-1][lasts][1:], moments[1:][-1:]])
    return Use(capacity, kept, moments, amounts[lasts] + kept, results[lasts], left, held)


def _rounding(begin: NDArray, end: NDArray, length: float) -> NDArray:
    return np.minimum(1e-6 * length, 1e-3 * (end - begin))


def _resources_in_use(problem: Problem) -> list[str]:
    """Cores that no task asks for and that never run short only let tasks overlap."""
    sizes = *(each.keeps for each in problem.shared), *(each.size for each in problem.results)
    used = {*problem.needs}.union(problem.keeps, *sizes)
    names = [name for name in problem.platform.capacity if name in used]
    cores = problem.platform.capacity.get(CORES)
    if cores is not None and CORES not in used and (cores.min() < problem.num_tasks or not names):
        names.insert(0, CORES)
    return names


def _kept(problem: Problem, resource: str, stays: Stays) -> NDArray[np.float64]:
    """`[k]`. A task of a trace counts where it was tried last."""
    device = np.full(problem.num_tasks, -1)
    by_time = np.argsort(stays.end, kind="stable")
    device[stays.task[by_time]] = stays.device[by_time]
    own = problem.keeps.get(resource, np.zeros(problem.num_tasks))
    total = np.bincount(device + 1, own, problem.num_devices + 1)
    for shared in problem.shared:
        total[np.unique(device[list(shared.tasks)]) + 1] += shared.keeps.get(resource, 0)
    return total[1:].astype(np.float64)
