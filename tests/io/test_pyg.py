import numpy as np
import pytest
import scipy.sparse
import torch

import fanin
from fanin.io import pyg
from tests.files import write


def test_a_graph_with_everything(tmp_path):
    edges = "source,target,weight,relation,length\nb,a,2,s,7\na,c,3,r,8\n"
    nodes = "id,age,city,label,split\nc,3,Rome,y,test\na,,Oslo,x,train\nb,2,,,\n"
    data = fanin.read(write(tmp_path, {"edges.csv": edges, "nodes.csv": nodes}))
    assert data.validate() and (data.num_nodes, data.node_ids) == (3, ["b", "a", "c"])
    assert (data.edge_index.tolist(), data.edge_weight.tolist()) == ([[0, 1], [1, 2]], [2, 3])
    assert (data.edge_type.tolist(), data.relation_names, data.edge_attr.tolist()) == (
        [1, 0],
        ["r", "s"],
        [[7], [8]],
    )
    np.testing.assert_array_equal(data.x, np.float32([[2, 0, 0], [np.nan, 1, 0], [3, 0, 1]]))
    assert (data.feature_names, data.y.tolist(), data.classes) == (
        ["age", "city=oslo", "city=rome"],
        [-1, 0, 1],
        ["x", "y"],
    )
    assert (data.train_mask.tolist(), data.test_mask.tolist()) == ([False, True, False], [False, False, True])
    graph = fanin.Graph(data.edge_index, data.num_nodes)
    assert fanin.aggregate(graph, torch.ones(3, 1), edge_weight=data.edge_weight).flatten().tolist() == [
        0,
        2,
        3,
    ]
    assert data.subgraph(torch.tensor([1, 2])).node_ids == ["a", "c"]


def test_a_collection(tmp_path):
    files = {"edge.csv": "0,1\n", "num-node-list.csv": "2\n1\n", "num-edge-list.csv": "1\n0\n"}
    data = fanin.read(
        write(tmp_path, files | {"node-feat.csv": "10,0\n7,1\n5,0\n", "graph-label.csv": "0.5\n2\n"})
    )
    assert (data.batch.tolist(), data.ptr.tolist(), data.y.tolist()) == ([0, 0, 1], [0, 2, 3], [0.5, 2])
    assert (data.x.dtype, data.x.tolist()) == (torch.int64, [[10, 0], [7, 1], [5, 0]])


def test_relations(tmp_path):
    write(
        tmp_path,
        {"a.csv": "source,target\nx,x\ny,x\n", "b.csv": "source,target\nx,z\n", "c.csv": "z,1\nx,0\n"},
    )
    data = fanin.read(
        tmp_path, relations=["user:buys:item=a.csv", "item:like:item=b.csv"], labels="item=c.csv"
    )
    assert data.validate() and (data["user"].node_ids, data["item"].node_ids) == (["x", "y"], ["x", "z"])
    assert (data["buys"].edge_index.tolist(), data["like"].edge_index.tolist()) == (
        [[0, 1], [0, 0]],
        [[0], [1]],
    )
    assert data["item"].y.tolist() == [0, 1] and "y" not in data["user"]


@pytest.mark.parametrize(("limit", "layout"), [(4, torch.strided), (3, torch.sparse_csr)])
def test_only_large_sparse_features_stay_sparse(tmp_path, monkeypatch, limit, layout):
    monkeypatch.setattr(pyg, "MOST_DENSE_VALUES", limit)
    x = fanin.read(
        write(tmp_path, {"edges.csv": "0,1\n", "features.npz": scipy.sparse.csr_array(np.eye(2))})
    ).x
    assert (x.layout, x.to_dense().tolist()) == (layout, [[1, 0], [0, 1]])
