"""A folder of shards: a file of tensors for each part, and an index. docs/distributed.md has the format."""

from __future__ import annotations

import os
import re
import shutil
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.atomic import read_tensors, reading_json, write_json, write_tensors
from fanin.distributed.group import join
from fanin.distributed.pieces import Piece, csr, merged, parts_of, pieces
from fanin.graph import Graph, as_graph
from fanin.graph.ends import checked_sizes
from fanin.graph.exchange import Team
from fanin.graph.shard import Shard
from fanin.graph.shard_part import Part

INDEX, _UNFINISHED = "shards.json", ".unfinished"
_IDS, _COUNTS = ("nodes", "halo", "send", "edges", "ends"), ("halo_counts", "send_counts")
_CSR = ("offsets", "columns", "values", "shape")
_BYTES_AT_ONCE = 1 << 20


class LoadedShard(NamedTuple):
    """A rank's shard, and tensors with a row for each of `shard.nodes` and of `shard.edges`."""

    shard: Shard
    node_data: dict[str, Tensor]
    edge_data: dict[str, Tensor]


@dataclass(frozen=True)
class Index:
    """What a folder of shards holds."""

    parts: int
    nodes: int
    edges: int
    checksums: dict[str, int]
    """Each file's CRC-32."""
    about: dict[str, Any]

    @staticmethod
    def read(folder: Path) -> Index:
        if not (folder / INDEX).is_file():
            problem = f"it has no {INDEX}" if folder.exists() else "it does not exist"
            raise FileNotFoundError(f"{folder} is not a folder of shards from `fanin partition`: {problem}")
        with reading_json(folder / INDEX) as stored:
            index = Index(**stored)
            if wrong := [name for name in index.checksums if not re.fullmatch(r"\w[\w.-]*", name)]:
                raise ValueError(f"{wrong[0]!r} is not a file's name")
            if index.parts < 1 or any(_name(part) not in index.checksums for part in range(index.parts)):
                raise ValueError(f"it does not list {index.parts} parts")
            return index

    def checked(self, path: Path) -> Path:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing")
        if _checksum(path) != self.checksums.get(path.name):
            raise ValueError(f"{path} is damaged, or from another partition: its checksum is not {INDEX}'s")
        return path

    def check_ranks(self, ranks: int) -> None:
        if ranks > self.parts:
            raise ValueError(
                f"{self.parts} shards cannot be shared among {ranks} ranks; use fewer ranks, or run "
                f"`fanin partition` with --parts {ranks} or a multiple"
            )


