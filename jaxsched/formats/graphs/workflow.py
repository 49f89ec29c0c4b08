"""What WfFormat and Pegasus share: run times in seconds, and edges that carry files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from jaxsched.formats.graphs.parsed import AssumedLinks, ParsedGraph
from jaxsched.formats.syntax import quantities
from jaxsched.formats.syntax.values import listing, number, shown
from jaxsched.problem import InputError
from jaxsched.problem.resources import DISK

CLUSTER_LINKS = AssumedLinks(125e6, "125 MB/s (gigabit Ethernet)")
_LINKS = "input", "output", "inout", "checkpoint", "none"
_DISK_NOTE = "the disk holds the files that tasks write, but not the workflow's inputs"


class Workflow:
    """A task follows the writer of each file that it reads, and the edge carries those files.

    Where a device states `disk`, each file that a task writes is also a result.
    """

    def __init__(self, name: str) -> None:
        self.parsed = ParsedGraph(name, CLUSTER_LINKS)
        self._reads: dict[str, dict[str, str]] = {}  # by task and file, the place
        self._writes: dict[str, dict[str, float | None]] = {}  # by task and file, the size
        self._sizes: dict[str, float] = {}
        self._resized: set[str] = set()
        self._edges: dict[tuple[str, str], str] = {}

    def add_tasks(self, tasks: Sequence[tuple[str, object, str]], where: str) -> None:
        """Add tasks, each an id, a run time and a place. `where` says where run times belong."""
        runtimes = self.parsed.with_unit_times([runtime for _, runtime, _ in tasks], where)
        for (task, _, place), runtime in zip(tasks, runtimes, strict=True):
            if runtime is None:
                raise InputError(f"{place}: task {task!r} has no run time ({where})")
            what = f"{place}: the run time of task {task!r}"
            seconds = number(quantities.seconds(runtime, what), what)
            if seconds < 0:  # generators draw run times from distributions that reach below 0
                case = f"{place}: task {task!r} has the negative run time {seconds:g}"
                self.parsed.odd("took such times as 0", case)
            self.parsed.add_task(task, max(seconds, 0.0), place)
            self._reads[task], self._writes[task] = {}, {}

    def add_need(
        self, task: str, resource: str, value: object, place: str, unit: float = 1
    ) -> None:
        """Record what a task needs of a resource. A bare number is multiplied by `unit`."""
        with suppress(InputError):
            value = number(value, resource) * unit
        self.parsed.demands.add_amount(task, "needs", resource, value, f"{place}: task {task!r}")

    def add_size(self, file: str, size: object, place: str) -> float | None:
        """Record a file's size, and return it in bytes.

        The first size that is given for a file serves wherever none is.
        """
        if size is None:
            return None
        what = f"{place}: the size of file {file!r}"
        size = number(quantities.in_bytes(size, what), what)
        if size < 0:
            case = f"{place}: file {file!r} has the negative size {size:.0f}"
            self.parsed.odd("took such sizes as 0", case)
            size = 0.0
        if self._sizes.setdefault(file, size) != size and file not in self._resized:
            self._resized.add(file)
            case = f"{place}: file {file!r} has two sizes, {self._sizes[file]:.0f} and {size:.0f}"
            self.parsed.odd("an edge carries the size that its parent gives", case)
        return size

    def add_file(self, task: str, file: str, size: object, link: str, place: str) -> None:
        """Record that a task uses a file. `link` says how, such as `input` or `output`."""
        size, kind = self.add_size(file, size, place), link.strip().lower()
        if kind not in _LINKS:
            case = f"{place}: file {file!r} is used as {shown(link)}, not as input or output"
            self.parsed.odd("ignored such uses", case)
        if kind in ("input", "inout"):
            self._reads[task][file] = place
        if kind in ("output", "inout"):
            self._writes[task][file] = size

    def add_edges(self, pairs: Iterable[tuple[str, str]], place: str) -> None:
        """Record pairs of a parent and a child. An edge may be stated from both of its ends."""
        for pair in pairs:
            self._edges.setdefault(pair, place)

    def finish(self) -> ParsedGraph:
        """The graph, with the stated edges and those that files imply, and the bytes on each."""
        self._add_implied_edges()
        # Edges go in the tasks' order, so that it does not matter which end stated them.
        order = {task: i for i, task in enumerate(self._reads)}
        unsized, readers = set(), defaultdict(list)
        for parent, child in sorted(self._edges, key=lambda pair: [order.get(t, 0) for t in pair]):
            written, read = self._writes.get(parent, {}), self._reads.get(child, {})
            sizes = []
            for file in written.keys() & read.keys():
                readers[parent, file].append(child)
                if (size := written[file]) is None and file not in self._sizes:
                    unsized.add(file)
                sizes.append(self._sizes.get(file, 0.0) if size is None else size)
            self.parsed.add_edge(parent, child, sum(sorted(sizes)), self._edges[parent, child])
        if unsized:
            self.parsed.notes.append(
                f"took files with no size as empty: {listing(sorted(unsized), 3)}"
            )
        self._add_results(readers)
        return self.parsed

    def _add_results(self, readers: dict[tuple[str, str], list[str]]) -> None:
        """`readers` go by writer and file. Each writer of a file makes a version of its own."""
        demands, unsized = self.parsed.demands, []
        writers = Counter(file for files in self._writes.values() for file in files)
        for task, files in self._writes.items():
            for file, stated in files.items():
                if (size := self._sizes.get(file) if stated is None else stated) is None:
                    unsized.append(file)
                elif size:
                    name = file if writers[file] == 1 else f"{file} from {task}"
                    own = readers.get((task, file), ())
                    demands.add_result(name, task, own, {DISK: size}, self.parsed.places[task])
        others = f", nor files with no size: {listing(unsized, 3)}" if unsized else ""
        demands.results_need = DISK, _DISK_NOTE + others

    def _add_implied_edges(self) -> None:
        writers, relatives = defaultdict(set), defaultdict(set)
        for task, files in self._writes.items():
            for file in files:
                writers[file].add(task)
        for parent, child in self._edges:
            relatives[parent].add(child)
            relatives[child].add(parent)
        stated = len(self._edges)
        for task, files_read in self._reads.items():
            for file, place in files_read.items():
                others = len(writers[file]) - (task in writers[file])
                if not others or not writers[file].isdisjoint(relatives[task]):
                    continue
                writer = next(other for other in writers[file] if other != task)
                both_update = task in writers[file] and file in self._reads[writer]
                if others == 1 and not both_update:
                    self._edges.setdefault((writer, task), place)
                else:
                    case = f"{place}: task {task!r} reads {file!r}, which several tasks write"
                    self.parsed.odd("added no dependency for such files", case)
        if implied := len(self._edges) - stated:
            self.parsed.notes.append(f"added the dependencies that files imply ({implied:,})")
