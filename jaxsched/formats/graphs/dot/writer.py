"""Write a problem as DOT that Graphviz draws and that reads back whole."""

import json
import re

from jaxsched.formats.graphs.native import (
    plain_edges,
    plain_platform,
    plain_results,
    plain_shared,
    plain_tasks,
)
from jaxsched.problem import Problem

# DOT has no escape for these, and a text file cannot hold them. Our reader knows `\u0000`.
_UNWRITABLE = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff]")


def write(problem: Problem) -> str:
    """The text of a `digraph` that holds the whole problem, its platform included."""
    lines = [f"digraph {_quoted(problem.name)} {{"]
    whole = plain_platform(problem.platform) | plain_shared(problem) | plain_results(problem)
    for key, value in whole.items():
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
        lines.append(f"  {key}={_quoted(text)};")
    for entry in plain_tasks(problem):
        task, pairs = entry.pop("id"), []
        for field, value in entry.items():
            if isinstance(value, dict):  # as `time_gpu` and `needs_cores`
                pairs += [f"{_quoted(f'{field}_{k}')}={_quoted(v)}" for k, v in value.items()]
            else:
                pairs.append(f"{field}={_quoted(value)}")
        lines.append(f"  {_quoted(task)} [{', '.join(pairs)}];")
    for parent, child, data in plain_edges(problem):
        lines.append(f"  {_quoted(parent)} -> {_quoted(child)} [data={_quoted(data)}];")
    return "\n".join([*lines, "}\n"])


def _quoted(value: object) -> str:
    """Only whole numbers go bare: DOT's numerals have no exponent."""
    if isinstance(value, int):
        return str(value)
    text = str(value).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + '"'
