"""Read a graph file of any format."""

import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from jaxsched.formats.files import FilePath, decode, located, only_member, read_bytes
from jaxsched.formats.graphs import (
    dagbench,
    dax,
    dbt,
    estee,
    gxl,
    native,
    node_link,
    pegasus_yaml,
    psplib,
    shop,
    stg,
    wfformat,
)
from jaxsched.formats.graphs.build import build, overrides
from jaxsched.formats.graphs.dot import grammar as dot_grammar
from jaxsched.formats.graphs.dot import reader as dot_reader
from jaxsched.formats.graphs.measured import MeasuredTimes, read_measured
from jaxsched.formats.graphs.ninja import reader as ninja
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.pytorch import archive as pt2
from jaxsched.formats.graphs.recognition.guess import Guess
from jaxsched.formats.graphs.recognition.text import recognise
from jaxsched.formats.graphs.table import reader as task_table
from jaxsched.formats.graphs.table.roles import Columns, Roles, parse_columns
from jaxsched.formats.platforms.capacity import Capacity
from jaxsched.formats.platforms.hardware import Devices, Hardware
from jaxsched.formats.syntax.number_rows import number_rows
from jaxsched.formats.syntax.units import SECONDS, Unit
from jaxsched.formats.syntax.values import Record, parse_json
from jaxsched.formats.syntax.xml_tree import parse_xml
from jaxsched.problem.errors import InputError, suggestion
from jaxsched.problem.graph import Problem


def _json_object(text: str) -> Record:
    return Record(parse_json(text))


# Each text format's syntax, and the reader of what that gives.
_TEXT_FORMATS: dict[str, tuple[Callable[[str], Any], Callable[[Any], ParsedGraph]]] = {
    "json": (_json_object, native.read),
    "dot": (dot_grammar.parse_dot, dot_reader.read),
    "csv": (task_table.parse, task_table.read),
    "wfformat": (_json_object, wfformat.read),
    "dax": (parse_xml, dax.read),
    "pegasus": (pegasus_yaml.parse, pegasus_yaml.read),
    "gxl": (parse_xml, gxl.read),
    "stg": (number_rows, stg.read),
    "dagbench": (_json_object, dagbench.read),
    "jobshop": (number_rows, shop.read_jobshop),
    "fjsp": (number_rows, shop.read_flexible),
    "node-link": (_json_object, node_link.read),
    "psplib": (str, psplib.read),
    "patterson": (number_rows, psplib.read_patterson),
    "estee": (_json_object, estee.read),
    "dbt": (_json_object, dbt.read),
}
FORMATS = (*_TEXT_FORMATS, "ninja", "onnx", "pt2")

_PIPELINE_KEYS = b"microbatches", b"devices", b"layers", b"backward"
_ZIP_START = b"PK\x03\x04"
# The protobuf tag of a model's first field, and its value, the IR version. TensorFlow's saved
# models have the same tag with the value 1; ONNX has had operator sets since version 3.
_ONNX_START = re.compile(rb"\x08[\x03-\x7f]")


def load(
    path: FilePath,
    *,
    format: str | None = None,
    devices: Devices | None = None,
    bandwidth: ArrayLike | None = None,
    latency: ArrayLike | None = None,
    platform: FilePath | None = None,
    dims: Mapping[str, int] | None = None,
    times: MeasuredTimes | None = None,
    columns: Columns | None = None,
    reverse: bool = False,
    capacity: Capacity | None = None,
    graph_name: str | None = None,
) -> Problem:
    """Read a task graph. Options override what the file says.

    Args:
        format: one of `FORMATS`; by default it is told from the content.
        devices: `4`, `"cpu:4,gpu:2"`, a count by class, or a `Platform` with its links.
        bandwidth: data per unit of time: a number, text such as `"10Gb/s"`, or a table of these.
        latency: time added to each transfer, likewise.
        platform: a platform file, with classes, speeds, rooflines and links.
        dims: the sizes of an ONNX model's symbolic dimensions.
        times: measured seconds by the id or kind of a model's operation, or a file of them.
        columns: a table's heading for each role, as `{"time": "Effort"}` or `"time=Effort"`.
        reverse: the file's edges point at what a task needs.
        capacity: of every device, as `{"cores": 32, "memory": "128GB"}` or `"cores=32"`.
        graph_name: which graph to read from one of ESTEE's sets, or from a `.pt2` archive.

    Raises:
        InputError: with the file, the place and the cause.
    """
    options = overrides(devices, bandwidth, latency, platform, capacity)
    measured, roles = read_measured(times), parse_columns(columns or {})
    with located(path), _without_garbage_collection():
        if format is not None and (format := format.lower()) not in FORMATS:
            raise InputError(f"{format!r} is an unknown format; {suggestion(format, FORMATS)}")
        parsed = _read(path, format, dims or {}, roles, reverse, graph_name)
        if reverse:
            parsed.reverse()
        elif parsed.seems_reversed:
            advice = "if its edges point at what a task needs, give --reverse"
            parsed.odd(f"read the graph as it is, but {advice}", parsed.seems_reversed)
        parsed.name = parsed.name or Path(Path(path).name.removesuffix(".gz")).stem
        return build(parsed, options, measured, origin=path)


