"""Vector versions of the functions that LLVM would hand to the C library one lane at a time.

Each is a range reduction and a Taylor series, long enough for the type, and good to a few units in the last
place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fanin.backends.llvm.lanes import Lanes


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"float": _Format("i32", 23, 127, 8, 5), "double": _Format("i64", 52, 1023, 14, 11)}
# ln 2 in two parts; the first is short, so that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058277e-4


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    result = x.alike(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _at_most(x: Lanes, limit: float) -> Lanes:
    return (x > limit).choose(limit, x)


def exp(x: Lanes) -> Lanes:
    form = _FORMATS[x.element]
    lowest = -(form.bias + form.fraction_bits + 1) * math.log(2)
    # Far below the range the answer is chosen, not computed: underflowing is slow on many processors.
    vanishes = x < lowest
    x = _at_most(vanishes.choose(0.0, x), (form.bias + 2) * math.log(2))
    # Adding this leaves the nearest integer in the low bits.
    shifter = 1.5 * 2.0**form.fraction_bits
    shifted = x.multiply_add(1 / math.log(2), shifter)
    exponent = shifted - shifter
    rest = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    result = _polynomial(rest, [1 / math.factorial(k) for k in range(form.exp_terms)])
    # Two factors, since the power itself may be too large or small for the type.
    whole = shifted.convert("bitcast", form.integer)
    half = whole.binary("ashr", 1)
    for part in (half, whole.binary("sub", half)):
        result = result * part.binary("add", form.bias).binary("shl", form.fraction_bits).convert(
            "bitcast", x.element
        )
    return vanishes.choose(0.0, result)


def expm1(x: Lanes) -> Lanes:
    series = _polynomial(x, [1 / math.factorial(k + 1) for k in range(_FORMATS[x.element].exp_terms)])
    return (x.intrinsic("fabs") < 0.4).choose(x * series, exp(x) - 1.0)


def tanh(x: Lanes) -> Lanes:
    grown = expm1(_at_most(x.intrinsic("fabs"), 20.0) * 2.0)
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def log(x: Lanes) -> Lanes:
    form = _FORMATS[x.element]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = is_subnormal.choose(x * 2.0**form.fraction_bits, x).convert("bitcast", form.integer)
    # x = mantissa * 2**exponent, with the mantissa between sqrt(1/2) and sqrt(2).
    origin = x.alike(math.sqrt(0.5)).convert("bitcast", form.integer)
    whole = bits.binary("sub", origin).binary("ashr", form.fraction_bits)
    mantissa = bits.binary("sub", whole.binary("shl", form.fraction_bits)).convert("bitcast", x.element)
    exponent = whole.convert("sitofp", x.element) - is_subnormal.choose(x.alike(form.fraction_bits), 0.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = exponent.multiply_add(_LN2_HIGH, exponent.multiply_add(_LN2_LOW, series))
    result = (x > 0.0).choose(result, x.equals(0.0).choose(x.alike(-math.inf), math.nan))
    return x.equals(math.inf).choose(x, result)


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1.0
    result = log(rounded) * (x / (rounded - 1.0))
    return rounded.equals(1.0).choose(x, x.equals(math.inf).choose(x, result))


def erf(x: Lanes) -> Lanes:
    if x.element == "double":
        return _by_lane(x, "erf")
    size = _at_most(x.intrinsic("fabs"), 4.0)
    square = size * size
    near = size * _polynomial(
        square, [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(7)]
    )
    # Abramowitz and Stegun, formula 7.1.26.
    t = 1.0 / size.multiply_add(0.3275911, 1.0)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return (size < 0.6).choose(near, (-tail).multiply_add(exp(-square), 1.0)).intrinsic("copysign", x)


def _by_lane(x: Lanes, name: str) -> Lanes:
    block, result = x.block, "poison"
    frozen = block.let(f"freeze {x}")
    for lane in range(x.width):
        value = block.call(
            x.element, name, (x.element, block.let(f"extractelement {x.type} {frozen}, i32 {lane}"))
        )
        result = block.let(f"insertelement {x.type} {result}, {x.element} {value}, i32 {lane}")
    return Lanes(block, x.element, x.width, result)
