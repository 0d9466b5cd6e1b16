"""Joining a forward and a backward kernel."""

from collections.abc import Callable
from typing import Any

import torch


def differentiable(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward` returns its output and what to save. `backward` gets a cotangent, and then that."""

    def plain(x: Any) -> Any:
        return x.contiguous() if isinstance(x, torch.Tensor) else x

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: Any) -> torch.Tensor:
            output, *context.saved = forward(*map(plain, inputs))
            return output.view_as(output)

        @staticmethod
        def backward(context: Any, cotangent: torch.Tensor) -> Any:
            return backward(plain(cotangent), *context.saved)

    return Function.apply
