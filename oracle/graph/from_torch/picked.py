"""Indexing by a mask that only serves to write some elements, as a top-p filter does.

`order[mask]` has a size that rounding may decide. But in `out[order[mask]] = x[order[mask]]` no
result depends on that size. Such a write is traced as a choice in each place, and the mask counts
as seen by Python only once something else is done with what it picked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tracing import Read
from .aten import tensors_in
from .dispatch import Dispatch
from .recording.steps import Step
from .tensors import Traced


class Picked(NamedTuple):
    """A vector that is `whole[mask]`, with what Python must see of the mask to know its size."""

    whole: Tensor
    mask: Tensor
    source: Step  # of the mask, by which two picks are known to be alike
    reads: list[Read]


def call_with_picks(
    dispatch: Dispatch, call: Callable[[], Any], func: Any, args: Any, kwargs: Any
) -> Any:
    """Make a reference's call of `func`, unless it is a write that needs no size."""
    if func is Tensor.__getitem__ and (picked := _picked(*args)):
        before, result = len(dispatch.reads), call()
        result.picked = picked._replace(reads=[*picked.reads, *dispatch.reads[before:]])
        del dispatch.reads[before:]
        return result
    if func is Tensor.__setitem__ and _wrote(*args):
        return None
    for tensor in tensors_in([args, kwargs or {}]):
        if picked := _pick_of(tensor):
            dispatch.reads += picked.reads
            tensor.picked = None
    return call()


def _pick_of(x: Any) -> Picked | None:
    return x.picked if isinstance(x, Traced) else None


def _picked(x: Any, index: Any) -> Picked | None:
    if not (isinstance(x, Traced) and isinstance(index, Traced)) or x.ndim != 1 or _pick_of(x):
        return None
    if index.dtype == torch.bool and index.shape == x.shape and index.place.memory.has_floats:
        return Picked(x.clone(), index.clone(), index.place.read(), [])
    picked = _pick_of(index)
    return picked._replace(whole=x[picked.whole]) if picked and _permutes(picked.whole, x) else None


def _wrote(x: Any, index: Any, new: Any) -> bool:
    """Carry out `x[index] = new`, if the index is picked, and `new` is a number or picked alike."""
    if not (picked := _pick_of(index)) or _pick_of(x) or not _permutes(picked.whole, x):
        return False
    if (own := _pick_of(new)) and own.source is picked.source:
        new = own.whole
    elif not isinstance(new, bool | int | float):
        return False
    values = x.new_empty(x.shape)
    values[:] = new
    x[picked.whole] = torch.where(picked.mask, values, x[picked.whole])
    return True


def _permutes(indices: Any, x: Tensor) -> bool:
    """Whether they name each element of a vector once."""
    if indices.known is None or indices.shape != x.shape or indices.dtype != torch.long:
        return False
    with torch._C._DisableTorchDispatch():
        counts = (indices.known + 1).clamp(0, len(x) + 1).bincount(minlength=len(x) + 2)
        return bool(counts[1:-1].all())
