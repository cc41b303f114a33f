import json
import os
import struct
import zlib
from pathlib import Path

import pytest
import torch

import fanin
from fanin.graph import files
from tests.communities import awkward_edges, near_cliques, with_hubs


@pytest.fixture(scope="module")
def graph():
    return fanin.Graph(awkward_edges(), 70).optimize(order="communities", compression="sums")


@pytest.fixture
def path(tmp_path, graph):
    graph.save(tmp_path / "graph.fanin")
    return tmp_path / "graph.fanin"


def resealed(data):
    return data[:12] + struct.pack("<I", zlib.crc32(data[16:])) + data[16:]


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize(
    ("edges", "sizes", "options"),
    [
        (awkward_edges(), 70, None),
        (torch.empty(2, 0, dtype=torch.int64), 0, None),
        (torch.tensor([[0], [1 << 31]]), (1, (1 << 31) + 1), None),
        (awkward_edges(), 70, {"order": "communities", "compression": "none"}),
        (with_hubs(awkward_edges()), (80, 70), {"order": "communities", "compression": "tree"}),
        (near_cliques(3, 20, keep=1), 60, {"order": "ids", "compression": "sums"}),
    ],
)
def test_a_graph_comes_back_as_it_was(tmp_path, monkeypatch, edges, sizes, options, mmap):
    monkeypatch.setattr(files, "_SMALLEST_MAPPED", 0)
    graph = fanin.Graph(edges, sizes)
    graph = graph.optimize(**options) if options else graph
    graph.save(str(tmp_path / "graph"))
    loaded = fanin.Graph.load(tmp_path / "graph", mmap=mmap)
    assert repr(loaded) == repr(graph)
    assert torch.equal(loaded.edge_index, edges)
    assert os.listdir(tmp_path) == ["graph"]
    if options:
        x = torch.randn(graph.num_sources, 3, generator=torch.Generator().manual_seed(0))
        assert torch.equal(fanin.aggregate(loaded, x), fanin.aggregate(graph, x))
        assert loaded.optimize(**options) is loaded


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="reads Linux's list of mappings")
def test_the_file_is_mapped_and_may_be_replaced(path, graph, monkeypatch):
    monkeypatch.setattr(files, "_SMALLEST_MAPPED", 0)
    loaded = fanin.Graph.load(path)
    with open("/proc/self/maps") as lines:
        (line,) = (line for line in lines if str(path) in line)
    start, stop = (int(address, 16) for address in line.split()[0].split("-"))
    assert start <= loaded._ends.data_ptr() < stop
    fanin.Graph(torch.tensor([[0], [1]])).save(path)
    assert torch.equal(fanin.aggregate(loaded, torch.ones(70)), graph.in_degree.float())


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="reads Linux's list of open files")
def test_many_small_graphs_keep_no_files_open(path):
    before = len(os.listdir("/proc/self/fd"))
    graphs = [fanin.Graph.load(path) for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) < before + len(graphs)


def test_a_save_that_cannot_start_names_the_given_path(path, graph):
    with pytest.raises(OSError, match=r"inside\.fanin"):
        graph.save(path / "inside.fanin")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*graph\.fanin"):
        fanin.Graph(torch.tensor([[0], [1]])).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


def test_truncation(path):
    data = path.read_bytes()
    for length in (1, 8, 31, 32, 100, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"graph\.fanin is truncated"):
            fanin.Graph.load(path)


def test_any_altered_byte(path):
    data = path.read_bytes()
    for at in (*range(40), *range(40, len(data), 97), len(data)):
        path.write_bytes(data[:at] + bytes([sum(data[at : at + 1]) ^ 4]) + data[at + 1 :])
        with pytest.raises(ValueError, match=r"damaged|truncated|format version|not a graph"):
            fanin.Graph.load(path)


@pytest.mark.parametrize("contents", [b"", b"source,target\n0,1\n" * 9])
def test_other_files(path, contents):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=r"not a graph written by Graph\.save"):
        fanin.Graph.load(path)


def test_a_later_version(path):
    data = path.read_bytes()
    path.write_bytes(data[:8] + struct.pack("<I", files.VERSION + 1) + data[12:])
    with pytest.raises(ValueError, match=f"version {files.VERSION + 1}, but this Fanin reads version"):
        fanin.Graph.load(path)


@pytest.mark.parametrize("change", [1, -1, 200, -40_000, 1 << 30])
def test_wrong_arrays_under_a_right_checksum(path, graph, monkeypatch, change):
    header, tensors = files.taken_apart(graph)
    for name, tensor in tensors.items():
        for at in (0, tensor.numel() // 2, -1):
            altered = tensor.clone()
            altered.view(-1)[at] += torch.tensor(change).to(tensor.dtype) or 1
            monkeypatch.setattr(files, "taken_apart", lambda _, new={name: altered}: (header, tensors | new))
            graph.save(path)
            with pytest.raises(ValueError, match="not a valid graph"):
                fanin.Graph.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"sizes": [70, 70]', b'"sizes": [70, 60]'),
        (b'"sizes": [70, 70]', b'"sizes": "70, 70"'),
        (b'"sizes": [70, 70]', b'"sizes":[null,70]'),
        (b'"edges", "<i4"', b'"edges", "<f4"'),
        (b'"edges", "<i4"', b'"edges", "<i2"'),
        (b'"edges", "<i4"', b'"edges", "<i8"'),
        (b'"edges"', b'"other"'),
        (b'"sums"', b'"what"'),
        (b'{"sizes"', b'["sizes"'),
    ],
)
def test_a_wrong_header_under_a_right_checksum(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(resealed(data.replace(old, new, 1)))
    with pytest.raises(ValueError, match="not a valid graph"):
        fanin.Graph.load(path)


def test_the_documented_format(path):
    data = path.read_bytes()
    magic, version, _, length, header_length = struct.unpack_from("<8sIIQQ", data)
    assert (magic, version, length, resealed(data)) == (b"\x89FANIN\r\n", 1, len(data), data)
    edges = awkward_edges()
    assert json.loads(data[32 : 32 + header_length])["arrays"][0] == ["edges", "<i4", list(edges.shape)]
    assert data[(32 + header_length + 63) // 64 * 64 :].startswith(edges.int().numpy().tobytes())


@pytest.mark.parametrize("compression", ["sums", "tree"])
def test_a_file_of_version_1_opens_whole(compression):
    """These files are never written again: every release must open them."""
    graph = fanin.Graph.load(Path(__file__).with_name(f"version-1-{compression}.fanin"))
    cliques = torch.arange(24).view(12, 2).t()
    edges = torch.cat([torch.cartesian_prod(clique, clique) for clique in cliques]).t()
    assert torch.equal(graph.edge_index, edges)
    assert f"compression={compression}" in repr(graph)
    assert fanin.aggregate(graph, torch.arange(25.0)).tolist() == [132, 144] * 12 + [0]
