"""What generated source can call besides `tl`, once for the compiler and once for the interpreter.

The interpreter has no libdevice, converts bfloat16 inexactly, and is very slow to call a Triton function,
so it is given NumPy versions.
"""

from __future__ import annotations

import linecache
import types
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.runtime.interpreter import TensorHandle
from triton.runtime.jit import JITFunction


def define(source: str, scope: dict[str, Any]) -> Callable[..., None]:
    """The function `sweep` in `source`. Triton reads its text through `linecache`, so no file is needed."""
    name = f"<fanin sweep {zlib.crc32(source.encode()):08x}{len(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"__name__": __name__, "tl": tl, **scope}
    exec(compile(source, name, "exec", dont_inherit=True), scope)
    return scope["sweep"]


# JITFunction and tl.reduce, not triton.jit and tl.sum: these compile whatever TRITON_INTERPRET was at import.
@JITFunction
def _add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@JITFunction
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)  # tl.max would drop a NaN


@JITFunction
def _smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, tl.PropagateNan.ALL)


@JITFunction
def _sum_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, _add)


@JITFunction
def _max_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, _larger)


@JITFunction
def _min_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, _smaller)


@JITFunction
def _to_bfloat16(x: tl.tensor) -> tl.tensor:
    return x.to(tl.bfloat16)


@JITFunction
def _from_bfloat16(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float32)


COMPILED = {
    "libdevice": libdevice,
    "sum_along": _sum_along,
    "max_along": _max_along,
    "min_along": _min_along,
    "to_bfloat16": _to_bfloat16,
    "from_bfloat16": _from_bfloat16,
}


def interpreted_value(data: np.ndarray, dtype: tl.dtype, shape: tuple[int, ...] = ()) -> tl.tensor:
    handle = TensorHandle(np.reshape(data, shape or 1), dtype)
    return tl.tensor(handle, tl.block_type(dtype, list(shape)) if shape else dtype)


def _elementwise(
    function: Callable[..., np.ndarray], dtype: tl.dtype | None = None
) -> Callable[..., tl.tensor]:
    def call(*args: tl.tensor) -> tl.tensor:
        data = function(*(arg.handle.data for arg in args))
        is_block = any(arg.type.is_block() for arg in args)
        return interpreted_value(data, dtype or args[0].dtype, data.shape if is_block else ())

    return call


def _along(function: Callable[..., np.ndarray]) -> Callable[..., tl.tensor]:
    def call(x: tl.tensor, axis: int) -> tl.tensor:
        data = function(x.handle.data, axis)
        return interpreted_value(data, x.dtype, data.shape)

    return call


def _erf(data: np.ndarray) -> np.ndarray:
    return torch.from_numpy(data.copy()).erf().numpy()


def _bfloat16_bits(data: np.ndarray) -> np.ndarray:
    return torch.from_numpy(data.copy()).bfloat16().view(torch.uint16).numpy()


_SAME_NAME = ("floor", "ceil", "rint", "trunc", "exp", "expm1", "log", "log1p", "tanh")
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh")
_LIBDEVICE: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in (*_SAME_NAME, *_TRIGONOMETRIC)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{"div_rn": np.divide, "rcp_rn": np.reciprocal, "sqrt_rn": np.sqrt, "pow": np.power, "erf": _erf},
}

INTERPRETED = {
    # The interpreter cannot turn a loaded bound into an integer with NumPy 2.4.
    "range": lambda start, stop, step: range(start, stop.handle.data.item(), step),
    "libdevice": types.SimpleNamespace(**{name: _elementwise(f) for name, f in _LIBDEVICE.items()}),
    "sum_along": _along(np.sum),
    "max_along": _along(np.max),
    "min_along": _along(np.min),
    "to_bfloat16": _elementwise(_bfloat16_bits, tl.bfloat16),
    "from_bfloat16": _elementwise(lambda bits: (bits.astype(np.uint32) << 16).view(np.float32), tl.float32),
}
