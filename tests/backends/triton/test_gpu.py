"""What only a GPU can show."""

import pytest
import torch

import fanin
from fanin.program.tracing import events
from tests.backends.triton.layers import LAYERS, step
from tests.reference import random_edges

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
EDGES = torch.cat([random_edges(300, 300, 3000), random_edges(1, 300, 700), random_edges(300, 1, 700)], 1)
# RGCNConv compares its edge types with the last call's.
WITHOUT_SYNC = sorted(set(LAYERS) - {"RGCNConv"})


@pytest.fixture
def graph():
    return fanin.Graph(EDGES).to("cuda")


def test_the_device_chooses_triton(graph):
    with events.recording() as record:
        fanin.aggregate(graph, torch.ones(300, 4, device="cuda"))
    assert (record[0].backend, record[0].reason) == ("triton", None)


def test_rows_built_on_the_device_are_those_of_the_cpu(graph):
    for side in (0, 1):
        ours, theirs = graph._rows(side), fanin.Graph(EDGES)._rows(side)
        for name in ("pointers", "neighbors", "edge_ids"):
            assert torch.equal(getattr(ours, name).cpu(), getattr(theirs, name))


@pytest.mark.parametrize("name", sorted(set(LAYERS) - {"GATConv"}))  # its dropout is drawn on the device
def test_a_layer_agrees_with_the_cpu(graph, name):
    found, expected = (step(name, 64, g, torch.float64)() for g in (graph, graph.to("cpu")))
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("name", WITHOUT_SYNC)
def test_later_calls_wait_for_nothing_and_repeat_bit_for_bit(graph, name):
    run = step(name, 128, graph)
    torch.manual_seed(0)
    first = run()
    torch.manual_seed(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, first, second))


def test_the_current_stream_is_used(graph):
    x = torch.zeros(300, 64, device="cuda")
    fanin.aggregate(graph, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        out = fanin.aggregate(graph, x.fill_(1))
    torch.cuda.synchronize()
    assert torch.equal(out[:, 0].long(), graph.in_degree)


@pytest.mark.parametrize("name", ["GCNConv", "GATv2Conv"])
def test_a_step_can_be_captured(graph, name):
    stream, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run = step(name, 128, graph)
        expected = [tensor.detach() for tensor in run()]
    with torch.cuda.graph(captured, stream=stream):
        found = [tensor.detach() for tensor in run()]
    for tensor in found:
        tensor.fill_(torch.nan)
    captured.replay()
    torch.testing.assert_close(found, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_device_that_is_not_the_current_one():
    graph = fanin.Graph(EDGES).to("cuda:1")
    assert torch.equal(fanin.aggregate(graph, torch.ones(300, device="cuda:1")).long(), graph.in_degree)
    assert torch.cuda.current_device() == 0
