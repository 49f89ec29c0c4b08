"""A CSV or TSV table with a row for each task: its id, its time or times, and what it needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.table.amounts import Amounts, DemandColumns
from jaxsched.formats.graphs.table.columns import ColumnRoles, Roles, choose_columns
from jaxsched.formats.graphs.table.headings import FIRST_VAGUE_ID_RANK, read_headings
from jaxsched.formats.graphs.table.links import Ids, Link
from jaxsched.formats.syntax.quantities import data_size, has_unit
from jaxsched.formats.syntax.spreadsheet import (
    DELIMITERS,
    Line,
    NumberStyle,
    is_nothing,
    is_number,
    lines,
)
from jaxsched.formats.syntax.units import BYTES, DATA_UNITS, TIME_UNITS, Unit, terms
from jaxsched.formats.syntax.values import key_of, listing
from jaxsched.problem import InputError

_ROWS_ABOVE_HEADER = 30
_TOTALS = "total", "totals", "grand total"


@dataclass
class Table:
    """`roles` are the headings that the user has named."""

    delimiter: str
    header: Line
    rows: list[Line]
    roles: Roles


def find(text: str, roles: Sequence[tuple[str, str]] = ()) -> Table | None:
    """The table under the row, near the top, whose headings fill the most roles."""
    sample = text[:100_000]
    found = []
    for delimiter in DELIMITERS:
        top = islice(_until_error(lines(sample, delimiter)), _ROWS_ABOVE_HEADER)
        for skipped, (_, cells) in enumerate(top):
            if score := _roles_filled(cells, roles):
                found.append((-score, skipped, delimiter))
    if not found:
        return None
    _, skipped, delimiter = min(found)
    header, *rows = islice(lines(text, delimiter), skipped, None)
    present = set(map(key_of, header[1]))
    for role, heading in roles:
        if key_of(heading) not in present:
            raise InputError(
                f"{header[0]}: --columns names {heading!r} for {role}, "
                f"but the headings are {listing(filter(None, header[1]))}"
            )
    return Table(delimiter, header, rows, list(roles))


def parse(text: str, roles: Sequence[tuple[str, str]] = ()) -> Table:
    if table := find(text, roles):
        return table
    if roles:
        raise InputError(f"there is no header row with {listing(heading for _, heading in roles)}")
    raise InputError("there is no header row with an id column and a time column")


def read(table: Table, reverse: bool = False, unit: Unit | None = None) -> ParsedGraph:
    """`reverse` swaps dependencies and successors. Times with a unit are converted to `unit`."""
    parsed, rows = ParsedGraph(), list(_task_rows(table))
    layout = choose_columns(table.header, rows, table.roles, parsed)
    outputs = [] if layout.output is None else [layout.output]
    times = Amounts(rows, layout, list(layout.times.values()), TIME_UNITS)
    sizes = Amounts(rows, layout, outputs, DATA_UNITS)
    demands = DemandColumns(rows, layout)
    style = NumberStyle((*times.numbers(), *sizes.numbers(), *demands.numbers()), table.delimiter)
    times.settle(style, unit)
    sizes.settle(style, None)
    parsed.time_unit, parsed.data_unit = times.unit, sizes.unit
    for what, amounts in (("times are", times), ("data is", sizes)):
        if amounts.unit and amounts.in_cells:
            parsed.notes.append(f"{what} in {amounts.unit.name}")
    _drop_total(rows, layout, times, parsed)
    data = {}
    for place, cells in rows:
        task = cells[layout.id]
        if not task:
            raise InputError(f"{place}: the row has no id")
        filled = {name: i for name, i in layout.times.items() if not is_nothing(cells[i])}
        if not filled:
            raise InputError(f"{place}: task {task!r} has no time, so no device can run it")
        by_class = {name: times.value(cells[i], place) for name, i in filled.items()}
        parsed.add_task(task, by_class.get("", by_class), place)
        sized = [i for i in outputs if not is_nothing(cells[i])]
        data[task] = sizes.value(cells[sized[0]], place) if sized else 0
    demands.add_to(parsed.demands, style, times)
    _add_edges(parsed, rows, layout, data, style, reverse)
    parsed.reversed = reverse
    return parsed


def _add_edges(
    parsed: ParsedGraph,
    rows: list[Line],
    layout: ColumnRoles,
    outputs: dict[str, float | str],
    style: NumberStyle,
    reverse: bool,
) -> None:
    """An edge may be stated from both of its ends."""
    ids, lags = Ids(outputs), []
    stated: dict[tuple[str, str], str] = {}
    two_ways = len({role for role, _ in layout.links}) > 1
    for role, column in layout.links:
        for place, cells in rows:
            task = cells[layout.id]
            for link in ids.links(cells[column]):
                other = ids.meant(link.name) or link.name
                if other != link.name:
                    case = f"{place}: {link.name!r} is not quite the id {other!r}"
                    parsed.odd("took such names for those ids", case)
                if link.kind:
                    _require_finish_to_start(link, place)
                    lags += [f"{link.name}{link.kind}{link.lag}"] if link.lag else []
                ends = (other, task) if (role == "dependencies") != reverse else (task, other)
                if two_ways and stated.setdefault(ends, role) != role and not link.data:
                    continue
                size = style.plain(link.data, place) if link.data else outputs.get(ends[0], 0)
                if link.data and has_unit(size):
                    size = data_size(size, f"{place}: the data") / (parsed.data_unit or BYTES).size
                parsed.add_edge(*ends, size, place)
    parsed.ignore("the lags of the links", lags)


def _require_finish_to_start(link: Link, place: str) -> None:
    if link.kind != "FS":
        raise InputError(
            f"{place}: the link to {link.name!r} is of kind {link.kind}; "
            "only finish-to-start (FS) links can be scheduled"
        )


def _until_error(rows: Iterator[Line]) -> Iterator[Line]:
    """A sample may end inside a quoted cell."""
    try:
        yield from rows
    except InputError:
        return


def _roles_filled(cells: list[str], roles: Sequence[tuple[str, str]]) -> int:
    """How well a row does as the header: 0 if it cannot be one."""
    if sum(map(bool, cells)) < 2:
        return 0
    keys = set(map(key_of, cells)) if roles else set()
    given = sum(key_of(heading) in keys for _, heading in roles)
    headings = read_headings(cells)
    filled = {heading.role for heading in headings if heading.role}
    ranks = [heading.rank for heading in headings if heading.role == "id"]
    timed = any(heading.is_timed for heading in headings)
    # A word such as `Step` or `#` may as well be in a title or a comment.
    if given or min(ranks, default=FIRST_VAGUE_ID_RANK) < FIRST_VAGUE_ID_RANK:
        return 2 * given + len(filled)
    return len(filled) if len(filled) > 1 or (timed and (ranks or not cells[0])) else 0


def _task_rows(table: Table) -> Iterator[Line]:
    """Rows as wide as the header, without comments and repeated headers."""
    header = table.header[1]
    width = max(i for i, cell in enumerate(header) if cell) + 1
    for place, cells in table.rows:
        if cells == header or (cells[0].startswith("#") and _is_comment(cells)):
            continue
        if any(cells[width:]):
            raise InputError(
                f"{place}: the row has more cells than the header's {width}; "
                f"put quotes around a cell that holds {table.delimiter!r}"
            )
        yield place, (cells + [""] * width)[:width]


def _is_comment(cells: list[str]) -> bool:
    """An id such as `#12` has a time beside it."""
    return not any(is_number(terms(cell, TIME_UNITS)[0][0]) for cell in cells[1:])


def _drop_total(rows: list[Line], layout: ColumnRoles, times: Amounts, parsed: ParsedGraph) -> None:
    """A last row named Total, that needs nothing and holds the sum of the rows above it."""
    if len(rows) < 3:
        return
    place, last = rows[-1]
    if last[layout.id].lower().rstrip(":") not in (*_TOTALS, ""):
        return
    # A spreadsheet may have summed the ids of the predecessors too.
    if not all(is_nothing(last[i]) or _is_sum([c[i] for _, c in rows]) for _, i in layout.links):
        return
    column, *_ = timed = list(layout.times.values())
    values = ["" if is_nothing(c[column]) else times.value(c[column], at) for at, c in rows]
    if _is_sum(values) or (last[layout.id] and all(is_nothing(last[i]) for i in timed)):
        parsed.odd("left it out", f"{rows.pop()[0]}: the last row is a total")
    elif last[layout.id]:
        parsed.odd("read it as a task", f"{place}: the last row is named as a total, but is no sum")


def _is_sum(cells: Sequence[float | str]) -> bool:
    try:
        parts = [float(cell) for cell in cells[:-1] if not is_nothing(str(cell))]
        return math.isclose(sum(parts), float(cells[-1]), rel_tol=1e-3)
    except ValueError:
        return False
