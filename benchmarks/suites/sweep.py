"""Every layer at odd widths on graphs that nothing was tuned on, through each way of calling it.

All combinations would take days. Each layer meets each width once for a dtype, and the graph, the mode and
the interface rotate.
"""

from __future__ import annotations

from dataclasses import replace

from torch import nn

from benchmarks import checking, formats
from benchmarks.results import case_of, finished
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Record, Task, Trial
from benchmarks.suites import layers, pyg_layers

WIDTHS = (1, 7, 47, 64, 256, 602)
# Roughly their edges, so that the widest cases keep to graphs on which PyG finishes in seconds.
GRAPHS = {
    "drug": 44,
    "drugs": 1_400,
    "cora": 11_000,
    "amazon-photo": 240_000,
    "star": 400_000,
    "grid": 640_000,
    "tolokers": 1_000_000,
    "power-law": 1_600_000,
}
INTERFACES = ("Graph", "edge_index", "subclass", "shard")
_MOST_VALUES = 80_000_000


def _turn(case: Case) -> tuple[int, int]:
    width = WIDTHS.index(case.width) if case.width in WIDTHS else case.width
    return layers.SUITE.groups.index(case.group) + 3 * (case.dtype != "float32"), width


def includes(case: Case) -> bool:
    layer, width = _turn(case)
    fitting = [name for name, edges in GRAPHS.items() if edges * case.width <= _MOST_VALUES] or ["drug"]
    mode = (FORWARD, BACKWARD)[(layer // 2 + width) % 2]
    return case.mode == mode and (
        case.graph not in GRAPHS or case.graph == fitting[(layer + 3 * width) % len(fitting)]
    )


def interface(case: Case) -> str:
    layer, width = _turn(case)
    way = INTERFACES[(layer + layer // 4 + width // 2 + width) % len(INTERFACES)]
    return "Graph" if way == "shard" and case.graph.startswith("drug") else way  # nobody shards a molecule


def _subclassed(layer: nn.Module) -> nn.Module:
    """The same layer as a user's own, which keeps its `forward` and is traced."""
    layer.__class__ = type(f"Own{type(layer).__name__}", (type(layer),), {})
    return layer


def through_interface(task: Task) -> Trial:
    import fanin

    way = interface(task.case)
    if way == "subclass":  # it keeps PyG's normalisation, so like PyG it gets that ready made
        layer, graph = _subclassed(pyg_layers.layer_for(task, prepared=True)), pyg_layers.prepared_graph(task)
    else:
        layer, given = (
            pyg_layers.layer_for(task, prepared=False),
            "edge_index" if way == "edge_index" else "Graph",
        )
        edges = formats.for_fanin(task.dataset, given)
        graph = [fanin.distributed.shard(edges, "block") if way == "shard" else edges]
    fanin.accelerate(layer)
    return checking.trial(task, lambda x: layer(x, *graph), layer.parameters())


def _over_pyg(row: Record) -> str:
    results = finished(row)
    return f"{results['pyg']['seconds'] / results[FANIN]['seconds']:.2f}×" if "pyg" in results else ""


SUITE = replace(
    layers.SUITE,
    summary="Every layer at odd widths on other graphs, through each interface.",
    contenders=layers.SUITE.contenders
    | {FANIN: replace(layers.SUITE.contenders[FANIN], prepare=through_interface)},
    graphs=list(GRAPHS),
    widths=WIDTHS,
    modes=(FORWARD, BACKWARD),
    includes=includes,
    seconds=0.05,
    skips_outpaced=False,
    columns={"Interface": lambda row: interface(case_of(row)), "Over PyG": _over_pyg},
)
