"""The functions that autocast runs in float32 on a GPU. On the CPU it widens none that the tracer knows."""

from __future__ import annotations

from typing import Any

import torch

WIDENING_DEVICE = "cuda"
WIDENED = frozenset(
    {
        *("exp", "expm1", "log", "log1p", "log2", "log10", "softplus", "acos", "asin", "cosh", "sinh", "tan"),
        *("pow", "__rpow__", "square", "reciprocal", "__rdiv__", "rsqrt"),
        *("sum", "softmax", "log_softmax", "layer_norm", "cosine_similarity"),
        *("norm", "normalize", "linalg_norm", "linalg_vector_norm"),
        *("special_expm1", "special_log1p", "special_softmax", "special_log_softmax"),
    }
)


def widens(func: Any) -> bool:
    return torch.is_autocast_enabled(WIDENING_DEVICE) and getattr(func, "__name__", None) in WIDENED
