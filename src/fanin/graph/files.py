"""A graph's file: a fixed prefix, a JSON header and aligned arrays. docs/optimize.md has the format."""

from __future__ import annotations

import json
import math
import mmap
import os
import struct
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin import atomic
from fanin.graph.ends import checked_sizes, index_dtype
from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.graph.layout import Blocks, Layout, Options

MAGIC, VERSION = b"\x89FANIN\r\n", 1
# Magic, version, the CRC-32 of all that follows it, the file's length and the header's.
_PREFIX = struct.Struct("<8sIIQQ")
_CHECKED_FROM, _ALIGNMENT = 16, 64
_DTYPES = ("<i2", "<i4", "<i8")
_SIDES = ("sources", "destinations")
# A mapping keeps its file open, of which a process may have only some hundreds. Windows would also refuse to
# replace or delete it.
_SMALLEST_MAPPED = math.inf if os.name == "nt" else 1 << 24
_BLOCK_ARRAYS = ("starts", "targets", "counts", "sources", "slots")


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    header, tensors = taken_apart(graph)
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    header["arrays"] = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps(header).encode()
    parts: list[Any] = [text]
    length = _PREFIX.size + len(text)
    for array in arrays.values():
        parts += [bytes(-length % _ALIGNMENT), array.reshape(-1).view(np.uint8)]
        length += len(parts[-2]) + array.nbytes
    checksum = zlib.crc32(_PREFIX.pack(MAGIC, VERSION, 0, length, len(text))[_CHECKED_FROM:])
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    with atomic.writing(path) as file:
        file.writelines([_PREFIX.pack(MAGIC, VERSION, checksum, length, len(text)), *parts])


def load(path: str | os.PathLike[str], is_mapped: bool) -> Graph:
    with open(path, "rb") as file:
        prefix, size = file.read(_PREFIX.size), os.fstat(file.fileno()).st_size
        if not prefix or not MAGIC.startswith(prefix[: len(MAGIC)]):
            raise ValueError(f"{path} is not a graph written by Graph.save")
        if len(prefix) < _PREFIX.size:
            raise ValueError(f"{path} is truncated: it has only {size} bytes")
        _, version, checksum, length, header_length = _PREFIX.unpack(prefix)
        if version != VERSION:
            raise ValueError(f"{path} has format version {version}, but this Fanin reads version {VERSION}")
        if size != length:
            state = "truncated" if size < length else "damaged"
            raise ValueError(f"{path} is {state}: it has {size:,} bytes, and should have {length:,}")
        file.seek(0)
        if is_mapped and size >= _SMALLEST_MAPPED:
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
        else:
            data = np.fromfile(file, np.uint8)
    if zlib.crc32(data[_CHECKED_FROM:].data) != checksum:
        raise ValueError(f"{path} is damaged: its checksum does not match its contents")
    try:
        return put_together(*_parsed(data, header_length))
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid graph: {error}") from error


def _parsed(data: np.ndarray, header_length: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    offset = _PREFIX.size + header_length
    header, tensors = json.loads(data[_PREFIX.size : offset].tobytes()), {}
    for name, dtype, shape in header["arrays"]:
        if dtype not in _DTYPES or min(shape) < 0:
            raise ValueError(f"{name} has the type {dtype} and the shape {shape}")
        start = offset + -offset % _ALIGNMENT
        offset = start + math.prod(shape) * np.dtype(dtype).itemsize
        with torch.inference_mode(False):
            tensors[name] = torch.from_numpy(data[start:offset].view(dtype).reshape(shape))
    return header, tensors


def taken_apart(graph: Graph) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What both sides share is stored once, under the destinations' name."""
    header: dict[str, Any] = {"sizes": graph.sizes, "layout": None}
    tensors = {"edges": graph._ends}
    if (layout := graph._layout) is None:
        return header, tensors
    names: dict[str, list[str | None]] = {"orders": [None, None], "blocks": [None, None]}
    for kind, pair in (("orders", layout.orders or (None, None)), ("blocks", layout.blocks)):
        for side, item in enumerate(pair):
            name = f"{kind}.{_SIDES[DESTINATION if item is pair[DESTINATION] else side]}"
            if isinstance(item, Blocks):
                tensors |= {f"{name}.{part}": getattr(item, part) for part in _BLOCK_ARRAYS}
            elif item is not None:
                tensors[name] = item
            names[kind][side] = None if item is None else name
    header["layout"] = {"options": layout.options._asdict(), "order": layout.order, **names}
    return header, tensors


def put_together(header: dict[str, Any], tensors: dict[str, Tensor]) -> Graph:
    """Kernels trust a graph's arrays, so here everything about them is checked."""
    ends, (sources, destinations) = tensors["edges"], header["sizes"]
    if ends.dim() != 2 or len(ends) != 2:
        raise ValueError(f"the edges have the shape {tuple(ends.shape)}")
    sizes = checked_sizes(ends, (sources, destinations))
    dtype = index_dtype(sizes, ends.shape[1])

    def array(name: str, dtype: torch.dtype, *row: int) -> Tensor:
        tensor = tensors[name]
        if tensor.dtype != dtype or tensor.shape[1:] != row or not tensor.dim() or not tensor.is_contiguous():
            raise ValueError(f"{name} has the type {tensor.dtype} and the shape {tuple(tensor.shape)}")
        return tensor if name == "edges" else tensor.cpu()

    graph = Graph._sharing(array("edges", dtype, ends.shape[1]), sizes, None)
    if (stored := header["layout"]) is None:
        return graph
    options, orders = Options(**stored["options"]).checked(), None
    if stored["orders"] != [None, None]:
        orders = array(stored["orders"][SOURCE], dtype), array(stored["orders"][DESTINATION], dtype)
        for order, size in zip(orders, sizes, strict=True):
            if len(order) != size or not np.array_equal(np.sort(order.numpy()), np.arange(size)):
                raise ValueError("the order of the rows is not a permutation")
        if sizes[SOURCE] == sizes[DESTINATION] and not torch.equal(*orders):
            raise ValueError("a square graph has two orders")
    found = {
        name: Blocks(
            array(f"{name}.starts", dtype, 3),
            array(f"{name}.targets", dtype),
            array(f"{name}.counts", torch.int16, 2),
            array(f"{name}.sources", dtype),
            array(f"{name}.slots", torch.int16),
        )
        for name in stored["blocks"]
        if name is not None
    }
    blocks = found.get(stored["blocks"][SOURCE]), found.get(stored["blocks"][DESTINATION])
    if found:
        from fanin.graph.optimizer.checks import check_blocks

        check_blocks(graph._plain_on_cpu(), blocks)
    return Graph._sharing(ends, sizes, Layout(options, str(stored["order"]), orders, blocks))
