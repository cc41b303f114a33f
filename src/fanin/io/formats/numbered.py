"""Formats that declare their sizes and then list edges between vertices 1 to n: Matrix Market, PACE, DIMACS.

Their entries are read as a table. SciPy's reader takes "1,5" for 1 and cannot name an edge's line.
"""

import io
import re
from dataclasses import replace

import numpy as np
import scipy.io

from fanin.io import limits
from fanin.io.combining import mirrored
from fanin.io.dataset import Dataset
from fanin.io.formats.edge_list import read_weights
from fanin.io.formats.matrices import of_matrix
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.coded import counting
from fanin.io.tables.rows import SPACE, Layout
from fanin.io.tables.table import Table

BANNER = re.compile(r"%+\s*matrixmarket\b(.*)", re.IGNORECASE)
PROBLEM = re.compile(r"p\s+([a-z]\w*)\s+(\d+)\s+(\d+)(\s+\d+)?", re.IGNORECASE)
MOST_HEADER_LINES = 10_000
_SYMMETRIES = ("general", "symmetric", "skew-symmetric")


def read_matrix_market(source: Source, options: Options) -> tuple[Dataset, tuple[int, int]]:
    """The graph, and the numbers of rows and columns."""
    lines = [line.strip() for line in source.first_lines(options.encoding, MOST_HEADER_LINES)]
    banner = next(filter(None, map(BANNER.match, lines)), None)
    words = banner[1].lower().split() if banner else []
    if len(words) != 4 or words[1] not in ("coordinate", "array") or words[3] not in _SYMMETRIES:
        raise ValueError(
            f"{source}, line 1: expected a banner such as '%%MatrixMarket matrix coordinate real general'; "
            "for a plain edge list, pass --format table"
        )
    _, storage, field, symmetry = words
    if field == "complex":
        raise ValueError(f"{source}, line 1: complex numbers cannot be edge weights")
    after = lines.index(banner[0]) if banner else 0
    index = next((i for i, line in enumerate(lines) if i > after and line[:1] not in "%"), len(lines) - 1)
    if not re.fullmatch(r"\d+\s+\d+" + r"\s+\d+" * (storage == "coordinate"), lines[index]):
        raise ValueError(f"{source}, line {index + 1}: expected the numbers of rows, columns and entries")
    rows, columns, *entries = map(int, lines[index].split())
    where = f"{source}, line {index + 1}"
    limits.check_graph(where, max(rows, columns), entries[0] if entries else rows * columns)
    if symmetry != "general" and rows != columns:
        raise ValueError(f"{where}: a {symmetry} matrix must be square")
    detected = {"format": f"Matrix Market ({field}, {symmetry})"}
    if storage == "array":
        return _read_dense(source, options, words, index, detected)

    body = next((line for line in lines[index + 1 :] if line[:1] not in "%"), "")
    # Network Repository gives weights to some files that call themselves patterns.
    width = 3 if field != "pattern" or len(body.split()) == 3 else 2
    table = _entries(source, options, lines, index, width, "%")
    dataset = replace(_edges(table, 0, (rows, columns), entries[0], where), detected=detected)
    if symmetry != "general":
        dataset = mirrored(dataset, sign=1 if symmetry == "symmetric" else -1)
    return dataset, (rows, columns)


def _read_dense(
    source: Source, options: Options, words: list[str], index: int, detected: dict[str, str]
) -> tuple[Dataset, tuple[int, int]]:
    body = source.text(options.encoding).split("\n", index)[-1]
    try:
        if "," in body:
            raise ValueError("a comma is not a decimal mark in this format")
        text = "\n".join([f"%%MatrixMarket {' '.join(words)}", *["%"] * (index - 1), body])
        matrix = scipy.io.mmread(io.BytesIO(text.encode()))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{source}: {error}") from None
    dataset, sizes = of_matrix(source, matrix, first=1)
    return replace(dataset, is_undirected=words[3] == "symmetric", detected=detected), sizes


def read_pace(source: Source, options: Options) -> Dataset:
    """`p NAME n m`, then pairs; or, in DIMACS, `e u v` for an edge and `a u v weight` for an arc."""
    lines = [line.strip() for line in source.first_lines(options.encoding, MOST_HEADER_LINES)]
    index, problem = next(((i, m) for i, m in enumerate(map(PROBLEM.fullmatch, lines)) if m), (0, None))
    if problem is None:
        raise ValueError(
            f"{source}: expected a line such as 'p tw 5 4'; for a plain edge list, pass --format table"
        )
    vertices, edges, where = int(problem[2]), int(problem[3]), f"{source}, line {index + 1}"
    if problem[1].lower() in ("ocr", "hs", "cnf"):
        raise ValueError(f"{where}: a {problem[1]!r} problem is not a plain graph")
    limits.check_graph(where, vertices, edges)
    first = next((line.split() for line in lines[index + 1 :] if line[:1] not in "c"), ["1", "2"])
    tag = first[0].lower() if first[0].lower() in ("a", "e") else ""
    table = _entries(source, options, lines, index, min(max(len(first) - len(tag), 2), 3) + len(tag), "c")
    if tag:
        tags = table.texts(0)
        if any(is_other := [text.lower() != tag for text in tags.texts]):
            raise table.error(tags.first(is_other)[0], f"expected a line that starts with {tag!r}")
    dataset = _edges(table, len(tag), (vertices, vertices), edges, where)
    dataset = replace(dataset, detected={"format": f"{'DIMACS' if tag else 'PACE'} ({problem[1]})"})
    return dataset if tag == "a" else mirrored(dataset)


def _entries(
    source: Source, options: Options, lines: list[str], index: int, width: int, comments: str
) -> Table:
    sample = [cells for line in lines[index + 1 : index + 100] if len(cells := line.split()) == width]
    return Table(source, options, layout=Layout(SPACE, width, index + 1, sample=sample, comments=comments))


def _edges(table: Table, first: int, sizes: tuple[int, int], count: int, where: str) -> Dataset:
    ends = table.integers((first, first + 1))
    if (listed := ends.shape[1]) != count:
        state = "the file is truncated: it has only" if listed < count else "the file has"
        raise ValueError(f"{where}: declares {count:,} edges, but {state} {listed:,}")
    ends = counted_from_zero(table, ends, sizes)
    weights = read_weights(table, first + 2) if table.layout.width > first + 2 else None
    return Dataset(counting(max(sizes), 1), ends, edge_weight=weights, locate_edge=table.locate)


def counted_from_zero(table: Table, ends: np.ndarray, sizes: tuple[int, int]) -> np.ndarray:
    """Ends that count from 1, once they are known to be in range."""
    for side, size in zip(ends, sizes, strict=True):
        if side.size and (side.min() < 1 or side.max() > size):
            row = int(np.argmax((side < 1) | (side > size)))
            raise table.error(row, f"there is no vertex {side[row]}; they run from 1 to {size}")
    return ends - 1
