"""The three sums over a rulebook's pairs (input row i, tap k, output row j):

    Y[j] += X[i] W[k]        dX[i] += G[j] W[k]'        dW[k] += X[i]' G[j]

X is `features` [N, Ci], W is `weight` [k0, k1, k2, Ci, Co] and G is `grad_out` [M, Co].
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .pairs import pairs_by_tap


class Gradients(NamedTuple):
    features_grad: Array
    weight_grad: Array


def sparse_conv(features: Array, weight: Array, sorted_indices: Array, offsets: Array) -> Array:
    matrices, rows = _matrices(weight), len(offsets) - 1
    i, k, j = pairs_by_tap(sorted_indices, offsets, len(features), len(matrices))
    products = jnp.einsum(
        "rpi,rio->rpo", _take(features, i), _take(matrices, k), precision="highest"
    )
    return _add_up(products, j, rows).astype(features.dtype)


def sparse_conv_grad(
    features: Array, weight: Array, grad_out: Array, sorted_indices: Array, offsets: Array
) -> Gradients:
    matrices = _matrices(weight)
    i, k, j = pairs_by_tap(sorted_indices, offsets, len(features), len(matrices))
    x, w, g = _take(features, i), _take(matrices, k), _take(grad_out, j)
    dx = _add_up(jnp.einsum("rpo,rio->rpi", g, w, precision="highest"), i, len(features))
    dw = _add_up(jnp.einsum("rpi,rpo->rio", x, g, precision="highest"), k, len(matrices))
    return Gradients(dx.astype(features.dtype), dw.reshape(weight.shape).astype(weight.dtype))


def _matrices(weight: Array) -> Array:
    return weight.reshape(math.prod(weight.shape[:-2]), *weight.shape[-2:])


def _take(array: Array, index: Array) -> Array:
    """`array[index]` in float32 or wider. One past the end gives zeros."""
    wide = jnp.asarray(array, jnp.promote_types(array.dtype, jnp.float32))
    return jnp.concatenate([wide, jnp.zeros((1, *array.shape[1:]), wide.dtype)])[index]


def _add_up(terms: Array, index: Array, length: int) -> Array:
    """The sum of the terms at each index. One past the end is dropped."""
    total = jnp.zeros((length, *terms.shape[index.ndim :]), terms.dtype)
    return total.at[index].add(terms, mode="drop")
