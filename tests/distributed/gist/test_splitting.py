import copy

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st

import fanin
from fanin.distributed.gist import Split
from fanin.nn import models
from tests.distributed.gist.stacks import EDGES, STACKS, features, stack, weights_of


@st.composite
def splits(draw):
    depth, hidden = draw(st.integers(2, 4)), draw(st.integers(5, 13))
    model = stack(draw(st.sampled_from(list(STACKS))), hidden, depth, torch.float32)
    widths = draw(st.none() | st.sets(st.integers(0, depth - 1), min_size=1))
    return Split(model, draw(st.integers(1, 5)), seed=draw(st.integers(0, 99)), widths=widths)


@settings(max_examples=30)
@given(splits())
def test_splitting_and_merging_changes_no_bit(split):
    before = weights_of(split.model)
    split.merge([split.take(index) for index in range(split.count)])
    torch.testing.assert_close(split.model.state_dict(), before, atol=0, rtol=0)


@settings(max_examples=30)
@given(splits(), st.data())
def test_an_update_touches_only_its_blocks_and_what_is_not_split(split, data):
    index, before = data.draw(st.integers(0, split.count - 1)), weights_of(split.model)
    sub_models = [split.take(each) for each in range(split.count)]
    for parameter in sub_models[index].parameters():
        parameter.data += 1
    split.merge(sub_models)

    def own(width, size):
        units = split.units[width][index] if width in split.units else torch.arange(size)
        return torch.zeros(size).index_fill(0, units, 1)

    for name, after in split.model.state_dict().items():
        depth = int(name.split(".")[1])
        if after.dim() == 2:
            inputs = own(depth, after.shape[1])
            expected = own(depth + 1, after.shape[0])[:, None] * inputs * inputs.mean()
        else:
            expected = own(depth + 1, after.numel()).view(after.shape)
            expected = expected * (expected.mean() if "att" in name else 1)
        is_split = depth + 1 in split.units or (after.dim() == 2 and depth in split.units)
        torch.testing.assert_close(after - before[name], expected / (1 if is_split else split.count))
        assert torch.equal(after[expected == 0], before[name][expected == 0])


@pytest.mark.parametrize("widths", [None, [0, 2]], ids=str)
@pytest.mark.parametrize("kind", STACKS)
def test_a_sub_model_is_the_model_with_the_other_units_dropped_out(kind, widths):
    model, x = stack(kind), features()
    split = Split(model, 3, widths=widths)
    dropped = fanin.restore(copy.deepcopy(model))
    for width, units in split.units.items():
        size = sum(map(len, units))
        mask = x.new_zeros(size).index_fill(0, units[2], size / len(units[2]))
        dropped.convs[width].register_forward_pre_hook(lambda _, args, mask=mask: (args[0] * mask, *args[1:]))
        if width and "gat" in kind:
            for vector in (dropped.convs[width - 1].att_src, dropped.convs[width - 1].att_dst):
                vector.data *= mask.view_as(vector)
    expected = x
    for conv in dropped.convs:
        expected = conv(expected if expected is x else getattr(model, "act", torch.relu)(expected), EDGES)
    sub_model = split.take(2)
    assert type(sub_model) is type(model)
    torch.testing.assert_close(sub_model(x, EDGES), expected)
    if "pyg" not in kind:
        torch.testing.assert_close(sub_model(x.to_sparse_csr(), EDGES), expected)


