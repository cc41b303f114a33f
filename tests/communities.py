"""Graphs that `optimize` can improve."""

import torch


def near_cliques(count, size, keep=0.9, seed=0, shuffled=True):
    """The edges of `count` groups, in each of which a share `keep` of all pairs is joined one way or both."""
    generator = torch.Generator().manual_seed(seed)
    group, source, destination = (torch.rand(count, size, size, generator=generator) < keep).nonzero().t()
    edges = torch.stack([source, destination]) + group * size
    if shuffled:
        edges = torch.randperm(count * size, generator=generator)[edges]
    return edges[:, torch.randperm(edges.shape[1], generator=generator)]


def awkward_edges():
    """Dense groups among 70 vertices, with repeated edges, loops, isolated vertices and no symmetry."""
    edges = near_cliques(3, 22)
    return torch.cat([edges, edges[:, :150], edges[:, :20]], 1)


def with_hubs(edges):
    """Vertex 0 gets so many more edges, in and out, that its rows are cut into pieces."""
    star = torch.stack([torch.arange(8300) % 60, torch.zeros(8300, dtype=torch.int64)])
    return torch.cat([star, edges, star.flip(0)], 1)
