"""Small graphs and checks that the sampling tests share."""

import torch
from torch_geometric.data import Data, HeteroData

import fanin

SEEDS = torch.tensor([7, 3, 3, 0, 21])


def random_graph(nodes=60, edges=150, width=6):
    """Directed, with loops, repeated edges and vertices that have none. Vertex 3 has a loop."""
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(nodes - 2, (2, edges), generator=generator)
    edge_index[:, :4] = torch.tensor([[3, 5, 5, 9], [3, 7, 7, 9]])
    return Data(
        x=torch.randn(nodes, width, dtype=torch.float64, generator=generator),
        y=torch.arange(nodes),
        edge_index=edge_index,
        edge_weight=torch.rand(edges, dtype=torch.float64, generator=generator) + 0.1,
        edge_attr=torch.randn(edges, 3, dtype=torch.float64, generator=generator),
        edge_type=torch.arange(edges) % 3,
    )


def typed_graph():
    generator = torch.Generator().manual_seed(0)
    data = HeteroData()
    for name, rows, width in (("paper", 40, 6), ("author", 30, 5), ("venue", 4, 3)):
        data[name].x = torch.randn(rows, width, dtype=torch.float64, generator=generator)
    for source, name, count in (("paper", "cites", 70), ("author", "writes", 60), ("venue", "hosts", 30)):
        ends = [
            torch.randint(data[end].num_nodes, (count,), generator=generator) for end in (source, "paper")
        ]
        data[source, name, "paper"].edge_index = torch.stack(ends)
        if source != "paper":
            data["paper", f"rev_{name}", source].edge_index = torch.stack(ends[::-1])
    return data


def star(degree, **attributes):
    """Edge `i` leads from vertex `i + 1` to vertex 0."""
    edge_index = torch.stack([torch.arange(1, degree + 1), torch.zeros(degree, dtype=torch.int64)])
    return Data(edge_index=edge_index, num_nodes=degree + 1, **attributes)


def one_batch(data, num_neighbors, seeds=SEEDS, **options):
    count = len(seeds[1] if isinstance(seeds, tuple) else seeds)
    (batch,) = fanin.NeighborLoader(data, num_neighbors, seeds, **{"batch_size": count, "seed": 0} | options)
    return batch


def assert_same_with_gradients(found, expected, leaves):
    torch.testing.assert_close(found, expected)
    weights = torch.linspace(-1, 2, expected.numel(), dtype=expected.dtype).view_as(expected)
    gradients = [
        torch.autograd.grad(out, list(group), weights, allow_unused=True, materialize_grads=True)
        for out, group in zip((found, expected), leaves, strict=True)
    ]
    torch.testing.assert_close(*gradients)
