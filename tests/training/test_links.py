import dataclasses

import numpy as np
import pytest
import torch

from fanin.io import Dataset, NodeType
from fanin.training.defaults import choose_settings
from fanin.training.links import LinkTask, link_scores
from fanin.training.networks import new_model
from fanin.training.preparing import prepare
from fanin.training.runs import train
from tests.datasets import ids, villages


def unordered(pairs):
    return {frozenset(pair) for pair in pairs.T.tolist()}


def pairs_of(data, split, label):
    rows = data.splits[split]
    return data.pairs[:, rows[data.y[rows, 0] == label]]


@pytest.fixture(scope="module")
def repeated():
    """With loops, repeats, and half of the edges listed both ways."""
    dataset = villages(None)
    ends = dataset.edge_index
    return dataclasses.replace(dataset, edge_index=np.hstack([ends, ends[::-1, ::2], ends[:, ::5]]))


@pytest.mark.parametrize("directed", [False, True])
def test_no_held_out_link_is_seen_in_either_direction(repeated, directed):
    data, everything = prepare(repeated, directed=directed), unordered(repeated.edge_index)
    training, val, test = (unordered(pairs_of(data, split, 1)) for split in data.splits)
    assert training | val | test == {pair for pair in everything if len(pair) == 2}
    assert not (unordered(data.inputs.edge_index) | training) & (val | test) and not val & test
    for split in ("val", "test"):
        unlinked = pairs_of(data, split, 0)
        assert unlinked.shape == pairs_of(data, split, 1).shape and not unordered(unlinked) & everything


def test_other_test_links_train_the_same_model(repeated):
    count, runs = repeated.num_edges, []
    splits = {"val": np.arange(50), "test": np.arange(count, count + 30)}
    for shift in (1, 2):  # between villages, so in no other split
        ends = np.hstack([repeated.edge_index, [np.arange(30), np.arange(30) + shift]])
        data = prepare(dataclasses.replace(repeated, edge_index=ends, edge_splits=splits))
        assert len(pairs_of(data, "test", 1).T) == 30
        runs.append(train(data, choose_settings(data.problem, epochs=3)))
    assert len({tuple(epoch.training_loss for epoch in run.history) for run in runs}) == 1


def test_a_step_hides_the_links_that_it_asks_about(repeated, monkeypatch):
    data, seen = prepare(repeated), {}
    settings = choose_settings(data.problem)
    model = new_model(data.problem, settings)
    model.register_forward_pre_hook(lambda _, inputs: seen.update(graph=inputs[1].edge_index))

    def scores(rows, pairs, directed):
        seen["asked"] = pairs[:, : pairs.shape[1] // 2]
        return link_scores(rows, pairs, directed)

    monkeypatch.setattr("fanin.training.links.link_scores", scores)
    next(LinkTask(data, settings).losses(model))
    shown, asked = unordered(seen["graph"]), unordered(seen["asked"])
    assert asked and not shown & asked and shown | asked == unordered(data.inputs.edge_index)


@pytest.mark.parametrize("directed", [False, True])
def test_scores_are_products_and_biases(directed):
    torch.manual_seed(0)
    rows, pairs = torch.randn(6, 5, dtype=torch.float64, requires_grad=True), torch.randint(6, (2, 9))
    one, other = rows[pairs[0]], rows[pairs[1]]
    products = one[:, :2] * other[:, 2:4] if directed else one[:, :4] * other[:, :4]
    expected = products.sum(1) + one[:, 4] + other[:, 4]
    torch.testing.assert_close(link_scores(rows, pairs, directed)[:, 0], expected)
    assert torch.autograd.gradcheck(lambda rows: link_scores(rows, pairs, directed), rows)


def test_unlinked_pairs_join_the_same_types_as_links():
    random = np.random.default_rng(0)
    ends = np.stack([random.integers(30, size=200), random.integers(30, 60, size=200)])
    data = prepare(Dataset(ids(60), ends, node_types=(NodeType("user", 0, 30), NodeType("film", 30, 60))))
    assert data.pairs[0].max() < 30 <= data.pairs[1].min()


def test_a_complete_graph_has_no_links_to_predict():
    with pytest.raises(ValueError, match="linked already"):
        prepare(Dataset(ids(5), np.stack(np.triu_indices(5, 1))))
