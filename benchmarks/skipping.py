"""When a peer's earlier results show that running a case would only waste time. Fanin is never skipped."""

from __future__ import annotations

from benchmarks.results import fastest_peer
from benchmarks.suite import Case, Contender, Record

_TELLING_BYTES = 1e9  # below this, fixed costs such as a compiler's would be scaled up with the graph
_CHEAP_SECONDS = 0.3
OUTPACED = 1.5


def _alike(row: Record, earlier: list[Record], peer: str) -> list[Record]:
    same = ("group", "dtype", "mode")
    return [old for old in earlier if peer in old["results"] and all(old[key] == row[key] for key in same)]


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
    """The result of a peer that would be slow here and has always been well behind one that finished here."""
    leader = fastest_peer(row)
    if leader is None:
        return None
    raced = [
        (old, old["results"][peer]["seconds"], old["results"][leader]["seconds"])
        for old in _alike(row, earlier, peer)
        if all("seconds" in old["results"].get(name, {}) for name in (peer, leader))
    ]
    if len({old["graph"] for old, _, _ in raced}) < 2:
        return None
    gap = min(own / leading for _, own, leading in raced)
    if gap < OUTPACED or gap * row["results"][leader]["seconds"] < _CHEAP_SECONDS:
        return None
    return {"status": "outpaced", "reason": f"at least {gap:.1f}× slower than {leader} in {len(raced)} cases"}


def likely_order(row: Record, earlier: list[Record], peers: list[str]) -> list[str]:
    """The last winner first, so that it can rule out the others."""
    winners = [fastest_peer(old) for old in earlier if old["group"] == row["group"]]
    return sorted(peers, key=lambda peer: peer not in winners[-1:])
