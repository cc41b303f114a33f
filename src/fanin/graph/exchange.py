"""Moves rows between ranks along routes that both ends know, so that no ids travel."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass
class Traffic:
    """What this rank has sent, forward and backward."""

    supersteps: int = 0
    rows: int = 0
    bytes: int = 0


def _sendable(tensor: Tensor) -> Tensor:
    """The same memory. Gloo refuses some integer types, such as int16, even where it only copies."""
    return tensor if tensor.is_floating_point() else tensor.unsqueeze(-1).view(torch.uint8)


class Team:
    """The ranks of a process group: by default all of them, or this process alone if there is no group."""

    def __init__(self, group: Any = None) -> None:
        if group is None and dist.is_available() and dist.is_initialized():
            group = dist.group.WORLD
        self.group = group
        self.rank: int = 0 if group is None else group.rank()
        self.size: int = 1 if group is None else group.size()
        self.traffic = Traffic()
        self._agreed: set[str] = set()

    def reduced(self, tensor: Tensor, kind: str = "sum") -> Tensor:
        """The "sum", "max" or "min" over the ranks, outside autograd."""
        result = tensor.detach().clone(memory_format=torch.contiguous_format)
        if self.size > 1:
            dist.all_reduce(result, getattr(dist.ReduceOp, kind.upper()), self.group)
        return result

    def broadcast(self, tensor: Tensor, rank: int = 0) -> Tensor:
        """That rank's tensor. The others give one of the same shape."""
        result = tensor.detach().clone(memory_format=torch.contiguous_format)
        if self.size > 1 and result.numel():
            self.group.broadcast(_sendable(result), rank).wait()
        return result

    def swap(self, rows: Tensor, counts: list[int], arriving: list[int]) -> tuple[Tensor, Any]:
        """Starts sending `counts[r]` rows to each rank r. Gives the rows to come, and what to wait for."""
        if self.size == 1:
            return rows.clone(), None
        received = rows.new_empty(sum(arriving), *rows.shape[1:])
        return received, dist.all_to_all_single(
            _sendable(received), _sendable(rows.contiguous()), arriving, counts, self.group, async_op=True
        )

    def swapped(self, rows: Tensor, counts: list[int], arriving: list[int]) -> Tensor:
        received, work = self.swap(rows, counts, arriving)
        if work is not None:
            work.wait()
        return received

    def transposed(self, counts: Sequence[int], device: torch.device) -> list[int]:
        """Given a number for each rank, each rank's number for this one."""
        ones = [1] * self.size
        return self.swapped(torch.tensor(counts, dtype=torch.int64, device=device), ones, ones).tolist()

    def agree(self, what: str, device: torch.device) -> None:
        """Checks, the first time, that every rank says the same. Unequal messages would be misread."""
        if what not in self._agreed:
            digest = int.from_bytes(hashlib.blake2b(what.encode(), digest_size=7).digest(), "little")
            digests = self.transposed([digest] * self.size, device)
            if others := [rank for rank, other in enumerate(digests) if other != digest]:
                raise RuntimeError(
                    f"the ranks disagree: rank {self.rank} has {what}, and rank {others[0]} something else"
                )
            self._agreed.add(what)


class Route:
    """Which of this rank's rows go to each rank, and how many come from each."""

    def __init__(self, team: Team, rows: Tensor, counts: list[int], arriving: list[int]) -> None:
        self.team, self.rows, self.counts, self.arriving = team, rows, counts, arriving
        self._in_flight: list[Any] = []
        self._additions: list[tuple[Tensor, Tensor]] = []

    def send(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Starts one superstep. The results hold the other ranks' rows only after `wait`."""
        return self._start([x.index_select(0, self.rows) for x in tensors], self.counts, self.arriving, "out")

    def send_back(self, totals: Sequence[Tensor], shares: Sequence[Tensor]) -> None:
        """Starts the reverse superstep. `wait` adds each halo row's share to its owner's total, in place."""
        returned = self._start(shares, self.arriving, self.counts, "back")
        self._additions = [*zip(totals, returned, strict=True)]

    def wait(self) -> None:
        """Ends the superstep that is under way, if any."""
        additions, self._additions = self._additions, []
        while self._in_flight:
            self._in_flight.pop().wait()
        for total, rows in additions:
            # One rank's rows are distinct, so the order of the additions is fixed on a GPU too.
            for at, part in zip(self.rows.split(self.counts), rows.split(self.counts), strict=True):
                if len(at):
                    total.index_add_(0, at, part.contiguous())

    def copied(self, x: Tensor) -> Tensor:
        """The other ranks' rows of `x`, as part of setting up: it counts as no superstep."""
        return self.team.swapped(x[self.rows], self.counts, self.arriving)

    def fetch(self, x: Tensor) -> Tensor:
        """The other ranks' rows of `x`, with gradients."""
        return _Fetch.apply(self, x)

    def give_back(self, shares: Tensor, rows: int) -> Tensor:
        """The transpose of `fetch`."""
        return _GiveBack.apply(self, shares, rows)

    def _start(
        self, tensors: Sequence[Tensor], counts: list[int], arriving: list[int], direction: str
    ) -> list[Tensor]:
        self.wait()
        kinds = ", ".join(f"{x.dtype} {tuple(x.shape[1:])}" for x in tensors)
        self.team.agree(f"rows of {kinds} to send {direction}", self.rows.device)
        results: dict[int, Tensor] = {}
        for dtype in dict.fromkeys(x.dtype for x in tensors):
            alike = {i: x for i, x in enumerate(tensors) if x.dtype == dtype}
            columns = [x.reshape(len(x), x.shape[1:].numel()) for x in alike.values()]
            message = torch.cat(columns, 1) if len(columns) > 1 else columns[0]
            received, work = self.team.swap(message, counts, arriving)
            self._in_flight += [] if work is None else [work]
            self.team.traffic.bytes += message.nbytes
            parts = received.split([part.shape[1] for part in columns], 1)
            for (i, x), part in zip(alike.items(), parts, strict=True):
                results[i] = part.view(len(part), *x.shape[1:])
        self.team.traffic.supersteps += 1
        self.team.traffic.rows += sum(counts)
        return [results[i] for i in range(len(tensors))]


class _Fetch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, route: Route, x: Tensor) -> Tensor:
        ctx.route, ctx.rows = route, len(x)
        (rows,) = route.send([x])
        route.wait()
        return rows

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.route.give_back(gradient, ctx.rows)


class _GiveBack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, route: Route, shares: Tensor, rows: int) -> Tensor:
        ctx.route = route
        total = shares.new_zeros(rows, *shares.shape[1:])
        route.send_back([total], [shares])
        route.wait()
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        return None, ctx.route.fetch(gradient), None


class _SharedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, team: Team, x: Tensor) -> Tensor:
        ctx.team = team
        return team.reduced(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _SharedSum.apply(ctx.team, gradient)


def shared_sum(x: Tensor, group: Any = None) -> Tensor:
    """The sum of `x` over the ranks, for use inside a model: its gradient is summed over them too."""
    return _SharedSum.apply(Team(group), x)
