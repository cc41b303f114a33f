import pytest
import torch

from fanin.backends import selection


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