def unit_of_times(
    path: FilePath,
    options: list[Hardware],
    format: str | None,
    columns: Columns | None,
    graph_name: str | None,
) -> Unit:
    """The unit in which `load` gives a file's times: a table's own, or else seconds."""
    roles = parse_columns(columns or {})
    parsed = _read(path, format and format.lower(), {}, roles, False, graph_name)
    is_converted = any(source.has_units for source in options)
    return SECONDS if is_converted else parsed.time_unit or SECONDS


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles; scanning them would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(
    path: FilePath,
    format: str | None,
    dims: Mapping[str, int],
    roles: Roles,
    reverse: bool,
    graph_name: str | None,
) -> ParsedGraph:
    content, is_exported = _content(path, graph_name)
    if format not in (None, "pt2") and is_exported:
        raise InputError(f"this is an archive of torch.export, whose format is pt2, not {format}")
    if is_exported:
        format, parsed = "pt2", pt2.read(content)
    elif format == "pt2":
        raise InputError("this is not an archive that torch.export.save wrote")
    elif format == "onnx" or (format is None and _ONNX_START.match(content)):
        format, parsed = "onnx", _read_onnx(content, dims)
    else:
        try:
            format, parsed = _read_text(content, path, format, roles, reverse, graph_name)
        except InputError:
            if all(re.search(rb"(?i)\b%b[\"']?\s*:" % key, content) for key in _PIPELINE_KEYS):
                advice = "plan it with `jaxsched pipeline`"
                raise InputError(f"this is a pipeline's spec, not a task graph; {advice}") from None
            raise
    if graph_name and format not in ("estee", "pt2"):
        parsed.odd("ignored the name", "--graph-name applies only to ESTEE's sets and .pt2 files")
    if dims and format != "onnx":
        parsed.odd("ignored them", "sizes of dimensions apply only to ONNX models")
    if roles and format != "csv":
        parsed.odd("ignored the columns", "--columns applies only to tables")
    return parsed


def _content(path: FilePath, graph_name: str | None) -> tuple[bytes, bool]:
    """A file's unpacked bytes, and whether they are the graph out of a `.pt2` archive."""
    # Looked for first, since the weights in such an archive may be over the limit of a file.
    if os.path.isfile(path) and (graph := pt2.graph_in(path, graph_name)) is not None:
        return graph, True
    content = read_bytes(path)
    if content.startswith(_ZIP_START):
        content = only_member(content) or content
    if not content.startswith((_ZIP_START, b"\xd0\xcf\x11\xe0")):
        return content, False
    if (graph := pt2.graph_in(BytesIO(content), graph_name)) is None:
        raise InputError("this is a zip archive or a workbook: unpack it, or save the sheet as CSV")
    return graph, True


def _read_text(
    content: bytes,
    path: FilePath,
    format: str | None,
    roles: Roles,
    reverse: bool,
    graph_name: str | None,
) -> tuple[str, ParsedGraph]:
    text = decode(content, path)
    guess = Guess(format) if format else recognise(text, roles, FORMATS)
    format, tree = guess.format, guess.tree
    if format == "ninja":
        return format, ninja.read(text, Path(path).parent)
    if format == "csv":
        return format, task_table.read(tree or task_table.parse(text, roles), reverse)
    parse, read = _TEXT_FORMATS[format]
    tree = parse(text) if tree is None else tree
    try:
        parsed = estee.read(tree, graph_name) if format == "estee" else read(tree)
        if guess.other_cause:  # another tool's file may get this far
            parsed.require_tasks_and_ends()
    except InputError as fault:
        raise (guess.other_cause and guess.other_cause()) or fault from None
    return format, parsed


def _read_onnx(content: bytes, dims: Mapping[str, int]) -> ParsedGraph:
    try:
        from jaxsched.formats.graphs.onnx import reader as onnx_model
    except ImportError as error:
        advice = "pip install 'jaxsched[onnx]'"
        raise InputError(f"reading an ONNX model needs an extra: {advice} ({error})") from None
    return onnx_model.read(content, dims)
