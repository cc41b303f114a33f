import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fanin.nn.neighbors import knn_graph, radius_graph


def brute_force(distances, batch, most, radius, loop):
    pairs = []
    for center, row in enumerate(distances.tolist()):
        near = [
            point
            for point in sorted(range(len(row)), key=row.__getitem__)
            if batch[point] == batch[center] and row[point] < radius and (loop or point != center)
        ]
        pairs += [(point, center) for point in near[:most]]
    return pairs


def by_center(edge_index):
    assert edge_index.dtype == torch.int64
    return sorted(map(tuple, edge_index.T.tolist()), key=lambda pair: pair[1])


@st.composite
def clouds(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    count = draw(st.integers(0, 30))
    x = torch.randn(count, draw(st.integers(2, 4)), generator=generator, dtype=torch.float64)
    batch = 2 * torch.randint(draw(st.integers(1, 4)), (count,), generator=generator)
    return x, batch.sort().values if draw(st.booleans()) else batch


@given(clouds(), st.sampled_from([0, 0.5, 1.5, math.inf]), st.none() | st.integers(0, 8), st.booleans())
def test_radius_graph_matches_brute_force(cloud, r, most, loop):
    x, batch = cloud
    expected = brute_force((x[:, None] - x).norm(dim=-1), batch, most, r, loop)
    assert by_center(radius_graph(x, r, batch, loop, most)) == expected


@given(clouds(), st.integers(0, 12), st.booleans(), st.booleans())
def test_knn_graph_matches_brute_force(cloud, k, loop, cosine):
    x, batch = cloud
    distances = -torch.cosine_similarity(x[:, None], x, dim=-1) if cosine else (x[:, None] - x).norm(dim=-1)
    expected = brute_force(distances, batch, k, math.inf, loop)
    assert by_center(knn_graph(x, k, batch, loop, cosine=cosine)) == expected


@pytest.mark.parametrize("most", [32, 150, None])
def test_a_dense_cloud(most):
    x = torch.rand(250, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    expected = brute_force((x[:, None] - x).norm(dim=-1), [0] * 250, most, 0.6, False)
    assert by_center(radius_graph(x, 0.6, max_num_neighbors=most, num_workers=2)) == expected


def test_flow_and_one_coordinate():
    x = torch.tensor([0.0, 1.0, 3.0], requires_grad=True)
    assert knn_graph(x, 1).tolist() == [[1, 0, 1], [0, 1, 2]]
    assert knn_graph(x.bfloat16(), 1, flow="target_to_source").tolist() == [[0, 1, 2], [1, 0, 1]]


def test_a_point_at_exactly_the_radius_is_out():
    assert radius_graph(torch.tensor([0.0, 1.0, 3.0]), 2).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("loop", [False, True])
def test_coincident_points_get_exactly_k_neighbors(loop):
    sources, centers = knn_graph(torch.zeros(20, 3), 3, loop=loop)
    assert centers.bincount().tolist() == [3] * 20
    assert (sources == centers).sum() == 20 * loop


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: radius_graph(x, -1), "r must be"),
        (lambda x: radius_graph(x, math.nan), "r must be"),
        (lambda x: radius_graph(x, 1, max_num_neighbors=-1), "max_num_neighbors must be"),
        (lambda x: knn_graph(x, 1.5), "k must be"),
        (lambda x: knn_graph(x[None], 1), r"shape \(points, coordinates\)"),
        (lambda x: knn_graph(x.log(), 1), r"x\[0\] is not finite"),
        (lambda x: knn_graph(x - x[1], 1, cosine=True), r"x\[1\] is zero"),
        (lambda x: knn_graph(x, 1, torch.zeros(2, dtype=torch.long)), "for 3 points"),
        (lambda x: knn_graph(x, 1, flow="up"), "flow must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.eye(3))
