"""What tasks need and keep, against what devices have, as the tables that solvers read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import gcd, lcm
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxsched.problem.errors import InputError, require_within_limit
from jaxsched.problem.results import Result, ResultTable
from jaxsched.problem.topology import group_edges

CORES, MEMORY, DISK = "cores", "memory", "disk"
IN_BYTES = MEMORY, DISK
# A sum may pass a capacity by this share, so that ten tasks of 0.1 cores fit into one.
ROUNDING = 1e-12
MOST_AMOUNTS_TRIED = 1000
Amounts = dict[str, NDArray[np.float64]]


class Shared(NamedTuple):
    """Something that several tasks keep, such as a weight. A device holds it once.

    Attributes:
        keeps: its amount of each resource.
        tasks: the indices of the tasks that keep it.
    """

    name: str
    keeps: Mapping[str, float]
    tasks: Sequence[int]


@dataclass(frozen=True, eq=False)
class Resources:
    """The `r` resources that can run short, and the `m` items that tasks keep.

    A task holds its needs clipped to `least` and `capacity`. Both are 1 for the cores of a device
    that runs one task at a time, and 0 where a resource is unlimited.

    Attributes:
        needs: `[n, r]`.
        least: `[k, r]`.
        capacity: `[k, r]`.
        sizes: `[m + 1, r]` of each item that is kept. The last row is 0, for padding.
        keeps: `[n, s]` each task's rows of `sizes`. `s` is 0 if nothing that is kept can run short.
        results: `None` unless some result takes a resource that can run short.
        exact: false if `in_whole_units` had to round.
    """

    names: tuple[str, ...]
    needs: NDArray
    least: NDArray
    capacity: NDArray
    sizes: NDArray
    keeps: NDArray[np.int64]
    results: ResultTable | None = None
    exact: bool = True

    @property
    def stated(self) -> NDArray[np.bool_]:
        """`[k, r]` where amounts count, and so where what is kept takes room."""
        return self.least < self.capacity

    @property
    def concurrent(self) -> bool:
        """Whether some device may run several tasks at once."""
        return not self.least.any(axis=1).all()

    def held(self, task: int | NDArray, device: int | NDArray) -> NDArray:
        """`[..., r]` what tasks hold on devices while they run. The two indices broadcast."""
        needs = self.needs.take(task, 0)
        return np.minimum(np.maximum(needs, self.least[device]), self.capacity[device])

    def kept(self, device: NDArray) -> NDArray:
        """`[k, r]` what stays on each device, with the tasks on these `[n]` devices."""
        rows, total = len(self.sizes), np.zeros_like(self.capacity)
        where, what = np.divmod(np.unique(device[:, None] * rows + self.keeps), rows)
        np.add.at(total, where, self.sizes[what])
        return total * self.stated

    def shares(self) -> NDArray[np.float64]:
        """`[n, k]` the greatest share of a device's capacities that a task holds."""
        shares = np.zeros((len(self.needs), len(self.capacity)))
        for needs, least, most in zip(self.needs.T, self.least.T, self.capacity.T, strict=True):
            held = np.clip(needs[:, None], least, most)
            np.maximum(shares, held / np.where(most > 0, most, 1), out=shares)
        return shares

    def in_whole_units(self, most: int, relaxed: bool = False) -> "Resources":
        """As integers up to `most`. Where that takes rounding, what fits then also fits now.

        With `relaxed`, it is the other way round: what fits now also fits then.
        """
        items = np.concatenate([self.sizes, self.results.sizes]) if self.results else self.sizes
        tables = self.needs, items, np.where(self.stated, self.capacity, 0)
        largest = tables[2].max(axis=0)
        clipped = [np.minimum(table, largest) for table in tables]
        unit = np.array(
            [
                _unit(*columns, most)
                for columns in zip(clipped[2].T, np.concatenate(clipped[:2]).T, strict=True)
            ]
        )
        counts = [table / unit for table in clipped]
        whole = [np.abs(count - np.rint(count)) <= 1e-14 * count for count in counts]
        ways = (np.floor, np.floor, np.ceil) if relaxed else (np.ceil, np.ceil, np.floor)
        needs, sizes, capacity = (
            np.where(is_whole, np.rint(count), rounded(count)).astype(np.int64)
            for count, is_whole, rounded in zip(counts, whole, ways, strict=True)
        )
        least = self.least.astype(np.int64)
        capacity = np.where(self.stated, np.maximum(capacity, 1), least)
        kept, made = np.split(sizes, [len(self.sizes)])
        results, exact = self.results and self.results.with_sizes(made), all(map(np.all, whole))
        return Resources(self.names, needs, least, capacity, kept, self.keeps, results, exact)


