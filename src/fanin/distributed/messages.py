"""Rank 0's JSON and tensors for every rank. Torch's own `broadcast_object_list` would unpickle them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fanin.graph.exchange import Team


def broadcast_json(value: Any, team: Team | None = None, device: torch.device | str = "cpu") -> Any:
    """Rank 0's value, as JSON gives it back. `device` is one whose tensors the team can exchange."""
    team = team or Team()
    text = bytearray(json.dumps(None if team.rank else value).encode())
    length = int(team.broadcast(torch.tensor(len(text), device=device)))
    sent = torch.empty(length, dtype=torch.uint8) if team.rank else torch.frombuffer(text, dtype=torch.uint8)
    return json.loads(team.broadcast(sent.to(device)).cpu().numpy().tobytes())


def broadcast_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rank 0's tensors, on the CPU."""
    team, dtypes = Team(), {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    kinds = broadcast_json([[name, str(each.dtype), each.shape] for name, each in tensors.items()])
    return {
        name: team.broadcast(torch.empty(shape, dtype=dtypes[dtype]) if team.rank else tensors[name].cpu())
        for name, dtype, shape in kinds
    }
