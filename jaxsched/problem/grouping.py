"""Merge tasks that are to run together, such as the operations of one layer of a model."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem.errors import InputError, InputWarning, counted, suggestion
from jaxsched.problem.graph import Problem
from jaxsched.problem.resources import CORES, Amounts
from jaxsched.problem.results import Result, ResultTable
from jaxsched.problem.topology import group_edges

Grouping = int | Iterable[str] | Mapping[str, str] | Callable[[str], str | None]


def group(problem: Problem, by: Grouping = 1) -> Problem:
    """A problem with one task for each group, which runs its members one after another.

    A group that a path leaves and enters again is split into `name #1`, `name #2` and so on. A
    result that only its own group reads becomes part of what that group needs.

    Args:
        by: a depth of scopes, where `encoder/layer0/add_3` is in `encoder` at 1; or a list of
            scopes; or a mapping or function from an id to its group. Other tasks stay as they are.
    """
    names = _group_names(problem.ids, by)
    alone = {task for task, name in zip(problem.ids, names, strict=True) if name is None}
    if taken := [name for name in names if name in alone]:
        raise InputError(f"{taken[0]!r} is the name of a group, and of a task outside it")
    if len(alone) == problem.num_tasks:
        warnings.warn("no task is in a scope or a group; left them all", InputWarning, stacklevel=2)
    labels = [task if name is None else name for task, name in zip(problem.ids, names, strict=True)]
    part = _numbered(_acyclic_parts(problem, _numbered(labels)))
    ids = [labels[i] for i in np.unique(part, return_index=True)[1]]
    parts, seen = Counter(ids), Counter[str]()
    for i, name in enumerate(ids):
        seen[name] += 1
        ids[i] = name if parts[name] == 1 else f"{name} #{seen[name]}"
    if split := [name for name, count in parts.items() if count > 1]:
        more = f" (and {len(split) - 1:,} more)" if split[1:] else ""
        case = f"a path leaves the group {split[0]!r} and enters it again{more}"
        warnings.warn(f"{case}; split it, as in '{split[0]} #1'", InputWarning, stacklevel=2)
    try:
        return _merged(problem, ids, part)
    except InputError as error:
        raise InputError(f"once grouped, {error}") from None


def _group_names(ids: Sequence[str], by: Grouping) -> list[str | None]:
    if isinstance(by, Mapping):
        if unknown := sorted(map(str, by.keys() - set(ids))):
            raise InputError(f"there is no task {unknown[0]!r} to group")
        by = by.get
    if callable(by):
        return [None if name is None else str(name) for name in map(by, ids)]
    scopes = [_scopes(task) for task in ids]
    if isinstance(by, Integral) and int(by) >= 1:
        # What lies between inner groups, such as a residual sum, would tie them into a cycle.
        chains = [chain[: int(by)] for chain in scopes]
        outer = {scope for chain in chains for scope in chain[:-1]}
        return [chain[-1] if chain and chain[-1] not in outer else None for chain in chains]
    if not isinstance(by, Iterable):
        raise InputError(f"cannot group by {by!r}: give a depth of 1 or more, or name the groups")
    known = {scope.strip("/"): scope for chain in scopes for scope in chain}
    chosen = set()
    for scope in map(str, [by] if isinstance(by, str) else by):
        if scope.strip("/") not in known:
            hint = suggestion(scope, list(known)[:50]) if known else "no id has a / in it"
            raise InputError(f"there is no scope {scope!r}: {hint}")
        chosen.add(known[scope.strip("/")])
    return [next((s for s in reversed(chain) if s in chosen), None) for chain in scopes]


def _scopes(task: str) -> list[str]:
    """From the outermost in: `/a/b/c` is in `/a` and `/a/b`."""
    words = task.split("/")[:-1]
    return ["/".join(words[: i + 1]) for i, word in enumerate(words) if word]


def _numbered(labels: Iterable[object]) -> NDArray[np.int64]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])


def _acyclic_parts(problem: Problem, label: NDArray[np.int64]) -> list[int]:
    """Take whole groups while there are any, and else what is ready of the first task's group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n, count, ends = len(label), label.max() + 1, (label[problem.source], label[problem.target])
    links = coo_array((np.ones(problem.num_edges), ends), shape=(count, count))
    component = connected_components(links, connection="strong")[1]
    inside = component[ends[0]] == component[ends[1]]  # no other edge can be on a cycle
    source, target = problem.source[inside], problem.target[inside]
    edges, offsets = group_edges(source, n)
    children, first, of = target[edges].tolist(), offsets.tolist(), label.tolist()
    pending = np.bincount(target, minlength=n).tolist()
    crossing = label[source] != label[target]
    from_outside = np.bincount(label[target[crossing]], minlength=count).tolist()
    whole = [name for name, waits in enumerate(from_outside) if not waits]
    earliest = [task for task in range(n) if not pending[task]]
    ready: list[list[int]] = [[] for _ in range(count)]
    for task in earliest:
        ready[of[task]].append(task)
    part, parts = [-1] * n, 0
    while whole or earliest:
        if not whole and part[earliest[0]] >= 0:
            heappop(earliest)
            continue
        name, parts = whole.pop() if whole else of[earliest[0]], parts + 1
        while ready[name]:
            part[task := ready[name].pop()] = parts
            for child in children[first[task] : first[task + 1]]:
                pending[child] -= 1
                from_outside[of[child]] -= of[child] != name
                if of[child] != name and not from_outside[of[child]]:
                    whole.append(of[child])
                if not pending[child]:
                    ready[of[child]].append(child)
                    heappush(earliest, child)
    return part


