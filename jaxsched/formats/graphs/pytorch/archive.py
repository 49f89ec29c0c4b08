"""The files of `torch.export.save`. Only the JSON of the graph is read, and PyTorch is not used.

`torch.export.load` may unpickle, and evaluates the text of symbolic sizes. Either can run code.
"""

import math
import re
import zipfile
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from jaxsched.formats.files import FilePath, located
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.pytorch.kernels import Kernels, Value
from jaxsched.formats.graphs.pytorch.operators import flops, is_view
from jaxsched.formats.syntax.values import listing, parse_json
from jaxsched.problem.errors import InputError, require_within_limit

Json = dict[str, Any]

_GRAPH = re.compile(r"(?:[^/]+/)?(?:models/([^/]+)|(serialized_exported_program))\.json")
_SCHEMA = 8  # the major version
# The schema's numbers for the types of elements, and their bytes.
_TYPES = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128"
_DTYPES = dict(enumerate(zip(_TYPES.split(), (1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16), strict=True), 1))
_DTYPES |= {12: ("bool", 1), 13: ("bfloat16", 2), 28: ("uint16", 2), 34: ("uint32", 4)}
_DTYPES |= dict.fromkeys(range(29, 34), ("float8", 1)) | {35: ("uint64", 8)}
_MALFORMED = LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError


def graph_in(archive: FilePath | BytesIO, name: str | None) -> bytes | None:
    """The JSON of the exported program of this name, or of the only one. None for any other file.

    Nothing else is unpacked, so the weights may be of any size.
    """
    try:
        opened = zipfile.ZipFile(archive)
    except Exception:  # whoever reads it next says what is wrong
        return None
    with opened:
        members = opened.namelist()
        kinds = {member.rpartition("/")[2] for member in members}
        if "data.pkl" in kinds:
            if opened.infolist()[0].header_offset:  # zipfile found the example inputs' own archive
                raise InputError("this archive of PyTorch's is cut off")
            raise InputError("this is a pickled PyTorch model; save it with torch.export.save")
        if not kinds & {"archive_format", "serialized_exported_program.json"}:
            return None
        graphs = {
            found[1] or found[2]: found[0] for found in map(_GRAPH.fullmatch, members) if found
        }
        if not graphs:
            raise InputError("the archive holds no exported program; use torch.export.save")
        if name not in graphs and (name or len(graphs) > 1):
            raise InputError(f"the archive holds {listing(graphs)}; choose one with --graph-name")
        member = opened.getinfo(graphs[name or next(iter(graphs))])
        require_within_limit("bytes", member.file_size)
        try:
            return opened.read(member)
        except Exception:  # each method of compression has errors of its own
            raise InputError(f"{member.filename} in the archive is damaged or locked") from None


def read(content: bytes) -> ParsedGraph:
    """A task for each operator of an exported program that is no view."""
    program: Any = parse_json(content.decode(errors="replace"))
    reader = _Reader()
    try:
        if (version := program["schema_version"]["major"]) != _SCHEMA:
            raise InputError(f"its schema has version {version}, not {_SCHEMA}; export it again")
        graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
        given = []
        for spec in signature["input_specs"]:
            (fields,) = spec.values()
            label = next((text for key, text in fields.items() if key.endswith("_name")), None)
            for name in graph["tensor_values"].keys() & _names(fields.get("arg")):
                given.append(reader.value(graph, name))
                reader.kernels.give(label or name, given[-1])
        parsed = reader.kernels.finish(reader.add_nodes(graph, given, "graph"))
    except InputError:
        raise
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{reader.place}: the exported program is damaged ({cause})") from None
    if reader.is_dynamic:
        parsed.notes.append("dynamic dimensions have the sizes of the example that was exported")
    return parsed


