"""The options that put `fanin train` on several ranks. `ranks` acts on them."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanin.training.folder import RunFolder

# Spelled out, since the modules that define them load torch.
METHOD_OPTION: dict[str, Any] = {
    "type": str.lower,
    "choices": ("block", "metis", "hypergraph"),
    "help": "how the vertices are shared out (default: metis)",
}
_INDEX = "shards.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several ranks (DATA may also be a folder from `fanin partition`)")
    group.add_argument("--workers", type=count, metavar="N", help="start N here; not needed under torchrun")
    group.add_argument("--method", "--partition", **METHOD_OPTION)


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def is_under_torchrun() -> bool:
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_needed(arguments: argparse.Namespace, resumed: RunFolder | None) -> bool:
    return (arguments.workers or 1) > 1 or shards_of(arguments.data, resumed) is not None


def shards_of(data: str | None, resumed: RunFolder | None = None) -> Path | None:
    """The folder of shards that DATA is, or that a resumed run was trained on."""
    if data is None and resumed is not None and (stored := resumed.problem.source.get("shards")):
        return Path(stored)
    return Path(data) if data is not None and Path(data, _INDEX).is_file() else None
