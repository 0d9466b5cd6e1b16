"""CUDA's libdevice, by symbol. Triton's front end picks the symbol, so its dtype rules hold."""

import operator
import re
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import scipy

from ..faults import unsupported
from .floats import TO_WHOLE, fused_multiply_add, round_directed, square_root, to_integer

Function = Callable[..., Any]


def _special(name: str) -> Function:
    """Looked up late, since the import would add 0.2 s to each worker's start."""
    return lambda *operands: getattr(scipy.special, name)(*operands)


def _norm(*sides: np.ndarray) -> np.ndarray:
    return reduce(np.hypot, sides)


def _round(x: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _sinpi(x: np.ndarray) -> np.ndarray:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    rest = np.fmod(x, 2 * y)  # exact, and it keeps the quotient's parity
    return np.where(np.isinf(y), rest, rest - y * np.rint(rest / y))


def _logb(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(np.abs(x)))


_NUMPY = """ceil copysign cos cosh cbrt exp exp2 expm1 fabs floor fmod hypot isinf isnan ldexp log
    log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc"""
_SCIPY = "erf erfc erfcinv erfcx erfinv exp10 j0 j1 y0 y1 yn"

# These get float64 operands, and their results are then rounded.
_MATHS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{name: _special(name) for name in _SCIPY.split()},
    **{f"a{f}{h}": getattr(np, f"arc{f}{h}") for f in ("sin", "cos", "tan") for h in ("", "h")},
    **dict.fromkeys(["norm3d", "norm4d"], _norm),
    **dict.fromkeys(["rhypot", "rnorm3d", "rnorm4d"], lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(["rsqrt", "frsqrt_rn"], lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(["finite", "isfinite"], np.isfinite),
    **dict.fromkeys(["round", "llround"], _round),
    **dict.fromkeys(["nearbyint", "llrint"], np.rint),
    **dict.fromkeys(["pow", "powi"], np.power),
    "atan2": np.arctan2,
    "cospi": lambda x: _sinpi(0.5 - np.abs(np.fmod(x, 2))),
    "cyl_bessel_i0": _special("i0"),
    "cyl_bessel_i1": _special("i1"),
    "fast_fdivide": lambda x, y: x * np.where(np.abs(y) > 2.0**126, 0 * np.sign(y), 1 / y),
    "fast_pow": lambda x, y: np.exp2(y * np.log2(x)),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "ilogb": lambda x: np.where(np.isnan(x), -np.inf, _logb(x)),
    "jn": _special("jv"),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
    "logb": _logb,
    "normcdf": _special("ndtr"),
    "normcdfinv": _special("ndtri"),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "remainder": _remainder,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "scalbn": np.ldexp,
    "sinpi": _sinpi,
    "tgamma": _special("gamma"),
}


def _byte_perm(width: int, x: int, y: int, selector: int) -> int:
    source = (y << 32 | x % 2**32) % 2**64
    return sum((source >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i for i in range(4))


def _low_24(x: int) -> int:
    return (x + 2**23) % 2**24 - 2**23


# These get the operands' width in bits, then one lane of each as a Python integer.
_INTEGER: dict[str, Function] = {
    **dict.fromkeys(["abs", "llabs"], lambda width, x: abs(x)),
    **dict.fromkeys(["mulhi", "mul64hi"], lambda width, x, y: x * y >> width),
    "brev": lambda width, x: int(f"{x % 2**width:0{width}b}"[::-1], 2),
    "byte_perm": _byte_perm,
    "clz": lambda width, x: width - (x % 2**width).bit_length(),
    "ffs": lambda width, x: (x & -x).bit_length(),
    "hadd": lambda width, x, y: (x + y) >> 1,
    "mul24": lambda width, x, y: _low_24(x) * _low_24(y),
    "popc": lambda width, x: (x % 2**width).bit_count(),
    "rhadd": lambda width, x, y: (x + y + 1) >> 1,
    "sad": lambda width, x, y, z: abs(x - y) + z,
    "umul24": lambda width, x, y: (x % 2**24) * (y % 2**24),
}

# These get the operands as they are.
_EXACT: dict[str, Function] = {
    "double2hiint": lambda x: x.view(np.int64) >> 32,
    "double2loint": lambda x: x.view(np.int64),
    "fma": fused_multiply_add,
    "hiloint2double": lambda high, low: (high.astype("i8") << 32 | low.view("u4")).view("f8"),
    "nextafter": np.nextafter,
}

# What takes a rounding mode: its form for arrays, and for exact fractions.
_ROUNDED: dict[str, tuple[Function, Function]] = {
    "add": (np.add, operator.add),
    "div": (np.divide, operator.truediv),
    "fma": (fused_multiply_add, lambda x, y, z: x * y + z),
    "mul": (np.multiply, operator.mul),
    "rcp": (np.reciprocal, lambda x: 1 / x),
    "sqrt": (np.sqrt, square_root),
    "sub": (np.subtract, operator.sub),
}


def _maths(function: Function, dtype: np.dtype, *operands: np.ndarray) -> np.ndarray:
    result = function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands))
    return result.astype(dtype) if dtype.kind in "fb" else to_integer(result, dtype)


def _integer(function: Function, dtype: np.dtype, *operands: np.ndarray) -> np.ndarray:
    lanes = np.frompyfunc(partial(function, 8 * operands[0].itemsize), len(operands), 1)
    return (lanes(*operands) % 2**64).astype(np.uint64).astype(dtype)


def _rounded(name: str, mode: str, dtype: np.dtype, *operands: np.ndarray) -> np.ndarray:
    nearest, exact = _ROUNDED[name]
    return round_directed(nearest(*operands).astype(dtype), mode, exact, *operands)


def _converted(mode: str, dtype: np.dtype, x: np.ndarray) -> np.ndarray:
    if dtype.kind == "f":
        return round_directed(x.astype(dtype), mode, operator.pos, x)
    return to_integer(TO_WHOLE[mode](x), dtype)


@cache
def model(symbol: str) -> Function:
    """A function of the result's dtype and the operands."""
    name = symbol.removeprefix("__nv_")
    if match := re.fullmatch(rf"[fd]?({'|'.join(_ROUNDED)})f?_(r[nzdu])", name):
        return partial(_rounded, match[1], match[2])
    if match := re.fullmatch(r"\w+2\w+_(r[nzdu])", name):
        return partial(_converted, match[1])
    if "_as_" in name:
        return lambda dtype, x: x.view(dtype)
    # Affixes say which type a symbol is for, or that it trades accuracy for speed.
    stem = re.sub(r"(f|d|ll)$", "", name)
    for key in name, stem, re.sub(r"^(u|fast_)", "", name), stem.removeprefix("fast_"):
        if key in _MATHS:
            return partial(_maths, _MATHS[key])
        if key in _INTEGER:
            return partial(_integer, _INTEGER[key])
        if key in _EXACT:
            return lambda dtype, *operands: _EXACT[key](*operands).astype(dtype)
    raise unsupported(f"the external function {symbol}")
