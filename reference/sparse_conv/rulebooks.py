"""The rulebook of a set of sites, each a row (batch, x0, x1, x2) of integers inside the grid.

Site x meets output position q through tap t where x = stride * q - padding + t on every axis.
The candidate (site i, tap k) has the code i * taps + k, and is dead if it meets no output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

Triple = Sequence[int] | Array


class Rulebook(NamedTuple):
    """`offsets` and `sites` have room for the most output rows that there could be.

    Past the first `rows`, the groups are empty and the sites are -1.
    """

    sorted_indices: Array
    offsets: Array
    sites: Array
    rows: Array


def rulebook(
    sites: Array, grid: Triple, window: Sequence[int], stride: Triple, padding: Triple
) -> Rulebook:
    """Every position whose window holds a site is an output row, in order of position."""
    positions, row = _candidates(sites, grid, window, stride, padding)
    found = jnp.full_like(positions, -1).at[_or_past(row, len(row))].max(positions, mode="drop")
    return Rulebook(*_grouped(row, len(row)), found, jnp.max(row, initial=-1) + 1)


def submanifold_rulebook(sites: Array, grid: Triple, window: Sequence[int]) -> Rulebook:
    """Output row j is site j. The sites are distinct, and the window's extents odd."""
    _, place = _candidates(sites, grid, window, (1, 1, 1), [k // 2 for k in window])
    taps, rows = int(np.prod(window)), len(sites)
    own_place = place[taps // 2 :: taps]  # which a site meets through the centre tap
    site_at = jnp.full(len(place) + 1, -1).at[own_place].max(jnp.arange(rows))
    row = site_at[_or_past(place, len(place))]
    return Rulebook(*_grouped(row, rows), jnp.asarray(sites), jnp.int32(rows))


def _candidates(
    sites: Array, grid: Triple, window: Sequence[int], stride: Triple, padding: Triple
) -> tuple[Array, Array]:
    """For each code: its output position, and that one's rank among all, or -1 if it is dead."""
    extent, step, margin = map(jnp.asarray, (grid, stride, padding))
    taps = np.indices(tuple(window), np.int32).reshape(3, -1).T
    q, rest = jnp.divmod(sites[:, None, 1:] + margin - taps, step)
    last = (extent + 2 * margin - jnp.asarray(window)) // step
    is_live = jnp.all((rest == 0) & (q >= 0) & (q <= last), axis=-1, keepdims=True)
    batch = jnp.broadcast_to(sites[:, None, :1], is_live.shape)
    positions = jnp.where(is_live, jnp.concatenate([batch, q], -1), -1).reshape(-1, 4)

    # Column by column, since one key for a whole position may not fit in 32 bits.
    order = jnp.lexsort(positions.T[::-1])
    ordered = jnp.concatenate([jnp.full((1, 4), -1, positions.dtype), positions[order]])
    rank = jnp.cumsum(jnp.any(ordered[1:] != ordered[:-1], axis=1)) - 1
    return positions, jnp.zeros_like(rank).at[order].set(rank)


def _grouped(row: Array, rows: int) -> tuple[Array, Array]:
    """The codes by output row, with the dead ones first, and where each row's begin."""
    counts = jnp.zeros(rows + 1, jnp.int32).at[row + 1].add(1)
    return jnp.argsort(row, stable=True).astype(jnp.int32), jnp.cumsum(counts, dtype=jnp.int32)


def _or_past(index: Array, length: int) -> Array:
    """JAX would read -1 as the last."""
    return jnp.where(index < 0, length, index)
