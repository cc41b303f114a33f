import copy
from pathlib import Path

import pytest
import torch

import fanin
from fanin.distributed.gist import allocate, infer_in_blocks, streaming
from fanin.graph.mapped import empty
from fanin.nn import models
from tests.distributed.gist.stacks import EDGES, NODES, STACKS, features, stack


def in_pyg(model, x, *weights):
    for depth, conv in enumerate(fanin.restore(copy.deepcopy(model)).eval().convs):
        x = conv(getattr(model, "act", torch.relu)(x) if depth else x, EDGES, *weights)
    return x


@pytest.mark.parametrize("kind", STACKS)
def test_blocks_give_what_pyg_gives(kind, tmp_path):
    model, x = stack(kind, hidden=6).train(), features()
    classes, expected = [type(conv) for conv in model.convs], in_pyg(model, x)
    torch.testing.assert_close(infer_in_blocks(model, x, EDGES, max_values=130, directory=tmp_path), expected)
    torch.testing.assert_close(infer_in_blocks(model, x.to_sparse_csr(), EDGES), expected)
    assert model.training and [type(conv) for conv in model.convs] == classes
    assert not list(tmp_path.iterdir())


def test_edge_weights():
    model, x, weights = stack("gcn", hidden=6), features(), torch.rand(EDGES.shape[1], dtype=torch.float64)
    found = infer_in_blocks(model, x, EDGES, weights, max_values=130)
    torch.testing.assert_close(found, in_pyg(model, x, weights))
    with pytest.raises(ValueError, match="GraphSAGE takes no edge weights"):
        infer_in_blocks(stack("sage"), x, EDGES, weights)


def test_no_operand_is_larger_than_asked(monkeypatch):
    sizes = []

    def watched(function, rows):
        sizes.extend([rows.numel(), function.keywords["weight"].numel(), function(rows).numel()])
        return function(rows)

    monkeypatch.setattr(streaming, "pooled", watched)
    infer_in_blocks(stack("sage", hidden=40), features(), EDGES, max_values=160)
    assert max(sizes) == 160


def test_features_that_do_not_fit():
    with pytest.raises(ValueError, match=r"shape \(30, 6\), but graph and model take \(30, 7\)"):
        infer_in_blocks(stack("gcn"), features()[:, 1:], fanin.Graph(EDGES, NODES))


def allocated(directory=None):
    with torch.device("meta"):
        model = models.GAT(7, 8, 3, 2, heads=2)
    torch.manual_seed(0)
    return allocate(model, directory)


def test_mapped_weights_are_those_of_memory(tmp_path):
    mapped, plain = allocated(tmp_path), allocated()
    torch.testing.assert_close(mapped.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert all(each.requires_grad and (each.dim() == 1 or each.std() > 0) for each in mapped.parameters())
    if (maps := Path("/proc/self/maps")).exists():
        assert maps.read_text().count(str(tmp_path)) == len(mapped.state_dict())


def test_a_disk_without_room(tmp_path):
    with pytest.raises(OSError, match="GiB are needed in"):
        empty((1 << 30, 1 << 30), torch.float32, tmp_path)
