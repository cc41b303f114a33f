"""Puts a kernel's buffers against pages that may not be touched, and fills new ones with NaN."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.graph.rows import Rows
from fanin.native import memory
from tests.backends.llvm.test_bounds import guarded


class Guards:
    def __init__(self, at_end: bool) -> None:
        self.at_end = at_end

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return guarded(tuple(shape), dtype, self.at_end)

    def copy(self, tensor: Tensor, is_spaced: bool = False) -> Tensor:
        """If `is_spaced`, other data lies between its rows."""
        if is_spaced and tensor.dim():
            wider = self.empty((len(tensor), 2, *tensor.shape[1:]), tensor.dtype)
            return wider[:, int(self.at_end)].copy_(tensor.detach()).detach()
        return self.empty(tensor.shape, tensor.dtype).copy_(tensor.detach())

    def move(self, value: Any, depth: int = 3) -> Any:
        """Moves the tensors within a value, in place."""
        if isinstance(value, Tensor):
            value.set_(self.copy(value))
        elif isinstance(value, Rows):
            self.move((value.pointers, value.hubs))  # the rest come from `memory.empty`
        elif depth and not isinstance(value, Graph):
            for part in value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values():
                self.move(part, depth - 1)
        return value

    @contextmanager
    def in_force(self) -> Iterator[None]:
        derived = Graph.derived

        def derived_and_moved(graph: Graph, key: Hashable, build: Callable[[], Any]) -> Any:
            return derived(graph, key, lambda: self.move(build()))

        with (
            mock.patch.object(memory, "empty", self.empty),
            mock.patch.object(memory, "scratch", lambda size: self.empty((size,), torch.uint8)),
            mock.patch.object(Graph, "derived", derived_and_moved),
        ):
            yield
