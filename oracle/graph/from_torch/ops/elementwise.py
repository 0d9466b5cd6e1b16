"""Arithmetic, functions and logic, one element at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from oracle.model.dtypes import float_format, is_float

from .rule import Array, Out, Rule, alike, cast, takes_all

_BOOL = np.dtype(bool)


def _operands(out: Out, *operands: Any) -> list[Array]:
    """Operands in the result's type, or in float32 if that type would lose a number."""
    numbers = (abs(x) for x in operands if isinstance(x, int | float))
    is_kept = out.dtype == out.wide or all(_is_kept(x, out.dtype) for x in numbers)
    return alike(out.dtype if is_kept and out.dtype.itemsize > 1 else out.wide, *operands)


def _is_kept(number: float, dtype: np.dtype) -> bool:
    """Whether a narrow type holds a number, or one near it that is known to be a rounding."""
    if not (number and math.isfinite(number)):
        return True
    format, held = float_format(dtype), float(cast(number, dtype))
    looks_exact = held.is_integer() or math.frexp(held)[0] == 0.5
    return format.tiny <= number <= format.largest and (held == number or not looks_exact)


def _plain(function: Callable[..., Array], on_bools: Callable[..., Array] | None = None) -> Rule:
    """A rule for an op that is one step, in the result's type."""

    def rule(out: Out, x: Any, **others: Any) -> Array:
        chosen = on_bools if on_bools and out.dtype == _BOOL else function
        return chosen(*_operands(out, x, *others.values()))

    return rule


def _wide(function: Callable[..., Array]) -> Rule:
    """A rule for a function of several steps, which torch takes in float32 at least."""
    return lambda out, x, **options: function(cast(x, out.wide), **options)


def _compared(function: Callable[..., Array]) -> Rule:
    return lambda out, x, **other: function(*alike(out.promoted, x, *other.values()))


def _logical(function: Callable[..., Array]) -> Rule:
    return lambda out, x, **other: function(*alike(_BOOL, x, *other.values()))


def _of_floats(function: Callable[[Array], Array]) -> Rule:
    """A rule for a rounding, which leaves an integer as it is."""
    return lambda out, x: function(x) if is_float(x.dtype) else x


def _scaled_sum(function: Callable[..., Array]) -> Rule:
    def rule(out: Out, x: Any, alpha: Any = 1, **other: Any) -> Array:
        x, y, factor = _operands(out, x, *other.values(), alpha)
        if out.dtype == _BOOL:
            return x | (y & factor)
        return function(x, y if alpha == 1 else lax.mul(y, factor))

    return rule


def _divide(out: Out, x: Any, rounding_mode: str | None = None, **other: Any) -> Array:
    x, y = _operands(out, x, *other.values())
    if rounding_mode == "floor":
        return lax.floor(lax.div(x, y)) if is_float(out.dtype) else jnp.floor_divide(x, y)
    return _trunc(lax.div(x, y)) if rounding_mode and is_float(out.dtype) else lax.div(x, y)


def _trunc(x: Array) -> Array:
    return jnp.where(x < 0, lax.ceil(x), lax.floor(x))


def _round(out: Out, x: Array, decimals: int = 0) -> Array:
    nearest = partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN)
    if not is_float(x.dtype):
        return x if decimals >= 0 else NotImplemented
    if not decimals:
        return nearest(x)
    x, scale = alike(out.wide, x, 10.0 ** abs(decimals))
    return nearest(x * scale) / scale if decimals > 0 else nearest(x / scale) * scale


def _power(out: Out, x: Any, **other: Any) -> Array:
    (exponent,) = other.values()
    if isinstance(exponent, int | float):
        x = cast(x, out.dtype)
        if abs(exponent) == 0.5:
            return lax.sqrt(x) if exponent > 0 else lax.rsqrt(x)
        if float(exponent).is_integer() and (exponent >= 0 or is_float(x.dtype)):
            return x if exponent == 1 else lax.integer_pow(x, int(exponent))
    return (lax.pow if is_float(out.dtype) else jnp.power)(*alike(out.wide, x, exponent))


def _clamp(out: Out, x: Array, min: Any = None, max: Any = None) -> Array:
    for bound, function in (min, lax.max), (max, lax.min):
        x = x if bound is None else function(*_operands(out, x, bound))
    return x


