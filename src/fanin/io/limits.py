"""Checks of what a file claims, made before anything of that size is allocated."""

from fanin.machine import total_memory

MOST_VERTICES = 2**31 - 1
MOST_MEMBERS = 100_000
# Text may always grow to the first size, and beyond it by no more than the factor.
_FREE_EXPANSION, _MOST_EXPANSION = 512 << 20, 200
_BYTES_PER_VERTEX, _BYTES_PER_EDGE = 80, 16


def most_bytes() -> int:
    """Half of the memory: whatever is read is copied at least once."""
    return total_memory() // 2


def most_expanded(packed: int) -> int:
    return min(max(_FREE_EXPANSION, _MOST_EXPANSION * packed), most_bytes())


def check_bytes(where: object, what: str, size: int) -> None:
    if size > most_bytes():
        raise ValueError(
            f"{where}: {what} would take {_shown(size)}; "
            f"the limit is half of the memory, {_shown(most_bytes())}"
        )


def check_expansion(where: object, packed: int, expanded: int) -> None:
    if expanded > most_expanded(packed):
        raise ValueError(
            f"{where}: expands past {_shown(most_expanded(packed))}, the limit for {packed:,} "
            "compressed bytes; if that is intended, unpack it first"
        )


def check_graph(where: object, vertices: int, edges: int = 0) -> None:
    if min(vertices, edges) < 0:
        raise ValueError(f"{where}: a count is negative")
    if vertices > MOST_VERTICES:
        raise ValueError(f"{where}: claims {vertices:,} vertices; the limit is {MOST_VERTICES:,}")
    size = vertices * _BYTES_PER_VERTEX + edges * _BYTES_PER_EDGE
    check_bytes(where, f"{vertices:,} vertices and {edges:,} edges", size)


def _shown(size: int) -> str:
    return f"{size >> 30:,} GiB" if size >> 34 else f"{size >> 20:,} MiB"
