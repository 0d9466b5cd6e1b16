"""Padding and unpadding as differentiable functions. Each is the other's backward pass."""

from typing import Any

import torch
from torch import Tensor

from optimized._arguments import FLOATS, require

from ._groups import Padding
from .pad import pad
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
        return _Pad.apply(x, padding, padding.rows)
    return pad(x, padding, padding.rows, out)


def unpad_token_groups(
    y: Tensor,
    ends: Tensor,
    starts: Tensor,
    tokens: int,
    alignment: int = 32,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Undo `pad_token_groups`, given its `ends` and `alignment` and the `starts` it returned."""
    require("y", y, [None, None], FLOATS)
    padding = Padding(tokens, ends, alignment)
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


class _Pad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: Padding, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        y, starts, padded_ends = pad(x, padding, rows)
        ctx.save_for_backward(padding.ends, starts)
        ctx.tokens, ctx.alignment = padding.tokens, padding.alignment
        return y, starts, padded_ends

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        ends, starts = ctx.saved_tensors
        return _Unpad.apply(grads[0], Padding(ctx.tokens, ends, ctx.alignment), starts), None, None


class _Unpad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, padding: Padding, starts: Tensor) -> Tensor:
        ctx.save_for_backward(padding.ends)
        ctx.rows, ctx.alignment = y.shape[0], padding.alignment
        return unpad(y, padding, starts)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (grad,), (ends,) = grads, ctx.saved_tensors
        padding = Padding(grad.shape[0], ends, ctx.alignment)
        return _Pad.apply(grad, padding, ctx.rows)[0], None, None
