"""Padding and unpadding as differentiable functions. Each is the other's backward pass."""

import operator
from typing import Any

import torch
from torch import Tensor

from optimized._arguments import FLOATS, require

from ._groups import Padding
from .pad import pad, pad_to
from .unpad import unpad


def pad_token_groups(
    x: Tensor,
    ends: Tensor,
    alignment: int = 32,
    *,
    out: tuple[Tensor, Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Pad each group of rows with +0 to a multiple of `alignment`: (y, starts, padded_ends).

    `ends` is int32 [groups], sorted, and finishes at x's row count. `y` has alignment *
    (ceil(tokens / alignment) + groups) rows. Other `ends` leave its contents unspecified, but
    never cause a write outside it.
    """
    require("x", x, [None, None], FLOATS)
    padding = Padding(x.shape[0], ends, alignment)
    if _needs_gradient(x, out):
        return _Pad.apply(x, padding)
    return pad(x, padding, out)


def unpad_token_groups(
    y: Tensor,
    ends: Tensor,
    starts: Tensor,
    tokens: int,
    alignment: int = 32,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Undo `pad_token_groups`, given its `ends` and the `starts` that it returned.

    `starts` decide where the groups lie, in the backward pass too. `alignment` is there so that
    the call reads as torchao's does.
    """
    require("y", y, [None, None], FLOATS)
    padding = Padding(operator.index(tokens), ends, alignment)
    require("starts", starts, ends.shape, [torch.int32])
    if y.shape[0] < tokens:
        raise ValueError(f"y has {y.shape[0]} rows, too few to hold {tokens} tokens")
    if _needs_gradient(y, out):
        return _Unpad.apply(y, padding, starts)
    return unpad(y, padding, starts, out)


def _needs_gradient(tensor: Tensor, out: object) -> bool:
    needed = tensor.requires_grad and torch.is_grad_enabled()
    if needed and out is not None:
        raise ValueError("out= cannot carry a gradient: drop it, or call under torch.no_grad()")
    return needed


def _save(ctx: Any, padding: Padding, starts: Tensor) -> None:
    ctx.save_for_backward(padding.ends, starts)  # so that autograd notices if they change
    ctx.padding = padding


def _unpad_gradient(ctx: Any, grad: Tensor) -> Tensor:
    return _Unpad.apply(grad, ctx.padding, ctx.saved_tensors[1])


class _Pad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: Padding) -> tuple[Tensor, Tensor, Tensor]:
        y, starts, padded_ends = pad(x, padding)
        _save(ctx, padding, starts)
        return y, starts, padded_ends

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _unpad_gradient(ctx, grads[0]), None


class _Unpad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, padding: Padding, starts: Tensor) -> Tensor:
        _save(ctx, padding, starts)
        ctx.rows = y.shape[0]
        return unpad(y, padding, starts)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return _PadTo.apply(grads[0], ctx.padding, ctx.saved_tensors[1], ctx.rows), None, None


class _PadTo(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: Padding, starts: Tensor, rows: int) -> Tensor:
        _save(ctx, padding, starts)
        return pad_to(x, padding, starts, rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return _unpad_gradient(ctx, grads[0]), None, None, None
