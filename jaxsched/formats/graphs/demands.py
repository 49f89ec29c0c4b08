"""What a file's tasks need, keep and make, when they are released, and their jobs."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from jaxsched.formats.platforms.capacity import named_values, resource_name
from jaxsched.formats.syntax.quantities import duration, resource_amount
from jaxsched.formats.syntax.values import amount, identifier, listing
from jaxsched.problem import InputError, Platform, Result, Shared
from jaxsched.problem.errors import require_within_limit
from jaxsched.problem.resources import CORES, DISK, MEMORY, amount_text

TASK_FIELDS = "needs", "keeps", "release", "job"
_PREFIXED = re.compile(r"(needs|keeps)_(.*\S.*)", re.IGNORECASE | re.DOTALL)
_SPELLINGS = {
    ("needs", CORES): re.compile("(n|num)?(cores|cpus|threads)|(core|cpu)count|cpucores"),
    ("needs", MEMORY): re.compile("(peak|max)?(memory|mem|ram)|memoryinbytes"),
    ("needs", "gpus"): re.compile("(n|num)?gpus|gpucount"),
    ("release", ""): re.compile("(release|arrival)(time|date)?"),
    ("job", ""): re.compile("job(id|name)?"),
}
_EXAMPLES = {CORES: "cores=32", MEMORY: "memory=128GB", DISK: "disk=2TB"}
# Clocks put a task with one busy thread at up to 101%. That must not keep four off four cores.
_MEASURING_ERROR = 0.01


class Demands:
    """What tasks need, keep and make, and their releases and jobs, by task id.

    The `place` that the methods take begins any message, and names the task.

    Attributes:
        amounts: for `needs` and for `keeps`, by resource and task.
        cores_used: the mean number of busy cores, for the tasks that used more than they state.
        unreadable: by resource, what is wrong with its first amount that is no amount. In another
            tool's file that matters only if a device states the resource.
        results_need: for a format that only implies its results, the resource that a device must
            state for them to count, and the note to give if one does.
    """

    def __init__(self) -> None:
        self.amounts: dict[str, dict[str, dict[str, float]]] = {"needs": {}, "keeps": {}}
        self.release: dict[str, float] = {}
        self.job: dict[str, str] = {}
        self.cores_used: dict[str, float] = {}
        self.unreadable: dict[str, str] = {}
        self.results_need: tuple[str, str] | None = None
        self._shared: list[tuple[str, dict[str, float], list[str], str]] = []
        self._results: list[tuple[str, dict[str, float], list[str], str]] = []

    def add(self, task: str, field: str, value: object, place: str, resource: str = "") -> None:
        """Record one of `TASK_FIELDS` of a task, as the file gives it. `None` states nothing.

        With a `resource`, `value` is the amount of that alone.
        """
        if value is None:
            return
        if resource:
            self.add_amount(task, field, resource, value, place)
        elif field == "release":
            self.release[task] = duration(value, f"{place}: the release")
        elif field == "job":
            self.job[task] = identifier(value, f"{place}: the job")
        else:
            for resource, size in named_values(value, f"{place}: {field}").items():
                self.add_amount(task, field, resource, size, place)

    def add_amount(self, task: str, field: str, resource: str, value: object, place: str) -> None:
        """Record how much of a resource a task `needs` or `keeps`, as `field` says.

        `value` may have a unit. If it is no amount, the resource is listed in `unreadable`.
        """
        if value is None:
            return
        if resource not in self.amounts[field]:
            require_within_limit("resources", len(self.amounts[field]) + 1)
        try:
            size = _amount(resource, value, f"{place}: {field}.{resource}")
        except InputError as error:
            self.unreadable.setdefault(resource, str(error))
        else:
            self.amounts[field].setdefault(resource, {})[task] = size

    def add_cpu_use(self, task: str, percent: object, place: str) -> None:
        """A task's measured use of the CPU, where 100 is one core. Add its stated cores first."""
        if percent is None:
            return
        try:
            used = amount(percent, place) / 100
        except InputError as error:
            self.unreadable.setdefault(CORES, str(error))
            return
        if used > self.amounts["needs"].get(CORES, {}).get(task, 1.0) * (1 + _MEASURING_ERROR):
            self.cores_used[task] = used

    def apply_cpu_use(self, most_cores: float) -> dict[str, float]:
        """Raise the tasks' needs to the cores that they used, up to the most that a device has.

        Returns the factor by which each task that used more than that must take longer.
        """
        slowdowns = {}
        for task, used in self.cores_used.items():
            needs = self.amounts["needs"].setdefault(CORES, {})
            needs[task] = max(needs.get(task, 1.0), min(used, most_cores))
            if used > needs[task]:
                slowdowns[task] = used / needs[task]
        return slowdowns

    def add_shared(self, name: str, keeps: object, tasks: list[str], place: str) -> None:
        """Record an item that several tasks keep, such as a weight, and its amounts."""
        if not tasks:
            raise InputError(f"{place}: {name!r} lists no tasks")
        self._shared.append((name, _amounts(keeps, f"{place}.keeps"), tasks, place))

    def add_result(
        self, name: str, producer: str, readers: Iterable[str], size: object, place: str
    ) -> None:
        """Record what a task makes and others read. The tasks may be added later.

        `size` has an amount by resource, each of which may have a unit.
        """
        self._results.append((name, _amounts(size, f"{place}.size"), [producer, *readers], place))

    def add_weights(self, weights: Mapping[str, tuple[float, Collection[str]]]) -> None:
        """Each weight's bytes and the tasks that use it. Those of the same tasks count as one."""
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, (size, tasks) in weights.items():
            if size and tasks:
                groups[tuple(dict.fromkeys(tasks))].append(name)
        for users, names in groups.items():
            size = sum(weights[name][0] for name in names)
            if len(users) == 1:
                self.add_amount(users[0], "keeps", MEMORY, size, names[0])
            else:
                self.add_shared(names[0], {MEMORY: size}, list(users), names[0])

    def settle_results(self, stated: Collection[str]) -> list[str]:
        """Drop implied results unless their resource is `stated`. Returns the notes on them."""
        if self.results_need is None:
            return []
        resource, note = self.results_need
        if resource not in map(str.lower, stated):
            self._results.clear()
        return [note] if self._results else []

    def require_readable(self, resources: Collection[str] | None = None) -> None:
        """Raise `InputError` if an amount of one of these resources, or of any, was unreadable."""
        for resource, cause in self.unreadable.items():
            if resources is None or resource.lower() in map(str.lower, resources):
                raise InputError(cause)

    def resources(self) -> dict[str, None]:
        """The names of the resources that tasks use, in order, as a dict's keys."""
        items = (name for _, sizes, _, _ in (*self._shared, *self._results) for name in sizes)
        names = *self.amounts["needs"], *self.amounts["keeps"], *items
        return dict.fromkeys(name for name in names if name not in self.unreadable)

    def arguments(self, ids: list[str]) -> dict[str, Any]:
        """The keyword arguments of `Problem` that hold all this, in the order of `ids`."""
        index = {task: i for i, task in enumerate(ids)} if self._shared or self._results else {}
        for name, _, tasks, place in (*self._shared, *self._results):
            if unknown := [task for task in tasks if task not in index]:
                raise InputError(f"{place}: {name!r} lists the unknown task {unknown[0]!r}")
        shared = [
            Shared(name, sizes, [index[task] for task in tasks])
            for name, sizes, tasks, _ in self._shared
        ]
        results = [
            Result(name, index[producer], [index[task] for task in readers], sizes)
            for name, sizes, (producer, *readers), _ in self._results
        ]
        columns = {
            field: {
                name: [sizes.get(task, unstated(field, name)) for task in ids]
                for name, sizes in resources.items()
                if name not in self.unreadable
            }
            for field, resources in self.amounts.items()
        }
        return columns | {
            "shared": shared,
            "results": results,
            "release": [self.release.get(task, 0.0) for task in ids] if self.release else 0.0,
            "job": [self.job.get(task) for task in ids] if self.job else None,
        }

    def notes(self, platform: Platform) -> list[str]:
        """Notes on resources that tasks use and no device states, and the other way round."""
        used, capacity, notes = self.resources(), platform.capacity, []
        if unapplied := [name for name in used if name not in capacity]:
            example = ",".join(_EXAMPLES.get(name, f"{name}=4") for name in unapplied[:3])
            notes.append(
                f"the tasks' amounts of {listing(unapplied)} were not applied: no device has a "
                f"capacity for them; give one as in --capacity {example}"
            )
        for name in capacity:
            if name != CORES and name not in used:
                near = get_close_matches(name.lower(), {CORES, *used} - capacity.keys(), 1, 0.4)
                hint = f"; did you mean {near[0]!r}?" if near else ""
                notes.append(f"no task uses {name!r}, so its capacity limits nothing{hint}")
        most = max(self.amounts["needs"].get(MEMORY, {}).values(), default=0)
        has_tensors = any(MEMORY in sizes for _, sizes, _, _ in self._results)
        is_little = 0 < most < 1e6 and not has_tensors
        if is_little and MEMORY in capacity and capacity[MEMORY].min() >= 1e9:
            notes.append(
                f"no task needs more than {amount_text(MEMORY, most)}, which counts as bytes; "
                "if another unit is meant, write it"
            )
        return notes


def field_named(name: str) -> tuple[str, str] | None:
    """The field, and its resource if it is one, that an attribute such as `cores` stands for."""
    if found := _PREFIXED.fullmatch(name):
        return found[1].lower(), resource_name(found[2], name)
    joined = re.sub(r"[\s_-]", "", name.lower())
    return next((field for field, names in _SPELLINGS.items() if names.fullmatch(joined)), None)


def unstated(field: str, resource: str) -> float:
    """The amount of a task that states none."""
    return float(field == "needs" and resource == CORES)


def _amount(resource: str, value: object, what: str) -> float:
    return amount(resource_amount(resource, value, what), what)


def _amounts(given: object, what: str) -> dict[str, float]:
    named = named_values(given, what)
    return {name: _amount(name, value, f"{what}.{name}") for name, value in named.items()}
