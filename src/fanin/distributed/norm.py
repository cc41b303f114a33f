"""Batch normalisation over all ranks. Layers on shards use it too, so it is defined beside them."""

from fanin.nn.global_norm import BatchNorm, convert_batch_norm

__all__ = ["BatchNorm", "convert_batch_norm"]
