import pytest
import torch

from fanin import compiler
from fanin.backends import selection
from fanin.backends.llvm import tuning


@pytest.fixture
def use_instance(monkeypatch):
    """Makes a given object the `llvm` back end."""
    named = selection.named

    def use(backend):
        monkeypatch.setattr(selection, "named", lambda name: backend if name == "llvm" else named(name))
        selection._choose.cache_clear()

    yield use
    selection._choose.cache_clear()


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def as_if_large(monkeypatch):
    """Gives small graphs the kernels of large ones."""
    monkeypatch.setattr(tuning, "MANY_EDGES", 0)
    monkeypatch.setattr(tuning, "MANY_ROWS", 16)
    monkeypatch.setattr(compiler, "_MANY_EDGES", 0)
