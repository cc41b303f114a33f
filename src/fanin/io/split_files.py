"""Each vertex's split, from a table's columns or from files of their own."""

import numpy as np

from fanin.io import arrays, splits
from fanin.io.dataset import MISSING, SPLITS
from fanin.io.formats.matrices import split_arrays
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.vertex_files import VertexFile, open_table
from fanin.io.vertices import Vertices


def table_splits(file: VertexFile, columns: list[int], vertices: Vertices) -> np.ndarray:
    assert file.table is not None
    values = splits.read_splits(file.table, columns)
    return np.append(values, MISSING)[file.rows(vertices, "another label or split", values)]


def read_split_files(sources: list[Source], vertices: Vertices, options: Options) -> np.ndarray:
    first = sources[0]
    if len(sources) == 1 and first.suffix == ".npz":
        if (found := split_arrays(arrays.Arrays(first), len(vertices), options)) is None:
            raise ValueError(f"{first}: has no arrays such as train_mask or train_idx")
        return found
    if len(sources) == 1 and first.suffix != ".npy":
        file = open_table(first, vertices, options, is_list=splits.split_in_name(first.name) is not None)
        if file.table and (columns := splits.split_columns(file.table, file.free, options)):
            if file.ids is None:
                vertices.number_by_rows(first, file.count)
            return table_splits(file, columns, vertices)
    named = [splits.split_in_name(source.name) for source in sources]
    if None in named or len(set(named)) < len(named):
        if len(sources) != len(SPLITS):
            raise ValueError(
                f"{first}: splits are one table with a column of train, val and test, or a list for each"
            )
        named = list(range(len(SPLITS)))
    members = {
        split or 0: _members(source, vertices, options) for split, source in zip(named, sources, strict=True)
    }
    return splits.of_members(", ".join(map(str, sources)), len(vertices), members)


def _members(source: Source, vertices: Vertices, options: Options) -> np.ndarray:
    if source.suffix not in arrays.SUFFIXES:
        file = open_table(source, vertices, options, is_list=True)
        if file.ids is None:
            raise ValueError(f"{source}: expected a list of ids")
        return file.vertices(vertices)
    values = splits.one_mask(source, np.asarray(arrays.Arrays(source).matrix()), len(vertices), options)
    if values.dtype == bool:
        return values
    texts = values.astype(str).ravel().tolist()
    if ((found := vertices.find(texts)) < 0).any():
        row = int(np.argmax(found < 0))
        raise ValueError(f"{source}, row {row + 1}: node {vertices.why_unknown(texts[row])}")
    return found
