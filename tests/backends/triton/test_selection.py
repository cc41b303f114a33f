"""The choice for CUDA tensors, and `Graph.to`."""

import importlib.util

import pytest
import torch

import fanin
from fanin.backends import selection
from fanin.program.tracing import events

EDGE = torch.tensor([[0], [1]])


@pytest.fixture
def choose_for_cuda(monkeypatch):
    with events.recording() as record:
        fanin.aggregate(EDGE, torch.ones(2))

    def choose(capability):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        backend, reason = selection._choose.__wrapped__(record[0].program, torch.device("cuda"), None)
        return backend.name, reason

    return choose


def test_a_recent_gpu_gets_triton(choose_for_cuda):
    assert choose_for_cuda((8, 0)) == ("triton", None)


def test_an_old_gpu_gets_torch(choose_for_cuda):
    name, reason = choose_for_cuda((7, 5))
    assert name == "torch"
    assert "compute capability 8.0" in reason


def test_the_triton_of_an_older_torch_is_not_used(choose_for_cuda, monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.4.0")
    name, reason = choose_for_cuda((9, 0))
    assert name == "torch"
    assert "Triton 3.6" in reason


def test_without_triton(choose_for_cuda, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    name, reason = choose_for_cuda((9, 0))
    assert name == "torch"
    assert "Triton is not installed" in reason
    with pytest.raises(ModuleNotFoundError, match=r"fanin\[gpu\]"):
        selection.named.__wrapped__("triton")


def test_moving_a_graph(device):
    graph = fanin.Graph(EDGE, (3, 2))
    moved = graph.to(device)
    assert (moved.device.type, moved.sizes, moved.edge_index.tolist()) == (device.type, (3, 2), EDGE.tolist())
    assert moved.to(device) is moved
    with pytest.raises(ValueError, match="meta"):
        graph.to("meta")