def test_units_are_dealt_evenly_within_each_head_and_anew_for_each_seed():
    model = stack("gat", hidden=11)
    units = Split(model, 4, seed=(1, 2)).units
    assert list(units) == [1, 2]
    for hands in units.values():
        assert sorted(torch.cat(hands).tolist()) == list(range(22))
        assert [(hand // 11).bincount().tolist() for hand in hands] == [[3, 3], [3, 3], [3, 3], [2, 2]]
    assert not torch.equal(units[1][0], units[2][0])
    assert torch.equal(units[1][0], Split(model, 4, seed=(1, 2)).units[1][0])
    assert not torch.equal(units[1][0], Split(model, 4, seed=(1, 3)).units[1][0])


def test_a_matrix_of_several_runs_of_rows():
    model = models.GraphSAGE(5, 700, 3, 2)
    split, whole = Split(model, 2), model.convs[1].lin_r.weight
    place = split.units[2][1][:, None], split.units[1][1]
    sub_models, before = [split.take(0), split.take(1)], whole.detach().clone()
    assert torch.equal(sub_models[1].convs[1].lin_r.weight, 2 * whole[place])
    sub_models[1].convs[1].lin_r.weight.data.neg_()
    split.merge(sub_models)
    before[place] *= -1
    assert torch.equal(whole, before)


class Skipping(models.GCN):
    def forward(self, x, graph):
        return x + super().forward(x, graph)


def tied():
    model = models.GCN(4, 4, 3, 2)
    model.convs[1].lin.weight = model.convs[0].lin.weight
    return model


def with_extra():
    model = models.GCN(4, 4, 2, 2)
    model.temperature = torch.nn.Parameter(torch.ones(1))
    return model


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: torch.nn.Linear(4, 4), {}, "what Linear does between its layers"),
        (lambda: Skipping(4, 4, 2), {}, "what Skipping does between its layers"),
        (lambda: pyg.GIN(4, 8, 2), {}, "layer 1, GINConv"),
        (lambda: pyg.GAT(4, 8, 2, v2=True), {}, "not a GCNConv, a SAGEConv or a GATConv"),
        (lambda: pyg.GAT(4, 8, 2, edge_dim=2), {}, "edge features"),
        (lambda: pyg.GAT(4, 8, 2, heads=2, concat=False), {}, "averages the heads"),
        (lambda: pyg.GCN(4, 8, 2, jk="cat"), {}, "jk='cat'"),
        (lambda: pyg.GCN(4, 8, 2, norm="batch_norm"), {}, "cannot split BatchNorm"),
        (lambda: pyg.GCN(4, 8, 2, act="prelu"), {}, "the activation PReLU"),
        (lambda: pyg.GCN(-1, 8, 2), {}, "has no size yet"),
        (lambda: pyg.GraphSAGE((4, 4), 8, 2), {}, "a pair of inputs"),
        (lambda: pyg.GraphSAGE(4, 8, 2, aggr="max"), {}, "neither a sum nor a mean"),
        (lambda: pyg.GraphSAGE(4, 8, 2, normalize=True), {}, "normalize=True"),
        (lambda: pyg.GraphSAGE(4, 8, 2, project=True), {}, "project=True"),
        (tied, {}, "share a parameter"),
        (with_extra, {}, "how to split temperature"),
        (lambda: models.GCN(4, 8, 1, 2), {}, "at least 2 layers"),
        (
            lambda: models.GCN(4, 8, 2, 2),
            {"count": 9},
            "9 sub-models are too many: hidden width 1 has only 8",
        ),
        (lambda: models.GAT(4, 8, 2, 2, heads=4), {"count": 3}, "only 2 units in each of its 4 heads"),
        (lambda: models.GCN(4, 8, 2, 2), {"count": 5, "widths": [0]}, "the input has only 4"),
        (lambda: models.GCN(4, 8, 2, 2), {"widths": [2]}, "width 2 cannot be split"),
        (lambda: models.GCN(4, 8, 2, 2), {"widths": [-1]}, "at least 0"),
        (lambda: models.GCN(4, 8, 2, 2), {"count": 0}, "count must be at least 1"),
    ],
)
def test_what_cannot_be_split_is_named(build, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Split(build(), **{"count": 2} | options)


def test_merge_refuses_other_models():
    split = Split(stack("gcn"), 2)
    with pytest.raises(ValueError, match="needs all 2 sub-models, in order, but got 1"):
        split.merge([split.take(0)])
    with pytest.raises(ValueError, match="does not have the sizes of sub-model 0"):
        split.merge([split.take(1), split.take(0)])
    with pytest.raises(IndexError, match="no sub-model 2"):
        split.take(2)
