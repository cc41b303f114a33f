"""What is concluded from times, on made-up ones."""

import re
from argparse import Namespace
from dataclasses import asdict

import pytest

from benchmarks import report, results, runner, skipping, summary
from benchmarks.suite import Case, Contender
from benchmarks.suites import SUITES


def row(graph, nodes, edges, width=64, **outcomes):
    def result(outcome):
        if isinstance(outcome, str):
            return {"status": outcome}
        memory = {"imported_bytes": 0, "prepared_bytes": 0, "peak_bytes": 2e9}
        return {"status": "ok", "seconds": outcome, "median_seconds": outcome, "runs": 8} | memory

    outcomes = {name: result(outcome) for name, outcome in outcomes.items()}
    return asdict(Case("GCN", graph, width)) | {"nodes": nodes, "edges": edges, "results": outcomes}


def test_the_summary_is_against_the_fastest_peer_that_finished():
    rows = [
        row("a", 1, 1, fanin=1, dgl=8, pyg=9),
        row("b", 1, 1, fanin=2, dgl="wrong", pyg=1),
        row("c", 1, 1, fanin=1, dgl="memory", pyg="timeout"),
    ]
    machine = {"processor": "P", "vectors": "V", "cores": 1, "memory_bytes": 1}
    stored = {
        "rows": rows,
        "versions": {},
        "hardware": machine | {"bytes_per_second": 1, "flops_per_second": 1},
        "settings": {"threads": 1, "huge_pages": False, "keep_heap": False, "graph_as": "Graph"},
    }
    text = " ".join(report.markdown(stored, SUITES["layers"]).split())
    assert "| GCN | 2 of 3 | 2.00× | 0.50× (b, width 64) |" in text


def test_the_sweeps_summary_lists_what_falls_short():
    def swept(graph, limit, interface="Graph", **outcomes):
        return row(graph, 10, 44, **outcomes) | {"interface": interface, "limit_seconds": limit}

    rows = [
        swept("behind", 2, fanin=2, dgl=4, pyg=1),
        swept("close", 0.5, fanin=1, dgl=1.25, pyg=8),
        swept("at-limit", 0.9, fanin=1, dgl=1, pyg=2),
        swept("sampled", 0.1, "loader", fanin=1, dgl=2, **{"pyg-trimmed": 3}),
        swept("broken", 0.1, "loader", fanin="wrong", dgl=2),
        swept("trained", 0.1, "fanin train", fanin=1, pyg=2),
    ]
    for name, seconds in (("fanin", 0.01), ("pyg", 0.05)):
        rows[-1]["results"][name] |= {"epoch_seconds": seconds, "epochs": 30}
    text = " ".join(summary.markdown([{"suite": "sweep", "settings": {"threads": 2}, "rows": rows}]).split())
    assert "| Graph | 3 | 0.85×; 0.50× | 2.00×; 0.50× |" in text
    assert "| loader | 2 | 2.00×; 2.00× | 3.00×; 3.00× |" in text
    assert "| fanin train, an epoch | 1 | 5.00×; 5.00× | 5.00×; 5.00× |" in text
    assert re.findall(r"GCN on ([\w-]+)|Other cases|no ratio", text) == ["behind", "", "close", "", "broken"]


@pytest.mark.parametrize(
    ("peer_seconds", "measured", "turns"),
    [
        (1e-4, ["fanin", "pyg"], ["pyg", "fanin", "fanin", "pyg"] * 4),
        (0.3, ["fanin", "pyg"], ["pyg", "fanin"]),
        (1e-4, ["fanin"], []),  # the peer's time is from before an interruption
    ],
)
def test_contenders_take_the_same_turns(peer_seconds, measured, turns):
    asked, run = [], runner.Run.__new__(runner.Run)
    run.suite, run.options = SUITES["sweep"], Namespace(output=None)
    run.workers = {
        name: Namespace(process=True, ask=lambda _, name=name: asked.append(name) or {"status": "ok"})
        for name in ("fanin", "pyg")
    }
    run._take_turns(row("a", 1, 1, fanin=1e-4, pyg=peer_seconds), measured)
    assert asked == turns


def test_a_peer_is_ruled_out_only_by_a_case_that_is_smaller_in_vertices_and_edges():
    def verdict(new, old, edge_tensors=0):
        contender = Contender(None, edge_tensors=lambda case: edge_tensors)
        skipped = skipping.cannot_fit(results.case_of(new), new, [old], "pyg", contender, 14e9)
        return skipped and skipped["status"]

    timed_out, fitted = row("a", 10, 100, pyg="timeout"), row("a", 10, 100, pyg=1)
    assert verdict(row("b", 20, 200), timed_out) == "timeout"
    assert verdict(row("b", 20, 50), timed_out) is None
    assert verdict(row("b", 100, 1000), fitted) == "memory"
    assert verdict(row("b", 20, 1000), fitted) is None
    assert verdict(row("b", 10, 30_000_000), fitted, edge_tensors=2) == "memory"
    assert verdict(row("b", 10, 30_000_000), fitted, edge_tensors=1) is None


def test_a_peer_is_outpaced_only_on_graphs_like_those_where_it_lost():
    earlier = [row("sparse", 10, 30, dgl=1, pyg=1.1), row("dense", 10, 900, dgl=1, pyg=5)]
    assert skipping.outpaced(row("denser", 100, 20_000, dgl=1), earlier, "pyg")["status"] == "outpaced"
    assert skipping.outpaced(row("sparser", 100, 200, dgl=1), earlier, "pyg") is None
    assert skipping.outpaced(row("denser", 100, 20_000, dgl="memory"), earlier, "pyg") is None