class _Reader:
    def __init__(self) -> None:
        self.kernels, self.place, self.is_dynamic = Kernels(), "graph_module", False

    def add_nodes(self, graph: Json, given: list[Value], path: str) -> list[Value]:
        """Add the tasks of a graph whose inputs are `given`, and return its outputs."""
        values = dict(zip(_tensor_names(graph, graph["inputs"]), given, strict=True))
        for position, node in enumerate(graph["nodes"]):
            self.place = f"{path}.nodes[{position}]"
            arguments = [each["arg"] for each in node["inputs"]]
            inputs = [values[name] for name in _tensor_names(graph, arguments)]
            names = _tensor_names(graph, node["outputs"])
            bodies = [each["as_graph"]["graph"] for each in arguments if "as_graph" in each]
            if node["target"].startswith("torch.ops.higher_order.wrap_with"):  # no_grad, autocast
                outputs = self.add_nodes(bodies[0], inputs, self.place)
            else:
                with located(self.place):
                    outputs = [self.value(graph, name) for name in names]
                outputs = self._add_call(node, inputs, outputs)
            values.update(zip(names, outputs, strict=True))
        return [values[name] for name in _tensor_names(graph, graph["outputs"])]

    def value(self, graph: Json, name: str) -> Value:
        """The tensor of this name, in a storage of its own."""
        stated = graph["tensor_values"][name]
        shape, strides = (
            tuple(self._number(name, x) for x in stated[k]) for k in ("sizes", "strides")
        )
        if stated["dtype"] not in _DTYPES:
            raise InputError(f"tensor {name!r} has the unknown element type {stated['dtype']}")
        dtype, itemsize = _DTYPES[stated["dtype"]]
        offset, stored = str(stated["storage_offset"]), math.prod(shape) * itemsize
        return Value(object(), offset, shape, strides, dtype, itemsize, stored)

    def _add_call(self, node: Json, inputs: list[Value], outputs: list[Value]) -> list[Value]:
        """Return the outputs, with the storage of the first input where they share it."""
        library, kind = node["target"].removeprefix("torch.ops.").split(".")[:2]
        options = {each["name"]: value for each in node["inputs"] for value in each["arg"].values()}
        if not outputs:
            if inputs and (library != "aten" or kind.endswith("_")):
                case = f"{self.place}: {library}.{kind} returns no tensor"
                self.kernels.parsed.odd("left such operators out", case)
            return outputs
        is_aten = library == "aten"
        viewed = is_aten and bool(inputs) and is_view(kind, options, inputs[0], outputs[0])
        if viewed or (is_aten and re.fullmatch(r".*[^_]_|__i\w+__", kind)) or "out" in options:
            base = inputs[-1 if "out" in options else 0]
            outputs = [each._replace(storage=base.storage, stored=base.stored) for each in outputs]
        if not viewed:
            cost = flops(kind, options, inputs, outputs[0]) if is_aten else None
            self.kernels.add(_scope(node), f"{library}.{kind}", inputs, outputs, cost, self.place)
        return outputs

    def _number(self, tensor: str, stated: Json) -> int:
        if "as_expr" in stated:
            self.is_dynamic, stated = True, stated["as_expr"].get("hint")
            if stated is None:
                raise InputError(f"the shape of tensor {tensor!r} depends on the data")
        if not isinstance(number := stated["as_int"], int) or not 0 <= number < 2**63:
            raise InputError(f"tensor {tensor!r} has the size or stride {number!r}")
        return number


def _scope(node: Json) -> str:
    """The innermost of the modules, each of which is written as `key,path,class`."""
    innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")[2]
    fields = re.split(r",(?! )", innermost)  # a path may hold `slice(1, 2, None)`
    is_module = len(fields) == 3 and not fields[1].startswith("_empty_nn_module_stack")
    return fields[1].replace(".", "/") if is_module else ""


def _tensor_names(graph: Json, arguments: list[Json]) -> list[str]:
    return [name for name in _names(arguments) if name in graph["tensor_values"]]


def _names(argument: object) -> Iterator[str]:
    """The names in an argument at any depth, but not those inside a subgraph."""
    if isinstance(argument, list):
        for each in argument:
            yield from _names(each)
    elif isinstance(argument, dict) and "graph" not in argument:
        if "name" in argument:
            yield argument["name"]
        else:
            yield from _names(list(argument.values()))
