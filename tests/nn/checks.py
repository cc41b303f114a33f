"""Compares a Fanin layer with the PyG layer that it defines, in float64."""

import contextlib
import copy
import itertools
from collections.abc import Iterator

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

import fanin.nn
from fanin.nn.stock import HANDOVER_OBSERVERS

SOURCES, DESTINATIONS, EDGES, WIDTH = 11, 7, 40, 6

# PyG generates a class's `propagate` for its first instance, and leaves the sparse path out if that
# instance cannot use it.
pyg.GCNConv(1, 1), pyg.SAGEConv(1, 1), pyg.GraphConv(1, 1), pyg.GINConv(torch.nn.Identity())
pyg.GatedGraphConv(1, 1), pyg.SGConv(1, 1), pyg.APPNP(1, 0.1)


def normal(*shape: int) -> Tensor:
    """Numbers that depend on the shape alone."""
    generator = torch.Generator().manual_seed(hash(shape) % 2**31)
    return torch.randn(shape, dtype=torch.float64, generator=generator)


def features(rows: int = SOURCES, width: int = WIDTH) -> Tensor:
    return normal(rows, width)


def pair(width: int = WIDTH) -> tuple[Tensor, Tensor]:
    return features(), features(DESTINATIONS, width)


def weights(edges: int = EDGES) -> Tensor:
    return normal(edges).abs() + 0.1


def edges(destinations: int = SOURCES) -> Tensor:
    """Unsorted edges with a repeat, a repeated loop, and a last vertex at each end that has none."""
    generator = torch.Generator().manual_seed(0)
    ends = [torch.randint(count - 1, (EDGES,), generator=generator) for count in (SOURCES, destinations)]
    edge_index = torch.stack(ends)
    edge_index[:, [3, 9, 17, 20, 31]] = torch.tensor([[2, 1, 2, 4, 1], [2, 3, 2, 4, 3]])
    return edge_index


def no_edges() -> Tensor:
    return torch.empty(2, 0, dtype=torch.long)


def matrix(layout: torch.layout = torch.sparse_csr, rows: int = SOURCES, loops: bool = True) -> Tensor:
    """A sparse `adj_t` with unequal positive values."""
    source, destination = edges(rows)
    dense = torch.zeros(rows, SOURCES, dtype=torch.float64).index_put((destination, source), weights())
    return (dense if loops else dense.fill_diagonal_(0)).to_sparse(layout=layout)


def mlp(*widths: int) -> torch.nn.Module:
    layers = [torch.nn.Linear(widths[0], widths[1])]
    for inputs, outputs in itertools.pairwise(widths[1:]):
        layers += [torch.nn.ReLU(), torch.nn.Linear(inputs, outputs)]
    return torch.nn.Sequential(*layers)


def twins(name: str, *args, **options) -> tuple[torch.nn.Module, torch.nn.Module]:
    """Fanin's layer and PyG's with the same parameters, none of them left at zero."""
    torch.manual_seed(0)
    ours, theirs = (
        getattr(package, name)(*copy.deepcopy(args), **copy.deepcopy(options)).double()
        for package in (fanin.nn, pyg)
    )
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(0.2 * torch.rand_like(parameter))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@contextlib.contextmanager
def handovers() -> Iterator[list[str]]:
    """Collects the reasons for which calls go to PyG."""
    reasons: list[str] = []
    HANDOVER_OBSERVERS.append(lambda _, reason: reasons.append(reason))
    try:
        yield reasons
    finally:
        HANDOVER_OBSERVERS.pop()


def check(layers, *args, reference_args: tuple | None = None, handed_over: bool = False, **kwargs) -> None:
    """Assert equal results and equal gradients for the dense inputs and the parameters.

    PyG's layer gets `reference_args` if the same input has to be spelled differently for it.
    """
    ours, theirs = layers
    with handovers() as reasons:
        results, inputs, parameters = _run(ours, args, kwargs)
    assert bool(reasons) == handed_over, reasons
    expected_results, expected_inputs, expected_parameters = _run(theirs, reference_args or args, kwargs)
    assert_close(results, expected_results)
    assert_close(parameters, expected_parameters)
    shared = inputs.keys() & expected_inputs.keys()
    assert_close({key: inputs[key] for key in shared}, {key: expected_inputs[key] for key in shared})


def _run(layer, args, kwargs):
    def fresh(value):
        is_dense = type(value) is Tensor and value.layout is torch.strided and value.is_floating_point()
        return value.detach().clone().requires_grad_() if is_dense else value

    args, kwargs = tree_map(fresh, (args, kwargs))
    torch.manual_seed(1)
    results = layer(*args, **kwargs)
    assert all(type(result) is Tensor for result in tree_leaves(results))

    inputs = {
        position: value
        for position, value in enumerate(tree_leaves((args, kwargs)))
        if isinstance(value, Tensor) and value.requires_grad
    }
    parameters = dict(layer.named_parameters())
    dense = [result for result in tree_leaves(results) if result.layout is torch.strided]
    loss = sum((result * normal(*result.shape)).sum() for result in dense)
    gradients = torch.autograd.grad(loss, [*inputs.values(), *parameters.values()], materialize_grads=True)
    return (
        results,
        dict(zip(inputs, gradients, strict=False)),
        dict(zip(parameters, gradients[len(inputs) :], strict=True)),
    )
