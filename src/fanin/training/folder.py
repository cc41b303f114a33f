"""A run's folder: its settings, problem, checkpoint, metrics and learning curves."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from fanin.atomic import is_versioned, reading_json, write_json
from fanin.training.checkpoints import INDEX, checkpoint_files, load_checkpoint, remove
from fanin.training.problem import PROBLEM_FILE, Problem
from fanin.training.records import Checkpoint
from fanin.training.settings import Settings

SETTINGS_FILE, METRICS_FILE, CURVES_FILE = "settings.json", "metrics.json", "curves.png"
_LOCK, _REPLACED = ".lock", ".replaced"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    is_numbered: bool = False

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "RunFolder":
        folder = RunFolder(Path(path))
        if not folder.path.exists():
            raise FileNotFoundError(f"{path} does not exist; expected a run's folder, from `fanin train`")
        if not folder.holds_run:
            raise ValueError(f"{path} is not a run's folder: it has no {SETTINGS_FILE} and {PROBLEM_FILE}")
        return folder

    @staticmethod
    def numbered(parent: Path, name: str) -> "RunFolder":
        """A new folder, `name`-1 or a later one, which no other process can also be given."""
        parent.mkdir(parents=True, exist_ok=True)
        ends = [path.name.rpartition("-")[2] for path in parent.iterdir() if path.name.startswith(f"{name}-")]
        numbers = itertools.count(max((int(end) for end in ends if end.isdecimal()), default=0) + 1)
        while True:
            with contextlib.suppress(FileExistsError):
                (path := parent / f"{name}-{next(numbers)}").mkdir()
                return RunFolder(path, is_numbered=True)

    @property
    def holds_run(self) -> bool:
        return is_versioned(self.path / SETTINGS_FILE) and (self.path / PROBLEM_FILE).is_file()

    @cached_property
    def problem(self) -> Problem:
        return Problem.load(self.path)

    @property
    def settings(self) -> Settings:
        with reading_json(self.path / SETTINGS_FILE) as stored:
            return Settings(**{name: _frozen(value) for name, value in stored.items()})

    def checkpoint(self) -> Checkpoint:
        if (checkpoint := load_checkpoint(self.path)) is None:
            raise FileNotFoundError(f"{self.path} has no checkpoint: its first epoch was never finished")
        return checkpoint

    def check_free(self, overwrite: bool = False) -> None:
        """Raises unless a new run may start here. Only a run's files are ever overwritten."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, and a run needs a folder")
        if self.holds_run and not overwrite:
            raise FileExistsError(
                f"{self.path} already holds a run; add --resume to go on with it or --overwrite to replace "
                "it, or choose another --out"
            )
        if not self.holds_run and (files := self._files()):
            raise FileExistsError(f"{files[0]} is in the way, and is not part of a run; choose another --out")

    @contextlib.contextmanager
    def starting(self, problem: Problem, settings: Settings, overwrite: bool = False) -> Iterator[None]:
        """Holds the folder for a new run. If that ends before its first checkpoint, all is as it was."""
        self.check_free(overwrite)
        is_new = self.is_numbered or not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            self.check_free(overwrite)
            vars(self).pop("problem", None)
            aside = self.path / _REPLACED
            shutil.rmtree(aside, ignore_errors=True)  # a kill leaves it
            for path in self._files():
                aside.mkdir(exist_ok=True)
                path.replace(aside / path.name)
            try:
                problem.save(self.path)
                write_json(self.path / SETTINGS_FILE, asdict(settings), indent=2)
                yield
            finally:
                if not (self.path / INDEX).exists():
                    self._undo(is_new)
                shutil.rmtree(aside, ignore_errors=True)

    @contextlib.contextmanager
    def resuming(self, settings: Settings) -> Iterator[None]:
        """Holds the folder for more epochs, which the metrics of an earlier end will not describe."""
        with self._locked():
            write_json(self.path / SETTINGS_FILE, asdict(settings), indent=2)
            for name in (METRICS_FILE, CURVES_FILE):
                (self.path / name).unlink(missing_ok=True)
            yield

    def finish(self, metrics: dict[str, Any]) -> None:
        """Writes the metrics, and draws the curves up to the checkpoint."""
        from fanin.training.curves import draw_curves

        write_json(self.path / METRICS_FILE, metrics, indent=2)
        checkpoint = self.checkpoint()
        draw_curves(checkpoint.history, checkpoint.best, self.path / CURVES_FILE)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The system releases the lock when its process dies."""
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise BlockingIOError(f"another process is training in {self.path}") from None
        with held:
            yield

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return []
        others = (self.path / name for name in (METRICS_FILE, CURVES_FILE, SETTINGS_FILE, PROBLEM_FILE))
        return [*checkpoint_files(self.path), *(path for path in others if path.exists())]

    def _undo(self, is_new: bool) -> None:
        for path in self._files():
            remove(path)
        for path in self.path.glob(f"{_REPLACED}/*"):
            path.replace(self.path / path.name)
        if is_new:
            with contextlib.suppress(OSError):
                (self.path / _LOCK).unlink()
                self.path.rmdir()


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
