"""The options of `fanin train` for GIST, and a run with them."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Any

from fanin.training.settings import Settings

if TYPE_CHECKING:
    from fanin.training.loop import Run
    from fanin.training.problem import Problem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("wide models (GIST; it changes what is learned)").add_argument
    add(
        "--gist", type=int, metavar="M", help="split the hidden widths among M sub-models, anew in each round"
    )
    meaning = f"steps that a sub-model takes in a round (default: {Settings.local_steps})"
    add("--local-steps", type=int, metavar="Z", help=meaning)
    meaning = (
        "the widths to split, where 0 is the input and 1 the first hidden one (default: all hidden ones)"
    )
    add("--gist-widths", type=_widths, metavar="N,N", help=meaning)


def _widths(text: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,;/\[\]()]+", text)
    if not words or not all(re.fullmatch(r"[dD]?\d+", word) for word in words):
        raise argparse.ArgumentTypeError(f"expected the numbers of widths, as in 1,2, got {text!r}")
    return tuple(sorted({int(word.lstrip("dD")) for word in words}))


def check(given: dict[str, Any], problem: Problem, settings: Settings) -> None:
    """Before a folder is made or a rank is started."""
    if settings.gist is not None:
        from fanin.training.gist import model_without_weights

        model_without_weights(problem, settings)
    for name in ("local_steps", "gist_widths"):
        if name in given and settings.gist is None:
            raise ValueError(f"--{name.replace('_', '-')} needs --gist, the number of sub-models")


def report(settings: Settings, run: Run) -> dict[str, Any]:
    """What GIST adds to the result."""
    if settings.gist is None:
        return {}
    from fanin.training.gist import GistRun

    assert isinstance(run, GistRun)
    note = f"{settings.gist} sub-models, {run.rounds:,} rounds of {settings.local_steps} steps"
    if run.bytes_sent:
        note += f"; the ranks sent {run.bytes_sent / 2**20:,.1f} MiB"
    return {"rounds": run.rounds, "bytes_sent": run.bytes_sent, "notes": {"GIST": note}}
