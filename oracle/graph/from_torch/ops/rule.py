"""What the rules share.

A rule takes the `Out`, the op's first argument, and its others by their names in ATen. Tensors come
as JAX values. It returns the result in any dtype, and with or without its axes of length one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from oracle.model.dtypes import E8M0, bit_width, float_format, is_float

from ...flatten import IMPLIED

Rule = Callable[..., Any]
Array = jax.Array
FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Out:
    """What torch says of an op's first result, from its `arguments` on the meta device."""

    meta: torch.Tensor
    arguments: Sequence[Any]
    dtype_of: Callable[[torch.dtype], np.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.meta.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.dtype_of(self.meta.dtype)

    @property
    def wide(self) -> np.dtype:
        """The type in which torch works out such a result."""
        return widened(self.dtype)

    @property
    def promoted(self) -> np.dtype:
        """The type in which its first two arguments are compared."""
        return self.dtype_of(torch.result_type(*self.arguments[:2]))


def takes_all(rule: Rule) -> Rule:
    """Mark a rule that also takes those forms of its op which torch defines by other ops."""
    rule.takes_all = True  # type: ignore[attr-defined]
    return rule


def widened(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if is_float(dtype) and bit_width(dtype) < 32 else dtype


def cast(x: Any, dtype: np.dtype, is_meant: bool = False) -> Array:
    """A number or an array in this dtype. A kernel may skip the rounding, unless it `is_meant`."""
    if dtype == E8M0 and not (hasattr(x, "dtype") and x.dtype == E8M0):
        x = _within_e8m0(x)
    if isinstance(x, bool | int | float):
        with np.errstate(over="ignore"):
            return np.asarray(x).astype(dtype)  # type: ignore[return-value]
    if x.dtype == dtype:
        return x
    if is_meant or not is_float(dtype):
        return lax.convert_element_type(x, dtype)
    with jax.named_scope(IMPLIED):
        return lax.convert_element_type(x, dtype)


def _within_e8m0(x: Any) -> Any:
    """On the way to E8M0 torch drops the sign, and makes zero the least value. JAX gives NaN."""
    least = float_format(E8M0).least
    if isinstance(x, bool | int | float):
        return max(abs(x), least)
    return lax.max(lax.abs(lax.convert_element_type(x, FLOAT32)), np.float32(least))


def alike(dtype: np.dtype, *operands: Any) -> list[Array]:
    """Operands in one dtype, and of one rank but for scalars."""
    arrays = [cast(x, dtype) for x in operands]
    rank = max(x.ndim for x in arrays)
    return [lax.expand_dims(x, range(rank - x.ndim)) if 0 < x.ndim < rank else x for x in arrays]


def axes_of(x: Array, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes that a reduction's `dim` names. None and an empty list name them all."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted(axis % x.ndim for axis in dims)) if x.ndim else ()


def along(x: Array, dim: int) -> tuple[Array, int]:
    """An array and one of its axes. To torch, a scalar has an axis too."""
    x = jnp.atleast_1d(x) if not x.ndim else x
    return x, dim % x.ndim


def unseen_by_autograd(old: Array, new: Array) -> Array:
    """What a write under `no_grad` leaves: the new value, and the old one's gradient."""
    return _overwritten(old, new) if is_float(old.dtype) else new


_overwritten = jax.custom_jvp(lambda old, new: new)
_overwritten.defjvp(lambda values, tangents: (values[1], tangents[0]))
