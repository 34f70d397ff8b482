# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""ATen's elementwise ops as formulas, with the arguments of their schemas."""

import math
from collections.abc import Callable
from functools import partial

from .writer import Call, Constant, Expr, Operand, Select

_ONE = Constant(1)


def call(op: str, *operands: Operand) -> Expr:
    return Call(op, operands)


def compare(predicate: str, a: Operand, b: Operand) -> Expr:
    return Select(predicate, (a, b, 1, 0))


def truth(x: Operand) -> Expr:
    return compare("une", x, 0)


def where(condition: Operand, a: Operand, b: Operand) -> Expr:
    return Select("une", (condition, 0, a, b))


absolute, sqrt = partial(call, "math.absf"), partial(call, "math.sqrt")
_floor, _exp = partial(call, "math.floor"), partial(call, "math.exp")
maximum, minimum = partial(call, "arith.maximumf"), partial(call, "arith.minimumf")


def _scaled(x: Expr, alpha: Expr | None) -> Expr:
    return x if alpha is None else x * alpha


def power(base: Expr, exponent: Expr) -> Expr:
    """The usual exponents need no math library."""
    value = exponent.value if isinstance(exponent, Constant) else math.nan
    if value in (-0.5, -1, -2):
        return _ONE / power(base, Constant(-value))
    if value in (2, 3, 4):
        return power(base, Constant(value - 1)) * base
    if value in (0.5, 1):
        return base if value == 1 else sqrt(base)
    return call("math.powf", base, exponent)


def _divide(a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr:
    return call(f"math.{rounding_mode}", a / b) if rounding_mode else a / b


def _remainder(a: Expr, b: Expr) -> Expr:
    rest = call("arith.remf", a, b)
    return Select("olt", (rest * _sign(b), 0, rest + b, rest))


def _sign(x: Expr) -> Expr:
    return Select("ogt", (x, 0, 1, Select("olt", (x, 0, -1, 0))))


def _clamp(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _round(x: Expr, decimals: Expr | None = None) -> Expr:
    if decimals is None:
        return call("math.roundeven", x)
    scale = power(Constant(10), decimals)
    return call("math.roundeven", x * scale) / scale


def _sigmoid(x: Expr) -> Expr:
    return _ONE / (_exp(-x) + 1)


def _softplus(x: Expr, beta: Expr = _ONE, threshold: Operand = 20) -> Expr:
    soft = call("math.log1p", _exp(x * beta)) / beta
    return Select("ogt", (x * beta, threshold, x, soft))


def nan_to_num(
    largest: float,
    x: Expr,
    nan: Expr | None = None,
    posinf: Expr | None = None,
    neginf: Expr | None = None,
) -> Expr:
    finite = Select("oeq", (x, -math.inf, neginf or -largest, x))
    finite = Select("oeq", (x, math.inf, posinf or largest, finite))
    return Select("uno", (x, x, nan or 0, finite))


_IN_MATH = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp exp2 "
    "expm1 floor log log10 log1p log2 sin sinh sqrt tan tanh trunc"
)
_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_PREDICATES |= {"gt": "ogt", "ge": "oge"}

FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: partial(call, f"math.{name}") for name in _IN_MATH.split()},
    **{name: partial(compare, how) for name, how in _PREDICATES.items()},
    "add": lambda a, b, alpha=None: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=None: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=None: b - _scaled(a, alpha),
    "mul": lambda a, b: a * b,
    "div": _divide,
    "floor_divide": lambda a, b: _floor(a / b),
    "remainder": _remainder,
    "fmod": partial(call, "arith.remf"),
    "addcmul": lambda x, a, b, value=None: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value=None: x + _scaled(a, value) / b,
    "lerp": lambda a, b, weight: a * (_ONE - weight) + b * weight,
    "neg": lambda x: -x,
    "abs": absolute,
    "reciprocal": lambda x: _ONE / x,
    "rsqrt": lambda x: _ONE / sqrt(x),
    "pow": power,
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "sign": _sign,
    "sgn": _sign,
    "signbit": lambda x: compare("olt", call("math.copysign", 1, x), 0),
    "round": _round,
    "frac": lambda x: x - call("math.trunc", x),
    "maximum": maximum,
    "minimum": minimum,
    "fmax": partial(call, "arith.maxnumf"),
    "fmin": partial(call, "arith.minnumf"),
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "hardtanh": lambda x, low=-_ONE, high=_ONE: _clamp(x, low, high),
    "relu": lambda x: maximum(x, 0),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "isnan": lambda x: compare("uno", x, x),
    "isinf": lambda x: compare("oeq", absolute(x), math.inf),
    "logical_not": lambda x: compare("oeq", x, 0),
    "logical_and": lambda a, b: truth(a) * truth(b),
    "logical_or": lambda a, b: maximum(truth(a), truth(b)),
    "logical_xor": lambda a, b: compare("une", truth(a), truth(b)),
    "copy": lambda _, source, non_blocking=None: source,
    "fill": lambda _, value: value,
    "zero": lambda _: Constant(0),
}
