"""Which folder a run goes to, or goes on from."""

from __future__ import annotations

import argparse
import logging
import os
import re
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanin.training.settings import Settings

if TYPE_CHECKING:
    from fanin.training.folder import RunFolder

_RUNS = Path("runs")
_MAY_CHANGE = ("epochs", "patience", "device")
_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the run's folder")
    group.add_argument(
        "--out", type=Path, metavar="RUN", help="where to save (default: runs/NAME-1, -2, ...)"
    )
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--resume",
        nargs="?",
        const="",
        metavar="RUN",
        help="go on with a run: this one, that of --out, or the latest in runs/",
    )
    either.add_argument("--overwrite", action="store_true", help="replace the run in --out")


def to_resume(arguments: argparse.Namespace) -> RunFolder | None:
    """The run that `--resume` means. Afterwards `arguments.data` is the data, if that was given."""
    if arguments.resume is None and not (arguments.out and arguments.out.exists()):
        return None
    from fanin.training.folder import RunFolder

    if arguments.resume is None:
        RunFolder(arguments.out).check_free(arguments.overwrite)  # before the data is read
        return None
    named = Path(arguments.resume) if arguments.resume else None
    if named and not arguments.data and named.exists() and not RunFolder(named).holds_run:
        arguments.data, named = arguments.resume, None  # as in `--resume DATA --out RUN`
    elif not named and arguments.data and RunFolder(Path(arguments.data)).holds_run and not arguments.out:
        arguments.data, named = None, Path(arguments.data)
    if named and arguments.out and named.resolve() != arguments.out.resolve():
        raise ValueError(
            f"a run goes on in its own folder, but --resume is {named} and --out {arguments.out}"
        )
    if path := named or arguments.out:
        return RunFolder.open(path)
    pattern = f"{re.escape(_name(arguments.data)) if arguments.data else '.*'}-\\d+"
    runs = [RunFolder(path) for path in _RUNS.glob("*") if re.fullmatch(pattern, path.name)]
    if not (runs := [run for run in runs if run.holds_run]):
        raise FileNotFoundError(f"{_RUNS} has no run to resume; name one, as in --resume RUN")
    return max(runs, key=lambda run: run.path.stat().st_mtime_ns)


def resumed_settings(run: RunFolder, given: dict[str, Any]) -> Settings:
    settings = run.settings
    for name, value in given.items():
        if name not in _MAY_CHANGE and value != (stored := getattr(settings, name)):
            raise ValueError(f"{run.path} was started with {name} {stored}, so it cannot go on with {value}")
    if given.get("epochs", settings.epochs) != settings.epochs:
        settings = replace(settings, patience=None)
    return replace(settings, **given)


def new_folder(data: str) -> RunFolder:
    """For a run that was given no `--out`."""
    from fanin.training.folder import RunFolder

    try:
        return RunFolder.numbered(_RUNS, _name(data))
    except OSError as error:
        path = Path(tempfile.mkdtemp(prefix=f"fanin-{_name(data)}-"))
        _log.warning("cannot write in %s (%s), so the run is saved in %s", _RUNS, error.strerror, path)
        return RunFolder(path)


def advice(folder: Path) -> str:
    return f"go on with: fanin train --resume {shlex.quote(str(folder))}"


def _name(data: str) -> str:
    # KONECT's files are called out.NAME.
    return Path(os.path.abspath(data)).name.removeprefix("out.").partition(".")[0] or "run"
