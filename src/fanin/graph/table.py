"""Rows of a feature table, gathered or left where they are."""

from __future__ import annotations

import copy

import torch
from torch import Tensor

from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.graph.rows import Rows
from fanin.graph.view import View, presorted_rows
from fanin.native import memory


def take_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`, at a cost that does not depend on the table's length. It may be a CSR matrix."""
    ids = ids.to(table.device)
    if table.layout is torch.sparse_csr:
        return _take_sparse_rows(table, ids)
    if table.layout is not torch.strided or not table.is_cpu or table.requires_grad:
        return table.index_select(0, ids)
    return torch.index_select(table, 0, ids, out=memory.empty((len(ids), *table.shape[1:]), table.dtype))


def _take_sparse_rows(table: Tensor, ids: Tensor) -> Tensor:
    starts = table.crow_indices()[ids]
    lengths = table.crow_indices()[ids + 1] - starts
    pointers = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=lengths.dtype)])
    entries = (starts - pointers[:-1]).repeat_interleave(lengths)
    entries += torch.arange(len(entries), device=entries.device)
    columns, values = table.col_indices()[entries], table.values()[entries]
    shape = (len(ids), *table.shape[1:])
    return torch.sparse_csr_tensor(pointers, columns, values, shape, check_invariants=False)


class TableRows:
    """`table[ids].to(dtype)`, not yet gathered. Fanin's layers take it in place of `x`.

    Those that only add or compare their neighbours' rows read them where they lie. The others gather them.
    """

    layout = torch.strided

    def __init__(self, table: Tensor, ids: Tensor, dtype: torch.dtype | None = None) -> None:
        if table.layout is not torch.strided or table.dim() != 2:
            raise ValueError(
                f"a table must be a dense matrix, not {table.layout} of shape {tuple(table.shape)}"
            )
        if ids.dim() != 1 or ids.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"ids must be a vector of integers, not {ids.dtype} of shape {tuple(ids.shape)}")
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(table) <= 1 << 31:
            raise IndexError(f"ids from {int(ids.min())} to {int(ids.max())} do not fit {len(table)} rows")
        self.table, self.dtype = table, dtype or table.dtype
        self._ids = ids.to(table.device, torch.int32, copy=True)

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self._ids), self.table.shape[1]))

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, rows: slice) -> TableRows:
        part = copy.copy(self)
        part._ids = self._ids[rows]
        return part

    def __repr__(self) -> str:
        return f"TableRows(shape={tuple(self.shape)}, dtype={self.dtype})"

    def to(self, dtype: torch.dtype) -> TableRows:
        twin = copy.copy(self)
        twin.dtype = dtype
        return twin

    def gather(self) -> Tensor:
        rows = take_rows(self.table, self._ids)
        if rows.dtype == self.dtype or rows.requires_grad or not rows.is_cpu:
            return rows.to(self.dtype)
        return memory.empty(tuple(rows.shape), self.dtype).copy_(rows)

    @property
    def is_readable(self) -> bool:
        """Whether a kernel can read the table in place, without work on all of its rows."""
        table = self.table
        is_exact = table.dtype == self.dtype or (
            table.is_floating_point() and table.itemsize < self.dtype.itemsize
        )
        return is_exact and self.dtype.is_floating_point and table.stride(1) == 1 and not table.requires_grad

    def reading(self, graph: Graph) -> Graph:
        """`graph`, whose sources are these rows, with the table's rows as its sources."""
        if graph.num_sources != len(self):
            raise ValueError(f"x has {len(self)} rows, but the graph has {graph.num_sources} source vertices")
        if graph.device != self.table.device:
            raise ValueError(
                f"the table is on device {self.table.device}, but the graph is on {graph.device}"
            )
        return _TableGraph(graph, self._ids, len(self.table))


class _TableGraph(Graph):
    __slots__ = ("_local",)

    def __init__(self, local: Graph, ids: Tensor, rows: int) -> None:
        self._local, own = local, local._ends
        ends = memory.empty(tuple(own.shape), own.dtype) if own.is_cpu else own.new_empty(own.shape)
        ends[DESTINATION] = own[DESTINATION]
        torch.index_select(ids.to(ends.dtype), 0, own[SOURCE], out=ends[SOURCE])
        self._hold(ends, (rows, local.num_destinations))

    def _degree(self, side: int) -> Tensor:
        return self._local._degree(side) if side == DESTINATION else super()._degree(side)

    def _covers(self, side: int) -> bool:
        return side == DESTINATION and self._local._covers(side)

    def _rows(self, side: int) -> Rows:
        return (
            presorted_rows(self)
            if side == DESTINATION and isinstance(self._local, View)
            else super()._rows(side)
        )
