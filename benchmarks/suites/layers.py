"""One layer, forward and backward: its time, and in fresh processes its memory."""

from __future__ import annotations

from dataclasses import replace

from benchmarks.checking import matrix_entries
from benchmarks.datasets import BENCHMARK_GRAPHS, GENERATED_GRAPHS, Arrays, Dataset
from benchmarks.results import finished, working_bytes
from benchmarks.suite import BACKWARD, FANIN, Case, Contender, Record, Suite
from benchmarks.suites import dgl_layers, pyg_layers

SUMS = ("GCN", "SAGE", "GIN", "GraphConv", "APPNP")
_VECTOR_MESSAGES = ("GATv2", "EdgeConv", "PNA")
# Tensors of edges × width that gather and scatter hold at once, at least.
GATHERED = {"GCN": 2, "SAGE": 1, "GIN": 1, "GAT": 2, "GATv2": 3, "Transformer": 3, "EdgeConv": 3, "PNA": 6}
_OTHERS = {"GINE": 3, "GraphConv": 1, "APPNP": 2, "ResGated": 4, "EdgeMLP": 5}
GATHERED |= _OTHERS


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    """Features, results and their gradients move once; the weight matrices are applied to vertices."""
    features = dataset.nodes * case.width * case.torch_dtype.itemsize
    passes, products, arrays = (2, 3, 5) if case.mode == BACKWARD else (1, 1, 2)
    moved = arrays * features + passes * 4 * (dataset.edges + dataset.nodes)
    multiplications = matrix_entries(reference) * dataset.nodes
    if case.group == "GINE":
        moved += dataset.edges * case.width * case.torch_dtype.itemsize
    if case.group == "EdgeMLP":  # its second matrix lies between two ReLUs, and so stays on edges
        multiplications += case.width**2 * (dataset.edges - dataset.nodes)
    return moved, 2 * products * multiplications + passes * dataset.edges * case.width


def _share_of_pyg(row: Record) -> str:
    results = finished(row)
    return (
        f"1/{working_bytes(results['pyg']) / working_bytes(results[FANIN]):.1f}" if "pyg" in results else ""
    )


_PYG = ("torch_geometric", "torch_geometric.nn")

SUITE = Suite(
    summary="A PyG layer through fanin.accelerate, against DGL and PyG: plain, torch-sparse, compiled.",
    contenders={
        FANIN: Contender(pyg_layers.accelerated, ("fanin", *_PYG)),
        "dgl": Contender(
            dgl_layers.prepare,
            ("dgl", "dgl.nn"),
            "dgl",
            supports=lambda case: case.dtype != "float16",
            edge_tensors=lambda case: GATHERED[case.group] if case.group in _VECTOR_MESSAGES else 0,
        ),
        "pyg-sparse": Contender(
            pyg_layers.with_torch_sparse,
            (*_PYG, "torch_sparse"),
            "pyg",
            edge_tensors=lambda case: 0 if case.group in SUMS else GATHERED[case.group],
        ),
        "pyg-compiled": Contender(pyg_layers.compiled, (*_PYG, "torch._inductor.compile_fx")),
        "pyg": Contender(pyg_layers.eager, _PYG, edge_tensors=lambda case: GATHERED[case.group]),
    },
    reference=pyg_layers.reference,
    work=work,
    groups=[name for name in GATHERED if name not in _OTHERS],
    other_groups=list(_OTHERS),
    graphs=BENCHMARK_GRAPHS,
    generated_graphs=GENERATED_GRAPHS,
    widths=[64, 128],
    seconds=0.15,
    skips_outpaced=True,
)

MEMORY = replace(
    SUITE,
    summary="The peak memory of layers with a vector for each edge, each case in a new process.",
    contenders={name: SUITE.contenders[name] for name in (FANIN, "pyg")},
    groups=_VECTOR_MESSAGES,
    other_groups=[group for group in SUITE.groups if group not in _VECTOR_MESSAGES],
    graphs=["fbartist", "collab"],
    generated_graphs=["grid"],
    widths=[128],
    work=None,
    seconds=0,
    skips_outpaced=False,
    fresh_processes=[FANIN, "pyg"],
    columns={
        "Of PyG's": _share_of_pyg,
        "Fanin's process, GB": lambda row: f"{row['results'][FANIN]['peak_bytes'] / 1e9:.2f}",
    },
)
