"""The call: checks, then the layouts that the kernel's DMAs need, and back."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from .kernel import LANES, WIDEST, gather_multiply_scatter
from .runs import runs_of

FLOATS = ("float32", "float16", "bfloat16")


def sparse_conv_grad(
    features: Array, weight: Array, grad_out: Array, sorted_indices: Array, offsets: Array
) -> tuple[Array, Array]:
    """The gradients of [N, Ci] features and a [k0, k1, k2, Ci, Co] weight, from [M, Co] grad_out.

    A malformed rulebook raises ValueError. Under `jax.jit`, which cannot, both results are NaN.
    """
    _check(features, weight, grad_out, sorted_indices, offsets)
    dx, dw, is_well_formed = _gradients(features, weight, grad_out, sorted_indices, offsets)
    if not isinstance(is_well_formed, jax.core.Tracer) and not is_well_formed:
        raise ValueError(
            f"offsets must never fall and must stay from 0 to {len(sorted_indices)}, and each "
            f"entry of sorted_indices that they span must be from 0 to below {len(features)} "
            f"inputs * {math.prod(weight.shape[:3])} taps"
        )
    return dx, dw


def _check(features: Array, weight: Array, grad_out: Array, codes: Array, offsets: Array) -> None:
    dtypes = [x.dtype.name for x in (features, weight, grad_out)]
    if len(set(dtypes)) > 1 or dtypes[0] not in FLOATS:
        raise TypeError(f"features, weight and grad_out must share one of {FLOATS}, not {dtypes}")
    if codes.dtype != jnp.int32 or offsets.dtype != jnp.int32:
        raise TypeError(f"the rulebook must be int32, not {codes.dtype} and {offsets.dtype}")
    shapes = [x.shape for x in (features, weight, grad_out, codes, offsets)]
    if (
        [*map(len, shapes)] != [2, 5, 2, 1, 1]
        or 0 in weight.shape[:3]
        or (
            (*weight.shape[3:], len(offsets))
            != (features.shape[1], grad_out.shape[1], len(grad_out) + 1)
        )
    ):
        expected = "[N, Ci], [k0, k1, k2, Ci, Co], [M, Co], [L] and [M + 1]"
        raise ValueError(f"the shapes must be {expected}, not {', '.join(map(str, shapes))}")
    if len(features) * math.prod(weight.shape[:3]) >= 2**31:
        raise ValueError(f"{len(features)} inputs with this window need codes past 2^31")


@jax.jit
def _gradients(
    features: Array, weight: Array, grad_out: Array, codes: Array, offsets: Array
) -> tuple[Array, Array, Array]:
    (ci, co), taps = weight.shape[3:], math.prod(weight.shape[:3])
    runs, is_well_formed = runs_of(codes, offsets, len(features), taps)
    dx, dw = jnp.zeros_like(features), jnp.zeros_like(weight)
    if features.size and grad_out.size and len(codes):
        x, g = _in_tiles(features), _in_tiles(grad_out)
        lanes = [tiles.shape[0] * tiles.shape[-1] for tiles in (x, g)]
        matrices = _padded(weight.reshape(taps, ci, co), lanes)
        dx, dw = gather_multiply_scatter(x, matrices, g, runs, features.dtype == jnp.bfloat16)
        dx = jnp.moveaxis(dx, 0, 1).reshape(len(features), -1)[:, :ci]
        dw = dw[:, :ci, :co].reshape(weight.shape)
    dx, dw = (jnp.where(is_well_formed, d, jnp.nan).astype(features.dtype) for d in (dx, dw))
    return dx, dw, is_well_formed


def _in_tiles(rows: Array) -> Array:
    """[tiles of channels, rows, 1, width], in float32: a DMA cannot move one row of 16 bits."""
    tiles = -(-rows.shape[1] // WIDEST)
    width = -(-rows.shape[1] // (tiles * LANES)) * LANES
    return jnp.moveaxis(_padded(rows, [tiles * width]).reshape(-1, tiles, 1, width), 1, 0)


def _padded(array: Array, last_sizes: list[int]) -> Array:
    sizes = zip(array.shape, [len(array), *last_sizes], strict=True)
    return jnp.pad(array.astype(jnp.float32), [(0, wanted - size) for size, wanted in sizes])
