"""GIST (Wolfe et al.): a wide model is trained as narrow sub-models, which are drawn anew in each round."""

from fanin.distributed.gist.rounds import Rounds, Turn
from fanin.distributed.gist.splitting import Block, Split
from fanin.distributed.gist.store import allocate
from fanin.distributed.gist.streaming import infer_in_blocks

__all__ = ["Block", "Rounds", "Split", "Turn", "allocate", "infer_in_blocks"]
