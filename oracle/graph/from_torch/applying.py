"""An op's rule with one call's arguments, as a function of the JAX values of its tensors."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from jax import lax
from jax.extend import source_info_util
from torch import Tensor

from oracle.errors import DeclarationError
from oracle.model.dtypes import is_float

from .. import line_of
from ..arrays import holds_fp4_pairs
from .aten import Op, frozen, mapped, named, no_rule, tensors_in
from .ops import OPS
from .ops.rule import Out, cast
from .recording.parts import Join
from .tensors import like_of


class Applied:
    """Its arguments are on the meta device. `outer` is the op that the reference itself called."""

    def __init__(
        self,
        op: Op,
        args: Any,
        kwargs: dict[str, Any],
        outer: Op,
        dtype_of: Callable[[torch.dtype], np.dtype],
        is_written: bool,
    ) -> None:
        self._op, self._args, self._kwargs, self._outer = op, args, kwargs, outer
        self._dtype_of, self._is_written = dtype_of, is_written
        self._has_gradient = torch.is_grad_enabled()
        found = op(*args, **kwargs)
        if op._opname == "convolution" and 0 in found.shape[2:]:  # torch 2.11 has no meta check
            raise RuntimeError("Kernel size can't be greater than actual input size")
        self.gives_several = isinstance(found, tuple | list)
        self.outs: list[Tensor] = list(found) if self.gives_several else [found]
        _require_pairs_only_moved(op, [*tensors_in([args, kwargs]), *self.outs])
        self.elements = sum(x.numel() for x in self.outs)
        self.key = op, is_written, self._has_gradient, frozen([args, kwargs, self.outs], like_of)
        is_like = OPS[op._opname] is OPS["clone"] and like_of(args[0]) == like_of(found)
        self.is_copy = is_like and self._has_gradient
        self.join = self._join() if op._opname in ("cat", "stack") and self._has_gradient else None

    def _join(self) -> Join | None:
        (out,), is_stack = self.outs, self._op._opname == "stack"
        if any((x.dtype, x.ndim + is_stack) != (out.dtype, out.ndim) for x in self._args[0]):
            return None
        return Join(named(self._op, self._args, self._kwargs).get("dim", 0) % out.ndim, is_stack)

    def __call__(self, *values: Any) -> Any:
        operands = (operand(x, self._has_gradient) for x in values)
        options = named(self._op, *mapped(lambda _: next(operands), [self._args, self._kwargs]))
        first = [options.pop(next(iter(options)))] if self._args else []
        out = Out(self.outs[0], self._args, self._dtype_of)
        try:
            result = OPS[self._op._opname](out, *first, **options)
        except Exception as error:  # torch has taken the arguments, so the reference is not wrong
            raise _at_its_line(no_rule(self._op, f"with these arguments ({error})")) from None
        if result is NotImplemented:
            raise _at_its_line(no_rule(self._outer, "with these arguments"))
        results = [
            as_result(x, meta, self._dtype_of(meta.dtype), self._is_written)
            for x, meta in zip(result if self.gives_several else [result], self.outs, strict=True)
        ]
        return tuple(results) if self.gives_several else results[0]


def _require_pairs_only_moved(op: Op, tensors: list[Tensor]) -> None:
    """Raise if an op converts pairs of FP4 values, which are traced as the bytes that they are."""
    is_pair = [holds_fp4_pairs(x.dtype) for x in tensors]
    has_other_floats = any(x.is_floating_point() and not holds_fp4_pairs(x.dtype) for x in tensors)
    is_cast = op._opname == "_to_copy" and not all(is_pair)
    is_arithmetic = torch.Tag.pointwise in op.tags and op._opname not in ("clone", "where")
    if any(is_pair) and (has_other_floats or is_cast or is_arithmetic):
        raise no_rule(op, "on float4_e2m1fn_x2, which only `.view(torch.uint8)` converts")


def operand(value: Any, has_gradient: bool) -> jax.Array:
    if isinstance(value, np.ndarray):
        return lax.convert_element_type(value, value.dtype)
    return value if has_gradient else lax.stop_gradient(value)


def as_result(value: jax.Array, meta: Tensor, dtype: np.dtype, is_written: bool) -> jax.Array:
    """A rule's result, in the dtype and the shape that torch gives it."""
    is_meant = is_written and not (meta.dtype == torch.float64 and is_float(dtype))
    value = cast(value, dtype, is_meant)
    if value.shape == meta.shape:
        return value
    if value.size == math.prod(meta.shape):
        return lax.reshape(value, tuple(meta.shape))
    return jax.numpy.broadcast_to(value, tuple(meta.shape))


def _at_its_line(error: DeclarationError) -> DeclarationError:
    return DeclarationError(f"{line_of(source_info_util.current().traceback)}: {error}")
