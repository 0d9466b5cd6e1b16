"""The convolution and its gradients, as differentiable functions.

The sum of X[i] W[k] G[j]' over all pairs is linear in each of X, W and G. Its derivatives by the
three are dX, dW and Y, so the gradients of any of these are the other two.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from optimized._arguments import FLOATS, require

from .gather_multiply import gather_multiply
from .plan import Plan
from .weight_grad import weight_grad


def sparse_conv(
    features: Tensor, weight: Tensor, plan: Plan, *, allow_tf32: bool = False
) -> Tensor:
    """[inputs, Ci] features and a [k0, k1, k2, Ci, Co] weight give [outputs, Co].

    The window is not flipped. Under `torch.autocast`, both are cast to its dtype.
    """
    require("features", features, [None] * 2, FLOATS)
    require("weight", weight, [None] * 5, FLOATS)
    if torch.is_autocast_enabled(features.device.type):
        dtype = torch.get_autocast_dtype(features.device.type)
        features, weight = features.to(dtype), weight.to(dtype)
    _check(plan, features, weight)
    return _derivative(features, weight, None, plan, allow_tf32)


def sparse_conv_grad(
    features: Tensor, weight: Tensor, grad_out: Tensor, plan: Plan, *, allow_tf32: bool = False
) -> tuple[Tensor, Tensor]:
    """The gradients of the features and of the weight, given that of the [outputs, Co] result."""
    _check(plan, features, weight, grad_out)
    grad_out = grad_out.contiguous()
    dw = _derivative(features, None, grad_out, plan, allow_tf32)
    return _derivative(None, weight, grad_out, plan, allow_tf32), dw


def _check(plan: Plan, features: Tensor, weight: Tensor, *grad_out: Tensor) -> None:
    if not isinstance(plan, Plan):
        raise TypeError(
            f"plan must be a Plan, such as a rulebook's .plan, not {type(plan).__name__}"
        )
    require("features", features, [plan.inputs, None], FLOATS)
    require("weight", weight, [*plan.window, features.shape[1], None], [features.dtype])
    if weight.shape[-2] * weight.shape[-1] >= 2**31:
        raise ValueError(f"one tap of a weight of shape {list(weight.shape)} is past 2^31 elements")
    for given in grad_out:
        require("grad_out", given, [plan.outputs, weight.shape[-1]], [features.dtype])
    for name, x in zip(
        ("features", "weight", "grad_out"), (features, weight, *grad_out), strict=False
    ):
        if x.device != plan.device:
            raise ValueError(f"{name} is on {x.device}, but the plan is on {plan.device}")


def _derivative(x: Any, w: Any, g: Any, plan: Plan, allow_tf32: bool) -> Tensor:
    """By the one of the three that is None. It goes through autograd only where it must."""
    records = torch.is_grad_enabled()
    for given in x, w, g:
        if given is not None and (
            (records and given.requires_grad) or unpack_dual(given).tangent is not None
        ):
            return _Derivative.apply(x, w, g, plan, allow_tf32)
    return _launch(x, w, g, plan, allow_tf32)


def _launch(x: Any, w: Any, g: Any, plan: Plan, allow_tf32: bool) -> Tensor:
    first, second = [t.resolve_neg().contiguous() for t in (x, g, w) if t is not None]
    precision = "tf32" if allow_tf32 else "ieee"
    if w is None:
        return weight_grad(first, second, plan, precision)
    return gather_multiply(first, second, plan, x is None, precision)


class _Derivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, w: Any, g: Any, plan: Plan, allow_tf32: bool) -> Tensor:
        three, needs = (x, w, g), ctx.needs_input_grad
        ctx.missing, ctx.options = [t is None for t in three].index(True), (plan, allow_tf32)
        # Each of the two is read only for the other's gradient.
        ctx.save_for_backward(*(t if sum(needs) > needs[n] else None for n, t in enumerate(three)))
        ctx.save_for_forward(*three)
        return _launch(x, w, g, plan, allow_tf32)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        three, needs = list(ctx.saved_tensors), ctx.needs_input_grad
        three[ctx.missing] = grads[0].contiguous()
        x, w, g = three
        # The weight's goes first, so that its partial sums are freed before the larger result.
        dw = _derivative(x, None, g, *ctx.options) if needs[1] else None
        dx = _derivative(None, w, g, *ctx.options) if needs[0] else None
        dg = _derivative(x, w, None, *ctx.options) if needs[2] else None
        return dx, dw, dg, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        three = ctx.saved_tensors
        varied = ([*three[:n], tangents[n], *three[n + 1 :]] for n in range(3) if n != ctx.missing)
        first, second = (_derivative(x, w, g, *ctx.options) for x, w, g in varied)
        return first + second
