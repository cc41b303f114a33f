"""When a peer's earlier results show that running a case would only waste time. Fanin is never skipped."""

from __future__ import annotations

import math

from benchmarks.results import fastest_peer, finished
from benchmarks.suite import Case, Contender, Record

_TELLING_BYTES = 1e9  # below this, fixed costs such as a compiler's would be scaled up with the graph
_OUTPACED = [(1.5, 0.1), (1.0, 3.0)]  # how many times slower a peer was, and the seconds a call would take


def _alike(row: Record, earlier: list[Record], peer: str) -> list[Record]:
    same = ("group", "dtype", "mode")
    return [old for old in earlier if peer in old["results"] and all(old[key] == row[key] for key in same)]


def _degree(row: Record) -> float:
    return row["edges"] / row["nodes"]


def _seconds(row: Record, contender: str) -> float:
    return row["results"][contender]["seconds"]


def _growth(row: Record, old: Record) -> float:
    """A lower bound, whether the cost follows vertices or edges."""
    return min(row["nodes"] / old["nodes"], row["edges"] / old["edges"]) * row["width"] / old["width"]


def cannot_fit(
    case: Case, row: Record, earlier: list[Record], peer: str, contender: Contender, memory_cap: float
) -> Record | None:
    """The result of a peer that must run out of memory or time."""
    needed = contender.edge_tensors(case) * row["edges"] * case.width * case.torch_dtype.itemsize
    for old in _alike(row, earlier, peer):
        result, growth = old["results"][peer], _growth(row, old)
        if result["status"] in ("memory", "timeout") and growth >= 1:
            return {"status": result["status"], "reason": f"as on {old['graph']} at width {old['width']}"}
        if (
            result["status"] == "ok"
            and (used := result["peak_bytes"] - result["prepared_bytes"]) > _TELLING_BYTES
        ):
            needed = max(needed, used * growth)
    return {"status": "memory", "reason": f"needs {needed / 1e9:.0f} GB"} if needed > memory_cap else None


def outpaced(row: Record, earlier: list[Record], peer: str) -> Record | None:
    """The result of a peer that would be slow here, and was behind this case's leader on a like graph.

    Like means nearest in mean degree, which decides whether vertices or edges are the cost.
    """
    leader = fastest_peer(row)
    raced = [old for old in _alike(row, earlier, peer) if {peer, leader} <= finished(old).keys()]
    if leader is None or len({old["graph"] for old in raced}) < 2:
        return None
    like = min(raced, key=lambda old: abs(math.log(_degree(old) / _degree(row))))["graph"]
    gap = min(_seconds(old, peer) / _seconds(old, leader) for old in raced if old["graph"] == like)
    if not any(gap >= least and gap * _seconds(row, leader) > seconds for least, seconds in _OUTPACED):
        return None
    return {"status": "outpaced", "reason": f"{gap:.1f}× slower than {leader} on {like}"}


def likely_order(row: Record, earlier: list[Record], peers: list[str]) -> list[str]:
    """The last winner first, so that it can rule out the others."""
    winners = [fastest_peer(old) for old in earlier if old["group"] == row["group"]]
    return sorted(peers, key=lambda peer: peer not in winners[-1:])
