"""What `Graph.optimize` adds to a graph: an order to visit its rows in, and their sums in compressed form."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.lazy import lazy

MOST_SLOTS = (1 << 15) - 1
ORDERS = ("auto", "ids", "communities", "metis")
COMPRESSIONS = ("auto", "none", "sums", "tree")


@dataclass(frozen=True, eq=False)
class Blocks:
    """One side's neighbour sums, as blocks of lines that one thread runs in order. Hubs are left out.

    A line adds some neighbours and some slots. Its result is a row's sum, or goes to a slot for later lines
    of the same block.
    """

    # For each block, and for the end: the first line, the first source and the first slot.
    starts: Tensor
    # For each line: its vertex or ~slot, and its numbers of sources and of slots, as unsigned 16 bits.
    targets: Tensor
    counts: Tensor
    # Neighbours to add. In a tree, ~neighbour is subtracted.
    sources: Tensor
    slots: Tensor

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        return self.starts, self.targets, self.counts, self.sources, self.slots

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def entries(self) -> int:
        return len(self.sources) + len(self.slots)

    @lazy
    def partial_sums(self) -> int:
        return int((self.targets < 0).sum())

    @property
    def rows(self) -> int:
        return len(self.targets) - self.partial_sums

    @lazy
    def most_slots(self) -> int:
        return max(-int(self.targets.min()), 0)

    @lazy
    def typical_slots(self) -> int:
        """About how many slots are in use when one is read."""
        return 2 * int(self.slots.sum(dtype=torch.int64)) // max(len(self.slots), 1)

    @lazy
    def subtracts(self) -> bool:
        return bool((self.sources < 0).any())

    def entry_counts(self) -> np.ndarray:
        return self.counts.numpy().view(np.uint16).astype(np.int64)

    def relabeled(self, new_id: Tensor) -> Blocks:
        is_added = self.sources >= 0
        targets = torch.where(self.targets < 0, self.targets, new_id[self.targets.clamp(min=0)])
        sources = new_id[torch.where(is_added, self.sources, ~self.sources)]
        return Blocks(self.starts, targets, self.counts, torch.where(is_added, sources, ~sources), self.slots)


class Options(NamedTuple):
    """The arguments of `Graph.optimize`."""

    order: str
    compression: str
    alpha: int

    def checked(self) -> Options:
        for name, given, known in (
            ("order", self.order, ORDERS),
            ("compression", self.compression, COMPRESSIONS),
        ):
            if given not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {given!r}")
        if not isinstance(self.alpha, Integral) or not 0 <= self.alpha < 1 << 31:
            raise ValueError(f"alpha must be a whole number of entries, at least 0, not {self.alpha!r}")
        return self._replace(alpha=int(self.alpha))


@dataclass(frozen=True, eq=False)
class Layout:
    """Pairs are (sources, destinations). Its arrays are on the CPU, wherever the graph is."""

    options: Options
    # The method behind `orders`, or "ids" if there are none.
    order: str
    orders: tuple[Tensor, Tensor] | None
    blocks: tuple[Blocks | None, Blocks | None]

    def summary(self, num_edges: int) -> str:
        blocks = self.blocks[1] or self.blocks[0]
        form = "none" if blocks is None else "tree" if self.options.compression == "tree" else "sums"
        gain = "" if blocks is None else f" ({num_edges / max(blocks.entries, 1):.1f}× fewer reads)"
        return f"order={self.order}, compression={form}{gain}"

    def reversed(self) -> Layout:
        return Layout(self.options, self.order, self.orders and self.orders[::-1], self.blocks[::-1])

    def relabeled(self, new_id: Tensor) -> Layout:
        """For the square graph whose ids are the places in this order."""
        new = {blocks: blocks and blocks.relabeled(new_id) for blocks in set(self.blocks)}
        return Layout(self.options, "ids", None, (new[self.blocks[0]], new[self.blocks[1]]))
