import contextlib
import os
import shutil

import pytest
import torch

from fanin.training.checkpoints import load_checkpoint, save_checkpoint
from fanin.training.records import Checkpoint, Epoch, Score


def checkpoint(last, best, size=4):
    """Every tensor holds the number of its epoch."""
    history = [Epoch(number, 0.1, Score(1 / 3, 0.5, {"accuracy": 0.5})) for number in range(1, last + 1)]
    weights, best_weights, state = (
        {"w": torch.full((size,), float(number))} for number in (last, best, last)
    )
    return Checkpoint(history, history[best - 1], 1.0, weights, best_weights, state)


def numbers_in(folder):
    saved = load_checkpoint(folder)
    last, best = saved.history[-1].number, saved.best.number
    assert saved.history == checkpoint(last, best).history
    held = [
        tensors["w"].unique().tolist() for tensors in (saved.weights, saved.best_weights, saved.optimizer)
    ]
    assert held == [[last], [best], [last]]
    return last, best


def test_only_the_files_in_use_stay(tmp_path):
    assert load_checkpoint(tmp_path) is None
    (tmp_path / "notes.txt").write_text("mine")
    for last, best in [(1, 1), (3, 2), (4, 2)]:
        save_checkpoint(tmp_path, checkpoint(last, best))
        assert numbers_in(tmp_path) == (last, best)
    tensors = [f"{name}.safetensors" for name in ("optimizer-4", "weights-2", "weights-4")]
    assert sorted(os.listdir(tmp_path)) == ["checkpoint.json", "notes.txt", *tensors]


def test_a_kill_at_any_step_leaves_a_whole_checkpoint(tmp_path, monkeypatch):
    (folder := tmp_path / "run").mkdir()
    save_checkpoint(folder, checkpoint(1, 1))
    moments = []

    def copying_first(step):
        def call(*arguments, **options):
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
            return step(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        save_checkpoint(folder, checkpoint(3, 2))
    assert {numbers_in(moment) for moment in moments} == {(1, 1), (3, 2)}
    for moment in moments:
        save_checkpoint(moment, checkpoint(4, 4))
        assert len(os.listdir(moment)) == 3


@contextlib.contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("failing", "last", "size"), [("weights-2", 2, 5000), ("checkpoint.json", 200, 4)])
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, failing, last, size):
    save_checkpoint(tmp_path, checkpoint(1, 1))
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(OSError, match=f"cannot write .*{failing}"), files_of_at_most(4096):
        save_checkpoint(tmp_path, checkpoint(last, last, size))
    assert numbers_in(tmp_path) == (1, 1) and sorted(os.listdir(tmp_path)) == before


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("weights-1.safetensors", lambda data: data[:-3], "weights-1.safetensors is damaged"),
        ("checkpoint.json", lambda data: data[:40], "checkpoint.json is damaged"),
        (
            "checkpoint.json",
            lambda data: data.replace(b'"weights-1', b'"../weights-1'),
            "not a name for tensors",
        ),
        ("checkpoint.json", lambda data: data.replace(b'format": 1', b'format": 2'), "has format version 2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, file, change, message):
    save_checkpoint(tmp_path, checkpoint(1, 1))
    (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load_checkpoint(tmp_path)
