"""Graphs whose nodes and edges carry free attributes: DOT, GXL, node-link JSON and NetworkX."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from jaxsched.formats.files import located
from jaxsched.formats.graphs.demands import field_named
from jaxsched.formats.graphs.native import read_results, read_shared
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.platforms.hardware import Hardware
from jaxsched.formats.platforms.platform_file import HARDWARE_KEYS
from jaxsched.formats.syntax.values import Record, lookup, parse_json
from jaxsched.problem import InputError

Attributes = Mapping[Any, Any]
Node = tuple[str, Attributes, str]  # id, attributes, place
Edge = tuple[str, str, Attributes, str]

TIME_KEYS = ("time", "weight", "runtime", "duration", "cost", "size")
DATA_KEYS = ("data", "weight", "size", "bytes", "cost")
CLASS_TIME_PREFIX = "time_"

# Attributes that only name or draw a node or an edge. A note names any other that is not used.
_DECORATION = re.compile(
    r"id|key|name|source|target|from|to|x|y|pos|lp|xlp|bb|rects|url|href|comment|class|group"
    r"|shape|style|width|height|fixedsize|margin|sides|skew|regular|peripheries|orientation|image"
    r"|distortion|penwidth|dir|constraint|minlen|len|decorate|layer|ordering|nojustify|selected"
    r"|(font|arrow|label|head|tail|same|color|gradient|_).*|.*(color|label|tooltip)"
)
_RELATION_KEYS = "label", "type", "relation"
_NEEDS = re.compile(r"\s*(depends?|depends[ _-]?on|needs|requires|imports|uses|after)\s*", re.I)
_GOALS = frozenset({"all", "default"})


def parsed_graph(
    name: str,
    graph: Attributes,
    nodes: Sequence[Node],
    edges: Sequence[Edge],
    time_keys: Sequence[str] = TIME_KEYS,
    data_keys: Sequence[str] = DATA_KEYS,
    fields: Mapping[Any, tuple[str, str]] | None = None,
) -> ParsedGraph:
    """The tasks and edges that free attributes describe.

    `graph` holds the graph's own attributes. A time is under the first of `time_keys` that the
    nodes use, and likewise data. `fields` gives the field and the resource that a node attribute
    stands for, where the user has named it.
    """
    parsed = ParsedGraph(name)
    with located("the graph's attributes"):
        parsed.hardware = _hardware(graph)
        read_shared(parsed, Record({"shared": _listed(graph, "shared")}))
        # Another tool's attribute `results` may hold any text.
        if "producer" in str(lookup(graph, "results")).lower():
            read_results(parsed, Record({"results": _listed(graph, "results")}))
    used = _used_keys(attributes for _, attributes, _ in nodes)
    spellings = _spellings(used, time_keys)
    times = [_time(attributes, spellings) for _, attributes, _ in nodes]
    times = parsed.with_unit_times(times, f"an attribute named {', '.join(time_keys)}")
    for (task, _, place), time in zip(nodes, times, strict=True):
        if time is None:
            key = spellings[0] if spellings else "time"
            raise InputError(f"{place}: task {task!r} is unknown or has no {key!r} attribute")
        parsed.add_task(task, time, place)
    others = [key for key in used if not str(key).lower().startswith(CLASS_TIME_PREFIX)]
    taken = _add_demands(parsed, nodes, [key for key in others if key not in spellings], fields)
    parsed.ignore("the node attributes", _unused(others, [*spellings, *taken]))
    used = _used_keys(attributes for _, _, attributes, _ in edges)
    spellings = _spellings(used, data_keys)
    for parent, child, attributes, place in edges:
        parsed.add_edge(parent, child, _value(attributes, spellings) or 0.0, place)
    parsed.ignore("the edge attributes", _unused(used, spellings))
    parsed.seems_reversed = _sign_of_reversal(parsed, edges, used)
    return parsed


def has_time(attributes: Attributes) -> bool:
    """Whether a node has an attribute that gives a time, for all classes or for one."""
    keys = (str(key).lower() for key in attributes)
    return any(key in TIME_KEYS or key.startswith(CLASS_TIME_PREFIX) for key in keys)


def _add_demands(
    parsed: ParsedGraph,
    nodes: Sequence[Node],
    keys: list[Hashable],
    given: Mapping[Any, tuple[str, str]] | None,
) -> list[Hashable]:
    """Read the attributes that state needs, keeps, a release or a job, and return their keys."""
    spellings: dict[tuple[str, str], list[Hashable]] = {
        f: [key] for key, f in (given or {}).items()
    }
    # `cores` comes before `threads`, and one name serves the whole graph.
    for key in sorted(keys, key=lambda key: str(key).lower() not in (field_named(str(key)) or ())):
        named = field_named(str(key)) or _whole_field(key, nodes)
        if named and key not in (given or {}):
            names = spellings.setdefault(named, [])
            names += [key] if not names or str(names[0]).lower() == str(key).lower() else []
    for (field, resource), names in spellings.items():
        for task, attributes, place in nodes:
            value = _value(attributes, names)
            if isinstance(value, str) and not value:  # how DOT leaves an attribute unset
                continue
            parsed.demands.add(task, field, value, f"{place}: task {task!r}", resource)
    return [key for names in spellings.values() for key in names]


def _whole_field(key: Hashable, nodes: Sequence[Node]) -> tuple[str, str] | None:
    """`needs` may as well list other tasks, so it counts only where it names amounts."""
    if (field := str(key).lower()) not in ("needs", "keeps"):
        return None
    values = (attributes.get(key) for _, attributes, _ in nodes)
    named = (
        isinstance(v, Mapping) or (isinstance(v, str) and re.search("[={]", v)) for v in values
    )
    return (field, "") if any(named) else None


def _used_keys(all_attributes: Iterable[Attributes]) -> list[Hashable]:
    return sorted(set().union(*all_attributes), key=str)


def _spellings(used: list[Hashable], keys: Sequence[str]) -> list[Hashable]:
    """How the file spells the first of `keys` that it uses.

    One key serves the whole graph, so that a layout `weight` is not mixed in with `data`.
    """
    matches = ([name for name in used if str(name).lower() == key.lower()] for key in keys)
    return next(filter(None, matches), [])


def _unused(used: Iterable[Hashable], spellings: list[Hashable]) -> list[str]:
    others = (str(key) for key in used if key not in spellings)
    return [key for key in others if not _DECORATION.fullmatch(key.lower())]


def _sign_of_reversal(parsed: ParsedGraph, edges: Sequence[Edge], used: list[Hashable]) -> str:
    """What suggests that the edges point at what a task needs, if anything does."""
    for key in _spellings(used, _RELATION_KEYS):
        for _, _, attributes, place in edges:
            if _NEEDS.fullmatch(str(attributes.get(key))):
                return f"{place}: an edge has the {key} {attributes[key]!r}"
    for goal in sorted(_GOALS & parsed.times.keys()):
        if any(edge[0] == goal for edge in edges) and not any(edge[1] == goal for edge in edges):
            return f"the task {goal!r} comes first"
    return ""


def _value(attributes: Attributes, spellings: list[Hashable]) -> object:
    """The value under any of the spellings. The last one set wins, as over a default in DOT."""
    if len(spellings) == 1:
        return attributes.get(spellings[0])
    return next((attributes[key] for key in reversed(list(attributes)) if key in spellings), None)


def _time(attributes: Attributes, spellings: list[Hashable]) -> object:
    size = len(CLASS_TIME_PREFIX)
    by_class = {
        key[size:]: value
        for key, value in attributes.items()
        if str(key)[:size].lower() == CLASS_TIME_PREFIX
    }
    plain = _value(attributes, spellings)
    if not by_class:
        return plain
    has_cpu = lookup(by_class, "cpu") is not None
    return by_class if plain is None or has_cpu else {"cpu": plain, **by_class}


def _hardware(graph: Attributes) -> Hardware:
    values = [lookup(graph, key) for key in HARDWARE_KEYS]
    values = [parse_json(v) if isinstance(v, str) and v.startswith("[") else v for v in values]
    target = re.fullmatch(r"homogeneous-(\d+)", str(lookup(graph, "TargetSystem")), re.IGNORECASE)
    if values[0] is None and target:
        values[0] = target[1]
    if not isinstance(values[-1], Mapping) and not re.search("[=:]", str(values[-1])):
        values[-1] = None  # a bare `capacity` is some other tool's, as in a flow network
    return Hardware.of(*values)


def _listed(graph: Attributes, key: str) -> object:
    value = lookup(graph, key)
    listed = parse_json(value) if isinstance(value, str) and value.startswith("[") else value
    return listed if isinstance(listed, list) else None
