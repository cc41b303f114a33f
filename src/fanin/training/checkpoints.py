"""Checkpoints: files of tensors that never change, and one JSON file that says which of them count.

Only replacing that file changes the checkpoint, so a kill or a full disk leaves the last one.
"""

import contextlib
import dataclasses
import math
import re
import shutil
import time
from dataclasses import asdict
from pathlib import Path

from fanin.atomic import read_tensors, reading_json, write_json, write_tensors
from fanin.training.records import Checkpoint, Epoch, Tensors

INDEX = "checkpoint.json"
_TENSOR_FILE = re.compile(r"(weights|optimizer)-\d+\.safetensors")
_SECONDS_BETWEEN_SAVES = 1.0


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """The weights of an epoch are written once, however long they stay the best."""
    last, best = checkpoint.history[-1].number, checkpoint.best.number
    files = {
        "weights": f"weights-{last}.safetensors",
        "best_weights": f"weights-{best}.safetensors",
        "optimizer": f"optimizer-{last}.safetensors",
    }
    written = _remove_leftovers(folder)
    try:
        for part, name in files.items():
            if name not in written:
                write_tensors(folder / name, getattr(checkpoint, part))
                written.add(name)
        history = [asdict(epoch) for epoch in checkpoint.history]
        index = {"files": files, "best_epoch": best, "seconds": checkpoint.seconds, "history": history}
        write_json(folder / INDEX, index)
    finally:
        _remove_leftovers(folder)


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The folder's checkpoint, if it has one. Its tensors are mapped, not read."""
    if not (folder / INDEX).exists():
        return None
    with reading_json(folder / INDEX) as index:
        history = [Epoch.from_dict(epoch) for epoch in index["history"]]
        best = {epoch.number: epoch for epoch in history}[index["best_epoch"]]
        names = [index["files"][part] for part in ("weights", "best_weights", "optimizer")]
        if wrong := [name for name in names if not _TENSOR_FILE.fullmatch(name)]:
            raise ValueError(f"{wrong[0]!r} is not a name for tensors")
        seconds = float(index["seconds"])
    return Checkpoint(history, best, seconds, *(read_tensors(folder / name) for name in names))


def checkpoint_files(folder: Path) -> list[Path]:
    """The index first, then tensors and what a kill has left of unfinished ones."""
    return [*folder.glob(INDEX), *(path for path in folder.iterdir() if _is_ours(path.name))]


def _is_ours(name: str) -> bool:
    return bool(_TENSOR_FILE.fullmatch(re.sub(r"^\.(.*)\.part$", r"\1", name)))


def _remove_leftovers(folder: Path) -> set[str]:
    """Returns the names of the files that stay."""
    current: set[str] = set()
    if (folder / INDEX).exists():
        with reading_json(folder / INDEX) as index:
            current = set(index["files"].values())
    for path in checkpoint_files(folder):
        if path.name != INDEX and path.name not in current:
            remove(path)
    return current


def remove(path: Path) -> None:
    with contextlib.suppress(PermissionError):  # Windows keeps a mapped file; a later save removes it
        shutil.rmtree(path) if path.is_dir() else path.unlink()


class Keeper:
    """Holds a run's latest checkpoint, and saves it in `folder` if there is one.

    Saving can take longer than an epoch. So quick epochs are copied in memory, and saved every second and at
    `flush`. Slow ones go straight to the disk, and even their best weights are then held only as a mapping.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._saved_at = folder, -math.inf
        self._unsaved: Checkpoint | None = None

    def keep(self, live: Checkpoint) -> Tensors:
        """Takes a checkpoint whose tensors are about to change, and returns best weights that will not."""
        if self._folder is not None and time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self._unsaved = live
            self.flush()
            return read_tensors(self._folder / f"weights-{live.best.number}.safetensors")
        is_best = live.best_weights is live.weights
        if self._folder is None:
            return _copied(live.weights) if is_best else live.best_weights
        weights = _copied(live.weights)
        best_weights = weights if is_best else live.best_weights
        self._unsaved = dataclasses.replace(
            live, weights=weights, best_weights=best_weights, optimizer=_copied(live.optimizer)
        )
        return best_weights

    def flush(self) -> None:
        if self._folder is not None and self._unsaved is not None:
            save_checkpoint(self._folder, self._unsaved)
            self._unsaved, self._saved_at = None, time.monotonic()


def _copied(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}
