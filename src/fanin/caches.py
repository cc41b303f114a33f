"""What Fanin holds on to between calls."""

from fanin.graph.convert import forget_recent
from fanin.native import memory


def empty_cache() -> None:
    """Lets go of the idle output buffers and of the graphs whose `edge_index` is gone."""
    forget_recent()
    memory.empty_cache()