def check_free(folder: Path, overwrite: bool = False) -> None:
    """Raises unless shards may be written there. Only shards are ever overwritten."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and shards need a folder")
    if (folder / INDEX).exists():
        if not overwrite:
            raise FileExistsError(f"{folder} already holds shards; add --overwrite to replace them")
    elif folder.exists() and any(path.name not in (_UNFINISHED, "lost+found") for path in folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files than shards; choose a new or empty folder")


def save_shards(
    folder: str | os.PathLike[str],
    graph: Graph | Tensor,
    owners: Tensor,
    parts: int,
    node_data: Mapping[str, Tensor] | None = None,
    edge_data: Mapping[str, Tensor] | None = None,
    *,
    overwrite: bool = False,
    about: dict[str, Any] | None = None,
    add_files: Callable[[Path], None] | None = None,
) -> None:
    """Writes each part with its rows of these dense or CSR tensors. It needs no process group.

    Nothing in the folder changes until all is on the disk, and the index comes last.

    Args:
        owners: each vertex's part, as `fanin.graph.partition.partition` gives it.
        about: JSON for the index.
        add_files: writes more files of the set into the folder that it is given.
    """
    folder, graph = Path(folder), as_graph(graph, len(owners))
    check_free(folder, overwrite)
    old = Index.read(folder).checksums if (folder / INDEX).exists() else {}
    shutil.rmtree(unfinished := folder / _UNFINISHED, ignore_errors=True)
    unfinished.mkdir(parents=True)
    try:
        for piece in pieces(graph, owners, parts, node_data or {}, edge_data or {}):
            write_tensors(unfinished / _name(piece.part.rank), _flattened(piece))
        if add_files is not None:
            add_files(unfinished)
        checksums = {path.name: _checksum(path) for path in sorted(unfinished.iterdir())}
        if others := [name for name in checksums if name not in old and (folder / name).exists()]:
            raise FileExistsError(f"{folder / others[0]} is in the way, and is not one of the shards' files")
        index = Index(parts, graph.num_nodes, graph.num_edges, checksums, about or {})
        write_json(unfinished / INDEX, asdict(index), indent=2)
        for name in old.keys() - checksums.keys():
            (folder / name).unlink(missing_ok=True)
        for name in (*checksums, INDEX):
            (unfinished / name).replace(folder / name)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def load_shard(
    folder: str | os.PathLike[str], *, device: torch.device | str = "cpu", group: Any = None
) -> LoadedShard:
    """This rank's shard. Collective; a rank opens only the index and its own files, and checks them.

    With fewer ranks than parts, each takes several. If there is no process group yet, torchrun's is joined.
    """
    if group is None:
        join()
    return placed(read_piece(Path(folder), Team(group), device), device, group)


def read_piece(folder: Path, team: Team, device: torch.device | str = "cpu") -> Piece:
    """On the CPU. `device` is one whose tensors the team can exchange."""
    index = Index.read(folder)
    index.check_ranks(team.size)
    own = [_read(folder, index, part) for part in parts_of(team.rank, team.size, index.parts)]
    team.agree(
        f"the shards with the checksum {zlib.crc32(repr(index.checksums).encode()):08x}", torch.device(device)
    )
    return merged(own, team.rank, team.size)


def placed(piece: Piece, device: torch.device | str, group: Any = None) -> LoadedShard:
    node_data, edge_data = ({name: each.to(device) for name, each in data.items()} for data in piece[1:])
    return LoadedShard(Shard.from_part(piece.part.to(device), group), node_data, edge_data)


def _name(part: int) -> str:
    return f"part-{part}.safetensors"


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_BYTES_AT_ONCE):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _flattened(piece: Piece) -> dict[str, Tensor]:
    tensors = {f"part/{name}": torch.as_tensor(getattr(piece.part, name)) for name in (*_IDS, *_COUNTS)}
    for kind, data in (("node", piece.node_data), ("edge", piece.edge_data)):
        for name, each in data.items():
            if each.layout is torch.sparse_csr:
                arrays = (each.crow_indices(), each.col_indices(), each.values(), torch.tensor(each.shape))
                tensors |= {f"{kind}.{key}/{name}": array for key, array in zip(_CSR, arrays, strict=True)}
            else:
                tensors[f"{kind}/{name}"] = each
    return tensors


def _read(folder: Path, index: Index, number: int) -> Piece:
    tensors = read_tensors(path := index.checked(folder / _name(number)))

    def data(kind: str, rows: int) -> dict[str, Tensor]:
        found = {}
        for key, values in tensors.items():
            prefix, _, name = key.partition("/")
            if prefix == kind:
                found[name] = values
            elif prefix == f"{kind}.shape":
                offsets, columns, entries = (tensors[f"{kind}.{key}/{name}"] for key in _CSR[:3])
                found[name] = csr(offsets, columns, entries, values.tolist())
        if wrong := [name for name, values in found.items() if len(values) != rows]:
            raise ValueError(f"{wrong[0]} does not have {rows} rows")
        return found

    try:
        fields: dict[str, Any] = {name: tensors[f"part/{name}"] for name in _IDS}
        fields |= {name: tuple(tensors[f"part/{name}"].tolist()) for name in _COUNTS}
        part = Part(number, index.parts, index.nodes, **fields)
        part.check()
        checked_sizes(part.ends, (len(part.nodes) + len(part.halo), len(part.nodes)))
        return Piece(part, data("node", len(part.nodes)), data("edge", len(part.edges)))
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise ValueError(f"{path} is not a valid shard: {error}") from error
