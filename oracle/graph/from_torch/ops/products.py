"""Matrix products, convolutions and attention."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .reductions import safe_softmax
from .rule import Array, Out, Rule, alike, cast, takes_all


def _product(out: Out, a: Array, b: Array) -> Array:
    batch = tuple(range(a.ndim - 2))
    numbers = ((a.ndim - 1,), (len(batch),)), (batch, batch)
    return lax.dot_general(a, b, numbers, preferred_element_type=out.dtype)


def _plain(out: Out, a: Array, **other: Array) -> Array:
    return _product(out, a, *other.values())


def _added(out: Out, x: Array, beta: float = 1, alpha: float = 1, **factors: Array) -> Array:
    """beta x + alpha a b. A factor is applied before the product is rounded."""
    a, b = factors.values()
    if a.ndim == 3 and len(out.shape) == 2:  # `addbmm` sums over the batch too
        a, b = jnp.concatenate(list(a), 1), jnp.concatenate(list(b), 0)
    product = _product(out, a, b)
    if (alpha, beta) == (1, 1):
        return lax.add(*alike(out.dtype, product, x))
    scaled = cast(product, out.wide) * alpha
    return scaled + cast(x, out.wide) * beta if beta else scaled


def _convolution(
    out: Out,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Array:
    rank = x.ndim - 2
    stride, padding, dilation = (per_axis(own, rank) for own in (stride, padding, dilation))
    if transposed:  # an ordinary one over the spread inputs, with the kernel flipped
        size = weight.shape[2:]
        weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        weight = lax.rev(weight.reshape(-1, *weight.shape[2:]), range(2, x.ndim))
        before = [d * (k - 1) - p for d, k, p in zip(dilation, size, padding, strict=True)]
        ends = [
            (n, n + more) for n, more in zip(before, per_axis(output_padding, rank), strict=True)
        ]
        steps, spread = (1,) * rank, stride
    else:
        ends, steps, spread = [(n, n) for n in padding], stride, (1,) * rank
    y = lax.conv_general_dilated(x, weight, steps, ends, spread, dilation, None, groups)
    return y if bias is None else y + cast(bias, y.dtype).reshape(-1, *[1] * rank)


def per_axis(sizes: int | Sequence[int], rank: int) -> tuple[int, ...]:
    sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return sizes * rank if len(sizes) == 1 else sizes


@takes_all
def _attention(
    out: Out,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        return NotImplemented
    q, k, v = (cast(x, out.wide) for x in (query, key, value))
    if enable_gqa:
        k, v = (jnp.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = jnp.einsum("...qd,...kd->...qk", q, k) * scale
    if is_causal:
        scores = jnp.where(jnp.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -jnp.inf)
    if attn_mask is None:
        return jax.nn.softmax(scores) @ v
    if attn_mask.dtype == bool:
        return safe_softmax(jnp.where(attn_mask, scores, -jnp.inf), -1) @ v
    return safe_softmax(scores + cast(attn_mask, out.wide), -1) @ v


OPS: dict[str, Rule] = {
    "convolution": _convolution,
    "scaled_dot_product_attention": _attention,
}
OPS |= dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot", "_int_mm"], _plain)
OPS |= dict.fromkeys(["addmm", "baddbmm", "addmv", "addbmm"], _added)
