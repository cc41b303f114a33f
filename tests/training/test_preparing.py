import dataclasses

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg

from fanin.io import Attributes, Column, Dataset, NodeType, Target
from fanin.training.defaults import choose_settings
from fanin.training.edges import message_edges
from fanin.training.nodes import NodeTask
from fanin.training.preparing import prepare
from fanin.training.runs import train
from tests.datasets import ids, rings_and_stars, villages


def listed(*edges):
    """Of (source, destination, weight)."""
    *ends, weights = zip(*edges, strict=True)
    target = Target("real", np.arange(4.0)[:, None], ["y"])
    return Dataset(ids(4), np.array(ends), edge_weight=np.array(weights, "f4"), target=target)


def test_repeats_add_up_and_a_pairs_two_directions_are_averaged():
    inputs = prepare(listed((1, 0, 1), (1, 0, 3), (0, 1, 2), (2, 2, 5), (3, 1, 2))).inputs
    assert inputs.edge_index.T.tolist() == [[0, 1], [1, 0], [1, 3], [2, 2], [3, 1]]
    torch.testing.assert_close(inputs.edge_weight, torch.tensor([3, 3, 2, 5, 2]) / 3)


@pytest.mark.parametrize("count", [0, 200])
def test_bare_edges_come_in_the_order_of_weighted_ones(count):
    ends = np.random.default_rng(0).integers(20, size=(2, count))
    expected = sorted({pair for a, b in ends.T.tolist() for pair in ((a, b), (b, a))})
    for weight in (None, np.ones(count, "f4")):
        edges = message_edges(Dataset(ids(20), ends, edge_weight=weight), False, False, False)
        assert [*map(tuple, edges.ends.T.tolist())] == expected


def test_gcn_takes_the_weights_as_pygs_does():
    dataset = dataclasses.replace(villages(), edge_weight=np.linspace(0, 2, 1080, dtype="f4"))
    data = prepare(dataset)
    settings = choose_settings(data.problem, epochs=1, device="cpu")
    model, theirs = train(data, settings).model, pyg.GCN(4, 64, 2, 3).eval()
    theirs.load_state_dict(model.state_dict())
    expected = theirs(data.inputs.x, data.inputs.edge_index, data.inputs.edge_weight)[data.splits["test"]]
    torch.testing.assert_close(NodeTask(data, settings).outputs(model, "test"), expected)


@pytest.mark.parametrize("directed", [False, True])
def test_a_weight_that_makes_a_degree_negative_is_named(directed, caplog):
    dataset = listed((0, 1, 1), (3, 2, -0.5), (1, 2, -4), (0, 3, 1))
    with pytest.raises(ValueError, match=r"edge 2: the weight -4 makes the degree of 'v[12]' negative"):
        prepare(dataset, directed=directed)
    assert prepare(dataset, directed=directed, model="sage").inputs.edge_weight is None
    assert "sage takes no edge weights" in caplog.text


def test_a_negative_weight_that_leaves_the_degrees_positive_trains():
    data = prepare(listed((0, 1, 2), (1, 2, -0.5), (2, 3, 1)))
    assert data.inputs.edge_weight.min() == -0.5
    assert np.isfinite(train(data, choose_settings(data.problem, epochs=2)).test.loss)


@pytest.mark.parametrize("level", ["node", "graph"])
def test_held_out_rows_change_no_statistic(level):
    dataset = villages("real") if level == "node" else rings_and_stars()
    rows = np.arange(len(dataset.target.values))
    splits = {name: rows[rows % 3 == code] for code, name in enumerate(("train", "val", "test"))}
    is_held = (rows if level == "node" else dataset.node_graph) % 3 > 0
    values, problems = np.arange(float(dataset.num_nodes)), []
    for shift in (0, 1):
        number = Column("number", np.where(is_held & shift, np.nan, values))
        text = Column("text", np.where(is_held & shift, 2, values.astype(int) % 2), ["a", "b", "c"])
        features = Attributes((values + 50 * shift * is_held).astype("f4")[:, None], (number, text))
        target = Target("real", (rows + 50.0 * shift * (rows % 3 > 0))[:, None], ["y"], level)
        changed = dataclasses.replace(dataset, node_features=features, target=target, splits=splits)
        problems.append(prepare(changed).problem)
    assert problems[0].fingerprint != problems[1].fingerprint
    assert (problems[0].features, problems[0].mean) == (problems[1].features, problems[1].mean)


def test_types_without_features_are_embedded():
    features = Attributes(np.arange(10, dtype="f4")[:, None])
    dataset = Dataset(
        np.concatenate([ids(6), ids(4)]),
        np.stack([np.arange(6), 6 + np.arange(6) % 4]),
        node_features=features,
        target=Target("classes", np.array([0, 1] * 3 + [-1] * 4), ["a", "b"]),
        node_types=(NodeType("paper", 0, 6, features), NodeType("author", 6, 10)),
    )
    problem = prepare(dataset).problem
    assert problem.features.embedded == [f"author:v{number}" for number in range(4)]
    assert problem.labelled_types == ["paper"]


@pytest.mark.parametrize("kind", ["classes", "multilabel", "real"])
def test_embeddings_join_a_table_that_says_little(kind):
    dataset, noise = villages(kind), np.random.default_rng(0).normal(size=(3, 180))
    weak, strong = (
        dataclasses.replace(
            dataset,
            node_features=Attributes(columns=tuple(Column(f"c{i}", each) for i, each in enumerate(values))),
        )
        for values in (noise, noise + 3 * np.eye(3)[:, np.arange(180) % 3])
    )
    counts = [len(each.problem.features.embedded) for each in (prepare(strong), prepare(weak, embed=False))]
    assert counts == [0, 0] and prepare(strong, embed=True).inputs.x.shape == (180, 183)
    data = prepare(weak)
    assert data.problem.agreement == pytest.approx(1)
    metrics = train(data, choose_settings(data.problem, hidden=16, epochs=60)).test.metrics
    assert metrics[{"classes": "accuracy", "multilabel": "f1", "real": "r2"}[kind]] > 0.8


def test_labels_that_differ_along_edges_choose_sage():
    dataset = villages()
    crossing = dataclasses.replace(dataset, edge_index=(dataset.edge_index + np.array([[0], [1]])) % 180)
    alike, unlike = (prepare(each).problem for each in (dataset, crossing))
    assert unlike.agreement == pytest.approx(-0.5, abs=0.02)
    assert (choose_settings(alike).model, choose_settings(unlike).model) == ("gcn", "sage")


def test_one_class_teaches_nothing():
    dataset = dataclasses.replace(villages(), target=Target("classes", np.zeros(180, int), ["a", "b"]))
    with pytest.raises(ValueError, match="all of one class, 'a'"):
        prepare(dataset)
