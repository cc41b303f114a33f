"""Rows of a feature table, gathered or left where they are."""

from __future__ import annotations

import torch
from torch import Tensor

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
