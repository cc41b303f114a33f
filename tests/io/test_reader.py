"""The real graphs, read with no options. Their counts are those that their publishers give."""

import pytest

from fanin.io import read_dataset

# Vertices, edges, and the width of the feature matrix and the number of classes or outputs.
GRAPHS = {
    "cora": (2708, 5278, 1433, 7),
    "citeseer": (3327, 4552, 3703, 6),
    "facebook-pages/company_edges.csv": (14113, 52310, 0, 0),
    "coauthorship/ca-HepPh.txt.gz": (12008, 237010, 0, 0),
    "cnr-2000": (325557, 3216152, 0, 0),
    "road/road-luxembourg-osm.mtx.gz": (114599, 2 * 119666, 0, 0),
    "road/NE.gr.xz": (1524453, 2 * 1934010, 0, 0),
    "collab": (372474, 24574995, 0, 3),
    "ogbl_ddi": (4267, 1067911, 0, 0),
    "ogbg_molbace": (51577, 55768, 0, 2),
    "PROTEINS_full": (43471, 162088, 0, 2),
    "musae-facebook": (22470, 171002, 4714, 4),
    "musae-wiki-chameleon": (2277, 36101, 3132, 1),
    "amazon-photo": (7650, 143663, 745, 8),
    "coauthor-cs": (18333, 163788, 6805, 15),
    "tolokers": (11758, 519000, 10, 2),
    "FB15k-237": (14541, 310116, 0, 0),
    "formats/DD21.mtx": (5748, 2 * 14267, 0, 0),
    "formats/chesapeake.mtx": (39, 2 * 170, 0, 0),
    "formats/fb-pages-food.edges": (620, 2102, 0, 0),
    "formats/karate.graph": (34, 2 * 78, 0, 0),
    "formats/lesmis.graph": (77, 2 * 254, 0, 0),
    "formats/out.foodweb-baydry": (128, 2137, 0, 0),
    "formats/soc-hamsterster.edges": (2426, 2 * 16630, 0, 0),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_counts(shared_data, name):
    dataset = read_dataset(shared_data / name)
    matrix, target = dataset.node_features.matrix, dataset.target
    width, outputs = 0 if matrix is None else matrix.shape[1], len(target.names) if target else 0
    assert (dataset.num_nodes, dataset.num_edges, width, outputs) == GRAPHS[name]


@pytest.mark.parametrize("name", ["coauthorship", "facebook-pages", "formats", "hetero-acm", "road"])
def test_folders_of_several_graphs(shared_data, name):
    with pytest.raises(ValueError, match="holds several graphs"):
        read_dataset(shared_data / name)


def test_a_heterogeneous_graph(shared_data):
    relations = ["paper:by:author=pa.txt", "paper:in:subject=ps.txt"]
    lists = ["test_20.npy", "train_20.npy", "val_20.npy"]
    options = {"features": "paper=p_feat.npz", "labels": "paper=labels.npy", "splits": lists}
    dataset = read_dataset(shared_data / "hetero-acm", relations=relations, **options)
    assert (dataset.num_nodes, dataset.num_edges, len(dataset.target.names)) == (11246, 17426, 3)
    assert [len(rows) for rows in dataset.splits.values()] == [60, 1000, 1000]
