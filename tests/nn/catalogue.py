"""Every PyG layer that can be built without extensions, with inputs for it.

`python -m tests.nn.catalogue` writes docs/coverage.md from this table.
"""

from collections.abc import Callable
from pathlib import Path

import torch
import torch_geometric.nn as pyg
from torch.utils._pytree import tree_map_only

import fanin
from fanin.nn.report import LayerReport
from fanin.nn.stock import DEFINITIONS, PYG_RELEASE
from tests.nn.checks import EDGES, SOURCES, WIDTH, edges, features, mlp, normal, weights

PAGE = Path(__file__).resolve().parents[2] / "docs" / "coverage.md"

OUT, EDGE_WIDTH, RELATIONS = 4, 3, 3
X, E, W = features(), edges(), weights()
EDGE_ATTR, POS, NORMAL = normal(EDGES, EDGE_WIDTH), features(width=3), features(width=4)[:, :3]
EDGE_TYPE = torch.arange(EDGES) % RELATIONS
# Without loops: at one, the angles of PPFConv have no derivative.
LOOPLESS = E[:, E[0] != E[1]]
SIMPLE = E.unique(dim=1)
MESH = torch.stack([(torch.arange(4 * SOURCES) * 3 + 1) % SOURCES, torch.arange(4 * SOURCES) // 4])
METADATA = (["a", "b"], [("a", "to", "b"), ("b", "to", "a")])
HETERO = ({"a": X, "b": features(7)}, dict(zip(METADATA[1], (edges(7), edges(7).flip(0)), strict=True)))

NEEDS_EXTENSION = {
    "DynamicEdgeConv": "torch-cluster or pyg-lib",
    "FusedGATConv": "dgNN",
    "GravNetConv": "torch-cluster or pyg-lib",
    "PANConv": "torch-sparse",
    "SplineConv": "torch-spline-conv or pyg-lib",
}

Case = tuple[Callable[[], pyg.MessagePassing], tuple]
CASES: dict[str, Case] = {
    "AGNNConv": (pyg.AGNNConv, (X, E)),
    "APPNP": (lambda: pyg.APPNP(2, 0.1), (X, E, W)),
    "ARMAConv": (lambda: pyg.ARMAConv(WIDTH, OUT, 2, 2), (X, E, W)),
    "CGConv": (lambda: pyg.CGConv(WIDTH, EDGE_WIDTH), (X, E, EDGE_ATTR)),
    "ChebConv": (lambda: pyg.ChebConv(WIDTH, OUT, 3), (X, E)),
    "ClusterGCNConv": (lambda: pyg.ClusterGCNConv(WIDTH, OUT, 0.5), (X, E)),
    "DNAConv": (lambda: pyg.DNAConv(WIDTH, heads=2), (normal(SOURCES, 3, WIDTH), E, W)),
    "EGConv": (lambda: pyg.EGConv(WIDTH, OUT, ["symnorm", "mean", "max", "std"], 2, 2), (X, E)),
    "EdgeConv": (lambda: pyg.EdgeConv(mlp(2 * WIDTH, 8, OUT)), (X, E)),
    "FAConv": (lambda: pyg.FAConv(WIDTH), (X, X.flip(0), E)),
    "FastRGCNConv": (lambda: pyg.FastRGCNConv(WIDTH, OUT, RELATIONS), (X, E, EDGE_TYPE)),
    "FeaStConv": (lambda: pyg.FeaStConv(WIDTH, OUT, 2), (X, E)),
    "FiLMConv": (lambda: pyg.FiLMConv(WIDTH, OUT, RELATIONS), (X, E, EDGE_TYPE)),
    "GATConv": (lambda: pyg.GATConv(WIDTH, OUT, 2, edge_dim=EDGE_WIDTH), (X, E, EDGE_ATTR)),
    "GATv2Conv": (lambda: pyg.GATv2Conv(WIDTH, OUT, 2), (X, E)),
    "GCN2Conv": (lambda: pyg.GCN2Conv(WIDTH, 0.1, 0.5, 1), (X, X.flip(0), E, W)),
    "GCNConv": (lambda: pyg.GCNConv(WIDTH, OUT), (X, E, W)),
    "GENConv": (lambda: pyg.GENConv(WIDTH, OUT, learn_t=True, edge_dim=EDGE_WIDTH), (X, E, EDGE_ATTR)),
    "GINConv": (lambda: pyg.GINConv(mlp(WIDTH, 8, OUT), train_eps=True), (X, E)),
    "GINEConv": (lambda: pyg.GINEConv(mlp(WIDTH, 8, OUT), edge_dim=EDGE_WIDTH), (X, E, EDGE_ATTR)),
    "GMMConv": (lambda: pyg.GMMConv(WIDTH, OUT, EDGE_WIDTH, 2), (X, E, EDGE_ATTR / 8)),
    "GatedGraphConv": (lambda: pyg.GatedGraphConv(8, 2), (X, E, W)),
    "GeneralConv": (
        lambda: pyg.GeneralConv(WIDTH, OUT, EDGE_WIDTH, heads=2, attention=True),
        (X, E, EDGE_ATTR),
    ),
    "GraphConv": (lambda: pyg.GraphConv(WIDTH, OUT), (X, E, W)),
    "HANConv": (lambda: pyg.HANConv(WIDTH, OUT, METADATA, heads=2), HETERO),
    "HEATConv": (
        lambda: pyg.HEATConv(WIDTH, OUT, 2, RELATIONS, 2, EDGE_WIDTH, 5, heads=2),
        (X, E, torch.arange(SOURCES) % 2, EDGE_TYPE, EDGE_ATTR),
    ),
    "HGTConv": (lambda: pyg.HGTConv(WIDTH, OUT, METADATA, heads=2), HETERO),
    "HypergraphConv": (lambda: pyg.HypergraphConv(WIDTH, OUT), (X, edges(7))),
    "LEConv": (lambda: pyg.LEConv(WIDTH, OUT), (X, E, W)),
    "LGConv": (pyg.LGConv, (X, E, W)),
    "MFConv": (lambda: pyg.MFConv(WIDTH, OUT, 4), (X, E)),
    "MeshCNNConv": (lambda: pyg.MeshCNNConv(WIDTH, OUT), (X, MESH)),
    "MixHopConv": (lambda: pyg.MixHopConv(WIDTH, OUT), (X, E, W)),
    "NNConv": (lambda: pyg.NNConv(WIDTH, OUT, mlp(EDGE_WIDTH, 8, WIDTH * OUT)), (X, E, EDGE_ATTR)),
    "PDNConv": (lambda: pyg.PDNConv(WIDTH, OUT, EDGE_WIDTH, 8), (X, E, EDGE_ATTR)),
    "PNAConv": (
        lambda: pyg.PNAConv(
            WIDTH, OUT, ["mean", "max", "std"], ["identity", "amplification"], torch.tensor([1, 2, 4, 3])
        ),
        (X, E),
    ),
    "PPFConv": (lambda: pyg.PPFConv(mlp(WIDTH + 4, OUT), add_self_loops=False), (X, POS, NORMAL, LOOPLESS)),
    "PointGNNConv": (
        lambda: pyg.PointGNNConv(mlp(WIDTH, 3), mlp(WIDTH + 3, 8, OUT), mlp(OUT, WIDTH)),
        (X, POS, E),
    ),
    "PointNetConv": (lambda: pyg.PointNetConv(mlp(WIDTH + 3, 8, OUT)), (X, POS, E)),
    "PointTransformerConv": (lambda: pyg.PointTransformerConv(WIDTH, OUT), (X, POS, E)),
    "RGATConv": (lambda: pyg.RGATConv(WIDTH, OUT, RELATIONS, heads=2), (X, E, EDGE_TYPE)),
    "RGCNConv": (lambda: pyg.RGCNConv(WIDTH, OUT, RELATIONS), (X, E, EDGE_TYPE)),
    "ResGatedGraphConv": (lambda: pyg.ResGatedGraphConv(WIDTH, OUT, edge_dim=EDGE_WIDTH), (X, E, EDGE_ATTR)),
    "SAGEConv": (lambda: pyg.SAGEConv(WIDTH, OUT), (X, E)),
    "SGConv": (lambda: pyg.SGConv(WIDTH, OUT, 2), (X, E, W)),
    "SSGConv": (lambda: pyg.SSGConv(WIDTH, OUT, 0.1, 2), (X, E, W)),
    "SignedConv": (lambda: pyg.SignedConv(WIDTH, OUT, True), (X, E, SIMPLE.flip(0))),
    "SimpleConv": (lambda: pyg.SimpleConv("max", "cat"), (X, E, W)),
    "SuperGATConv": (lambda: pyg.SuperGATConv(WIDTH, OUT, 2), (X, E, SIMPLE.flip(0))),
    "TAGConv": (lambda: pyg.TAGConv(WIDTH, OUT, 2), (X, E, W)),
    "TransformerConv": (lambda: pyg.TransformerConv(WIDTH, OUT, 2, edge_dim=EDGE_WIDTH), (X, E, EDGE_ATTR)),
    "WLConvContinuous": (pyg.WLConvContinuous, (X, E, W)),
}


def built(name: str) -> tuple[pyg.MessagePassing, tuple]:
    """The plain layer in float64, with no parameter left at zero, and its inputs."""
    build, inputs = CASES[name]
    torch.manual_seed(0)
    layer = build().double()
    with torch.no_grad():
        for parameter in layer.parameters():
            # RGATConv leaves one parameter unset, and unused.
            parameter.nan_to_num_().add_(0.2 * torch.rand_like(parameter))
    if name == "MeshCNNConv":  # it builds its messages in the default dtype
        return layer.float(), tree_map_only(torch.Tensor, _single, inputs)
    return layer, inputs


def _single(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def explained(name: str) -> LayerReport:
    layer, inputs = built(name)
    (report,) = fanin.explain(layer, *inputs).layers
    return report


def page(reports: dict[str, LayerReport]) -> str:
    rows = []
    for name, report in sorted(reports.items(), key=lambda item: item[0].lower()):
        way = "definition" if getattr(pyg, name) in DEFINITIONS else "traced"
        remarks = list(dict.fromkeys(note.reason for note in report.unfused))
        if not remarks and any("tiles" in summary for summary in report.fused):
            remarks = ["matrix products on edges run in tiles"]
        rows.append(f"| `{name}` | {way} | {report.status} | {'; '.join(remarks[:3])} |")
    return _PAGE.format(
        release=PYG_RELEASE,
        total=len(reports),
        fused=sum(report.status == "fused" for report in reports.values()),
        rows="\n".join(rows),
        missing="\n".join(f"| `{name}` | {package} |" for name, package in NEEDS_EXTENSION.items()),
    )


_PAGE = """\
# Coverage of PyG's layers

<!-- Generated by `python -m tests.nn.catalogue`. Edit that file, not this one. -->

[`accelerate`](accelerate.md) fully fuses {fused} of the {total} message-passing layers that PyG {release}
can run without its extensions. `tests/nn/test_coverage.py` checks each one's values and gradients against
plain PyG in float64 (`MeshCNNConv` runs only in float32).

- **Definition**: the layer runs as its [`fanin.nn` class](layers.md), normalisation and self-loops included.
- **Traced**: the layer keeps its own `forward`, and its `propagate` and `edge_updater` are compiled.
  Edge tensors that `forward` makes itself, such as normalisation weights, are made as in PyG.
- **Fused**: no step of message passing falls back to torch on a tensor with a row per edge.

The status is that of the arguments in `tests/nn/catalogue.py`. Other arguments can change it: a
`BatchNorm` in an edge network mixes edges, so it is never fused. For your own model, use
[`explain`](explain.md).

| Layer | Way in | Status | Remarks |
|---|---|---|---|
{rows}

These are traced like any other layer, but need an extension to run, so they are not tested:

| Layer | Needs |
|---|---|
{missing}
"""

if __name__ == "__main__":
    PAGE.write_text(page({name: explained(name) for name in CASES}), "utf-8")
