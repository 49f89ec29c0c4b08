"""Write a problem."""

import gzip
from pathlib import Path

from jaxsched.formats.files import FilePath, write_atomically
from jaxsched.formats.graphs import native
from jaxsched.formats.graphs.dot import writer as dot_writer
from jaxsched.problem.errors import InputError, suggestion
from jaxsched.problem.graph import Problem

_WRITERS = {"json": native.write, "dot": dot_writer.write}
_EXTENSIONS = {".json": "json", ".dot": "dot", ".gv": "dot"}


def dumps(problem: Problem, format: str = "json") -> str:
    """A problem as the text of a problem file (`"json"`) or of a `"dot"` file."""
    if format not in _WRITERS:
        raise InputError(f"cannot write the format {format!r}; {suggestion(format, _WRITERS)}")
    return _WRITERS[format](problem)


def save(problem: Problem, path: FilePath) -> None:
    """Write a `.json`, `.dot` or `.gv` file, gzipped if `.gz` follows, whole or not at all."""
    name = Path(path).name.lower()
    extension = Path(name.removesuffix(".gz")).suffix
    if extension not in _EXTENSIONS:
        raise InputError(f"{path}: a problem's file name must end in {', '.join(_EXTENSIONS)}")
    content = dumps(problem, _EXTENSIONS[extension]).encode(errors="backslashreplace")
    write_atomically(path, gzip.compress(content, mtime=0) if name.endswith(".gz") else content)
