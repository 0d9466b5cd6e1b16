"""Pooling, over the last one, two or three axes."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from .products import per_axis
from .rule import Array, Out, Rule, cast, takes_all

Sizes = Sequence[int]


def _taps(
    out: Out, rank: int, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[np.ndarray]:
    """For each axis, the places in each window. Those in the padding lie outside the input."""
    options = (
        per_axis(own, rank) for own in (kernel_size, stride or kernel_size, padding, dilation)
    )
    return [
        np.arange(count)[:, None] * step - pad + np.arange(size) * spread
        for count, size, step, pad, spread in zip(out.shape[-rank:], *options, strict=True)
    ]


def _reduced(x: Array, taps: list[np.ndarray], start: float, function: Any) -> Array:
    """Reduce windows that are evenly spaced, and have no gaps."""
    kept = x.ndim - len(taps)
    sizes, steps, ends = [1] * kept, [1] * kept, [(0, 0)] * kept
    for axis, own in enumerate(taps, kept):
        stop, length = int(own[-1, -1]) + 1, x.shape[axis]
        x = lax.slice_in_dim(x, 0, min(stop, length), 1, axis)
        sizes.append(own.shape[1])
        steps.append(int(own[1, 0] - own[0, 0]) if len(own) > 1 else 1)
        ends.append((int(-own[0, 0]), max(stop - length, 0)))
    return lax.reduce_window(x, np.array(start, x.dtype), function, sizes, steps, ends)


def _largest(x: Array, taps: list[np.ndarray]) -> tuple[Array, Array]:
    """Each window's maximum, and its flat place in the pooled axes."""
    rank, lengths = len(taps), x.shape[-len(taps) :]
    shape = [own.shape[0] for own in taps] + [own.shape[1] for own in taps]
    places, inside = np.zeros(shape, np.int64), np.ones(shape, bool)
    for axis, (own, length) in enumerate(zip(taps, lengths, strict=True)):
        spread = np.expand_dims(own, [n for n in range(2 * rank) if n % rank != axis])
        places, inside = places * length + spread, inside & (spread >= 0) & (spread < length)
    places, inside = (own.reshape(*shape[:rank], -1) for own in (places, inside))
    # A tap outside the input repeats the window's first one inside, so it changes nothing.
    places = np.where(inside, places, np.take_along_axis(places, inside.argmax(-1)[..., None], -1))
    windows = jnp.take(x.reshape(*x.shape[:-rank], -1), places, -1, mode="clip")
    best = jnp.argmax(windows, -1)[..., None]
    return windows.max(-1), jnp.take_along_axis(jnp.broadcast_to(places, windows.shape), best, -1)


def _max_pool(
    rank: int,
    with_places: bool,
    out: Out,
    x: Array,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Any:
    taps = _taps(out, rank, kernel_size, stride, padding, dilation)
    if with_places or set(per_axis(dilation, rank)) != {1} or x.dtype.kind in "iu":
        return _largest(x, taps) if with_places else _largest(x, taps)[0]
    return _reduced(x, taps, -np.inf, lax.max)


def _avg_pool(
    rank: int,
    out: Out,
    x: Array,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    taps = _taps(out, rank, kernel_size, stride, padding, (1,))
    margins = per_axis(padding if count_include_pad else 0, rank)
    counts = (
        ((own >= -margin) & (own < length + margin)).sum(1)
        for own, margin, length in zip(taps, margins, x.shape[-rank:], strict=True)
    )
    count = np.asarray(divisor_override or reduce(np.multiply.outer, counts))
    count = count.flat[0] if (count == count.flat[0]).all() else count
    return _reduced(cast(x, out.wide), taps, 0, lax.add) / count.astype(out.wide)


def _adaptive_ends(out: Out, x: Array, rank: int) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = zip(x.shape[-rank:], out.shape[-rank:], strict=True)
    return [(np.arange(m) * n // m, -(-np.arange(1, m + 1) * n // m)) for n, m in pairs]


def _adaptive_max_pool(rank: int, out: Out, x: Array, output_size: Sizes) -> Any:
    ends = _adaptive_ends(out, x, rank)
    taps = [np.minimum(a[:, None] + np.arange((b - a).max()), b[:, None] - 1) for a, b in ends]
    return _largest(x, taps)


def _adaptive_avg_pool(rank: int, out: Out, x: Array, output_size: Sizes) -> Array:
    x, ends = cast(x, out.wide), _adaptive_ends(out, x, rank)
    for axis, (first, end) in enumerate(ends, x.ndim - rank):
        taps = first[:, None] + np.arange((end - first).max())
        inside = np.expand_dims(taps < end[:, None], tuple(range(2, x.ndim + 1 - axis)))
        x = jnp.where(inside, jnp.take(x, taps, axis, mode="clip"), 0).sum(axis + 1)
    counts = reduce(np.multiply.outer, (end - first for first, end in ends))
    return x / counts.astype(out.wide)


def _rules(rank: int) -> dict[str, Rule]:
    return {
        f"max_pool{rank}d": takes_all(partial(_max_pool, rank, False)),
        f"max_pool{rank}d_with_indices": partial(_max_pool, rank, True),
        f"avg_pool{rank}d": partial(_avg_pool, rank),
        f"adaptive_max_pool{rank}d": partial(_adaptive_max_pool, rank),
        f"_adaptive_avg_pool{rank}d": partial(_adaptive_avg_pool, rank),
    }


OPS = _rules(1) | _rules(2) | _rules(3)
