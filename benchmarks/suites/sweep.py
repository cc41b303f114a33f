"""Every interface at odd widths on other graphs, from a molecule to 100 million edges.

The cases are those of other suites, with their contenders. All combinations would take days. So each layer or
program meets each width once for a number of threads, and the rest is dealt from shuffled decks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from random import Random

from benchmarks import formats
from benchmarks.datasets import GENERATORS, HUGE
from benchmarks.report import times
from benchmarks.results import over_pyg
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial
from benchmarks.suites import commands, layers, minibatch, neighbor_sum, programs, pyg_layers

WIDTHS = (1, 7, 47, 64, 256, 602)
DTYPES = ("float32", "bfloat16")
# Roughly their edges, so that the widest cases keep to graphs on which PyG finishes in a second or two.
GRAPHS = {
    "drug": 44,
    "drugs": 1_400,
    "cora": 11_000,
    "coauthor-cs": 160_000,
    "amazon-photo": 240_000,
    "ca-astroph": 400_000,
    "star": 400_000,
    "grid": 640_000,
    "tolokers": 1_000_000,
    "power-law": 1_600_000,
}
_MOST_VALUES = 150_000_000
_SAMPLED_GRAPHS = ("coauthor-cs", "amazon-photo", "ca-astroph", "grid", "tolokers", "power-law")
_LAYER_INTERFACES = ("Graph", "edge_index", "fanin.nn", "traced", "shard")
_ONLY_TRACED = ("ResGated", "EdgeMLP")
_INTERFACES = {
    **dict.fromkeys(("sum", "mean", "max", "std", neighbor_sum.WEIGHTED), ("aggregate",)),
    **dict.fromkeys(programs.PROGRAMS, ("program",)),
    **dict.fromkeys(layers.GATHERED, _LAYER_INTERFACES),
    **dict.fromkeys(_ONLY_TRACED, ("traced",)),
    **dict.fromkeys(("SAGE-2", "GCN-2", "GAT-2", "PNA-2"), ("loader",)),
}
# These take tens of seconds each. The first list is for an even number of threads.
_TRAINED = (
    [("GCN", "cora", 64), ("GAT", "amazon-photo", 64)],
    [("SAGE", "coauthor-cs", 256), ("GCN", "tolokers", 47)],
)
_HUGE = (
    [Case("GCN", HUGE, 7, "float32", BACKWARD, "Graph"), Case("GAT", HUGE, 7, "float32", FORWARD, "Graph")],
    [
        Case("sum", HUGE, 7, "float32", FORWARD, "aggregate"),
        Case("SAGE", HUGE, 7, "bfloat16", FORWARD, "fanin.nn"),
    ],
)


def _dealt(options: Sequence[str], seed: str) -> Iterator[str]:
    """Each option once, in a shuffled order, and again."""
    random = Random(f"{seed} {options}")
    while True:
        yield from random.sample(options, len(options))


def _rotated(turn: int, group: str, threads: int) -> Iterator[Case]:
    is_sampled, seed = _INTERFACES[group] == ("loader",), f"{group} {threads}"
    graphs = _dealt(_SAMPLED_GRAPHS if is_sampled else list(GRAPHS), seed)
    modes, interfaces = _dealt((FORWARD, BACKWARD), seed), _dealt(_INTERFACES[group], seed)
    for step, width in enumerate(WIDTHS):
        most_edges = _MOST_VALUES / (max(layers.GATHERED.get(group, 3), 2) * width)
        graph = next(name for name in graphs if is_sampled or GRAPHS[name] <= most_edges)
        # Nobody shards a molecule.
        interface = next(way for way in interfaces if not (way == "shard" and graph.startswith("drug")))
        yield Case(group, graph, width, DTYPES[(turn + step + threads) % 2], next(modes), interface)


@cache
def selection(threads: int) -> list[Case]:
    cases = [case for turn, group in enumerate(_INTERFACES) for case in _rotated(turn, group, threads)]
    for model, graph, width in _TRAINED[threads % 2]:
        cases.append(Case(model, graph, width, mode=BACKWARD, interface="fanin train"))
        cases.append(Case(model, graph, width, mode=FORWARD, interface="fanin predict"))
    return sorted(cases, key=lambda case: list(GRAPHS).index(case.graph)) + _HUGE[threads % 2]


def through_interface(task: Task) -> Trial:
    import fanin

    way = task.case.interface
    if way == "traced":  # a subclass keeps PyG's `forward`, so like PyG it gets its normalisation ready made
        layer = pyg_layers.layer_for(task, prepared=True)
        layer.__class__ = type(f"Own{type(layer).__name__}", (type(layer),), {})
        return pyg_layers.layer_trial(task, fanin.accelerate(layer), *pyg_layers.prepared_graph(task))
    graph = formats.for_fanin(task.dataset, "edge_index" if way == "edge_index" else "Graph")
    if way == "fanin.nn":
        return pyg_layers.layer_trial(task, pyg_layers.layer_for(task, False, library=way), graph)
    layer = fanin.accelerate(pyg_layers.layer_for(task, prepared=False))
    return pyg_layers.layer_trial(
        task, layer, fanin.distributed.shard(graph, "block") if way == "shard" else graph
    )


def _is_worth_compiling(case: Case) -> bool:
    """A compilation takes tens of seconds, until it is cached."""
    return case.width == 64 and case.dtype == "float32"


def _changed(suite: Suite, contenders: dict[str, Contender]) -> Suite:
    return replace(suite, contenders={**suite.contenders, **contenders})


_PEERS = layers.SUITE.contenders
_LAYERS = _changed(
    layers.SUITE,
    {
        FANIN: replace(_PEERS[FANIN], prepare=through_interface),
        "pyg-sparse": replace(
            _PEERS["pyg-sparse"], supports=lambda case: case.group in layers.SUMS and case.graph != HUGE
        ),
        "pyg-compiled": replace(_PEERS["pyg-compiled"], supports=_is_worth_compiling),
    },
)
_PARTS = {
    "aggregate": _changed(
        neighbor_sum.SUITE, {"pyg": Contender(neighbor_sum.pyg_scatter, ("torch_geometric",))}
    ),
    "program": programs.SUITE,
    **dict.fromkeys(_LAYER_INTERFACES, _LAYERS),
    "loader": minibatch.SUITE,
    **dict.fromkeys(("fanin train", "fanin predict"), commands.SUITE),
}


def _joined(name: str) -> Contender:
    """One process does what the contenders of this name do in all parts."""
    parts = {way: suite.contenders[name] for way, suite in _PARTS.items() if name in suite.contenders}
    (environment,) = {part.environment for part in parts.values()}
    return Contender(
        lambda task: parts[task.case.interface].prepare(task),
        tuple(dict.fromkeys(library for part in parts.values() for library in part.libraries)),
        environment,
        lambda case: case.interface in parts and parts[case.interface].supports(case),
        lambda case: parts[case.interface].edge_tensors(case),
    )


SUITE = Suite(
    summary="Every interface at odd widths on other graphs, from a molecule to 100 million edges.",
    contenders={name: _joined(name) for suite in _PARTS.values() for name in suite.contenders},
    reference=lambda case, dataset: _PARTS[case.interface].reference(case, dataset),
    work=lambda case, *others: _PARTS[case.interface].work(case, *others),
    selection=selection,
    groups=list(_INTERFACES),
    graphs=[*GRAPHS, HUGE],
    generated_graphs=[name for name in (*GRAPHS, HUGE) if name in GENERATORS],
    widths=WIDTHS,
    modes=(FORWARD, BACKWARD),
    dtypes=DTYPES,
    seconds=0.02,
    rounds=8,
    columns={"Over PyG": lambda row: times(over_pyg(row)), **commands.SUITE.columns},
)
