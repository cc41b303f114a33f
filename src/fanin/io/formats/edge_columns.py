"""Which columns of an edge list hold the sources, targets, weights and types."""

import re
from dataclasses import dataclass

from fanin.io import names
from fanin.io.options import Options
from fanin.io.tables.numbers import is_missing, is_number, whole_number
from fanin.io.tables.table import Table

DIRECTIONS = {"undirected": True, "mutual": True, "directed": False, "": False}
# Whole numbers from here up are seconds since 1970, not weights.
_LEAST_TIME = 10**8
_LABEL_NAMES = ("label", "labels", "class", "y")


@dataclass(frozen=True)
class EdgeColumns:
    source: int
    target: int
    weight: int | None
    type: int | None
    direction: int | None
    """Gephi's column that says Directed or Undirected."""
    others: list[int]


def find_columns(table: Table, options: Options, is_konect: bool = False) -> EdgeColumns:
    source, target, kind = _ends(table, options, is_konect)
    free = [column for column in table.columns if column not in (source, target)]
    may_say = [] if (options.type_column or "").lower() == "none" else free
    direction = next((column for column in may_say if _says_direction(table, column)), None)
    weight = table.find("weight", options.weight_column, (source, target))
    if options.type_column is not None or kind is None:
        kind = table.find("type", options.type_column, (source, target, direction, weight))
    free = [column for column in free if column not in (weight, kind, direction)]
    if options.weight_column is None and weight is None and free:
        if table.has_header:
            weight = next((c for c in free if names.simplified(table.names[c]) in names.WEIGHT_LIKE), None)
        elif is_konect or (_is_numeric(table, free[0]) and not _is_time(table, free[0])):
            weight = free[0]
    if not table.has_header and options.type_column is None and kind is None and weight is None and free:
        if len(free) == 1 and not _is_numeric(table, free[0]):
            kind = free[0]
        elif not _is_numeric(table, free[0]) and options.source_column is None:
            raise _unclear(table)
    serial = ("id", "edgeid", "index", "label") if direction is not None else ("id", "edgeid", "index")
    others = [c for c in free if c not in (weight, kind) and names.simplified(table.names[c]) not in serial]
    return EdgeColumns(source, target, weight, kind, direction, others)


def _ends(table: Table, options: Options, is_konect: bool) -> tuple[int, int, int | None]:
    """The source, the target and, in triples with no header, the relation between them."""
    source = table.find("source", options.source_column)
    target = table.find("target", options.target_column, (source,))
    if source is not None and source == target:
        raise ValueError(f"{table.source}: the source and the target are the same column")
    if source is not None and target is not None:
        return source, target, None
    keys = [names.simplified(name) for name in table.names]
    is_given = options.source_column is not None or options.target_column is not None
    for first, second in () if is_given else names.PAIRS:
        if first in keys and second in keys:
            return keys.index(first), keys.index(second), None

    reserved = [table.find(role, getattr(options, f"{role}_column")) for role in ("weight", "type")]
    free = [column for column in table.columns if column not in reserved]
    if len(free) > 2 and table.has_header and keys[free[0]] in ("id", "edgeid", "index"):
        free = free[1:]
    if is_given and len(free) == 2:
        other = free[free[0] in (source, target)]
        return other if source is None else source, other if target is None else target, None
    if len(free) < 2:
        raise _unclear(table)
    if source not in (None, free[0]) or target not in (None, free[1]) or is_given:
        missing = "source" if source is None else "target"
        raise ValueError(
            f"{table.source}: no column named {missing!r}; {table.listing()}. "
            f"Name one with --{missing}-column"
        )
    if not options.relations and keys[free[0]] in names.USUAL["id"] and keys[free[1]] in _LABEL_NAMES:
        raise ValueError(
            f"{table.source}: looks like labels, not edges ({table.listing()}); name the graph's file or "
            "folder, and this with --labels. If these are edges, pass --source-column and --target-column"
        )
    if len(free) >= 3 and not is_konect and (options.format == "triples" or _are_triples(table, *free[:3])):
        return free[0], free[2], free[1]
    if table.has_header and len(free) > 2 and not _overlap(table, free[0], free[1]):
        raise _unclear(table)
    if (
        not table.has_header
        and len(free) > 2
        and _counts_rows(table, free[0])
        and _overlap(table, *free[1:3])
    ):
        raise _unclear(table, "the first column may only number the rows")
    return free[0], free[1], None


def _are_triples(table: Table, first: int, middle: int, last: int) -> bool:
    if _is_numeric(table, middle) or (_is_numeric(table, last) and not _is_numeric(table, first)):
        return False
    if _overlap(table, first, middle):
        return False
    if _is_numeric(table, last):
        return _overlap(table, first, last)
    return _overlap(table, first, last) or len(set(table.sample(middle))) <= len(set(table.sample(last)))


def _overlap(table: Table, first: int, second: int) -> bool:
    """Whether two columns share a cell. The first rows mostly show it."""
    if set(table.sample(first)) & set(table.sample(second)):
        return True
    return not set(table.texts(first).texts).isdisjoint(table.texts(second).texts)


def _counts_rows(table: Table, column: int) -> bool:
    """Whether it runs 0, 1, 2, ... for longer than a small example's sources would."""
    cells = table.sample(column)
    is_counting = cells in ([str(row + first) for row in range(len(cells))] for first in (0, 1))
    last = table.sample(table.columns[2])
    return is_counting and len(cells) >= 20 and len(set(last)) > 10 and all(map(str.isdigit, last))


def _is_numeric(table: Table, column: int) -> bool:
    cells = table.sample(column)
    return 2 * sum(is_number(cell) or is_missing(cell) for cell in cells) >= len(cells)


def _is_time(table: Table, column: int) -> bool:
    return all((whole_number(cell) or 0) >= _LEAST_TIME for cell in table.sample(column))


def _says_direction(table: Table, column: int) -> bool:
    cells = {cell.lower() for cell in table.sample(column)}
    is_named = re.fullmatch("(edge)?type|direction", names.simplified(table.names[column]))
    return bool(is_named or not table.has_header) and bool(cells & {"directed", "undirected"})


def _unclear(table: Table, reason: str = "") -> ValueError:
    return ValueError(
        f"{table.source}: cannot tell the columns apart ({reason or table.listing()}); start with the header "
        "source,target, or pass --source-column and --target-column"
    )
