"""Ops that are written in torch, in terms of others. `NotImplemented` leaves one to its rule."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .indexing import Indices


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: Indices) -> list[Any]:
    return [own for x in indices for own in (x.nonzero().unbind(1) if _is_mask(x) else [x])]


def _masked_read(x: Tensor, indices: Indices) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return torch.ops.aten.index(x, _without_masks(indices))


def _masked_write(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Any:
    given = [index for index in indices if index is not None]
    if not any(map(_is_mask, given)):
        return NotImplemented
    if len(given) > 1 or values.numel() != 1:
        return torch.ops.aten.index_put(x, _without_masks(indices), values, accumulate)
    before = next(axis for axis, index in enumerate(indices) if index is not None)
    mask = given[0].reshape(*given[0].shape, *[1] * (x.ndim - before - given[0].ndim))
    value = values.reshape(()).to(x.dtype)
    return torch.where(mask.bool(), x + value if accumulate else value, x)


def _one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    classes = torch.arange(int(x.max()) + 1 if num_classes < 0 else num_classes)
    return (classes[x][..., None] == classes).long()  # indexing shows that x holds indices


def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    terms = torch.ones_like(x, dtype=torch.long) if weights is None else weights
    terms = terms if terms.dtype in (torch.long, torch.float32) else terms.double()
    length = max(int(x.max()) + 1 if len(x) else 0, minlength)
    return terms.new_zeros(length).index_add(0, x, terms)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).reshape(mask.shape)
    return torch.where(mask, source.flatten()[places], x) if source.numel() else x.clone()


def _written(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An op such as `slice_scatter`: a copy of a tensor, with a view of it replaced."""

    def rewrite(x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        view(copy := x.clone(), *args, **kwargs).copy_(source)
        return copy

    return rewrite


def _split(x: Tensor, sizes: list[int], dim: int = 0) -> Any:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[dim]:
        return NotImplemented
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [torch.ops.aten.slice(x, dim, start, end) for start, end in ends]


def _distances(a: Tensor, b: Tensor, p: float, mode: Any = None) -> Tensor:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if min == max:
        return NotImplemented
    places = ((x.flatten() - min) * bins / (max - min)).long().clamp(0, bins - 1)
    return x.new_zeros(bins).index_add(0, places, ((min <= x) & (x <= max)).flatten().to(x.dtype))


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    """An FP8 product with one scale for each operand, or for each row and column."""
    are_plain = scale_a.numel() in (1, len(a)) and scale_b.numel() in (1, b.shape[1])
    if scale_result is not None or scale_a.dtype != torch.float32 or not are_plain:
        return NotImplemented
    y = a.float() @ b.float() * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    return (y if bias is None else y + bias).to(out_dtype or a.dtype)


REWRITES: dict[str, Callable[..., Any]] = {
    "index": _masked_read,
    "index_put": _masked_write,
    "_index_put_impl_": lambda x, *args: x.copy_(torch.ops.aten.index_put(x, *args[:3])),
    "one_hot": _one_hot,
    "_is_all_true": torch.all,
    "_is_any_true": torch.any,
    "bincount": _bincount,
    "masked_select": _masked_select,
    "masked_scatter": _masked_scatter,
    "copy": lambda x, source, non_blocking=False: x.clone().copy_(source),
    "put": lambda x, index, source, accumulate=False: (
        x.flatten().index_put([index.flatten()], source.flatten(), accumulate).reshape(x.shape)
    ),
    "histc": _histc,
    "_cdist_forward": _distances,
    "_scaled_mm": _scaled_mm,
    "bilinear": lambda x, y, weight, bias=None: (
        torch.einsum("...i,oij,...j->...o", x, weight, y) + (0 if bias is None else bias)
    ),
    "take": lambda x, index: x.flatten()[index],
    "split_with_sizes": _split,
    "unbind": lambda x, dim=0: [x.select(dim, index) for index in range(x.shape[dim])],
    "slice_scatter": _written(torch.ops.aten.slice),
    "select_scatter": _written(torch.select),
    "diagonal_scatter": _written(torch.diagonal),
}
