"""Training on a new graph at every step: memory must stay flat, and the results those of plain PyG."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import gc
import mmap
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from random import Random

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import fanin
from benchmarks.stress.cases import edges_among

_WIDTH, _LARGEST = 16, 20_000
# Over the last four fifths of the steps. One lost Python object a step is more than the second allows.
_MOST_GROWTH, _MOST_BLOCKS_A_STEP = 8 << 20, 0.5


class _Gated(pyg.MessagePassing):
    def forward(self, x: Tensor, edge_index: Tensor, scale: float) -> Tensor:
        self.scale = scale
        return self.propagate(edge_index, x=x)

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return (x_i - x_j).sigmoid() * x_j * self.scale


class _Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gcn, self.sage = pyg.GCNConv(_WIDTH, _WIDTH), pyg.SAGEConv(_WIDTH, _WIDTH)
        self.gat, self.gated = pyg.GATv2Conv(_WIDTH, _WIDTH // 2, heads=2), _Gated("mean")

    def forward(self, x: Tensor, edges: Tensor | fanin.Graph, scale: float) -> Tensor:
        for conv in (self.gcn, self.sage, self.gat):
            x = conv(x, edges).tanh()
        return self.gated(x, edges, scale)


def _memory() -> tuple[int, int]:
    """Resident bytes, with Fanin's own caches as they are, and Python's allocations."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE, sys.getallocatedblocks()


def _graph_for(step: int, random: Random, loader: fanin.NeighborLoader) -> tuple[int, Tensor]:
    if step % 10 == 5:
        batch = next(iter(loader))
        return batch.num_nodes, batch.edge_index
    is_large = step % 100 == 0  # so that its buffers come from the pool
    rows = random.randint(_LARGEST * 9 // 10, _LARGEST) if is_large else random.randint(2, 300)
    return rows, edges_among(random, (rows, rows), random.randint(rows, 3 * rows))


def trial(random: Random, options: Namespace) -> Counter:
    torch.manual_seed(random.randrange(1 << 30))
    plain = _Model()
    model = fanin.accelerate(copy.deepcopy(plain))
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    data = Data(edge_index=edges_among(random, (500, 500), 5000), num_nodes=500)
    loader = fanin.NeighborLoader(data, [3, 3], batch_size=16, shuffle=True, num_workers=1)
    readings = []
    for step in range(options.steps):
        rows, edges = _graph_for(step, random, loader)
        x, scale = torch.randn(rows, _WIDTH), 1 + step / options.steps
        # Left to themselves, layers run unfused on the smallest of these graphs.
        with fanin.use_backend("llvm") if step % 3 else contextlib.nullcontext():
            out = model(x, fanin.Graph(edges, rows) if step % 2 else edges, scale)
        if step % 101 == 1:
            plain.load_state_dict(model.state_dict())
            torch.testing.assert_close(out, plain(x, edges, scale), atol=1e-3, rtol=1e-3)
        optimizer.zero_grad()
        (out - x).square().mean().backward()
        optimizer.step()
        if step + 1 in (options.steps // 5, options.steps):
            readings.append(_memory())
    growth, blocks = (after - before for before, after in zip(*readings, strict=True))
    assert growth <= _MOST_GROWTH, f"resident memory grew by {growth:,} bytes"
    assert blocks <= _MOST_BLOCKS_A_STEP * options.steps, f"Python holds {blocks:,} more blocks"
    return Counter({"steps": options.steps, "bytes of growth": growth, "Python blocks of growth": blocks})