def _merged(problem: Problem, ids: list[str], part: NDArray[np.int64]) -> Problem:
    count = len(ids)

    def over_members(how: np.ufunc, values: NDArray) -> NDArray[np.float64]:
        total = np.zeros((count, *values.shape[1:]))
        how.at(total, part, values)
        return total

    # A task's result goes to a group once, however many of its members read it.
    crossing = part[problem.source] != part[problem.target]
    reads = problem.source[crossing] * count + part[problem.target[crossing]]
    reads, read = np.unique(reads, return_inverse=True)
    sent = np.zeros(len(reads))
    np.maximum.at(sent, read, problem.data[crossing])
    pairs, pair = np.unique(part[reads // count] * count + reads % count, return_inverse=True)
    note = f"grouped {counted(problem.num_tasks, 'task')} into {count:,}"
    inner, results = _split_results(problem, part.tolist())
    needs = _needs_with(problem, inner, part)
    return problem.replace(
        ids=ids,
        class_times=over_members(np.add, problem.class_times),
        source=pairs // count,
        target=pairs % count,
        data=np.bincount(pair, sent, minlength=len(pairs)),
        notes=[*problem.notes, note],
        needs={name: over_members(np.maximum, each) for name, each in needs.items()},
        keeps={name: over_members(np.add, each) for name, each in problem.keeps.items()},
        shared=[each._replace(tasks=part[list(each.tasks)].tolist()) for each in problem.shared],
        results=results,
        release=over_members(np.maximum, problem.release),
        job=problem.job and _jobs(problem.job, ids, part),
    )


def _split_results(problem: Problem, part: list[int]) -> tuple[list[Result], list[Result]]:
    """Those that are read only within their group, and the others as results of the groups."""
    inner, outer = [], []
    for result in problem.results:
        readers = {part[task] for task in result.readers} - {part[result.producer]}
        if result.readers and not readers:
            inner.append(result)
        else:
            outer.append(result._replace(producer=part[result.producer], readers=sorted(readers)))
    return inner, outer


def _needs_with(problem: Problem, inner: list[Result], part: NDArray[np.int64]) -> Amounts:
    """Each task's needs, with the `inner` results that its group holds while it runs.

    Members run in the order of the problem's tasks, or by depth if an edge in the group goes
    against that order.
    """
    if not inner:
        return problem.needs
    n, source, target = problem.num_tasks, problem.source, problem.target
    unordered = np.isin(part, part[source[(part[source] == part[target]) & (source > target)]])
    turn = np.argsort(np.lexsort((problem.depth * unordered, part)))
    names = list(dict.fromkeys(name for result in inner for name in result.size))
    table, needs = ResultTable.of(inner, names, n), dict(problem.needs)
    spans = table.spans(part, turn, turn + 1)
    moments = np.concatenate([spans.begin, spans.end]).astype(np.int64)
    for name, size in zip(names, table.sizes.T, strict=True):
        held = np.bincount(moments, np.concatenate([size, -size]), n + 1).cumsum().clip(0)
        needs[name] = needs.get(name, float(name == CORES)) + held[turn]
    return needs


def _jobs(given: Sequence[str | None], ids: list[str], part: NDArray) -> list[str | None]:
    jobs: list[str | None] = [None] * len(ids)
    for i, job in zip(part.tolist(), given, strict=True):
        if job is not None and jobs[i] not in (None, job):
            raise InputError(f"{ids[i]!r} would be in both job {jobs[i]!r} and job {job!r}")
        jobs[i] = jobs[i] if job is None else job
    return jobs