def _past_nan(extreme: Callable[..., Array], x: Array, y: Array) -> Array:
    return extreme(jnp.where(x != x, y, x), jnp.where(y != y, x, y))


def _where(out: Out, condition: Array, **branches: Any) -> Array:
    chosen, other = alike(out.dtype, *branches.values())
    return jnp.where(cast(condition, _BOOL), chosen, other)


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return jax.nn.gelu(x, approximate=True)
    return x * 0.5 * (1 + lax.erf(x * math.sqrt(0.5)))


def _softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    scaled = x if beta == 1 else x * beta
    soft = jax.nn.softplus(scaled)
    return jnp.where(scaled > threshold, x, soft if beta == 1 else soft / beta)


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    below = jnp.where(x > 0, 0, x)
    return jnp.where(x > 0, x * scale, lax.expm1(below * input_scale) * (alpha * scale))


def _sign(out: Out, x: Array) -> Array:
    return x if x.dtype == _BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _shift_right(x: Array, by: Array) -> Array:
    is_signed = x.dtype.kind == "i"
    return (lax.shift_right_arithmetic if is_signed else lax.shift_right_logical)(x, by)


_SAME_NAME = (
    "exp exp2 expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh erf erfc lgamma digamma neg atan2 nextafter bitwise_not bitwise_and bitwise_or "
    "bitwise_xor"
)

OPS: dict[str, Rule] = {
    **{name: _plain(getattr(lax, name)) for name in _SAME_NAME.split()},
    **{name: _compared(getattr(lax, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"logical_{x}": _logical(getattr(lax, f"bitwise_{x}")) for x in ("not", "and", "or", "xor")},
    **dict.fromkeys(["bitwise_left_shift", "shift_left", "__lshift__"], _plain(lax.shift_left)),
    **dict.fromkeys(
        ["bitwise_right_shift", "shift_right_arithmetic", "__rshift__"], _plain(_shift_right)
    ),
    **dict.fromkeys(["erfinv", "erf_inv"], _plain(lax.erf_inv)),
    **dict.fromkeys(["sign", "sgn"], _sign),
    "add": _scaled_sum(lax.add),
    "sub": _scaled_sum(lax.sub),
    "rsub": lambda out, x, other, alpha=1: OPS["sub"](out, other, alpha, other=x),
    "mul": _plain(lax.mul, lax.bitwise_and),
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "reciprocal": lambda out, x: _divide(out, 1, other=x),
    "remainder": _plain(jnp.remainder),
    "fmod": _plain(lax.rem),
    "pow": _power,
    "abs": _plain(jnp.abs),
    "maximum": _plain(lax.max, lax.bitwise_or),
    "minimum": _plain(lax.min, lax.bitwise_and),
    "fmax": _plain(partial(_past_nan, lax.max)),
    "fmin": _plain(partial(_past_nan, lax.min)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": _clamp,
    "where": _where,
    "masked_fill": lambda out, x, mask, value: _where(out, mask, chosen=value, other=x),
    "floor": _of_floats(lax.floor),
    "ceil": _of_floats(lax.ceil),
    "trunc": _of_floats(_trunc),
    "round": _round,
    "isnan": lambda out, x: lax.ne(x, x),
    "isinf": lambda out, x: jnp.isinf(x),
    "isfinite": takes_all(lambda out, x: jnp.isfinite(x)),
    "frexp": lambda out, x: jnp.frexp(cast(x, out.wide)),
    "signbit": lambda out, x: jnp.signbit(x),
    "copysign": _plain(jnp.copysign),
    "hypot": lambda out, x, other: jnp.hypot(*alike(out.wide, x, other)),
    "logaddexp": lambda out, x, other: jnp.logaddexp(*alike(out.wide, x, other)),
    "log2": _wide(jnp.log2),
    "log10": _wide(jnp.log10),
    "sigmoid": _plain(lax.logistic),
    "relu": lambda out, x: _clamp(out, x, min=0),
    "silu": _wide(lambda x: x * lax.logistic(x)),
    "gelu": _wide(_gelu),
    "softplus": _wide(_softplus),
    "elu": _wide(_elu),
    "log_sigmoid": takes_all(_wide(jax.nn.log_sigmoid)),
}
