"""Rounds of GIST: rank 0 keeps the model, hands out sub-models, and merges what comes back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from fanin.distributed.gist.splitting import Block, Split
from fanin.graph.exchange import Team
from fanin.sampling.loading import at_least

_WIDEST_AT_FULL_RATE = 256


@dataclasses.dataclass(frozen=True)
class Turn:
    """One sub-model in one round. `model` is in training mode, on the device of the `Rounds`."""

    round: int
    index: int
    model: nn.Module
    blocks: dict[str, Block]

    def parameter_groups(self, lr: float, weight_decay: float = 0.0) -> list[dict[str, Any]]:
        """For Adam, from the rate and decay that suit the whole model at an ordinary width.

        A block with 1/k of a parameter's weights learns √k times as fast. Its decay is that of the weights
        that it stands for. Adam moves each weight by about the rate, and so a sum by that times its length:
        past a hidden width of 256 the rate falls in proportion.
        """
        groups = []
        for name, parameter in self.model.named_parameters():
            block = self.blocks[name]
            rate = lr / math.sqrt(block.share)
            if parameter.dim() == 2 and not name.startswith("convs.0."):
                rate *= min(_WIDEST_AT_FULL_RATE / (block.shape[1] * block.scale), 1)
            groups.append({"params": [parameter], "lr": rate, "weight_decay": weight_decay / block.scale**2})
        return groups


class Rounds:
    """Trains `model` as `count` sub-models, which the ranks of a process group share out if there is one.

    Every rank makes one and calls `run`. Only rank 0's model is read or changed: the others may give one on
    the meta device. The result does not depend on the number of ranks.

    Args:
        seed: fixes each round's split, and torch's generator in each turn.
        widths: as for `Split`.
        device: where this rank trains. The model stays where it is.
    """

    def __init__(
        self,
        model: nn.Module,
        count: int,
        *,
        seed: int = 0,
        widths: Iterable[int] | None = None,
        device: torch.device | str = "cpu",
        group: Any = None,
    ) -> None:
        self.model, self.count, self.seed = model, count, at_least(0, "seed", seed)
        self.widths = tuple(Split(model, count, widths=widths).units)
        self.device, self._team = torch.device(device), Team(group)
        self.bytes_sent = 0
        """Of the blocks that have travelled between any two ranks. Every rank has the same count."""
        if self._team.rank == 0 and any(parameter.is_meta for parameter in model.parameters()):
            raise ValueError("rank 0's model is on the meta device; give it weights with `allocate`")
        sizes = [(tuple(parameter.shape), parameter.dtype) for parameter in model.parameters()]
        plan = f"{count} sub-models along widths {self.widths} of {sizes}, with seed {seed}"
        self._team.agree(plan, torch.device("cpu"))

    def run(self, number: int, train: Callable[[Turn], float]) -> float:
        """Round `number`: calls `train` for each of this rank's sub-models, and returns the mean of all."""
        split = Split(self.model, self.count, seed=(self.seed, number), widths=self.widths)
        # Each sub-model's loss, and then the bytes sent. Adding the other ranks' zeros rounds nothing.
        tally = torch.zeros(self.count + 1, dtype=torch.float64)

        def trained(index: int, sub_model: nn.Module) -> nn.Module:
            tally[index] = self._train(Turn(number, index, sub_model, split.blocks(index)), train)
            return sub_model

        def send(sub_model: nn.Module, rank: int) -> None:
            for parameter in sub_model.parameters():
                self._team.group.send([parameter.detach()], rank, 0).wait()
                tally[-1] += parameter.nbytes

        def received(index: int, rank: int) -> nn.Module:
            sub_model = split.empty(index)
            for parameter in sub_model.parameters():
                self._team.group.recv([parameter.detach()], rank, 0).wait()
            return sub_model

        def in_order() -> Iterator[nn.Module]:
            for first in range(0, self.count, self._team.size):
                others = range(first + 1, min(first + self._team.size, self.count))
                for index in others:
                    send(split.take(index), index - first)
                yield trained(first, split.take(first))
                for index in others:
                    yield received(index, index - first)

        if self._team.rank == 0:
            split.merge(in_order())
        else:
            for index in range(self._team.rank, self.count, self._team.size):
                send(trained(index, received(index, 0)), 0)
        *losses, sent = self._team.reduced(tally).tolist()
        self.bytes_sent += int(sent)
        return sum(losses) / self.count

    def _train(self, turn: Turn, train: Callable[[Turn], float]) -> float:
        turn.model.to(self.device).train()
        key = np.random.SeedSequence(self.seed, spawn_key=(turn.round, turn.index))
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(int(key.generate_state(1)[0]))
            loss = float(train(turn))
        turn.model.zero_grad()
        turn.model.cpu()
        return loss