def tabulate(
    limits: Amounts,
    needs: Amounts,
    keeps: Amounts,
    shared: Sequence[Shared],
    results: Sequence[Result],
    tasks: int,
    has_jobs: bool,
    every: bool,
) -> Resources:
    """A `Problem`'s amounts as tables. `limits` are the capacities, with cores first.

    A resource that can never run short is left out, unless `every` is set. With jobs, a shared
    device's resources all count: jobs may be drawn again, and one that is still to come must not
    decide what an online rule looks at.
    """
    wanted = {name: needs.get(name, np.full(tasks, float(name == CORES))) for name in limits}
    kept = {
        name: np.append(keeps.get(name, np.zeros(tasks)), [s.keeps.get(name, 0) for s in shared])
        for name in limits
    }
    alone = np.isinf(limits[CORES])

    def runs_short(name: str) -> bool:
        at_once = np.where(alone, wanted[name].max(), np.inf if has_jobs else wanted[name].sum())
        made = sum(result.size.get(name, 0) for result in results)
        over = (at_once + kept[name].sum() + made > limits[name]).any()
        return bool(over or (name == CORES and alone.any()))

    names = tuple(name for name in limits if every or runs_short(name)) or (CORES,)
    need, limit, sizes = (np.stack([t[name] for name in names], 1) for t in (wanted, limits, kept))
    least = (alone[:, None] & (np.array(names) == CORES)).astype(np.float64)
    counts = (sizes * np.isfinite(limit).any(axis=0)).sum(axis=1) > 0
    owner = np.concatenate([np.arange(tasks), *(s.tasks for s in shared)]).astype(np.int64)
    item = np.repeat(np.arange(len(sizes)), [1] * tasks + [len(s.tasks) for s in shared])
    owner, row = owner[counts[item]], (np.cumsum(counts) - 1)[item[counts[item]]]
    by_owner, offsets = group_edges(owner, tasks)
    rows = np.full((tasks, np.diff(offsets).max()), counts.sum())
    rows[owner[by_owner], np.arange(len(owner)) - offsets[owner[by_owner]]] = row[by_owner]
    sizes = np.pad(sizes[counts], [(0, 1), (0, 0)])
    limited = [name for name in names if np.isfinite(limits[name]).any()]
    large = [result for result in results if any(map(result.size.get, limited))]
    table = ResultTable.of(large, names, tasks) if large else None
    capacity = np.where(np.isfinite(limit), limit, least)
    return Resources(names, need, least, capacity, sizes, rows, table)


def amounts(
    what: str, given: Mapping[str, ArrayLike] | None, owners: Sequence[str], owner: str
) -> Amounts:
    """`given` as read-only arrays with a number for each of `owners`, or an `InputError`.

    `what` and `owner` are for the message, as in "needs" and "task". Only a capacity may
    be infinite.
    """
    if not isinstance(given, Mapping | None):
        raise InputError(f"{what} must map each resource's name to its amounts")
    require_within_limit("resources", len(given or ()))
    checked = {}
    for name, values in (given or {}).items():
        try:
            column = np.array(np.broadcast_to(np.asarray(values, np.float64), len(owners)))
        except (TypeError, ValueError):
            rule = f"one number, or one for each {owner}"
            raise InputError(f"the {what} of {name} must be {rule}") from None
        if not (good := (column >= 0) & ((column < np.inf) | (what == "capacity"))).all():
            at = int(np.argmin(good))
            place = f"{owner} {owners[at]!r} has {what} {column[at]:g} of {name}"
            raise InputError(f"{place}; an amount must be a finite number, 0 or more")
        column.flags.writeable = False
        checked[str(name)] = column
    return checked


def amount_text(resource: str, amount: float) -> str:
    """An amount in words, such as `12 cores` or `80 GB of memory`."""
    if resource == CORES:
        return f"{amount:,.10g} core{'' if amount == 1 else 's'}"
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if resource in IN_BYTES and amount >= size:
            return f"{amount / size:.10g} {unit} of {resource}"
    return f"{amount:,.10g} of {resource}"


def _unit(capacities: NDArray, amounts: NDArray, most: int) -> float:
    """One in which the capacities are whole, and as many amounts as can be, the commonest first.

    So three tasks of 32 GB still fill 96 GB, beside one of an odd number of bytes.
    """
    values, counts = np.unique(amounts, return_counts=True)
    wanted = [*np.unique(capacities)[::-1], *values[np.lexsort((-values, -counts))]]
    unit, largest, exact = Fraction(0), float(capacities.max()), True
    for nth, value in enumerate(wanted):
        fraction = Fraction(value).limit_denominator(10**6)
        top, bottom = (
            gcd(unit.numerator, fraction.numerator),
            lcm(unit.denominator, fraction.denominator),
        )
        if abs(fraction - value) <= 1e-14 * value and largest * bottom <= most * top:
            unit = Fraction(top, bottom)
        elif value:
            exact = False
        if not exact and nth > MOST_AMOUNTS_TRIED:
            break
    if exact or not unit:
        return float(unit) or largest / most or 1.0
    return float(unit) / (most * unit // Fraction(largest))
