"""METIS graphs: a line of sizes, then a line of neighbours for each vertex."""

import re

import numpy as np

from fanin.io import limits
from fanin.io.dataset import Attributes, Column, Dataset
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.coded import counting

_SIZES = re.compile(r"(\d+)\s+(\d+)(?:\s+0*([01]{1,3})(?:\s+(\d{1,4}))?)?")


def read_metis(source: Source, options: Options) -> Dataset:
    lines = [
        (number, line.strip()) for number, line in enumerate(source.text(options.encoding).split("\n"), 1)
    ]
    lines = [(number, line) for number, line in lines if not line.startswith("%")]
    start = next((index for index, (_, line) in enumerate(lines) if line), None)
    if start is None:
        raise ValueError(f"{source}: the file is empty")
    where = f"{source}, line {lines[start][0]}"
    if not (sizes := _SIZES.fullmatch(lines[start][1])):
        raise ValueError(
            f"{where}: expected METIS's 'vertices edges [format]'; for an edge list, pass --format table"
        )
    count, edges = int(sizes[1]), int(sizes[2])
    limits.check_graph(where, count, 2 * edges)
    has_size, has_weights, has_edge_weights = map(int, (sizes[3] or "").zfill(3))
    own = ["size"] * has_size + [f"weight {i}" for i in range(int(sizes[4] or 1) * has_weights)]
    numbers, texts = _vertex_lines(where, lines[start + 1 :], count)

    values, lengths = _integers(source, numbers, texts)
    step = 1 + has_edge_weights
    degrees, left_over = np.divmod(lengths - len(own), step)
    if (is_ragged := (degrees < 0) | (left_over != 0)).any():
        raise ValueError(f"{source}, line {numbers[is_ragged.argmax()]}: a weight is missing")
    own_at = (np.cumsum(lengths) - lengths)[:, None] + np.arange(len(own))
    entries = np.delete(values, own_at.ravel()).reshape(-1, step)
    ends = np.stack([np.arange(count).repeat(degrees), entries[:, 0] - 1])

    def locate(edge: int) -> str:
        return f"{source}, line {numbers[ends[0, edge]]}"

    if (is_outside := (ends[1] < 0) | (ends[1] >= count)).any():
        edge = int(is_outside.argmax())
        raise ValueError(
            f"{locate(edge)}: there is no vertex {ends[1, edge] + 1}; they run from 1 to {count}"
        )
    if not (is_returned := np.isin(ends[0] * count + ends[1], ends[1] * count + ends[0])).all():
        edge = int(is_returned.argmin())
        raise ValueError(
            f"{locate(edge)}: lists vertex {ends[1, edge] + 1}, whose own line does not list this one"
        )
    if len(entries) not in (2 * edges, 2 * edges - np.count_nonzero(ends[0] == ends[1])):
        raise ValueError(f"{where}: declares {edges:,} edges, but the lines hold {len(entries) / 2:,g}")
    columns = tuple(
        Column(name, values[at].astype(np.float64)) for name, at in zip(own, own_at.T, strict=True)
    )
    return Dataset(
        counting(count, 1),
        ends,
        is_undirected=True,
        edge_weight=entries[:, 1].astype(np.float32) if has_edge_weights else None,
        locate_edge=locate,
        node_features=Attributes(columns=columns),
        detected={"format": "METIS"},
    )


def _vertex_lines(where: str, lines: list[tuple[int, str]], count: int) -> tuple[np.ndarray, list[str]]:
    """An empty line is a vertex with no edges, unless the others already make up the count."""
    filled = [line for line in lines if line[1]]
    if len(filled) == count:
        lines = filled
    if len(lines) < count:
        raise ValueError(
            f"{where}: declares {count:,} vertices, but the file is truncated after {len(filled):,}"
        )
    if extra := [number for number, line in lines[count:] if line]:
        raise ValueError(f"{where}: declares {count:,} vertices, but line {extra[0]} is one more")
    return np.array([number for number, _ in lines[:count]]), [line for _, line in lines[:count]]


def _integers(source: Source, numbers: np.ndarray, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """All the lines' numbers, and how many each line has."""
    lengths = np.array([len(text.split()) for text in texts], np.int64)
    words = " ".join(texts).split()
    try:
        return np.array(words, np.int64), lengths
    except (ValueError, OverflowError):
        bad = next(i for i, word in enumerate(words) if not re.fullmatch(r"[-+]?[0-9]{1,18}", word))
        line = numbers[np.searchsorted(np.cumsum(lengths), bad, "right")]
        raise ValueError(f"{source}, line {line}: {words[bad]!r} is not a whole number") from None
