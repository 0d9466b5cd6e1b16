"""torch's random ops, written in torch. Each takes a source of draws before its own arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Gives whole numbers of a shape, each equally likely to be any from 0 up to, but not, a count.
Source = Callable[[Sequence[int], int], Tensor]
_STEPS = 2**24  # of a uniform float32


def _uniform(draw: Source, shape: Sequence[int]) -> Tensor:
    return draw(shape, _STEPS).float() * (1 / _STEPS)


def _rand(draw: Source, shape: Sequence[int], *, dtype: Any = None, **ignored: Any) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    steps = min(int(2 / torch.finfo(dtype).eps), _STEPS)  # so that none rounds up to 1
    return (draw(shape, steps).float() * (1 / steps)).to(dtype)


def _randint(draw: Source, *args: Any, dtype: Any = None, **ignored: Any) -> Tensor:
    *_, low, high, shape = 0, *args
    return (draw(shape, high - low) + low).to(dtype or torch.int64)


def _like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda draw, x, *args, dtype=None, **ignored: make(
        draw, *args, x.shape, dtype=dtype or x.dtype
    )


def _between(draw: Source, x: Tensor, low: float = 0, high: float = 1, **ignored: Any) -> Tensor:
    return _rand(draw, x.shape, dtype=x.dtype) * (high - low) + low


def _bernoulli(draw: Source, x: Tensor, p: Any = None, **ignored: Any) -> Tensor:
    return (_uniform(draw, x.shape) < (x if p is None else p)).to(x.dtype)


def _dropout(draw: Source, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = _uniform(draw, x.shape) < 1 - p
    return x * kept / (1 - p if p < 1 else 1), kept


def _exponential(draw: Source, x: Tensor, lambd: float = 1, **ignored: Any) -> Tensor:
    return (torch.log1p(-_uniform(draw, x.shape)) / -lambd).to(x.dtype)


def _multinomial(draw: Source, x: Tensor, count: int, replacement: bool = False, **_: Any) -> Any:
    """The winner of a race, in which each index takes an exponential time, over its weight."""
    if count > 1 and not replacement:
        return NotImplemented
    weights = x.float()[..., None, :].expand(*x.shape[:-1], count, -1)
    return (weights / _exponential(draw, weights)).argmax(-1)


def _in_place(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda draw, x, *args, **kwargs: x.copy_(op(draw, x, *args, **kwargs))


RANDOM: dict[str, Callable[..., Any]] = {
    "rand": _rand,
    "rand_like": _like(_rand),
    "randint": _randint,
    "randint_like": _like(_randint),
    "uniform_": _in_place(_between),
    "bernoulli": _bernoulli,
    "bernoulli_": _in_place(lambda draw, x, p=0.5, **ignored: _bernoulli(draw, x, p)),
    "native_dropout": _dropout,
    "exponential_": _in_place(_exponential),
    "multinomial": _multinomial,
}
