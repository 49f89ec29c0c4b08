"""ESTEE's sets of graphs: a pandas frame as JSON, in which each graph is a JSON string."""

from jaxsched.formats.files import located
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.workflow import CLUSTER_LINKS
from jaxsched.formats.syntax.values import Record, amount, listing, parse_json, shown, whole
from jaxsched.problem import InputError
from jaxsched.problem.resources import CORES, MEMORY

_MIB = 2**20


def read(top: Record, wanted: str | None = None) -> ParsedGraph:
    """One graph of the set. `wanted` is its name or id, and is needed if there are several."""
    names, ids = top.get("graph_name", kind=dict), top.get("graph_id", {}, dict)
    row = _row({row: str(name) for row, name in names.items()}, ids, wanted)
    with located(f"graph {shown(names[row])}"):
        tasks = top.record("graph").get(row)
        listed = Record({"tasks": parse_json(tasks) if isinstance(tasks, str) else tasks})
        return _graph(str(names[row]), listed.records("tasks"))


def _row(names: dict[str, str], ids: dict[str, str], wanted: str | None) -> str:
    key = None if wanted is None else wanted.strip().lower()
    rows = [row for row, name in names.items() if key in (None, name.lower(), ids.get(row))]
    if len(rows) == 1:
        return rows[0]
    if rows and key:
        choices = listing(ids.get(row) for row in rows)
        raise InputError(f"{len(rows)} graphs are named {wanted!r}; give an id: {choices}")
    cause = f"no graph is named {wanted!r}" if key else f"the file holds {len(names)} graphs"
    choices = listing(dict.fromkeys(names.values()), 100)
    raise InputError(f"{cause}; choose with --graph-name from {choices}")


def _graph(name: str, tasks: list[Record]) -> ParsedGraph:
    """Tasks go by their places in the list. The estimates, `e_d` and `e_s`, are not used."""
    parsed = ParsedGraph(name, CLUSTER_LINKS)
    outputs = [
        [amount(each.get("s"), each.place("s")) * _MIB for each in task.records("outputs", False)]
        for task in tasks
    ]
    readers: list[list[list[str]]] = [[[] for _ in sizes] for sizes in outputs]
    for i, task in enumerate(tasks):
        parsed.add_task(str(i), task.get("d"), task.path)
        parsed.demands.add_amount(str(i), "needs", CORES, task.get("cpus", None), task.path)
        inputs: dict[int, set[int]] = {}
        for pair in task.get("inputs", [], list):
            what = f"an entry of {task.place('inputs')}"
            ends = [whole(end, what) for end in pair] if isinstance(pair, list) else []
            if len(ends) != 2 or ends[0] >= len(tasks) or ends[1] >= len(outputs[ends[0]]):
                raise InputError(f"{what} is {shown(pair)}, which is no task and output of it")
            inputs.setdefault(ends[0], set()).add(ends[1])
            readers[ends[0]][ends[1]].append(str(i))
        for parent, used in inputs.items():
            data = sum(outputs[parent][output] for output in sorted(used))
            parsed.add_edge(str(parent), str(i), data, task.path)
    for i, task in enumerate(tasks):
        for nth, (size, own) in enumerate(zip(outputs[i], readers[i], strict=True)):
            if size:
                parsed.demands.add_result(f"{i}.{nth}", str(i), own, {MEMORY: size}, task.path)
    parsed.demands.results_need = MEMORY, "the memory holds each output until its last reader ends"
    return parsed
