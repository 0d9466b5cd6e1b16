"""Checking a batch, and bringing all of it but the logits into one plain form."""

import math
from numbers import Real

import torch
from torch import Tensor

from optimized._arguments import FLOATS, common_device, overlaps_itself, require

LARGEST_VOCABULARY = 2**30  # columns are counted in int32


def scored_tokens(logits: Tensor, tokens: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """`tokens` as contiguous int64, and `mask` as contiguous bool."""
    require("logits", logits, [None, None, None], FLOATS)
    answers, length, vocab = logits.shape
    require("tokens", tokens, [answers, None], [torch.int64, torch.int32])
    if length - tokens.shape[1] not in (0, 1):
        raise ValueError(
            f"logits have {length} positions, so tokens must have as many or one fewer, "
            f"not {tokens.shape[1]}"
        )
    if not 0 < vocab <= LARGEST_VOCABULARY:
        raise ValueError(f"the vocabulary must have 1 to 2^30 entries, not {vocab}")
    if mask is None:
        mask = torch.ones(tokens.shape, dtype=torch.bool, device=tokens.device)
    require("mask", mask, tokens.shape)
    common_device({"logits": logits, "tokens": tokens, "mask": mask})
    return tokens.long().contiguous(), mask.bool().contiguous()


def constant(name: str, tensor: Tensor, shape: tuple[int, ...], logits: Tensor) -> Tensor:
    """As contiguous float32, for a kernel to read."""
    require(name, tensor, shape, [*FLOATS, torch.float64])
    common_device({"logits": logits, name: tensor})
    is_ready = tensor.dtype == torch.float32 and tensor.is_contiguous()
    return tensor if is_ready else tensor.detach().float().contiguous()


def require_temperature(temperature: float) -> None:
    if not isinstance(temperature, Real) or not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be a positive number, not {temperature!r}")


def require_writable(logits: Tensor) -> None:
    if overlaps_itself(logits):
        raise ValueError(f"logits with strides {logits.stride()} overlap, so cannot be overwritten")


def room_for_gradient(logits: Tensor, overwrite: bool) -> Tensor:
    if not overwrite:
        return torch.empty(logits.shape, dtype=logits.dtype, device=logits.device)
    torch.autograd.graph.increment_version(logits)  # a later use by autograd is then an error
    return logits.detach()
