import bisect
import importlib.util

import numpy as np
import pytest
import torch

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["test_*.py"]


@pytest.fixture
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def empty_cache_folder(tmp_path_factory):
    return str(tmp_path_factory.mktemp("triton"))


@pytest.fixture
def sources(monkeypatch, empty_cache_folder):
    """Gathers the kernels that a GPU would be given, and runs none: results hold whatever was in memory."""
    import fanin
    from fanin.backends.triton import Schedule, TritonBackend, launch, runtime

    found = []

    def record(source, device):
        if source not in found:
            found.append(source)
        return lambda *arguments: None

    monkeypatch.setenv("TRITON_CACHE_DIR", empty_cache_folder)
    monkeypatch.setattr(runtime, "runner", record)
    monkeypatch.setattr(launch, "_launch", launch._SweepLaunch)  # so that no other test meets these
    with fanin.use_backend(TritonBackend(Schedule())):
        yield found


@pytest.fixture
def bounds_checked(monkeypatch):
    """Makes the interpreter fail on an access outside the tensors whose addresses were taken."""
    from triton.runtime.interpreter import interpreter_builder as builder

    spans, data_ptr = [], torch.Tensor.data_ptr

    def noting(tensor):
        start = data_ptr(tensor)
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        # Holding the memory keeps its addresses from going to another tensor.
        storages.append(tensor.untyped_storage())
        bisect.insort(spans, (start, start + (last + 1) * tensor.itemsize * bool(tensor.numel())))
        return start

    def checking(access, mask_at):
        def checked(pointers, *others):
            addresses = pointers.data[others[mask_at].data.astype(bool)].astype(np.int64)
            starts, stops = np.array(spans).T
            reach = np.maximum.accumulate(stops)[np.searchsorted(starts, addresses, "right") - 1]
            assert ((starts[0] <= addresses) & (addresses < reach)).all(), "out of bounds"
            return access(pointers, *others)

        return checked

    storages = []
    monkeypatch.setattr(torch.Tensor, "data_ptr", noting)
    monkeypatch.setattr(builder, "create_masked_load", checking(builder.create_masked_load, 0))
    monkeypatch.setattr(builder, "create_masked_store", checking(builder.create_masked_store, 1))
