"""What is concluded from times, on made-up ones."""

from dataclasses import asdict

from benchmarks import report, results, skipping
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
